package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

// storageWait is how long a request waits for storage before it gives up.
const storageWait = 10 * time.Second

var errNotHere = errors.New("the partition is not on this worker")

type outcome struct {
	response *peerpb.Response
	err      error
}

// service is one request on its partition's owner.
type service struct {
	dispatcher *Dispatcher
	owned      *Ownership
	// remote says that the answer has a network to cross.
	remote   bool
	outcomes chan outcome
	// impatience, if set, is what the request does once it has waited for as long as patience.
	impatience func()
	patience   time.Duration
}

// serve carries out a request if this worker owns its partition, and returns errNotHere if not.
func (d *Dispatcher) serve(ctx context.Context, request *peerpb.Request, remote bool) (*peerpb.Response, error) {
	owned := d.ownerships[request.GetPartition()].Load()
	if owned == nil || owned.ctx.Err() != nil {
		return nil, errNotHere
	}
	// The sender has checked only its own disk. A bulk send that has passed its check goes in whole.
	if submit := request.GetSubmit(); remote && submit != nil && partition.Admission(submit.GetAdmission()) != partition.AcceptChecked {
		if err := d.config.Room(); err != nil {
			return nil, unavailable(err)
		}
	}
	if request.GetSubmit() != nil || request.GetDeliver() != nil {
		if err := owned.waitForRoom(ctx); err != nil {
			return nil, err
		}
	}
	s := &service{dispatcher: d, owned: owned, remote: remote, outcomes: make(chan outcome, 1)}
	begun := false
	d.step(func(*engine.Engine) {
		if begun = owned.tenure.Open(); begun {
			s.begin(owned.tenure, request)
		}
	})
	if !begun {
		return nil, errNotHere
	}
	if s.impatience != nil {
		patient := ctx
		if request.GetRepair() != nil {
			// A client that hangs up is no reason to void a call.
			patient = context.WithoutCancel(ctx)
		}
		if result, ok := s.receive(patient, s.patience); ok {
			return result.response, result.err
		}
		d.step(func(*engine.Engine) {
			if owned.tenure.Open() {
				s.impatience()
			}
		})
	}
	limit := storageWait
	if request.GetTake() != nil {
		// Giving up would lose the record.
		limit = math.MaxInt64
	} else if partition.RepairKind(request.GetRepair().GetKind()) == partition.Purge {
		limit = purgeWait
	}
	if result, ok := s.receive(ctx, limit); ok {
		return result.response, result.err
	}
	return nil, uncertainty{cmp.Or(owned.Cause(), context.Cause(ctx), d.config.Health(), errStorageSlow)}
}

// waitForRoom waits while storage is too far behind for more messages.
func (o *Ownership) waitForRoom(ctx context.Context) error {
	hasRoom := func(e *engine.Engine) bool { return !e.Congested() }
	if o.dispatcher.check(hasRoom) == nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, storageWait, errStorageSlow)
	defer cancel()
	if err := o.dispatcher.waitUntil(ctx, hasRoom); err != nil {
		return unavailable(err)
	}
	return nil
}

func (s *service) receive(ctx context.Context, limit time.Duration) (result outcome, ok bool) {
	timeout := time.NewTimer(limit)
	defer timeout.Stop()
	select {
	case result = <-s.outcomes:
		return result, true
	case <-timeout.C:
	case <-ctx.Done():
	case <-s.owned.Done():
	}
	select {
	case result = <-s.outcomes:
		return result, true
	default:
		return result, false
	}
}

func (s *service) answer(response *peerpb.Response) { s.outcomes <- outcome{response: response} }
func (s *service) refuse(err error)                 { s.outcomes <- outcome{err: err} }

// begin runs under the lock. It gives one outcome, now or in a later step.
func (s *service) begin(t *engine.Tenure, request *peerpb.Request) {
	switch operation := request.GetOperation().(type) {
	case *peerpb.Request_Submit:
		s.submit(t, operation.Submit)
	case *peerpb.Request_Await:
		t.Await(operation.Await.GetReplyId(), s.wait(operation.Await))
	case *peerpb.Request_Deliver:
		t.Accept(deliveryOf(operation.Deliver, t.Number), func(mark uint64) { s.answer(&peerpb.Response{Mark: mark}) })
	case *peerpb.Request_ReadState:
		t.ReadState(rows.AddressKey(operation.ReadState), s.answerValues)
	case *peerpb.Request_Take:
		s.take(t, operation.Take)
	case *peerpb.Request_Scan:
		scan := operation.Scan
		t.Scan(state.Range{From: string(scan.GetFrom()), To: string(scan.GetTo()), Limit: int(scan.GetLimit())}, s.answerPage)
	case *peerpb.Request_Get:
		t.Get(string(operation.Get), func(row state.Row) { s.answer(&peerpb.Response{Data: row.Value, Found: row.Found}) })
	case *peerpb.Request_Totals:
		totals := totalsOf(t)
		t.AfterDurable(func() { s.answer(&peerpb.Response{Totals: totals}) })
	case *peerpb.Request_Savepoint:
		s.savepointStep(t, operation.Savepoint)
	case *peerpb.Request_Repair:
		s.repair(t, operation.Repair)
	case *peerpb.Request_PauseFunction:
		s.pauseFunction(t, operation.PauseFunction)
	case *peerpb.Request_InFlight:
		s.countInFlight(t, operation.InFlight)
	case *peerpb.Request_Letters:
		s.clearLetters(t, operation.Letters)
	case *peerpb.Request_ReadRun:
		read := operation.ReadRun
		t.ReadRun(rows.AddressKey(read.GetAddress()), read.GetFrom(), read.GetLimit(), func(run Run, err error) { answerJSON(s, run, err) })
	case *peerpb.Request_ReadMailbox:
		read := operation.ReadMailbox
		t.ReadMailbox(rows.AddressKey(read.GetAddress()), read.GetLimit(), func(mailbox Mailbox) { answerJSON(s, mailbox, nil) })
	case *peerpb.Request_ReleaseHold:
		s.releaseHold(t, operation.ReleaseHold)
	case *peerpb.Request_Settle:
		t.Settle(func() { s.answer(&peerpb.Response{}) })
	case *peerpb.Request_Stats:
		answerJSON(s, signedStats{s.dispatcher.config.Address, s.dispatcher.engine.Stats()}, nil)
	default:
		s.refuse(fmt.Errorf("%w: the partition's owner does not know this request. Finish upgrading the workers", ErrUnavailable))
	}
}

func (s *service) submit(t *engine.Tenure, submit *peerpb.Submit) {
	intake := partition.Intake{Admission: partition.Admission(submit.GetAdmission()), Token: submit.GetToken(), Whole: entryOf(submit.GetWhole())}
	intake.Entries = make([]partition.Entry, len(submit.GetEntries()))
	for i, entry := range submit.GetEntries() {
		intake.Entries[i] = entryOf(entry)
	}
	if submit.GetAwait() != nil {
		intake.Waiter = s.wait(submit.GetAwait())
	}
	t.Submit(intake, func(index int, refusal error) {
		switch {
		case intake.Waiter != nil:
		case refusal != nil:
			t.AfterDurable(func() { s.refuse(&SubmissionError{Index: index, Err: refusal}) })
		case intake.Admission == partition.CheckOnly:
			s.answer(nil)
		default:
			t.AfterDurable(func() { s.answer(nil) })
		}
	})
}
