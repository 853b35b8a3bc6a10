package archive_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/statefun-go/statefun/internal/backup"
	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/internal/objects/s3test"
	"github.com/statefun-go/statefun/internal/storage"
	"github.com/statefun-go/statefun/internal/worker/workertest"
	"github.com/statefun-go/statefun/sdk/client"
)

// often is an interval that a test waits for, and seldom one that it never sees end.
const often, seldom = 30 * time.Millisecond, time.Hour

func TestMain(m *testing.M) {
	stopS3 := s3test.Main()
	code := m.Run()
	stopS3()
	os.Exit(code)
}

// place is where backups go.
type place struct {
	t     *testing.T
	url   string
	store objects.Store
}

func placeAt(t *testing.T, url string) place {
	store, err := objects.At(url)
	must(t, err)
	t.Cleanup(store.Close)
	return place{t, url, store}
}

func inBothPlaces(t *testing.T, test func(*testing.T, place)) {
	t.Parallel()
	t.Run("directory", func(t *testing.T) { test(t, placeAt(t, filepath.Join(t.TempDir(), "new", "backups"))) })
	t.Run("s3", func(t *testing.T) { test(t, placeAt(t, s3test.NewBucket(t).URL("backups/"))) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// names are sorted, so one app's backups are oldest first.
func (p place) names() (names []string) {
	p.t.Helper()
	must(p.t, p.store.List(p.t.Context(), "", func(entry objects.Entry) error {
		names = append(names, entry.Name)
		return nil
	}))
	slices.Sort(names)
	return names
}

func (p place) want(names ...string) {
	p.t.Helper()
	if got := p.names(); !slices.Equal(got, slices.Sorted(slices.Values(names))) {
		p.t.Fatalf("the place has %q, want %q", got, names)
	}
}

func (p place) read(name string) []byte {
	p.t.Helper()
	data, _, err := objects.ReadAll(p.t.Context(), p.store, name)
	must(p.t, err)
	return data
}

func (p place) write(name string, data []byte) {
	p.t.Helper()
	must(p.t, objects.WriteAll(p.t.Context(), p.store, name, objects.Condition{}, data))
}

func (p place) start(app *workertest.App, every time.Duration, keep int) *workertest.Worker {
	app.Config.BackupTo, app.Config.BackupEvery, app.Config.BackupKeep = p.url, every, keep
	return app.Start(p.t)
}

// fill leaves at least so many backups, and no worker.
func (p place) fill(app *workertest.App, count int) []string {
	p.t.Helper()
	w := p.start(app, often, 1000)
	awaitBackups(p.t, w, count)
	must(p.t, w.Stop())
	// A write that the stop broke off may yet land, so the listing comes after a run that writes nothing.
	must(p.t, p.start(app, seldom, 1000).Stop())
	return p.names()
}

func awaitStatus(t *testing.T, w *workertest.Worker, what string, wanted func(client.Backup) bool) client.Backup {
	t.Helper()
	var status client.Status
	workertest.Eventually(t, what, func() bool {
		status = client.Status{}
		must(t, json.Unmarshal([]byte(w.Do(t, "GET /v1/status", "").Want(200).Body), &status))
		return wanted(*status.Backup)
	})
	return *status.Backup
}

// awaitBackups waits until the status has shown so many, and no problem.
func awaitBackups(t *testing.T, w *workertest.Worker, count int) (last client.Backup) {
	t.Helper()
	for range count {
		last = awaitStatus(t, w, "a backup", func(b client.Backup) bool { return b.Time.After(last.Time) && b.Problem == "" })
	}
	return last
}

func awaitProblem(t *testing.T, w *workertest.Worker, part string) client.Backup {
	t.Helper()
	return awaitStatus(t, w, "the problem "+part, func(b client.Backup) bool { return strings.Contains(b.Problem, part) })
}

// awaitRemoval waits for a worker to delete a file.
func (p place) awaitRemoval(name string) {
	p.t.Helper()
	workertest.Eventually(p.t, "the removal of "+name, func() bool { return !slices.Contains(p.names(), name) })
}

func TestRetentionKeepsTheNewestWholeOnesAndAllThatIsNotItsOwn(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, p place) {
		app := workertest.Prepare(t)
		own := p.fill(app, 6)
		last := len(own) - 1
		whole := p.read(own[0])
		others := []string{
			"notes.txt", "by-hand.savepoint", "statefun-2-" + strings.TrimPrefix(own[0], "statefun-"), "old/" + own[0], own[0] + ".bak",
			"statefun-20010101T000000.000Z-00000000.savepoint", ".partial-another",
		}
		for _, name := range others {
			p.write(name, whole)
		}
		// The size stays the same for the first, so only the time tells that it has changed.
		flipped := p.read(own[last-1])
		flipped[len(flipped)/2]++
		p.write(own[last-1], flipped)
		p.write(own[last-2], whole[:len(whole)-1])

		w := p.start(app, seldom, 3)
		p.awaitRemoval(own[0])
		p.want(slices.Concat(others, own[last-4:])...)
		if log := w.Output.String(); !strings.Contains(log, own[last-1]+": the savepoint is damaged") {
			t.Errorf("the log does not name the damaged file:\n%s", log)
		}
	})
}

func TestRestartsNeitherMultiplyNorStarveBackups(t *testing.T) {
	t.Parallel()
	bucket := s3test.NewBucket(t)
	p, app := placeAt(t, bucket.URL("")), workertest.Prepare(t)
	first := p.start(app, seldom, 5)
	taken := awaitBackups(t, first, 1).Time
	must(t, first.Stop())
	names := p.names()

	// The problem's end shows that a worker has been through all that it does at its start.
	for range 2 {
		bucket.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { s3test.Refuse(w, 403, "AccessDenied") })
		w := p.start(app, seldom, 5)
		awaitProblem(t, w, "AccessDenied")
		bucket.Intercept(nil)
		if again := awaitBackups(t, w, 1).Time; !again.Equal(taken) {
			t.Errorf("the backup of %v was followed by one of %v", taken, again)
		}
		must(t, w.Stop())
	}
	p.want(names...)

	// No worker lives for a whole interval.
	const every = time.Second
	workertest.Eventually(t, "a second backup", func() bool {
		w := p.start(app, every, 5)
		time.Sleep(every / 4)
		must(t, w.Stop())
		return len(p.names()) > 1
	})
}

func TestADamagedNewestBackupIsReplacedAtOnce(t *testing.T) {
	t.Parallel()
	p, app := placeAt(t, t.TempDir()), workertest.Prepare(t)
	w := p.start(app, seldom, 1)
	awaitBackups(t, w, 1)
	must(t, w.Stop())
	damaged := p.names()[0]
	p.write(damaged, nil)
	p.start(app, seldom, 1)
	p.awaitRemoval(damaged)
	if names := p.names(); len(names) != 1 || len(p.read(names[0])) == 0 {
		t.Errorf("the place has %q", names)
	}
}

func TestADirectoryIsPrivateAndClearedOfItsOwnPartialFiles(t *testing.T) {
	t.Parallel()
	p := placeAt(t, t.TempDir())
	p.write(".partial-statefun/.partial-killed", []byte("half"))
	p.write(".partial-other/.partial-running", []byte("half"))
	awaitBackups(t, p.start(workertest.Prepare(t), seldom, 1), 1)
	names := p.names()
	p.want(".partial-other/.partial-running", names[len(names)-1])
	info, err := os.Stat(filepath.Join(p.url, names[1]))
	if must(t, err); info.Mode() != 0o600 {
		t.Errorf("the backup has the mode %v", info.Mode())
	}
}

func TestADirectoryThatVanishesIsReportedAndNotMadeAgain(t *testing.T) {
	t.Parallel()
	p, app := placeAt(t, filepath.Join(t.TempDir(), "mount")), workertest.Prepare(t)
	p.fill(app, 1)
	must(t, os.Rename(p.url, p.url+"-away"))
	w := p.start(app, often, 1)
	awaitProblem(t, w, "must be a directory that exists")
	must(t, os.Rename(p.url+"-away", p.url))
	awaitBackups(t, w, 2)
}

func TestABackupFromTheFutureIsReportedAndStarvesNothing(t *testing.T) {
	t.Parallel()
	p := placeAt(t, t.TempDir())
	const future = "statefun-29990101T000000.000Z-00000000.savepoint"
	p.write(future, nil)
	w := p.start(workertest.Prepare(t), often, 1)
	takeOver(t, w)
	first := awaitProblem(t, w, future+" is dated in the future")
	awaitStatus(t, w, "another backup", func(b client.Backup) bool { return b.Time.After(first.Time) })
}

func takeOver(t *testing.T, w *workertest.Worker) {
	t.Helper()
	var holds struct{ Items []client.Hold }
	must(t, json.Unmarshal([]byte(w.Await(t, "/v1/holds", "take-over").Body), &holds))
	api, err := client.New(w.URL)
	must(t, err)
	must(t, api.Release(t.Context(), holds.Items[0].ID, "take-over"))
}

func (p place) restoreNewest(into *workertest.App) {
	target := storage.Config{DataDir: into.Config.DataDir, App: into.Config.App, MemoryBudget: into.Config.MemoryBudget}
	_, err := backup.Restore(p.t.Context(), strings.NewReader(string(p.read(slices.Max(p.names())))), target, backup.Options{Live: true})
	must(p.t, err)
}

func TestAStoreRestoredFromTheNewestBackupGoesOnOnceTheOriginalIsSilent(t *testing.T) {
	t.Parallel()
	p, original, restored := placeAt(t, t.TempDir()), workertest.Prepare(t), workertest.Prepare(t)
	before := p.fill(original, 3)
	p.restoreNewest(restored)
	w := p.start(restored, seldom, 1)
	awaitBackups(t, w, 1)
	must(t, w.Stop())
	p.want(before...)

	w = p.start(restored, often, 1)
	awaitBackups(t, w, 4)
	must(t, w.Stop())
	if after := p.names(); len(after) <= len(before) || !slices.Equal(after[:len(before)], before) {
		t.Errorf("%q became %q", before, after)
	}
}

func TestAnotherStoreIsHeldUntilItTakesOver(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(t *testing.T, p place, original, other *workertest.App){
		"new": func(*testing.T, place, *workertest.App, *workertest.App) {},
		"restored, after which the original went on": func(_ *testing.T, p place, original, other *workertest.App) {
			p.restoreNewest(other)
			p.fill(original, 3)
		},
		"an old copy of the data directory": func(t *testing.T, p place, original, other *workertest.App) {
			must(t, os.CopyFS(other.Config.DataDir, os.DirFS(original.Config.DataDir)))
			p.fill(original, 3)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, original, other := placeAt(t, t.TempDir()), workertest.Prepare(t), workertest.Prepare(t)
			p.fill(original, 3)
			prepare(t, p, original, other)
			before := p.names()

			w := p.start(other, often, 1)
			awaitProblem(t, w, "another store's")
			w.Do(t, "POST /v1/call/test/echo/a", "running", "Content-Type: text/plain").WantBody("running")
			p.want(before...)

			takeOver(t, w)
			awaitBackups(t, w, 4)
			must(t, w.Stop())
			if after := p.names(); !slices.Equal(after[:min(len(before), len(after))], before) || len(after) > len(before)+2 {
				t.Errorf("%q became %q", before, after)
			}
			awaitProblem(t, p.start(original, often, 1), "another store's")
		})
	}
}

func TestAFailingBucketIsReportedAndCostsNoGoodBackup(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		method, problem string
		fail            s3test.Interceptor
	}{
		"down": {"", "check the server", func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }},
		"refuses writes": {http.MethodPut, "403 AccessDenied", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			s3test.Refuse(w, 403, "AccessDenied")
		}},
		"drops writes": {http.MethodPut, "when it was read back", func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
			_, _ = io.Copy(io.Discard, r.Body)
		}},
		"breaks off reads": {http.MethodGet, "check statefun-", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
				w.Header().Set("Content-Length", "100000")
				w.WriteHeader(http.StatusPartialContent)
			} else {
				next.ServeHTTP(w, r)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bucket := s3test.NewBucket(t)
			p, app := placeAt(t, bucket.URL("")), workertest.Prepare(t)
			before := p.fill(app, 2)
			var removals atomic.Int64
			bucket.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Method == http.MethodDelete && slices.Contains(before, filepath.Base(r.URL.Path)) {
					removals.Add(1)
				}
				if c.method == "" || c.method == r.Method {
					c.fail(w, r, next)
				} else {
					next.ServeHTTP(w, r)
				}
			})
			// With no interval to speak of, a backup is due at once.
			w := p.start(app, time.Nanosecond, 1)
			if status := awaitProblem(t, w, c.problem); status.AgeSeconds == nil || removals.Load() > 0 {
				t.Errorf("the status is %+v, after %d removals", status, removals.Load())
			}
			w.Do(t, "POST /v1/call/test/echo/a", "running", "Content-Type: text/plain").WantBody("running")
			w.Do(t, "GET /metrics", "").Want(200, "statefun_backup_problem 1", "statefun_backup_age_seconds ")
			bucket.Intercept(nil)
			p.awaitRemoval(slices.Max(before))
		})
	}
}

func TestWithNoBackupYetThereIsNoAgeAndALostAnswerMakesOnlyOne(t *testing.T) {
	t.Parallel()
	bucket := s3test.NewBucket(t)
	bucket.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { s3test.Refuse(w, 404, "NoSuchBucket") })
	p := placeAt(t, bucket.URL(""))
	w := p.start(workertest.Prepare(t), seldom, 5)
	status := awaitProblem(t, w, "create the bucket")
	metrics := w.Do(t, "GET /metrics", "").Want(200, "statefun_backup_interval_seconds 3600").Body
	if status.AgeSeconds != nil || strings.Contains(metrics, "statefun_backup_age_seconds") {
		t.Errorf("there is an age in %+v, or in the metrics", status)
	}
	bucket.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			s3test.LoseAnswer(w, r, next)
		}
		next.ServeHTTP(w, r)
	})
	awaitBackups(t, w, 1)
	if names := p.names(); len(names) != 1 {
		t.Errorf("the place has %q", names)
	}
}

func TestRefusedRemovalsAreReportedAndBackupsGoOn(t *testing.T) {
	t.Parallel()
	bucket := s3test.NewBucket(t)
	bucket.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodDelete {
			s3test.Refuse(w, 403, "AccessDenied")
		} else {
			next.ServeHTTP(w, r)
		}
	})
	w := placeAt(t, bucket.URL("")).start(workertest.Prepare(t), often, 1)
	first := awaitProblem(t, w, "old backups are not removed")
	awaitStatus(t, w, "another backup", func(b client.Backup) bool { return b.Time.After(first.Time) })
}
