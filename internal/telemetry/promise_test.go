package telemetry

import (
	"regexp"
	"testing"

	"github.com/statefun-go/statefun/internal/promise"
)

func TestMetricsOnlyGrow(t *testing.T) {
	t.Parallel()
	served, label := scrape(t), regexp.MustCompile(`[{,](\w+)="`)
	var facts []string
	for _, metric := range regexp.MustCompile(`(?m)^# TYPE (statefun_\w+) (\w+)\n(.*)`).FindAllStringSubmatch(served, -1) {
		name, kind, firstSample := metric[1], metric[2], metric[3]
		facts = append(facts, name+": "+kind)
		for _, found := range label.FindAllStringSubmatch(firstSample, -1) {
			facts = append(facts, name+": has the label "+found[1])
		}
	}
	promise.Keep(t, "testdata/metrics.txt", facts)
}
