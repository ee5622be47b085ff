package origin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/guard"
)

// A Load is one call of a loader. The reads that the loader makes find it in their
// context. Through it they borrow its permit, and notice that they wait for themselves.
type Load struct {
	Parent *Load // the load that waits for this one, if any
	Permit *Permit
	Nested bool     // a running load of the same origin waits for it
	Cache  *CacheID // nil for a call of Do
	IDs    []string // the texts of the keys that it loads

	started bool
	ended   atomic.Bool
}

// A CacheID stands for one cache by its address. It has a size, because Go may give
// all empty values the same address.
type CacheID struct{ _ byte }

type loadKey struct{}

// LoadOf returns the load whose loader was given ctx, or nil.
func LoadOf(ctx context.Context) *Load {
	l, _ := ctx.Value(loadKey{}).(*Load)
	return l
}

// Started reports whether Run called the loader. It did not if the breaker refused.
func (l *Load) Started() bool { return l.started }

// Lender returns the permit of the nearest running load of o, among this one and
// those that wait for it.
func (l *Load) Lender(o *Origin) *Permit {
	for ; l != nil; l = l.Parent {
		if l.Permit.q == o.queue && !l.ended.Load() {
			return l.Permit
		}
	}
	return nil
}

// Covers reports whether this load, or one that waits for it, is loading the key.
func (l *Load) Covers(cache *CacheID, id string) bool {
	for ; l != nil && !l.ended.Load(); l = l.Parent {
		if l.Cache == cache && slices.Contains(l.IDs, id) {
			return true
		}
	}
	return false
}

// windDown is how long a function whose context has ended gets to return, so that
// one which honours its context is not left running behind its caller.
const windDown = 10 * time.Millisecond

var errGoexit = errors.New("levee: the loader called runtime.Goexit")

// Run calls fn on the load's permit, under the origin's breaker and timeout. It returns
// on time whatever fn does, but the permit goes back only when fn returns: until
// then the database may still be working.
func Run[T any](ctx context.Context, o *Origin, load *Load, fn func(context.Context) (T, error)) (result T, err error) {
	// A nested load is part of one that the breaker has let through, perhaps as its probe.
	var pass pass
	if !load.Nested {
		if pass, err = o.breaker.allow(); err != nil {
			load.Permit.Release()
			return result, o.refuse()
		}
	}

	load.started = true
	o.loads.Add(1)
	limited, cancel := o.WithTimeout(context.WithValue(ctx, loadKey{}, load))
	defer cancel()
	permitted, stop := load.Permit.Context(limited)
	defer stop()
	result, err = callInTime(limited, load, func() (T, error) { return fn(permitted) })

	// The record is deferred because IsFailure may end this goroutine, and a breaker
	// whose probe is never recorded would stay open.
	health := unknown
	if !load.Nested {
		defer func() { o.breaker.record(pass, health) }()
	}
	switch {
	case err == nil || errs.IsNotFound(err):
		health = succeeded
	case errors.Is(context.Cause(permitted), ErrWithdrawn):
		err = errs.Overloaded(ErrWithdrawn)
	case ctx.Err() == nil:
		if limited.Err() != nil {
			o.timeouts.Add(1)
			err = timedOut(o.cfg.Timeout, err)
		}
		if o.isFailure(err) {
			o.failures.Add(1)
			health = failed
		} else {
			health = succeeded
		}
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

func (o *Origin) isFailure(err error) bool {
	if o.cfg.IsFailure == nil {
		return true
	}
	failure, panicked := guard.Call("IsFailure", func() (bool, error) { return o.cfg.IsFailure(err), nil })
	return failure || panicked != nil
}
