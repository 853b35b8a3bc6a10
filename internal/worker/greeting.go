package worker

import (
	"fmt"
	"slices"

	"github.com/statefun-go/statefun/dispatcher/routes"
	"github.com/statefun-go/statefun/internal/module"
	"github.com/statefun-go/statefun/protocol"
)

// greeting says where the worker is, and how to call the first function of the module that is not private. A call
// needs the token in tokenVariable, unless that is empty.
func greeting(url string, endpoints []module.Endpoint, tokenVariable string) string {
	curl := "curl"
	if tokenVariable != "" {
		curl += ` -H "Authorization: Bearer $` + tokenVariable + `"`
	}
	try := func(advice string, function protocol.TypeName) string {
		return fmt.Sprintf("statefun is ready at %s. %s:\n\n  %s -d hello %s/v1/call/%s/ada\n\n", url, advice, curl, url, function.Path())
	}
	placeholder := protocol.TypeName{Namespace: "NAMESPACE", Name: "NAME"}
	endpoints = slices.DeleteFunc(slices.Clone(endpoints), func(endpoint module.Endpoint) bool { return endpoint.Limits.Private })
	for _, endpoint := range endpoints {
		if endpoint.Functions.Name != routes.AnyName {
			return try("Try it", endpoint.Functions)
		}
		placeholder.Namespace = endpoints[0].Functions.Namespace
	}
	return try("Try it, with one of your functions for NAME", placeholder)
}
