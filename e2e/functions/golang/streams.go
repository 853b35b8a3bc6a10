package main

import (
	"context"
	"strings"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/sdk/statefun"
)

var (
	commissionType = statefun.JSON[functions.Commission](functions.CommissionType)
	stageState     = statefun.NewState("stage", statefun.String)
)

func publishers() []statefun.StatefulFunctionSpec {
	return []statefun.StatefulFunctionSpec{
		function(functions.Herald, nil, herald),
		function(functions.Scribe, []statefun.ValueSpec{stageState.Spec()}, statefun.Router(statefun.On(commissionType, scribe))),
	}
}

func herald(ctx statefun.Context, message statefun.Message) error {
	statefun.Publish(ctx, statefun.StringType, message.AsString())
	return nil
}

func scribe(ctx statefun.Context, c functions.Commission) error {
	reach := func(stage string) {
		stageState.Set(ctx, c.Name+" "+stage)
		statefun.Publish(ctx, statefun.StringType, c.Name+" "+stage)
	}
	actor := addressOf(functions.Actor, c.Actor)

	reach("taken")
	question := functions.Script{Note: c.Name + " asked", Steps: []functions.Step{{Answer: "go ahead"}}}
	if _, err := statefun.Call(ctx, scriptType.To(actor, question), statefun.String).Await(ctx); err != nil {
		return err
	}
	stop := functions.Visit{ID: ctx.Self().Id, Place: c.Place}
	_, err := statefun.Step(ctx, "write", nil, func(step context.Context, _ string) (int, error) { return writeLetter(step, c.World, stop) })
	if err != nil {
		return err
	}
	reach("written")
	if _, err := statefun.Signal(ctx, "approve", statefun.String).Await(ctx); err != nil {
		return err
	}
	if _, err := statefun.After(ctx, 20*time.Millisecond).Await(ctx); err != nil {
		return err
	}
	ctx.Send(scriptType.To(actor, functions.Script{Note: c.Name + " told"}))
	reach("sent")
	return nil
}

func writeLetter(step context.Context, world string, stop functions.Visit) (ticket int, err error) {
	for i, word := range strings.Fields(functions.Letter) {
		if i == functions.WordsBeforeVisit {
			if ticket, err = visit(step, world, stop); err != nil {
				return 0, err
			}
		}
		statefun.Progress(step, statefun.StringType, word)
	}
	return ticket, nil
}
