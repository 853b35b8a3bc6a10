package storage

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

var restoredRows = storetest.Rows{"restored": "1"}

func fillWith(t *testing.T, rows storetest.Rows, result error) func(state.Store, int) error {
	return func(store state.Store, partitions int) error {
		return errors.Join(store.Write(t.Context(), partitions-1, rows.Puts()), result)
	}
}

func TestRestoreFailsCleanlyAndThenWorksOnce(t *testing.T) {
	server := redistest.Start(t)
	for name, url := range map[string]string{"embedded": "", "redis": server.URL()} {
		t.Run(name, func(t *testing.T) {
			config, failure := testConfig(t, url), errors.New("damaged savepoint")
			if err := Restore(t.Context(), config, fillWith(t, storetest.Rows{"half": "made"}, failure)); !errors.Is(err, failure) {
				t.Fatalf("Restore = %v", err)
			}
			if files, keys := readTree(t, config.DataDir), server.Do("DBSIZE").Val(); len(files) != 2 || (url != "" && keys != int64(0)) {
				t.Fatalf("a failed restore left %v and %v keys", files, keys)
			}
			storetest.Must(t, Restore(t.Context(), config, fillWith(t, restoredRows, nil)))
			before := readTree(t, config.DataDir)
			storetest.WantError(t, Restore(t.Context(), config, nil), config.DataDir, "not empty")
			if !maps.Equal(before, readTree(t, config.DataDir)) {
				t.Error("a refusal changed the data directory")
			}
			storetest.CheckRows(t, start(t, config, &storetest.History{}).Storage.Store, 2, restoredRows)
		})
	}
}

func TestRefusedRestoreCreatesNothing(t *testing.T) {
	url := redistest.Start(t).URL()
	use(t, testConfig(t, url))
	config := testConfig(t, url)
	storetest.WantError(t, Restore(t.Context(), config, nil), `already holds app "shop"`)
	if _, err := os.Stat(config.DataDir); err == nil {
		t.Error("it created the data directory")
	}
	config = Config{DataDir: t.TempDir(), App: "shop"}
	storetest.Must(t, os.WriteFile(filepath.Join(config.DataDir, "notes"), nil, fileMode))
	storetest.WantError(t, Restore(t.Context(), config, nil), "notes")
	if files := readTree(t, config.DataDir); len(files) != 2 {
		t.Errorf("files = %v", files)
	}
}

func TestNoWorkerStartsDuringARestoreToRedis(t *testing.T) {
	url := redistest.Start(t).URL()
	storetest.Must(t, Restore(t.Context(), testConfig(t, url), func(state.Store, int) error {
		_, err := Open(t.Context(), testConfig(t, url))
		storetest.WantError(t, err, "unfinished restore")
		return nil
	}))
}

func TestCrashAtEveryStepOfARestore(t *testing.T) {
	config := Config{DataDir: "data", App: "shop", Partitions: storetest.Partitions}
	disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 1))
	var mu sync.Mutex
	var crashes []vfs.FS
	watched := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose {
			crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: len(crashes) % 3 * 50, RNG: random}))
		}
		return nil
	}))
	storetest.Must(t, restore(t.Context(), config, watched, fillWith(t, restoredRows, nil)))
	for _, crashed := range append(crashes, disk.CrashClone(vfs.CrashCloneCfg{})) {
		if id, err := (directory{crashed, config.DataDir}).readIdentity(config); id == nil {
			if err != nil {
				storetest.WantError(t, err, "unfinished restore")
			}
			storetest.Must(t, restore(t.Context(), config, crashed, fillWith(t, restoredRows, nil)))
		}
		backend, err := open(t.Context(), config, crashed)
		storetest.Must(t, err)
		storetest.CheckRows(t, backend.Storage.Store, 2, restoredRows)
		storetest.Must(t, backend.Close())
	}
}
