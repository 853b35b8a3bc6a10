package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/internal/objects/s3test"
)

// awaitBackupAfter waits until each of the workers reports a backup that began after a time, and no problem.
func awaitBackupAfter(t *testing.T, after time.Time, members ...*member) {
	t.Helper()
	type status struct {
		Backup struct {
			Time    time.Time
			Problem string
		}
	}
	for _, m := range members {
		harness.Eventually(t, func() error {
			response, err := m.Try(t.Context(), harness.Get("/v1/status"))
			if err != nil || response.Status != http.StatusOK {
				return fmt.Errorf("no status: %v, %w", response, err)
			}
			if backup := harness.Decode[status](t, response.Body).Backup; !backup.Time.After(after) || backup.Problem != "" {
				return fmt.Errorf("%s reports %+v", m.address, backup)
			}
			return nil
		})
	}
}

func TestBackupsAreTakenOnceWhicheverWorkersLive(t *testing.T) {
	t.Parallel()
	const every, keep = 500 * time.Millisecond, 3
	bucket := s3test.NewBucket(t)
	var mutex sync.Mutex
	var stored []string
	bucket.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if next.ServeHTTP(w, r); r.Method == http.MethodPut && w.Header().Get("ETag") != "" {
			mutex.Lock()
			defer mutex.Unlock()
			stored = append(stored, r.URL.Path)
		}
	})
	module := harness.Module(t, harness.Endpoint(harness.StartFunctions(t, harness.Go).URL))
	members := startMembers(t, 3, module, append(harness.Redis.Start(t), "--lease", shortLease.String(),
		"--backup-to", bucket.URL("shop"), "--backup-every", every.String(), "--backup-keep", fmt.Sprint(keep))...)
	awaitBackupAfter(t, time.Time{}, members...)

	// No worker lives throughout, so the one that takes the backups dies at least once.
	members[0].Kill()
	members[1].Kill()
	awaitBackupAfter(t, time.Now(), members[2])
	members[0].Start()
	members[1].Start()
	awaitEven(t, members...)
	members[2].Kill()
	awaitBackupAfter(t, time.Now(), members[:2]...)
	members[1].Stop()
	members[0].Call(functions.Actor, "ada", script("before the end", functions.Step{Answer: "done"}))
	awaitBackupAfter(t, time.Now(), members[0])
	members[0].Kill()

	mutex.Lock()
	paths := slices.Compact(slices.Sorted(slices.Values(stored)))
	mutex.Unlock()
	var previous time.Time
	for _, path := range paths {
		taken, err := time.Parse("20060102T150405.000Z", strings.Split(path, "-")[1])
		if err != nil || taken.Sub(previous) < every {
			t.Errorf("%s is not an interval after the one before it in %q: %v", path, paths, err)
		}
		previous = taken
	}
	store, err := objects.At(bucket.URL("shop"))
	equal(t, "the error of opening the bucket", err, nil)
	defer store.Close()
	kept := 0
	equal(t, "the error of listing it", store.List(t.Context(), "", func(objects.Entry) error { kept++; return nil }), nil)
	// The last kill may have come between a backup and the removal that follows it.
	if len(paths) <= keep || kept < keep || kept > keep+1 {
		t.Errorf("%d of %d backups are kept", kept, len(paths))
	}

	dataDir := t.TempDir()
	mentions(t, succeeds(t, "restore", bucket.URL("shop"), "--data-dir", dataDir), "newest whole savepoint")
	awaitNotes(t, harness.StartWorker(t, module, "--data-dir", dataDir), "ada", "before the end")
}
