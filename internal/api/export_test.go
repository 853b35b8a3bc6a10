package api

import (
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
)

// Router returns the routes, for tests that must cover them all.
func Router() *chi.Mux { return New(Config{}).(*server).router }

// ReadPrecondition reads the conditional headers of a repair.
var ReadPrecondition = readPrecondition

// SetEventPatience changes how long a stream waits for its reader. Call it before a worker starts, in a test that runs alone.
func SetEventPatience(t *testing.T, patience time.Duration) {
	before := eventPatience
	eventPatience = patience
	t.Cleanup(func() { eventPatience = before })
}
