package client

import (
	"context"
	"net/http"
	"net/url"
)

// Savepoint is a savepoint file as it arrives. It is whole only if reading ends in [io.EOF].
type Savepoint struct{ response *http.Response }

// Read implements [io.Reader]. The worker gives up on a reader that stalls for 30 seconds.
func (s *Savepoint) Read(buffer []byte) (int, error) { return s.response.Body.Read(buffer) }

// Close must be called. Before the end of the file, it abandons the savepoint.
func (s *Savepoint) Close() error { return s.response.Body.Close() }

// ID returns what [Client.ConfirmStop] takes. It comes in an HTTP trailer, so it is empty until the whole
// file has been read, and behind a proxy that drops trailers.
func (s *Savepoint) ID() string { return s.response.Trailer.Get("Statefun-Savepoint-Id") }

// Savepoint begins a consistent copy of the whole application, which goes on working.
func (c *Client) Savepoint(ctx context.Context) (*Savepoint, error) {
	return c.openSavepoint(ctx, newRequest(http.MethodGet, "/v1/savepoint", http.StatusOK))
}

// HaltOption changes how [Client.SavepointAndHalt] halts.
type HaltOption struct{ parameter string }

// KeepEgress leaves the egress records that wait in the savepoint, from which only a restore can deliver them.
func KeepEgress() HaltOption { return HaltOption{"keepEgress"} }

// SavepointAndHalt is like [Client.Savepoint], but the application halts at the cut, once its egresses have
// taken every record. If one makes no progress for 10 seconds, the savepoint fails. Store the file safely,
// and then call [Client.ConfirmStop]. Without that the application goes on after 30 seconds.
func (c *Client) SavepointAndHalt(ctx context.Context, options ...HaltOption) (*Savepoint, error) {
	r := newRequest(http.MethodPost, "/v1/savepoint", http.StatusOK)
	r.query.Set("stop", "true")
	for _, option := range options {
		r.query.Set(option.parameter, "true")
	}
	return c.openSavepoint(ctx, r)
}

func (c *Client) openSavepoint(ctx context.Context, r *request) (*Savepoint, error) {
	response, err := c.open(ctx, r) //nolint:bodyclose // Savepoint.Close does.
	if err != nil {
		return nil, err
	}
	return &Savepoint{response}, nil
}

// ConfirmStop ends an application that is halted at a savepoint, and all its workers exit. An [*Error] with
// the status 409 means that it is not halted there any more.
func (c *Client) ConfirmStop(ctx context.Context, savepointID string) error {
	_, _, err := c.do(ctx, newRequest(http.MethodPost, "/v1/savepoint/"+url.PathEscape(savepointID)+"/stop", http.StatusNoContent))
	return err
}
