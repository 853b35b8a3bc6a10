// Package problem turns errors into application/problem+json answers.
package problem

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/statefun-go/statefun/dispatcher"
)

// Error is a refusal as RFC 9457 describes it. Its title is the status's text.
type Error struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	// Detail gives the cause and the remedy.
	Detail         string `json:"detail"`
	ReplyID        string `json:"replyId,omitempty"`
	LastError      string `json:"lastError,omitempty"`
	DeadLetterID   string `json:"deadLetterId,omitempty"`
	HoldID         string `json:"holdId,omitempty"`
	Purged         bool   `json:"purged,omitempty"`
	Uncertain      bool   `json:"uncertain,omitempty"`
	Line           int    `json:"line,omitempty"`
	Column         int    `json:"column,omitempty"`
	UncertainLines []int  `json:"uncertainLines,omitempty"`
}

// New returns a problem whose detail is formatted as by [fmt.Sprintf].
func New(status int, format string, args ...any) *Error {
	return &Error{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

// Invalid returns a 400 with the error's text.
func Invalid(err error) *Error { return New(http.StatusBadRequest, "%v", err) }

func (p *Error) Error() string { return p.Detail }

var statuses = []struct {
	cause  error
	status int
}{
	{dispatcher.ErrInvalid, http.StatusBadRequest},
	{dispatcher.ErrTooLarge, http.StatusRequestEntityTooLarge},
	{dispatcher.ErrNoEndpoint, http.StatusNotFound},
	{dispatcher.ErrNoReply, http.StatusNotFound},
	{dispatcher.ErrNotFound, http.StatusNotFound},
	{dispatcher.ErrConflict, http.StatusConflict},
	{dispatcher.ErrStale, http.StatusPreconditionFailed},
	{dispatcher.ErrGone, http.StatusGone},
	{dispatcher.ErrKeyReused, http.StatusUnprocessableEntity},
	{dispatcher.ErrBacklogFull, http.StatusTooManyRequests},
	{dispatcher.ErrUnavailable, http.StatusServiceUnavailable},
	{dispatcher.ErrSavepointFailed, http.StatusServiceUnavailable},
	{context.Canceled, http.StatusServiceUnavailable},
}

// From finds the problem in an error, or makes one from an error of the dispatcher.
func From(err error) *Error {
	if p, ok := errors.AsType[*Error](err); ok {
		return p
	}
	p := New(statusOf(err), "%v", err)
	if pending, ok := errors.AsType[*dispatcher.PendingError](err); ok {
		p = New(http.StatusGatewayTimeout, "%v", err)
		p.ReplyID, p.LastError = pending.ReplyID, pending.LastError
	}
	if dead, ok := errors.AsType[*dispatcher.DeadLetterError](err); ok {
		p = New(http.StatusBadGateway, "%v", err)
		p.DeadLetterID, p.Purged = dead.ID, dead.ID == ""
	}
	if _, ok := errors.AsType[*dispatcher.QueryError](err); ok {
		p = New(http.StatusBadGateway, "%v", err)
	}
	if held, ok := errors.AsType[*dispatcher.HeldError](err); ok {
		p.HoldID = held.ID
	}
	if _, ok := errors.AsType[*dispatcher.UncertainError](err); ok || errors.Is(err, dispatcher.ErrUncertain) {
		p.Status, p.Title, p.Uncertain = http.StatusServiceUnavailable, http.StatusText(http.StatusServiceUnavailable), true
	}
	return p
}

func statusOf(err error) int {
	for _, known := range statuses {
		if errors.Is(err, known.cause) {
			return known.status
		}
	}
	return http.StatusInternalServerError
}

// Write answers a request with the problem that [From] finds.
func Write(w http.ResponseWriter, err error) {
	p := From(err)
	header := w.Header()
	header.Set("Content-Type", "application/problem+json")
	header.Set("X-Content-Type-Options", "nosniff")
	if p.Status == http.StatusTooManyRequests || p.Status == http.StatusServiceUnavailable {
		header.Set("Retry-After", "1")
	}
	if p.ReplyID != "" {
		header.Set("Location", "/v1/replies/"+url.PathEscape(p.ReplyID))
	}
	w.WriteHeader(p.Status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(p) // It fails only if the client has gone.
}
