package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/testport"
)

const playgroundComponents = `kind: io.statefun.playground.v1/ingress
spec:
  port: %d
---
kind: io.statefun.playground.v1/egress
spec:
  port: %d
  topics: [greetings, other]
`

func publish(topic, payload string) functions.Step {
	return functions.Step{Publish: &functions.Record{Topic: topic, Payload: payload}}
}

func TestPlayground(t *testing.T) {
	onEveryStack(t, func(t *testing.T, s stack) {
		ingressPort, egressPort := testport.Free(t), testport.Free(t)
		module := harness.Module(t,
			harness.Endpoint(harness.FunctionsURL(t, s.sdk)),
			fmt.Sprintf(playgroundComponents, ingressPort, egressPort))
		worker := harness.StartWorker(t, module, s.backend.Start(t)...)
		ingress := harness.NewClient(t, "http://"+harness.Loopback(ingressPort))
		egress := harness.NewClient(t, "http://"+harness.Loopback(egressPort))
		put := func(path string, message harness.Message) harness.Request {
			header := map[string]string{"Content-Type": "application/vnd." + message.Type}
			return harness.Request{Method: http.MethodPut, Path: path, Header: header, Body: []byte(message.Text)}
		}
		// The playground's status line is 200, and the outcome is in a header.
		poll := func(topic string) string {
			response := egress.Expect(http.StatusOK, harness.Get("/"+topic))
			return response.Header.Get("Status") + " " + response.Body
		}
		await := func(topic string) (answer string) {
			harness.Eventually(t, func() error {
				if answer = poll(topic); answer == "404 " {
					return fmt.Errorf("the topic %q stays empty", topic)
				}
				return nil
			})
			return answer
		}

		equal(t, "an empty topic", poll("greetings"), "404 ")
		message := script("put", publish("greetings", "one"), publish("other", "é"), publish("undeclared", "lost"), publish("greetings", "two"))
		equal(t, "ingress status", ingress.Expect(http.StatusOK, put("/e2e/actor/ada", message)).Header.Get("Status"), "200")
		ingress.Expect(http.StatusNotFound, put("/unknown/function/ada", message))
		equal(t, "caller", awaitNotes(t, worker, "ada", "put")[0].Caller, "")
		equal(t, "the first record", await("greetings"), "200 one")

		worker.Crash()
		equal(t, "the record left before the crash", await("greetings"), "200 two")
		equal(t, "the drained topic", poll("greetings"), "404 ")
		equal(t, "the other topic", await("other"), "200 é")
		letters := worker.DeadLetters()
		equal(t, "dead letters", len(letters), 1)
		equal(t, "origin", letters[0].Origin, "e2e/actor/ada")
		mentions(t, letters[0].Reason, "undeclared")
	})
}

// playgroundFleet is two workers of one application, so that one of them must forward each request for a topic.
func playgroundFleet(t *testing.T) (worker *harness.Worker, ingresses, egresses []*harness.Client) {
	t.Helper()
	endpoint, flags := harness.Endpoint(harness.StartFunctions(t, harness.Go).URL), harness.Redis.Start(t)
	var members []*member
	for range 2 {
		ingress, egress := testport.Free(t), testport.Free(t)
		members = append(members, newMember(t, harness.Module(t, endpoint, fmt.Sprintf(playgroundComponents, ingress, egress)), flags...))
		ingresses = append(ingresses, harness.NewClient(t, "http://"+harness.Loopback(ingress)))
		egresses = append(egresses, harness.NewClient(t, "http://"+harness.Loopback(egress)))
	}
	startTogether(t, members...)
	return members[0].Worker, ingresses, egresses
}

func TestPlaygroundRecordsOutlastClientsThatHangUp(t *testing.T) {
	t.Parallel()
	worker, _, egresses := playgroundFleet(t)
	// The first is too large for a socket's buffers, so a client that hangs up cannot have been written all of it.
	records := append([]string{strings.Repeat("x", 12<<20)}, numbered("record ", 40)...)
	for _, record := range records {
		worker.Send(functions.Actor, "ada", script("", publish("greetings", record)))
	}
	worker.AwaitCounts(harness.Status{})
	for _, egress := range egresses {
		conn, err := net.Dial("tcp", strings.TrimPrefix(egress.URL, "http://"))
		equal(t, "connecting", err, nil)
		_, err = io.WriteString(conn, "GET /greetings HTTP/1.1\r\nHost: localhost\r\n\r\n")
		_, readErr := conn.Read(make([]byte, 1))
		equal(t, "asking and hanging up", errors.Join(err, readErr, conn.Close()), nil)
	}
	equal(t, "the size of the first record", len(egresses[0].Expect(http.StatusOK, harness.Get("/greetings")).Body), len(records[0]))

	var clients errgroup.Group
	got := make([][]string, 6)
	for i := range got {
		clients.Go(func() error {
			for {
				response, err := egresses[i%2].Try(t.Context(), harness.Get("/greetings"))
				if err != nil || response.Header.Get("Status") != "200" {
					return err
				}
				got[i] = append(got[i], response.Body)
			}
		})
	}
	equal(t, "the clients' outcome", clients.Wait(), nil)
	equal(t, "the records of all clients", slices.Sorted(slices.Values(slices.Concat(got...))), slices.Sorted(slices.Values(records[1:])))
}

func TestThePlaygroundIngressHonoursAnIdempotencyKey(t *testing.T) {
	t.Parallel()
	worker, ingresses, _ := playgroundFleet(t)
	put := func(note, key string) harness.Request {
		header := map[string]string{"Content-Type": "application/vnd." + functions.ScriptType, "Idempotency-Key": key}
		return harness.Request{Method: http.MethodPut, Path: "/e2e/actor/ada", Header: header, Body: []byte(script(note).Text)}
	}
	for _, ingress := range ingresses {
		ingress.Expect(http.StatusOK, put("first", "one"))
	}
	ingresses[0].Expect(http.StatusOK, put("second", "two"))
	awaitNotes(t, worker, "ada", "first", "second")
}
