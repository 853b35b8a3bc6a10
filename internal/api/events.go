package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/api/problem"
)

// eventPatience is how long a reader may take over what it is sent at once. It is then dropped, and can resume.
var eventPatience = 10 * time.Second

const (
	// A reader gets smallEventBytes without asking. More than that comes out of eventRoomBytes, which all readers share.
	smallEventBytes, eventRoomBytes = 16 << 10, 32 << 20
	// retryPause is how long a stream waits before it asks again, when its partition or that room is not to be had.
	retryPause = 200 * time.Millisecond
)

// news is what a stream has to say after one wait.
type news struct {
	// bytes is about how much encode adds to the frames.
	bytes  int
	encode func(frames *bytes.Buffer)
	// pause is how long the next wait is put off.
	pause time.Duration
}

// serveEvents answers with server-sent events. next waits for news, or for so long that a heartbeat is due. If encode is not called,
// the next call must bring the same again. Only the first error is answered as a problem: any other that lasts ends the response.
func (s *server) serveEvents(w http.ResponseWriter, r *http.Request, next func() (news, error)) error {
	if open, entered := s.Callers.EnterStream(); !entered {
		return problem.New(http.StatusTooManyRequests, "%d streams are open, which is their share of this worker: try again shortly. %s", open, moreClients)
	}
	defer s.Callers.LeaveStream()
	s.OpenStreams.Add(1)
	defer s.OpenStreams.Add(-1)
	n, err := next()
	if err != nil {
		return err
	}
	header := w.Header()
	header["Content-Type"], header["Cache-Control"], header["X-Content-Type-Options"] = []string{"text/event-stream"}, noStore, noSniff
	header.Set("X-Accel-Buffering", "no") // for nginx
	for s.writeNews(w, &n) == nil && sleep(r.Context(), n.pause) {
		if n, err = next(); errors.Is(err, dispatcher.ErrUnavailable) && !errors.Is(err, dispatcher.ErrDraining) {
			n.pause = retryPause
		} else if err != nil {
			_ = s.writeNews(w, &n) // It fails only if the reader has gone.
			break
		}
	}
	// The end of the response has yet to be written. If this fails, so does that.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(eventPatience))
	return nil
}

// writeNews sends a heartbeat if there is nothing else, or no room for it. It lets go of the news before it waits for the reader.
func (s *server) writeNews(w http.ResponseWriter, n *news) error {
	var frames bytes.Buffer
	if room := int64(min(n.bytes, eventRoomBytes)); room > smallEventBytes {
		if s.eventRoom.TryAcquire(room) {
			defer s.eventRoom.Release(room)
		} else {
			n.encode, n.pause = nil, retryPause
		}
	}
	if n.encode != nil {
		n.encode(&frames)
	}
	if n.encode = nil; frames.Len() == 0 {
		frames.WriteString(":\n\n")
	}
	response := http.NewResponseController(w)
	_ = response.SetWriteDeadline(time.Now().Add(eventPatience)) // If these fail, so does the write.
	_, _ = w.Write(frames.Bytes())
	err := response.Flush()
	// Over HTTP/2, a deadline ends the response even while nothing is being written.
	_ = response.SetWriteDeadline(time.Time{})
	return err
}

// appendEvent adds a frame. Its data is JSON, which has no line break and here no angle bracket, so no value can forge a frame or markup.
func appendEvent(frames *bytes.Buffer, fields string, data any) {
	frames.WriteString(fields + "data: ")
	_ = json.NewEncoder(frames).Encode(data) //nolint:errchkjson // Values always encode.
	frames.WriteByte('\n')
}

// sleep reports whether the request is still there afterwards.
func sleep(ctx context.Context, pause time.Duration) bool {
	if pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
