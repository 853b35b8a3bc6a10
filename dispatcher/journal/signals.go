package journal

import (
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

// SignalRetention is how long a signal waits to be taken.
const SignalRetention = 24 * time.Hour

func (st Store) inbox(r *state.Reads, name string) (key string, inbox *rows.Inbox) {
	key = rows.InboxKey(st.Owner, name)
	return key, rows.Decode(r.Row(key).Value, &rows.Inbox{})
}

// firstSignal returns nil if there is none, and on a miss.
func (st Store) firstSignal(r *state.Reads, name string) *rows.Signal {
	key, inbox := st.inbox(r, name)
	if inbox.GetFirst() == inbox.GetNext() {
		return nil
	}
	if row := rows.Required(r, rows.SignalKey(key, inbox.GetFirst())); row != nil {
		return rows.Decode(row, &rows.Signal{})
	}
	return nil
}

// AddSignal keeps a signal until it is taken or expires.
func (st Store) AddSignal(r *state.Reads, name string, message rows.Message) {
	key, inbox := st.inbox(r, name)
	w, ok := r.Writer()
	if !ok {
		return
	}
	// Signals expire in order, whatever the clock does.
	inbox.ExpiresAt = max(inbox.GetExpiresAt(), st.now()+SignalRetention.Milliseconds())
	signalKey := rows.SignalKey(key, inbox.GetNext())
	w.Insert(signalKey, rows.Encode(&rows.Signal{Message: message, ArrivedAt: st.Host.Now().UnixMicro(), ExpiresAt: inbox.GetExpiresAt()}))
	st.Host.MoveExpiry(signalKey, 0, inbox.GetExpiresAt())
	inbox.Next++
	w.Put(key, rows.Encode(inbox))
}

// Signalled tells a journal of a new signal, and reports whether its invocation waits for that.
func Signalled(j *rows.Journal, name string) bool {
	wait := j.GetWait()
	awaited := wait.GetStatus() == rows.Wait_BLOCKED && slices.Contains(wait.GetSignals(), name)
	if awaited {
		wait.Status = rows.Wait_UNCHECKED
	}
	return awaited
}

// TakeSignal removes the first signal of a name. There must be one, and it and its inbox must have been read.
func (st Store) TakeSignal(w state.Writer, name string) rows.Message {
	key, inbox := st.inbox(w.Reread(), name)
	signal, signalKey := st.firstSignal(w.Reread(), name), rows.SignalKey(key, inbox.GetFirst())
	w.Delete(signalKey)
	st.Host.MoveExpiry(signalKey, signal.GetExpiresAt(), 0)
	if inbox.First++; inbox.GetFirst() == inbox.GetNext() {
		w.Delete(key)
	} else {
		w.Put(key, rows.Encode(inbox))
	}
	return signal.GetMessage()
}
