package api

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/history"
	"github.com/statefun-go/statefun/internal/api/problem"
	"github.com/statefun-go/statefun/sdk/client"
)

func (s *server) history(w http.ResponseWriter, r *http.Request) error {
	address, err := parseAddress(wildcard(r))
	if err != nil {
		return err
	}
	query, err := readListQuery(r, "since", "message", "kind", "order")
	if err != nil {
		return err
	}
	order := cmp.Or(query.Get("order"), "oldest")
	if order != "oldest" && order != "newest" {
		return problem.New(http.StatusBadRequest, "the order is %.100q: write order=oldest or order=newest", order)
	}
	picked := dispatcher.HistoryQuery{Message: query.Get("message"), Kind: query.Get("kind"), NewestFirst: order == "newest"}
	if query.Has("since") {
		if picked.Since, err = parseSince(query.Get("since")); err != nil {
			return err
		}
	}
	page, err := s.Dispatcher.History(r.Context(), address, picked, query.after, query.limit)
	if err != nil {
		return err
	}
	return writePage(w, page, showEntry)
}

func parseSince(text string) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	since, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return since, problem.New(http.StatusBadRequest,
			"since is %.100q: write a duration such as 90m, or a time such as 2026-01-31T09:00:00Z, with %%2B for a plus sign", text)
	}
	return since, nil
}

func showEntry(e history.Entry) client.HistoryEntry {
	shown := client.HistoryEntry{
		Time: e.Time, Kind: e.Kind, Message: e.Message, Name: e.Name, Excerpt: showExcerpt(e.Value), Error: e.Error, Attempts: e.Attempts,
		Start: writable(e.StartedAt), Waits: showAll(e.Futures, showWait), Sends: showAll(e.Sends, showSend), Batch: e.Batch, More: e.More, Status: e.Status,
		Changes: showAll(e.Changes, func(c history.Change) client.StateChange {
			return client.StateChange{Name: c.Name, Excerpt: showExcerpt(c.Value), Deleted: c.Value == nil}
		}),
	}
	if e.Task > 0 {
		shown.Task = new(e.Task - 1)
	}
	switch e.Kind {
	case "received", "signal":
		shown.Origin = originOf(e.Origin)
	case "step":
		shown.Name, shown.Waits = e.Futures[0].Name, nil
	case "dead-letter":
		shown.Name, shown.DeadLetterID = "", e.Name
	case "task":
		shown.Event, shown.Steps = e.Subject, e.Count
	case "run":
		shown.Tasks = e.Count
	case "repair":
		if shown.Removed = e.Count; strings.HasSuffix(e.Name, "dead-letter") {
			shown.DeadLetterID = e.Subject
		} else {
			shown.State = e.Subject
		}
	}
	return shown
}

func showSend(s history.Send) client.SentMessage {
	shown := client.SentMessage{Kind: s.Kind, Message: s.Message, Name: s.Name, Due: writable(s.Due), Excerpt: showExcerpt(s.Value)}
	if s.Message != "" {
		shown.Target = s.Target.Path()
	}
	return shown
}

func showExcerpt(value *history.Value) client.Excerpt {
	switch {
	case value == nil:
		return client.Excerpt{}
	case value.Size == 0:
		return client.Excerpt{Value: &value.Value}
	}
	return client.Excerpt{Cut: &client.CutValue{Type: value.Type, Start: strings.ToValidUTF8(string(value.Data), "\uFFFD"), Size: value.Size}}
}
