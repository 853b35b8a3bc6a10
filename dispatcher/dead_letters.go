package dispatcher

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// afterType sorts after every type's key, which starts with UTF-8.
const afterType = "\xff"

// DeadLetter is a message that could not be applied.
type DeadLetter struct {
	ID     string
	Time   time.Time
	Target protocol.Address
	// Egress says that Target.Type names an egress.
	Egress bool
	// Origin is the sender, or zero for a message from outside.
	Origin protocol.Address
	// Source names where a connector read it, if one did.
	Source  string
	Reason  string
	Message protocol.Value
}

// DeadLetters lists dead letters, oldest first: those for one function type or egress, or all if it is zero.
func (d *Dispatcher) DeadLetters(ctx context.Context, function protocol.TypeName, after string, limit int) (Page[DeadLetter], error) {
	return list(ctx, d, after, limit, listing[DeadLetter]{
		prefix: rows.DeadLetters,
		row: func(key string) (string, bool) {
			_, _, target := rows.DeadLetterIn(key)
			return key, function == protocol.TypeName{} || function == target
		},
		item: func(key string, value []byte) (DeadLetter, bool) {
			stored := rows.Decode(value, &rows.DeadLetter{})
			envelope := rows.Envelope(stored.GetEnvelope())
			_, message := envelope.Open()
			letter := DeadLetter{Target: envelope.Target(), Egress: stored.GetEgress(), Source: stored.GetSource(), Reason: stored.GetReason()}
			letter.ID, letter.Time, _ = rows.DeadLetterIn(key)
			letter.Origin, letter.Message = message.Read()
			return letter, true
		},
	})
}

// RetryDeadLetter sends a dead letter to the end of its target's mailbox, or to its egress again. One that has
// nowhere to go stays, and the error is [ErrConflict].
func (d *Dispatcher) RetryDeadLetter(ctx context.Context, id string) error {
	return d.clearLetter(ctx, id, true)
}

// DeleteDeadLetter removes a dead letter.
func (d *Dispatcher) DeleteDeadLetter(ctx context.Context, id string) error {
	return d.clearLetter(ctx, id, false)
}

func (d *Dispatcher) clearLetter(ctx context.Context, id string, retry bool) error {
	notFound := fmt.Errorf("%w: no dead letter has the id %.100q: take one from the list of dead letters", ErrNotFound, id)
	prefix, valid := rows.DeadLetterPrefix(id)
	if !valid {
		return notFound
	}
	number := uint32(rows.DeadLetterHash(prefix) % uint64(d.Partitions()))
	scan := &peerpb.Scan{From: []byte(prefix), To: []byte(prefix + afterType), Limit: 1}
	found, err := d.query(ctx, &peerpb.Request{Partition: number, Operation: &peerpb.Request_Scan{Scan: scan}})
	if err != nil {
		return err
	}
	letters := &peerpb.Letters{Keys: found.GetKeys(), Retry: retry}
	response, err := d.change(ctx, &peerpb.Request{Partition: number, Operation: &peerpb.Request_Letters{Letters: letters}})
	if err == nil && response.GetDone() == 0 {
		return notFound
	}
	return err
}

// Cleared counts the dead letters that were retried or deleted, and those that stay because they cannot be retried.
type Cleared struct{ Done, Refused int64 }

// RetryDeadLetters retries, oldest first, those for one function type or egress, or all if it is zero.
func (d *Dispatcher) RetryDeadLetters(ctx context.Context, function protocol.TypeName) (Cleared, error) {
	return d.clearLetters(ctx, function, true, "")
}

// DeleteDeadLetters deletes those for one function type or egress, or all if it is zero.
func (d *Dispatcher) DeleteDeadLetters(ctx context.Context, function protocol.TypeName) (Cleared, error) {
	return d.clearLetters(ctx, function, false, "")
}

// DeleteDeadLettersThrough is [Dispatcher.DeleteDeadLetters] for those that the list has up to an id, that one included.
func (d *Dispatcher) DeleteDeadLettersThrough(ctx context.Context, function protocol.TypeName, id string) (Cleared, error) {
	prefix, valid := rows.DeadLetterPrefix(id)
	if !valid {
		return Cleared{}, fmt.Errorf("%w: %.100q is not a dead letter's id: take one from the list of dead letters", ErrInvalid, id)
	}
	return d.clearLetters(ctx, function, false, prefix+afterType)
}

func (d *Dispatcher) clearLetters(ctx context.Context, function protocol.TypeName, retry bool, end string) (cleared Cleared, err error) {
	defer d.recoverDamageUnlocked(&err)
	const pageKeys = 256
	// Those that fail again get later numbers, so none is retried twice. Times would not do, as they are each owner's own.
	counters, err := askAll(d.everyPartition(), func(number int) (*peerpb.Response, error) {
		return d.query(ctx, &peerpb.Request{Partition: uint32(number), Operation: &peerpb.Request_Get{Get: []byte(rows.CountersKey)}})
	})
	last := make([]uint64, len(counters))
	for number, response := range counters {
		last[number] = rows.Decode(response.GetData(), &rows.Counters{}).GetSequence()
	}
	span := rows.Prefixed(rows.DeadLetters, pageKeys)
	for span.To = cmp.Or(end, span.To); span.From != "" && err == nil; {
		var keys []placedKey
		if keys, span.From, err = d.scan(ctx, span); err == nil {
			keys = slices.DeleteFunc(keys, func(placed placedKey) bool { return rows.DeadLetterSequence(placed.key) > last[placed.partition] })
			err = d.clearPage(ctx, keys, function, retry, &cleared)
		}
	}
	return cleared, err
}

func (d *Dispatcher) clearPage(ctx context.Context, keys []placedKey, function protocol.TypeName, retry bool, cleared *Cleared) error {
	var partitions []int
	byPartition := map[int][][]byte{}
	for _, placed := range keys {
		if _, _, target := rows.DeadLetterIn(placed.key); function != (protocol.TypeName{}) && function != target {
			continue
		}
		if byPartition[placed.partition] == nil {
			partitions = append(partitions, placed.partition)
		}
		byPartition[placed.partition] = append(byPartition[placed.partition], []byte(placed.key))
	}
	responses, err := askAll(partitions, func(number int) (*peerpb.Response, error) {
		letters := &peerpb.Letters{Keys: byPartition[number], Retry: retry, Lenient: true}
		return d.change(ctx, &peerpb.Request{Partition: uint32(number), Operation: &peerpb.Request_Letters{Letters: letters}})
	})
	for _, response := range responses {
		cleared.Done, cleared.Refused = cleared.Done+response.GetDone(), cleared.Refused+response.GetRefused()
	}
	return err
}

func (s *service) clearLetters(t *engine.Tenure, request *peerpb.Letters) {
	var keys []string
	for _, key := range request.GetKeys() {
		keys = append(keys, string(key))
	}
	t.ClearLetters(keys, request.GetRetry(), func(cleared partition.Cleared) {
		if cleared.Refusal != nil && !request.GetLenient() {
			s.refuse(cleared.Refusal)
		} else {
			s.answer(&peerpb.Response{Done: cleared.Done, Refused: cleared.Refused})
		}
	})
}
