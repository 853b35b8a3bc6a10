package storage

import (
	"bytes"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

func testConfig(t *testing.T, redisURL string) Config {
	return Config{DataDir: filepath.Join(t.TempDir(), "a", "data"), RedisURL: redisURL, App: "shop", Partitions: storetest.Partitions}
}

func mustOpen(t *testing.T, config Config) *Backend {
	t.Helper()
	backend, err := Open(t.Context(), config)
	storetest.Must(t, err)
	t.Cleanup(func() { storetest.Must(t, backend.Close()) })
	return backend
}

func (b *Backend) self() state.Member {
	return state.Member{ID: b.WorkerID, Address: b.WorkerID}
}

func beat(t *testing.T, backend *Backend) []state.Lease {
	t.Helper()
	view, err := backend.Storage.Registry.Beat(t.Context(), backend.self(), time.Hour, make([]state.Report, backend.Storage.Partitions))
	storetest.Must(t, err)
	return view.Leases
}

// start opens a back end, takes every partition, and checks that the log holds the history.
func start(t *testing.T, config Config, history *storetest.History) *Backend {
	t.Helper()
	backend := mustOpen(t, config)
	if config.RedisURL != "" {
		for partition, seen := range beat(t, backend) {
			claim := state.Claim{Partition: partition, Self: backend.self(), Lease: time.Hour, Seen: seen}
			storetest.Must(t, backend.Storage.Registry.Claim(t.Context(), claim))
		}
	}
	storetest.CheckReplay(t, backend.Storage.Log, history, storetest.Beginning())
	return backend
}

func appendOne(t *testing.T, backend *Backend, history *storetest.History) {
	t.Helper()
	records := []state.Record{history.Add(1, state.AppendChange(nil, state.Change{Key: backend.WorkerID}))}
	for _, log := range storetest.Stages(backend.Storage) {
		storetest.Must(t, log.Append(t.Context(), records))
	}
}

// use leaves a data directory with one record and one row.
func use(t *testing.T, config Config) *storetest.History {
	t.Helper()
	var history storetest.History
	backend := start(t, config, &history)
	appendOne(t, backend, &history)
	storetest.Must(t, backend.Storage.Store.Write(t.Context(), 2, storetest.Rows{"a": "1"}.Puts()))
	storetest.Must(t, backend.Storage.Store.Commit(t.Context(), storetest.Beginning()))
	storetest.Must(t, backend.Close())
	return &history
}

func readTree(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	storetest.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = string(data)
		return err
	}))
	return files
}

func checkRefused(t *testing.T, config Config, parts ...string) {
	t.Helper()
	before := readTree(t, config.DataDir)
	_, err := Open(t.Context(), config)
	storetest.WantError(t, err, parts...)
	if !maps.Equal(before, readTree(t, config.DataDir)) {
		t.Fatal("a refusal changed the data directory")
	}
}

func TestBothBackEndsKeepTheirDataPrivately(t *testing.T) {
	for name, url := range map[string]string{"embedded": "", "redis": redistest.Start(t).URL()} {
		t.Run(name, func(t *testing.T) {
			config := testConfig(t, url)
			history := use(t, config)
			config.Partitions = 0
			backend := start(t, config, history)
			storetest.CheckRows(t, backend.Storage.Store, 2, storetest.Rows{"a": "1"})
			if backend.Storage.Partitions != storetest.Partitions || backend.Storage.Shared() == (url == "") {
				t.Errorf("partitions = %d, shared = %t", backend.Storage.Partitions, backend.Storage.Shared())
			}
			for path := range readTree(t, config.DataDir) {
				info, err := os.Stat(path)
				if err == nil && info.Mode().Perm()&0o077 != 0 {
					t.Errorf("%s has mode %v", path, info.Mode())
				}
			}
		})
	}
}

func TestBadConfig(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"--data-dir is empty": func(c *Config) { c.DataDir = "" },
		`--app ""`:            func(c *Config) { c.App = "" },
		`--app "a:{1}"`:       func(c *Config) { c.App = "a:{1}" },
		`--app "a\n"`:         func(c *Config) { c.App = "a\n" },
		"1 to 64":             func(c *Config) { c.App = strings.Repeat("a", 65) },
		"--partitions -1":     func(c *Config) { c.Partitions = -1 },
		"--partitions 1025":   func(c *Config) { c.Partitions = 1025 },
		"not a directory": func(c *Config) {
			c.DataDir = filepath.Join(t.TempDir(), "file")
			storetest.Must(t, os.WriteFile(c.DataDir, nil, fileMode))
		},
	} {
		config := testConfig(t, "")
		change(&config)
		_, err := Open(t.Context(), config)
		storetest.WantError(t, err, want)
	}
}

func TestSecondProcessIsRefused(t *testing.T) {
	const dirVariable = "STATEFUN_TEST_LOCKED_DIR"
	config := testConfig(t, "")
	if dir := os.Getenv(dirVariable); dir != "" {
		config.DataDir = dir
		checkRefused(t, config, dir, "in use by another statefun process")
		return
	}
	start(t, config, &storetest.History{})
	_, err := Open(t.Context(), config)
	storetest.WantError(t, err, "in use")
	second := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	second.Env = append(os.Environ(), dirVariable+"="+config.DataDir)
	if output, err := second.CombinedOutput(); err != nil || !bytes.Contains(output, []byte("--- PASS")) {
		t.Fatalf("the second process: %v\n%s", err, output)
	}
}

func TestEmbeddedRefusals(t *testing.T) {
	remove := func(name string) func(*testing.T, *Config) {
		return func(t *testing.T, c *Config) { storetest.Must(t, os.RemoveAll(filepath.Join(c.DataDir, name))) }
	}
	identity := func(text string) func(*testing.T, *Config) {
		return func(t *testing.T, c *Config) {
			storetest.Must(t, os.WriteFile(filepath.Join(c.DataDir, identityFile), []byte(text), fileMode))
		}
	}
	redisURL := redistest.Start(t).URL()
	for want, harm := range map[string]func(*testing.T, *Config){
		"leave out --redis":     func(_ *testing.T, c *Config) { c.RedisURL = redisURL },
		"pass --app shop":       func(_ *testing.T, c *Config) { c.App = "other" },
		"there is no changelog": remove(changelogFolder),
		"there is no store":     remove(storeFolder),
		"no identity.json":      remove(identityFile),
		"has format 2":          identity(`{"backend": [], "format": 2}`),
		"is damaged":            identity(`{"format": 1`),
		`not to store "OTHER"`:  identity(`{"format": 1, "backend": "embedded", "app": "shop", "storeId": "OTHER", "workerId": "W", "partitions": 3}`),
	} {
		t.Run(want, func(t *testing.T) {
			config := testConfig(t, "")
			use(t, config)
			harm(t, &config)
			checkRefused(t, config, config.DataDir, want)
		})
	}
}

func TestRedisRefusalsFenceNobody(t *testing.T) {
	server, other := redistest.Start(t), redistest.Start(t)
	config := testConfig(t, server.URL())
	history := use(t, config)
	running := start(t, testConfig(t, server.URL()), history)

	changed := config
	changed.Partitions = 7
	checkRefused(t, changed, "--partitions is 7", "has 3 partitions")
	changed.RedisURL = ""
	checkRefused(t, changed, "add --redis")
	changed.RedisURL = other.URL()
	for range 2 { // The first refusal must not have created a store.
		checkRefused(t, changed, "no such app", server.Addr, "Correct --redis")
	}
	otherHistory := &storetest.History{}
	otherRunning := start(t, testConfig(t, other.URL()), otherHistory)
	checkRefused(t, changed, "this Redis holds store", "move the directory away")

	segment := filepath.Join(config.DataDir, changelogFolder, "000000000001.log")
	storetest.Must(t, os.WriteFile(segment, []byte("damage"), fileMode))
	checkRefused(t, config, segment)

	appendOne(t, running, history)
	appendOne(t, otherRunning, otherHistory)
}

func TestRedisOutlivesTheDataDirectory(t *testing.T) {
	server := redistest.Start(t)
	config := testConfig(t, server.URL())
	history := use(t, config)
	ids := map[string]bool{}
	for i, lost := range []string{"nothing", changelogFolder, "."} {
		storetest.Must(t, os.RemoveAll(filepath.Join(config.DataDir, lost)))
		backend := start(t, config, history)
		storetest.Must(t, backend.Close())
		ids[backend.WorkerID] = true
		backend = start(t, config, history)
		if ids[backend.WorkerID] = true; len(ids) != i+1 {
			t.Errorf("worker ids = %v after losing %s, want one for each changelog", ids, lost)
		}
		storetest.CheckRows(t, backend.Storage.Store, 2, storetest.Rows{"a": "1"})
		appendOne(t, backend, history)
		storetest.Must(t, backend.Close())
	}
}

func TestEmbeddedStoreKeepsItsPartitions(t *testing.T) {
	var logs storetest.Logs
	config := Config{DataDir: t.TempDir(), App: "shop", Logger: logs.Logger()}
	for _, config.Partitions = range []int{0, 16, 7} {
		backend := mustOpen(t, config)
		if warned := strings.Contains(logs.String(), "--partitions"); backend.Storage.Partitions != 16 || warned != (config.Partitions == 7) {
			t.Errorf("--partitions %d gave %d, and logged %q", config.Partitions, backend.Storage.Partitions, logs.String())
		}
		storetest.Must(t, backend.Close())
	}
}

func TestIdlePartitionDoesNotKeepSegmentsAfterARestart(t *testing.T) {
	config, history := testConfig(t, ""), &storetest.History{}
	backend := start(t, config, history)
	appendOne(t, backend, history)
	storetest.Must(t, backend.Storage.Materialize(t.Context(), []state.Snapshot{{Partition: 1, Mark: history.Ends()[1]}}))
	storetest.Must(t, backend.Close())
	storage := mustOpen(t, config).Storage
	for _, size := range []int{16 << 20, 0} {
		storetest.Must(t, storage.Log.Append(t.Context(), []state.Record{history.Add(0, make([]byte, size))}))
	}
	storetest.Must(t, storage.Materialize(t.Context(), []state.Snapshot{{Partition: 0, Mark: history.Ends()[0]}}))
	if segments, _ := filepath.Glob(filepath.Join(config.DataDir, changelogFolder, "*.log")); len(segments) != 1 {
		t.Errorf("segments = %v, want one", segments)
	}
}

func TestCrashAtEveryStepOfCreation(t *testing.T) {
	for name, url := range map[string]string{"embedded": "", "redis": redistest.Start(t).URL()} {
		t.Run(name, func(t *testing.T) {
			config := Config{DataDir: "a/data/", RedisURL: url, App: "shop", Partitions: storetest.Partitions}
			disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
			var mu sync.Mutex
			var crashes []vfs.FS
			backend, err := open(t.Context(), config, errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose {
					for _, kept := range []int{0, 50, 100} {
						crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: random}))
					}
				}
				return nil
			})))
			storetest.Must(t, err)
			storetest.Must(t, backend.Close())
			if id, err := (directory{disk.CrashClone(vfs.CrashCloneCfg{}), config.DataDir}).readIdentity(config); id == nil || id.Creating {
				t.Fatalf("the identity is not durable: %+v, %v", id, err)
			}
			for _, crashed := range crashes {
				backend, err := open(t.Context(), config, crashed)
				storetest.Must(t, err)
				storetest.CheckReplay(t, storetest.Stages(backend.Storage)[len(storetest.Stages(backend.Storage))-1], &storetest.History{}, storetest.Beginning())
				storetest.Must(t, backend.Close())
			}
		})
	}
}

func TestReadsIdentityFormat1(t *testing.T) {
	data, err := os.ReadFile("testdata/identity-format1.json")
	storetest.Must(t, err)
	want := identity{Format: 1, Backend: embeddedBackend, App: "shop", StoreID: "FIXTURE", Partitions: 3, WorkerID: "WORKER", Restoring: true, Creating: true}
	if got, err := parseIdentity(data); err != nil || got != want {
		t.Fatalf("identity = %+v, %v; want %+v", got, err, want)
	}
}

func TestNearlyFullDiskLacksRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs storetest.Logs
		disk := vfs.NewMem()
		backend := &Backend{space: &spaceWatch{dir: directory{disk, "data"}, logger: logs.Logger()}}
		storetest.Must(t, backend.Room())
		disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 255 << 20, TotalBytes: 1 << 40})
		for range 2 {
			time.Sleep(spaceCheckInterval)
			storetest.WantError(t, backend.Room(), "less than 256 MiB free")
		}
		disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 255 << 20, TotalBytes: 1 << 30})
		time.Sleep(spaceCheckInterval)
		storetest.Must(t, backend.Room())
		if text := logs.String(); strings.Count(text, "\n") != 2 {
			t.Errorf("logged %q, want a line at each end of the shortage", text)
		}
	})
}
