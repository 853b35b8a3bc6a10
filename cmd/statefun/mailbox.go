package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

func mailboxCommand(p process) *cobra.Command {
	command := &cobra.Command{
		Use:   "mailbox ADDRESS",
		Short: "Show the messages that wait for an address, and why",
		Example: `  statefun mailbox shop/cart/42
  statefun mailbox shop/cart/42 --limit 1 --json`,
		Args:              takes(1, 1),
		ValidArgsFunction: p.completeFirst(knownAddresses),
	}
	limit := command.Flags().Int("limit", 20, "show the first `N` messages, up to 1000")
	return remoteCommandWith(readToken, p, command, onAddress(func(ctx context.Context, r remote, address protocol.Address) error {
		if *limit < 1 || *limit > 1000 {
			return usageError{fmt.Errorf("--limit is %d: choose from 1 to 1000", *limit)}
		}
		mailbox, err := r.worker.Mailbox(ctx, address, *limit)
		if err != nil {
			return err
		}
		if r.json {
			return printJSON(r.stdout, mailbox)
		}
		if err := r.printCondition(mailbox); err != nil || len(mailbox.Messages) == 0 {
			return err
		}
		fmt.Fprintln(r.stdout)
		rows := newTable(r.process, "", "ID", "ORIGIN", "TYPE", "MESSAGE")
		for _, waiting := range mailbox.Messages {
			rows.add(waiting.ID, waiting.Origin, waiting.Message.Type, showStart(waiting.Message))
		}
		return rows.flush()
	}))
}

func (r remote) printCondition(mailbox client.Mailbox) error {
	rows := newTable(r.process, "")
	// Any further lines are those of the last error.
	firstLine, _, _ := strings.Cut(mailbox.WaitingFor, "\n")
	rows.add("Backlog", humanize.Comma(mailbox.Backlog))
	for _, fact := range []struct {
		holds      bool
		name, text string
	}{
		{mailbox.Backlog > 0, "Since", showTime(mailbox.Since)},
		{mailbox.WaitingFor != "", "Waiting for", firstLine},
		{len(mailbox.PausedBy) > 0, "Paused", describePauses(mailbox.PausedBy)},
		{mailbox.InFlight > 0, "In flight", counted(mailbox.InFlight, "call")},
		{mailbox.Running, "Run", "in progress"},
		{mailbox.Steps > 0, "Steps", humanize.Comma(mailbox.Steps)},
		{mailbox.Diverged, "Replay", "differs from its journal: see statefun rerun --help"},
		{mailbox.Attempts > 0, "Attempts", humanize.Comma(mailbox.Attempts)},
		{!mailbox.RetryAt.IsZero(), "Next attempt", showTime(mailbox.RetryAt)},
		{mailbox.Outage, "Outage", "the endpoint takes no calls, and no message is suspected"},
	} {
		if fact.holds {
			rows.add(fact.name, fact.text)
		}
	}
	label := "Last error"
	for line := range strings.Lines(mailbox.Error) {
		rows.add(label, strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
		label = ""
	}
	return rows.flush()
}
