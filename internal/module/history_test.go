package module

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/routes"
)

func TestHistory(t *testing.T) {
	for fields, want := range map[string]routes.History{
		"":                                  {Keep: 24 * time.Hour},
		"  history: {all: true}":            {Keep: 24 * time.Hour, All: true},
		"  history: {keep: 3d, all: false}": {Keep: 72 * time.Hour},
		"  history:\n    keep: 0":           {},
	} {
		equal(t, mustLoad(t, minimal+fields).Endpoints[0].Limits.History, want)
	}
}

func TestAllWithNoHistoryGetsAWarning(t *testing.T) {
	if got := fmt.Sprint(mustLoad(t, minimal+"  history: {keep: 0, all: true}").Warnings); !strings.Contains(got, "no effect while keep is 0") {
		t.Errorf("the warnings are %s", got)
	}
}
