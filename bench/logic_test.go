package main

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestMessageRoundTrip(t *testing.T) {
	sent := message{kind: hop, keys: 10_000, total: 1 << 40, sent: math.MaxUint32}
	if got, err := parseMessage(sent.bytes()); err != nil || got != sent || len(sent.bytes()) != 20 {
		t.Errorf("got %+v, %v from %d bytes", got, err, len(sent.bytes()))
	}
	if _, err := parseMessage(sent.bytes()[1:]); err == nil {
		t.Error("a short message was accepted")
	}
}

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	for _, unit := range []time.Duration{time.Nanosecond, time.Microsecond, time.Second} {
		var h histogram
		for i := range 1000 {
			h.record(time.Duration(i+1) * unit)
		}
		for _, q := range []float64{0.01, 0.5, 0.99, 1} {
			if got, want := float64(h.quantile(q)), q*1000*float64(unit); math.Abs(got-want) > want/100 {
				t.Errorf("quantile(%v) = %v ns, want %v", q, got, want)
			}
		}
		if h.reset(); h.quantile(0.5) != 0 {
			t.Errorf("the median of nothing is %v", h.quantile(0.5))
		}
	}
}

func TestARepeatedOrMissingRecordFailsTheCircuit(t *testing.T) {
	for name, numbers := range map[string][]uint64{"repeated": {0, 1, 1}, "missing": {0, 1, 3}} {
		c := &circuit{window: make(chan struct{}, 1)}
		for i, number := range numbers {
			c.window <- struct{}{}
			err := c.receive(&kgo.Record{Key: []byte("7"), Value: message{total: number}.bytes()})
			if last := i == len(numbers)-1; (err != nil) != last {
				t.Errorf("%s: record %d: error = %v", name, i, err)
			}
		}
	}
}

func TestReport(t *testing.T) {
	var r results
	// Each run is divided by its own yardstick: the ratio of the medians would be 2.
	for _, pair := range [][2]float64{{1000, 1000}, {2000, 4000}, {3000, 1000}} {
		r.Runs = append(r.Runs, run{"wide", embedded, 2, pair[1], speed{Rate: pair[0]}})
	}
	for _, seconds := range []float64{0.1, 0.2} {
		r.Figures = append(r.Figures, figure{"Start", "empty", embedded, "s", seconds, 0.3})
	}
	r.Soak = []series{{embedded, "Sawtooth", []float64{1, 5, 2, 9, 9, 3}}, {embedded, "Leak", []float64{5, 6, 7, 8, 9, 10}}}
	r.Runs = append(r.Runs, run{"wide", apacheName, 0, 1000, speed{Rate: 500}}, run{"calls", restateName, 0, 1000, speed{Rate: 100}})
	var printed strings.Builder
	r.print(&printed)
	page, targets, _ := strings.Cut(printed.String(), "Targets:")
	for part, lines := range map[string][]string{
		page: {
			"| A second | embedded | apache | restate |\n|---|---|---|---|\n| wide | 2,000 | 500 |  |\n| calls |  |  | 100 |\n",
			"| wide | embedded | 3 | 2,000 | 1,000 | 1.00 | 0.500 to 3.00 | 0 |",
			"| empty | embedded | 0.150 |\n",
			"| Sawtooth | embedded | 5.00 | 9.00 | 9.00 | yes |",
			"| Leak | embedded | 6.00 | 8.00 | 10.0 | **no** |",
		},
		targets: {
			"| wide | embedded | Times the yardstick | 1.00 | at least 2 | **missed** |\n| empty | embedded | s | 0.150 | at most 0.3 | met |\n\n",
		},
	} {
		for _, want := range lines {
			if !strings.Contains(part, want) {
				t.Errorf("no %q in:\n%s", want, part)
			}
		}
	}
	if strings.Contains(page, "met") || strings.Contains(page, "missed") {
		t.Errorf("the tables for the page have a verdict:\n%s", page)
	}
}

func TestOurBackEndsAreSetAgainstRestate(t *testing.T) {
	var r results
	for system, rate := range map[string]float64{embedded: 1200, onRedis: 900, restateName: 100} {
		r.Runs = append(r.Runs, run{"stepping", system, 0, 1000, speed{Rate: rate}})
	}
	r.Runs = append(r.Runs, run{"awaiting", embedded, 0, 1000, speed{Rate: 500}})
	var printed strings.Builder
	r.print(&printed)
	for _, want := range []string{
		"| stepping | embedded | 12.0 |\n",
		"| stepping | embedded | Times Restate's rate | 12.0 | at least 10 | met |",
		"| stepping | redis | Times Restate's rate | 9.00 | at least 10 | **missed** |",
	} {
		if !strings.Contains(printed.String(), want) {
			t.Errorf("no %q in:\n%s", want, &printed)
		}
	}
	if leads := leadsOverRestate(r.Runs); len(leads) != 2 {
		t.Errorf("leads = %v, want none for a workload that Restate did not run", leads)
	}
}

func TestCasesAreComparedOnTheSameBackEnd(t *testing.T) {
	var b bench
	cell := func(row, system, name string, value float64) figure {
		return figure{Case: row, System: system, Name: name, Value: value}
	}
	// The first case has failed on the embedded back end.
	few := []figure{cell("few", onRedis, "MiB", 7), cell("few", onRedis, "µs", 10)}
	many := []figure{cell("many", embedded, "µs", 5), cell("many", onRedis, "MiB", 9), cell("many", onRedis, "µs", 30)}
	b.compare("CPU", "µs", few, many, onBoth(1.5))
	const row = "CPU: few; many"
	want := []figure{{growthTable, row, onRedis, "First", 10, 0}, {growthTable, row, onRedis, "Second", 30, 0}, {growthTable, row, onRedis, "Times", 3, 1.5}}
	if !slices.Equal(b.results.Figures, want) {
		t.Errorf("figures = %v, want %v", b.results.Figures, want)
	}
}

func TestShareUnder(t *testing.T) {
	// A location has several lines where calls were inlined.
	at := func(names ...string) *profile.Location {
		location := new(profile.Location)
		for _, name := range names {
			location.Line = append(location.Line, profile.Line{Function: &profile.Function{Name: name}})
		}
		return location
	}
	p := &profile.Profile{Sample: []*profile.Sample{
		{Value: []int64{2}, Location: []*profile.Location{at("leaf"), at("inlined", "x.Step"), at("x.Step"), at("main")}},
		{Value: []int64{1}, Location: []*profile.Location{at("inlined", "x.Step")}},
		{Value: []int64{9}, Location: []*profile.Location{at("x.Stepper"), at("main")}},
	}}
	if share, err := shareUnder(p, ".Step"); share != 0.25 || err != nil {
		t.Errorf("share = %v, %v, want 0.25", share, err)
	}
	if _, err := shareUnder(p, ".Renamed"); err == nil {
		t.Error("a function that is in no sample was given a share")
	}
}

func TestApacheOutcomeWaitsForEveryMessageOfItsKind(t *testing.T) {
	records := make(chan string, 4)
	for _, record := range []string{"", `{"Kind": 5, "Messages": 3}`, `{"Kind": 2, "Messages": 2}`, `{"Kind": 2, "Messages": 3, "Total": 40}`} {
		records <- record
	}
	close(records)
	job := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, <-records) }))
	defer job.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	a := &apache{trial: &trial{transport: newTransport()}, url: job.URL}
	if total, err := totalOf(ctx, a, hopping(3, 10)); total != 40 || err != nil {
		t.Errorf("total = %d, %v, want 40", total, err)
	}
}

func TestPlan(t *testing.T) {
	for selected, want := range map[string]string{
		"soak,hot,calls": "calls hot calls hot calls hot soak",
		"workers,keyed":  "workers keyed",
		"costs,keys":     "keys start workers partitions idle lock keyed savepoint retries",
	} {
		o, err := parseOptions([]string{"-run", selected}, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		var names []string
		for _, m := range o.plan() {
			names = append(names, m.name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("plan of %s = %q, want %q", selected, got, want)
		}
	}
}

func TestLossesAreAgainstNoHistory(t *testing.T) {
	var got []float64
	for _, loss := range lossesOf("calls", embedded, map[string]float64{noHistory: 800, defaultHistory: 900, fullHistory: 600}) {
		got = append(got, loss.Value, loss.AtMost)
	}
	if want := []float64{-12.5, 3, 25, 30}; !slices.Equal(got, want) {
		t.Errorf("losses and targets = %v, want %v", got, want)
	}
	if losses := lossesOf("calls", embedded, map[string]float64{fullHistory: 600}); losses != nil {
		t.Errorf("losses = %v, with nothing to compare against", losses)
	}
}

func TestHelpNamesEveryMeasurement(t *testing.T) {
	for _, name := range selectable() {
		if !strings.Contains(help, "  "+name+"  ") {
			t.Errorf("the help has no line for %s", name)
		}
	}
}

func TestOverloadFailsAtEachLimit(t *testing.T) {
	for want, c := range map[string]struct {
		peak     float64
		slowest  time.Duration
		failures []error
	}{
		"":             {749, 999 * time.Millisecond, nil},
		"750 MiB":      {750, time.Millisecond, nil},
		"took 1s":      {100, time.Second, nil},
		"calls failed": {100, time.Millisecond, []error{io.EOF}},
	} {
		o := &overload{stage: &stage{}, calls: []time.Duration{time.Millisecond, c.slowest, time.Millisecond}, failures: c.failures}
		if err := o.judge(c.peak); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for args, want := range map[string]string{
		"-run wid":             "choose among workloads, calls, stepping",
		"-backends disk":       "choose among embedded, redis",
		"-backends=":           "nothing to measure",
		"wide":                 "select measurements with -run",
		"-duration 0s":         "must be positive",
		"-history some":        "off, default or all",
		"-size NaN":            "-size must be",
		"-worker-env GOGC":     "NAME=VALUE",
		"-binary a -profile b": "leave out -binary",
	} {
		if _, err := parseOptions(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", args, err, want)
		}
	}
}

func TestCheckIsolation(t *testing.T) {
	loopback := []net.Interface{{Name: "lo", Flags: net.FlagLoopback}}
	if err := checkIsolation(loopback, loopbackResolver); err != nil {
		t.Error(err)
	}
	if checkIsolation(append(loopback, net.Interface{Name: "eth0"}), loopbackResolver) == nil {
		t.Error("a second interface was accepted")
	}
	for _, resolver := range []string{"", "nameserver 127.0.0.53\n", loopbackResolver + "nameserver 192.0.2.1\n"} {
		if checkIsolation(loopback, resolver) == nil {
			t.Errorf("the resolver %q was accepted", resolver)
		}
	}
}

func TestReadingProc(t *testing.T) {
	group, cpu, alive := parseStat("7 (a (b) c) S 1 42 42 0 -1 4194304 9 0 0 0 150 50 0 0 20 0 1")
	if group != 42 || cpu != 2*time.Second || !alive {
		t.Errorf("got group %d, CPU time %v, alive %v", group, cpu, alive)
	}
	const mounts = "/dev/a / ext4 rw 0 0\nnone /tmp tmpfs rw 0 0\n"
	if got := fileSystemOf("/tmp/x", mounts) + " " + fileSystemOf("/tmpx", mounts); got != "tmpfs ext4" {
		t.Errorf("file systems = %s", got)
	}
}
