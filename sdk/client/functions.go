package client

import (
	"context"
	"iter"

	"github.com/statefun-go/statefun/protocol"
)

// Functions lists the function types that have state, each as [protocol.ParseTypeName] reads it. Unlike
// [Client.Stats], it has those that have had no message since the workers started.
func (c *Client) Functions(ctx context.Context) iter.Seq2[string, error] {
	return list[string](ctx, c, "/v1/functions", protocol.TypeName{})
}
