package api

import (
	"encoding/json"
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/api/problem"
	"github.com/statefun-go/statefun/sdk/client"
)

const maxReleaseBytes = 4 << 10

func (s *server) holds(w http.ResponseWriter, r *http.Request) error {
	if _, err := readQuery(r); err != nil {
		return err
	}
	holds, err := s.Dispatcher.Holds(r.Context())
	if err != nil {
		return err
	}
	return writePage(w, dispatcher.Page[dispatcher.Hold]{Items: holds}, func(hold dispatcher.Hold) client.Hold {
		return client.Hold{
			ID: hold.ID, Kind: hold.Kind, Subject: hold.Subject, Reason: hold.Reason, Since: hold.Since.UTC(),
			Choices: showAll(hold.Choices, func(choice dispatcher.Choice) client.Choice { return client.Choice(choice) }),
		}
	})
}

func (s *server) release(w http.ResponseWriter, r *http.Request) error {
	if _, err := readQuery(r); err != nil {
		return err
	}
	var body struct {
		Choice string `json:"choice"`
	}
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReleaseBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return problem.New(http.StatusBadRequest, `the body is not valid (%v): send {"choice": "NAME"} with one of the hold's choices`, err)
	}
	return writeDone(w, s.Dispatcher.Release(r.Context(), chi.URLParam(r, "id"), body.Choice))
}
