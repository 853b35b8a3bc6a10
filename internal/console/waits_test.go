package console_test

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/internal/backup"
	"github.com/statefun-go/statefun/internal/storage"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestWaitsInBrowser(t *testing.T) {
	t.Parallel()
	const letter = `{"function":"wait/order","id":"late","deadLetter":"nobody took it","signal":"<b>paid","type":"a/T","json":1}`
	app := workertest.Prepare(t).WithWaits(t)
	target := storage.Config{DataDir: app.Config.DataDir, App: app.Config.App, Partitions: app.Config.Partitions, Logger: slog.New(slog.DiscardHandler)}
	if _, err := backup.Import(t.Context(), strings.NewReader(letter), target, backup.Options{}); err != nil {
		t.Fatal(err)
	}
	play(t, "waits", app.Start(t).URL, http.NotFoundHandler())
}
