package partition

import (
	"fmt"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/rows"
)

// rerun drops a journal from the step at which its replay differs: that of the first message, or those of a run's tasks.
func (p *Partition) rerun(m *Mailbox) (cached bool, err error) {
	head := m.queue.head
	switch {
	case head.GetCount() == 0:
		return true, fmt.Errorf("%w: no message waits for %.200q: check the address", ErrNotFound, m.address.String())
	case head.GetRun() != nil && !m.storedRun().loadWindow():
		return false, nil
	case head.GetRun() != nil && slices.ContainsFunc(m.run.window, (*task).differs):
		for _, t := range m.run.window {
			if t.differs() {
				t.row.Journal, t.row.Failure, t.void = p.dropDifference(m.key, t.row.GetJournal()), nil, t.calling
				t.store()
			}
		}
	case head.GetJournal().GetDiffersAt() != 0:
		head.Journal = p.dropDifference(m.key, head.GetJournal())
	default:
		return true, fmt.Errorf("%w: no replay of %.200q differs from its journal, so nothing was dropped. To try a failing message now, use `statefun retry`",
			ErrConflict, m.address.String())
	}
	p.touchMailbox(m)
	p.clearFailure(m)
	return true, nil
}

func (t *task) differs() bool {
	return t.row.GetStatus() == rows.Task_PENDING && t.row.GetJournal().GetDiffersAt() != 0
}

// dropDifference leaves the size as it was, since that is only an upper bound until the next step.
func (p *Partition) dropDifference(owner rows.AddressKey, journal *rows.Journal) *rows.Journal {
	kept := journal.GetDiffersAt() - 1
	p.cutJournal(owner, journal, kept)
	return &rows.Journal{Identity: journal.GetIdentity(), Steps: kept, Bytes: journal.GetBytes()}
}
