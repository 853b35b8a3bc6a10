package changelog

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/statefun-go/statefun/state"
	"github.com/statefun-go/statefun/state/storetest"
)

func TestReplayOpensOnlyTheSegmentsThatItNeeds(t *testing.T) {
	opened := 0
	log, history := fill(t, testOptions(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpOpen {
			opened++
		}
		return nil
	}))), 17)
	for want, marks := range []state.Marks{history.Ends(), {0: history[0][15].Position()}} {
		opened = 0
		storetest.CheckReplay(t, log, history, marks)
		if opened != want {
			t.Errorf("a replay after %v opened %d files, want %d", marks, opened, want)
		}
	}
}

func TestSlowReplayNeitherLosesRecordsNorStopsTrimming(t *testing.T) {
	fs := vfs.NewMem()
	log, history := fill(t, testOptions(fs), 17)
	want, first := *history, true
	var visited storetest.History
	storetest.Must(t, log.Replay(t.Context(), storetest.Beginning(), func(record state.Record) error {
		visited[record.Partition] = append(visited[record.Partition], record)
		if first {
			first = false
			storetest.Must(t, log.Trim(t.Context(), history.Ends()))
			checkFiles(t, fs, segmentName(5))
			extend(t, log, history, 12)
		}
		return nil
	}))
	if !visited.Equal(&want) {
		t.Fatalf("visited up to %v, want %v", visited.Ends(), want.Ends())
	}
}

func TestTrimRemembersEarlierMarks(t *testing.T) {
	fs := vfs.NewMem()
	log, history := fill(t, testOptions(fs), 5)
	for partition, mark := range history.Ends() {
		checkFiles(t, fs, segmentName(1), segmentName(2))
		storetest.Must(t, log.Trim(t.Context(), state.Marks{partition: mark}))
	}
	checkFiles(t, fs, segmentName(2), "spare-0")
}
