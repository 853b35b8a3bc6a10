package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/statefun-go/statefun/protocol"
)

const (
	// A case fails if it reaches either of these.
	peakLimit      = 750 // In MiB.
	bystanderLimit = time.Second

	overloadTimeLimit = 3 * time.Minute // Beyond -duration.
	bystanderPause    = 20 * time.Millisecond
	bystanderTimeout  = 20 * time.Second
)

// overload is a stage on which one part of an application misbehaves, while a bystander calls a healthy part.
type overload struct {
	*stage
	d *deployment
	// bystand makes one of the bystander's calls.
	bystand func(context.Context) error
	// newcomer opens a connection for each request, as a client does that arrives in the midst of it.
	newcomer *http.Transport
	calls    []time.Duration
	failures []error
}

// overload runs one case. Its figures count even if they break a limit, which is a failure too.
func (b *bench) overload(ctx context.Context, backends []string, table, name string, measure func(context.Context, *overload) error) {
	b.perform(ctx, backends, table, name, func(ctx context.Context, s *stage) error {
		ctx, cancel := context.WithTimeoutCause(ctx, s.duration+overloadTimeLimit, errors.New("the case has taken too long"))
		defer cancel()
		o := &overload{stage: s, newcomer: &http.Transport{DisableKeepAlives: true}}
		o.bystand = func(ctx context.Context) error { return o.callCounter(ctx, strconv.Itoa(rand.IntN(manyKeys))) }
		if err := measure(ctx, o); err != nil {
			return err
		}
		if err := o.judge(o.d.usage().peak); err != nil {
			b.recordFailure(ctx, fmt.Errorf("%s: %w", s.name, err))
		}
		return nil
	})
}

// judge notes the figures that every case has, and returns the limits that they break.
func (o *overload) judge(peak float64) error {
	if len(o.calls) == 0 {
		return errors.New("the bystander made no call")
	}
	var slowest time.Duration
	for _, took := range o.calls {
		slowest = max(slowest, took)
	}
	o.note("Peak MiB", peak)
	o.note("Bystander, median ms", 1000*median(o.calls, time.Duration.Seconds))
	o.note("Bystander, slowest ms", 1000*slowest.Seconds())
	var broken []error
	if peak >= peakLimit {
		broken = append(broken, fmt.Errorf("the worker reached %.0f MiB, and must stay under %d", peak, peakLimit))
	}
	if slowest >= bystanderLimit {
		broken = append(broken, fmt.Errorf("a bystander's call took %v, and must take under %v", slowest.Round(time.Millisecond), bystanderLimit))
	}
	if len(o.failures) > 0 {
		broken = append(broken, fmt.Errorf("%d of the bystander's %d calls failed, the first with: %w", len(o.failures), len(o.calls), o.failures[0]))
	}
	return errors.Join(broken...)
}

// watch has the bystander make one call after another for as long as the fault lasts.
func (o *overload) watch(ctx context.Context, fault func() error) error {
	done := make(chan error, 1)
	go func() { done <- fault() }()
	for {
		call, cancel := context.WithTimeout(ctx, bystanderTimeout)
		start := time.Now()
		if err := o.bystand(call); err != nil {
			o.failures = append(o.failures, err)
		}
		o.calls = append(o.calls, time.Since(start))
		cancel()
		select {
		case err := <-done:
			return err
		case <-time.After(bystanderPause):
		}
	}
}

// watchFor starts a fault, and watches it for -duration.
func (o *overload) watchFor(ctx context.Context, start func() error) error {
	return o.watch(ctx, func() error {
		if err := start(); err != nil {
			return err
		}
		return sleep(ctx, o.duration)
	})
}

func (o *overload) callCounter(ctx context.Context, key string) error {
	return exchange(ctx, o.newcomer, http.MethodPost, o.d.callURL(key), messageHeader, message{kind: call}.bytes(), io.Discard)
}

// deploy starts a worker that has the given endpoints beside the healthy one.
func (o *overload) deploy(ctx context.Context, components ...string) (err error) {
	if err := o.prepare(ctx, components...); err != nil {
		return err
	}
	return o.d.bringUp(ctx)
}

func (o *overload) prepare(ctx context.Context, components ...string) (err error) {
	o.d, err = o.trial.prepare(ctx, setup{backend: o.backend, component: strings.Join(components, "\n---\n")})
	return err
}

// endpoint serves a namespace until the case ends, and returns its document. Each option is a line of that.
func (o *overload) endpoint(ctx context.Context, namespace string, handler http.Handler, options ...string) string {
	return o.endpointAt(o.serve(ctx, handler), namespace, options...)
}

func (t *trial) endpointAt(url, namespace string, options ...string) string {
	spec := append([]string{"functions: " + namespace + "/*", "urlPathTemplate: " + url + "/", historySettings[t.history]}, options...)
	return "kind: io.statefun.endpoints.v2/http\nspec:\n  " + strings.Join(spec, "\n  ")
}

// serve returns the URL of a server that lasts as long as the case.
func (o *overload) serve(ctx context.Context, handler http.Handler) string {
	server := &http.Server{Handler: handler}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Nothing depends on it any more.
	url, err := serve(ctx, server)
	if err != nil {
		o.fail(err)
	}
	return url
}

// sendEach sends a message to each of so many ids of the faulty function, in one request.
func (o *overload) sendEach(ctx context.Context, ids int, m mischief, delay time.Duration) error {
	messages := make([]protocol.Message, ids)
	for i := range messages {
		messages[i] = protocol.Message{Target: faultyAddress(i), Value: m.value(), Delay: delay}
	}
	return o.d.client.SendAll(ctx, messages)
}

// post makes one request, with no retry, and returns its status, or 0 if it had no answer.
func (o *overload) post(ctx context.Context, transport *http.Transport, path string, body []byte) int {
	err := exchange(ctx, transport, http.MethodPost, o.d.urls[0]+path, mischiefHeader, body, io.Discard)
	if refusal := (*statusError)(nil); errors.As(err, &refusal) {
		return refusal.status
	} else if err != nil {
		return 0
	}
	return http.StatusOK
}

// noteTime notes how many seconds something takes.
func (o *overload) noteTime(name string, work func() error) error {
	start := time.Now()
	if err := work(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	o.note(name+", s", time.Since(start).Seconds())
	return nil
}
