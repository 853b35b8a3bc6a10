package dispatcher_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol/pb"
)

// containing is a filter on one value, which takes some time for each address.
type containing struct {
	name, part string
	takes      time.Duration
}

func (c containing) Names() ([]string, bool) { return []string{c.name}, false }

func (c containing) Match(_ string, values []dispatcher.NamedValue) (bool, error) {
	time.Sleep(c.takes)
	return slices.ContainsFunc(values, func(v dispatcher.NamedValue) bool {
		return v.Name == c.name && strings.Contains(string(v.Data), c.part)
	}), nil
}

func (a *app) search(s dispatcher.Search, limit int) (found []dispatcher.Found, ids []string, pages int) {
	a.t.Helper()
	s.Function = cartType
	for after := ""; pages == 0 || after != ""; pages++ {
		page, err := a.Search(a.t.Context(), s, after, limit)
		a.must(err)
		wantBetween(a.t, "items on a page", len(page.Items), 0, limit)
		found, after = append(found, page.Items...), page.Next
	}
	for _, item := range found {
		ids = append(ids, item.ID)
	}
	return found, ids, pages
}

// keepingID stores its id, and for some also a large value that ends with it.
func keepingID(x *exchange) error {
	if x.set(seen, x.target.ID); strings.HasSuffix(x.target.ID, "0") {
		x.set("large", strings.Repeat("x", 20<<10)+x.target.ID)
	}
	return nil
}

func TestASearchFindsExactlyWhatMatches(t *testing.T) {
	withEachCount(t, func(t *testing.T, a *app, open func()) {
		a.carts.deploy(keepingID, spec(seen), spec("large"))
		open()
		ids := sorted(append(numbered(3000), "", "07\x00", "07\x00\x01", "07é"))
		a.sendToCarts(ids[:2000], "stored")
		pass(2 * materializeInterval)
		a.sendToCarts(ids[2000:], "only in the cache")
		a.must(a.Purge(t.Context(), cart("0700")))
		those := func(matches func(string) bool) []string {
			return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "0700" || !matches(id) })
		}
		for _, limit := range []int{7, 1000} {
			for _, prefix := range []string{"07", "07\x00", "9"} {
				_, got, _ := a.search(dispatcher.Search{Prefix: prefix}, limit)
				wantList(t, "ids with a prefix", got, those(func(id string) bool { return strings.HasPrefix(id, prefix) })...)
			}
			_, got, _ := a.search(dispatcher.Search{Where: containing{name: seen, part: "77"}}, limit)
			wantList(t, "ids by a value", got, those(func(id string) bool { return strings.Contains(id, "77") })...)
			found, got, _ := a.search(dispatcher.Search{Where: containing{name: "large", part: "7"}, Values: true}, limit)
			wantList(t, "ids by a large value", got, those(func(id string) bool { return strings.Contains(id, "7") && strings.HasSuffix(id, "0") })...)
			for _, item := range found {
				want(t, "values", fmt.Sprint(string(item.Values[0].Data), " ", string(item.Values[1].Data[20<<10:])), item.ID+" "+item.ID)
			}
		}
	})
}

func TestASearchEvictsNoRow(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.budget = smallBudget
		a.carts.deploy(keepingID, spec(seen), spec("large"))
		a.open()
		a.sendToCarts(numbered(1000), "fill")
		pass(time.Minute)
		a.restart()
		a.send(stock("hot"), "first")
		pass(time.Minute)
		cached := a.Stats().CachedBytes
		found, _, _ := a.search(dispatcher.Search{Values: true}, 1000)
		want(t, "addresses, and cached bytes", fmt.Sprint(len(found), a.Stats().CachedBytes), fmt.Sprint(1000, cached))
	})
}

func TestASlowSearchComesInShortPagesAndDelaysNoCall(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.deploy(keepingID, spec(seen), spec("large"))
		a.stocks.run(echo)
		a.open()
		a.sendToCarts(numbered(400), "fill")
		var ids []string
		var pages int
		began, done := time.Now(), inBackground(func() error {
			_, ids, pages = a.search(dispatcher.Search{Where: containing{seen, "0399", time.Second}}, 10)
			return nil
		})
		a.wantReply(a.Call(t.Context(), message(stock("1"), "now"), time.Millisecond))("re:now")
		a.must(<-done)
		wantList(t, "ids", ids, "0399")
		wantBetween(t, "the time for a page", time.Since(began)/time.Duration(pages), time.Second, 5*time.Second)
		wantBetween(t, "the time for all", time.Since(began), 100*time.Second, 200*time.Second)
	})
}

func TestASearchSeesNoValueThatHasExpired(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.deploy(func(x *exchange) error {
			if _, done := x.step("s", func() string { return "" }); x.has("fill") {
				x.suspension = nil
				return remember(x)
			} else if done {
				return errCrashing
			}
			return nil
		}, expiring(seen, pb.FromFunction_ExpirationSpec_AFTER_WRITE, time.Hour))
		a.open()
		a.send(cart("1"), "fill")
		// A message that replays keeps the value in its row.
		a.send(cart("1"), "stuck")
		_, before, _ := a.search(dispatcher.Search{Where: containing{name: seen}}, 10)
		pass(2 * time.Hour)
		_, after, _ := a.search(dispatcher.Search{Where: containing{name: seen}}, 10)
		want(t, "matches before and after, and rows", fmt.Sprint(before, after, len(a.stored(rows.States))), "[1] [] 1")
	})
}
