package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/statefun-go/statefun/protocol"
)

func stateCommand(p process) *cobra.Command {
	command := &cobra.Command{
		Use:   "state NAMESPACE/NAME[/ID]",
		Short: "Show or edit an address's state, or list a function's addresses",
		Long: `Show the state of an address. Given a function alone, list the addresses for which it has state.

Each part is percent-encoded. With a slash at the end, the id is the empty one.`,
		Example: `  statefun state example/greeter/ada
  statefun state example/greeter --limit 20
  statefun state set example/greeter/ada visits 7`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("state takes one address or function, such as example/greeter/ada")
			}
			return nil
		},
		ValidArgsFunction: p.completeFirst(knownTargets),
	}
	command.AddCommand(setValueCommand(p), deleteValueCommand(p))
	limit := limitFlag(command)
	return remoteCommandWith(readToken, p, command, func(ctx context.Context, r remote, args []string) error {
		if namesFunction(args[0]) {
			return r.printIDs(ctx, args[0], *limit)
		}
		return r.printState(ctx, args[0])
	})
}

func (r remote) printState(ctx context.Context, path string) error {
	address, err := parseAddress(path)
	if err != nil {
		return err
	}
	state, err := r.worker.TaggedState(ctx, address)
	if err != nil {
		return err
	}
	if r.json {
		return printJSON(r.stdout, state)
	}
	if len(state.Values) == 0 {
		fmt.Fprintln(r.stderr, "No state.", r.explainMiss(ctx, address.Type))
	}
	rows := newTable(r.process, "", "NAME", "TYPE", "VALUE")
	for _, name := range slices.Sorted(maps.Keys(state.Values)) {
		rows.add(name, state.Values[name].Type, showValue(state.Values[name]))
	}
	return rows.flush()
}

func (r remote) printIDs(ctx context.Context, path string, limit uint) error {
	function, err := parseFunction(path)
	if err != nil {
		return err
	}
	ids := take(r.worker.IDs(ctx, function), limit)
	if r.json {
		return printJSONList(r.stdout, ids)
	}
	found := false
	for id, err := range ids {
		if found = true; err != nil {
			return err
		}
		if _, err := fmt.Fprintln(r.stdout, protocol.Address{Type: function, ID: id}.Path()); err != nil {
			return err
		}
	}
	switch {
	case found:
	case r.isUnserved(ctx, function):
		fmt.Fprintln(r.stderr, unserved(function))
	default:
		fmt.Fprintf(r.stderr, "No id of %s has state.\n", function.Path())
	}
	return nil
}
