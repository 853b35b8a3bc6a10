package table

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/internal/iceberg"
)

const (
	// A file of largeBytes is final, and a merge reads at most maxMergeBytes. So do the merges of one commit, but for the last.
	largeBytes, maxMergeBytes = 32 << 20, 256 << 20
	// A search for merges is followed by a pause that is restFactor times as long.
	restFactor = 10
	// firstCleaning is soon enough for a worker that is restarted often.
	firstCleaning = 5 * time.Minute
	minCleanPause = time.Second
)

// partitionSet collects table partitions for another goroutine.
type partitionSet struct {
	mu     sync.Mutex
	values map[string][]iceberg.Value
	filled chan struct{}
}

func newPartitionSet() *partitionSet {
	return &partitionSet{values: map[string][]iceberg.Value{}, filled: make(chan struct{}, 1)}
}

func (p *partitionSet) add(name string, values []iceberg.Value) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.values[name] = values
	select {
	case p.filled <- struct{}{}:
	default:
	}
}

func (p *partitionSet) take() (values map[string][]iceberg.Value) {
	p.mu.Lock()
	defer p.mu.Unlock()
	values, p.values = p.values, map[string][]iceberg.Value{}
	return values
}

// maintain merges files and cleans up, beside the commits of new rows. It returns only with an error, and only with one
// that leaves a commit in doubt. Others are logged, since no row waits for this work.
func (c *committer) maintain(ctx context.Context) error {
	pause := max(c.spec.SnapshotRetention/2, minCleanPause)
	cleaning := time.NewTimer(min(pause, firstCleaning))
	defer cleaning.Stop()
	m := &merger{committer: c, unreadable: map[string]time.Time{}}
	for {
		var err error
		select {
		case <-c.grown.filled:
			err = m.mergeGrown(ctx)
		case <-cleaning.C:
			err = c.clean(ctx)
			cleaning.Reset(pause)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if _, fatal := errors.AsType[commitError](err); fatal {
			return err
		} else if err != nil && ctx.Err() == nil {
			c.owned.Log("a table has left some files unmerged or unremoved, and will try again", err)
		}
	}
}

type commitError struct{ error }

func (e commitError) Unwrap() error { return e.error }

func (c *committer) clean(ctx context.Context) error {
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	latest, err := c.inspect(ctx)
	if k, isIceberg := c.keeper.(icebergKeeper); isIceberg && err == nil {
		// This changes no row, and so needs no intent.
		if err = k.table.Expire(ctx, latest.metadata); err == nil {
			latest, err = c.inspect(ctx)
		}
		if err == nil {
			err = k.finish(ctx, latest)
		}
		if err == nil {
			latest, err = c.inspect(ctx)
		}
	}
	if c.turn.Release(1); err != nil {
		return err
	}
	return c.keeper.clean(ctx, latest)
}

// merger works from what the table holds, so it keeps nothing of its own. A merge that is cut short leaves an orphan.
type merger struct {
	*committer
	// unreadable says until when a file id is left alone.
	unreadable map[string]time.Time
}

// part is a small file of this package's own.
type part struct {
	dataFile
	rows, bytes int64
}

func (m *merger) mergeGrown(ctx context.Context) error {
	k, grown, began := m.keeper.(icebergKeeper), m.grown.take(), time.Now()
	maps.DeleteFunc(m.unreadable, func(_ string, until time.Time) bool { return began.After(until) })
	base, err := load(ctx, k.table)
	if err != nil || base.metadata == nil || len(grown) == 0 {
		return err
	}
	near, groups := slices.Collect(maps.Values(grown)), map[string][]part{}
	err = k.table.Scan(ctx, base.metadata, 0, near, func(entry iceberg.Entry) error {
		if file, isOwn := base.ownFile(entry.Name); isOwn && !entry.Edited && entry.FileSizeBytes() < largeBytes && grown[file.partition] != nil {
			key := file.partition + "/" + file.id
			groups[key] = append(groups[key], part{file, entry.Count(), entry.FileSizeBytes()})
		}
		return nil
	})
	rest := restFactor * time.Since(began)
	if err == nil {
		err = m.mergeGroups(ctx, k, base, groups, near)
	}
	connector.Sleep(ctx, rest)
	return err
}

func (m *merger) mergeGroups(ctx context.Context, k icebergKeeper, base *view, groups map[string][]part, near [][]iceberg.Value) error {
	s, err := base.schema()
	if err != nil {
		return err
	}
	var merged []iceberg.File
	var bytes int64
	replaced := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		parts := mergeable(groups[key])
		if _, skip := m.unreadable[key]; skip || len(parts) == 0 {
			continue
		}
		whole, names, rows := parts[0].dataFile, []string{}, int64(0)
		for _, p := range parts {
			whole.last, names, rows, bytes = max(whole.last, p.last), append(names, p.name()), rows+p.rows, bytes+p.bytes
		}
		whole.token = newToken()
		m.moment()
		file, err := k.rewrite(ctx, s, whole.name(), names, everyRow)
		if err == nil && file.Rows != rows {
			err = unreadableError{errors.New("the files of " + key + " have other rows than the table lists")}
		}
		if _, unreadable := errors.AsType[unreadableError](err); unreadable && ctx.Err() == nil {
			m.owned.Log("a table leaves some files unmerged", err)
			m.unreadable[key] = time.Now().Add(firstCleaning)
			continue
		} else if err != nil {
			return err
		}
		for _, name := range names {
			replaced[name] = true
		}
		if merged = append(merged, file); bytes >= maxMergeBytes {
			if err := m.replace(ctx, replaced, merged, near); err != nil {
				return err
			}
			merged, bytes, replaced = nil, 0, map[string]bool{}
		}
	}
	return m.replace(ctx, replaced, merged, near)
}

// mergeable returns those of one file id's files that are worth merging, in order.
func mergeable(parts []part) []part {
	slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(b.first, a.first) })
	var sizes []int64
	var bytes int64
	for _, p := range parts {
		if bytes += p.bytes; bytes <= maxMergeBytes {
			sizes = append(sizes, p.rows)
		}
	}
	parts = parts[:iceberg.Mergeable(sizes)]
	slices.Reverse(parts)
	return parts
}

// replace gives way to an overwrite or to another engine that has taken any of the parts meanwhile.
func (m *merger) replace(ctx context.Context, parts map[string]bool, merged []iceberg.File, near [][]iceberg.Value) error {
	if len(merged) == 0 {
		return nil
	}
	swap := iceberg.Change{Add: merged, Replaces: len(parts), Near: near, Remove: func(entry iceberg.Entry) (bool, error) {
		return parts[entry.Name] && !entry.Edited, nil
	}}
	err := m.inTurn(ctx, func() error {
		_, err := m.publish(ctx, intent{Progress: m.Done.clone()}, change{prepared: swap})
		if errors.Is(err, iceberg.ErrOutdated) {
			// No commit is on its way: each attempt was refused.
			m.Intent = nil
			return m.save(ctx, connector.Update{})
		}
		return err
	})
	if err != nil {
		return commitError{err}
	}
	return nil
}
