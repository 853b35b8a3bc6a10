package dispatcher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/protocol"
)

func peerValue(value protocol.Value) *peerpb.Value {
	return &peerpb.Value{Type: value.Type, Data: value.Data}
}

func valueOf(value *peerpb.Value) protocol.Value {
	return protocol.Value{Type: value.GetType(), Data: value.GetData()}
}

func peerEntry(entry partition.Entry) *peerpb.Entry {
	return &peerpb.Entry{
		Envelope: entry.Envelope, DelayMillis: entry.DelayMillis,
		IdempotencyKey: []byte(entry.IdempotencyKey), Digest: entry.Digest, ReplyId: entry.ReplyID, BriefKey: entry.BriefKey,
	}
}

func entryOf(entry *peerpb.Entry) partition.Entry {
	return partition.Entry{
		Envelope: entry.GetEnvelope(), DelayMillis: entry.GetDelayMillis(),
		IdempotencyKey: string(entry.GetIdempotencyKey()), Digest: entry.GetDigest(), ReplyID: entry.GetReplyId(), BriefKey: entry.GetBriefKey(),
	}
}

func deliveryOf(delivery *peerpb.Delivery, target int) partition.Delivery {
	plain := partition.Delivery{Source: int(delivery.GetSource()), Target: target, From: delivery.GetFrom(), Urgent: true}
	for _, envelope := range delivery.GetEnvelopes() {
		plain.Envelopes = append(plain.Envelopes, envelope)
	}
	return plain
}

// answerJSON is for what is asked rarely and has many fields, which JSON lets come and go between versions.
func answerJSON[Answer any](s *service, answer Answer, err error) {
	var data []byte
	if err == nil {
		data, err = json.Marshal(answer)
	}
	s.outcomes <- outcome{&peerpb.Response{Data: data}, err}
}

func queryJSON[Answer any](ctx context.Context, d *Dispatcher, request *peerpb.Request) (answer Answer, err error) {
	response, err := d.query(ctx, request)
	if err == nil {
		err = json.Unmarshal(response.GetData(), &answer)
	}
	return answer, err
}

var refusalKinds = map[peerpb.Refusal_Kind]error{
	peerpb.Refusal_NOT_HERE:         errNotHere,
	peerpb.Refusal_UNAVAILABLE:      ErrUnavailable,
	peerpb.Refusal_NO_ENDPOINT:      ErrNoEndpoint,
	peerpb.Refusal_NO_REPLY:         ErrNoReply,
	peerpb.Refusal_KEY_REUSED:       ErrKeyReused,
	peerpb.Refusal_BACKLOG_FULL:     ErrBacklogFull,
	peerpb.Refusal_SAVEPOINT_FAILED: ErrSavepointFailed,
	peerpb.Refusal_NOT_FOUND:        ErrNotFound,
	peerpb.Refusal_INVALID:          ErrInvalid,
	peerpb.Refusal_CONFLICT:         ErrConflict,
	peerpb.Refusal_STALE:            ErrStale,
}

func refusalOf(err error) *peerpb.Refusal {
	if pending, ok := errors.AsType[*PendingError](err); ok {
		return &peerpb.Refusal{Kind: peerpb.Refusal_PENDING, Id: pending.ReplyID, Text: []byte(pending.LastError)}
	}
	if letter, ok := errors.AsType[*DeadLetterError](err); ok {
		return &peerpb.Refusal{Kind: peerpb.Refusal_DEAD_LETTER, Id: letter.ID, Text: []byte(letter.Reason)}
	}
	if held, ok := errors.AsType[*HeldError](err); ok {
		return &peerpb.Refusal{Kind: peerpb.Refusal_HELD, Id: held.ID, Text: []byte(held.Reason)}
	}
	if paused, ok := errors.AsType[*StillPausedError](err); ok {
		text, _ := json.Marshal(paused) //nolint:errchkjson // Names and flags always encode.
		return &peerpb.Refusal{Kind: peerpb.Refusal_STILL_PAUSED, Text: text}
	}
	refusal := &peerpb.Refusal{Text: []byte(err.Error())}
	if refused, ok := errors.AsType[*SubmissionError](err); ok {
		refusal.Index = new(uint32(refused.Index))
	}
	for kind, sentinel := range refusalKinds {
		if errors.Is(err, sentinel) {
			refusal.Kind = kind
		}
	}
	return refusal
}

// remoteError is another worker's error, with its text and its kind.
type remoteError struct {
	text string
	kind error
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.kind }

func errorOf(refusal *peerpb.Refusal) error {
	text := string(refusal.GetText())
	err := remoteError{text: text, kind: refusalKinds[refusal.GetKind()]}
	switch {
	case refusal == nil:
		return nil
	case refusal.GetKind() == peerpb.Refusal_PENDING:
		return &PendingError{ReplyID: refusal.GetId(), LastError: text}
	case refusal.GetKind() == peerpb.Refusal_DEAD_LETTER:
		return &DeadLetterError{ID: refusal.GetId(), Reason: text}
	case refusal.GetKind() == peerpb.Refusal_HELD:
		return &HeldError{ID: refusal.GetId(), Reason: text}
	case refusal.GetKind() == peerpb.Refusal_STILL_PAUSED:
		paused := &StillPausedError{}
		return cmp.Or(json.Unmarshal(refusal.GetText(), paused), error(paused))
	case err.kind == nil:
		return uncertainty{err}
	case refusal.Index != nil:
		return &SubmissionError{Index: int(refusal.GetIndex()), Err: err}
	}
	return err
}
