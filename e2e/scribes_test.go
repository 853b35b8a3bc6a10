package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/sdk/client"
)

// scriptorium is a fleet whose scribes have the default history, and whose actors have every message in theirs.
type scriptorium struct {
	*fleet
	world *harness.World
}

func (r trial) newScriptorium() scriptorium {
	actors := harness.Endpoint(r.functions.URL, "retry: {maxBackoff: 250ms}", "history: {all: true}")
	return scriptorium{r.newFleet(strings.Replace(actors, "e2e/*", functions.Actor, 1)), harness.StartWorld(r.t)}
}

// patron gives one scribe a commission at a time, and follows its stream through every worker.
type patron struct {
	id          string
	commissions []functions.Commission
	followers   []*follower
}

func (s scriptorium) newPatrons(ids ...string) (patrons []*patron) {
	for _, id := range ids {
		patrons = append(patrons, &patron{id: id})
	}
	s.followAnew(patrons...)
	return patrons
}

// followAnew has the patrons follow their streams from the start, through the present workers.
func (s scriptorium) followAnew(patrons ...*patron) {
	for _, p := range patrons {
		for _, f := range p.followers {
			f.stop()
		}
		p.followers = nil
		for _, m := range s.members {
			p.followers = append(p.followers, follow(s.t, m.Worker, addressOf(functions.Scribe, p.id), ""))
		}
	}
}

func (p *patron) latest() functions.Commission { return p.commissions[len(p.commissions)-1] }

// commission sends each patron's next, whose step visits a place.
func (s scriptorium) commission(place string, patrons ...*patron) {
	var lines []harness.Line
	for _, p := range patrons {
		c := functions.Commission{Name: strconv.Itoa(len(p.commissions) + 1), Actor: p.id + "-actor", World: s.world.URL, Place: place}
		p.commissions = append(p.commissions, c)
		line := harness.NewLine(functions.Scribe, p.id, harness.JSON(functions.CommissionType, c))
		line.IdempotencyKey = c.Name
		lines = append(lines, line)
	}
	insist(s.t, s.try, harness.Bulk(lines), http.StatusAccepted)
}

// awaitFollowers waits until all of a patron's followers have seen something. It may run on any goroutine.
func (s scriptorium) awaitFollowers(p *patron, condition func(events) bool) bool {
	for _, f := range p.followers {
		if _, err := f.await(condition); err != nil {
			if s.t.Context().Err() == nil {
				s.t.Error(err)
			}
			return false
		}
	}
	return true
}

func (s scriptorium) awaitStage(p *patron, stage string) bool {
	return s.awaitFollowers(p, hasPublished(p.latest().Name+" "+stage))
}

// approve sends the signal once the scribe waits for it, so that every commission leaves the same history.
func (s scriptorium) approve(p *patron) bool {
	if !s.awaitStage(p, "written") {
		return false
	}
	name := p.latest().Name
	_, _, ok := insist(s.t, s.try, signalTo(functions.Scribe, p.id, "approve", name).WithKey("approve "+name), http.StatusAccepted)
	return ok && s.awaitStage(p, "sent")
}

// forAll does something for all the patrons at once, and ends the test if that fails.
func (s scriptorium) forAll(patrons []*patron, do func(*patron) bool) {
	s.t.Helper()
	var group sync.WaitGroup
	for _, p := range patrons {
		group.Go(func() { do(p) })
	}
	if group.Wait(); s.t.Failed() {
		s.t.FailNow()
	}
}

// keepBusy has each patron go from one commission to the next, until finish is called.
func (s scriptorium) keepBusy(patrons []*patron) (finish func()) {
	var finishing atomic.Bool
	var group sync.WaitGroup
	for _, p := range patrons {
		group.Go(func() {
			for ok := true; ok && !finishing.Load(); ok = s.approve(p) {
				s.commission("open", p)
			}
		})
	}
	s.t.Cleanup(group.Wait)
	return func() {
		finishing.Store(true)
		group.Wait()
	}
}

func (s scriptorium) history(function, id string, query client.HistoryQuery) []client.HistoryEntry {
	s.t.Helper()
	return collect(s.t, goClient(s.t, s.anyMember().Worker).History(s.t.Context(), addressOf(function, id), query))
}

// verify checks the histories and the streams of patrons whose commissions have all ended.
func (s scriptorium) verify(patrons ...*patron) {
	s.t.Helper()
	s.anyMember().AwaitCounts(harness.Status{})
	for _, p := range patrons {
		s.verifyHistory(p)
		for _, f := range p.followers {
			s.verifyStream(p, f)
		}
	}
}

func (s scriptorium) verifyHistory(p *patron) {
	s.t.Helper()
	var got, want []string
	for _, entry := range s.history(functions.Scribe, p.id, client.HistoryQuery{}) {
		// How many calls a fault has failed is a matter of chance.
		if entry.Kind != "failed" {
			got = append(got, outline(entry))
		}
		for _, sent := range entry.Sends {
			if sent.Kind == "call" || sent.Kind == "message" {
				s.followSend(p, sent)
			}
		}
	}
	for _, c := range p.commissions {
		actor := functions.Actor + "/" + c.Actor
		want = append(want,
			"received "+harness.JSON(functions.CommissionType, c).Text,
			fmt.Sprintf("committed, stage=%[1]s taken, call %[2]s, event %[1]s taken", c.Name, actor),
			"wait, call "+actor,
			"resumed go ahead, call "+actor,
			"step write",
			fmt.Sprintf("committed, stage=%[1]s written, event %[1]s written", c.Name),
			"wait, signal approve",
			"signal approve "+c.Name,
			fmt.Sprintf("resumed %s, signal approve", c.Name),
			"wait, timer",
			"resumed, timer",
			fmt.Sprintf("committed, stage=%[1]s sent, message %[2]s, event %[1]s sent", c.Name, actor),
		)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the history of %s is\n%s\n\nwant\n%s", p.id, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// outline leaves out what differs from run to run: ids, times and a step's result.
func outline(entry client.HistoryEntry) string {
	if entry.Kind == "step" {
		entry.Value = nil
	}
	parts := []string{fmt.Sprintln(entry.Kind, entry.Name, textOf(entry.Value), entry.Error)}
	for _, wait := range entry.Waits {
		parts = append(parts, wait.Kind+" "+wait.Name)
	}
	for _, change := range entry.Changes {
		parts = append(parts, change.Name+"="+textOf(change.Value))
	}
	for _, sent := range entry.Sends {
		if sent.Target != "" {
			parts = append(parts, sent.Kind+" "+sent.Target)
		} else {
			parts = append(parts, sent.Kind+" "+textOf(sent.Value))
		}
	}
	for i, part := range parts {
		parts[i] = strings.Join(strings.Fields(part), " ")
	}
	return strings.Join(parts, ", ")
}

// followSend checks that the target's history has a scribe's message once, under the id that the scribe's has.
func (s scriptorium) followSend(p *patron, sent client.SentMessage) {
	s.t.Helper()
	var got []string
	for _, entry := range s.history(functions.Actor, strings.TrimPrefix(sent.Target, functions.Actor+"/"), client.HistoryQuery{Message: sent.Message}) {
		if entry.Kind != "failed" {
			got = append(got, strings.TrimSpace(entry.Kind+" "+textOf(entry.Value)))
		}
		// A call comes from the address at which the runtime awaits its reply.
		if entry.Kind == "received" && sent.Kind == "message" {
			equal(s.t, "the origin of "+sent.Message, entry.Origin, functions.Scribe+"/"+p.id)
		}
	}
	want := []string{"received " + textOf(sent.Value), "committed"}
	equal(s.t, fmt.Sprintf("the history of %s at %s", sent.Message, sent.Target), got, want)
}

func (s scriptorium) verifyStream(p *patron, f *follower) {
	s.t.Helper()
	var want []string
	for _, c := range p.commissions {
		want = append(want, c.Name+" taken", c.Name+" written", c.Name+" sent")
	}
	seen := f.upTo(s.t, want[len(want)-1])
	equal(s.t, f.name, seen.published(), want)
	words := strings.Fields(functions.Letter)
	for i := range seen {
		if draft := seen[:i+1].draft(); !slices.Equal(draft, words[:min(len(draft), len(words))]) {
			s.t.Fatalf("%s has had the draft %q, want a start of %q", f.name, draft, functions.Letter)
		}
	}
}
