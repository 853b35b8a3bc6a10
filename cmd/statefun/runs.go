package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

func runsCommand(p process) *cobra.Command {
	return remoteCommandWith(readToken, p, &cobra.Command{
		Use:   "runs ADDRESS",
		Short: "Show an agent's current run, task by task",
		Long:  "Show an agent's current run, task by task. A task is finished while its result waits for earlier tasks to commit.",
		Example: `  statefun runs shop/review/42
  statefun runs shop/review/42 --json`,
		Args:              takes(1, 1),
		ValidArgsFunction: p.completeFirst(knownAddresses),
	}, onAddress(func(ctx context.Context, r remote, agent protocol.Address) error {
		run, err := r.worker.Run(ctx, agent)
		if err != nil {
			return err
		}
		if r.json {
			return printJSON(r.stdout, run)
		}
		fmt.Fprintf(r.stdout, "Run %s.\n\n", describeRun(run))
		rows := newTable(r.process, "", "TASK", "ACTION", "EVENT", "STATUS", "ATTEMPTS", "STEPS", "START", "TOOK", "ERROR")
		for _, task := range run.Tasks {
			took := none
			if !task.Start.IsZero() && !task.End.IsZero() {
				took = task.End.Sub(task.Start).Round(time.Millisecond).String()
			}
			rows.add(strconv.FormatInt(task.Number, 10), task.Action, task.Event, task.Status, strconv.FormatInt(task.Attempts, 10),
				strconv.FormatInt(task.Steps, 10), showTime(task.Start), took, cmp.Or(rows.brief(task.Error), none))
		}
		return rows.flush()
	}))
}

func describeRun(run client.Run) string {
	return fmt.Sprintf("%s, begun at %s, with %d of %s committed", printable(run.ID), showTime(run.Start), run.Committed, counted(run.Created, "task"))
}
