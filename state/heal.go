package state

import (
	"context"
	"errors"
	"fmt"
)

// Why a worker's copy cannot give a log back what it has lost.
var (
	// ErrGap means that the records in between are in another worker's copy, or in none.
	ErrGap = errors.New("the local changelog lacks the records in between")
	// ErrDiverged means that the log has gone on differently.
	ErrDiverged = errors.New("the store has other records in their place")
)

// Heal appends to a partition's log the records of the [Copy] that follow its end, and returns how many.
// The copy holds only what the log once accepted, so these prove that the log went backwards.
//
// It claims the partition only if it has something to append, and the caller releases it afterwards.
func (s Storage) Heal(ctx context.Context, claim Claim) (appended int, err error) {
	at, lost := claim.Seen.At, batch{log: s.Log}
	err = s.Copy.Replay(ctx, Marks{claim.Partition: at}, func(record Record) error {
		switch damage := record.verify(); {
		case damage != nil:
			return fmt.Errorf("read the local changelog: %w", damage)
		case record.Previous.Index > at.Index:
			return ErrGap
		case record.Previous != at:
			return ErrDiverged
		case appended == 0:
			claim.Heal = true
			if err := s.Registry.Claim(ctx, claim); err != nil {
				return err
			}
		}
		at = record.Position()
		appended++
		return lost.add(ctx, record)
	})
	switch {
	case appended == 0 && err == nil:
		return 0, ErrGap
	case appended > 0 && (err == nil || errors.Is(err, ErrGap)):
		return appended, lost.flush(ctx)
	}
	return 0, err
}

// CopyTails gives the [Copy] the records that the worker had appended to some claimed partitions, and did not live to copy.
// They go in one append, so that the copy never has a part of a flush.
func (s Storage) CopyTails(ctx context.Context, partitions []int) error {
	tips, from := s.Copy.Tips(), Marks{}
	for _, partition := range partitions {
		mark, err := s.Store.Mark(ctx, partition)
		if err != nil {
			return err
		}
		if from[partition] = mark; tips[partition].Index > mark.Index {
			from[partition] = tips[partition]
		}
	}
	tails := batch{log: s.Copy}
	err := s.Log.Replay(ctx, from, func(record Record) error {
		tails.records = append(tails.records, record)
		return record.verify()
	})
	if err != nil {
		return err
	}
	return tails.flush(ctx)
}
