package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/statefun-go/statefun/e2e/functions"
)

// World is the slow or costly service that actions and steps call. It outlives workers and functions, so it
// knows what ran twice.
type World struct {
	URL string

	t      testing.TB
	closed chan struct{}

	mutex  sync.Mutex
	visits []Visit
	places map[string]*place
}

// Visit is a request that has reached the world, and the ticket that it is answered with.
type Visit struct {
	functions.Visit
	Ticket int
}

type place struct {
	// gate, if any, keeps visitors waiting until it is closed. That many at once open it, if quorum is set.
	gate          chan struct{}
	quorum        int
	refusing      bool
	present, peak int
}

func (p *place) open() {
	if p.gate != nil {
		close(p.gate)
		p.gate = nil
	}
}

// StartWorld returns a world that answers every visit at once.
func StartWorld(t testing.TB) *World {
	w := &World{t: t, closed: make(chan struct{}), places: map[string]*place{}}
	server := httptest.NewServer(http.HandlerFunc(w.serve))
	t.Cleanup(func() {
		close(w.closed)
		server.Close()
	})
	w.URL = server.URL
	return w
}

func (w *World) serve(response http.ResponseWriter, request *http.Request) {
	var visit Visit
	if body, err := io.ReadAll(request.Body); err != nil || json.Unmarshal(body, &visit) != nil {
		panic(http.ErrAbortHandler) // The functions were killed while they wrote.
	}
	var gate chan struct{}
	var refused bool
	w.at(visit.Place, func(p *place) {
		visit.Ticket = len(w.visits) + 1
		w.visits = append(w.visits, visit)
		p.present++
		if p.peak = max(p.peak, p.present); p.present == p.quorum {
			p.open()
		}
		gate, refused = p.gate, p.refusing
	})
	if gate != nil {
		select {
		case <-gate:
		case <-w.closed:
		case <-request.Context().Done():
		}
	}
	w.at(visit.Place, func(p *place) { p.present-- })
	if refused {
		response.WriteHeader(http.StatusInternalServerError)
	}
	fmt.Fprint(response, visit.Ticket)
}

func (w *World) at(name string, use func(*place)) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.places[name] == nil {
		w.places[name] = &place{}
	}
	use(w.places[name])
}

// Hold keeps the visitors of a place waiting until it is released.
func (w *World) Hold(name string) { w.Meet(name, 0) }

// Release lets a place's visitors go, and later ones too.
func (w *World) Release(name string) { w.at(name, (*place).open) }

// Meet keeps the visitors of a place waiting until so many are there at once.
func (w *World) Meet(name string, quorum int) {
	w.at(name, func(p *place) {
		if p.quorum = quorum; p.gate == nil {
			p.gate = make(chan struct{})
		}
	})
}

// Refuse fails the visits to a place until it is mended.
func (w *World) Refuse(name string) (mend func()) {
	w.at(name, func(p *place) { p.refusing = true })
	return func() { w.at(name, func(p *place) { p.refusing = false }) }
}

// Peak returns the most visitors that a place has had at once.
func (w *World) Peak(name string) (peak int) {
	w.at(name, func(p *place) { peak = p.peak })
	return peak
}

// AwaitPresent waits until a place has exactly so many visitors.
func (w *World) AwaitPresent(name string, count int) {
	w.t.Helper()
	Eventually(w.t, func() (err error) {
		w.at(name, func(p *place) {
			if p.present != count {
				err = fmt.Errorf("%q has %d visitors, want %d", name, p.present, count)
			}
		})
		return err
	})
}

// Visits returns an id's visits to a place so far, oldest first.
func (w *World) Visits(id, name string) []Visit {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(w.visits), func(visit Visit) bool { return visit.ID != id || visit.Place != name })
}

// AwaitVisits returns an id's visits to a place once there are at least so many.
func (w *World) AwaitVisits(id, name string, count int) (visits []Visit) {
	w.t.Helper()
	Eventually(w.t, func() error {
		if visits = w.Visits(id, name); len(visits) < count {
			return fmt.Errorf("%q has visited %q %d times, want %d", id, name, len(visits), count)
		}
		return nil
	})
	return visits
}
