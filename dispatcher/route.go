package dispatcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/statefun-go/statefun/dispatcher/partition"
	"github.com/statefun-go/statefun/dispatcher/peerpb"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/protocol"
)

const (
	minOwnerPoll = 2 * time.Millisecond
	maxOwnerPoll = 50 * time.Millisecond
	// maxOwnerWait keeps every repeat of a request within the time in which it is recognized.
	maxOwnerWait = partition.RepeatWindow / 2
	// closingOwnerWait is all that a worker which is stopping waits.
	closingOwnerWait = time.Second
)

// ErrNotSent is for [Peers.Forward] to wrap when no worker can have got the request.
var ErrNotSent = errors.New("the request reached no owner")

// Peers is the other workers of an application.
type Peers interface {
	// Forward gives a request to the [Dispatcher.ServePeer] of the worker that owns a partition, as far
	// as is known, and returns its answer.
	Forward(ctx context.Context, partition int, request []byte) ([]byte, error)
	// Refresh asks for news of who owns what. It does not wait for them.
	Refresh()
	// TakeoverTime is how long a partition can be without an owner when all is well otherwise.
	TakeoverTime() time.Duration
	Workers() []Worker
	// Holds returns the partitions that no worker may serve, each with its hold. The map must not be changed.
	Holds() map[int]Hold
	// AcceptLoss ends a partition's hold, if that is still the one with this id.
	AcceptLoss(ctx context.Context, partition int, holdID string) error
}

// uncertainty is a request that may or may not have happened.
type uncertainty struct{ cause error }

func (u uncertainty) Error() string { return u.cause.Error() }

func isUncertain(err error) bool {
	_, uncertain := errors.AsType[uncertainty](err)
	return uncertain
}

// uncertainAbout tells a client of the submissions that err has left in doubt.
func uncertainAbout(indexes []int, err error) *UncertainError {
	if doubt, ok := errors.AsType[uncertainty](err); ok {
		err = doubt.cause
	}
	return &UncertainError{Indexes: indexes, Cause: err}
}

func (d *Dispatcher) partitionOf(address protocol.Address) uint32 {
	return uint32(rows.PartitionOf(address, d.Partitions()))
}

// route takes a client's request to its partition's owner.
func (d *Dispatcher) route(ctx context.Context, request *peerpb.Request) (*peerpb.Response, error) {
	if err := d.readable(); err != nil {
		return nil, err
	}
	if !d.routing.TryAcquire(1) {
		return nil, unavailable(ErrStopped)
	}
	defer d.routing.Release(1)
	return d.findOwner(ctx, request)
}

// query is route for a request that leaves nothing uncertain if it goes unanswered.
func (d *Dispatcher) query(ctx context.Context, request *peerpb.Request) (*peerpb.Response, error) {
	response, err := d.route(ctx, request)
	if !isUncertain(err) {
		return response, err
	}
	// The loss that has cut the request short may have become a hold meanwhile.
	if hold, held := d.partitionHolds()[int(request.GetPartition())]; held {
		return nil, partition.Held(hold)
	}
	return nil, fmt.Errorf("%w: %s. Retry later", ErrUnavailable, err.Error())
}

// change is route for an operator's request, which is not safe to repeat blindly.
func (d *Dispatcher) change(ctx context.Context, request *peerpb.Request) (*peerpb.Response, error) {
	response, err := d.route(ctx, request)
	if isUncertain(err) {
		return nil, fmt.Errorf("%w (%s). Look before you repeat it", ErrUncertain, err.Error())
	}
	return response, err
}

// askAll asks some partitions at once, and returns their answers in the same order.
func askAll(partitions []int, ask func(number int) (*peerpb.Response, error)) ([]*peerpb.Response, error) {
	var group errgroup.Group
	responses := make([]*peerpb.Response, len(partitions))
	for i, number := range partitions {
		group.Go(func() (err error) {
			responses[i], err = ask(number)
			return err
		})
	}
	return responses, group.Wait()
}

// findOwner tries a request here and then elsewhere, and again while its partition changes hands.
func (d *Dispatcher) findOwner(ctx context.Context, request *peerpb.Request) (*peerpb.Response, error) {
	var doubt error
	var since time.Time
	began := time.Now()
	for poll := minOwnerPoll; ; poll = min(2*poll, maxOwnerPoll) {
		response, err := d.serve(ctx, request, false)
		if errors.Is(err, errNotHere) && d.config.Peers != nil {
			if hold, held := d.config.Peers.Holds()[int(request.GetPartition())]; held {
				return nil, cmp.Or(doubt, partition.Held(hold))
			}
			response, err = d.forward(ctx, request)
		}
		switch {
		case isUncertain(err):
			if doubt = err; !repeatable(request) {
				return nil, doubt
			}
		case doubt != nil && (errors.Is(err, ErrUnavailable) || errors.Is(err, ErrBacklogFull) || errors.Is(err, ErrNoEndpoint)):
			// The earlier attempt may yet get through.
			return nil, doubt
		case !errors.Is(err, errNotHere) && !errors.Is(err, ErrNotSent):
			return response, err
		}
		if since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) >= d.ownerWait() || !pause(ctx, poll) || (doubt != nil && tooLateToRepeat(began)) {
			if doubt != nil {
				return nil, doubt
			}
			return nil, d.errNoOwner(request, err)
		}
		d.config.Peers.Refresh()
	}
}

func (d *Dispatcher) ownerWait() time.Duration {
	switch {
	case d.config.Peers == nil || d.storage.Err() != nil || d.config.Health() != nil:
		return 0
	case d.closing.fired():
		return closingOwnerWait
	}
	return min(d.config.Peers.TakeoverTime(), maxOwnerWait)
}

func (d *Dispatcher) errNoOwner(request *peerpb.Request, last error) error {
	if d.config.Peers == nil {
		return unavailable(ErrStopped)
	}
	return fmt.Errorf("%w: no worker is serving partition %d (%s). Retry later", ErrUnavailable, request.GetPartition(), last.Error())
}

// repeatable reports whether a request may be made again when it is not known to have failed.
func repeatable(request *peerpb.Request) bool {
	if submit := request.GetSubmit(); submit != nil {
		return submit.GetToken() != "" || hasBriefKey(submit)
	}
	return request.GetTake() == nil && request.GetSavepoint() == nil && request.GetRepair() == nil && request.GetLetters() == nil
}

// hasBriefKey reports whether a key covers all of a submit, and is sure to be kept as long as a token would be.
func hasBriefKey(submit *peerpb.Submit) bool {
	entries := submit.GetEntries()
	return submit.GetWhole().GetBriefKey() || (len(entries) == 1 && entries[0].GetBriefKey())
}

// tooLateToRepeat reads the wall clock too, which goes on while a machine is suspended.
func tooLateToRepeat(began time.Time) bool {
	return max(time.Since(began), time.Since(began.Round(0))) >= maxOwnerWait
}

func (d *Dispatcher) forward(ctx context.Context, request *peerpb.Request) (*peerpb.Response, error) {
	if submit := request.GetSubmit(); submit != nil && !repeatable(request) {
		submit.Token = rand.Text()
	}
	encoded, err := proto.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.storage, cancel)()
	answer, err := d.config.Peers.Forward(ctx, int(request.GetPartition()), encoded)
	if errors.Is(err, ErrNotSent) {
		return nil, err
	}
	response := &peerpb.Response{}
	if err == nil {
		err = proto.Unmarshal(answer, response)
	}
	if err != nil {
		return nil, uncertainty{err}
	}
	return response, errorOf(response.GetRefusal())
}

// ServePeer answers another worker's request. It never forwards one, so none can go round in circles.
func (d *Dispatcher) ServePeer(ctx context.Context, encoded []byte) []byte {
	var response *peerpb.Response
	request := &peerpb.Request{}
	err := proto.Unmarshal(encoded, request)
	switch {
	case err != nil || int(request.GetPartition()) >= d.Partitions():
		err = fmt.Errorf("%w: a request from another worker is malformed. Check that all run the same application", ErrUnavailable)
	default:
		response, err = d.serve(ctx, request, true)
	}
	if errors.Is(err, errNotHere) {
		// The sender may know of a claim that this worker has yet to make.
		d.config.Peers.Refresh()
	}
	if err != nil {
		response = &peerpb.Response{Refusal: refusalOf(err)}
	}
	return rows.Encode(response)
}

// pause reports whether it waited the whole time.
func pause(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
