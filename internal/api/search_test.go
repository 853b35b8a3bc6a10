package api_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func where(filter string) string { return "GET /v1/state/test/echo?where=" + url.QueryEscape(filter) }

// allPages joins the items of a list, each of whose pages has at most one.
func allPages[Item any](t *testing.T, w *workertest.Worker, line string) (items []Item) {
	t.Helper()
	for after := ""; ; {
		page := decode[struct {
			Items []Item
			Next  string
		}](t, w.Do(t, line+"&limit=1&after="+after, "").Want(200))
		if len(page.Items) > 1 {
			t.Errorf("%s: a page has %d items", line, len(page.Items))
		}
		if items, after = append(items, page.Items...), page.Next; after == "" {
			return items
		}
	}
}

func TestASearchFindsAddressesByIDAndState(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	for id, value := range map[string]string{
		"a": `"json":{"total":5}`, "a%2Fb": `"json":{"total":50}`, "ab": `"base64":"/w=="`, "b": `"json":{"total":500.5}`, "%C3%A9": `"json":[]`,
	} {
		w.Do(t, "PUT /v1/state/test/echo/"+id+"/order", `{"type":"shop/Order",`+value+"}").Want(204)
	}
	w.Do(t, "POST /v1/call/test/echo/b", "").Want(200)
	w.Do(t, "PUT /v1/state/test/echo2/a/order", `{"type":"shop/Order","json":{"total":50}}`).Want(204)
	for line, want := range map[string]string{
		"GET /v1/state/test/echo?values=false":  "[a a/b ab b é]",
		"GET /v1/state/test/echo?prefix=a":      "[a a/b ab]",
		"GET /v1/state/test/echo?prefix=a%2F":   "[a/b]",
		"GET /v1/state/test/echo?prefix=c":      "[]",
		where("order.total > 10"):               "[a/b b]",
		where("!(order.total > 10)"):            "[a]",
		where("order.total > 10") + "&prefix=a": "[a/b]",
		where(`count == 1 || id == "é"`):        "[b é]",
		where(`!("count" in values)`):           "[a a/b ab é]",
	} {
		if got := fmt.Sprint(allPages[string](t, w, line)); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
	w.Do(t, where("count == 1")+"&values=true", "").Want(200,
		`[{"id":"b","values":{"count":{"type":"io.statefun.types/long","value":1},"order":{"type":"shop/Order","json":{"total":500.5}}}}]`)
}

func TestASearchSaysWhatIsWrongWithIt(t *testing.T) {
	t.Parallel()
	w := workertest.Start(t)
	w.Do(t, "PUT /v1/state/test/echo/long/list1", `{"type":"t/T","json":[1`+strings.Repeat(",1", 999)+"]}").Want(204)
	for line, want := range map[string]string{
		where("count > 0 &&\n  count = 1"): `"line":2,"column":9`,
		where(""):                          `"line":1,"column":1`,
		where("\xff"):                      "the filter is wrong",
		where(strings.Repeat("a", 4097)):   "over the limit of 4096",
		where("a.all(x, a.all(y, a.all(z, x == y + z)))"): "the filter is too costly: nest fewer",
		where("list1.all(x, list1.all(y, x == y))"):       `too costly for the id \"long\"`,
		"GET /v1/state/test/echo?values=1":                "values=true",
		"GET /v1/state/test/echo?prefix=%FF":              "UTF-8",
		"GET /v1/state/test/echo?where=true&after=%21":    "cursor",
		"GET /v1/state/test/echo/long?where=true":         "unknown",
	} {
		w.Do(t, line, "").Want(400, want)
	}
}
