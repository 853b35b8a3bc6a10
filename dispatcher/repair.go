package dispatcher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/statefun-go/statefun/dispatcher/call"
	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

const (
	// repairPatience is how long a repair waits for the call in flight, and an edit for the function's declarations.
	repairPatience = 5 * time.Second
	purgeWait      = 2 * time.Minute
)

// Precondition names what a repair is meant for. If that has moved on, the repair returns [ErrStale].
type Precondition = partition.Precondition

// ValueTag is what a [Precondition] names a state value by.
func ValueTag(value protocol.Value) string { return partition.ValueTag(value) }

// PutValue sets a state value, which must have the type that the function declares now, or else that of the value
// which it replaces. Like every repair it applies between two calls, ahead of the mailbox, and returns once that
// is durable.
func (d *Dispatcher) PutValue(ctx context.Context, address protocol.Address, name string, value protocol.Value, only ...Precondition) error {
	if err := (Submission{Target: address, Value: value}).Validate(d.routes.Load()); err != nil {
		return err
	}
	if err := checkValueName(name); err != nil {
		return err
	}
	declared, _ := json.Marshal(d.askDeclaration(ctx, address, name)) //nolint:errchkjson // Text and numbers always encode.
	return d.repair(ctx, address, only, &peerpb.Repair{Kind: uint32(partition.PutValue), Name: name, Value: peerValue(value), Declared: declared})
}

// askDeclaration sends a function, or each action of an agent, a request with no state and no message. That runs
// none of its code, and it answers with all that it declares.
func (d *Dispatcher) askDeclaration(ctx context.Context, address protocol.Address, name string) (declared partition.Declared) {
	ctx, cancel := context.WithTimeout(ctx, repairPatience)
	defer cancel()
	routes := d.routes.Load()
	functions := partition.Called(routes, address.Type)
	replies, errs := make([]*call.Reply, len(functions)), make([]error, len(functions))
	var asking sync.WaitGroup
	for i, function := range functions {
		request := &call.Request{Target: protocol.Address{Type: function, ID: address.ID}}
		if endpoint := routes.Endpoint(function); endpoint != nil {
			asking.Go(func() { replies[i], errs[i] = request.Do(ctx, endpoint.Caller, routes) })
		} else {
			errs[i] = errors.New(call.UnservedReason(function))
		}
	}
	asking.Wait()
	for i, reply := range replies {
		if errs[i] != nil {
			declared.Unanswered = errs[i].Error()
		} else if at := slices.IndexFunc(reply.Missing, func(d call.Declaration) bool { return d.Name == name }); at >= 0 {
			return partition.Declared{Declaration: reply.Missing[at]}
		}
	}
	return declared
}

// DeleteValue removes a state value, if it is set.
func (d *Dispatcher) DeleteValue(ctx context.Context, address protocol.Address, name string, only ...Precondition) error {
	if err := checkValueName(name); err != nil {
		return err
	}
	return d.repair(ctx, address, only, &peerpb.Repair{Kind: uint32(partition.DeleteValue), Name: name})
}

func checkValueName(name string) error {
	if name == "" || len(name) > protocol.MaxNameBytes || !utf8.ValidString(name) {
		return fmt.Errorf("%w: a state value's name must be UTF-8, not empty and within the limit of 4 KiB", ErrInvalid)
	}
	return nil
}

// Skip makes a dead letter of an address's first message. With none it returns [ErrNotFound].
func (d *Dispatcher) Skip(ctx context.Context, address protocol.Address, only ...Precondition) error {
	return d.repair(ctx, address, only, &peerpb.Repair{Kind: uint32(partition.Skip)})
}

// Cancel ends an agent's run as a dead letter, and keeps what has committed. With no run it returns [ErrNotFound].
func (d *Dispatcher) Cancel(ctx context.Context, agent protocol.Address, only ...Precondition) error {
	return d.repair(ctx, agent, only, &peerpb.Repair{Kind: uint32(partition.Cancel)})
}

// Rerun drops a journal from the step at which its replay differs. If none does, it returns [ErrConflict].
func (d *Dispatcher) Rerun(ctx context.Context, address protocol.Address, only ...Precondition) error {
	return d.repair(ctx, address, only, &peerpb.Repair{Kind: uint32(partition.Rerun)})
}

// Purge removes an address's state, its messages and the timers that it has set.
func (d *Dispatcher) Purge(ctx context.Context, address protocol.Address) error {
	return d.repair(ctx, address, nil, &peerpb.Repair{Kind: uint32(partition.Purge)})
}

func checkRepairable(address protocol.Address) error {
	if address.Type.Reserved() {
		return fmt.Errorf("%w: %s", ErrInvalid, call.ReservedReason(address.Type))
	}
	return checkAddress(address)
}

func (d *Dispatcher) repair(ctx context.Context, address protocol.Address, only []Precondition, repair *peerpb.Repair) error {
	if err := checkRepairable(address); err != nil {
		return err
	}
	repair.Address = []byte(rows.KeyOf(address))
	for _, precondition := range only {
		repair.Match, repair.Absent = append(repair.Match, precondition.Match...), repair.Absent || precondition.Absent
	}
	_, err := d.change(ctx, &peerpb.Request{Partition: d.partitionOf(address), Operation: &peerpb.Request_Repair{Repair: repair}})
	return err
}

func (s *service) repair(t *engine.Tenure, request *peerpb.Repair) {
	key := rows.AddressKey(request.GetAddress())
	repair := &partition.Repair{
		Kind: partition.RepairKind(request.GetKind()), If: Precondition{Match: request.GetMatch(), Absent: request.GetAbsent()},
		Name: request.GetName(), Value: valueOf(request.GetValue()),
		Done: func(err error) {
			if errors.Is(err, partition.ErrPurgeCutShort) {
				err = uncertainty{err}
			}
			s.outcomes <- outcome{&peerpb.Response{}, err}
		},
	}
	if declared := request.GetDeclared(); len(declared) > 0 {
		if err := json.Unmarshal(declared, &repair.Declared); err != nil {
			s.refuse(unavailable(err))
			return
		}
	}
	s.patience, s.impatience = repairPatience, func() { t.Insist(key, repair) }
	t.Repair(key, repair)
}
