package dispatcher_test

import (
	"errors"
	"testing"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/protocol"
)

func TestFunctionsWithStateAreListedWithoutReadingTheirIDs(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.open()
		a.sendToCarts(numbered(3000), "a")
		a.send(stock("only"), "a")
		a.restart()
		list := func(after string, limit int) (dispatcher.Page[protocol.TypeName], error) {
			return a.Functions(t.Context(), after, limit)
		}
		spent := a.costOf(func() {
			got, _ := allPages(t, 100, list)
			wantList(t, "functions", got, cartType, stockType)
		})
		wantBetween(t, "keys listed", spent.keysListed, 1, 20*partitions)

		got, pages := allPages(t, 1, list)
		wantList(t, "functions, one to a page", got, cartType, stockType)
		want(t, "pages", pages, 2)

		if err := a.Purge(t.Context(), stock("only")); err != nil {
			t.Fatal(err)
		}
		got, _ = allPages(t, 100, list)
		wantList(t, "functions after a purge", got, cartType)

		_, err := list("eA", 1)
		want(t, "another list's cursor is refused", errors.Is(err, dispatcher.ErrInvalid), true)
	})
}
