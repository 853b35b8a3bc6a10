package partition

import (
	"encoding/hex"
	"time"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/history"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/protocol/pb"
)

// This file says what goes into an address's history. Each record is written with the change that it describes, so a crash
// leaves both or neither.

// note adds to the history of any address in the partition.
func (w writer) note(key rows.AddressKey, keep time.Duration, h *rows.Happening) {
	if keep > 0 {
		w.noteRepair()
		head := w.nextHead(keep)
		w.extendHistory(head, w.history.open.Add(head, key, h))
	}
}

// noteAt is note for an address whose mailbox may not be open.
func (w writer) noteAt(address protocol.Address, h *rows.Happening) {
	w.note(rows.KeyOf(address), w.worker.Routes.History(address.Type).Keep, h)
}

// Note adds a happening of the first message, if the history has that message.
func (m *Mailbox) Note(h *rows.Happening) {
	if h.Message = m.queue.head.GetInHistory(); h.GetMessage() != nil {
		m.partition.blind().note(m.key, m.backlog.history.Keep, h)
	}
}

// noteFirst puts a mailbox's first message in the history, unless it is there already.
func (w writer) noteFirst(m *Mailbox, first rows.Message) {
	if head, keep := m.queue.head, m.backlog.history.Keep; head.GetInHistory() == nil && keep > 0 {
		w.touchMailbox(m)
		head.InHistory = first.Identity([]byte(m.key))
		w.note(m.key, keep, &rows.Happening{Kind: rows.Happening_RECEIVED, Received: []*rows.Happening_Excerpt{history.MessageExcerpt(m.key, first)}})
	}
}

// noteBatch records a reply to a mailbox's batch, and reports whether it did. A message that has come to a wait counts as part
// of it, since its effects so far are among those of the others.
func (w writer) noteBatch(m *Mailbox, reply *call.Reply) bool {
	commit := history.Commit{Known: m.queue.head.GetInHistory(), Received: m.batch[:reply.Applied], Reply: reply}
	if commit.Unfinished = reply.Suspension.Commits(); commit.Unfinished {
		commit.Received = m.batch[:reply.Applied+1]
	}
	if len(commit.Received) == 0 || (commit.Known == nil && !commit.Unfinished && !m.backlog.history.All) {
		return false
	}
	if commit.Known != nil {
		commit.Received = commit.Received[1:]
	}
	if commit.Unfinished && len(commit.Received) == 0 && !reply.HasEffects() {
		return false
	}
	return w.noteCommit(m, commit)
}

func (w writer) noteCommit(m *Mailbox, commit history.Commit) bool {
	keep := m.backlog.history.Keep
	if keep > 0 {
		head := w.nextHead(keep)
		w.extendHistory(head, w.history.open.AddCommit(head, m.key, commit))
	}
	return keep > 0
}

// noteAttempt records a failed call, which is one of so many in a row. Those of a message that fails for days become rarer, so
// that they do not push out all else.
func (m *Mailbox) noteAttempt(task int64, failure *rows.Failure) {
	const always = 10
	if attempts := failure.GetAttempts() + failure.GetSetbacks(); attempts <= always || attempts&(attempts-1) == 0 {
		m.Note(&rows.Happening{Kind: rows.Happening_FAILED, Task: task, Attempts: attempts, Error: history.Text(failure.GetError())})
	}
}

// noteLetter records a dead letter at the address that it came to or from.
func (w writer) noteLetter(home protocol.Address, id string, rejected call.Rejected) {
	h := &rows.Happening{Kind: rows.Happening_DEAD_LETTER, Name: id, Error: history.Text(rejected.Reason)}
	if target, message := rejected.Envelope.Open(); rejected.Envelope.Target() == home {
		h.Message = message.Identity(target)
	}
	w.noteAt(home, h)
}

// noteCleared records an operator's retry or deletion of a dead letter, if its message is for an address in this partition.
func (w writer) noteCleared(key string, letter *rows.DeadLetter, retry bool) {
	envelope := rows.Envelope(letter.GetEnvelope())
	if letter.GetEgress() || rows.Hash(envelope.Target()) != rows.DeadLetterHash(key) {
		return
	}
	target, message := envelope.Open()
	h := &rows.Happening{Kind: rows.Happening_REPAIR, Name: "delete-dead-letter", Message: message.Identity(target)}
	if h.Subject, _, _ = rows.DeadLetterIn(key); retry {
		h.Name = "retry-dead-letter"
	}
	w.noteAt(envelope.Target(), h)
}

// repairNames has the repairs that a history shows. A purge leaves none.
var repairNames = map[RepairKind]string{
	PutValue: "set", DeleteValue: "delete", Skip: "skip", Cancel: "cancel", Pause: "pause", Resume: "resume", Retry: "retry", Rerun: "rerun",
	PurgeMessages: "purge-messages",
}

// unnotedRepair is the one that is being applied. It is recorded before the first thing that it causes, since only then is it sure to apply.
type unnotedRepair struct {
	mailbox *Mailbox
	repair  *Repair
}

func (w writer) noteRepair() {
	m, repair := w.unnoted.mailbox, w.unnoted.repair
	if w.unnoted = (unnotedRepair{}); repair == nil || repairNames[repair.Kind] == "" {
		return
	}
	var value *protocol.Value
	if repair.Kind == PutValue {
		value = &repair.Value
	}
	h := history.Edit(repairNames[repair.Kind], repair.Name, value)
	if h.Message, _ = hex.DecodeString(repair.first); repair.Kind == Retry {
		h.Message = m.queue.head.GetInHistory()
	}
	h.Count = repair.removed
	w.note(m.key, m.backlog.history.Keep, h)
}

// noteApplied records a repair that has caused nothing else.
func (w writer) noteApplied(m *Mailbox, repair *Repair) {
	w.unnoted = unnotedRepair{m, repair}
	w.noteRepair()
}

// noteRun records the end of a mailbox's run, which has failed or was cancelled if there is a reason.
func (m *Mailbox) noteRun(reason string) {
	run := m.queue.head.GetRun()
	h := &rows.Happening{Kind: rows.Happening_RUN, Status: "finished", Error: history.Text(reason), Count: run.GetTasks(), StartedAt: run.GetStartedAt()}
	if m.cause() == pb.Step_CANCELLED {
		h.Status = "cancelled"
	} else if reason != "" {
		h.Status = "failed"
	}
	m.Note(h)
}
