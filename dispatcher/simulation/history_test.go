package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/history"
	"github.com/statefun-go/statefun/dispatcher/ops"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

type histories map[protocol.Address][]history.Entry

// mustAsk is ask for when the faults are over.
func mustAsk[Answer any](w *world, op ops.Op[Answer]) (answer Answer) {
	over := false
	ask(w, op, func(given Answer, err error) {
		if answer, over = given, true; err != nil {
			w.failf("%T fails: %v", op, err)
		}
	})
	if !w.runUntil(time.Minute, func() bool { return over }) {
		w.failf("%T gets no answer", op)
	}
	return answer
}

// readHistories requires each address's records to come in the order of their stamps.
func (w *world) readHistories(addresses []protocol.Address) histories {
	all := histories{}
	for _, address := range addresses {
		var log history.Log
		for from := rows.Summaries; from != ""; {
			page := mustAsk(w, &ops.FindHistory{Address: address, From: from})
			for _, key := range page.Segments {
				row := mustAsk(w, &ops.Get{Partition: rows.PartitionOf(address, w.partitions), Key: key})
				log = append(log, history.Unpack(row.Value).Of(rows.KeyOf(address))...)
			}
			log, from = append(log, page.Open...), page.Next
		}
		var stamp uint64
		for record := range log.Records() {
			if record.Stamp <= stamp {
				w.failf("the history of %q goes from stamp %d to %d", address, stamp, record.Stamp)
			}
			stamp, all[address] = record.Stamp, append(all[address], record.Entries()...)
		}
	}
	return all
}

// keepsEverything is false if the share of the store is small.
func (w *world) keepsEverything() bool { return w.config.HistoryBytes == 0 }

// checkEnd wants all of something, or with a small share only its end.
func checkEnd[T comparable](w *world, what string, got, all []T) {
	if len(got) > len(all) || !slices.Equal(got, all[len(all)-len(got):]) || (len(got) < len(all) && w.keepsEverything()) {
		w.failf("%s has\n%v, want\n%v", what, got, all)
	}
	w.tally[map[bool]string{true: "whole histories", false: "histories that were cut"}[len(got) == len(all)]]++
}

// checkApplied holds histories that have every message to what the addresses have applied.
func (w *world) checkApplied(all histories, applied map[protocol.Address][]job) {
	for _, address := range w.addresses() {
		if !w.keepsAll || !slices.Contains(functionTypes, address.Type) {
			continue
		}
		jobs := map[string]job{}
		var committed []job
		for _, entry := range all[address] {
			switch j, known := jobs[entry.Message]; {
			case entry.Kind == "received":
				jobs[entry.Message] = parseMessage(string(entry.Value.Data)).job
			// A text with a colon is an order to the function, which leaves no line.
			case entry.Kind == "committed" && known && !strings.Contains(string(j), ":"):
				committed = append(committed, j)
			}
		}
		checkEnd(w, "the history of "+address.String(), committed, applied[address])
	}
}

// checkEntries wants each step once, each wait ended once, and all that has committed.
func (o waitOutcome) checkEntries(all histories) {
	for _, address := range waiterAddresses() {
		var published []string
		steps, waits := map[string]bool{}, map[string]int{}
		for _, entry := range all[address] {
			switch invocation := fmt.Sprint(entry.Message, " ", entry.Task); entry.Kind {
			case "step":
				if step := invocation + entry.Futures[0].Name; steps[step] {
					o.failf("the history of %q has the step %s twice", address, step)
				} else {
					steps[step] = true
				}
			case "wait":
				if waits[invocation]++; waits[invocation] > 1 {
					o.failf("the history of %q has a wait of %s twice", address, invocation)
				}
			case "resumed":
				if waits[invocation]--; waits[invocation] < 0 && o.keepsEverything() {
					o.failf("the history of %q ends a wait of %s twice", address, invocation)
				}
				waits[invocation] = 0
			}
			for _, send := range entry.Sends {
				if send.Kind == "event" {
					published = append(published, string(send.Value.Data))
				}
			}
		}
		if o.keepsAll || address.Type == waitingTeam {
			checkEnd(o.world, "the history of "+address.String(), published, slices.Collect(strings.Lines(o.final[address])))
		}
		o.checkSteps(address, all[address])
	}
}

// checkSteps finds in the history each step that the address's state tells of.
func (o waitOutcome) checkSteps(address protocol.Address, entries []history.Entry) {
	for line := range strings.Lines(o.final[address]) {
		words := strings.Fields(line)
		_, isStep := o.stepResults[words[1]]
		if isCall := o.lines[job(words[1])] != nil; isStep && !isCall && o.keepsEverything() && !slices.ContainsFunc(entries, func(e history.Entry) bool {
			return e.Kind == "step" && e.Futures[0].Name == words[1] && (e.Error == "") == (words[2] == "ok")
		}) {
			o.failf("the history of %q lacks the step of %q", address, line)
		}
	}
}

// checkNothingIsKept is for when everything has expired.
func (w *world) checkNothingIsKept() {
	for key := range w.storedRows() {
		if strings.HasPrefix(key, rows.OpenHistory) {
			w.failf("row %q was left behind", key)
		}
	}
	for _, m := range w.machines {
		if stats := m.worker.driver.Stats(); stats.HistoryBytes != 0 || stats.StreamBytes != 0 {
			w.failf("%s still counts %d bytes of history and %d of streams", m.id, stats.HistoryBytes, stats.StreamBytes)
		}
	}
}
