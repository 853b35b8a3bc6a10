package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// retryWindow is how long after the first attempt another may begin. It is far within the 5 minutes for
	// which a worker keeps a brief key.
	retryWindow = 30 * time.Second
	// maxRefusals ends the retries early while it is certain that nothing was accepted.
	maxRefusals    = 3
	firstRetryWait = 50 * time.Millisecond
	maxRetryWait   = time.Second
)

// deliver is [Client.do] for a request that brings messages. It retries under one idempotency key.
func (c *Client) deliver(ctx context.Context, r *request, messages []byte) (http.Header, []byte, error) {
	if key := r.header.Get(keyHeader); strings.Trim(key, " \t\r\n") != key {
		return nil, nil, errors.New("the idempotency key starts or ends with space, which HTTP would drop: remove or encode it")
	} else if key == "" && !c.noRetries {
		r.header.Set(keyHeader, rand.Text())
		r.header.Set(retentionHeader, "brief")
	}
	var d doubt
	began := time.Now()
	for attempt, wait := 1, firstRetryWait; ; attempt, wait = attempt+1, min(2*wait, maxRetryWait) {
		r.body = bytes.NewReader(messages)
		header, body, err := c.do(ctx, r)
		refusal, refused := errors.AsType[*Error](err)
		if err == nil || (refused && refusal.accepted()) {
			return header, body, err
		}
		err = d.note(err)
		again := d.raised
		if refused {
			wait = max(wait, refusal.RetryAfter)
			unavailable := refusal.Status == http.StatusServiceUnavailable && attempt < maxRefusals
			passing := refusal.Status == http.StatusTooManyRequests || refusal.Status >= http.StatusInternalServerError
			again = refusal.HoldID == "" && (unavailable || (d.raised && passing))
		}
		if c.noRetries || !again || !sleep(ctx, wait, began) {
			return nil, nil, d.explain(ctx, err, r.header.Get(keyHeader))
		}
	}
}

// sleep reports whether another attempt may begin after it.
func sleep(ctx context.Context, wait time.Duration, began time.Time) bool {
	// The wall clock counts too, since it goes on while a machine is suspended.
	left := func() time.Duration { return retryWindow - max(time.Since(began), time.Since(began.Round(0))) }
	if wait >= left() {
		return false
	}
	select {
	case <-time.After(wait):
		return left() > 0
	case <-ctx.Done():
		return false
	}
}

// doubt is what the attempts so far may have got accepted. No later refusal removes it.
type doubt struct {
	raised bool
	// lines are those of a bulk send, unless whole says that any may have been accepted.
	lines []int
	whole bool
}

// note takes an attempt's error, and returns its cause.
func (d *doubt) note(err error) error {
	uncertain, ok := errors.AsType[*UncertainError](err)
	if !ok {
		return err
	}
	d.raised = true
	if refusal, ok := errors.AsType[*Error](err); ok && len(refusal.UncertainLines) > 0 {
		d.lines = slices.Compact(slices.Sorted(slices.Values(append(d.lines, refusal.UncertainLines...))))
	} else {
		d.whole = true
	}
	return uncertain.Cause
}

// explain makes the last attempt's error speak for all of them.
func (d *doubt) explain(ctx context.Context, last error, key string) error {
	if !d.raised {
		return last
	}
	if refusal, ok := errors.AsType[*Error](last); ok {
		if refusal.Uncertain, refusal.UncertainLines = true, d.lines; d.whole {
			refusal.UncertainLines = nil
		}
	}
	if ended := ctx.Err(); ended != nil && !errors.Is(last, ended) {
		last = errors.Join(last, ended)
	}
	return &UncertainError{IdempotencyKey: key, Cause: last}
}
