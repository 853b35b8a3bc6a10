// Command golang serves the functions of the end-to-end tests. Those in this file use only the part of our SDK
// that Apache's Go SDK has too.
package main

import (
	"cmp"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/statefun-go/statefun/e2e/functions"
	"github.com/statefun-go/statefun/sdk/statefun"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: golang HOST:PORT [upgraded]")
	}
	registry := statefun.StatefulFunctionsBuilder()
	upgraded := slices.Contains(os.Args[2:], "upgraded")
	for _, spec := range append(slices.Concat(actions(upgraded), troublemakers(), publishers()), counter(upgraded), swap(), expiring(), actor(), ledger(), waiter()) {
		if err := registry.WithSpec(spec); err != nil {
			log.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", os.Args[1]) //nolint:noctx // The program runs until it is killed.
	if err != nil {
		log.Fatal(err)
	}
	log.Print("serving functions")
	log.Fatal(http.Serve(listener, reportBundles(registry.AsHandler())))
}

func function(typename string, states []statefun.ValueSpec, invoke statefun.StatefulFunctionPointer) statefun.StatefulFunctionSpec {
	return statefun.StatefulFunctionSpec{FunctionType: statefun.TypeNameFrom(typename), States: states, Function: invoke}
}

func jsonType(typename string) statefun.SimpleType {
	return statefun.MakeJsonType(statefun.TypeNameFrom(typename))
}

func reply(ctx statefun.Context, value any, valueType statefun.SimpleType) {
	if caller := ctx.Caller(); caller != nil {
		ctx.Send(statefun.MessageBuilder{Target: *caller, Value: value, ValueType: valueType})
	}
}

func counter(upgraded bool) statefun.StatefulFunctionSpec {
	count := statefun.ValueSpec{Name: "count", ValueType: statefun.Int32Type}
	last := statefun.ValueSpec{Name: "last", ValueType: statefun.StringType}
	states := []statefun.ValueSpec{count}
	if upgraded {
		states = append(states, last)
	}
	return function(functions.Counter, states, func(ctx statefun.Context, message statefun.Message) error {
		var seen int32
		ctx.Storage().Get(count, &seen)
		ctx.Storage().Set(count, seen+1)
		if upgraded {
			ctx.Storage().Set(last, message.AsString())
		}
		reply(ctx, seen+1, statefun.Int32Type)
		return nil
	})
}

func swap() statefun.StatefulFunctionSpec {
	boolean := statefun.ValueSpec{Name: "bool", ValueType: statefun.BoolType}
	integer := statefun.ValueSpec{Name: "int", ValueType: statefun.Int32Type}
	float := statefun.ValueSpec{Name: "float", ValueType: statefun.Float32Type}
	text := statefun.ValueSpec{Name: "string", ValueType: statefun.StringType}
	states := []statefun.ValueSpec{boolean, integer, float, text}
	return function(functions.Swap, states, func(ctx statefun.Context, message statefun.Message) error {
		switch {
		case message.IsBool():
			swapValue(ctx, boolean, message.AsBool())
		case message.IsInt32():
			swapValue(ctx, integer, message.AsInt32())
		case message.IsFloat32():
			swapValue(ctx, float, message.AsFloat32())
		case message.IsString():
			swapValue(ctx, text, message.AsString())
		default:
			for _, state := range states {
				ctx.Storage().Remove(state)
			}
			reply(ctx, struct{}{}, jsonType(functions.UnsetType))
		}
		return nil
	})
}

func swapValue[T bool | int32 | float32 | string](ctx statefun.Context, state statefun.ValueSpec, value T) {
	var previous T
	if ctx.Storage().Get(state, &previous) {
		reply(ctx, previous, state.ValueType)
	} else {
		reply(ctx, struct{}{}, jsonType(functions.UnsetType))
	}
	ctx.Storage().Set(state, value)
}

func expiring() statefun.StatefulFunctionSpec {
	afterWrite := statefun.ValueSpec{Name: "after_write", ValueType: statefun.BoolType, Expiration: statefun.ExpireAfterWrite(functions.TTL)}
	afterCall := statefun.ValueSpec{Name: "after_call", ValueType: statefun.BoolType, Expiration: statefun.ExpireAfterCall(functions.TTL)}
	forever := statefun.ValueSpec{Name: "forever", ValueType: statefun.BoolType}
	states := []statefun.ValueSpec{afterWrite, afterCall, forever}
	return function(functions.Expiring, states, func(ctx statefun.Context, message statefun.Message) error {
		if message.AsString() == "write" {
			for _, state := range states {
				ctx.Storage().Set(state, true)
			}
		}
		var presence functions.Presence
		ctx.Storage().Get(afterWrite, &presence.AfterWrite)
		ctx.Storage().Get(afterCall, &presence.AfterCall)
		ctx.Storage().Get(forever, &presence.Forever)
		reply(ctx, presence, jsonType(functions.PresenceType))
		return nil
	})
}

func actor() statefun.StatefulFunctionSpec {
	journal := statefun.ValueSpec{Name: "journal", ValueType: jsonType(functions.JournalType)}
	return function(functions.Actor, []statefun.ValueSpec{journal}, func(ctx statefun.Context, message statefun.Message) error {
		var script functions.Script
		if err := message.As(jsonType(functions.ScriptType), &script); err != nil {
			return err
		}
		entry := functions.Entry{Note: script.Note, Self: path(ctx.Self()), UnixMilli: time.Now().UnixMilli()}
		if caller := ctx.Caller(); caller != nil {
			entry.Caller = path(*caller)
		}
		var entries []functions.Entry
		ctx.Storage().Get(journal, &entries)
		ctx.Storage().Set(journal, append(entries, entry))

		for _, step := range script.Steps {
			switch {
			case step.Send != nil:
				if err := send(ctx, step.Send); err != nil {
					return err
				}
			case step.Cancel != "":
				token, err := statefun.NewCancellationToken(step.Cancel)
				if err != nil {
					return err
				}
				ctx.CancelDelayedMessage(token)
			case step.Answer != "":
				reply(ctx, step.Answer, statefun.StringType)
			case step.Publish != nil:
				ctx.SendEgress(statefun.GenericEgressBuilder{
					Target:    statefun.TypeNameFrom("io.statefun.playground/egress"),
					Value:     step.Publish,
					ValueType: jsonType("io.statefun.playground/EgressRecord"),
				})
			default:
				return errors.New(step.Fail)
			}
		}
		return nil
	})
}

func path(address statefun.Address) string { return address.FunctionType.String() + "/" + address.Id }

func send(ctx statefun.Context, send *functions.Send) error {
	message := statefun.MessageBuilder{
		Target:    statefun.Address{FunctionType: statefun.TypeNameFrom(cmp.Or(send.Function, functions.Actor)), Id: send.ID},
		Value:     send.Script,
		ValueType: jsonType(functions.ScriptType),
	}
	delay := time.Duration(send.DelayMillis) * time.Millisecond
	switch {
	case send.Token != "":
		token, err := statefun.NewCancellationToken(send.Token)
		if err != nil {
			return err
		}
		ctx.SendAfterWithCancellationToken(delay, token, message)
	case delay > 0:
		ctx.SendAfter(delay, message)
	default:
		ctx.Send(message)
	}
	return nil
}

func ledger() statefun.StatefulFunctionSpec {
	parcelType := jsonType(functions.ParcelType)
	receipts := statefun.ValueSpec{Name: "receipts", ValueType: jsonType(functions.ReceiptsType)}
	ballast := statefun.ValueSpec{Name: "ballast", ValueType: statefun.StringType}
	return function(functions.Ledger, []statefun.ValueSpec{receipts, ballast}, func(ctx statefun.Context, message statefun.Message) error {
		var parcel functions.Parcel
		if err := message.As(parcelType, &parcel); err != nil {
			return err
		}
		received := functions.Receipts{}
		if !ctx.Storage().Get(receipts, &received) {
			ctx.Storage().Set(ballast, strings.Repeat("x", parcel.Ballast))
		}
		received.Add(parcel.Stream, parcel.Number)
		ctx.Storage().Set(receipts, received)

		if len(parcel.Route) == 0 {
			return nil
		}
		hop := parcel.Route[0]
		parcel.Route = parcel.Route[1:]
		next := statefun.MessageBuilder{
			Target:    statefun.Address{FunctionType: ctx.Self().FunctionType, Id: hop.ID},
			Value:     parcel,
			ValueType: parcelType,
		}
		if hop.DelayMillis > 0 {
			ctx.SendAfter(time.Duration(hop.DelayMillis)*time.Millisecond, next)
		} else {
			ctx.Send(next)
		}
		return nil
	})
}
