package api

import (
	"net/http"

	"github.com/statefun-go/statefun/protocol"
)

func (s *server) functions(w http.ResponseWriter, r *http.Request) error {
	query, err := readListQuery(r)
	if err != nil {
		return err
	}
	page, err := s.Dispatcher.Functions(r.Context(), query.after, query.limit)
	if err != nil {
		return err
	}
	return writePage(w, page, protocol.TypeName.String)
}
