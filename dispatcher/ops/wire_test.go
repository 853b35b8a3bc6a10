package ops

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/agent"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/shard"
	"github.com/statefun-go/statefun/state"
)

// fill sets every exported field to something that is not zero, with strings that are not UTF-8.
func fill(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1_800_000_000, 5).UTC()))
	case v.CanInt():
		v.SetInt(1)
	case v.CanUint():
		v.SetUint(1)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.String:
		v.SetString("\xff\x00")
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case v.Kind() == reflect.Array:
		fill(v.Index(0))
	default:
		for _, field := range v.Fields() {
			if field.CanSet() {
				fill(field)
			}
		}
	}
}

func samples(t testing.TB) (all []Erased) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(decoders)) {
		op, _ := decoders[name](nil)
		fill(reflect.ValueOf(op.op).Elem())
		all = append(all, op)
	}
	return all
}

func TestEveryOperationCrossesWhole(t *testing.T) {
	for _, op := range samples(t) {
		if got, err := Decode(op.encode(), 4); err != nil || !reflect.DeepEqual(got.op, op.op) {
			t.Errorf("%+v arrives as %+v, %v", op.op, got.op, err)
		}
	}
}

func TestEveryOperationIsRegistered(t *testing.T) {
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		source, _ := os.ReadFile(file)
		for _, match := range regexp.MustCompile(`\nfunc \(\w* ?\*(\w+)\) Apply\(`).FindAllSubmatch(source, -1) {
			if decoders[string(match[1])] == nil {
				t.Errorf("%s would work only on the worker that it comes in at: register it", match[1])
			}
		}
	}
}

func crosses[Answer any](t *testing.T) {
	t.Helper()
	var answer Answer
	fill(reflect.ValueOf(&answer).Elem())
	if got, err := DecodeAnswer[Answer](EncodeAnswer(answer, nil)); err != nil || !reflect.DeepEqual(got, answer) {
		t.Errorf("%+v arrives as %+v, %v", answer, got, err)
	}
}

func TestAnswersCrossWhole(t *testing.T) {
	crosses[partition.MailboxInfo](t)
	crosses[agent.RunInfo](t)
	crosses[Counts](t)
	crosses[shard.Stats](t)
	crosses[state.Page](t)
}

func TestAnErrorKeepsItsKindAndOneOfNoKindIsUncertain(t *testing.T) {
	cross := func(err error) error {
		_, err = DecodeAnswer[None](EncodeAnswer(nil, err))
		return err
	}
	for _, kind := range kinds {
		sent := &SubmissionError{Index: 3, Err: fmt.Errorf("%w: why", kind)}
		got, ok := errors.AsType[*SubmissionError](cross(sent))
		if !ok || got.Index != 3 || !errors.Is(got, kind) || got.Error() != sent.Error() {
			t.Errorf("%v arrives as %v", sent, got)
		}
	}
	for _, sent := range []error{errors.New("odd"), UncertainError{partition.ErrUnavailable}} {
		if got := cross(sent); !IsUncertain(got) {
			t.Errorf("%v arrives as the refusal %v", sent, got)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, op := range samples(f) {
		f.Add(op.encode())
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		op, err := Decode(encoded, 4)
		if err != nil && !errors.Is(err, partition.ErrUnavailable) {
			t.Fatalf("the error is %v", err)
		}
		if err == nil && uint(op.Traits(4).Partition) >= 4 {
			t.Fatalf("it is for partition %d of 4", op.Traits(4).Partition)
		}
	})
}
