package api

import (
	"net/http"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/api/intake"
	"github.com/statefun-go/statefun/internal/api/problem"
)

const (
	sendPrefix      = "/v1/send/"
	callPrefix      = "/v1/call/"
	keyHeader       = "Idempotency-Key"
	retentionHeader = "Statefun-Key-Retention"
	// handOver is how long a call holds its body's room. By then the message is in a mailbox, under the
	// dispatcher's budget, and a slow function must not keep other large messages out.
	handOver = time.Second
)

func (s *server) send(w http.ResponseWriter, r *http.Request) error {
	delay, err := readDuration(r, "delay", 0)
	if err != nil {
		return err
	}
	submission, room, err := s.readSubmission(w, r, sendPrefix)
	if err != nil {
		return err
	}
	defer room.Release()
	traceparent, end := s.Trace.Begin(r, "send")
	submission.Delay, submission.Traceparent = delay, traceparent
	err = s.Dispatcher.Send(r.Context(), submission)
	end(err)
	if err != nil {
		return err
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func (s *server) call(w http.ResponseWriter, r *http.Request) error {
	timeout, err := readTimeout(r)
	if err != nil {
		return err
	}
	submission, room, err := s.readSubmission(w, r, callPrefix)
	if err != nil {
		return err
	}
	if room != nil {
		defer room.Release()
		defer time.AfterFunc(handOver, room.Release).Stop()
	}
	allowWait(w, timeout)
	traceparent, end := s.Trace.Begin(r, "call")
	submission.Traceparent = traceparent
	reply, err := s.Dispatcher.Call(r.Context(), submission, timeout)
	end(err)
	if err != nil {
		return err
	}
	writeValue(w, r, reply)
	return nil
}

func (s *server) reply(w http.ResponseWriter, r *http.Request) error {
	timeout, err := readTimeout(r)
	if err != nil {
		return err
	}
	id, err := unescape(chi.URLParam(r, "id"))
	if err != nil {
		return err
	}
	allowWait(w, timeout)
	reply, err := s.Dispatcher.Reply(r.Context(), id, timeout)
	if err != nil {
		return err
	}
	writeValue(w, r, reply)
	return nil
}

// readSubmission checks the path and the headers before it reads a body that may be large.
func (s *server) readSubmission(w http.ResponseWriter, r *http.Request, prefix string) (dispatcher.Submission, *intake.Room, error) {
	var none dispatcher.Submission
	target, err := parseAddress(strings.TrimPrefix(intake.Path(r), prefix))
	if err != nil {
		return none, nil, err
	}
	if len(r.Header[typeHeader]) > 1 {
		return none, nil, problem.New(http.StatusBadRequest, "the %s header is given twice: remove one", typeHeader)
	}
	key, brief, err := readKey(r.Header)
	if err != nil {
		return none, nil, err
	}
	format, err := readBodyFormat(r.Header)
	if err != nil {
		return none, nil, err
	}
	body, room, err := s.messages.Read(w, r)
	if err != nil {
		return none, nil, err
	}
	value, err := format.value(body)
	if err != nil {
		room.Release()
		return none, nil, err
	}
	return dispatcher.Submission{Target: target, Value: value, IdempotencyKey: key, BriefKey: brief}, room, nil
}

// readKey returns a request's idempotency key, if any, and whether it need be kept for minutes only.
func readKey(header http.Header) (key string, brief bool, err error) {
	key, retention := header.Get(keyHeader), header[retentionHeader]
	switch {
	case len(header[keyHeader]) > 1:
		err = problem.New(http.StatusBadRequest, "the %s header is given twice: remove one", keyHeader)
	case retention != nil && (key == "" || len(retention) > 1 || retention[0] != "brief"):
		err = problem.New(http.StatusBadRequest, `%s can only be "brief", and needs an %s: correct or remove it`, retentionHeader, keyHeader)
	}
	return key, retention != nil, err
}
