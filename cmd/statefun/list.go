package main

import (
	"bufio"
	"fmt"
	"io"
	"iter"

	"github.com/spf13/cobra"
)

func limitFlag(command *cobra.Command) *uint {
	return command.Flags().Uint("limit", 0, "list at most `N` (default all)")
}

// take ends a list after limit items, unless that is zero.
func take[T any](items iter.Seq2[T, error], limit uint) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var count uint
		for item, err := range items {
			if count++; !yield(item, err) || count == limit {
				return
			}
		}
	}
}

func countUpTo[T any](items iter.Seq2[T, error], limit uint) (count int, _ error) {
	for _, err := range take(items, limit) {
		if count++; err != nil {
			return 0, err
		}
	}
	return count, nil
}

// printList prints a row for each item, or under --json the items themselves.
func printList[T any](r remote, items iter.Seq2[T, error], rows *table, cells func(T) []string) error {
	if r.json {
		return printJSONList(r.stdout, items)
	}
	for item, err := range items {
		if err != nil {
			return err
		}
		rows.add(cells(item)...)
	}
	return rows.flush()
}

// printJSONList writes {"items": [...]} as the items arrive, since there may be more than fit in memory.
func printJSONList[T any](w io.Writer, items iter.Seq2[T, error]) error {
	out := bufio.NewWriter(w)
	fmt.Fprint(out, `{"items":[`)
	separator := ""
	for item, err := range items {
		if err != nil {
			return err
		}
		encoded, err := encodeJSON(item)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprint(out, separator, encoded); err != nil {
			return err
		}
		separator = ","
	}
	fmt.Fprintln(out, "]}")
	return out.Flush()
}
