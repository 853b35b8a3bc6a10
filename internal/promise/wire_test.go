package promise

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/statefun-go/statefun/protocol/pb"
)

// A function that was built with an earlier SDK knows fields only by their numbers, so the facts have no names.
func TestWireFieldsOnlyGrow(t *testing.T) {
	var facts []string
	var describe func(path string, message protoreflect.MessageDescriptor)
	describe = func(path string, message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			name := fmt.Sprintf("%s.%d", path, field.Number())
			facts = append(facts, fmt.Sprintf("%s: %s %s", name, field.Cardinality(), field.Kind()))
			if field.Message() != nil && field.Message() != message {
				describe(name, field.Message())
			}
		}
	}
	describe("call", (&pb.ToFunction{}).ProtoReflect().Descriptor())
	describe("reply", (&pb.FromFunction{}).ProtoReflect().Descriptor())
	Keep(t, "testdata/wire.txt", facts)
}
