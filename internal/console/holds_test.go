package console_test

import (
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/backup"
	"github.com/statefun-go/statefun/internal/storage"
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
