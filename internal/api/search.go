package api

import (
	"errors"
	"net/http"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/internal/api/problem"
	"github.com/statefun-go/statefun/internal/filter"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/client"
)

func (s *server) search(w http.ResponseWriter, r *http.Request) error {
	function, err := parseFunction(wildcard(r))
	if err != nil {
		return err
	}
	query, err := readListQuery(r, "prefix", "values", "where")
	if err != nil {
		return err
	}
	search := dispatcher.Search{Function: function, Prefix: query.Get("prefix")}
	if search.Values, err = readFlag(query.Values, "values"); err != nil {
		return err
	}
	if query.Has("where") {
		if search.Where, err = readFilter(query.Get("where")); err != nil {
			return err
		}
	}
	page, err := s.Dispatcher.Search(r.Context(), search, query.after, query.limit)
	switch {
	case err != nil:
		return err
	case !search.Values:
		return writePage(w, page, func(found dispatcher.Found) string { return found.ID })
	}
	return writePage(w, page, func(found dispatcher.Found) client.Found {
		values := make(map[string]protocol.Value, len(found.Values))
		for _, value := range found.Values {
			values[value.Name] = protocol.Value{Type: value.Type, Data: value.Data}
		}
		return client.Found{ID: found.ID, Values: values}
	})
}

func readFilter(expression string) (*filter.Filter, error) {
	compiled, err := filter.Compile(expression)
	if err == nil {
		return compiled, nil
	}
	refusal := problem.Invalid(err)
	if mistake, placed := errors.AsType[*filter.SyntaxError](err); placed {
		refusal.Line, refusal.Column = mistake.Line, mistake.Column
	}
	return nil, refusal
}
