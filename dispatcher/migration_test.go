package dispatcher_test

import (
	"strings"
	"testing"

	"github.com/statefun-go/statefun/sdk/statefun"
)

func TestStateOfAnOlderTypeIsMigratedAndNoMessageIsBlamed(t *testing.T) {
	t.Parallel()
	for name, between := range map[string]func(*app){"a running worker": func(*app) {}, "a new worker": (*app).restart} {
		t.Run(name, func(t *testing.T) {
			withApp(t, func(t *testing.T, a *app) {
				lists := statefun.JSON[[]string]("test/List")
				list := statefun.Migrate(statefun.NewState(seen, lists), rawText, func(old string) ([]string, error) { return strings.Fields(old), nil })
				a.carts.MaxAttempts = 1
				a.open()
				a.send(cart("1"), "a", "b")
				a.carts.deploy(onSDK(func(ctx statefun.Context, message statefun.Message) error {
					before, _ := list.Get(ctx)
					list.Set(ctx, append(before, bodyOf(message)))
					return nil
				}, list.Spec()))
				between(a)
				a.send(cart("1"), "c", "d")
				want(t, "state", a.value(cart("1"), seen), `["a","b","c","d"]`+"\n")
				a.wantIdle()
			})
		})
	}
}
