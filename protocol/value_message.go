package protocol

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/statefun-go/statefun/protocol/rawjson"
)

// Message is a value on its way from outside to a function. Its JSON form is one line of a bulk send:
//
//	{"function": "shop/cart", "id": "ada", "type": "io.statefun.types/long", "value": 3, "delay": "5s"}
type Message struct {
	Target Address
	Value  Value
	// Delay, if positive, is how long the message waits before it is delivered.
	Delay time.Duration
	// IdempotencyKey, unless empty, makes a repeat for the same target have no second effect.
	IdempotencyKey string
}

// MarshalJSON writes the message on one line. The value goes as "json" only if that keeps every byte.
func (m Message) MarshalJSON() ([]byte, error) {
	if err := m.Target.Validate(); err != nil {
		return nil, err
	}
	if !utf8.ValidString(m.IdempotencyKey) || !utf8.ValidString(m.Value.Type) {
		return nil, errors.New("the idempotency key or the value's typename is not valid UTF-8: encode it, in hex for example")
	}
	inline := m.Value.JSON()
	if !bytes.Equal(inline, m.Value.Data) {
		inline = nil
	}
	out := appendString([]byte(`{"function":`), m.Target.Type.String())
	out = appendString(append(out, `,"id":`...), m.Target.ID)
	out = m.Value.appendMembers(append(out, ','), inline)
	if m.Delay > 0 {
		out = appendString(append(out, `,"delay":`...), m.Delay.String())
	}
	if m.IdempotencyKey != "" {
		out = appendString(append(out, `,"idempotencyKey":`...), m.IdempotencyKey)
	}
	return append(out, '}'), nil
}

// UnmarshalJSON is as strict as [Value.UnmarshalJSON]. The delay and the key may be absent or null.
func (m *Message) UnmarshalJSON(data []byte) error {
	const expected = `"function", "id", "type", one of "value", "json" and "base64", and optionally "delay" and "idempotencyKey"`
	var members messageMembers
	if err := readObject(data, members.field, expected); err != nil {
		return err
	}
	message, err := members.message()
	if err == nil {
		*m = message
	}
	return err
}

type messageMembers struct {
	valueMembers
	function, id, delay, key json.RawMessage
}

func (m *messageMembers) field(name string) *json.RawMessage {
	switch name {
	case "function":
		return &m.function
	case "id":
		return &m.id
	case "delay":
		return &m.delay
	case "idempotencyKey":
		return &m.key
	}
	return m.valueMembers.field(name)
}

func (m *messageMembers) message() (Message, error) {
	var message Message
	function, err := rawjson.String("function", m.function, "shop/cart")
	if err != nil {
		return Message{}, err
	}
	if message.Target.Type, err = ParseTypeName(function); err != nil {
		return Message{}, err
	}
	if message.Target.ID, err = rawjson.String("id", m.id, "42"); err != nil {
		return Message{}, err
	}
	if message.Value, err = m.value(); err != nil {
		return Message{}, err
	}
	if given(m.delay) {
		if message.Delay, err = readDelay(m.delay); err != nil {
			return Message{}, err
		}
	}
	if given(m.key) {
		if message.IdempotencyKey, err = rawjson.String("idempotencyKey", m.key, "order-42"); err != nil {
			return Message{}, err
		}
	}
	return message, message.Target.Validate()
}

func given(raw json.RawMessage) bool { return raw != nil && string(raw) != "null" }

func readDelay(raw json.RawMessage) (time.Duration, error) {
	text, err := rawjson.String("delay", raw, "5s")
	if err != nil {
		return 0, err
	}
	delay, err := time.ParseDuration(text)
	if err != nil || delay < 0 {
		return 0, fmt.Errorf("the delay %.100q is not a duration of zero or more: write one such as 500ms, 5s or 1h30m", text)
	}
	return delay, nil
}
