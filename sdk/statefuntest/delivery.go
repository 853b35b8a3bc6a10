package statefuntest

import (
	"fmt"
	"strings"
	"time"

	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
	"github.com/statefun-go/statefun/sdk/statefun"
)

// Delivery is a message at its target.
type Delivery struct {
	// Time is by the App's clock.
	Time   time.Time
	Target statefun.Address
	// Caller is nil for a message from [App.Send]. For a [statefun.Call] it is where to send the reply.
	Caller  *statefun.Address
	Message statefun.Message
}

func newDelivery(at time.Time, target, caller protocol.Address, value protocol.Value) Delivery {
	delivery := Delivery{Time: at, Target: statefun.AddressFromProtocol(target), Message: statefun.MessageFromProtocol(value)}
	if caller != (protocol.Address{}) {
		delivery.Caller = new(statefun.AddressFromProtocol(caller))
	}
	return delivery
}

// describe returns the message's type and sender.
func (d Delivery) describe() string {
	sender := "the test"
	switch {
	case d.Caller == nil:
	case d.Caller.ToProtocol().Type == rows.JournalType:
		sender = "a function's call"
	case !d.Caller.ToProtocol().Type.Reserved():
		sender = fmt.Sprintf("%.200q", d.Caller.ToProtocol())
	}
	return fmt.Sprintf("a %.200q from %s", d.Message.ToProtocol().Type, sender)
}

// trail counts deliveries and keeps the last few, to show a cycle.
type trail struct {
	count int
	last  [6]Delivery
}

func (t *trail) add(delivery Delivery) {
	t.last[t.count%len(t.last)] = delivery
	t.count++
}

func (t *trail) String() string {
	var lines []string
	for i := max(t.count-len(t.last), 0); i < t.count; i++ {
		delivery := t.last[i%len(t.last)]
		lines = append(lines, fmt.Sprintf("\t%.200q got %s", delivery.Target.ToProtocol(), delivery.describe()))
	}
	return strings.Join(lines, "\n")
}
