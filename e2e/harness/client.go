package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"testing"
)

// Client uses a worker's HTTP routes. It shares no code with the worker, so that a mistake made on both
// sides cannot cancel out. Try may be called from any goroutine; the other methods fail the test.
type Client struct {
	URL string

	t    testing.TB
	http *http.Client
}

// NewClient returns a client of the server at a URL.
func NewClient(t testing.TB, url string) *Client {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}, Timeout: 2 * Patience}
	t.Cleanup(client.CloseIdleConnections)
	return &Client{URL: url, t: t, http: client}
}

// Request is an HTTP request. Its path may have a query.
type Request struct {
	Method, Path string
	Header       map[string]string
	Body         []byte
}

// Response is an HTTP response, read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Try makes a request that may get no response.
func (c *Client) Try(ctx context.Context, request Request) (Response, error) {
	outgoing, err := http.NewRequestWithContext(ctx, request.Method, c.URL+request.Path, bytes.NewReader(request.Body))
	if err != nil {
		return Response{}, err
	}
	for name, value := range request.Header {
		outgoing.Header.Set(name, value)
	}
	response, err := c.http.Do(outgoing)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}, err
}

// Expect makes a request that must be answered with a status.
func (c *Client) Expect(status int, request Request) Response {
	c.t.Helper()
	response, err := c.Try(context.Background(), request)
	if err != nil {
		c.t.Fatal(err)
	}
	if response.Status != status {
		c.t.Fatalf("%s %.200s: status %d, want %d: %.1000s", request.Method, request.Path, response.Status, status, response.Body)
	}
	return response
}

// Problem makes a request that must be refused with a status, and returns the detail of the refusal.
func (c *Client) Problem(status int, request Request) string {
	c.t.Helper()
	response := c.Expect(status, request)
	if got := response.Header.Get("Content-Type"); got != "application/problem+json" {
		c.t.Errorf("the refusal's content type is %q, want application/problem+json", got)
	}
	return Decode[struct{ Detail string }](c.t, response.Body).Detail
}

// AwaitReady waits until the worker can take messages.
func (c *Client) AwaitReady() {
	c.t.Helper()
	c.AwaitStatus(http.StatusOK, "/readyz")
}

// AwaitStatus waits until a GET is answered with a status.
func (c *Client) AwaitStatus(status int, path string) {
	c.t.Helper()
	Eventually(c.t, func() error {
		response, err := c.Try(context.Background(), Get(path))
		if err == nil && response.Status != status {
			return fmt.Errorf("GET %s: status %d, want %d: %s", path, response.Status, status, response.Body)
		}
		return err
	})
}

// Send returns once the worker has acknowledged a message.
func (c *Client) Send(function, id string, message Message) {
	c.t.Helper()
	c.Expect(http.StatusAccepted, Post("send", function, id, message))
}

// SendAll returns once the worker has acknowledged all the lines.
func (c *Client) SendAll(lines []Line) {
	c.t.Helper()
	response := c.Expect(http.StatusAccepted, Bulk(lines))
	if got := Decode[struct{ Accepted int }](c.t, response.Body).Accepted; got != len(lines) {
		c.t.Fatalf("the worker accepted %d lines, want %d", got, len(lines))
	}
}

// Call returns a function's reply.
func (c *Client) Call(function, id string, message Message) Message {
	c.t.Helper()
	response := c.Expect(http.StatusOK, Post("call", function, id, message).With("timeout", Patience.String()))
	return Message{Type: response.Header.Get("Statefun-Type"), Text: response.Body}
}

// State returns the values of an address by name.
func (c *Client) State(function, id string) map[string]Value {
	c.t.Helper()
	return get[struct{ Values map[string]Value }](c, "/v1/state/"+function+"/"+url.PathEscape(id)).Values
}

// IDs returns the ids that have state, read a few at a time.
func (c *Client) IDs(function string) []string {
	c.t.Helper()
	return c.Search(function, nil)
}

// Search is IDs, narrowed by the parameters "prefix" and "where".
func (c *Client) Search(function string, parameters url.Values) []string {
	c.t.Helper()
	return list[string](c, "/v1/state/"+function, parameters)
}

// Status is the part of /v1/status that counts things.
type Status struct{ Backlog, Timers, Failing, DeadLetters int }

// Status returns the application's counts.
func (c *Client) Status() Status {
	c.t.Helper()
	return get[Status](c, "/v1/status")
}

// AwaitCounts waits until the application's counts are exactly these.
func (c *Client) AwaitCounts(want Status) {
	c.t.Helper()
	Eventually(c.t, func() error {
		if got := c.Status(); got != want {
			return fmt.Errorf("the status is %+v, want %+v", got, want)
		}
		return nil
	})
}

// Failing is an item of /v1/failing.
type Failing struct {
	Address, Error    string
	Attempts, Backlog int
}

// Failing returns the addresses that are being retried.
func (c *Client) Failing() []Failing {
	c.t.Helper()
	return list[Failing](c, "/v1/failing", nil)
}

// DeadLetter is an item of /v1/dead-letters.
type DeadLetter struct {
	Target, Origin, Reason string
	Message                Value
}

// DeadLetters returns all the dead letters.
func (c *Client) DeadLetters() []DeadLetter {
	c.t.Helper()
	return list[DeadLetter](c, "/v1/dead-letters", nil)
}

func get[T any](c *Client, path string) T {
	c.t.Helper()
	return Decode[T](c.t, c.Expect(http.StatusOK, Get(path)).Body)
}

func list[T any](c *Client, path string, parameters url.Values) []T {
	c.t.Helper()
	var items []T
	query := url.Values{"limit": {"7"}}
	maps.Copy(query, parameters)
	for range 1000 {
		page := get[struct {
			Items []T
			Next  string
		}](c, path+"?"+query.Encode())
		items = append(items, page.Items...)
		if page.Next == "" {
			return items
		}
		query.Set("after", page.Next)
	}
	c.t.Fatalf("the list %s does not end", path)
	return nil
}

// Decode reads JSON.
func Decode[T any, Text ~string | ~[]byte](t testing.TB, text Text) T {
	t.Helper()
	var decoded T
	if err := json.Unmarshal([]byte(text), &decoded); err != nil {
		t.Fatalf("%v in %.1000s", err, string(text))
	}
	return decoded
}
