package dispatcher_test

import (
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/history"
	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
)

func (a *app) entries(address protocol.Address, q dispatcher.HistoryQuery, limit int) (all []history.Entry) {
	a.t.Helper()
	for after := ""; ; {
		page, err := a.History(a.t.Context(), address, q, after, limit)
		a.must(err)
		if all, after = append(all, page.Items...), page.Next; after == "" {
			return all
		}
	}
}

// told returns an address's history as lines.
func (a *app) told(address protocol.Address) []string {
	a.t.Helper()
	return linesOf(a.entries(address, dispatcher.HistoryQuery{}, 1000))
}

func linesOf(entries []history.Entry) (lines []string) {
	for _, e := range entries {
		words := []string{e.Kind}
		if e.Task > 0 {
			words = append(words, fmt.Sprint("#", e.Task-1))
		}
		if e.Kind != "dead-letter" {
			words = append(words, e.Name, e.Status)
		}
		for _, future := range e.Futures {
			words = append(words, future.Kind+":"+future.Name)
		}
		if e.Value != nil {
			words = append(words, string(e.Value.Data))
		}
		for _, change := range e.Changes {
			if change.Value == nil {
				words = append(words, "-"+change.Name)
			} else {
				words = append(words, change.Name+"="+strings.Join(strings.Fields(string(change.Value.Data)), ","))
			}
		}
		for _, send := range e.Sends {
			words = append(words, ">"+send.Kind+":"+send.Name+send.Target.ID+":"+string(send.Value.Data))
		}
		if e.Error != "" {
			words = append(words, "!")
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	return lines
}

func (a *app) wantTold(address protocol.Address, lines ...string) {
	a.t.Helper()
	if got := a.told(address); !slices.Equal(got, lines) {
		a.t.Fatalf("the history of %s is\n%.3000s\nwant\n%s", address, strings.Join(got, "\n"), strings.Join(lines, "\n"))
	}
}

// order takes a step that fails once, asks the stock, and waits for a signal.
func order(a *app) {
	var attempts atomic.Int64
	a.stocks.run(echo)
	a.carts.run(script(func(ctx statefun.Context, body string) (string, error) {
		if body == "plain" {
			return body, nil
		}
		_, _ = statefun.Step(ctx, "charge", nil, func(context.Context, string) (int, error) {
			if attempts.Add(1) == 1 {
				return 0, errors.New("the bank is busy")
			}
			return 7, nil
		})
		rawSeen.Set(ctx, "charged")
		_, _ = callTo(ctx, stock("socks"), "reserve").Await(ctx)
		statefun.Publish(ctx, rawText, "reserved")
		return awaitGo(ctx, body)
	}).handler())
}

var orderLines = []string{
	"received order", "failed !", "step step:charge 7", "committed seen=charged >call:socks:reserve", "wait call:shop/stock/socks",
	"resumed call:shop/stock/socks re:reserve", "committed >event::reserved", "wait signal:go",
	"signal go ship", "resumed signal:go ship", "committed seen=charged,ship",
}

func TestAHistoryHasEachStepAndWaitOnceThroughCrashes(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		order(a)
		a.stocks.History.All = true
		a.open()
		a.send(cart("1"), "plain")
		a.wantTold(cart("1"))
		a.send(cart("1"), "order")
		pass(time.Second)
		a.crash()
		a.open()
		a.signal(cart("1"), "go", "ship")
		a.crash()
		a.open()
		a.wantTold(cart("1"), orderLines...)

		entries := a.entries(cart("1"), dispatcher.HistoryQuery{}, 1000)
		wantText(t, "the attempt's error", entries[1].Error, "the bank is busy")
		want(t, "entries of the order", len(a.entries(cart("1"), dispatcher.HistoryQuery{Message: entries[0].Message}, 2)), len(orderLines)-1)
		sent := entries[3].Sends[0]
		wantList(t, "the call at its target", linesOf(a.entries(sent.Target, dispatcher.HistoryQuery{Message: sent.Message}, 10)),
			"received reserve", "committed seen=reserve >reply::re:reserve")
	})
}

func TestAHistoryShowsNothingThatIsNotDurable(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.carts.History.All = true
		a.carts.run(slowly(time.Second, remember))
		a.open()
		a.send(cart("1"), "a")
		a.logs[0].appends.hold()
		pass(2 * time.Second)
		read := inBackground(func() error {
			_, err := a.History(t.Context(), cart("1"), dispatcher.HistoryQuery{}, "", 10)
			return err
		})
		want(t, "answers while the log hangs", len(read), 0)
		a.logs[0].appends.release()
		a.must(<-read)
	})
}

func TestABatchGivesItsEffectsToItsLastMessage(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.History.All = true
		a.carts.deploy(func(x *exchange) error {
			x.remove("other")
			x.sendAfter(time.Hour, "", stock("1"), "later")
			x.emit(outEgress, "out")
			return remember(x)
		}, spec(seen), spec("other"))
		a.open()
		a.send(cart("1"), "a", "b")
		a.wantTold(cart("1"), "received a", "received b", "committed", "committed -other seen=a,b >egress:out:out >timer:1:later")
		entries := a.entries(cart("1"), dispatcher.HistoryQuery{}, 1)
		want(t, "the ids and the batch", fmt.Sprint(entries[2].Message, entries[3].Message, entries[3].Batch), fmt.Sprint(entries[0].Message, entries[1].Message, 2))
		want(t, "when the timer is due", entries[3].Sends[1].Due.Sub(entries[3].Time), time.Hour)
	})
}

func TestAHistoryCutsLargeValuesAndLongLists(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		large := strings.Repeat("é", 5000)
		a.carts.History.All, a.stocks.History.All = true, true
		a.carts.run(func(x *exchange) error {
			for range 150 {
				x.send(stock("1"), large)
			}
			return remember(x)
		})
		a.open()
		a.must(a.Send(t.Context(), dispatcher.Submission{Target: cart("1"), Value: protocol.StringValue(large)}))
		a.flush()
		entries := a.entries(cart("1"), dispatcher.HistoryQuery{}, 10)
		committed := entries[1]
		for _, value := range []*history.Value{entries[0].Value, committed.Sends[99].Value} {
			want(t, "the start and the size", fmt.Sprint(string(value.Data), value.Size), fmt.Sprint(large[:1024], len(large)))
		}
		want(t, "sends, more, and bytes of the change", fmt.Sprint(len(committed.Sends), committed.More, len(committed.Changes[0].Value.Data)), "100 50 1024")
		a.must(a.Send(t.Context(), dispatcher.Submission{Target: stock("2"), Value: protocol.Value{Type: protocol.StringType, Data: []byte("\nDear " + large)}}))
		a.flush()
		want(t, "bytes of a damaged string", len(a.entries(stock("2"), dispatcher.HistoryQuery{}, 10)[0].Value.Data), 1024)
		want(t, "entries of a cut message at its target", len(a.entries(stock("1"), dispatcher.HistoryQuery{Message: committed.Sends[7].Message}, 10)), 2)
	})
}

func TestAHistoryHasFailuresDeadLettersAndRepairs(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		ctx, address := t.Context(), cart("1")
		a.carts.run(always(errCrashing))
		a.open()
		a.send(address, "bad")
		pass(15 * time.Minute)
		var attempts []int64
		for _, entry := range a.entries(address, dispatcher.HistoryQuery{Kind: "failed"}, 100) {
			attempts = append(attempts, entry.Attempts)
		}
		wantList(t, "attempts", attempts, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 16, 32)

		pass(time.Millisecond)
		since := dispatcher.HistoryQuery{Since: time.Now()}
		a.must(a.Pause(ctx, address))
		wantIs(t, a.Rerun(ctx, address, dispatcher.Precondition{}), dispatcher.ErrConflict)
		a.must(a.Skip(ctx, address, dispatcher.Precondition{}))
		a.carts.run(remember)
		a.must(a.PutValue(ctx, address, seen, text("edited"), dispatcher.Precondition{}))
		a.must(a.RetryDeadLetter(ctx, only(t, "dead letters", a.deadLetters()).ID))
		a.must(a.PurgeMessages(ctx, address))
		a.must(a.Resume(ctx, address))
		entries := a.entries(address, since, 100)
		wantList(t, "repairs", linesOf(entries),
			"repair pause", "repair skip", "dead-letter !", "repair set edited", "repair retry-dead-letter", "repair purge-messages", "repair resume")
		first := a.entries(address, dispatcher.HistoryQuery{}, 100)[0].Message
		wantList(t, "the ids", []string{entries[1].Message, entries[2].Message, entries[4].Message}, first, first, first)
	})
}

func TestAnAgentsHistoryTellsHowEachRunEnded(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		g := a.addAgent()
		g.on("research", unless("bad", terminal, unless("slow", always(errCrashing), func(x *exchange) error {
			if _, done := x.step("look", func() string { return "found" }); !done {
				return nil
			}
			return remember(x)
		})))
		a.open()
		a.send(review("1"), "good")
		pass(time.Second)
		a.wantTold(review("1"), "received good", "task #0 act/plan committed", "step #1 step:look found", "committed #1 seen=good", "task #1 act/research committed", "run finished")
		a.send(review("1"), "bad", "good slow")
		pass(time.Second)
		want(t, "steps of a committed task", a.run(review("1")).Tasks[1].Steps, 1)
		a.must(a.Cancel(t.Context(), review("1"), dispatcher.Precondition{}))
		wantList(t, "runs", linesOf(a.entries(review("1"), dispatcher.HistoryQuery{Kind: "run", NewestFirst: true}, 1)), "run cancelled !", "run failed !", "run finished")
		wantList(t, "the last tasks", linesOf(a.entries(review("1"), dispatcher.HistoryQuery{Kind: "task"}, 10)[3:]),
			"task #1 act/research failed !", "task #0 act/plan committed", "task #1 act/research committed", "task #2 act/research dropped !")
		at := slices.IndexFunc(a.Stats().Functions, func(f shard.FunctionStats) bool { return f.Function == reviewType.String() })
		want(t, "the agent's messages", a.Stats().Functions[at].Messages, 3)
	})
}

// fillHistory gives two addresses of one partition so many messages, which do not compress.
func (a *app) fillHistory(count int) (lines []string) {
	a.carts.History.All, a.stocks.History.All = true, true
	a.carts.deploy(always(nil))
	a.stocks.deploy(always(nil))
	for i := range count {
		body := fmt.Sprintf("%x", sha512.Sum512([]byte{byte(i), byte(i >> 8)}))
		a.sendAll(message(cart("1"), body), message(stock("1"), body))
		lines = append(lines, "received "+body, "committed")
		pass(time.Millisecond)
	}
	return lines
}

func TestAHistoryIsPagedEitherWayOverManySegments(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.History.All, a.stocks.History.All = true, true
		open()
		lines := a.fillHistory(700)
		wantList(t, "oldest first", linesOf(a.entries(cart("1"), dispatcher.HistoryQuery{}, 33)), lines...)
		slices.Reverse(lines)
		wantList(t, "newest first", linesOf(a.entries(cart("1"), dispatcher.HistoryQuery{NewestFirst: true}, 33)), lines...)
		want(t, "entries of the last 100 ms", len(a.entries(cart("1"), dispatcher.HistoryQuery{Since: time.Now().Add(-100 * time.Millisecond)}, 33)), 200)
		_, badCursor := a.History(t.Context(), cart("1"), dispatcher.HistoryQuery{}, "next", 1)
		_, badKind := a.History(t.Context(), cart("1"), dispatcher.HistoryQuery{Kind: "steps"}, "", 1)
		wantIs(t, badCursor, dispatcher.ErrInvalid)
		wantIs(t, badKind, dispatcher.ErrInvalid)
	})
}

// storedHistory returns the addresses of which the store has any record.
func (a *app) storedHistory() (addresses []string) {
	pass(2 * materializeInterval)
	var log history.Log
	for _, row := range a.stored(rows.Segments) {
		log = append(log, history.Unpack(row.value)...)
	}
	for _, row := range a.stored(rows.OpenHistory) {
		log = append(log, row.value...)
	}
	for record := range log.Records() {
		addresses = append(addresses, rows.AddressKey(record.Address).Address().String())
	}
	return slices.Compact(sorted(addresses))
}

func TestEachFunctionsHistoryLeavesTheStoreInItsOwnTime(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.carts.History.Keep = time.Hour
		a.open()
		lines := a.fillHistory(300)
		pass(59 * time.Minute)
		a.wantTold(cart("1"), lines...)
		a.restart()
		pass(time.Minute)
		a.wantTold(cart("1"))
		wantList(t, "addresses in the store", a.storedHistory(), stock("1").String())
		a.wantTold(stock("1"), lines...)
		pass(23 * time.Hour)
		wantList(t, "addresses in the store", a.storedHistory())
		a.wantNoRows()
		want(t, "bytes counted", a.Stats().HistoryBytes, 0)
	})
}

func TestRestoresKeepEachHistoryInOrderAndLetItExpireInTime(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.History.All = true
		a.carts.deploy(always(nil))
		a.open()
		a.send(cart("old"), "old")
		pass(23 * time.Hour)
		ids, lines := numbered(12), map[string][]string{}
		for i, number := range numbered(600) {
			id, body := ids[i*i%len(ids)+i/590], number+strings.Repeat(".", 800)
			a.send(cart(id), body)
			lines[id] = append([]string{"committed", "received " + body}, lines[id]...)
			pass(time.Millisecond)
		}
		restored := a.restoredTwice()
		restored.open()
		for id, want := range lines {
			wantList(t, "the history, newest first", linesOf(restored.entries(cart(id), dispatcher.HistoryQuery{NewestFirst: true}, 5)), want...)
		}
		pass(time.Hour)
		want(t, "whether the store has what has expired", slices.Contains(restored.storedHistory(), cart("old").String()), false)
	})
}

func TestAHistoryCanBeTurnedOff(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		order(a)
		g := a.addAgent()
		a.carts.History, g.History.Keep = routes.History{All: true}, 0
		a.open()
		a.send(cart("1"), "order")
		a.send(review("1"), "question")
		a.signal(cart("1"), "go", "ship")
		a.must(a.Pause(t.Context(), cart("1")))
		a.wantApplied(cart("1"), "charged", "ship")
		wantList(t, "addresses in the store", a.storedHistory())
	})
}

func TestTheOldestHistoryGoesWhenItsShareIsUsed(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.historyBytes = 64 << 10
		a.open()
		lines := a.fillHistory(1000)
		a.restart()
		told, size := a.told(cart("1")), 0
		wantList(t, "the history", told, lines[len(lines)-len(told):]...)
		for _, row := range a.stored(rows.Segments) {
			size += len(row.value)
		}
		// One partition has taken the shares that the others leave.
		wantBetween(t, "bytes stored", size, 40<<10, 64<<10)
	})
}

func TestAPurgeRemovesAHistoryFromTheStore(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		a.open()
		lines := a.fillHistory(400)
		a.restart()
		a.must(a.Purge(t.Context(), cart("1")))
		a.wantTold(cart("1"))
		a.wantTold(stock("1"), lines...)
		wantList(t, "addresses in the store", a.storedHistory(), stock("1").String())
		a.must(a.Purge(t.Context(), stock("1")))
		wantList(t, "addresses in the store", a.storedHistory())
		a.wantNoRows()
		want(t, "bytes counted", a.Stats().HistoryBytes, 0)
	})
}
