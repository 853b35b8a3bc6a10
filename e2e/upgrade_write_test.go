package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/testport"
)

// The archives of a release are written once, by that release's own worker and functions:
//
//	go test ./e2e -run TestWhatReleasesStored -write-release NAME
//
// Those of 9eb78c1 were made by this code in a checkout of that commit.
var writeRelease = flag.String("write-release", "", "first write this version's archives, under this `NAME`")

func writeReleaseFixtures(t *testing.T, folder string) {
	check(t, os.Mkdir(folder, 0o755))
	for _, name := range []string{"embedded-stopped", "embedded-killed", "redis-stopped", "redis-killed", "embedded-savepoint", "redis-savepoint-stop"} {
		t.Run("write "+name, func(t *testing.T) {
			var archive bytes.Buffer
			files := zip.NewWriter(&archive)
			check(t, files.AddFS(os.DirFS(leaveHalfDone(t, name))))
			check(t, files.Close())
			writeFile(t, filepath.Join(folder, name+".zip"), archive.Bytes())
		})
	}
}

// leaveHalfDone runs the application, ends it as the name says, and returns a folder with what is left.
func leaveHalfDone(t *testing.T, name string) (folder string) {
	backend, ending, _ := strings.Cut(name, "-")
	down := harness.Endpoint("http://"+harness.Loopback(testport.Free(t)), "retry: {initialBackoff: 1h}")
	u := newUpgrade(t, strings.Replace(down, "e2e/*", functions.Ledger, 1))
	flags, workers := []string{"--partitions", "4", "--materialize-interval", "1h", "--shutdown-timeout", "1s"}, 1
	var redis *redistest.Server
	if backend == "redis" {
		redis, workers = redistest.Start(t, "--appendonly", "yes"), 2
		flags = append(flags, "--redis", redis.URL())
	}
	var members []*member
	for i := range workers {
		members = append(members, newMember(t, u.moduleFor(i), flags...))
	}
	// The restart puts the first half in the store. After a kill the second is only in the logs.
	startTogether(t, members...)
	u.storeFirstHalf(members[0].Worker)
	for _, m := range members {
		m.Stop()
	}
	startTogether(t, members...)
	keys := u.storeSecondHalf(members[0].Worker)

	folder = t.TempDir()
	writeJSON(t, filepath.Join(folder, "keys.json"), keys)
	switch ending {
	case "savepoint":
		succeeds(t, "savepoint", filepath.Join(folder, "savepoint"), "--url", members[0].URL)
		return folder
	case "savepoint-stop":
		succeeds(t, "savepoint", filepath.Join(folder, "savepoint"), "--url", members[0].URL, "--stop")
		for _, m := range members {
			m.Wait()
		}
		return folder
	case "stopped":
		for _, m := range members {
			m.Terminate()
		}
		for _, m := range members {
			equal(t, "the exit code", m.Wait(), 0)
		}
	default:
		for _, m := range members {
			m.Kill()
		}
	}
	for i, m := range members {
		check(t, os.CopyFS(filepath.Join(folder, fmt.Sprint("data-", i)), os.DirFS(m.DataDir)))
	}
	if redis != nil {
		writeJSON(t, filepath.Join(folder, "redis.json"), commandsThatMake(t, redis))
	}
	return folder
}

func writeJSON(t *testing.T, path string, content any) {
	data, err := json.Marshal(content)
	check(t, err)
	writeFile(t, path, data)
}

func (u upgrade) storeFirstHalf(worker *harness.Worker) {
	const century = 100 * 365 * 24 * time.Hour
	worker.Call(functions.Counter, "ada", text(""))
	worker.Call(functions.Swap, "ada", text(largeString))
	lost := functions.Step{Send: &functions.Send{Function: "unknown/function", ID: "ada"}}
	perform(worker, "ada", later(century, "cancelled", "bob", "never"), publish("greetings", "one"), lost)
	operate(worker, "pause/"+functions.Actor+"/paused")
	worker.SendAll(noteLines("paused", "waiting 1", "waiting 2"))
	sendParcels(worker, 1, parcelsStored/2)
}

// storeSecondHalf returns the idempotency keys of the steps that it leaves running, by id.
func (u upgrade) storeSecondHalf(worker *harness.Worker) map[string]string {
	const century = 100 * 365 * 24 * time.Hour
	worker.Expect(http.StatusOK, callCounter("ada").WithKey("key"))
	worker.SendAll(noteLines("paused", "waiting 3"))
	sendParcels(worker, parcelsStored/2+1, parcelsStored)

	u.world.Hold("slow")
	var jobs []functions.Job
	for _, place := range []string{"slow", "quick", "quicker"} {
		jobs = append(jobs, functions.Job{World: worldURL, Place: place})
	}
	worker.Send(team, "planned", planOf("done", jobs))
	worker.AwaitTasks(team, "planned", "committed", "running", "finished", "finished")

	u.world.Hold("home")
	errand := func(places ...string) harness.Message {
		return harness.JSON(functions.ErrandType, functions.Errand{World: worldURL, Places: places})
	}
	keys := map[string]string{}
	for id, function := range map[string]string{"function": functions.Runner, "action": smallTeam} {
		worker.Send(function, id, errand("shop", "bank", "home"))
		keys[id] = u.world.AwaitVisits(id, "home", 1)[0].Key
	}
	worker.Send(functions.Runner, "function", errand("next"))
	perform(worker, "ada", later(century, "replaced", "bob", "never"), later(30*time.Second, "overdue", "bob", "overdue"), publish("greetings", "two"))
	return keys
}

func sendParcels(worker *harness.Worker, first, last int) {
	for number := first; number <= last; number++ {
		parcel := functions.Parcel{Stream: "stream", Number: number, Route: []functions.Hop{{ID: "second"}}}
		worker.Send(functions.Ledger, "first", harness.JSON(functions.ParcelType, parcel))
	}
}

// commandsThatMake stands in for a snapshot, which only some versions of Redis could read.
func commandsThatMake(t *testing.T, redis *redistest.Server) (commands [][][]byte) {
	add := func(args ...any) {
		var command [][]byte
		for _, arg := range args {
			command = append(command, fmt.Append(nil, arg))
		}
		commands = append(commands, command)
	}
	list := func(args ...any) []any { return redis.Do(args...).Val().([]any) }
	for _, key := range list("KEYS", "*") {
		switch kind := redis.Do("TYPE", key).Val(); kind {
		case "hash":
			add(append([]any{"HSET", key}, list("HGETALL", key)...)...)
		case "zset":
			for _, item := range list("ZRANGE", key, 0, -1) {
				add("ZADD", key, redis.Do("ZSCORE", key, item).Val(), item)
			}
		case "stream":
			// A stream that is empty still exists, and knows its last id.
			add("XGROUP", "CREATE", key, "group", "$", "MKSTREAM")
			add("XGROUP", "DESTROY", key, "group")
			for _, entry := range list("XRANGE", key, "-", "+") {
				add(append([]any{"XADD", key, entry.([]any)[0]}, entry.([]any)[1].([]any)...)...)
			}
			info := list("XINFO", "STREAM", key)
			for i, field := range info {
				if field == "last-generated-id" {
					add("XSETID", key, info[i+1])
				}
			}
		default:
			t.Fatalf("the key %q is a %v", key, kind)
		}
	}
	return commands
}
