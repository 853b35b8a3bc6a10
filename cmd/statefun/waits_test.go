package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestSignalQueryWaitingAndCancel(t *testing.T) {
	t.Parallel()
	w := workertest.Prepare(t).WithWaits(t).Start(t)
	sh := shellFor(t, w)
	sh.run("waiting --json", 0, `{"items":[]}`)
	sh.run("send wait/order/a%2Fb paid", 0)
	sh.run("send wait/team/c \x1b[2J\u202e", 0)
	w.Await(t, "/v1/status", `"waiting":2`)
	sh.run("status", 0, "Backlog       0", "Waiting       2")
	listed := sh.run("waiting", 0, "wait/order/a%2Fb", `the signal "paid"`, "0:wait/order") + sh.run("waiting --json", 0, `"kind":"signal"`)
	if only := sh.run("waiting --function wait/team", 0, "wait/team/c"); strings.ContainsAny(listed, "\x1b\u202e") || strings.Contains(only, "a%2Fb") {
		t.Errorf("listed %q, and then %q", listed, only)
	}
	sh.run("__complete cancel wait/t", 0, "wait/team/c\n")
	sh.run("__complete signal wait/order/", 0, "wait/order/a%2Fb\n")
	sh.run("__complete signal wait/order/a%2Fb p", 0, "paid\n")
	sh.run("purge wait/order --only messages", exitUsage, "cannot compensate")

	sh.run("query wait/order/a%2Fb status", 0, "waiting\n")
	sh.run("query wait/order/a%2Fb fail", exitFailure, "out of stock", "502")
	sh.run("query wait/vault/a status", exitDenied, "private")
	sh.piping("in full").run("signal wait/order/a%2Fb paid --idempotency-key k", 0, `Accepted the signal "paid"`)
	sh.run("signal wait/order/a%2Fb paid twice --idempotency-key k", exitFailure, "422")
	sh.run("call wait/order/a%2Fb status", 0, "in full\n")

	sh.run("send wait/order/d paid", 0)
	w.Await(t, "/v1/waiting", "wait/order/d")
	sh.run("cancel wait/order/d --if-match other", exitMovedOn)
	sh.run("cancel wait/order/d", 0, "Cancelled")
	w.Await(t, "/v1/waiting", "refund")
	sh.run("waiting", 0, `yes        the signal "refund"`)
	sh.run("cancel wait/order/d", exitFailure, "already")
	sh.run("cancel wait/order/none", exitNotFound, "no message")
}

func TestSignalsSurviveExportAndImportAndWaitsAreNotExported(t *testing.T) {
	t.Parallel()
	app := workertest.Prepare(t).WithWaits(t)
	lines := writeFile(t, `{"function":"wait/order","id":"a","waiting":true,"signal":"paid","type":"io.statefun.types/string","value":"early"}
{"function":"wait/order","id":"b","deadLetter":"nobody took it","signal":"paid","type":"io.statefun.types/string","value":"late"}
`)
	shell{t: t}.run("import "+lines+" --data-dir "+app.Config.DataDir+" --partitions 4", 0)
	w := app.Start(t)
	sh, file := shellFor(t, w), filepath.Join(t.TempDir(), "app.savepoint")
	sh.run("savepoint "+file, 0)
	sh.run("export "+file, 0, `"value":"early","signal":"paid"`, `"value":"late","signal":"paid"`)

	sh.run("dead-letters", 0, `signal "paid": "late"`)
	sh.run("dead-letters --json", 0, `"signal":"paid"`)
	sh.run("dead-letters retry --all", 0)
	sh.run("call wait/order/a paid", 0, "early\n")
	sh.run("call wait/order/b paid", 0, "late\n")

	sh.run("send wait/order/c forward", 0)
	w.Await(t, "/v1/status", `"waiting":2`)
	file += "2"
	sh.run("savepoint "+file, 0)
	sh.run("export "+file, exitFailure, "half done (2,", "repeat the state changes and sends", "statefun waiting")
	incomplete := sh.run("export --incomplete "+file, 0, `"caller":{"function":"io.statefun.runtime/journal"`)
	shell{t: t}.run("import "+writeFile(t, incomplete)+" --data-dir "+filepath.Join(t.TempDir(), "data"), 0)
}
