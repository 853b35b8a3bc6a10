package statefun_test

import (
	"encoding/json"
	"errors"
	"math/big"
	"testing"
	"time"

	"github.com/statefun-go/statefun/sdk/statefun"
)

type hiddenReceipt struct{ id string }

type shownReceipt struct {
	ID      string
	Skipped string `json:"-"`
	hidden  string
}

func TestAResultThatJSONWouldChangeIsNotRecorded(t *testing.T) {
	t.Parallel()
	record := func(result any) *stepper {
		return newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
			_, err := statefun.Step(ctx, "a", nil, yields(new(int), result, nil))
			return err
		})
	}
	for want, results := range map[string][]any{
		"not UTF-8":                   {"\xff", &shownReceipt{ID: "a\xc3"}, map[string]int{"\xff": 1}, []any{struct{ shownReceipt }{shownReceipt{ID: "\xff"}}}},
		"none of whose fields is exp": {hiddenReceipt{"r"}, []*hiddenReceipt{{"r"}}, struct{ Err error }{errors.New("no")}},
	} {
		for _, result := range results {
			wantFailure(t, record(result).call(), true, want)
		}
	}
	for _, result := range []any{
		"\ufffd", `\ufffd`, json.RawMessage(`"\ufffd"`), []byte("\xff"), struct{}{}, hiddenReceipt{}, time.Now(), big.NewInt(7),
		shownReceipt{Skipped: "\xff", hidden: "\xff"}, struct{ *shownReceipt }{}, nil,
	} {
		// The empty map makes the encoding look as if something could be lost.
		wantResponse(t, record([]any{result, map[string]int{}}).finish(), `invocation_result {}`)
	}
}

func TestArgsThatJSONCannotSeeBeginNoStep(t *testing.T) {
	t.Parallel()
	runs := 0
	var args any = hiddenReceipt{"r"}
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, err := statefun.Step(ctx, "a", args, yields(&runs, 0, nil))
		return err
	})
	wantFailure(t, s.call(), false, "none of whose fields is exported")

	// A step that was begun with such args goes on.
	args = struct{}{}
	s.callOnce()
	args = hiddenReceipt{"r"}
	if wantResponse(t, s.finish(), `invocation_result {}`); runs != 1 {
		t.Errorf("%d runs, want 1", runs)
	}
}
