package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// addWaitingClients adds a client with some jobs, and another that sends their signals: before them, or long after.
func (w *world) addWaitingClients(name string) {
	jobs, signals := &client{world: w, pace: 100 * time.Millisecond}, &client{world: w, pace: pick(w.random, time.Millisecond, 400*time.Millisecond)}
	add := func(c *client, target protocol.Address, text, signal string) {
		value := protocol.Value{Type: textType, Data: []byte(text)}
		c.requests = append(c.requests, request{job: job(text), Submission: partition.Submission{Target: target, Value: value, Signal: signal, IdempotencyKey: text}})
	}
	for i := range 1 + w.random.IntN(5) {
		root, target := job(fmt.Sprintf("%s-%d", name, i)), randomWaiter(w.random)
		add(jobs, target, string(root), "")
		for _, a := range root.acts() {
			if a.kind == takesSignal {
				add(signals, target, a.name, a.name)
			}
		}
	}
	w.clients = append(w.clients, jobs, signals)
	w.soon(nil, jobs.try)
	w.soon(nil, signals.try)
}

// cancelAndQuery does either to some address, and again a little later.
func (w *world) cancelAndQuery() {
	if !w.faulty {
		return
	}
	w.after(time.Duration(w.random.Int64N(int64(150*time.Millisecond))), nil, w.cancelAndQuery)
	address := randomWaiter(w.random)
	n, t := w.ownerOf(address)
	switch key := rows.KeyOf(address); {
	case n == nil:
	case w.oneIn(2):
		cancel := &partition.Repair{Kind: partition.Cancel, Done: func(error) {}}
		n.step(func() { t.Repair(key, cancel) })
		n.soonOn(t, func() { t.Insist(key, cancel) })
	case address.Type == waiterType:
		query := &ops.Query{Submission: partition.Submission{Target: address, Value: protocol.Value{Type: textType}}, Timeout: 50 * time.Millisecond}
		ask(w, query, func(history protocol.Value, err error) {
			if seen := w.seen[address]; err == nil && !strings.HasPrefix(seen, string(history.Data)) {
				if w.tally["queries"]++; !strings.HasPrefix(string(history.Data), seen) {
					w.failf("a query of %q and an earlier read disagree", address)
				}
				w.seen[address] = string(history.Data)
			}
		})
	}
}

// waitOutcome is what the histories and the dead letters say.
type waitOutcome struct {
	*world
	// lines has each job's subjects and words, and at its address.
	lines   map[job][][2]string
	at      map[job]protocol.Address
	letters map[string]int
	// final has each address's lines.
	final map[protocol.Address]string
}

func (w *world) observeWaits() waitOutcome {
	o := waitOutcome{w, map[job][][2]string{}, map[job]protocol.Address{}, map[string]int{}, map[protocol.Address]string{}}
	w.skipADay()
	w.skipADay()
	w.checkNothingIsKept()
	stored := w.storedRows()
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		switch table, owner := key[:1], rows.AddressIn(key); {
		case table == rows.States:
			value := rows.Decode(stored[key], &rows.State{}).GetValues()[0]
			o.readHistory(owner.Address(), string(value.GetData())+string(stored[rows.LargeValueKey(owner, historyState)]))
		case table == rows.DeadLetters:
			letter := rows.Decode(stored[key], &rows.DeadLetter{})
			_, message := rows.Envelope(letter.GetEnvelope()).Open()
			_, value := message.Read()
			if o.letters[strings.Fields(string(value.Data))[0]]++; letter.GetSignal() == "" && !strings.Contains(letter.GetReason(), "cancelled") {
				w.failf("%s is a dead letter: %s", value.Data, letter.GetReason())
			}
		case (table != rows.Meta && table != rows.LargeValueKey("", "")) || strings.HasPrefix(key, rows.Backlogs):
			w.failf("row %q was left behind", key)
		}
	}
	return o
}

// readHistory requires each job's lines to stand together, since its address takes nothing else while it waits.
func (o waitOutcome) readHistory(address protocol.Address, history string) {
	if !strings.HasPrefix(history, o.seen[address]) {
		o.failf("a read of %q showed state that did not last", address)
	}
	o.final[address] = history
	var last job
	for line := range strings.Lines(history) {
		words := strings.SplitN(strings.TrimSpace(line), " ", 3)
		j := job(words[0])
		if j != last && o.lines[j] != nil {
			o.failf("%q went back to %s:\n%s", address, j, history)
		}
		last, o.at[j], o.lines[j] = j, address, append(o.lines[j], [2]string{words[1], words[2]})
	}
}

// checkJob holds a job's lines to its acts, and reports whether it went through with them.
func (o waitOutcome) checkJob(j job, target protocol.Address) (ended bool) {
	lines, words := o.lines[j], map[string][]string{}
	for _, line := range lines {
		words[line[0]] = append(words[line[0]], line[1])
	}
	once := func(subject string, allowed ...string) string {
		got := words[subject]
		if delete(words, subject); len(got) != 1 || !slices.Contains(allowed, got[0]) {
			o.failf("%s has %q for %s, want one of %q: %q", j, got, subject, allowed, lines)
			return ""
		}
		o.tally["waits that ended "+got[0]]++
		return got[0]
	}
	if lines == nil {
		o.checkUntaken(j.acts())
		return false
	}
	once("begins", "ok")
	ended, acts := words["ends"] != nil, j.acts()
	for ; len(acts) > 0 && (ended || len(words) > 1); acts = acts[1:] {
		o.checkAct(acts[0], words, once)
	}
	o.checkUntaken(acts)
	if once(map[bool]string{true: "ends", false: "compensates"}[ended], "ok"); len(words) > 0 || o.at[j] != target {
		o.failf("%s has lines at %q that no act explains: %q", j, o.at[j], lines)
	}
	return ended
}

func (o waitOutcome) checkAct(a waitAct, words map[string][]string, once func(string, ...string) string) {
	switch a.kind {
	case calls, callsTwo:
		for _, child := range a.children() {
			word := once(string(child), "ok", "cancelled", "deadlock")
			if ended := o.checkJob(child, a.callee); ended != (word == "ok") || (word == "deadlock" && o.lines[child] != nil) {
				o.failf("the call %s ended as %s, and its callee has %q", child, word, o.lines[child])
			}
		}
	case takesTwoSteps:
		once(a.name+"x", "ok", "cancelled")
		once(a.name+"y", "ok", "cancelled")
	case takesSignal, signalsItself:
		if sent := words[a.name]; a.kind == signalsItself && len(sent) > 0 && sent[0] == "sent" {
			words[a.name] = sent[1:]
		}
		if taken := once(a.name, "ok", "cancelled") == "ok"; o.letters[a.name] != map[bool]int{false: 1}[taken] {
			o.failf("the signal %s is %d dead letters, and was taken: %t", a.name, o.letters[a.name], taken)
		}
	default:
		once(a.name, "ok", "cancelled")
	}
}

// checkUntaken is for acts that their job never came to.
func (o waitOutcome) checkUntaken(acts []waitAct) {
	for _, a := range acts {
		if a.kind == takesSignal {
			if o.tally["signals that nobody took"]++; o.letters[a.name] != 1 {
				o.failf("the signal %s is %d dead letters", a.name, o.letters[a.name])
			}
		}
		for _, child := range a.children() {
			if o.lines[child] != nil {
				o.failf("%s was applied, and never called", child)
			}
		}
	}
}

func (w *world) checkWaits() {
	w.checkStreams()
	entries := w.readHistories(waiterAddresses())
	o := w.observeWaits()
	o.checkEntries(entries)
	for _, c := range w.clients {
		for _, r := range c.requests {
			if r.Signal == "" && !o.checkJob(r.job, r.Target) && o.lines[r.job] == nil && o.letters[string(r.job)] != 1 {
				w.failf("%s has left no trace", r.job)
			}
		}
	}
}

func TestWaitsSignalsCancellationsAndCycles(t *testing.T) {
	t.Parallel()
	tally := map[string]int{}
	for offset := range *seedCount {
		play(t, *firstSeed+offset, scenario{
			adjust: func(s *settings) { s.runsWaits, s.maxAttempts = true, 0 },
			prepare: func(w *world) {
				for i := range 1 + w.random.IntN(3) {
					w.addWaitingClients(fmt.Sprintf("%x-%d", w.random.Uint32(), i))
				}
				w.addReaders()
				if w.beginTrouble(); !w.oneIn(3) {
					w.soon(nil, w.cancelAndQuery)
				}
			},
		}, tally)
	}
	t.Logf("%d seeds: %v", *seedCount, tally)
	wantFaults(t, tally, "crashes", "handovers", "rewinds", "savepoints", "queries", "resumed invocations", "replays after a miss",
		"waits that ended ok", "waits that ended cancelled", "waits that ended deadlock", "signals that nobody took", "aborted calls",
		"whole streams", "retry events", "readers that were told of a gap", "whole histories", "histories that were cut")
}
