package dispatcher

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/statefun-go/statefun/dispatcher/engine"
	"github.com/statefun-go/statefun/dispatcher/rows"
	"github.com/statefun-go/statefun/state"
)

func (d *Dispatcher) fail(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failLocked(cause)
}

func (d *Dispatcher) failLocked(cause error) {
	if d.storage.Err() == nil {
		d.failure = cause
		d.stop(fmt.Errorf("%w: %w", ErrStopped, cause))
		d.failed.fire()
	}
}

// absorb ends the ownerships that a write has lost, or the dispatcher for any other error. It reports whether
// the write's other partitions go on. flush is the flush that was being written, if any.
func (d *Dispatcher) absorb(doing string, err error, flush *engine.Flush) bool {
	lost := state.LostError{}
	if err = lost.Absorb(err); err != nil || (len(lost) > 0 && d.config.Peers == nil) {
		d.fail(fmt.Errorf("%s: %w", doing, errors.Join(err, lost.OrNil())))
		return false
	}
	if len(lost) > 0 {
		d.step(func(e *engine.Engine) {
			e.Lose(lost, flush)
			for number, cause := range lost {
				d.ownerships[number].Load().end(cause)
			}
		})
	}
	return true
}

// recoverPanic stops the dispatcher while the lock is still held, so that no half-done step can reach the changelog.
// Letting the panic go on would not do: net/http recovers it, and the worker would carry on.
func (d *Dispatcher) recoverPanic() {
	switch cause := recover().(type) {
	case nil:
	case rows.DamageError:
		d.failLocked(cause)
	default:
		d.failLocked(fmt.Errorf("a bug has stopped the worker, with all that it acknowledged intact; start it again, and report this: %v\n%s",
			cause, debug.Stack()))
	}
}

// recoverDamageUnlocked is for a request that decodes rows outside the lock.
func (d *Dispatcher) recoverDamageUnlocked(err *error) {
	if damage := asDamage(recover()); damage != nil {
		d.fail(damage)
		*err = unavailable(damage)
	}
}

// asDamage takes what recover returned, and lets any other panic go on.
func asDamage(recovered any) error {
	switch cause := recovered.(type) {
	case nil:
		return nil
	case rows.DamageError:
		return cause
	default:
		panic(cause)
	}
}
