package redisstore

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/statefun-go/statefun/state"
)

// hash reads the fields of a Redis hash, and remembers one that is missing or malformed.
type hash struct {
	values map[string]string
	err    error
}

func parseHash(reply *redis.Cmd) *hash {
	pairs, err := reply.StringSlice()
	h := &hash{values: map[string]string{}, err: err}
	for i := 0; i+1 < len(pairs); i += 2 {
		h.values[pairs[i]] = pairs[i+1]
	}
	return h
}

func (h *hash) empty() bool {
	return len(h.values) == 0 && h.err == nil
}

func (h *hash) text(field string) string {
	if h.values[field] == "" {
		h.err = fmt.Errorf("it has no %s", field)
	}
	return h.values[field]
}

func (h *hash) number(field string) uint64 {
	n, err := strconv.ParseUint(h.values[field], 10, 64)
	if err != nil {
		h.err = fmt.Errorf("its %s is not a number", field)
	}
	return n
}

// optional returns zero for a number that is missing.
func (h *hash) optional(field string) uint64 {
	if h.values[field] == "" {
		return 0
	}
	return h.number(field)
}

func decode[T any](h *hash, field string) (value T) {
	if json.Unmarshal([]byte(h.values[field]), &value) != nil {
		h.err = fmt.Errorf("its %s is malformed", field)
	}
	return value
}

func encode[T state.Succession | state.Report](value T) []byte {
	encoded, _ := json.Marshal(value) // These hold only numbers, flags and text.
	return encoded
}

func (h *hash) flag(field string) bool {
	return h.values[field] == "1"
}

func (h *hash) position(index, checksum string) state.Position {
	return state.Position{Index: h.number(index), Checksum: h.number(checksum)}
}
