package api

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/internal/api/problem"
	"github.com/statefun-go/statefun/protocol"
)

// watchPause is the least time between two events of a watch, so that one on a busy address does not hurry every flush.
const watchPause = 50 * time.Millisecond

func (s *server) watch(w http.ResponseWriter, r *http.Request, address protocol.Address) error {
	var tag uint64
	return s.serveEvents(w, r, func() (n news, _ error) {
		view, err := s.Dispatcher.FollowState(r.Context(), address, tag)
		if err != nil || view.Tag == tag {
			return n, err
		}
		for _, value := range view.Values {
			n.bytes += len(value.Data)
		}
		n.pause, n.encode = watchPause, func(frames *bytes.Buffer) {
			tag = view.Tag
			appendEvent(frames, "", tagged(view.Values))
		}
		return n, nil
	})
}

func (s *server) stream(w http.ResponseWriter, r *http.Request) error {
	address, err := parseAddress(wildcard(r))
	if err != nil {
		return err
	}
	query, err := readQuery(r, "after")
	if err != nil {
		return err
	}
	// A browser's EventSource can set no header, but sends this one when it reconnects, which is then the later of the two.
	cursor, err := parseEventID(cmp.Or(r.Header.Get("Last-Event-ID"), query.Get("after")))
	if err != nil {
		return err
	}
	if s.keys.shownBy(r)&readers == 0 {
		// As for a signal, an agent is private if all its actions are.
		if refused := s.keys.checkPrivate(r, s.Routes(), dispatcher.Submission{Target: address, Signal: "stream"}); refused != nil {
			return refused.Err
		}
	}
	return s.serveEvents(w, r, func() (n news, _ error) {
		page, err := s.Dispatcher.FollowStream(r.Context(), address, cursor)
		if err != nil {
			if errors.Is(err, dispatcher.ErrGone) && cursor.After == 0 {
				// With no id, its reader would come back and not hear that it has missed something.
				n.encode = func(frames *bytes.Buffer) { frames.WriteString("id: 1\n\n") }
			}
			cursor.Live = false
			return n, err
		}
		for _, event := range page.Events {
			n.bytes += len(event.Value.Data)
		}
		n.encode = func(frames *bytes.Buffer) {
			appendPage(frames, cursor, page)
			cursor = page.Cursor
		}
		return n, nil
	})
}

func appendPage(frames *bytes.Buffer, cursor partition.StreamCursor, page partition.StreamPage) {
	for _, event := range page.Events {
		switch cursor = event.Cursor; event.Kind {
		case partition.Published:
			appendEvent(frames, "id: "+eventID(cursor)+"\n", event.Value)
		case partition.Progress:
			appendEvent(frames, "event: progress\nid: "+eventID(cursor)+"\n", event.Value)
		case partition.Retried:
			appendEvent(frames, "event: retry\nid: "+eventID(cursor)+"\n", struct{}{})
		}
	}
	if page.Cursor.After != cursor.After {
		// The stream has expired while its reader was up to date, whose id would from now on be too old.
		frames.WriteString("id: " + eventID(page.Cursor) + "\n\n")
	}
}

// eventID is the number of the last published event. After progress, it goes on to say how far that has come.
func eventID(cursor partition.StreamCursor) string {
	if cursor.Draft {
		return fmt.Sprintf("%d-%d-%d", cursor.After, cursor.Owner, cursor.Seen)
	}
	return strconv.FormatUint(cursor.After, 10)
}

func parseEventID(id string) (cursor partition.StreamCursor, _ error) {
	parts, _ := fmt.Sscanf(id, "%d-%d-%d", &cursor.After, &cursor.Owner, &cursor.Seen)
	if cursor.Draft = parts > 1; id != "" && eventID(cursor) != id {
		return cursor, problem.New(http.StatusBadRequest, "%.100q is not the id of an event: send the last one that the stream gave, or none to begin with the oldest", id)
	}
	return cursor, nil
}
