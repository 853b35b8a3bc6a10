package ops

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

var submission = partition.Submission{
	Target: protocol.Address{Type: protocol.TypeName{Namespace: "shop", Name: "cart"}, ID: "1234"}, Value: protocol.StringValue("twenty bytes of text"),
}

func cross[Answer any](b *testing.B, forwarder *Forwarder, op Op[Answer], answer Answer) {
	erased := Erase(op)
	if _, err := Decode(forwarder.Encode(erased), 1); err != nil {
		b.Fatal(err)
	}
	if _, err := DecodeAnswer[Answer](EncodeAnswer(answer, nil)); err != nil {
		b.Fatal(err)
	}
	forwarder.Finish(erased, true)
}

func BenchmarkCrossingOfACall(b *testing.B) {
	forwarder, entries := NewForwarder(rand.Text(), 1), []partition.Entry{partition.NewCall(submission, rand.Text())}
	for b.Loop() {
		cross(b, forwarder, &Submit{Entries: entries, Await: &Await{Timeout: time.Second, Keeping: partition.DropSlot}}, submission.Value)
	}
}

func BenchmarkCrossingOfADelivery(b *testing.B) {
	delivery := &Deliver{}
	for range 4 {
		delivery.Envelopes = append(delivery.Envelopes, partition.NewSend(submission, rows.Origin{}).Envelope)
	}
	for b.Loop() {
		cross(b, nil, delivery, 1)
	}
}
