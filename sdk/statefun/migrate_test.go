package statefun_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
)

type (
	cartV1 struct{ Item string }
	cartV2 struct{ Items []string }
)

func TestMigrateReadsOlderTypesAndShapes(t *testing.T) {
	t.Parallel()
	cart := statefun.NewState("cart", statefun.JSON[cartV2]("shop/Cart"))
	cart = statefun.Migrate(cart, statefun.JSON[cartV1]("shop/Cart"), func(old cartV1) (cartV2, error) { return cartV2{[]string{old.Item}}, nil })
	cart = statefun.Migrate(cart, statefun.String, func(old string) (cartV2, error) {
		if old == "" {
			return cartV2{}, statefun.Terminal(errors.New("no item"))
		}
		return cartV2{strings.Fields(old)}, nil
	})
	var got string
	handler := serve(t, func(ctx statefun.Context, _ statefun.Message) error {
		value, _ := cart.Get(ctx)
		got = fmt.Sprint(value.Items)
		return nil
	}, cart.Spec())
	wantResponse(t, invoke(t, handler, request(messages(""))), `incomplete_invocation_context {missing_values {
		state_name: "cart" type_typename: "shop/Cart" expiration_spec {} older_typenames: "io.statefun.types/string"}}`)

	holding := func(value string) []byte {
		return reporting(`state {state_name: "cart" state_value ` + value + `}` + messages(""))
	}
	json := func(data string) string { return text(protocol.Value{Type: "shop/Cart", Data: []byte(data)}) }
	for stored, want := range map[string]string{
		str("a b"): "[a b]", json(`{"Item": "a"}`): "[a]", json(`{"Items": ["a"]}`): "[a]", json(`{}`): "[]", json(`{"Items": ["b"], "Newer": 1}`): "[b]",
	} {
		if wantResponse(t, invoke(t, handler, holding(stored)), `invocation_result {}`); got != want {
			t.Errorf("%s reads as %s, want %s", stored, got, want)
		}
	}
	wantFailure(t, invoke(t, handler, holding(str(""))), false, "no item")
	wantFailure(t, invoke(t, handler, holding(i32(1))), false, "a migration from it")
}

func TestOnlyJSONMigratesWithinOneTypename(t *testing.T) {
	t.Parallel()
	state := statefun.Migrate(statefun.NewState("n", statefun.Int32), statefun.Int32, func(old int32) (int32, error) { return old * 100, nil })
	_, err := statefun.Register(statefun.Spec(testType, noop, state.Spec()))
	wantError(t, err, "another typename")
}

func TestARouterRefusesTwoRoutesForOneType(t *testing.T) {
	t.Parallel()
	route := statefun.On(statefun.String, func(statefun.Context, string) error { return nil })
	wantError(t, panicOf(func() { statefun.Router(route, route) }), "two routes", "io.statefun.types/string")
}
