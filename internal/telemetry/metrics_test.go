package telemetry

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.yaml.in/yaml/v3"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/internal/backup/archive"
	"github.com/statefun-go/statefun/internal/connector"
	"github.com/statefun-go/statefun/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func scrape(t *testing.T) string {
	t.Helper()
	cart := shard.FunctionStats{Function: "shop/cart", Calls: 6, LatencySum: 90 * time.Second, SentRemote: 4, OldestWait: time.Minute}
	cart.Latency[0], cart.Latency[1], cart.Latency[len(shard.LatencyBounds)] = 2, 3, 1
	orders := protocol.TypeName{Namespace: "shop", Name: "orders"}
	figures := Figures{
		App: "shop", Version: "v1", Partitions: 5, CertificateExpiry: time.Unix(1000, 0), OpenStreams: 3,
		Workers: []dispatcher.Worker{{Partitions: []int{0, 1}}, {Partitions: []int{4}}},
		Stats:   dispatcher.Stats{Functions: []shard.FunctionStats{cart, {Function: "odd/\"\n"}, {Function: "odd/\xff"}}},
		Connectors: []connector.Report{
			{ID: orders, Kind: "kafka-ingress", LagRecords: 7, Problem: "the broker is away"}, {ID: orders, Kind: "kafka-egress", Records: 9},
		},
	}
	figures.Backups = &archive.Report{Every: time.Hour, Newest: time.Now().Add(time.Hour), Problem: "the bucket is away"}
	figures.Stats.HistoryBytes, figures.Stats.StreamBytes = 700, 80
	response := httptest.NewRecorder()
	MetricsHandler(func() Figures { return figures }).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func TestFiguresBecomeMetrics(t *testing.T) {
	t.Parallel()
	served := scrape(t)
	for _, line := range []string{
		`statefun_info{application="shop",version="v1"} 1`,
		`statefun_unowned_partitions 2`,
		`statefun_history_bytes 700`,
		`statefun_backup_interval_seconds 3600`,
		`statefun_backup_age_seconds 0`,
		`statefun_backup_problem 1`,
		`statefun_stream_bytes 80`,
		`statefun_open_streams 3`,
		`statefun_function_sent_total{destination="remote",function="shop/cart"} 4`,
		`statefun_function_oldest_message_age_seconds{function="shop/cart"} 60`,
		`statefun_function_call_duration_seconds_bucket{function="shop/cart",le="0.0005"} 2`,
		`statefun_function_call_duration_seconds_bucket{function="shop/cart",le="60"} 5`,
		`statefun_function_call_duration_seconds_bucket{function="shop/cart",le="+Inf"} 6`,
		`statefun_function_call_duration_seconds_sum{function="shop/cart"} 90`,
		`statefun_function_messages_total{function="odd/\"\n"} 0`,
		`statefun_connector_lag_records{connector="shop/orders",kind="kafka-ingress"} 7`,
		`statefun_connector_problem{connector="shop/orders",kind="kafka-ingress"} 1`,
		`statefun_connector_problem{connector="shop/orders",kind="kafka-egress"} 0`,
		`statefun_connector_records_total{connector="shop/orders",kind="kafka-egress"} 9`,
	} {
		if !strings.Contains(served, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

func readProjectFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile("../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAlertsDashboardAndDocsNameOnlyMetricsThatAreServed(t *testing.T) {
	t.Parallel()
	served, name := scrape(t), regexp.MustCompile(`\b(statefun|process|go)_\w+`)
	for _, path := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json", "docs/monitoring.md", "docs/operations.md"} {
		names := name.FindAllString(string(readProjectFile(t, path)), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			// Other systems do not tell all about a process.
			if strings.HasPrefix(name, "process_") && runtime.GOOS != "linux" {
				continue
			}
			if !regexp.MustCompile(`(?m)^(# TYPE )?` + name + `[ {]`).MatchString(served) {
				t.Errorf("%s names %s, which is not served", path, name)
			}
		}
	}
	if !json.Valid(readProjectFile(t, "deploy/monitoring/dashboard.json")) {
		t.Error("the dashboard is not JSON")
	}
}

func TestEveryMetricAndAlertIsInTheDocs(t *testing.T) {
	t.Parallel()
	monitoring := string(readProjectFile(t, "docs/monitoring.md"))
	for _, found := range regexp.MustCompile(`# TYPE (statefun_\w+)`).FindAllStringSubmatch(scrape(t), -1) {
		if !strings.Contains(monitoring, "`"+found[1]+"`") {
			t.Errorf("docs/monitoring.md lacks %s", found[1])
		}
	}
	var alerts struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	if err := yaml.Unmarshal(readProjectFile(t, "deploy/monitoring/alerts.yaml"), &alerts); err != nil {
		t.Fatal(err)
	}
	runbook := string(readProjectFile(t, "docs/operations.md"))
	for _, rule := range alerts.Groups[0].Rules {
		if !strings.Contains(runbook, "`"+rule.Alert+"`") {
			t.Errorf("docs/operations.md lacks %s", rule.Alert)
		}
	}
}
