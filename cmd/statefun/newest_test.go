package main

import (
	"encoding/binary"
	"net/http"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/statefun-go/statefun/internal/objects/s3test"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestAPlaceGivesItsNewestWholeSavepoint(t *testing.T) {
	t.Parallel()
	sh := shellFor(t, workertest.Start(t))
	saved := map[string]string{}
	for _, id := range []string{"old", "new", "newer"} {
		sh.run("call test/echo/"+id+" x", 0)
		saved[id] = sh.run("savepoint -", 0)
	}
	app := workertest.Prepare(t)
	app.Config.App = "other"
	ofOther := shellFor(t, app.Start(t)).run("savepoint -", 0)
	preamble := binary.BigEndian.AppendUint32([]byte("statefun savepoint\n"), 2)
	nextFormat := string(binary.BigEndian.AppendUint64(preamble, xxhash.Sum64(preamble)))

	for _, place := range []string{t.TempDir(), s3test.NewBucket(t).URL("backups")} {
		sh.run(restoreLine(t, place), exitFailure, "found no whole savepoint")
		// Neither the names nor the order of writing follow the savepoints' own times.
		put(t, place, "a.savepoint", saved["newer"][:len(saved["newer"])-1])
		put(t, place, "b.savepoint", saved["new"])
		put(t, place, "c.savepoint", saved["old"])
		put(t, place, "empty.savepoint", "")
		put(t, place, "notes.txt", saved["newer"])
		put(t, place, "below/other.savepoint", ofOther)
		for _, line := range []string{restoreLine(t, place), "export " + place + "/"} {
			var output workertest.Output
			code := execute(t.Context(), strings.Fields(line), process{nil, &output, &output, nil})
			for _, part := range []string{
				"Passed over " + place + "/a.savepoint: the savepoint is truncated", "Passed over " + place + "/empty.savepoint",
				"Took the newest whole savepoint, " + place + "/b.savepoint",
			} {
				if code != 0 || !strings.Contains(output.String(), part) {
					t.Errorf("%s: exit code %d, and no %q in:\n%s", line, code, part, &output)
				}
			}
		}
		if lines := sh.run("export "+place, 0, `"new"`); strings.Contains(lines, `"newer"`) {
			t.Errorf("exported %s", lines)
		}
		put(t, place, "next.savepoint", nextFormat)
		sh.run(restoreLine(t, place), exitFailure, "next.savepoint", "newer format")
		put(t, place, "next.savepoint", ofOther)
		sh.run(restoreLine(t, place), exitFailure, "2 applications", `app "other": `+place+"/next.savepoint")
	}
}

func TestAnOutageIsNoReasonToRestoreAnOlderSavepoint(t *testing.T) {
	t.Parallel()
	sh, bucket := shellFor(t, workertest.Start(t)), s3test.NewBucket(t)
	sh.run("savepoint "+bucket.URL("older.savepoint"), 0)
	for _, newest := range []string{"statefun-29990101T000000.000Z-00000000.savepoint", "by-hand.savepoint"} {
		bucket.Intercept(nil)
		sh.run("savepoint "+bucket.URL(newest), 0)
		bucket.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasSuffix(r.URL.Path, newest) && strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
				w.Header().Set("Content-Length", "100000")
				w.WriteHeader(http.StatusPartialContent)
			} else {
				next.ServeHTTP(w, r)
			}
		})
		sh.run(restoreLine(t, bucket.URL("")), exitFailure, newest, "check the server")
	}
}

func TestStatusShowsTheNewestBackupOrTheProblem(t *testing.T) {
	t.Parallel()
	app, bucket := workertest.Prepare(t), s3test.NewBucket(t)
	app.Config.BackupTo = bucket.URL("shop")
	bucket.Intercept(refusing(http.MethodPut))
	w := app.Start(t)
	w.Await(t, "/v1/status", "AccessDenied")
	shellFor(t, w).run("status", 0, "Backup        none yet, in "+bucket.URL("shop"), "403 AccessDenied")
	bucket.Intercept(nil)
	w.Await(t, "/v1/status", "ageSeconds")
	shellFor(t, w).run("status", 0, "s old, in "+bucket.URL("shop"))
}
