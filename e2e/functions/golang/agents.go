package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/sdk/statefun"
)

var (
	planType    = statefun.JSON[functions.Plan](functions.PlanType)
	jobType     = statefun.JSON[functions.Job](functions.JobType)
	reportType  = statefun.JSON[functions.Report](functions.ReportType)
	reportsType = statefun.JSON[[]functions.Report](functions.ReportsType)
	errandType  = statefun.JSON[functions.Errand](functions.ErrandType)
	ticketsType = statefun.JSON[[]int](functions.TicketsType)

	planState    = statefun.NewState("plan", planType)
	reportsState = statefun.NewState("reports", reportsType)
	totalState   = statefun.NewState("total", statefun.Int32)
)

func actions(upgraded bool) []statefun.StatefulFunctionSpec {
	return []statefun.StatefulFunctionSpec{
		function(functions.Planner, []statefun.ValueSpec{planState.Spec()}, planner),
		function(functions.Labourer, []statefun.ValueSpec{totalState.Spec()}, labourer),
		function(functions.Gatherer, []statefun.ValueSpec{planState.Spec(), reportsState.Spec()}, gatherer),
		function(functions.Runner, nil, runner(upgraded)),
	}
}

func visit(ctx context.Context, world string, visit functions.Visit) (ticket int, err error) {
	body, err := json.Marshal(visit)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, world, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s is closed", visit.Place)
	}
	err = json.NewDecoder(response.Body).Decode(&ticket)
	return ticket, err
}

func do(ctx statefun.Context, job functions.Job) (ticket int, err error) {
	return visit(ctx, job.World, functions.Visit{ID: ctx.Self().Id, Place: job.Place})
}

func planner(ctx statefun.Context, message statefun.Message) error {
	plan, err := planType.Read(message)
	if err != nil {
		return err
	}
	if plan.Stamp != nil {
		if plan.Errands[len(plan.Errands)-1].Stamp, err = do(ctx, *plan.Stamp); err != nil {
			return err
		}
	}
	planState.Set(ctx, plan)
	for _, job := range plan.Jobs {
		statefun.Emit(ctx, jobType, job)
	}
	for _, errand := range plan.Errands {
		statefun.Emit(ctx, errandType, errand)
	}
	return nil
}

func labourer(ctx statefun.Context, message statefun.Message) error {
	job, err := jobType.Read(message)
	if err != nil {
		return err
	}
	ticket, err := do(ctx, job)
	if err != nil {
		return err
	}
	total, _ := totalState.Get(ctx)
	if job.Unneeded > 0 && total >= job.Unneeded {
		ticket = 0
	}
	if job.Counted {
		totalState.Set(ctx, total+1)
	}
	statefun.Emit(ctx, reportType, functions.Report{Place: job.Place, Ticket: ticket})
	return nil
}

func gatherer(ctx statefun.Context, message statefun.Message) error {
	report, err := reportIn(message)
	if err != nil {
		return err
	}
	reports, _ := reportsState.Get(ctx)
	reports = append(reports, report)
	reportsState.Set(ctx, reports)
	if plan, _ := planState.Get(ctx); len(reports) == len(plan.Jobs) {
		statefun.Reply(ctx, reportsType, reports)
		return send(ctx, &functions.Send{ID: ctx.Self().Id, Script: functions.Script{Note: plan.Note}})
	}
	return nil
}

func reportIn(message statefun.Message) (functions.Report, error) {
	if message.Is(reportType) {
		return reportType.Read(message)
	}
	failed, err := statefun.TaskFailed.Read(message)
	if err != nil {
		return functions.Report{}, err
	}
	job, err := jobType.Read(statefun.FailedEvent(failed))
	return functions.Report{Place: job.Place}, err
}

func runner(upgraded bool) statefun.StatefulFunctionPointer {
	return func(ctx statefun.Context, message statefun.Message) error {
		errand, err := errandType.Read(message)
		if err != nil {
			return err
		}
		if upgraded && errand.Upgraded != nil {
			errand.Places = errand.Upgraded
		}
		var limit statefun.StepOption
		if errand.Attempts > 0 {
			limit = statefun.MaxAttempts(errand.Attempts)
		}
		step := func(place string, args any) (int, error) {
			return statefun.Step(ctx, place, args, func(step context.Context, key string) (int, error) {
				return visit(step, errand.World, functions.Visit{ID: ctx.Self().Id, Place: place, Key: key})
			}, limit)
		}
		var tickets []int
		for _, place := range errand.Places {
			var args any = upgraded && place == errand.Fickle
			if errand.Timed {
				args = time.Now()
			}
			ticket, err := step(place, args)
			if errors.Is(err, statefun.ErrStepGaveUp) {
				ticket, err = step("undo", nil)
			}
			if err != nil {
				return err
			}
			tickets = append(tickets, ticket)
		}
		statefun.Reply(ctx, ticketsType, tickets)
		return nil
	}
}
