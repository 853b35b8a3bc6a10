package simulation

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/state"
)

// totals reports whether every partition is served, and what they hold.
func (w *world) totals() (totals partition.Totals, unstored int64, served bool) {
	for number := range w.partitions {
		n, t := w.owner(number)
		if n == nil || (w.onRedis && !w.holds(n, number)) {
			return totals, 0, false
		}
		t.AddTotals(&totals)
		totals.Backlog -= t.Backlog(unservedType)
		unstored += t.ChangelogBytes()
	}
	totals.Delivered = 0
	return totals, unstored, true
}

func (w *world) holds(n *worker, number int) bool {
	held, s := n.shared.claims[number], w.redis.partitions[number]
	return held != nil && held.epoch == s.epoch && s.vouchedRun == w.redis.run && s.doubt == nil && s.missing == "" && s.expires.After(w.now)
}

// settle requires progress: with the faults over, all work must end.
func (w *world) settle() {
	w.faulty = false
	w.agreeOnTheTime()
	if clear(w.servers); w.flooded {
		w.endFlood()
	}
	var settled bool
	w.resumeAll(&settled)
	idle := func() bool {
		totals, _, served := w.totals()
		return served && totals.Backlog+totals.Parked+totals.Timers+totals.Failing+totals.Paused+totals.PausedFunctions == 0 &&
			(!w.hasSink || totals.EgressBacklog == 0) && !slices.ContainsFunc(w.clients, func(c *client) bool { return !c.finished() })
	}
	for steady := false; !steady; steady = !w.runUntil(2*lease, func() bool { return !idle() }) {
		for round := 0; !w.runUntil(5*time.Second, idle); round++ {
			totals, _, served := w.totals()
			if round == 30 {
				w.fatalf("stuck with %+v, all partitions served: %t\n%s", totals, served, w.explainBacklog())
			}
			if served {
				// The egress queue is full, and holds back its senders.
				w.takeEgress()
			}
		}
	}
	w.crashAt, settled = 0, true
	for _, m := range w.machines {
		if stats := m.worker.driver.Stats(); stats.RequestBytes != 0 || stats.ReplyBytes != 0 {
			w.fatalf("%s is idle, and still counts %d bytes of requests and %d of replies", m.id, stats.RequestBytes, stats.ReplyBytes)
		}
	}
}

// explainBacklog says what each address with messages waits for.
func (w *world) explainBacklog() (lines string) {
	for _, address := range w.addresses() {
		ask(w, &ops.ReadMailbox{Address: address, Limit: 1}, func(info partition.MailboxInfo, err error) {
			if err != nil || info.Backlog > 0 {
				lines += fmt.Sprintf("%q has %d, and waits for %s (%v)\n", address, info.Backlog, info.WaitingFor, err)
			}
		})
	}
	w.runFor(time.Second)
	return lines
}

// skipADay lets everything expire that can.
func (w *world) skipADay() {
	w.skipTime(25 * time.Hour)
	stored := func() bool {
		_, unstored, served := w.totals()
		return served && unstored == 0
	}
	for steady := false; !steady; steady = !w.runUntil(2*lease, func() bool { return !stored() }) {
		if !w.runUntil(time.Minute, stored) {
			w.failf("materialization has stalled")
		}
	}
}

// takeEgress empties the egress queue, and returns every record that it has had.
func (w *world) takeEgress() []job {
	queue := rows.QueueAddress(egressQueue)
	loan := func(step partition.LoanStep, record rows.Message) rows.Message {
		var answer *partition.LoanResult
		n, t := w.ownerOf(queue)
		n.step(func() {
			t.Loan(rows.KeyOf(queue), step, "checker", record, func(result partition.LoanResult) { answer = &result })
		})
		if !w.runUntil(time.Minute, func() bool { return answer != nil }) {
			w.failf("the egress queue does not answer")
		}
		return answer.Record
	}
	for first := loan(partition.Borrow, nil); first != nil; first = loan(partition.Borrow, nil) {
		if loan(partition.Remove, first) == nil {
			w.failf("the first egress record cannot be removed")
		}
		_, record := first.Read()
		w.taken = append(w.taken, parseMessage(string(record.Data)).job)
	}
	return w.taken
}

// storedRows reads every partition's materialized rows.
func (w *world) storedRows() map[string][]byte {
	stored := map[string][]byte{}
	for id := range w.partitions {
		if w.onRedis {
			maps.Copy(stored, w.redis.partitions[id].rows)
			continue
		}
		everything := state.Query{Ranges: []state.Range{{From: "", To: "\xff", Limit: math.MaxInt32}}}
		keys, _ := w.store.Read(context.Background(), id, everything)
		values, _ := w.store.Read(context.Background(), id, state.Query{Keys: keys.Pages[0]})
		for i, key := range keys.Pages[0] {
			stored[key] = values.Rows[i].Value
		}
	}
	return stored
}

// observe reads the outcome from the store, once everything that can expire has. Any other row is a leak.
func (w *world) observe() outcome {
	w.skipADay()
	got := outcome{applied: map[protocol.Address][]job{}, egress: w.takeEgress()}
	w.skipADay()
	w.checkNothingIsKept()
	stored, largeValues := w.storedRows(), 0
	var waiting []job
	sunk := map[uint64]*rows.DeadLetter{}
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		switch table := key[:1]; {
		case table == rows.States:
			owner, values := rows.AddressIn(key), rows.Decode(stored[key], &rows.State{}).GetValues()
			if len(values) != 1 || values[0].GetName() != historyState {
				w.failf("%q has the values %v, and only its history should be left", key, values)
			}
			history := values[0].GetData()
			if values[0].GetLargeSize() > 0 {
				history = stored[rows.LargeValueKey(owner, historyState)]
				largeValues++
			}
			if len(history) > 0 {
				got.applied[owner.Address()] = w.checkHistory(owner.Address(), string(history))
			}
		case table == rows.DeadLetters && rows.Decode(stored[key], &rows.DeadLetter{}).GetEgress():
			sunk[rows.DeadLetterSequence(key)] = rows.Decode(stored[key], &rows.DeadLetter{})
		case table == rows.DeadLetters:
			_, stored := rows.Envelope(rows.Decode(stored[key], &rows.DeadLetter{}).GetEnvelope()).Open()
			_, value := stored.Read()
			got.deadLetters = append(got.deadLetters, parseMessage(string(value.Data)).job)
		case w.wasRestored && strings.Contains(key, rows.TypeKey(unservedType)):
			// A restore has no module, so it leaves such messages waiting, where delivery would bury them.
			if table != rows.Mailboxes && table != rows.Meta {
				for item := range rows.Chunk(stored[key]).Items() {
					_, value := rows.Message(item).Read()
					waiting = append(waiting, parseMessage(string(value.Data)).job)
				}
			}
		case table == rows.LargeValueKey("", ""):
			largeValues--
		case table != rows.Meta || strings.HasPrefix(key, rows.Backlogs):
			w.failf("row %q was left behind", key)
		}
	}
	if totals, _, _ := w.totals(); largeValues != 0 || totals != (partition.Totals{DeadLetters: int64(len(got.deadLetters) + len(sunk))}) {
		w.failf("%d large values have no owner, and the totals are %+v with %d dead letters stored", -largeValues, totals, len(got.deadLetters))
	}
	got.deadLetters, got.egress = append(got.deadLetters, waiting...), append(got.egress, w.checkSunk(sunk, got.applied)...)
	return got
}

// checkHistory holds an address's final history to each sender's order and to all that was seen of it.
func (w *world) checkHistory(address protocol.Address, history string) (jobs []job) {
	if !strings.HasPrefix(history, w.seen[address]) {
		w.failf("a read of %q showed state that did not last:\n%s\nis now\n%s", address, w.seen[address], history)
	}
	last, ends, length := map[string]int{}, map[job]int{}, 0
	for line := range strings.Lines(history) {
		m := parseMessage(line)
		if previous, known := last[m.sender]; known && m.sender != "" && m.number <= previous {
			w.failf("%q got message %d from %q after %d", address, m.number, m.sender, previous)
		}
		length += len(line)
		jobs, last[m.sender], ends[m.job] = append(jobs, m.job), m.number, length
	}
	for _, reply := range w.replies {
		if reply.address == address && ends[reply.job] != reply.length {
			w.failf("the reply to %s came from an attempt that did not last", reply.job)
		}
	}
	return jobs
}

func (w *world) check() {
	want := outcome{applied: map[protocol.Address][]job{}}
	for _, c := range w.clients {
		for _, r := range c.requests {
			want.expect(r.job, r.Target, w.poisonIsFinal())
		}
	}
	entries := w.readHistories(w.addresses())
	got := w.observe()
	w.checkApplied(entries, got.applied)
	w.compare("dead letters", got.deadLetters, want.deadLetters)
	w.compare("egress", got.egress, want.egress)
	for _, function := range functionTypes {
		for _, id := range ids {
			address := protocol.Address{Type: function, ID: id}
			w.compare("applied by "+address.String(), got.applied[address], want.applied[address])
		}
	}
}

func (w *world) compare(what string, got, want []job) {
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		w.failf("%q:\n got %v\nwant %v", what, got, want)
	}
}
