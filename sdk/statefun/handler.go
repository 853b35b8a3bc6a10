package statefun

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"runtime"
	"strconv"
	"sync"
)

const (
	contentType = "application/octet-stream"
	// maxRequestBytes leaves room for a batch of the largest messages beside a large state.
	maxRequestBytes = 256 << 20
	// A Content-Length up to this is allocated at once. Beyond it, memory follows the bytes that arrive.
	trustedLengthBytes = 1 << 20
)

// RequestReplyHandler answers a runtime's calls.
//
// Over HTTP it takes a POST of up to 256 MiB on any path. Wrap it in [http.MaxBytesHandler] for a lower limit.
// If the runtime offers it and the ResponseWriter can flush, one request may carry batches for many ids.
type RequestReplyHandler interface {
	http.Handler

	// Invoke turns the body of a request into the body of its response, for hosts that have no net/http,
	// such as AWS Lambda.
	//
	// A failed invocation is an error and discards the effects of the whole batch, unless the runtime has
	// asked for failure reports. Then the response holds the earlier effects and names the failure.
	Invoke(ctx context.Context, payload []byte) ([]byte, error)
}

type handler struct {
	registry *registry
	runners  runners
	keeper   keeper
}

func (h *handler) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	// Messages point into the payload, and functions may keep or change them.
	var request request
	if err := request.decode(bytes.Clone(payload)); err != nil {
		return nil, err
	}
	// The host may freeze this process between requests, so it keeps nothing.
	var out answer
	if h.respondAlone(exchange{ctx: ctx}, &request, nil, &out); errors.Is(out.err, errGoexit) {
		runtime.Goexit() // The function's own, as from t.Fatal, is meant for the caller's goroutine.
	}
	if out.err != nil {
		return nil, out.err
	}
	return out.body, nil
}

// exchange is where a batch has come from, and where its answer goes.
type exchange struct {
	ctx context.Context
	// to is nil once it has its answer. index is the batch's place in a bundle.
	to    receiver
	index int
	// keeper is nil if nothing may stay in memory.
	keeper *keeper
	// reports says that the runtime takes progress, and that the response can carry it.
	reports bool
}

// receiver takes the response to a batch, which it must copy, or its error.
type receiver interface {
	receive(index int, body []byte, err error)
}

func (x exchange) answer(body []byte, err error) { x.to.receive(x.index, body, err) }

// room is the buffers of one batch, which the next can use again.
type room struct {
	body    []byte
	effects outbox
}

// answer is the [receiver] for a batch that came alone.
type answer struct {
	room
	err  error
	done sync.WaitGroup
	// stream is the response, which belongs to the step under way until the answer has come. streaming says that progress has begun it.
	stream    http.ResponseWriter
	streaming bool
}

func (a *answer) progress(index int, value []byte) {
	if !a.streaming {
		a.streaming = true
		beginStream(a.stream)
	}
	_, _ = a.stream.Write(appendFrame(nil, index, http.StatusProcessing, value))
	_ = http.NewResponseController(a.stream).Flush()
}

func (a *answer) receive(_ int, body []byte, err error) {
	a.body, a.err = append(a.body[:0], body...), err
	a.done.Done()
}

// spareAnswers lets requests share their room.
var spareAnswers = sync.Pool{New: func() any { return new(answer) }}

func (a *answer) release() {
	if a.stream, a.streaming = nil, false; cap(a.body) <= trustedLengthBytes && cap(a.effects) <= trustedLengthBytes {
		spareAnswers.Put(a)
	}
}

// respondAlone answers a batch on a goroutine that is the host's, and so must not be ended by a step.
func (h *handler) respondAlone(x exchange, request *request, apart runners, out *answer) {
	x.to = out
	if out.done.Add(1); request.steps {
		apart.start(func() { h.respond(x, request, &out.room) })
	} else {
		h.respond(x, request, &out.room)
	}
	out.done.Wait()
}

// respond runs a batch, and sees that it is answered even if the goroutine ends. It may return before that, if an
// invocation in memory takes the batch over, or long after it, if this one stays in memory.
func (h *handler) respond(x exchange, request *request, room *room) {
	function, err := h.registry.find(&request.target)
	if err != nil {
		x.answer(nil, err)
		return
	}
	b := newBatch(x, function, request)
	if missing := b.missingStates(); len(missing) > 0 {
		x.answer(encodeMissing(missing))
		return
	}
	resumes := len(request.resume) > 0
	if resumes && b.attempt == 0 {
		if x.keeper == nil || !x.keeper.resume(b.key(request), request.resume, b) {
			x.answer(replayNeeded, nil)
		}
		return
	}
	b.room, b.outbox = room, room.effects[:0]
	defer b.finish()
	if resumes {
		b.attemptInMemory(request)
		return
	}
	if x.keeper != nil && len(b.journal) > 0 && b.attempt == 0 {
		x.keeper.supersede(b.key(request))
	}
	b.run(request)
}

// attemptInMemory runs a parallel step of an invocation that this process has, or asks for the whole journal.
func (b *batch) attemptInMemory(request *request) {
	b.stopped = &stop{err: errGoexit}
	var reason *stop
	if b.keeper != nil {
		if v := b.keeper.find(b.key(request), request.resume); v != nil {
			reason = v.attemptBeside(b)
		}
	}
	if b.stopped = reason; reason == nil {
		b.answer(replayNeeded, nil)
		b.to = nil
	}
}

// finish answers the batch, unless that has been done. It must be deferred, since no server may stand above this
// goroutine to survive a panic.
func (b *batch) finish() {
	value := recover()
	switch {
	case b.to == nil:
	case value != nil:
		b.answer(nil, panicError(value))
	default:
		body, err := conclude(b.room.body[:0], b)
		b.room.body, b.room.effects = body, b.outbox
		b.answer(body, err)
	}
}

func conclude(buffer []byte, batch *batch) ([]byte, error) {
	switch stopped := batch.stopped; {
	case stopped == nil:
		return encodeResult(buffer, batch), nil
	case errors.Is(stopped.err, errGoexit):
		return nil, errGoexit
	case stopped.err == nil || batch.failureReports:
		return appendStop(encodeResult(buffer, batch), batch.applied, stopped)
	default:
		return nil, &statusError{
			http.StatusInternalServerError,
			fmt.Errorf("function %s, id %.100q: %w", batch.function.name, batch.self.Id, stopped.err),
		}
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request request
	payload, err := readRequest(w, r)
	if err == nil {
		err = request.decode(payload)
	}
	// A writer that cannot flush makes this a handler that has never heard of bundles.
	streams := request.bundles && canFlush(w)
	switch {
	case err != nil:
		writeError(w, err)
	case streams && request.probeMillis > 0:
		serveProbe(r.Context(), w, request.probeMillis)
	case streams && len(request.bundled) > 0:
		h.serveBundle(r.Context(), w, &request)
	default:
		h.serveBatch(r.Context(), w, &request, streams)
	}
}

func (h *handler) serveBatch(ctx context.Context, w http.ResponseWriter, request *request, announce bool) {
	out, _ := spareAnswers.Get().(*answer)
	defer out.release()
	out.stream = w
	if h.respondAlone(exchange{ctx: ctx, keeper: &h.keeper, reports: request.progress && canFlush(w)}, request, h.runners, out); announce {
		out.body = appendAnnouncement(out.body)
	}
	// A runtime that misses the response calls again.
	switch {
	case out.streaming:
		_, _ = w.Write(appendAnswer(nil, 0, out.body, out.err))
	case out.err != nil:
		writeError(w, out.err)
	default:
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Content-Length", strconv.Itoa(len(out.body)))
		_, _ = w.Write(out.body)
	}
}

func readRequest(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return nil, &statusError{http.StatusMethodNotAllowed, errors.New("this endpoint serves a StateFun runtime and takes only POST")}
	}
	if given := r.Header.Get("Content-Type"); given != "" && given != contentType {
		if mediaType, _, _ := mime.ParseMediaType(given); mediaType != contentType {
			return nil, &statusError{http.StatusUnsupportedMediaType, errors.New("the content type must be " + contentType)}
		}
	}
	payload, err := readBody(w, r)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, &statusError{
			http.StatusRequestEntityTooLarge,
			fmt.Errorf("the request is over the limit of %d bytes: lower maxNumBatchRequests or keep less state for one id", tooLarge.Limit),
		}
	}
	if err != nil {
		return nil, &statusError{http.StatusBadRequest, fmt.Errorf("read the request: %w", err)}
	}
	return payload, nil
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	switch length := r.ContentLength; {
	case r.Body == nil:
		return nil, nil
	case length > maxRequestBytes:
		return nil, &http.MaxBytesError{Limit: maxRequestBytes}
	default:
		// The length is only a hint: middleware may have replaced the body, to inflate it for example.
		body := bytes.NewBuffer(make([]byte, 0, min(max(length, 0), trustedLengthBytes)+bytes.MinRead))
		_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		return body.Bytes(), err
	}
}

// statusError is an error with the HTTP status that answers it.
type statusError struct {
	status int
	cause  error
}

func (e *statusError) Error() string { return e.cause.Error() }
func (e *statusError) Unwrap() error { return e.cause }

func statusOf(err error) int {
	if known, ok := errors.AsType[*statusError](err); ok {
		return known.status
	}
	return http.StatusInternalServerError
}

func writeError(w http.ResponseWriter, err error) { http.Error(w, err.Error(), statusOf(err)) }
