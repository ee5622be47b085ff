package miss

import (
	"context"
	"errors"
	"slices"

	"github.com/levee/levee/internal/errs"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/guard"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
)

// A batch is the attempts that one goroutine drives. Between steps they are all in one
// state. They come from one call, and share their round trips and their call of the loader.
type batch[K comparable, V any] struct {
	*Resolver[K, V]
	starter
	attempts []*attempt[K, V]
	wake     chan struct{} // for its flights and its claim

	claim        *origin.Claim
	need         origin.Need
	locked       bool // it has been to the Locker
	unlocks      []func()
	yieldedLocks bool // see maxLockedWait
}

// A starter is what a batch keeps of the call that started its attempts.
type starter struct {
	parent     *origin.Load // the load that made the call and waits for it, if any
	requester  origin.Requester
	loadCtx    context.Context // what LoadContext returned; nil if there is none
	loadCtxErr error
}

// startInCaller makes the first read in the caller's goroutine, so that a Redis hit
// needs no other. Whatever is left then, or when the caller must leave, is handed off.
func (r *Resolver[K, V]) startInCaller(ctx context.Context, from starter, attempts []*attempt[K, V]) {
	defer r.handOff(ctx, from, attempts) // also if the Codec ends the caller's goroutine
	switch {
	case !isClosed(r.cfg.Remote.Ready()):
	case len(attempts) == 1 && r.expectsNoRecord(attempts[0]):
		attempts[0].state = leasingFirst
	default:
		r.readRecords(ctx, attempts)
	}
}

// handOff gives the attempts that are not done to a goroutine. This is the last use of
// the caller's context: a framework may reuse it for another request once the call returns.
func (r *Resolver[K, V]) handOff(ctx context.Context, from starter, attempts []*attempt[K, V]) {
	var left []*attempt[K, V]
	for _, a := range attempts {
		if a.state != done {
			left = append(left, a)
		}
	}
	if len(left) == 0 {
		return
	}
	from.loadCtxErr = errGoexit
	defer func() { r.startBatch(from, left) }()
	from.loadCtx, from.loadCtxErr = r.loadContext(ctx)
}

var errNilContext = errors.New("levee: LoadContext returned a nil context")

func (r *Resolver[K, V]) loadContext(caller context.Context) (context.Context, error) {
	if r.cfg.LoadContext == nil {
		return nil, nil
	}
	return guard.Call("LoadContext", func() (context.Context, error) {
		ctx := r.cfg.LoadContext(r.ctx, caller)
		if ctx == nil {
			return nil, errNilContext
		}
		_ = ctx.Done() // a nil pointer panics here, under the guard
		return ctx, nil
	})
}

func (r *Resolver[K, V]) startBatch(from starter, attempts []*attempt[K, V]) {
	b := &batch[K, V]{Resolver: r, starter: from, attempts: attempts, wake: make(chan struct{}, 1)}
	r.running.Add(1)
	go b.run()
}

// run drives the batch until all its attempts are done, or have moved to other batches.
func (b *batch[K, V]) run() {
	defer b.running.Done()
	err := errGoexit
	defer func() { b.finish(err) }()
	// Each function of the user's has a guard of its own. This one is for the methods of
	// what they return, such as an error that panics only the second time that it is unwrapped.
	if err = guard.Do("a method of a value that the cache was given", b.steps); err != nil {
		b.cfg.Log.Error("levee: a read has failed", "error", err)
	}
}

func (b *batch[K, V]) steps() error {
	for b.regroup(); len(b.attempts) > 0; b.regroup() {
		switch b.attempts[0].state {
		case leasingFirst:
			b.leaseFirst()
		case reading:
			b.read()
		case awaitingPeer, awaitingSlot:
			b.awaitOthers()
		case rechecking:
			b.recheck()
		case queued:
			b.awaitTurn()
		case leasing:
			b.takeLeases()
		case awaitingPermit:
			b.awaitPermit()
		case loading:
			b.load()
		case filling:
			b.fill()
		}
	}
	return nil
}

// regroup keeps the attempts in the latest state, and starts a batch for each other
// state. So no attempt waits behind another's lease, and calls whose keys overlap cannot
// deadlock. It also cuts the attempts that want a load into batches of MaxBatch.
func (b *batch[K, V]) regroup() {
	b.attempts = slices.DeleteFunc(b.attempts, func(a *attempt[K, V]) bool { return a.state == done })
	if len(b.attempts) <= 1 {
		return
	}
	slices.SortStableFunc(b.attempts, func(x, y *attempt[K, V]) int { return int(y.state) - int(x.state) })
	kept := b.firstGroup(b.attempts)
	for rest := b.attempts[len(kept):]; len(rest) > 0; {
		group := b.firstGroup(rest)
		b.startBatch(b.starter, group)
		rest = rest[len(group):]
	}
	b.attempts = kept
}

func (b *batch[K, V]) firstGroup(sorted []*attempt[K, V]) []*attempt[K, V] {
	first, n := sorted[0].state, 1
	for n < len(sorted) && sorted[n].state == first && (first != queued || n < b.cfg.MaxBatch) {
		n++
	}
	return sorted[:n:n]
}

var errGoexit = errors.New("levee: a function in the cache's Config called runtime.Goexit")

// finish gives back what the batch owns. It has attempts left only if the user's code
// has panicked or ended its goroutine. Their callers then get err.
func (b *batch[K, V]) finish(err error) {
	for _, a := range b.attempts {
		if b.cfg.Remote.StopRenewing(&a.record); !a.flight.Ended() {
			a.flight.End(flight.Answer[V]{Err: err}, flight.Leave)
		}
	}
	b.leaveOrigin()
}

// each calls do for the attempts that are still in the state s.
func (b *batch[K, V]) each(s state, do func(*attempt[K, V])) {
	for _, a := range b.attempts {
		if a.state == s {
			do(a)
		}
	}
}

// callEach makes the call that build returns for each attempt in the state s, all in
// one round trip, and waits for the replies.
func (b *batch[K, V]) callEach(s state, build func(*attempt[K, V]) *pipe.Call) {
	calls := make([]*pipe.Call, 0, 8)
	for _, a := range b.attempts {
		if a.state != s {
			continue
		}
		if call := build(a); call != nil {
			calls = append(calls, call)
		}
	}
	b.cfg.Remote.Send(calls...)
	for _, call := range calls {
		call.Wait(nil)
	}
}

// failAsClosed ends the attempts in the state s, which hold no lease.
func (b *batch[K, V]) failAsClosed(s state) {
	b.each(s, func(a *attempt[K, V]) { a.fail(errs.ErrClosed) })
}
