package iceberg

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/internal/objects"
)

// foreignGrace is how long what another engine has left is kept at least. Iceberg's own default for snapshots is as long.
const foreignGrace = 5 * 24 * time.Hour

func (m *Metadata) mayCollect() bool { return !strings.EqualFold(m.Properties["gc.enabled"], "false") }

// expiry returns an update that removes the snapshots and own tags whose time is over, and some more tags. It keeps one
// snapshot that is about to be used.
func (t Table) expiry(m *Metadata, now int64, untag []string, keep int64) update {
	u := update{time: now, refs: map[string]ref{}}
	// ends has the time from which a snapshot's retention counts.
	ends, kept := map[int64]int64{}, map[int64]bool{m.CurrentSnapshotID: true, keep: true}
	for i := 1; i < len(m.SnapshotLog); i++ {
		ends[m.SnapshotLog[i-1].SnapshotID] = m.SnapshotLog[i].Time
	}
	for name, r := range m.Refs {
		s := m.snapshot(r.SnapshotID)
		if slices.Contains(untag, name) || strings.HasPrefix(name, ownPrefix) && (s == nil || now-s.Time > r.MaxAge) {
			if u.dropped = append(u.dropped, name); ends[r.SnapshotID] == 0 {
				// The log no longer reaches back to it.
				ends[r.SnapshotID] = now - t.Retention.Milliseconds()
			}
		} else {
			kept[r.SnapshotID] = true
		}
	}
	for _, s := range m.Snapshots {
		end, wasCurrent := ends[s.ID]
		if !wasCurrent {
			end = s.Time + foreignGrace.Milliseconds()
		}
		if !kept[s.ID] && now-end >= t.Retention.Milliseconds() && m.mayCollect() {
			u.expired = append(u.expired, s.ID)
		}
	}
	return u
}

func (m *Metadata) forgetAll(now int64) update {
	u := update{time: now, refs: map[string]ref{}}
	for name := range m.Refs {
		if name != mainBranch {
			u.dropped = append(u.dropped, name)
		}
	}
	for _, s := range m.Snapshots {
		u.expired = append(u.expired, s.ID)
	}
	return u
}

// Expire is for a table that is idle. Every commit removes the snapshots whose time is over.
func (t Table) Expire(ctx context.Context, base *Metadata) error {
	if u := t.expiry(base, base.nextTime(), nil, 0); len(u.dropped)+len(u.expired) > 0 {
		return t.apply(ctx, base, u)
	}
	return nil
}

// Sweep deletes the files that no snapshot has, if they were written well before the metadata became current. So it goes
// by the clock of the store alone. isSpent says which data files are the caller's and will never be added. Of other files,
// it deletes only those that are where other engines put theirs, and much older.
func (t Table) Sweep(ctx context.Context, m *Metadata, isSpent func(name string) bool) error {
	if !m.mayCollect() || m.hint.modified.IsZero() {
		return nil
	}
	used, err := t.usedFiles(ctx, m)
	if err != nil {
		return err
	}
	return t.Files.List(ctx, "", func(file objects.Entry) error {
		folder, _, _ := strings.Cut(file.Name, "/")
		base, age := path.Base(file.Name), m.hint.modified.Sub(file.Modified)
		own := isSpent(file.Name) || strings.HasPrefix(base, objects.PartialPrefix) ||
			folder == Folder && (strings.HasPrefix(base, ownPrefix) || strings.HasSuffix(base, metadataSuffix))
		foreign := folder == Folder && path.Ext(base) == ".avro" || folder == "data" && path.Ext(base) == ".parquet"
		if age > t.Retention && (own || foreign && age > foreignGrace) && !used[nameHash(base)] {
			return t.Files.Remove(ctx, file.Name)
		}
		return nil
	})
}

// nameHash goes by the last part of a name, which all spellings share. A collision only keeps a file.
func nameHash(url string) uint64 { return xxhash.Sum64String(path.Base(url)) }

func (t Table) usedFiles(ctx context.Context, m *Metadata) (map[uint64]bool, error) {
	used, read := map[uint64]bool{nameHash(m.file): true, nameHash(m.hint.file): true}, map[string]bool{}
	for _, entry := range m.MetadataLog {
		used[nameHash(entry.File)] = true
	}
	for i, s := range m.Snapshots {
		used[nameHash(s.ManifestList)] = true
		manifests, err := t.readList(ctx, m, &m.Snapshots[i])
		if err != nil {
			return nil, err
		}
		for _, manifest := range manifests {
			if read[manifest.FilePath()] {
				continue
			}
			read[manifest.FilePath()], used[nameHash(manifest.FilePath())] = true, true
			entries, err := t.readManifest(ctx, m, manifest)
			if err != nil {
				return nil, err
			}
			for _, entry := range entries {
				used[nameHash(entry.DataFile().FilePath())] = true
			}
		}
	}
	return used, nil
}
