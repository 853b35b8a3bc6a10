package dispatcher_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

// firstHistoryFormat is the first that has history and streams.
const firstHistoryFormat = 5

func historyFixturePath(version int) string {
	return fmt.Sprintf("rows/testdata/format%d-history.txt", version)
}

// historyFixtureAge is long enough for the first records to be in a segment.
const historyFixtureAge = 11*time.Minute + 2*fixtureAge

func fillHistoryTables(a *app) {
	order(a)
	a.open()
	a.send(cart("1"), "order")
	pass(11 * time.Minute)
	a.signal(cart("1"), "go", "ship")
	pass(fixtureAge)
}

func readHistoryTables(t *testing.T, a *app) {
	for table := range strings.FieldsSeq("H I S E") {
		want(t, "whether table "+table+" has rows", len(a.stored(table)) > 0, true)
	}
	a.open()
	a.must(a.Pause(t.Context(), cart("1")))
	a.wantTold(cart("1"), append(slices.Clone(orderLines), "repair pause")...)
	a.tail(cart("1"), partition.StreamCursor{}).want(t, "reserved")
	pass(25 * time.Hour)
	wantList(t, "addresses in the store", a.storedHistory())
	want(t, "rows of streams, and bytes counted", fmt.Sprint(len(a.stored(rows.Streams)), a.Stats().HistoryBytes, a.Stats().StreamBytes), "0 0 0")
}

func TestHistoryAndStreamsAreWrittenAndOutliveRestores(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		fillHistoryTables(a)
		want(t, "whether some records are in no segment", len(a.stored(rows.OpenHistory)) > 0, true)
		a.updateFixture(historyFixturePath(rows.FormatVersion))
		readHistoryTables(t, a.restoredTwice())
	})
}

func TestHistoryAndStreamsOfEveryRowFormatAreRead(t *testing.T) {
	t.Parallel()
	for version := firstHistoryFormat; version <= rows.FormatVersion; version++ {
		t.Run(fmt.Sprint("format ", version), func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.plantFixture(historyFixturePath(version))
				time.Sleep(historyFixtureAge)
				readHistoryTables(t, a)
			})
		})
	}
}
