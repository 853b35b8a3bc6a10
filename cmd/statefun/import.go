package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/statefun-go/statefun/internal/backup"
	"github.com/statefun-go/statefun/internal/storage"
)

func importCommand(p process) *cobra.Command {
	command := &cobra.Command{
		Use:   "import FILE",
		Short: "Make a new store from state and timers in JSON Lines",
		Long: `Make a new store from JSON Lines, a state value or a timer a line, in any order:

  {"function": "shop/cart", "id": "ada", "state": "visits", "type": "io.statefun.types/int", "value": 3}
  {"function": "shop/cart", "id": "ada", "due": "2030-01-31T12:00:00Z", "type": "shop/Remind", "json": {}}

The store must be empty. One bad line refuses all. - is standard input. docs/backup.md lists every field.`,
		Example: `  statefun import state.jsonl --data-dir statefun-data`,
	}
	fillCommand(p, command, "16", func(ctx context.Context, lines io.Reader, target storage.Config, options backup.Options) (string, error) {
		summary, err := backup.Import(ctx, lines, target, options)
		return fmt.Sprintf("Imported %s %s.\n", describeLines(summary), describeStore(target, summary)), err
	})
	return command
}

func describeLines(summary backup.Summary) string {
	return fmt.Sprintf("%s and %s", counted(summary.Values, "state value"), counted(summary.Timers, "timer"))
}
