package partition

import (
	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// readJournal returns the steps as a request carries them.
func (p *Partition) readJournal(owner rows.AddressKey, journal *rows.Journal) (steps [][]byte, cached bool) {
	cached = true
	for number := range journal.GetSteps() {
		key := rows.StepKey(owner, journal.GetIdentity(), number)
		row, known := p.cache.Get(key)
		if known && !row.Found {
			rows.Missing(key)
		}
		steps, cached = append(steps, row.Value), cached && known
	}
	if lost := journal.GetLostAttempts(); cached && lost > 0 {
		at := journal.GetUnderWay() - 1
		steps[at] = call.AddAttempts(steps[at], lost)
	}
	return steps, cached
}

// extendJournal stores a suspension, and returns the journal. A divergence changes no step.
func (p *Partition) extendJournal(owner rows.AddressKey, journal *rows.Journal, s *call.Suspension) *rows.Journal {
	switch {
	case s.Divergence != "":
		journal.DiffersAt = int64(s.Kept) + 1
		return journal
	case len(s.Steps) == 0:
		return journal
	}
	p.cutJournal(owner, journal, int64(s.Kept))
	for i, step := range s.Steps {
		p.cache.Insert(rows.StepKey(owner, s.Identity, int64(s.Kept+i)), step)
	}
	p.host.Hurry()
	journal = &rows.Journal{Identity: s.Identity, Steps: int64(s.Kept + len(s.Steps)), Bytes: int64(s.Bytes)}
	if s.UnderWay {
		journal.UnderWay = int64(s.Kept) + 1
	}
	return journal
}

// recordSteps is extendJournal for a reply to a message. If that has been a dead letter, its first step brings
// back the outline of its old journal, which the function must then follow.
func (p *Partition) recordSteps(owner rows.AddressKey, message rows.Message, journal *rows.Journal, reply *call.Reply) *rows.Journal {
	s := reply.Suspension
	if journal == nil && s.UnderWay && reply.Failure == nil {
		if _, progress := message.CutProgress(); len(progress.GetSteps()) > 0 {
			return p.restoreOutline(owner, s.Identity, progress)
		}
	}
	return p.extendJournal(owner, journal, s)
}

// restoreOutline makes a journal of what a dead letter has kept.
func (p *Partition) restoreOutline(owner rows.AddressKey, identity []byte, progress *rows.Progress) *rows.Journal {
	return p.extendJournal(owner, nil, &call.Suspension{Identity: identity, Steps: progress.GetSteps(), Bytes: proto.Size(progress)})
}

// withOutline returns a message as its dead letter keeps it.
func (p *Partition) withOutline(owner rows.AddressKey, message rows.Message, journal *rows.Journal) (kept rows.Message, cached bool) {
	steps, cached := p.readJournal(owner, journal)
	if journal == nil || !cached {
		return message, cached
	}
	return message.WithProgress(&rows.Progress{Steps: call.Outline(steps)}), true
}

// cutJournal deletes all steps but the leading ones.
func (p *Partition) cutJournal(owner rows.AddressKey, journal *rows.Journal, kept int64) {
	for number := kept; number < journal.GetSteps(); number++ {
		p.cache.Delete(rows.StepKey(owner, journal.GetIdentity(), number))
	}
}

// verdict is why a call failed, and what follows for its message.
type verdict struct {
	reason string
	// terminal gives the message up at once. excused does not count towards the endpoint's maxAttempts, because
	// only the function can make up for a step that may have taken effect.
	terminal, excused bool
}

// judgeReply takes a reply that has a failure. Any failure but a difference leaves nothing for rerun to drop.
func judgeReply(reply *call.Reply, journal *rows.Journal) verdict {
	s := reply.Suspension
	differs := s != nil && s.Divergence != ""
	if journal != nil && !differs {
		journal.DiffersAt = 0
	}
	return verdict{reason: reply.Failure.GetMessage(), terminal: reply.Failure.GetTerminal(), excused: differs || s != nil && s.UnderWay}
}

// judgeNoReply takes a call that brought no reply, or was not even made. One that was made counts as an attempt at
// the step under way, so that the step's own limits cover timeouts too.
func judgeNoReply(reason string, journal *rows.Journal, made bool) verdict {
	underWay := journal.GetUnderWay() != 0
	if made && underWay {
		// Even after a difference, since a rollback may have let the step run.
		journal.LostAttempts, journal.DiffersAt = journal.GetLostAttempts()+1, 0
	}
	return verdict{reason: reason, excused: underWay || journal.GetDiffersAt() != 0}
}
