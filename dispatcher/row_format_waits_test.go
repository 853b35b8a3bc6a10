package dispatcher_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// firstWaitingFormat is the first that has waits.
const firstWaitingFormat = 4

func waitsFixturePath(version int) string {
	return fmt.Sprintf("rows/testdata/format%d-waits.txt", version)
}

// deployWaits serves the functions whose waits the fixtures hold. They must go on asking for the same entries.
func deployWaits(a *app, stepTakes time.Duration) {
	code := script(func(ctx statefun.Context, body string) (string, error) {
		before, _ := rawSeen.Get(ctx)
		rawSeen.Set(ctx, before+" begun")
		began, version := statefun.Now(ctx), statefun.Version(ctx, "change", 1)
		futures := []statefun.Future[string]{callTo(ctx, stock(body), before)}
		if body == "step" {
			futures = append(futures, statefun.StartStep(ctx, "s", nil, stepOf("stepped", stepTakes)))
		}
		err := statefun.Sleep(ctx, time.Minute)
		results := []string{fmt.Sprint(version, ",", statefun.Now(ctx).Sub(began) >= time.Minute)}
		for _, future := range append(futures, statefun.Signal(ctx, "go", rawText)) {
			result, _ := future.Await(ctx)
			results = append(results, result)
		}
		if body == "dead" && stepTakes > 0 {
			err = statefun.Terminal(errors.New("a bug"))
		}
		return strings.Join(results, ","), err
	})
	a.carts.run(code.handler())
	a.addAgent().on("plan", code.handler())
	a.stocks.run(echo)
}

var waitingAddresses = map[string]protocol.Address{"answered": cart("1"), "unanswered": cart("2"), "step": cart("3"), "task": review("1")}

func fillWaitTables(a *app) {
	deployWaits(a, time.Hour)
	a.open()
	a.signal(cart("4"), "go", "early")
	a.send(cart("4"), "dead")
	pass(time.Minute)
	a.must(a.Pause(a.t.Context(), stock("unanswered")))
	for _, body := range slices.Sorted(maps.Keys(waitingAddresses)) {
		a.send(waitingAddresses[body], body)
		a.signal(waitingAddresses[body], "go", "early")
	}
	pass(fixtureAge)
}

func readWaitTables(t *testing.T, a *app) {
	for table := range strings.FieldsSeq("g h j l W x") {
		want(t, "whether table "+table+" has rows", len(a.stored(table)) > 0, true)
	}
	deployWaits(a, 0)
	a.open()
	a.must(a.Resume(t.Context(), stock("unanswered")))
	_, err := a.RetryDeadLetters(t.Context(), cartType)
	a.must(err)
	pass(time.Hour)
	for body, address := range waitingAddresses {
		a.wantApplied(address, "begun", map[bool]string{false: "1,true,re:,early", true: "1,true,re:,stepped,early"}[body == "step"])
		want(t, "messages to the callee", a.value(stock(body), seen), " ")
	}
	a.wantApplied(cart("4"), "begun", "1,true,re:,early")
	a.wantIdle()
	a.wantPruned()
}

func TestWaitsAreWrittenAndOutliveRestores(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		fillWaitTables(a)
		a.updateFixture(waitsFixturePath(rows.FormatVersion))
		readWaitTables(t, a.restoredTwice())
	})
}

func TestWaitsOfEveryRowFormatAreRead(t *testing.T) {
	t.Parallel()
	for version := firstWaitingFormat; version <= rows.FormatVersion; version++ {
		t.Run(fmt.Sprint("format ", version), func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				a.plantFixture(waitsFixturePath(version))
				time.Sleep(time.Minute + 2*fixtureAge)
				readWaitTables(t, a)
			})
		})
	}
}
