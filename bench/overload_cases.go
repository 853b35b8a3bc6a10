package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/statefun-go/statefun/protocol"
)

func (b *bench) downstream(ctx context.Context) {
	const table = "10,000 sends to a function that passes them on to something that is down, at maxBacklog: 100"
	b.overload(ctx, b.backends, table, "a function is down", mischief{Forward: "down/function"}.measureDownstream)
	b.overload(ctx, b.backends, table, "an egress is down", mischief{Publish: true}.measureDownstream)
}

func (m mischief) measureDownstream(ctx context.Context, o *overload) error {
	const sends, limit = 10_000, "maxBacklog: 100"
	components := []string{o.endpoint(ctx, faultyNamespace, new(faulty).handler(), limit), o.endpoint(ctx, "down", new(unavailable), limit)}
	if m.Publish {
		notABroker := strings.TrimPrefix(o.serve(ctx, new(unavailable)), "http://")
		components = append(components, "kind: io.statefun.kafka.v1/egress\nspec: {id: bench/kafka, address: '"+notABroker+"'}")
	}
	if err := o.deploy(ctx, components...); err != nil {
		return err
	}
	return o.watch(ctx, func() error {
		statuses := map[int]int{}
		for i := range sends {
			statuses[o.post(ctx, o.transport, "/v1/send/"+faultyAddress(i).Path(), m.value().Data)]++
		}
		o.note("Accepted", float64(statuses[http.StatusOK]))
		return expect("sends that were accepted or got a 429", int64(statuses[http.StatusOK]+statuses[http.StatusTooManyRequests]), sends)
	})
}

func (b *bench) runaway(ctx context.Context) {
	const table = "One message fans out 100-fold without end; its function is then paused, and its backlog purged"
	b.overload(ctx, b.backends, table, "runaway", func(ctx context.Context, o *overload) error {
		if err := o.deploy(ctx, o.endpoint(ctx, faultyNamespace, new(faulty).handler())); err != nil {
			return err
		}
		if err := o.watchFor(ctx, func() error { return o.sendEach(ctx, 1, mischief{Copies: 100}, 0) }); err != nil {
			return err
		}
		if err := o.watchFor(ctx, func() error { return o.pause(ctx) }); err != nil {
			return err
		}
		return o.watch(ctx, func() error { return o.purge(ctx) })
	})
}

func (o *overload) pause(ctx context.Context) error {
	return o.noteTime("Pause", func() error { return o.d.client.PauseFunction(ctx, faultyAddress(0).Type) })
}

// purge removes the faulty function's backlog, and checks that no more than the bystander's call is left.
func (o *overload) purge(ctx context.Context) error {
	err := o.noteTime("Purge", func() error {
		purged, err := o.d.client.PurgeBacklog(ctx, faultyAddress(0).Type)
		o.note("Messages purged", float64(purged))
		return err
	})
	if err != nil {
		return err
	}
	status, err := o.d.client.Status(ctx)
	if err == nil && status.Backlog > 1 {
		return fmt.Errorf("the purge has left %d messages", status.Backlog)
	}
	return err
}

func (b *bench) replies(ctx context.Context) {
	const table, addresses = "1,024 addresses reply at the same moment, each with a large value to store", 1024
	for _, size := range []int{mebibyte, mebibyte / 4} {
		for _, framing := range []string{"with", "without"} {
			name := humanize.IBytes(uint64(size)) + " " + framing + " Content-Length"
			b.overload(ctx, b.backends, table, name, func(ctx context.Context, o *overload) error {
				url, err := o.startServer(ctx, "function", storingCommand, strconv.Itoa(size), framing)
				if err != nil {
					return err
				}
				if err := o.deploy(ctx, o.endpointAt(url, faultyNamespace)); err != nil {
					return err
				}
				err = o.watch(ctx, func() error {
					return o.noteTime("All applied", func() error { return o.applyEach(ctx, addresses, mischief{}) })
				})
				if err != nil {
					return err
				}
				state, err := o.d.client.State(ctx, faultyAddress(addresses-1))
				return errors.Join(err, expect("bytes stored for the last address", int64(len(state["blob"].Data)), int64(size)))
			})
		}
	}
}

// applyEach returns once so many ids of the faulty function have each applied a message.
func (o *overload) applyEach(ctx context.Context, ids int, m mischief) error {
	if err := o.sendEach(ctx, ids, m, 0); err != nil {
		return err
	}
	return o.d.settle(ctx)
}

func (b *bench) largeState(ctx context.Context) {
	const table = "Calls that take 3 seconds, to addresses with much state"
	for _, c := range []struct{ calls, mebibytes, endpoints int }{{48, 1, 2}, {1, 3, 20}} {
		name := fmt.Sprintf("%d with %d MiB among %d endpoints", c.calls, c.mebibytes, c.endpoints)
		b.overload(ctx, b.backends, table, name, func(ctx context.Context, o *overload) error {
			endpoints := []string{o.endpoint(ctx, faultyNamespace, new(faulty).stockHandler())}
			for i := range c.endpoints - 2 {
				endpoints = append(endpoints, o.endpoint(ctx, "idle"+strconv.Itoa(i), new(unavailable)))
			}
			if err := o.deploy(ctx, endpoints...); err != nil {
				return err
			}
			if err := o.applyEach(ctx, c.calls, mischief{Store: c.mebibytes * mebibyte}); err != nil {
				return err
			}
			return o.watch(ctx, func() error {
				return o.noteTime("All applied", func() error { return o.applyEach(ctx, c.calls, mischief{Sleep: 3 * time.Second}) })
			})
		})
	}
}

func (b *bench) openFiles(ctx context.Context) {
	const table = "8,000 keys wait for a function that takes 3 seconds"
	b.overload(ctx, b.backends, table, "ulimit -n 1024", func(ctx context.Context, o *overload) error {
		f := new(faulty)
		if err := o.prepare(ctx, o.endpoint(ctx, faultyNamespace, f.stockHandler())); err != nil {
			return err
		}
		o.d.commands[0] = slices.Insert(o.d.commands[0], 0, "sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh")
		if err := o.d.bringUp(ctx); err != nil {
			return err
		}
		err := o.watchFor(ctx, func() error { return o.sendEach(ctx, 8000, mischief{Sleep: 3 * time.Second}, 0) })
		o.noteRate("Calls", &f.invocations)
		return err
	})
}

func (o *overload) noteRate(what string, count *atomic.Int64) {
	o.note(what+" a second", float64(count.Load())/o.duration.Seconds())
}

func (b *bench) throttled(ctx context.Context) {
	const table = "3,000 messages for an endpoint that takes 10 calls of 50 ms at once, so 200 a second, and refuses the rest"
	b.overload(ctx, b.backends, table, "429 with Retry-After: 1", func(ctx context.Context, o *overload) error {
		n := new(narrow)
		if err := o.deploy(ctx, o.endpoint(ctx, faultyNamespace, n)); err != nil {
			return err
		}
		err := o.watchFor(ctx, func() error { return o.sendEach(ctx, 3000, mischief{}, 0) })
		o.noteRate("Admitted", &n.admitted)
		o.note("Refusals for each", float64(n.refused.Load())/float64(max(n.admitted.Load(), 1)))
		return err
	})
}

func (b *bench) flood(ctx context.Context) {
	const table = "Timers are overdue at a restart, at maxConcurrency: 10 and 50 ms a call; the bystander calls idle keys of the same function"
	const timers, delay = 3000, 3 * time.Second
	b.overload(ctx, b.backends, table, "3,000 timers", func(ctx context.Context, o *overload) error {
		f := new(faulty)
		if err := o.deploy(ctx, o.endpoint(ctx, faultyNamespace, f.stockHandler(), "maxConcurrency: 10")); err != nil {
			return err
		}
		if err := o.sendEach(ctx, timers, mischief{Sleep: 50 * time.Millisecond}, delay); err != nil {
			return err
		}
		o.d.killWorkers()
		if err := sleep(ctx, delay); err != nil {
			return err
		}
		live := mischief{Sleep: 50 * time.Millisecond, Reply: true}.value().Data
		o.bystand = func(ctx context.Context) error {
			url := o.d.urls[0] + "/v1/call/" + faultyAddress(timers+len(o.calls)).Path()
			return exchange(ctx, o.newcomer, http.MethodPost, url, mischiefHeader, live, io.Discard)
		}
		if err := o.d.bringUp(ctx); err != nil {
			return err
		}
		err := o.watch(ctx, func() error { return sleep(ctx, o.duration) })
		o.noteRate("Calls", &f.invocations)
		return err
	})
}

func (b *bench) crowd(ctx context.Context) {
	const table = "Callers with 30 KB bodies come at 1,000 a second, and wait for a function that does not reply"
	// All at once, they would overflow the kernel's queue of new connections, and the bystander would time that.
	const callers, gap = 15_000, time.Millisecond
	b.overload(ctx, b.backends, table, "15,000 callers", func(ctx context.Context, o *overload) error {
		if err := o.deploy(ctx, o.endpoint(ctx, faultyNamespace, new(faulty).handler())); err != nil {
			return err
		}
		body := mischief{Padding: strings.Repeat("x", 30_000)}.value().Data
		var mutex sync.Mutex
		statuses := map[int]int{}
		err := o.watch(ctx, func() error {
			var all sync.WaitGroup
			defer all.Wait()
			start := time.Now()
			for i := range callers {
				all.Go(func() {
					status := o.post(ctx, o.newcomer, "/v1/call/"+faultyAddress(i).Path()+"?timeout="+(callers*gap+o.duration).String(), body)
					mutex.Lock()
					defer mutex.Unlock()
					statuses[status]++
				})
				time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
			}
			return nil
		})
		waited, refused := statuses[http.StatusGatewayTimeout], statuses[http.StatusTooManyRequests]
		o.note("Waited to the end", float64(waited))
		o.note("Got 429", float64(refused))
		o.note("Got 503", float64(statuses[http.StatusServiceUnavailable]))
		o.note("Other outcomes", float64(callers-waited-refused-statuses[http.StatusServiceUnavailable]))
		return err
	})
}

func (b *bench) bulk(ctx context.Context) {
	b.overload(ctx, b.backends, "Two bulk requests at once, each line for another id", "60 MiB each", func(ctx context.Context, o *overload) error {
		if err := o.deploy(ctx, o.endpoint(ctx, faultyNamespace, new(faulty).handler())); err != nil {
			return err
		}
		var body []byte
		lines := 0
		for ; len(body) < 60*mebibyte; lines++ {
			body = fmt.Appendf(body, `{"function":%q,"id":"%d","type":%q,"json":{}}`+"\n", faultyFunction, lines, mischiefTypename)
		}
		o.note("Lines in each", float64(lines))
		var requests errgroup.Group
		for range 2 {
			requests.Go(func() error {
				var answer bytes.Buffer
				if err := exchange(ctx, o.transport, http.MethodPost, o.d.urls[0]+"/v1/send", nil, body, &answer); err != nil {
					return err
				}
				if !strings.Contains(answer.String(), strconv.Itoa(lines)) {
					return fmt.Errorf("the answer to %d lines is %s", lines, &answer)
				}
				return nil
			})
		}
		return o.watch(ctx, func() error { return o.noteTime("Both accepted", requests.Wait) })
	})
}

func (b *bench) wildcard(ctx context.Context) {
	const table = "A message waits for each of many function types, whose one endpoint is down"
	b.overload(ctx, b.backends, table, "10,000 types", func(ctx context.Context, o *overload) error {
		down := new(unavailable)
		if err := o.deploy(ctx, o.endpoint(ctx, "down", down)); err != nil {
			return err
		}
		messages := make([]protocol.Message, 10_000)
		for i := range messages {
			messages[i] = protocol.Message{Target: addressOf("down/f"+strconv.Itoa(i), strconv.Itoa(i)), Value: mischief{}.value()}
		}
		if err := o.watchFor(ctx, func() error { return o.d.client.SendAll(ctx, messages) }); err != nil {
			return err
		}
		if down.requests.Load() == 0 {
			return errors.New("the endpoint was never tried")
		}
		o.noteRate("Requests to it", &down.requests)
		return nil
	})
}
