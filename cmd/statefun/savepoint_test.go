package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

// startOn runs a worker on the store that a command line makes.
func startOn(t *testing.T, sh shell, line, redisURL string, parts ...string) shell {
	app := workertest.Prepare(t)
	app.Config.Partitions, app.Config.RedisURL = 0, redisURL
	sh.run(fmt.Sprintf("%s --data-dir %s --redis=%s", line, app.Config.DataDir, redisURL), 0, parts...)
	return shellFor(t, app.Start(t))
}

func TestStopAtASavepointAndRestoreElsewhere(t *testing.T) {
	w := workertest.Start(t)
	sh, file := shellFor(t, w), filepath.Join(t.TempDir(), "app.savepoint")
	sh.run("call test/echo/a hello --idempotency-key k", 0)
	sh.run("send test/echo/a later --delay 1h --idempotency-key l", 0)
	sh.run("send test/failing/b waits --idempotency-key m", 0)
	sh.run("savepoint --stop --json "+file, 0, `"partitions":4`, `"stopped":true`)
	if err := w.Wait(); err != nil {
		t.Fatal(err)
	}

	sh = startOn(t, sh, "restore --partitions 3 "+file, redistest.Start(t).URL(), "into Redis", "3 partitions")
	sh.run("call test/echo/a hello --idempotency-key k", 0, "hello")
	sh = startOn(t, sh.piping(sh.run("savepoint -", 0)), "restore -", "", "3 partitions", "starts held")
	sh.run("status --json", 0, `"partitions":[0,1,2]`, `"backlog":1,"timers":1`)
	sh.run("state test/echo/a --json", 0, `"value":1}`)

	var stdout, stderr workertest.Output
	execute(t.Context(), []string{"export", file}, process{nil, &stdout, &stderr, nil})
	if want := "Exported 1 state value, 1 timer and 1 waiting message.\nLeft out: 3 idempotency keys, 1 reply slot."; !strings.Contains(stderr.String(), want) {
		t.Errorf("export said %q", &stderr)
	}
	sh.run("export "+file+" -o "+file, exitUsage, "would replace")
	sh.run("export "+file+" -o "+file+".jsonl", 0)
	sh = startOn(t, sh, "import "+file+".jsonl", "", "1 state value, 1 timer and 1 waiting message", "16 partitions")
	if again := sh.piping(sh.run("savepoint -", 0)).run("export -", 0); again != stdout.String() {
		t.Errorf("exported %s after an import of %s", again, &stdout)
	}
}

func TestImportedTimersFireAndImportedStateCounts(t *testing.T) {
	sh := startOn(t, shell{t: t}.piping(`
{"function": "test/count", "id": "a", "due": "2001-01-01T00:00:00Z", "type": "test/Tick", "json": {}}
{"function": "test/count", "id": "a", "state": "count", "type": "io.statefun.types/long", "value": 41}
{"function": "test/count", "id": "b", "state": "count", "type": "io.statefun.types/long", "value": 1, "refreshedAt": "2001-01-01T00:00:00Z", "ttl": "1h"}
`), "import -", "")
	workertest.Eventually(t, "the timer and the sweep", func() bool {
		return strings.Contains(sh.run("state test/count/a --json", 0), `"value":42`) && sh.run("state test/count", 0) == "test/count/a\n"
	})
	sh.run("import - --partitions 0", exitUsage, "--partitions is 0: choose 1 or more")
}

func TestAFailedSavepointKeepsTheOlderFileAndStopsNothing(t *testing.T) {
	whole := shellFor(t, workertest.Start(t)).run("savepoint -", 0)
	for _, c := range []struct {
		answer, want string
		code         int
	}{
		{whole[:len(whole)-1], "broke off", exitTryAgain},
		{whole[:len(whole)-1] + string([]byte{^whole[len(whole)-1]}), "damaged", exitFailure},
		{"<html>", "check the URL", exitFailure},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/v1/savepoint" {
				t.Errorf("%s was asked for", r.URL)
			}
			fmt.Fprint(w, c.answer)
		}))
		file := writeFile(t, "older")
		shell{t: t}.run("savepoint --stop "+file+" --url "+server.URL, c.code, c.want)
		server.Close()
		entries, _ := os.ReadDir(filepath.Dir(file))
		if text, _ := os.ReadFile(file); string(text) != "older" || len(entries) != 1 {
			t.Errorf("the file holds %q, in a folder with %v", text, entries)
		}
	}
}

func TestASavepointThatCannotBeStoredHaltsNothing(t *testing.T) {
	sh := shellFor(t, workertest.Start(t))
	sh.run("savepoint --stop "+filepath.Join(t.TempDir(), "missing", "file"), exitFailure, "no such file")
	sh.run("savepoint --stop "+t.TempDir(), exitFailure, "is a directory")
	sh.run("savepoint - --keep-egress", exitUsage, "add --stop")
	sh.run("savepoint - --json", exitUsage, "name a FILE")
	sh.run("call test/echo/a running", 0, "running")
}

func TestAStopIsMarkedInAPipeOnlyOnceItIsConfirmed(t *testing.T) {
	w := workertest.Start(t)
	sh := shellFor(t, w)
	stopped := sh.run("savepoint - --stop", 0)
	if err := w.Wait(); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/savepoint" {
			http.Error(w, "the application has gone on", http.StatusConflict)
			return
		}
		const markBytes = 25
		fmt.Fprint(w, stopped[:len(stopped)-markBytes])
	}))
	defer server.Close()
	unconfirmed := filepath.Join(t.TempDir(), "savepoint")
	shell{t: t}.run("savepoint --stop "+unconfirmed+" --url "+server.URL, exitFailure, "not confirmed")

	restore := "restore --data-dir " + t.TempDir()
	shell{t: t}.run(restore+"/unconfirmed "+unconfirmed, 0, "starts held")
	shell{t: t}.piping(stopped[:len(stopped)-1]).run(restore+"/torn -", 0, "starts held")
	shell{t: t}.piping(stopped+"x").run(restore+"/longer -", exitFailure, "damaged")
	if said := (shell{t: t}).piping(stopped).run(restore+"/stopped -", 0); strings.Contains(said, "held") {
		t.Errorf("the restore of a confirmed stop said %q", said)
	}
}

func TestARedisThatKeepsNothingIsFilledOnlyWithAFlag(t *testing.T) {
	redis := redistest.Start(t, "--save", "").URL()
	for command, input := range map[string]string{
		"restore": shellFor(t, workertest.Start(t)).run("savepoint -", 0),
		"import":  `{"function": "test/count", "id": "a", "state": "count", "type": "io.statefun.types/long", "value": 41}`,
	} {
		sh, line := shell{t: t}.piping(input), fmt.Sprintf("%s - --data-dir %s --redis %s --app %[1]s", command, t.TempDir(), redis)
		sh.run(line, exitFailure, "--redis-volatile")
		sh.run(line+" --redis-volatile", 0, "into Redis")
	}
}
