package api

import "github.com/go-chi/chi/v5"

// Router returns the routes, for tests that must cover them all.
func Router() *chi.Mux { return New(Config{}).(*server).router }

// ReadPrecondition reads the conditional headers of a repair.
var ReadPrecondition = readPrecondition
