package dispatcher_test

import (
	"errors"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher"
	"github.com/statefun-go/statefun/protocol"
)

// answering replies to "?" with what the address has seen, and is slow on anything else.
func answering(x *exchange) error {
	if !x.has("?") {
		return slowly(time.Minute, remember)(x)
	}
	x.send(x.callers[0], x.values[seen])
	return nil
}

func TestAQueryRunsBesideTheMailboxOnCommittedState(t *testing.T) {
	withPair(t, func(t *testing.T, p *pair) {
		a, far := p.near, cart(farID())
		p.near.carts.run(answering)
		p.open()
		for _, address := range []protocol.Address{nearCart, far} {
			a.send(address, "a")
			pass(time.Minute)
			a.send(address, "b")
			a.wantReply(a.Query(t.Context(), message(address, "?"), time.Second))(" a")
			_, err := a.Query(t.Context(), message(address, "slow"), time.Second)
			wantIs(t, err, dispatcher.ErrUnavailable)
		}
		pass(time.Hour)
		a.wantApplied(far, "a", "b")
	})
}

func TestAQueryShowsOnlyWhatIsDurable(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.carts.run(answering)
		a.open()
		a.send(cart("1"), "a")
		a.logs[0].appends.hold()
		pass(time.Minute)
		answered := inBackground(func() error {
			_, err := a.Query(t.Context(), message(cart("1"), "?"), time.Minute)
			return err
		})
		pass(time.Second)
		want(t, "answers before the state is durable", len(answered), 0)
		a.logs[0].appends.release()
		a.must(<-answered)
	})
}

func TestAQueryWithAnyOtherEffectIsRefusedAndStoresNothing(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		o := newOutside()
		a.open()
		for effect, code := range map[string]handler{
			"changed the state":  remember,
			"sent something":     func(x *exchange) error { x.send(stock("1"), ""); return nil },
			"besides its reply":  func(x *exchange) error { x.sendAfter(time.Second, "", stock("1"), ""); return nil },
			"something besides":  func(x *exchange) error { x.emit(outEgress, ""); return nil },
			"a step or a wait":   o.steps("pay"),
			"came to a step or ": script(awaitGo).handler(),
		} {
			a.carts.run(func(x *exchange) error { return errors.Join(answering(x), code(x)) })
			_, err := a.Query(t.Context(), message(cart("1"), "?"), time.Minute)
			wantIs(t, err, dispatcher.ErrConflict)
			wantText(t, "refusal", err.Error(), effect)
		}
		for reason, code := range map[string]handler{"answered 500": always(errCrashing), "sent nothing": always(nil)} {
			a.carts.run(code)
			_, err := a.Query(t.Context(), message(cart("1"), "?"), time.Minute)
			wantText(t, "failure", wantAs[*dispatcher.QueryError](t, err).Reason, reason)
		}
		o.want(t, "", 0)
		a.wantNoRows()
	})
}

func TestAQueryOfAnAgentGoesToItsOneListener(t *testing.T) {
	withApp(t, func(t *testing.T, a *app) {
		a.addAgent().on("plan", answering)
		a.open()
		a.must(a.PutValue(t.Context(), review("1"), seen, text("so far")))
		a.wantReply(a.Query(t.Context(), message(review("1"), "?"), time.Second))("so far")
		_, err := a.Query(t.Context(), dispatcher.Submission{Target: review("1"), Value: protocol.LongValue(1)}, time.Second)
		wantIs(t, err, dispatcher.ErrInvalid)
	})
}
