package table

import (
	"context"
	"sync"
	"testing"

	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/connector/runner"
)

// slowLink stands for another worker, to which nothing gets until someone waits for it.
type slowLink struct {
	mu      sync.Mutex
	pending []func()
}

func (l *slowLink) send(arrive func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, arrive)
}

func (l *slowLink) deliver() {
	l.mu.Lock()
	pending := l.pending
	l.pending = nil
	l.mu.Unlock()
	for _, arrive := range pending {
		arrive()
	}
}

type slowApp struct {
	connector.App
	link *slowLink
}

func (s slowApp) Settle(ctx context.Context) error {
	s.link.deliver()
	return s.App.Settle(ctx)
}

func TestAnOverwriteRemovesRowsThatAreOnTheirWayToABucket(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		a.start()
		link := &slowLink{}
		link.send(func() { a.enqueue(orders("earlier", 4, "1", 1)...) })
		must(t, a.egress.Overwrite(t.Context(), slowApp{a.asApp(), link}, "day=1"))
		link.deliver()
		later := orders("later", 4, "1", 2)
		a.send(later...)
		a.wantFiles(later...)
	})
}

// slowCommitter sends the committer's notices over a slow link.
type slowCommitter struct {
	*egress
	app  *app
	link *slowLink
}

func (s slowCommitter) Splits() []connector.Split {
	splits := s.egress.Splits()
	committer := &splits[len(splits)-1]
	run := committer.Run
	committer.Run = func(ctx context.Context, owned connector.Queue) error {
		return run(ctx, slowQueue{owned, s.app, s.link})
	}
	return splits
}

type slowQueue struct {
	connector.Queue
	app  *app
	link *slowLink
}

func (s slowQueue) Commit(ctx context.Context, update connector.Update) error {
	for _, forward := range update.Forwards {
		s.link.send(func() {
			if err := s.app.Enqueue(ctx, runner.Address(forward.Queue), forward.Value); err != nil {
				s.app.t.Error(err)
			}
		})
	}
	update.Forwards = nil
	return s.Queue.Commit(ctx, update)
}

func (s slowQueue) Settle(ctx context.Context) error {
	s.link.deliver()
	return s.Queue.Settle(ctx)
}

func TestRowsThatFollowAnOverwriteDoNotOvertakeItsNotice(t *testing.T) {
	withEachFormat(t, func(t *testing.T, a *app) {
		e, err := newEgress(a.spec)
		must(t, err)
		link := &slowLink{}
		a.run(e, slowCommitter{e, a, link})
		a.send(orders("earlier", 4, "1", 1)...)
		a.overwrite("day=1")
		later := orders("later", 4, "1", 2)
		a.enqueue(later...)
		link.deliver()
		settle()
		a.wantFiles(later...)
	})
}
