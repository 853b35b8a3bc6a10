package dispatcher

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

// A bulk send goes in by slices, so that it holds neither the lock nor memory out of proportion.
const (
	maxSliceEntries = 512
	maxSliceBytes   = 1 << 20
	maxSlicesAtOnce = 16
)

// Submission is a message from outside the application.
type Submission = partition.Submission

// nextOrigin numbers the messages from outside. The incarnation keeps a position from being used twice, after
// a restart or a restore.
func (d *Dispatcher) nextOrigin() rows.Origin { return rows.OriginAt(d.incarnation, d.position.Add(1)) }

// Send returns once a message is durable.
func (d *Dispatcher) Send(ctx context.Context, s Submission) error {
	if err := s.Validate(d.routes.Load()); err != nil {
		return err
	}
	if err := d.Ready(); err != nil {
		return err
	}
	err := d.submit(ctx, []Submission{s}, []int{0}, partition.CheckAndAccept)
	if refused, ok := errors.AsType[*SubmissionError](err); ok {
		return refused.Err
	}
	if isUncertain(err) {
		return uncertainAbout([]int{0}, err)
	}
	return err
}

// SendAll returns once all the messages are durable. Those for one address keep their order. If one is
// refused, with a [SubmissionError], none is accepted.
func (d *Dispatcher) SendAll(ctx context.Context, submissions []Submission) error {
	return d.SendAllOnce(ctx, submissions, "", false)
}

// SendAllOnce is [Dispatcher.SendAll] under one idempotency key, unless that is empty. A repeat of the same
// submissions adds only those that are missing. brief is as [Submission.BriefKey].
func (d *Dispatcher) SendAllOnce(ctx context.Context, submissions []Submission, key string, brief bool) error {
	if len(key) > protocol.MaxNameBytes {
		return fmt.Errorf("%w: an idempotency key of %d bytes is over the limit of 4 KiB: shorten it", ErrInvalid, len(key))
	}
	if err := d.validateAll(submissions); err != nil {
		return err
	}
	if err := d.Ready(); err != nil {
		return err
	}
	b, byPartition := bulk{submissions: submissions}, d.slice(submissions)
	if key != "" {
		b.whole = partition.Entry{IdempotencyKey: key, BriefKey: brief, Digest: d.digestAll(submissions)}
	}
	if _, err := d.submitBulk(ctx, b, byPartition, partition.CheckOnly); isUncertain(err) {
		return unavailable(err)
	} else if err != nil {
		return err
	}
	// From here a client that hangs up must not leave half of its request behind.
	ctx = context.WithoutCancel(ctx)
	var touched []int
	for _, round := range b.rounds(byPartition) {
		indexes, err := d.submitBulk(ctx, b, round, partition.AcceptChecked)
		if touched = append(touched, indexes...); err != nil && len(touched) > 0 {
			slices.Sort(touched)
			return uncertainAbout(touched, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// slicing has the slices of each partition, in order. A slice is some indexes of submissions.
type slicing = [][][]int

// bulk is the submissions of one request. whole has that request's own key, if any.
type bulk struct {
	submissions []Submission
	whole       partition.Entry
}

// digestAll folds in the number of partitions too, since a key stands for the slices that follow from it.
func (d *Dispatcher) digestAll(submissions []Submission) []byte {
	hash := sha256.New()
	part := binary.AppendUvarint(nil, uint64(d.Partitions()))
	for _, s := range submissions {
		for _, text := range []string{s.Target.Type.Namespace, s.Target.Type.Name, s.Target.ID, s.IdempotencyKey, s.Value.Type} {
			part = protowire.AppendString(part, text)
		}
		_, _ = hash.Write(protowire.AppendBytes(binary.AppendVarint(part, int64(s.Delay)), s.Value.Data)) // A hash's Write cannot fail.
		part = part[:0]
	}
	return hash.Sum(nil)[:sha256.Size/2]
}

// rounds lets the slice of the first submission go ahead of the rest, if the request has a key. A repeat that is
// sliced otherwise, after a restore with another number of partitions, then finds that slice's key and is refused.
func (b bulk) rounds(byPartition slicing) []slicing {
	at := slices.IndexFunc(byPartition, func(parts [][]int) bool { return parts[0][0] == 0 })
	if b.whole.IdempotencyKey == "" || at < 0 {
		return []slicing{byPartition}
	}
	first := slicing{byPartition[at][:1]}
	byPartition[at] = byPartition[at][1:]
	return []slicing{first, byPartition}
}

// submitAll submits each partition's slices in order, and several partitions at once. It returns the
// indexes of the submissions that may have gone in, and the first error.
func (d *Dispatcher) submitAll(ctx context.Context, submissions []Submission, byPartition slicing, admission partition.Admission) ([]int, error) {
	return d.submitBulk(ctx, bulk{submissions: submissions}, byPartition, admission)
}

func (d *Dispatcher) submitBulk(ctx context.Context, b bulk, byPartition slicing, admission partition.Admission) ([]int, error) {
	var (
		group   errgroup.Group
		mu      sync.Mutex
		touched []int
	)
	group.SetLimit(maxSlicesAtOnce)
	for _, parts := range byPartition {
		group.Go(func() error {
			for _, indexes := range parts {
				err := d.submitSlice(ctx, b, indexes, admission)
				if admission != partition.CheckOnly && (err == nil || isUncertain(err)) {
					mu.Lock()
					touched = append(touched, indexes...)
					mu.Unlock()
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return touched, err
}

// submit takes some of the submissions, which share a partition, to its owner.
func (d *Dispatcher) submit(ctx context.Context, submissions []Submission, indexes []int, admission partition.Admission) error {
	return d.submitSlice(ctx, bulk{submissions: submissions}, indexes, admission)
}

func (d *Dispatcher) submitSlice(ctx context.Context, b bulk, indexes []int, admission partition.Admission) error {
	submissions, submit := b.submissions, &peerpb.Submit{Admission: uint32(admission), Entries: make([]*peerpb.Entry, len(indexes))}
	if b.whole.IdempotencyKey != "" {
		b.whole.IdempotencyKey = strconv.Itoa(indexes[0]) + " " + b.whole.IdempotencyKey
		submit.Whole = peerEntry(b.whole)
	}
	for i, index := range indexes {
		submit.Entries[i] = peerEntry(partition.NewSend(submissions[index], d.nextOrigin()))
	}
	_, err := d.route(ctx, &peerpb.Request{Partition: d.partitionOf(submissions[indexes[0]].Target), Operation: &peerpb.Request_Submit{Submit: submit}})
	if refused, ok := errors.AsType[*SubmissionError](err); ok {
		return &SubmissionError{Index: indexes[refused.Index], Err: refused.Err}
	}
	return err
}

func (d *Dispatcher) validateAll(submissions []Submission) error {
	type usedKey struct {
		target protocol.Address
		key    string
	}
	firstUse := map[usedKey]int{}
	for i, s := range submissions {
		err := s.Validate(d.routes.Load())
		if s.IdempotencyKey != "" {
			used := usedKey{s.Target, s.IdempotencyKey}
			if first, repeated := firstUse[used]; !repeated {
				firstUse[used] = i
			} else if !bytes.Equal(s.Digest(false), submissions[first].Digest(false)) {
				err = errors.Join(err, partition.KeyReusedError(s.Target))
			}
		}
		if err != nil {
			return &SubmissionError{Index: i, Err: err}
		}
	}
	return nil
}

// slice groups the submissions' indexes by partition, and then in order, within the limits of a slice.
func (d *Dispatcher) slice(submissions []Submission) slicing {
	byPartition, sizes := make(slicing, d.Partitions()), make([]int, d.Partitions())
	for i, s := range submissions {
		number := d.partitionOf(s.Target)
		parts := byPartition[number]
		if len(parts) == 0 || len(parts[len(parts)-1]) == maxSliceEntries || sizes[number] >= maxSliceBytes {
			parts, sizes[number] = append(parts, nil), 0
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], i)
		byPartition[number], sizes[number] = parts, sizes[number]+len(s.Value.Data)
	}
	return slices.DeleteFunc(byPartition, func(parts [][]int) bool { return len(parts) == 0 })
}
