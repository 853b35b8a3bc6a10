package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/sdk/statefun"
)

var (
	vigilType     = statefun.JSON[functions.Vigil](functions.VigilType)
	outcomesState = statefun.NewState("outcomes", statefun.String)
)

func waiter() statefun.StatefulFunctionSpec {
	return function(functions.Waiter, []statefun.ValueSpec{outcomesState.Spec()}, statefun.Router(statefun.On(vigilType, keepVigil)))
}

func addressOf(function, id string) statefun.Address {
	return statefun.Address{FunctionType: statefun.TypeNameFrom(function), Id: id}
}

// awaiter waits for the outcome of something that has begun.
type awaiter func(statefun.Context) (string, error)

func keepVigil(ctx statefun.Context, vigil functions.Vigil) error {
	var pending []awaiter
	for _, wait := range vigil.Waits {
		pending = append(pending, begin(ctx, vigil.World, wait))
	}
	var outcomes []string
	cancelled := false
	for _, await := range pending {
		outcomesState.Set(ctx, strings.Join(outcomes, ","))
		outcome, err := await(ctx)
		if err != nil {
			outcome = err.Error()
		}
		outcomes, cancelled = append(outcomes, outcome), cancelled || errors.Is(err, statefun.ErrCancelled)
	}
	if cancelled {
		if _, err := begin(ctx, vigil.World, functions.Wait{Alone: "undo"})(ctx); err != nil {
			return err
		}
	}
	statefun.Reply(ctx, statefun.String, strings.Join(outcomes, ","))
	return nil
}

func begin(ctx statefun.Context, world string, wait functions.Wait) awaiter {
	id := ctx.Self().Id
	visitTo := func(place string) func(context.Context, string) (string, error) {
		return func(step context.Context, key string) (string, error) {
			ticket, err := visit(step, world, functions.Visit{ID: id, Place: place, Key: key})
			return strconv.Itoa(ticket), err
		}
	}
	switch {
	case wait.Step != "":
		return statefun.StartStep(ctx, wait.Step, nil, visitTo(wait.Step)).Await
	case wait.Alone != "":
		return func(ctx statefun.Context) (string, error) {
			return statefun.Step(ctx, wait.Alone, nil, visitTo(wait.Alone))
		}
	case wait.Signal != "":
		return statefun.Signal(ctx, wait.Signal, statefun.String).Await
	case wait.Call == nil:
		return sleep(ctx, time.Duration(wait.SleepMillis)*time.Millisecond)
	case wait.Call.Vigil != nil:
		return statefun.Call(ctx, vigilType.To(addressOf(functions.Waiter, wait.Call.ID), *wait.Call.Vigil), statefun.String).Await
	default:
		script := statefun.JSON[*functions.Script](functions.ScriptType).To(addressOf(functions.Actor, wait.Call.ID), wait.Call.Script)
		return statefun.Call(ctx, script, statefun.String).Await
	}
}

func sleep(ctx statefun.Context, d time.Duration) awaiter {
	due := statefun.Now(ctx).Add(d).Truncate(time.Millisecond)
	timer := statefun.After(ctx, d)
	return func(ctx statefun.Context) (string, error) {
		if _, err := timer.Await(ctx); err != nil || statefun.Now(ctx).Before(due) {
			return "woke early", err
		}
		return "slept", nil
	}
}
