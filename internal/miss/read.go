package miss

// This file has the steps that only read Redis: Reading and Rechecking.

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/remote"
)

// read is the step of Reading, for attempts whose caller does not do it.
func (b *batch[K, V]) read() {
	select {
	case <-b.cfg.Remote.Ready():
	case <-b.ctx.Done():
		b.failAsClosed(reading)
		return
	}
	for _, a := range b.attempts {
		if !a.readSent {
			a.flight.BeginRead() // the link may have come up meanwhile, which fences every flight
		}
	}
	b.readRecords(context.Background(), b.attempts)               // Redis answers or fails in time
	b.each(reading, func(a *attempt[K, V]) { a.fail(errGoexit) }) // nothing else leaves a reply untaken here
}

// readRecords reads the attempts' records in one round trip. If ctx ends first,
// it leaves some in Reading, and a later call takes up their replies.
func (r *Resolver[K, V]) readRecords(ctx context.Context, attempts []*attempt[K, V]) {
	calls := make([]*pipe.Call, 0, 8)
	for _, a := range attempts {
		if !a.readSent {
			a.readSent = true
			if call := r.cfg.Remote.Read(&a.record); call != nil {
				calls = append(calls, call)
			}
		}
	}
	if len(calls) == 1 {
		r.cfg.Remote.SendRead(ctx, calls[0])
	} else {
		r.cfg.Remote.Send(calls...)
	}

	if len(attempts) < 2*minDecodePart {
		r.takeReplies(attempts, ctx.Done())
	} else {
		r.takeRepliesInParts(slices.Clone(attempts), ctx.Done()) // the copy keeps a lone attempt's slice off the heap
	}
}

// Decoding is most of the time of a large read, so it is spread over a few cores.
const (
	minDecodePart  = 32 // keys, which take much longer than starting a goroutine
	maxDecodeParts = 4
)

// takeRepliesInParts waits for every part, so that the misses still share one load.
func (r *Resolver[K, V]) takeRepliesInParts(attempts []*attempt[K, V], cancel <-chan struct{}) {
	parts := min(len(attempts)/minDecodePart, runtime.GOMAXPROCS(0), maxDecodeParts)
	size := (len(attempts) + parts - 1) / parts
	var others sync.WaitGroup
	defer others.Wait()
	for part := range slices.Chunk(attempts[size:], size) {
		others.Go(func() { r.takeReplies(part, cancel) })
	}
	r.takeReplies(attempts[:size], cancel)
}

func (r *Resolver[K, V]) takeReplies(attempts []*attempt[K, V], cancel <-chan struct{}) {
	for i, a := range attempts {
		// Decoding many values takes time too, even when all the replies are in.
		if !a.record.Wait(cancel) || i > 0 && isClosed(cancel) {
			return
		}
		r.afterRead(a, r.cfg.Remote.ReadResult(&a.record))
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (r *Resolver[K, V]) afterRead(a *attempt[K, V], found remote.ReadResult[V]) {
	r.noteRecord(!found.NoRecord)
	now := clock.Now()
	e := r.adopt(a, found.Entry, now)
	if r.endWithoutLoad(a, e, found.Answered, now) {
		a.on(answered)
		return
	}

	// A copy that is fresh but past LocalTTL is only being checked. If Redis has no
	// record, a write may have removed it, so the callers wait for the load.
	own := a.flight.Copy().Entry
	unconfirmed := found.Answered && e == nil && own != nil && now >= r.cfg.Policy.RecheckAt(own) && now < own.Fresh
	if e != nil && r.worthKeeping(e, own) && !a.flight.KeepStale(e) {
		a.record.ForgetRejected()
	}
	if !unconfirmed {
		a.flight.AllowStale(r.cfg.Policy.RevalidateUntil)
	}

	if found.PeerLeaseEnd != 0 {
		r.beginWait(a, leaseHeld, found.PeerLeaseEnd)
	} else {
		a.readTime = a.record.TimeOnWire(now)
		a.on(missing)
	}
}

// endWithoutLoad ends the flight if its key is not due for a load. e is the entry that
// Redis had, if any.
func (r *Resolver[K, V]) endWithoutLoad(a *attempt[K, V], e *local.Entry[V], redisAnswered bool, now clock.Instant) bool {
	policy, key := r.cfg.Policy, a.flight.Key
	switch {
	case e != nil && e.Born < a.flight.BornAfter():
		return false

	case e != nil && now < policy.DueAt(key, e):
		return r.endWithHit(a, e)

	case e != nil:
		slid := policy.Slid(key, e, now)
		if slid == nil || !r.endWithHit(a, slid) {
			return false
		}
		r.cfg.Remote.Slide(&a.record, slid.Fresh, policy.KeepUntil(slid))
		return true

	case !r.cfg.Remote.Exists(): // the local copy is the only one, so it slides by itself
		slid := policy.Slid(key, a.flight.Copy().Entry, now)
		return slid != nil && a.flight.EndWithHit(flight.Answer[V]{Entry: slid, Source: flight.Local})
	}
	// A copy that was only due for a check or a slide goes on without it while Redis is away.
	return !redisAnswered && a.flight.EndWithCopy(policy.RefreshAt)
}

// adopt returns an entry from Redis under this cache's own rules, or nil.
func (r *Resolver[K, V]) adopt(a *attempt[K, V], e *local.Entry[V], now clock.Instant) *local.Entry[V] {
	if e == nil || !r.cfg.Policy.Adopt(a.flight.Key, e, now) {
		return nil
	}
	return e
}

// worthKeeping is false only where this process's own copy is a later value than the
// one in Redis, as after an outage.
func (r *Resolver[K, V]) worthKeeping(fromRedis, own *local.Entry[V]) bool {
	return own == nil || r.cfg.Local.Unverified(own) || own.Born.Sub(fromRedis.Born) < r.cfg.Remote.Timeout()
}

// endWithHit ends the flight with a fresh entry from Redis, unless a write has come between.
func (r *Resolver[K, V]) endWithHit(a *attempt[K, V], e *local.Entry[V]) bool {
	if !a.flight.EndWithHit(flight.Answer[V]{Entry: e, Source: flight.Redis}) {
		a.record.ForgetRejected()
		return false
	}
	r.cfg.Policy.Failures.Forget(a.flight.Key)
	return true
}

// endIfFilled ends the flight if another attempt has filled the record with a fresh value.
func (r *Resolver[K, V]) endIfFilled(a *attempt[K, V], found remote.ReadResult[V]) bool {
	if found.Entry == nil {
		return false
	}
	now := clock.Now()
	e := r.adopt(a, found.Entry, now)
	return e != nil && now < e.Fresh && e.Born >= a.flight.BornAfter() && r.endWithHit(a, e)
}

// recheck is the step of Rechecking. Without Redis, a key is free to load.
func (b *batch[K, V]) recheck() {
	b.callEach(rechecking, func(a *attempt[K, V]) *pipe.Call {
		a.flight.BeginRead()
		return b.cfg.Remote.Recheck(&a.record)
	})
	for _, a := range b.attempts {
		shed := a.shed
		a.shed = nil
		switch found := b.cfg.Remote.LeaseResult(&a.record); {
		case b.endIfFilled(a, found):
			a.on(answered)
		case found.PeerLeaseEnd != 0 && !a.forgoesLease():
			b.beginWait(a, leaseHeld, found.PeerLeaseEnd)
		case shed != nil:
			a.fail(shed)
		case !a.flight.Poll(b.wake).SlotFree:
			b.beginWait(a, slotsTaken, 0)
		default:
			a.on(missing)
		}
	}
}
