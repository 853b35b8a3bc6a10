package dispatcher

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
)

// sender makes the calls of a function type that has announced bundles.
//
// Every call counts as one of the dispatcher's goroutines until it is finished or dropped, whichever
// goroutine carries it.
type sender struct {
	d        *Dispatcher
	function protocol.TypeName
	// routes are those whose calls it makes.
	routes  *routes.Table
	bundler call.Bundler
	consent consent
	// exchanges counts those under way.
	exchanges atomic.Int32

	mu sync.Mutex
	// While queue has calls, exactly one goroutine is on its way to take them.
	queue []*shard.Call
}

// enqueue takes calls, unless it is a lone one that nothing could join. more says that other calls follow.
func (s *sender) enqueue(calls []*shard.Call, more bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		if len(calls) == 1 && !more && s.exchanges.Load() == 0 {
			return false
		}
		s.d.spawn(s.send)
	}
	s.queue = append(s.queue, calls...)
	return true
}

// send divides the queue into exchanges, and makes the last one itself.
func (s *sender) send() {
	// Goroutines that can run now may add calls. On an idle worker there are none, and this takes no time.
	runtime.Gosched()
	s.mu.Lock()
	calls := s.queue
	s.queue = nil
	s.mu.Unlock()

	next := &bundle{}
	for _, c := range calls {
		size := c.Request.Size()
		switch {
		case c.Context().Err() != nil:
			s.d.goroutines.Done()
			continue
		case !call.Bundleable(size) || s.d.traced(c) || c.OnTrial() || c.Request.Attempt != 0:
			// A parallel step is often abandoned, which only the end of its own exchange tells the function.
			go s.d.work(c, nil)
			continue
		case !next.Fits(size):
			go s.exchange(next)
			next = &bundle{}
		}
		next.Add(c.Request, size)
		next.calls = append(next.calls, c)
	}
	if len(next.calls) > 0 {
		s.exchange(next)
	}
}

type bundle struct {
	call.Bundle
	// calls holds nil for each that has been answered.
	calls []*shard.Call
}

// exchange sees a bundle's calls through. It belongs to no partition: the driver ignores the
// results for one that has left, and the others go on.
func (s *sender) exchange(b *bundle) {
	d, count := s.d, len(b.calls)
	if count == 1 {
		d.work(b.calls[0], nil)
		return
	}
	defer d.goroutines.Add(-count)
	s.exchanges.Add(1)
	unanswered := count
	finish := func(results []call.Result) {
		if unanswered -= len(results); unanswered == 0 {
			s.exchanges.Add(-1)
		}
		d.step(func() {
			for _, result := range results {
				d.driver.Finish(b.calls[result.Index], result.Reply, result.Err)
				b.calls[result.Index] = nil
			}
		})
	}
	err := b.Do(call.WithRoom(d.alive, &room{d, b.calls}), s.bundler, s.routes.Egresses, finish)
	if err == nil {
		s.announced()
		return
	}

	s.exchanges.Add(-1)
	left := slices.DeleteFunc(b.calls, func(c *shard.Call) bool { return c == nil })
	if errors.Is(err, call.ErrUnbundle) {
		s.withdraw("a bundle was not answered in full")
		d.goroutines.Add(len(left))
		for _, c := range left {
			go d.work(c, nil)
		}
		return
	}
	s.failed(err)
	d.step(func() {
		for _, c := range left {
			d.driver.Finish(c, nil, err)
		}
	})
}
