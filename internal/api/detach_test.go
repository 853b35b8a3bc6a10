package api

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/statefun-go/statefun/dispatcher/ops"
)

func TestADetachedStreamCountsAgainstEveryLimitUntilItsClientLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, senders, connections := newEventServer(), NewSenders(1), NewConnections(1)
		returned := false
		server := NewServer(senders.LimitAPI(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			returned = nil == s.serveEvents(w, r, func(ctx context.Context, n *news, _ int) error {
				n.pause = ops.FollowSlice
				return ctx.Err()
			})
		})))
		port := limitedPort{t, make(pipeListener, 2)}
		listener := connections.Limit(server, port.listener)
		go func() { _ = server.Serve(listener) }()
		defer func() { _ = server.Close() }()

		reader, _ := port.connect(get("/v1/stream/a/b/c"))
		time.Sleep(time.Hour)
		if !returned || s.OpenStreams.Load() != 1 || senders.room.TryAcquire(1) {
			t.Errorf("the handler has returned: %v, with %d streams open, and perhaps no place among the senders", returned, s.OpenStreams.Load())
		}
		next, _ := port.connect("")
		if time.Sleep(time.Minute + time.Second); isClosed(reader) || isClosed(next) {
			t.Error("another connection was served, beyond the limit or in the stream's place")
		}

		_ = reader.Close()
		if synctest.Wait(); s.OpenStreams.Load() != 0 || !senders.room.TryAcquire(1) {
			t.Error("its places were not freed at once")
		}
		if time.Sleep(time.Minute); !isClosed(next) {
			t.Error("the other connection was never served, and so never timed out")
		}
	})
}
