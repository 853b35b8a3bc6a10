package partition

import (
	"errors"
	"fmt"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// bury stores a dead letter and returns its id. home is the address in this partition that it came to or from.
func (p *Partition) bury(home protocol.Address, rejected call.Rejected) string {
	target, letter := rejected.Envelope.Target(), rejected.Letter()
	key := rows.DeadLetterKey(p.now(), rows.Hash(home), p.nextSequence(), target.Type)
	p.cache.Insert(key, rows.Encode(letter))
	p.count().DeadLetters++
	subject := target.String()
	if target.ID == "" { // An egress has no ids.
		subject = target.Type.String()
	}
	p.host.Notify(Notice{Event: "a message became a dead letter", Subject: subject, Detail: letter.GetReason(), Trouble: true})
	id, _, _ := rows.DeadLetterIn(key)
	return id
}

// Cleared is what came of clearing some dead letters. Those that no longer exist count as neither.
type Cleared struct {
	Done, Refused int64
	// Refusal says why the last refused one stays.
	Refusal error
}

// ClearLetters deletes dead letters in order, and with retry sends each to its target again.
func (p *Partition) ClearLetters(keys []string, retry bool, done func(Cleared)) {
	var cleared Cleared
	var clearRest operation
	clearRest = func() bool {
		// What has loaded goes ahead, since all of them may not fit in memory.
		for all(keys, p.cached); len(keys) > 0; keys = keys[1:] {
			row, cached := p.cache.Get(keys[0])
			if !cached {
				return false
			}
			if !row.Found {
				continue
			}
			if retry && p.host.Defer(func() { p.run(clearRest) }) {
				return true
			}
			if err := p.clearLetter(keys[0], row.Value, retry); err != nil {
				cleared.Refused, cleared.Refusal = cleared.Refused+1, err
			} else {
				cleared.Done++
			}
		}
		p.host.AfterDurable(func() { done(cleared) })
		return true
	}
	p.run(clearRest)
}

func (p *Partition) clearLetter(key string, row []byte, retry bool) error {
	if p.halted() {
		return errHalted
	}
	if retry {
		send, err := p.revive(rows.Decode(row, &rows.DeadLetter{}))
		if err != nil {
			return fmt.Errorf("%w: the dead letter stays, because %w", ErrConflict, err)
		}
		p.send(send)
	}
	p.cache.Delete(key)
	p.count().DeadLetters--
	return nil
}

// revive keeps a message's occurrence, so that its steps keep their idempotency keys.
func (p *Partition) revive(letter *rows.DeadLetter) (call.Send, error) {
	envelope, routes := rows.Envelope(letter.GetEnvelope()), p.host.Routes()
	target := envelope.Target()
	switch {
	case letter.GetFinal():
		return call.Send{}, fmt.Errorf("no retry can succeed (%s). Send a corrected message, and delete this one", letter.GetReason())
	case letter.GetEgress():
		_, message := envelope.Open()
		return routes.RouteStored(target.Type, message)
	case !routes.Serves(target.Type):
		return call.Send{}, errors.New(call.UnservedReason(target.Type))
	}
	return call.SendOf(envelope), nil
}
