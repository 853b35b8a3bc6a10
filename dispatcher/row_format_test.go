package dispatcher_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/rows"
)

var update = flag.Bool("update", false, "rewrite the current row format's fixtures")

// fixtureAge is how long after the fake clock's start a fixture is taken.
const fixtureAge = 5 * materializeInterval

var largeText = strings.Repeat("x", 1100)

func (a *app) fixturePath(version int) string {
	kind := "separate"
	if a.atomic() {
		kind = "atomic"
	}
	return fmt.Sprintf("rows/testdata/format%d-%s.txt", version, kind)
}

func (a *app) updateFixture(path string) {
	var dump strings.Builder
	for _, row := range a.stored("") {
		fmt.Fprintf(&dump, "%d %+q %+q\n", row.partition, row.key, row.value)
	}
	if *update {
		a.must(os.WriteFile(path, []byte(dump.String()), 0o644))
	}
}

func (a *app) plantFixture(path string) {
	dump, err := os.ReadFile(path)
	a.must(err)
	for line := range strings.Lines(string(dump)) {
		var row storedRow
		_, err := fmt.Sscanf(line, "%d %q %q\n", &row.partition, &row.key, &row.value)
		a.must(err)
		a.plant(row)
	}
}

func fixtureSpecs() []*valueSpec {
	return []*valueSpec{spec(seen), spec("large"), expiring("brief", afterInvoke, time.Hour)}
}

// fillEveryTable is the application whose rows the fixtures hold. Old fixtures are never rewritten, so it
// may only gain steps.
func fillEveryTable(a *app) {
	far := stock(farID())
	a.stocks.InitialBackoff, a.stocks.MaxBackoff = time.Hour, time.Hour
	a.stocks.run(failingOn("stuck", errCrashing, remember))
	a.carts.deploy(func(x *exchange) error {
		switch x.messages[0] {
		case "fill":
			x.set("large", largeText)
			x.set("brief", "soon gone")
			x.sendAfter(time.Minute, "", far, "timer")
			x.sendAfter(time.Minute, "token", far, "cancelled")
			x.send(far, "delivered")
			x.emit(outEgress, "first")
			x.emit(outEgress, "second")
			x.emit(cartType, "dead")
		case "forward":
			x.send(cart(far.ID), "undelivered")
			a.store.reads.hold() // The receiver cannot load its mailbox, so the message stays in the outbox.
		}
		return echo(x)
	}, fixtureSpecs()...)
	a.open()
	a.send(cart("1"), "fill")
	a.wantReply(a.Call(a.t.Context(), keyed(cart("1"), "asked", "key"), time.Second))("re:asked")
	a.send(stock("\x00/é"), "before", "stuck")
	a.missReply(message(stock("\x00/é"), "behind"))
	a.must(a.Pause(a.t.Context(), far)) // Its partition must now load each mailbox.
	a.send(cart("1"), "forward")
	pass(fixtureAge)
}

func TestTheCurrentRowFormatIsWrittenAndRead(t *testing.T) {
	withEachStorage(t, func(t *testing.T, a *app) {
		fillEveryTable(a)
		a.updateFixture(a.fixturePath(rows.FormatVersion))
		a.crash()
		readEveryTable(t, a)
	})
}

func TestStoresOfEveryRowFormatAreRead(t *testing.T) {
	t.Parallel()
	for version := 1; version <= rows.FormatVersion; version++ {
		t.Run(fmt.Sprint("format ", version), func(t *testing.T) {
			withEachStorage(t, func(t *testing.T, a *app) {
				a.plantFixture(a.fixturePath(version))
				time.Sleep(fixtureAge)
				readEveryTable(t, a)
			})
		})
	}
}

func readEveryTable(t *testing.T, a *app) {
	tables := strings.Fields("#c #b #o o m q s v t k a x f d r e")
	if !a.atomic() {
		tables = append(tables, rows.SourceMarks)
	}
	for _, table := range tables {
		want(t, "whether table "+table+" has rows", len(a.stored(table)) > 0, true)
	}
	want(t, "receipts", len(a.stored(rows.Receipts))+len(a.stored(rows.OldReceipts)), 1)
	far, stuck := stock(farID()), stock("\x00/é")
	slots := slices.DeleteFunc(a.stored(rows.ReplySlots), func(row storedRow) bool {
		return rows.Decode(row.value, &rows.ReplySlot{}).GetOutcome() != nil
	})
	missed := only(t, "unanswered slots", slots).key[len(rows.ReplySlots):]

	a.stocks.run(slowly(time.Second, echo))
	a.carts.deploy(func(x *exchange) error {
		x.cancel("token")
		return remember(x)
	}, fixtureSpecs()...)
	a.open()
	a.flush()
	if s := a.status(); s.Backlog != 2 || s.Timers != 2 || s.Failing != 1 || s.DeadLetters != 1 {
		t.Fatalf("status = %+v", s)
	}
	want(t, "failing", only(t, "failing", a.failing()), dispatcher.Failing{Address: stuck, Error: errCrashing.Reason, Attempts: 1, Backlog: 2})
	letter := only(t, "dead letters", a.deadLetters())
	if letter.Target.Type != cartType || !letter.Egress || letter.Origin != cart("1") || string(letter.Message.Data) != "dead" ||
		time.Since(letter.Time).Truncate(time.Second) != fixtureAge || !strings.Contains(letter.Reason, "no egress") {
		t.Fatalf("dead letter = %+v", letter)
	}
	want(t, "large value", a.value(cart("1"), "large"), largeText)
	want(t, "brief value", a.value(cart("1"), "brief"), "soon gone")
	a.wantApplied(cart(far.ID), "undelivered")
	wantList(t, "records", a.takeAll(), "first", "second")
	a.wantReply(a.Call(t.Context(), keyed(cart("1"), "asked", "key"), time.Second))("re:asked")
	wantIs(t, a.Send(t.Context(), keyed(cart("1"), "other", "key")), dispatcher.ErrKeyReused)
	a.wantReply(a.Reply(t.Context(), missed, time.Minute))("re:behind")
	a.wantApplied(stuck, "before", "stuck", "behind")

	a.must(a.Resume(t.Context(), far))
	a.send(cart("1"), "cancel")
	pass(time.Minute)
	a.wantApplied(far, "delivered", "timer")
	a.wantApplied(cart("1"), "fill", "asked", "forward", "cancel", "re:timer")

	a.close()
	for _, row := range a.stored(rows.VersionKey) {
		if row.key == rows.VersionKey {
			want(t, "the format once opened", rows.DecodeNumber(row.value), rows.FormatVersion)
		}
	}
	a.open()
	pass(day + sweepDelay)
	want(t, "expired value", a.value(cart("1"), "brief"), "")
	a.close()
	for table := range strings.FieldsSeq("#b o m q t k c i a f d r e y z") {
		want(t, "rows left in table "+table, len(a.stored(table)), 0)
	}
}

func TestANewerRowFormatIsRefusedUntouched(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.plant(
			storedRow{partitions - 1, rows.VersionKey, rows.EncodeNumber(rows.FormatVersion + 1)},
			storedRow{partitions - 1, rows.CountersKey, []byte("\xff of a layout to come")},
		)
		err := a.tryOpen()
		if err == nil {
			t.Fatal("the store was opened")
		}
		wantText(t, "error", err.Error(), fmt.Sprint("row format ", rows.FormatVersion+1))
		want(t, "rows", len(a.stored("")), 2)
	})
}
