package statefun

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/statefun-go/statefun/protocol"
)

// Migrate returns a state's declaration that also reads what was stored as an older type. Register the result, and
// migrate it again for each further type.
//
//	var cart = statefun.Migrate(statefun.NewState("cart", cartV2), cartV1, upgradeCart)
//
// Get converts an older value each time, and the next Set stores the new type. So convert must be deterministic. Its error
// fails the invocation, and leaves the value as it is.
//
// If from has the state's own typename, both must be JSON, and a value is older if it has a field that T lacks, or one that does
// not decode as T's. A change that only adds a field therefore needs a new typename.
func Migrate[Old, T any](state State[T], from Type[Old], convert func(Old) (T, error)) State[T] {
	own, _ := state.spec.ValueType.(migratingType)
	if own.SimpleType == nil {
		own.SimpleType = state.spec.ValueType
	}
	current := TypeOf[T](own.SimpleType)
	own.migrations = append(slices.Clip(own.migrations), migration{
		from: from.simple, older: reflect.TypeFor[Old](), current: reflect.TypeFor[T](),
		convert: func(stored protocol.Value) (protocol.Value, error) {
			old, err := from.Decode(stored)
			if err != nil {
				return stored, err
			}
			value, err := convert(old)
			if err != nil {
				return stored, err
			}
			return current.Encode(value)
		},
	})
	state.spec.ValueType = own
	return state
}

// migratingType is a state's type, with the ways to it from older ones.
type migratingType struct {
	SimpleType
	migrations []migration
}

type migration struct {
	from SimpleType
	// older and current tell two shapes of JSON apart.
	older, current reflect.Type
	convert        func(protocol.Value) (protocol.Value, error)
}

// olderTypenames checks the migrations to a typename, and returns the others that they read.
func (t migratingType) olderTypenames(current string) (older []string, err error) {
	for _, m := range t.migrations {
		typename, err := typenameOf(m.from)
		_, fromJSON := m.from.(jsonType)
		_, toJSON := t.SimpleType.(jsonType)
		switch {
		case err != nil:
			return nil, fmt.Errorf("a migration: %w", err)
		case typename != current:
			older = append(older, typename)
		case !fromJSON || !toJSON:
			return nil, fmt.Errorf("a migration is from its own typename %q, which only JSON allows: give the new type another typename", current)
		}
	}
	return older, nil
}

// migrate returns a stored value as the current type, or as it is if no migration is for it. Of several shapes under one
// typename, the one that fits exactly counts. A value of the current typename that fits none, such as one from a newer
// release of the function, stays as it is.
func (t migratingType) migrate(stored protocol.Value, current string) (protocol.Value, error) {
	var chosen *migration
	for i := range t.migrations {
		m := &t.migrations[i]
		if m.from.GetTypeName().String() != stored.Type || (stored.Type == current && decodesExactly(stored.Data, m.current)) {
			continue
		}
		if decodesExactly(stored.Data, m.older) {
			return m.convert(stored)
		}
		if chosen == nil && stored.Type != current {
			chosen = m
		}
	}
	if chosen == nil {
		return stored, nil
	}
	return chosen.convert(stored)
}
