package main

import (
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/statefun-go/statefun/internal/objects"
	"github.com/statefun-go/statefun/internal/objects/s3test"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestMain(m *testing.M) {
	stopS3 := s3test.Main()
	code := m.Run()
	stopS3()
	os.Exit(code)
}

func put(t *testing.T, place, name, content string) {
	t.Helper()
	store, err := objects.At(place)
	if err == nil {
		defer store.Close()
		err = objects.WriteAll(t.Context(), store, name, objects.Condition{}, []byte(content))
	}
	if err != nil {
		t.Error(err)
	}
}

// refusing refuses a bucket's requests with one method.
func refusing(method string) s3test.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == method {
			s3test.Refuse(w, http.StatusForbidden, "AccessDenied")
		} else {
			next.ServeHTTP(w, r)
		}
	}
}

// beforeConfirming returns a shell whose confirmation of a stop reaches the worker only if allow says so.
func beforeConfirming(t *testing.T, w *workertest.Worker, allow func() bool) shell {
	target, _ := url.Parse(w.URL)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/stop") && !allow() {
			http.Error(w, "the application has gone on", http.StatusConflict)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return shell{t: t, environment: []string{"STATEFUN_URL=" + server.URL}}
}

func restoreLine(t *testing.T, from string) string {
	return "restore " + from + " --data-dir " + t.TempDir()
}

func TestAStopOnS3IsStoredThenConfirmedThenMarked(t *testing.T) {
	t.Parallel()
	w, bucket := workertest.Start(t), s3test.NewBucket(t)
	sh, file := shellFor(t, w), bucket.URL("a/shop.savepoint")
	// These make it larger than one part of an upload.
	for _, id := range []string{"a", "b", "c"} {
		noise := make([]byte, 3<<20)
		_, _ = rand.Read(noise)
		sh.piping(string(noise)).run("send test/echo/"+id+" -t t/Blob --delay 1h", 0)
	}
	var atConfirmation atomic.Value
	beforeConfirming(t, w, func() bool {
		var output workertest.Output
		execute(t.Context(), strings.Fields(restoreLine(t, file)), process{nil, &output, &output, nil})
		atConfirmation.Store(output.String())
		return true
	}).run("savepoint --stop --json "+file, 0, `"stopped":true`)
	if said, _ := atConfirmation.Load().(string); !strings.Contains(said, "starts held") {
		t.Errorf("a restore just before the confirmation said %q", said)
	}
	if said := sh.run(restoreLine(t, file), 0); strings.Contains(said, "held") {
		t.Errorf("the restore of a confirmed stop said %q", said)
	}

	sh.run("export "+file+" -o "+strings.Replace(file, "/a/", "//a/", 1), exitUsage, "would replace")
	sh.run("export "+bucket.URL("a")+" -o "+file, exitUsage, "would replace")
	sh.run("export "+file+" -o "+bucket.URL("lines.jsonl"), 0)
	sh.run("import "+bucket.URL("lines.jsonl")+" --data-dir "+t.TempDir(), 0, "3 timers")
}

func TestAStopOnS3ThatFailsLateLeavesAWholeSavepoint(t *testing.T) {
	t.Parallel()
	other := shellFor(t, workertest.Start(t)).run("savepoint -", 0)
	for name, c := range map[string]struct {
		want  string
		allow func(s3test.Bucket) bool
	}{
		"unconfirmed": {"not confirmed", func(s3test.Bucket) bool { return false }},
		"refused":     {"restore it with --live", func(b s3test.Bucket) bool { b.Intercept(refusing(http.MethodPut)); return true }},
		"replaced":    {"was replaced", func(b s3test.Bucket) bool { put(t, b.URL(""), "file", other); return true }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bucket := s3test.NewBucket(t)
			sh := beforeConfirming(t, workertest.Start(t), func() bool { return c.allow(bucket) })
			sh.run("savepoint --stop "+bucket.URL("file"), exitFailure, c.want)
			sh.run(restoreLine(t, bucket.URL("file")), 0, "starts held")
		})
	}
}

func TestAFailedSavepointOnS3KeepsTheOlderObjectAndHaltsNothing(t *testing.T) {
	t.Parallel()
	sh, bucket := shellFor(t, workertest.Start(t)), s3test.NewBucket(t)
	file := bucket.URL("file")
	sh.run("call test/echo/older x", 0)
	sh.run("savepoint "+file, 0)
	sh.run("call test/echo/newer x", 0)
	whole := sh.run("savepoint -", 0)

	var asked atomic.Int64
	broken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = w.Write([]byte(whole[:len(whole)-1]))
	}))
	defer broken.Close()
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		bucket.Intercept(refusing(method))
		sh.run("savepoint --stop "+file+" --url "+broken.URL, exitFailure, "403 AccessDenied")
	}
	if asked.Load() > 0 {
		t.Error("the application was asked to halt")
	}
	bucket.Intercept(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	if said := sh.run("savepoint "+file, exitFailure, "check the server"); strings.Contains(said, "Start a worker") {
		t.Errorf("an outage of S3 is blamed on the worker: %s", said)
	}
	bucket.Intercept(nil)
	sh.run("savepoint --stop "+file+" --url "+broken.URL, exitTryAgain, "broke off")
	if lines := sh.run("export "+file, 0, "older"); strings.Contains(lines, "newer") {
		t.Errorf("the object has changed: %s", lines)
	}
}

func TestBadPlacesAndBackupFlags(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	for line, want := range map[string]string{
		"savepoint s3://bucket":                "s3://BUCKET/KEY",
		"savepoint s3://bucket/folder/":        "s3://BUCKET/KEY",
		"savepoint gs://bucket/key":            "not one of S3",
		"export gs://bucket/key":               "not one of S3",
		"run --backup-to gs://bucket":          "not one of S3",
		"run --backup-to d --backup-every 0s":  "--backup-every is 0s",
		"run --backup-to d --backup-every -1h": "--backup-every is -1h",
		"run --backup-to d --backup-keep 0":    "--backup-keep is 0",
		"run --backup-every 1h":                "give --backup-to",
		"run --backup-keep 3":                  "give --backup-to",
		"run --backup-to=":                     "give --backup-to",
	} {
		sh.run(line, exitUsage, want)
	}
	shell{t: t, environment: []string{"STATEFUN_BACKUP_TO=d", "STATEFUN_BACKUP_KEEP=-1"}}.run("run", exitUsage, "--backup-keep is -1")
}
