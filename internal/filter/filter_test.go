package filter

import (
	"errors"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/protocol"
)

type state map[string]protocol.Value

func object(text string) protocol.Value { return protocol.Value{Type: "t/T", Data: []byte(text)} }

func listOf(items int) protocol.Value { return object("[1" + strings.Repeat(",1", items-1) + "]") }

// match gives a filter only the values that it asks for, as a search does.
func match(f *Filter, id string, s state) (bool, error) {
	var values []dispatcher.NamedValue
	names, all := f.Names()
	for name, value := range s {
		if all || slices.Contains(names, name) {
			values = append(values, dispatcher.NamedValue{Name: name, Type: value.Type, Data: value.Data})
		}
	}
	return f.Match(id, values)
}

func compile(t *testing.T, expression string) *Filter {
	t.Helper()
	f, err := Compile(expression)
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	return f
}

// shop has addresses by their ids.
var shop = map[string]state{
	"open": {
		"balance": protocol.LongValue(-5), "email": protocol.StringValue("ada@example.org"), "last-seen": protocol.IntValue(6),
		"order": object(`{"status": "open", "total": 100, "items": [{"sku": "tea"}, {"sku": "socks"}], "placed": "2025-12-31T23:59:59Z"}`),
	},
	"paid": {
		"balance": protocol.DoubleValue(0), "email": protocol.StringValue("bob@exampleXorg"), "last-seen": protocol.IntValue(5),
		"order": object(`{"status": "paid", "total": 99.5, "items": [{"sku": "tea"}], "placed": "2026-01-01T00:00:00Z", "paid": false}`),
	},
	"binary":   {"balance": object("\xff-1"), "order": object(`{"status": "open"`)},
	"odd-test": {"email": protocol.LongValue(1), "order": protocol.StringValue(`{"status": "open", "total": 100}`)},
}

func found(t *testing.T, expression string) string {
	t.Helper()
	f := compile(t, expression)
	return strings.Join(slices.DeleteFunc(slices.Sorted(maps.Keys(shop)), func(id string) bool {
		matches, err := match(f, id, shop[id])
		if err != nil {
			t.Errorf("%s on %s: %v", expression, id, err)
		}
		return !matches
	}), " ")
}

var documented = map[string]string{
	`balance < 0`: "open",
	`order.status in ["open", "paid"] && order.total > 99.5`:         "open",
	`order.items.exists(item, item.sku == "socks")`:                  "open",
	`id.endsWith("-test") || email.matches("@example\\.(com|org)$")`: "odd-test open",
	`timestamp(order.placed) < timestamp("2026-01-01T00:00:00Z")`:    "open",
	`!has(order.paid)`:        "open",
	`values["last-seen"] > 5`: "open",
	`!("balance" in values)`:  "odd-test",
}

func TestEveryFilterInTheManualFindsWhatItSays(t *testing.T) {
	manual, err := os.ReadFile("../../docs/search.md")
	if err != nil {
		t.Fatal(err)
	}
	_, filters, _ := strings.Cut(string(manual), "| Filter |")
	rows := regexp.MustCompile("(?m)^\\| `(.*?)` \\| ").FindAllStringSubmatch(filters, -1)
	if len(rows) != len(documented) {
		t.Errorf("the manual has %d filters, and this test %d", len(rows), len(documented))
	}
	for _, row := range rows {
		expression := strings.ReplaceAll(row[1], `\|`, "|")
		if got, want := found(t, expression), documented[expression]; got != want || want == "" {
			t.Errorf("%s finds %q, want %q", expression, got, want)
		}
	}
}

func TestAConditionOnWhatCannotBeReadHasNoResult(t *testing.T) {
	for expression, want := range map[string]string{
		`balance < 0 || order.status == "open"`: "open",
		`!(balance < 0)`:                        "paid",
		`balance != 0`:                          "open",
		`values["balance"] != 0`:                "open",
		`balance == null`:                       "",
		`missing > 0 || id == "paid"`:           "paid",
		`!(email > 0)`:                          "",
		`email != 1`:                            "open paid",
		`order.status != "paid"`:                "open",
		`balance`:                               "",
	} {
		if got := found(t, expression); got != want {
			t.Errorf("%s finds %q, want %q", expression, got, want)
		}
	}
}

func TestValuesAreWhatTheirTypesSay(t *testing.T) {
	values := state{
		"yes": protocol.BoolValue(true), "small": protocol.FloatValue(0.1), "big": protocol.LongValue(1<<53 + 1), "type": protocol.StringValue("é"),
		"o": object(`{"whole": 5, "half": 5.5, "big": 9007199254740993, "none": null, "list": [1, 2]}`),
	}
	for _, expression := range []string{
		`yes`, `small == 0.1`, `big == 9007199254740993 && big != 9007199254740992`, `o.big == big`, `o.none == null`, `values["type"] + "!" == "é!"`,
		`o.whole * 2 == 10 && o.half * 2 == 11`, `o.whole + 0.5 == o.half`, `o.half - 5 == 0.5`, `o.whole / 2 == 2.5`, `o.whole % 2 == 1`,
		`o.list.map(n, n * 2) + [5] == [2, 4, 5]`, `o.list.filter(n, n > 1).size() == 1`, `type(o.list) == list`,
		`timestamp("2026-01-01T00:00:00Z") + duration("1h") > timestamp("2026-01-01T00:30:00Z")`,
	} {
		if matches, err := match(compile(t, expression), "a", values); !matches || err != nil {
			t.Errorf("%s: got %v, %v", expression, matches, err)
		}
	}
}

func TestAMistakeHasItsPlace(t *testing.T) {
	for expression, want := range map[string]SyntaxError{
		``:                       {1, 1, "mismatched input"},
		`balance <`:              {1, 10, "mismatched input"},
		`balance = 0`:            {1, 9, "token recognition error"},
		"a > 0 &&\n  \"é\" == ?": {2, 10, ""},
		`id > 5`:                 {1, 4, "no matching overload"},
		`a.lower() == "x"`:       {1, 8, "undeclared reference to 'lower'"},
		`id`:                     {1, 1, "not true or false"},
		`id.matches("(")`:        {1, 1, "missing closing )"},
	} {
		_, err := Compile(expression)
		got, placed := errors.AsType[*SyntaxError](err)
		if !placed || got.Line != want.Line || got.Column != want.Column || !strings.Contains(got.Reason, want.Reason) {
			t.Errorf("%q: got %v, want %+v", expression, err, want)
		}
	}
}

func TestACostlyFormIsRefused(t *testing.T) {
	for expression, want := range map[string]string{
		`id == "` + strings.Repeat("é", maxLength-7) + `"`: "over the limit of 4096",
		`a.matches(b)`:                                                              "a pattern must be a text in quotes",
		`a.matches("x{1000}y{1000}")`:                                               "a pattern is too large",
		`a.all(x, a.all(y, a.all(z, x + y + z > 0)))`:                               "too costly",
		`["text"]` + strings.Repeat(`.map(a, a + a)`, 40) + ` == []`:                "too costly",
		`[[]]` + strings.Repeat(`.map(a, [a, a])`, 40) + `.all(a, a == a)`:          "too costly",
		`[x == 1]` + strings.Repeat(`.map(a, {1: a, 2: a})`, 40) + ` == x`:          "too costly",
		strings.Repeat(`[[a, a]].all(a, `, 20) + `a == a` + strings.Repeat(`)`, 20): "too costly",
	} {
		if _, err := Compile(expression); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", expression, err, want)
		}
	}
	compile(t, `id == "`+strings.Repeat("é", maxLength-8)+`"`)
	compile(t, `a in [1`+strings.Repeat(",1", 2000)+`]`)
}

func TestAFilterStopsAtAnAddressOnWhichItIsCostly(t *testing.T) {
	long := protocol.StringValue(strings.Repeat("x", 1<<20))
	for expression, c := range map[string]struct{ cheap, costly protocol.Value }{
		`a.all(x, a.all(y, x == y))`:                   {listOf(100), listOf(1000)},
		`a` + strings.Repeat(" + a", 20) + ` != ""`:    {protocol.StringValue("x"), long},
		`[1, 2, 3, 4, 5, 6].all(n, a + a + a != "")`:   {protocol.StringValue("x"), long},
		`matches(a, "x|[a-z]{900}[0-9]")`:              {protocol.StringValue("x"), protocol.StringValue(strings.Repeat("y", 30<<10))},
		`a.matches("^(x|xx|xxx|xxxx|xxxxx|xxxxxx)*$")`: {protocol.StringValue("x"), long},
	} {
		f := compile(t, expression)
		if matches, err := match(f, "small", state{"a": c.cheap}); !matches || err != nil {
			t.Errorf("%s on a small value: got %v, %v", expression, matches, err)
		}
		if _, err := match(f, "large", state{"a": c.costly}); err == nil || !strings.Contains(err.Error(), `too costly for the id "large"`) {
			t.Errorf("%s on a large value: got %v", expression, err)
		}
	}
}

func TestALoopEndsWhenItsTimeIsUp(t *testing.T) {
	defer func(usual time.Duration) { maxTime = usual }(maxTime)
	maxTime = 0
	if _, err := match(compile(t, `a.all(x, a == a)`), "slow", state{"a": listOf(100)}); err == nil || !strings.Contains(err.Error(), "too costly") {
		t.Errorf("got %v", err)
	}
}

func FuzzFilter(f *testing.F) {
	for expression := range documented {
		f.Add(expression, shop["open"]["order"].Data)
	}
	f.Add(`order.map(a, a / 0 + a * 1e308).exists(a, a > .order[0])`, []byte(`[1, -0, 1e999, "x", null]`))
	f.Fuzz(func(t *testing.T, expression string, order []byte) {
		compiled, err := Compile(expression)
		if mistake, placed := errors.AsType[*SyntaxError](err); placed && (mistake.Line < 1 || mistake.Line > strings.Count(expression, "\n")+1 || mistake.Column < 1) {
			t.Fatalf("the mistake is outside the filter: %v", err)
		}
		if err != nil {
			return
		}
		values := maps.Clone(shop["open"])
		values["order"] = object(string(order))
		if matches, err := match(compiled, "open", values); err != nil && (matches || !strings.Contains(err.Error(), "too costly")) {
			t.Fatalf("got %v, %v", matches, err)
		}
	})
}
