package changelog

import (
	"maps"
	"os"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

func copyOf(t *testing.T, log *Log) *Copy {
	t.Helper()
	local, err := NewCopy(log, time.Minute, 1<<20)
	storetest.Must(t, err)
	return local
}

func TestCopyTrimsOnlyWhatIsSafeAndThenByAgeOrSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := vfs.NewMem()
		log, history := fill(t, testOptions(fs), 9)
		local := copyOf(t, log)
		trimAfter := func(wait time.Duration, safe state.Marks, want ...string) {
			t.Helper()
			time.Sleep(wait)
			storetest.Must(t, local.Trim(t.Context(), safe))
			checkFiles(t, fs, want...)
		}
		trimAfter(59*time.Second, history.Ends(), segmentName(1), segmentName(2), segmentName(3))
		local = copyOf(t, open(t, testOptions(fs)))
		trimAfter(59*time.Second, history.Ends(), segmentName(1), segmentName(2), segmentName(3))
		extend(t, local.Log, history, 8)
		trimAfter(time.Second, history.Ends(), segmentName(3), segmentName(4), segmentName(5), memoryName, "spare-0", "spare-1")
		local.MaxBytes = 2000
		trimAfter(time.Hour, nil, segmentName(3), segmentName(4), segmentName(5), memoryName, "spare-0", "spare-1")
		local.Keep = 24 * time.Hour
		trimAfter(0, history.Ends(), segmentName(4), segmentName(5), memoryName, "spare-0", "spare-1")
	})
}

func TestATipOutlastsItsRecordAndARestart(t *testing.T) {
	fs := vfs.NewMem()
	log, history := fill(t, testOptions(fs), 3)
	for range 9 {
		storetest.Must(t, log.Append(t.Context(), []state.Record{history.Add(0, make([]byte, 500))}))
	}
	local := copyOf(t, log)
	local.Keep = 0
	storetest.Must(t, local.Trim(t.Context(), history.Ends()))
	local = copyOf(t, open(t, testOptions(fs)))
	if left := storetest.Replay(t, local, state.Marks{1: {}}); len(left[1]) > 0 || !maps.Equal(local.Tips(), history.Ends()) {
		t.Fatalf("Tips = %v with %d records of partition 1 left, want %v and none", local.Tips(), len(left[1]), history.Ends())
	}
}

func TestRecordsThatAreNotSafeKeepOnlyTheirOwnSegments(t *testing.T) {
	fs := vfs.NewMem()
	log, history := fill(t, testOptions(fs), 3)
	for range 60 {
		storetest.Must(t, log.Append(t.Context(), []state.Record{history.Add(0, make([]byte, 500))}))
	}
	local := copyOf(t, log)
	before, safe := local.Size(), history.Ends()
	delete(safe, 1)
	local.Keep = 0
	storetest.Must(t, local.Trim(t.Context(), safe))
	for _, local := range []*Copy{local, copyOf(t, open(t, testOptions(fs)))} {
		if local.Size() > before/4 || !maps.Equal(local.Tips(), history.Ends()) {
			t.Fatalf("%d of %d bytes are left, and the tips are %v", local.Size(), before, local.Tips())
		}
		storetest.CheckReplay(t, local, history, state.Marks{1: {}})
	}
	storetest.Must(t, local.Trim(t.Context(), history.Ends()))
	checkFiles(t, fs, segmentName(local.active.sequence), memoryName, "spare-0", "spare-1")
}

func TestAbandonedRecordsAreSetAsideAndStayGone(t *testing.T) {
	fs := vfs.NewMem()
	log, history := fill(t, testOptions(fs), 9)
	local, succession := copyOf(t, log), state.Succession{Version: 7, Loss: state.Loss{Version: 7, After: 1}}
	keptAt, err := local.Abandon(t.Context(), 1, succession)
	storetest.Must(t, err)
	options := testOptions(fs)
	options.Dir = keptAt
	storetest.CheckReplay(t, open(t, options), history, state.Marks{1: history[1][0].Position()})

	history[1] = nil
	for range 2 {
		for _, local := range []*Copy{local, copyOf(t, open(t, testOptions(fs)))} {
			storetest.CheckReplay(t, local, history, storetest.Beginning())
			if tip, known := local.Tips()[1], local.Memory().Successions[1]; tip != history.Ends()[1] || known != succession {
				t.Fatalf("the tip is %v and the succession %+v", tip, known)
			}
		}
		storetest.Must(t, local.Append(t.Context(), []state.Record{history.Add(1, []byte("another history"))}))
	}
}

func TestReadsMemoryFormat1(t *testing.T) {
	fs := vfs.NewMem()
	log := open(t, testOptions(fs))
	fixture, err := os.ReadFile("testdata/memory-format1.json")
	storetest.Must(t, err)
	storetest.Must(t, ReplaceFile(fs, log.path(memoryName), fixture))
	a, b := state.Member{ID: "A", Address: "a:1"}, state.Member{ID: "B", Address: "b:1"}
	want := state.Memory{Workers: []state.Member{b}, Successions: map[int]state.Succession{
		2: {Version: 9, Owner: a, Heir: b, Released: true, Promised: true, Index: 4, Loss: state.Loss{Version: 3, After: 1}},
	}}
	local := copyOf(t, log)
	if !reflect.DeepEqual(local.Memory(), want) || local.Tips()[2] != (state.Position{Index: 4, Checksum: 1<<64 - 1}) {
		t.Errorf("the memory is %+v and the tips %v", local.Memory(), local.Tips())
	}
	for content, want := range map[string]string{`{"format": 2}`: "newer statefun", `{"format": 1`: "damaged", "": "damaged"} {
		storetest.Must(t, ReplaceFile(fs, log.path(memoryName), []byte(content)))
		_, err := NewCopy(log, 0, 0)
		storetest.WantError(t, err, memoryName, want)
	}
}
