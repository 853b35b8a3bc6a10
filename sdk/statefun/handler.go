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
}

func (h *handler) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	// Messages point into the payload, and functions may keep or change them.
	var request request
	if err := request.decode(bytes.Clone(payload)); err != nil {
		return nil, err
	}
	var out answer
	if h.respondAlone(ctx, &request, nil, &out); errors.Is(out.err, errGoexit) {
		runtime.Goexit() // The function's own, as from t.Fatal, is meant for the caller's goroutine.
	}
	return out.body, out.err
}

// answer is a batch's response, or its error. It also keeps the room for the next batch's effects.
type answer struct {
	body    []byte
	err     error
	effects outbox
}

// spareAnswers lets requests share that room.
var spareAnswers = sync.Pool{New: func() any { return new(answer) }}

func (a *answer) release() {
	if cap(a.body) <= trustedLengthBytes && cap(a.effects) <= trustedLengthBytes {
		spareAnswers.Put(a)
	}
}

// respondAlone answers a batch on a goroutine that is the host's, and so must not be ended by a step.
func (h *handler) respondAlone(ctx context.Context, request *request, apart runners, out *answer) {
	if !request.steps {
		h.respond(ctx, request, out)
		return
	}
	var done sync.WaitGroup
	done.Add(1)
	apart.start(func() {
		defer done.Done()
		defer func() {
			if value := recover(); value != nil {
				*out = answer{err: panicError(value)}
			}
		}()
		h.respond(ctx, request, out)
	})
	done.Wait()
}

// respond runs a batch and fills in its answer, whose buffer it reuses. It does so even if the goroutine ends.
func (h *handler) respond(ctx context.Context, request *request, out *answer) {
	function, err := h.registry.find(&request.target)
	if err != nil {
		out.err = err
		return
	}
	batch := newBatch(ctx, function, request)
	if missing := batch.missingStates(); len(missing) > 0 {
		out.body, out.err = encodeMissing(missing)
		return
	}
	batch.outbox = out.effects[:0]
	defer func() {
		out.body, out.err = conclude(out.body[:0], batch, request.failureReports)
		out.effects = batch.outbox
	}()
	batch.run(request)
}

func conclude(buffer []byte, batch *batch, failureReports bool) ([]byte, error) {
	switch stopped := batch.stopped; {
	case stopped == nil:
		return encodeResult(buffer, batch), nil
	case errors.Is(stopped.err, errGoexit):
		return nil, errGoexit
	case stopped.err == nil || failureReports:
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
	if h.respondAlone(ctx, request, h.runners, out); out.err != nil {
		writeError(w, out.err)
		return
	}
	if announce {
		out.body = appendAnnouncement(out.body)
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(out.body)))
	_, _ = w.Write(out.body) // A runtime that misses the response calls again.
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
