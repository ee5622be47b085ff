package levee

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/budget"
)

// A frame is a running load, as the reads that its loader makes see it in their
// context. Through it they borrow its permit, and notice that they wait for themselves.
type frame struct {
	parent *frame // the load that waits for this one
	permit *budget.Permit
	nested bool // a running load of the same origin waits for it

	cache *counters // stands for the cache, whatever its types; nil for Do
	ids   []string
	ran   bool // the breaker let it through
	ended atomic.Bool
}

type frameKey struct{}

func frameOf(ctx context.Context) *frame {
	f, _ := ctx.Value(frameKey{}).(*frame)
	return f
}

// lender returns the permit of the nearest running load of o.
func (f *frame) lender(o *Origin) *budget.Permit {
	for ; f != nil; f = f.parent {
		if f.permit.From(o.queue) && !f.ended.Load() {
			return f.permit
		}
	}
	return nil
}

// loads reports whether this load, or one that waits for it, is loading the key.
func (f *frame) loads(cache *counters, id string) bool {
	for ; f != nil && !f.ended.Load(); f = f.parent {
		if f.cache == cache && slices.Contains(f.ids, id) {
			return true
		}
	}
	return false
}

// windDown is how long a function whose context has ended gets to return, so that
// one which honours its context is not left running behind its caller.
const windDown = 10 * time.Millisecond

var errGoexit = errors.New("levee: the loader called runtime.Goexit")

// run calls fn with f's permit, under the origin's breaker and timeout. It returns
// on time whatever fn does, but the permit goes back only when fn returns: until
// then the database may still be working.
func run[T any](ctx context.Context, o *Origin, f *frame, fn func(context.Context) (T, error)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	var out outcome

	// A nested load is part of one that the breaker has let through, perhaps as its probe.
	var pass budget.Pass
	if !f.nested {
		if pass, out.err = o.breaker.Allow(); out.err != nil {
			f.permit.Release()
			return out.result, o.shed(out.err)
		}
	}

	f.ran = true
	o.loads.Add(1)
	limited, cancel := o.withTimeout(context.WithValue(ctx, frameKey{}, f))
	defer cancel()
	done := make(chan outcome, 1)
	go func() {
		out := outcome{err: errGoexit}
		defer func() {
			f.ended.Store(true)
			f.permit.Release()
			done <- out
		}()
		out.result, out.err = safely("the loader", func() (T, error) { return fn(limited) })
	}()

	select {
	case out = <-done:
	case <-limited.Done():
		select {
		case out = <-done:
		case <-time.After(windDown):
			out.err = limited.Err()
		}
	}

	health := budget.Succeeded
	switch {
	case out.err == nil || isNotFound(out.err):
	case ctx.Err() != nil:
		health = budget.Unknown
	default:
		if limited.Err() != nil {
			o.timeouts.Add(1)
			out.err = timedOut(o.cfg.Timeout, out.err)
		}
		if o.isFailure(out.err) {
			o.failures.Add(1)
			health = budget.Failed
		}
	}
	if !f.nested {
		o.breaker.Record(pass, health)
	}
	return out.result, out.err
}

func (o *Origin) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if o.cfg.Timeout == Forever {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, o.cfg.Timeout)
}

func timedOut(after time.Duration, err error) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	}
	return fmt.Errorf("levee: the load timed out after %v: %w", after, err)
}

func (o *Origin) isFailure(err error) bool {
	if o.cfg.IsFailure == nil {
		return true
	}
	failure, panicked := safely("IsFailure", func() (bool, error) { return o.cfg.IsFailure(err), nil })
	return failure || panicked != nil
}
