package origin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/guard"
)

// windDown is how long a function whose context has ended gets to return, so that
// one which honours its context is not left running behind its caller.
const windDown = 10 * time.Millisecond

var errGoexit = errors.New("levee: the loader called runtime.Goexit")

// Run calls fn on the load's permit, under the origin's breaker and timeout. It returns
// on time whatever fn does, but the permit goes back only when fn returns: until
// then the database may still be working.
//
// If the permit is withdrawn and the load fails, the error wraps ErrWithdrawn.
func Run[T any](ctx context.Context, o *Origin, load *Load, fn func(context.Context) (T, error)) (result T, err error) {
	pass, ok := o.breaker.allow(load.Source, load.IDs)
	if !ok && !load.ForProbe {
		load.Permit.Release()
		return result, o.refuse()
	}
	load.probing = pass.probe || load.ForProbe
	// The record is deferred because IsFailure may end this goroutine, and a breaker
	// whose probe is never recorded would stay open.
	health := report{began: clock.Now()}
	defer func() { o.breaker.record(pass, health) }()

	limited, cancel := o.WithTimeout(&loadContext{ctx, load})
	defer cancel()
	permitted, stop := load.Permit.Context(limited)
	defer stop()
	if load.withdrawn = load.Permit.withdrawn.Load(); load.withdrawn {
		load.Permit.Release()
		return result, errs.Overloaded(ErrWithdrawn)
	}

	load.started = true
	o.loads.Add(1)
	result, err = callInTime(limited, load, func() (T, error) { return fn(permitted) })
	health.ended = clock.Now()

	// A load that has run for the whole timeout has hung, whatever became of its permit.
	givenUp := ctx.Err() != nil
	late := !givenUp && limited.Err() != nil
	load.withdrawn = !late && (load.Permit.withdrawn.Load() || load.lostNested.Load())
	switch {
	case err == nil || errs.IsNotFound(err):
		health.outcome = succeeded
	case load.withdrawn && load.Permit.once.Load():
		// Callers of Do take ErrOverloaded to mean that their write was never tried.
		err = fmt.Errorf("levee: %w: %w", ErrWithdrawn, err)
	case load.withdrawn:
		err = errs.Overloaded(ErrWithdrawn)
	case late:
		o.timeouts.Add(1)
		err = timedOut(o.cfg.Timeout, err)
		health.outcome, health.wasted = o.judge(err), 1
	case load.passesOn(err):
		load.passedOn = true
	case !givenUp:
		health.outcome, health.wasted = o.judge(err), o.wasted(health)
	case o.breaker.noteGivenUp(health):
		health.outcome, health.wasted = o.judge(timedOut(o.cfg.Timeout, context.DeadlineExceeded)), 1
	}
	if health.outcome == succeeded {
		o.successes.Add(1)
	} else if !load.ended.Load() {
		load.Permit.markOverdue()
	}
	return result, err
}

// callInTime runs fn in a goroutine of its own, and waits for it until ctx ends.
func callInTime[T any](ctx context.Context, load *Load, fn func() (T, error)) (T, error) {
	type returned struct {
		result T
		err    error
	}
	done := make(chan returned, 1)
	go func() {
		out, began := returned{err: errGoexit}, clock.Now()
		defer func() {
			load.ended.Store(true)
			load.Permit.releaseAfterLoad(clock.Now().Sub(began))
			done <- out
		}()
		out.result, out.err = guard.Call("the loader", fn)
	}()

	var out returned
	select {
	case out = <-done:
	case <-ctx.Done():
		select {
		case out = <-done:
		case <-time.After(windDown):
			out.err = ctx.Err()
		}
	}
	return out.result, out.err
}

func timedOut(after time.Duration, err error) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	}
	return fmt.Errorf("levee: the load timed out after %v: %w", after, err)
}

// judge counts an error as a failure, unless the user says that it is none.
func (o *Origin) judge(err error) outcome {
	if !o.isFailure(err) {
		return succeeded
	}
	o.failures.Add(1)
	return failed
}

// wasted is the share of the timeout that a failure took, if it was slow. A loader or its
// driver may have a shorter timeout of its own, and a hang then shows as such failures.
func (o *Origin) wasted(r report) float64 {
	const slow = 0.1
	if share := float64(r.ended.Sub(r.began)) / float64(o.cfg.Timeout); share >= slow {
		return min(share, 1)
	}
	return 0
}

func (o *Origin) isFailure(err error) bool {
	if o.cfg.IsFailure == nil {
		return true
	}
	failure, panicked := guard.Call("IsFailure", func() (bool, error) { return o.cfg.IsFailure(err), nil })
	return failure || panicked != nil
}
