package statefun_test

import (
	"context"
	"math/big"
	"testing"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
)

func TestTypedStateWorksWithAnyContext(t *testing.T) {
	type waiting struct{ Caller statefun.Address }
	checkState(t, statefun.Int64, 7, func(got int64) bool { return got == 7 })
	checkState(t, statefun.String, "", func(got string) bool { return got == "" })
	checkState(t, statefun.JSON[waiting]("test/Waiting"), waiting{peer}, func(got waiting) bool { return got.Caller == peer })
	checkState(t, statefun.JSON[*order]("shop/Order"), &order{Count: 2}, func(got *order) bool { return got.Count == 2 })
	checkState(t, statefun.Protobuf[*wrapperspb.StringValue](), wrapperspb.String("hi"),
		func(got *wrapperspb.StringValue) bool { return got.GetValue() == "hi" })
}

func checkState[T comparable](t *testing.T, valueType statefun.Type[T], value T, isValue func(T) bool) {
	t.Helper()
	state := statefun.NewState("value", valueType)
	check := func(ctx statefun.Context) {
		var zero T
		if got, exists := state.Get(ctx); exists || got != zero {
			t.Errorf("unset %T = %v, %t", value, got, exists)
		}
		state.Set(ctx, value)
		if got, exists := state.Get(ctx); !exists || !isValue(got) {
			t.Errorf("set %T = %v, %t, want %v", value, got, exists, value)
		}
		state.Remove(ctx)
		if _, exists := state.Get(ctx); exists {
			t.Errorf("removed %T exists", value)
		}
	}
	during(t, check, state.Spec())
	check(newMock(nil))
	check(statefun.DeriveContext(newMock(nil), context.Background()))

	if got, err := valueType.Decode(must(valueType.Encode(value))); err != nil || !isValue(got) {
		t.Errorf("decoded %v, %v, want %v", got, err, value)
	}
}

func TestReadInsistsOnTheTypename(t *testing.T) {
	orders := statefun.JSON[order]("shop/Order")
	_, err := orders.Read(labelled("shop/Other", `{"item":"tea"}`))
	wantError(t, err, "shop/Other", "shop/Order")
	_, err = orders.Read(labelled("shop/Order", `{"item":`))
	wantError(t, err, "decode shop/Order")
	_, err = statefun.Type[string]{}.Decode(protocol.Value{})
	wantError(t, err, "ValueType is required")

	if !messageOf(order{}, orderType).Is(orders) || (statefun.Message{}).Is(statefun.Type[string]{}) {
		t.Error("Is does not follow a Type's typename")
	}
}

func TestAsChecksATypeAsItDoesTheSimpleTypeInIt(t *testing.T) {
	refund, orders := labelled("shop/Refund", `{"amount":3}`), statefun.JSON[order]("shop/Order")
	wantError(t, refund.As(orders, new(order)), "shop/Refund", "shop/Order")
	wantError(t, refund.As(statefun.TypeOf[order](orders), new(order)), "shop/Refund", "shop/Order")
	wantError(t, messageOf("5", nil).As(statefun.Protobuf[*wrapperspb.Int64Value](), new(wrapperspb.Int64Value)), protocol.StringType)

	var got order
	if err := labelled("kafka/Order", `{"count":2}`).As(orders, &got); err != nil || got.Count != 2 {
		t.Errorf("read %v, %v, want a count of 2", got, err)
	}
}

// account has a field whose MarshalJSON takes a pointer.
type account struct{ Balance big.Int }

func TestJSONUsesMarshalersThatTakeAPointer(t *testing.T) {
	accounts := statefun.JSON[account]("bank/Account")
	if got := string(must(accounts.Encode(account{*big.NewInt(7)})).Data); got != `{"Balance":7}`+"\n" {
		t.Errorf("encoded as %q", got)
	}

	runs, args := 0, account{*big.NewInt(7)}
	s := newStepper(t, func(ctx statefun.Context, _ statefun.Message) error {
		_, err := statefun.Step(ctx, "pay", args, yields(&runs, 0, nil))
		return err
	})
	s.finish()
	args = account{*big.NewInt(8)}
	wantFailure(t, s.call(), false, "has other args")
}

func TestReply(t *testing.T) {
	reply := func(ctx statefun.Context, _ statefun.Message) error {
		statefun.Reply(ctx, statefun.String, "hi")
		return nil
	}
	response := invoke(t, serve(t, reply), request(`invocations {} invocations {caller {namespace: "test" type: "peer" id: "p"}}`))
	wantResponse(t, response, `invocation_result {outgoing_messages {`+toPeer+` argument `+str("hi")+`}}`)

	for caller, want := range map[*statefun.Address]string{nil: "", &peer: "send hi to Address(test, peer, p)"} {
		mock := newMock(caller)
		if err := reply(mock, statefun.Message{}); err != nil || mock.String() != want {
			t.Errorf("effects = %q, %v, want %q", mock, err, want)
		}
	}
}
