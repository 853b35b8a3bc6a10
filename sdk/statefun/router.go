package statefun

import (
	"fmt"
	"maps"
	"slices"
)

// Route is the handler of one type of message, from [On].
type Route struct {
	messageType SimpleType
	handle      func(Context, Message) error
}

// On returns a route that decodes messages of a type for a handler. One that does not decode becomes a dead letter.
func On[T any](t Type[T], handle func(Context, T) error) Route {
	return Route{t.simple, func(ctx Context, message Message) error {
		value, err := t.Read(message)
		if err != nil {
			return Terminal(err)
		}
		return handle(ctx, value)
	}}
}

// Router returns a function, for [Spec], that passes each message to the route for its typename. A message of any other type
// becomes a dead letter. Router panics if two routes have one typename, or a route has none.
func Router(routes ...Route) func(Context, Message) error {
	byType := map[string]func(Context, Message) error{}
	for _, route := range routes {
		typename := must(typenameOf(route.messageType))
		if byType[typename] != nil {
			panic(fmt.Errorf("two routes are for %q: keep one", typename))
		}
		byType[typename] = route.handle
	}
	return func(ctx Context, message Message) error {
		typename := message.ToProtocol().Type
		if handle := byType[typename]; handle != nil {
			return handle(ctx, message)
		}
		return Terminal(fmt.Errorf("the message is a %.100q, and the function takes only %q: send one of those, or add a route",
			typename, slices.Sorted(maps.Keys(byType))))
	}
}
