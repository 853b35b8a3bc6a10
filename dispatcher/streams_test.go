package dispatcher_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// publishing publishes each word of its messages.
func publishing(x *exchange) error {
	for word := range strings.FieldsSeq(strings.Join(x.messages, " ")) {
		x.emit(protocol.StreamEgress, word)
	}
	return nil
}

// tail is a client that follows a stream.
type tail struct {
	mu   sync.Mutex
	now  heard
	stop func()
}

type heard struct {
	words  []string
	cursor partition.StreamCursor
	err    error
}

func (reader *tail) seen() heard {
	reader.mu.Lock()
	defer reader.mu.Unlock()
	return reader.now
}

func (a *app) tail(address protocol.Address, cursor partition.StreamCursor) *tail {
	ctx, cancel := context.WithCancel(a.t.Context())
	t, d := &tail{now: heard{cursor: cursor}}, a.Dispatcher
	t.stop = func() {
		cancel()
		synctest.Wait()
	}
	go func() {
		for page, err := (partition.StreamPage{Cursor: cursor}), error(nil); err == nil; {
			page, err = d.FollowStream(ctx, address, page.Cursor, page.Needs)
			t.mu.Lock()
			for _, event := range page.Events {
				t.now.words, t.now.cursor = append(t.now.words, [...]string{"", "~", "retry"}[event.Kind]+string(event.Value.Data)), event.Cursor
			}
			t.now.err = err
			t.mu.Unlock()
		}
	}()
	synctest.Wait()
	return t
}

// want checks the events since the last check. Progress has a tilde.
func (reader *tail) want(t *testing.T, words string) {
	t.Helper()
	synctest.Wait()
	reader.mu.Lock()
	defer reader.mu.Unlock()
	want(t, "events", strings.Join(reader.now.words, " "), words)
	reader.now.words = nil
}

func TestAStreamHasEachEventOnceAndOnlyWhenItIsDurable(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.carts.run(slowly(time.Second, publishing))
		a.open()
		first := a.tail(cart("1"), partition.StreamCursor{})
		many := strings.Join(numbered(1000), " ")
		a.send(cart("1"), many)
		pass(time.Second)
		first.want(t, many)

		a.send(cart("1"), "a b")
		a.logs[0].appends.hold()
		pass(2 * time.Second)
		a.crash()
		first.want(t, "")
		wantIs(t, first.seen().err, dispatcher.ErrUnavailable)
		a.open()
		second := a.tail(cart("1"), first.seen().cursor)
		pass(time.Minute)
		second.want(t, "a b")
		a.tail(cart("1"), partition.StreamCursor{}).want(t, many+" a b")
		a.tail(stock("1"), partition.StreamCursor{}).want(t, "")
		a.wantIdle()
	})
}

func TestAStreamFollowsItsPartition(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.near.carts.run(publishing)
		p.open()
		address := in(farPartition, cart)
		reader := p.near.tail(address, partition.StreamCursor{})
		for i, owner := range []*app{p.near, p.far} {
			p.near.send(address, "before")
			p.handOver(farPartition, owner)
			p.near.send(address, "after")
			pass(time.Duration(i+1) * 100 * time.Millisecond)
			reader.want(t, "before after")
		}
		p.near.Drain()
		reader.want(t, "")
		wantIs(t, reader.seen().err, dispatcher.ErrDraining)
	})
}

// A reader that got events with an error would have them again, from the cursor that it has kept.
func TestAWorkerThatBeginsToStopGivesNoEventsWithItsError(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(publishing)
		a.open()
		a.send(cart("1"), "a")
		var readers sync.WaitGroup
		for range 64 {
			readers.Go(func() {
				for reads := 0; ; reads++ {
					if reads == 20 {
						a.Drain()
					}
					if page, err := a.FollowStream(t.Context(), cart("1"), partition.StreamCursor{}, 0); err != nil {
						if !errors.Is(err, dispatcher.ErrDraining) || len(page.Events) > 0 {
							t.Errorf("got %d events and %v, want none and that the worker is stopping", len(page.Events), err)
						}
						return
					}
				}
			})
		}
		readers.Wait()
	})
}

func TestAnEventIDThatIsTooOldSaysSo(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(publishing)
		a.open()
		steady, away := a.tail(cart("1"), partition.StreamCursor{}), a.tail(cart("1"), partition.StreamCursor{})
		a.send(cart("1"), "a")
		away.stop()
		a.send(cart("1"), "b")
		pass(59 * time.Minute)
		a.tail(cart("1"), away.seen().cursor).want(t, "b")
		a.send(cart("1"), "c")
		pass(time.Minute + time.Second)
		wantIs(t, a.tail(cart("1"), away.seen().cursor).seen().err, dispatcher.ErrGone)
		a.tail(cart("1"), partition.StreamCursor{}).want(t, "c")

		pass(2 * time.Hour)
		a.wantNoRows()
		wantIs(t, a.tail(cart("1"), away.seen().cursor).seen().err, dispatcher.ErrGone)
		a.send(cart("1"), "d")
		wantIs(t, a.tail(cart("1"), away.seen().cursor).seen().err, dispatcher.ErrGone)
		steady.want(t, "a b c d")
	})
}

func TestAnIDFromBeforeTheFirstEventAgesToo(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(chat(new(atomic.Int64), "a", "b"))
		a.open()
		reader := a.tail(cart("1"), partition.StreamCursor{})
		a.send(cart("1"), "ask")
		reader.want(t, "~a")
		reader.stop()
		pass(30 * time.Minute)
		a.tail(cart("1"), reader.seen().cursor).want(t, "retry ab")
		pass(40 * time.Minute)
		wantIs(t, a.tail(cart("1"), reader.seen().cursor).seen().err, dispatcher.ErrGone)
		a.send(cart("1"), "ask")
		pass(time.Minute)
		wantIs(t, a.tail(cart("1"), reader.seen().cursor).seen().err, dispatcher.ErrGone)
	})
}

func TestAnIDThatARestoreHasTakenBackIsNotMistakenForAnother(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(publishing)
		a.open()
		reader := a.tail(cart("1"), partition.StreamCursor{})
		a.send(cart("1"), "saved")
		saved, restored := reader.seen().cursor, a.restoredTwice()
		a.send(cart("1"), "undone")
		pass(time.Second)
		restored.carts.run(publishing)
		restored.open()
		wantIs(t, restored.tail(cart("1"), reader.seen().cursor).seen().err, dispatcher.ErrGone)
		restored.send(cart("1"), "other words")
		wantIs(t, restored.tail(cart("1"), reader.seen().cursor).seen().err, dispatcher.ErrGone)
		restored.tail(cart("1"), saved).want(t, "other words")
	})
}

func TestALargeEventOrStateWaitsForRoomAndIsShared(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		large := strings.Repeat("x", 100<<10)
		a.carts.run(func(x *exchange) error { return errors.Join(publishing(x), remember(x)) })
		a.open()
		a.send(cart("1"), large)
		follow := func(room int) partition.StreamPage {
			page, err := a.FollowStream(t.Context(), cart("1"), partition.StreamCursor{}, room)
			a.must(err)
			return page
		}
		without := follow(0)
		want(t, "events without room", len(without.Events), 0)
		want(t, "where two readers have the bytes", &follow(without.Needs).Events[0].Value.Data[0], &follow(without.Needs).Events[0].Value.Data[0])

		var tag uint64
		for _, body := range []string{"", "b"} {
			view, err := a.FollowState(t.Context(), cart("1"), tag, 0)
			want(t, "the view without room", fmt.Sprint(len(view.Values), view.Tag, err), fmt.Sprint(0, tag, nil))
			view, err = a.FollowState(t.Context(), cart("1"), tag, view.Needs)
			a.must(err)
			want(t, "the value", strings.Join(strings.Fields(string(view.Values[seen].Data)), ""), large+body)
			tag = view.Tag
			a.send(cart("1"), "b")
		}
	})
}

func TestAReaderHearsOfEventsThatWentForLackOfRoom(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		p.far.historyBytes = 1 << 10
		p.near.carts.run(publishing)
		p.open()
		// The reader is told that it is up to date, and is slow to ask again.
		address := in(farPartition, cart)
		page, err := p.near.FollowStream(t.Context(), address, partition.StreamCursor{}, 0)
		p.near.must(err)
		p.near.send(address, strings.Repeat("x", 2<<10))
		pass(time.Second)
		want(t, "bytes of events", p.far.Stats().StreamBytes, 0)
		wantIs(t, p.near.tail(address, page.Cursor).seen().err, dispatcher.ErrGone)
	})
}

func TestAnEventOverTheLimitFailsItsMessage(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(publishing)
		a.open()
		a.send(cart("1"), "small "+strings.Repeat("x", protocol.MaxEventBytes+1))
		wantText(t, "the error", only(t, "failing", a.failing()).Error, "over the limit of 1 MiB")
		a.tail(cart("1"), partition.StreamCursor{}).want(t, "")
		_, err := a.Query(t.Context(), message(cart("2"), "word"), time.Second)
		wantIs(t, err, dispatcher.ErrConflict)
	})
}

func TestTasksPublishOnTheirAgentsStreamInTheirOrder(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("research", unless("slow", slowly(time.Minute, publishing), publishing))
		a.open()
		a.send(review("1"), "slow quick")
		pass(time.Second)
		a.crash()
		a.open()
		pass(time.Minute)
		a.tail(review("1"), partition.StreamCursor{}).want(t, "slow quick")
	})
}

func TestAPurgeRemovesAStream(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(publishing)
		a.open()
		a.send(cart("1"), strings.Join(numbered(2000), " "))
		a.restart()
		a.must(a.Purge(t.Context(), cart("1")))
		pass(2 * time.Minute)
		a.wantNoRows()
		want(t, "bytes counted", a.Stats().StreamBytes, 0)
	})
}

// talking reports its words a second apart as the transport would pass them on, and fails after them as often as it is told to.
func talking(x *exchange, failures *atomic.Int64, words ...string) func(context.Context, string) (string, error) {
	return func(ctx context.Context, _ string) (string, error) {
		for _, word := range words {
			call.ReportProgress(x.ctx, []call.Progress{{Value: text(word)}})
			if _, err := stepOf("", time.Second)(ctx, ""); err != nil {
				return "", err
			}
		}
		if failures.Add(-1) >= 0 {
			return "", errors.New("busy")
		}
		return strings.Join(words, ""), nil
	}
}

// chat has a step that talks, and publishes what that has said.
func chat(failures *atomic.Int64, words ...string) handler {
	return func(x *exchange) error {
		return script(func(ctx statefun.Context, _ string) (string, error) {
			said, err := statefun.Step(ctx, "talk", nil, talking(x, failures, words...))
			statefun.Publish(ctx, rawText, said)
			return said, err
		}).handler()(x)
	}
}

func TestProgressComesAtOnceAndIsTakenBackWhenItsStepRunsAgain(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		var failures atomic.Int64
		failures.Store(1)
		a.carts.run(chat(&failures, "a", "b"))
		a.open()
		early := a.tail(cart("1"), partition.StreamCursor{})
		a.send(cart("1"), "ask")
		early.want(t, "~a")
		pass(2500 * time.Millisecond)
		early.want(t, "~b retry ~a")
		a.tail(cart("1"), partition.StreamCursor{}).want(t, "~a")
		resumed := a.tail(cart("1"), early.seen().cursor)
		pass(time.Second)
		resumed.want(t, "~b")

		a.crash()
		a.open()
		after := a.tail(cart("1"), resumed.seen().cursor)
		pass(time.Minute)
		after.want(t, "retry ~a ~b ab")
		a.tail(cart("1"), partition.StreamCursor{}).want(t, "ab")
	})
}

func TestProgressOfAStepWhoseOutcomeARepairMakesVoidIsTakenBack(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(chat(new(atomic.Int64), "a", "b", "c", "d", "e", "f"))
		a.open()
		reader := a.tail(cart("1"), partition.StreamCursor{})
		a.send(cart("1"), "ask")
		a.must(a.DeleteValue(t.Context(), cart("1"), seen, dispatcher.Precondition{}))
		pass(time.Minute)
		reader.want(t, "~a ~b ~c ~d ~e ~f retry ~a ~b ~c ~d ~e ~f abcdef")
	})
}

func TestARetryRepeatsTheProgressOfOtherSteps(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		var failures atomic.Int64
		failures.Store(1)
		a.carts.run(func(x *exchange) error {
			return script(func(ctx statefun.Context, _ string) (string, error) {
				_, _ = statefun.Step(ctx, "first", nil, talking(x, new(atomic.Int64), "kept"))
				return statefun.StartStep(ctx, "second", nil, talking(x, &failures, "again")).Await(ctx)
			}).handler()(x)
		})
		a.open()
		reader := a.tail(cart("1"), partition.StreamCursor{})
		a.send(cart("1"), "ask")
		pass(4 * time.Second)
		a.tail(cart("1"), partition.StreamCursor{}).want(t, "")
		pass(time.Minute)
		reader.want(t, "~kept ~again retry ~kept ~again")
	})
}

func TestOnlyTheLatestProgressIsKept(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.budget = 1 << 20
		var words []string
		for _, number := range numbered(100) {
			words = append(words, number+strings.Repeat(".", 1<<10))
		}
		a.carts.run(chat(new(atomic.Int64), words...))
		a.open()
		steady := a.tail(cart("1"), partition.StreamCursor{})
		a.send(cart("1"), "ask")
		behind := steady.seen().cursor
		pass(99 * time.Second)
		steady.want(t, "~"+strings.Join(words, " ~"))
		late := a.tail(cart("1"), behind)
		wantBetween(t, "events for a reader that is behind", len(late.seen().words), 20, 33)
		late.want(t, "retry ~"+strings.Join(words[101-len(late.seen().words):], " ~"))
	})
}

func TestTheProgressOfOtherAddressesCutsNoDraftShort(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.budget = 1 << 20
		a.stocks.run(chat(new(atomic.Int64), slices.Repeat([]string{strings.Repeat("x", 1<<10)}, 100)...))
		a.carts.run(chat(new(atomic.Int64), "a", "b", "c", "d"))
		a.open()
		a.send(stock("1"), "loud")
		pass(time.Minute)
		a.send(cart("1"), "quiet")
		pass(3 * time.Second)
		a.tail(cart("1"), partition.StreamCursor{}).want(t, "~a ~b ~c ~d")
	})
}

func TestAWatchSeesEachDurableChangeAndNothingElse(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.deploy(unless("same", func(x *exchange) error {
			x.set(seen, x.values[seen])
			return nil
		}, remember), expiring(seen, pb.FromFunction_ExpirationSpec_AFTER_WRITE, time.Hour))
		open()
		address, views := in(farPartition, cart), make(chan string, 100)
		go func() {
			for tag := uint64(0); ; {
				view, err := a.FollowState(t.Context(), address, tag, 0)
				if err != nil {
					return
				}
				if view.Tag != tag {
					tag = view.Tag
					views <- strings.TrimSpace(string(view.Values[seen].Data))
				}
			}
		}()
		for _, body := range []string{"a", "same", "b"} {
			pass(time.Minute)
			a.send(address, body)
		}
		want(t, "views before any time has passed", len(views), 3)
		pass(2 * time.Hour)
		wantList(t, "views", []string{<-views, <-views, <-views, <-views, fmt.Sprint(len(views))}, "", "a", "a b", "", "0")
	})
}
