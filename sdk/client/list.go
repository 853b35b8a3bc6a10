package client

import (
	"context"
	"iter"
	"maps"
	"net/http"
	"net/url"

	"github.com/statefun-go/statefun/protocol"
)

type page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next"`
}

func list[T any](ctx context.Context, c *Client, path string, filter protocol.TypeName) iter.Seq2[T, error] {
	return pages[T](ctx, c, path, newRequest(http.MethodGet, path, http.StatusOK).only(filter).query)
}

func pages[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		r := newRequest(http.MethodGet, path, http.StatusOK)
		maps.Copy(r.query, query)
		for {
			current, err := decode[page[T]](ctx, c, r)
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range current.Items {
				if !yield(item, nil) {
					return
				}
			}
			if current.Next == "" {
				return
			}
			r.query.Set("after", current.Next)
		}
	}
}

// only narrows a request to one function or egress, unless that is zero.
func (r *request) only(target protocol.TypeName) *request {
	if target != (protocol.TypeName{}) {
		r.query.Set("function", target.String())
	}
	return r
}
