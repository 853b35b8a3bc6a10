package console_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/statefun-go/statefun/e2e/harness"
	"github.com/statefun-go/statefun/internal/backup"
	"github.com/statefun-go/statefun/internal/connector/kafka/kafkatest"
	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/storage"
	"github.com/statefun-go/statefun/sdk/client"
)

const asLong = "Statefun-Type: io.statefun.types/long"

func TestRestoredHoldInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareBank(t)
	original := app.Start(t)
	original.Do(t, "POST /v1/send/bank/account/ada", "5", asLong, "Content-Type: text/plain").Want(202)
	original.Await(t, "/v1/state/bank/account/ada", "balance")
	original.Do(t, "POST /v1/pause/bank/account/ada", "").Want(204)
	original.Do(t, "POST /v1/send/bank/account/ada", "7", asLong, "Content-Type: text/plain").Want(202)
	savepoint := original.Do(t, "GET /v1/savepoint", "").Want(200).Body

	app.Config.DataDir = filepath.Join(t.TempDir(), "copy")
	target := storage.Config{DataDir: app.Config.DataDir, App: app.Config.App, MemoryBudget: app.Config.MemoryBudget, Logger: slog.New(slog.DiscardHandler)}
	if _, err := backup.Restore(t.Context(), strings.NewReader(savepoint), target, backup.Options{}); err != nil {
		t.Fatal(err)
	}
	play(t, "restored", app.Start(t).URL, controls)
}

func TestHeldBackupsInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareBank(t)
	app.Config.BackupTo = t.TempDir()
	if err := os.WriteFile(filepath.Join(app.Config.BackupTo, app.Config.App+"-20010101T000000.000Z-00000000.savepoint"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	play(t, "backups", app.Start(t).URL, controls)
}

func TestConnectorTroubleInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareBank(t)
	cluster := kafkatest.StartFake(t, kfake.SeedTopics(1, "orders"))
	cluster.Produce(&kgo.Record{Topic: "orders"}, &kgo.Record{Topic: "orders", Key: []byte("ada"), Value: []byte("misspelt")})
	if err := cluster.Fake.DeleteRecords("orders", 0, 1); err != nil {
		t.Fatal(err)
	}
	app.Config.Modules = append(app.Config.Modules, harness.Module(t, fmt.Sprintf(`kind: io.statefun.kafka.v1/ingress
spec:
  id: bank/in
  address: %[1]s
  consumerGroupId: bank
  startupPosition: {type: specific-offsets, offsets: [orders/0: 0]}
  topics: [{topic: orders, valueType: bank/Topic, targets: [bank/receipt]}]
---
kind: io.statefun.kafka.v1/egress
spec: {id: bank/out, address: "%[1]s"}
`, cluster.Address)))
	play(t, "connectors", app.Start(t).URL, controls)
}

func TestPartitionHoldsInBrowser(t *testing.T) {
	t.Parallel()
	app, controls := prepareBank(t)
	redis := redistest.Start(t)
	worker := startProcess(t, app, "--redis", redis.URL(), "--materialize-interval", "100ms")
	for id := range 64 {
		worker.Send("bank/account", fmt.Sprint(id), harness.Builtin("long", "1"))
	}
	harness.Eventually(t, func() error {
		status := harness.Decode[client.Status](t, worker.Expect(200, harness.Get("/v1/status")).Body)
		if status.Backlog > 0 || status.ChangelogBytes > 0 {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	// A worker on a new disk has nothing to heal with.
	worker.Stop()
	worker.DeleteDataDir()
	worker.Start()
	const lost = 12
	for partition := range lost {
		redis.Do("DEL", fmt.Sprintf("statefun:{statefun:%d}:rows", partition))
	}
	harness.Eventually(t, func() error {
		if holds := harness.Decode[struct{ Items []any }](t, worker.Expect(200, harness.Get("/v1/holds")).Body).Items; len(holds) != lost {
			return fmt.Errorf("the holds are %v", holds)
		}
		return nil
	})
	play(t, "partitions", worker.URL, controls)
}
