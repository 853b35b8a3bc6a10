package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/statefun-go/statefun/internal/backup"
	"github.com/statefun-go/statefun/internal/storage"
	"github.com/statefun-go/statefun/internal/worker"
)

func importCommand(p process) *cobra.Command {
	command := &cobra.Command{
		Use:   "import FILE",
		Short: "Make a new store from state and messages in JSON Lines",
		Long: `Make a new store from JSON Lines, a state value, a timer or a waiting message a line:

  {"function": "shop/cart", "id": "ada", "state": "visits", "type": "io.statefun.types/int", "value": 3}
  {"function": "shop/cart", "id": "ada", "due": "2030-01-31T12:00:00Z", "type": "shop/Remind", "json": {}}
  {"function": "shop/cart", "id": "ada", "waiting": true, "type": "shop/Add", "json": {"item": "tea"}}

The store must be empty. One bad line refuses all. FILE may be s3://BUCKET/KEY, and - is standard input.
docs/backup.md lists every field.

Function names are checked against the module, if there is one. Functions that are running are asked which
state they declare, by a request with no message, and state names and types are checked against that.`,
		Example: `  statefun import state.jsonl --module module.yaml --data-dir statefun-data`,
	}
	var modules []string
	var unchecked bool
	flags := command.Flags()
	flags.StringArrayVar(&modules, "module", worker.DefaultConfig().Modules, "check names against the module file or folder at `PATH`; repeatable")
	fillCommand(p, command, "16", p.readInput, func(ctx context.Context, lines io.Reader, target storage.Config, options backup.Options) (string, error) {
		_, err := os.Stat(modules[0])
		noModule := !flags.Changed("module") && errors.Is(err, fs.ErrNotExist)
		if !unchecked && !noModule {
			routes, done, err := worker.Routes(modules, p.lookupEnv)
			if err != nil {
				return "", fmt.Errorf("%w\nThe module is needed only to check names: --unchecked imports without it", err)
			}
			defer done()
			options.Routes = routes
		}
		summary, err := backup.Import(ctx, lines, target, options)
		if errors.As(err, new(backup.NameError)) {
			return "", fmt.Errorf("%w. If the name is right, import with --unchecked", err)
		}
		return describeImport(target, summary, noModule && !unchecked), err
	})
	flags.BoolVar(&unchecked, "unchecked", false, "take function and state names as they are")
	return command
}

// kindNames is by [backup.Kind].
var kindNames = [...]string{"state value", "timer", "waiting message", "dead letter"}

func describeImport(target storage.Config, summary backup.Summary, noModule bool) string {
	var report strings.Builder
	fmt.Fprintf(&report, "Imported %s %s.\n", describeLines(summary), describeStore(target, summary))
	counts := newTable(process{stdout: &report}, "", "FUNCTION", "LINES", "KIND", "NAME")
	summary.Counts.EachGroup(func(group backup.Group, lines int64) {
		counts.add(group.Function.String(), humanize.Comma(lines), kindNames[group.Kind], cmp.Or(group.Name, none))
	})
	_ = counts.flush() // A builder takes every write.
	if others := summary.Counts.Ungrouped; others > 0 {
		fmt.Fprintf(&report, "%s had yet other names.\n", counted(others, "line"))
	}
	if noModule {
		report.WriteString("There is no module here, so no name was checked: read the counts, or import again with --module.\n")
	}
	for _, cause := range summary.Unchecked {
		fmt.Fprintf(&report, "State names were not checked for %s\n", printable(cause))
	}
	return report.String()
}

// describeLines names waiting messages and dead letters only if there are any.
func describeLines(summary backup.Summary) string {
	var parts []string
	for kind, lines := range summary.Counts.Lines {
		if lines > 0 || backup.Kind(kind) <= backup.Timer {
			parts = append(parts, counted(lines, kindNames[kind]))
		}
	}
	last := len(parts) - 1
	return strings.Join(parts[:last], ", ") + " and " + parts[last]
}
