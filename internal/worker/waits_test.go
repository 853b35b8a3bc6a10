package worker_test

import (
	"fmt"
	"testing"

	"github.com/statefun-go/statefun/internal/redistest"
	"github.com/statefun-go/statefun/internal/worker/workertest"
)

func TestAnyWorkerListsQueriesSignalsAndCancelsAWait(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	var workers []*workertest.Worker
	for range 2 {
		app := workertest.Prepare(t).WithWaits(t)
		app.Config.RedisURL = redis.URL()
		workers = append(workers, app.Start(t))
	}
	awaitShares(t, workers...)
	// One of the two owns the address, and the other forwards.
	for round, w := range workers {
		w.Do(t, "POST /v1/send/wait/order/a", "paid").Want(202)
		w.Await(t, "/v1/status", `"waiting":1`)
		w.Do(t, "GET /v1/waiting", "").Want(200, `"address":"wait/order/a"`, `{"kind":"signal","name":"paid"},{"kind":"timer","due":"2`)
		w.Do(t, "POST /v1/query/wait/order/a", "status").WantBody("waiting")
		w.Do(t, "POST /v1/query/wait/order/a", "fail").Want(502, "out of stock")
		w.Do(t, "POST /v1/query/wait/order/a", "paid").Want(409)
		w.Do(t, "POST /v1/cancel/wait/order/a", "").Want(204)
		w.Do(t, "POST /v1/signal/wait/order/a/refund", "", fmt.Sprint("Idempotency-Key: ", round)).Want(202)
		w.Do(t, "POST /v1/call/wait/order/a", "status").WantBody("refunded")
	}
}
