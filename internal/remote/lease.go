package remote

import (
	"container/list"
	"crypto/rand"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// A lease is the right to fill a record.
type lease struct {
	key       string
	holder    any           // "token generation", a string that is boxed once for all its calls
	anchor    clock.Anchor  // when it was granted
	roundTrip time.Duration // of the call that got it
	newRecord bool          // it made the record, which so holds no other version
	lagEnd    clock.Instant // until when a replica may lack the last write

	// The renewer's lock guards these.
	renewAt clock.Instant
	place   *list.Element // nil unless it is being renewed
}

var (
	tokenPrefix = rand.Text()[:16]
	tokenCount  atomic.Uint64
)

func appendToken(b []byte) []byte {
	return strconv.AppendUint(append(b, tokenPrefix...), tokenCount.Add(1), 36)
}

// NewToken returns a token that no other attempt, in any process, has.
func NewToken() string { return string(appendToken(nil)) }

func newLease(key string, generation int64) *lease {
	var buf [64]byte
	return &lease{key: key, holder: string(strconv.AppendInt(append(appendToken(buf[:0]), ' '), generation, 10))}
}

// beginLease gives r the lease to ask for, and renews it from now on. The reply may be
// taken long after the grant, as a batch also waits for the replies of slower shards.
func (t *Tier[V]) beginLease(r *Record) {
	r.lease = newLease(r.name, r.generation)
	t.renewer.add(r.lease)
}

// Leased reports whether the attempt holds the lease, as far as it knows.
func (r *Record) Leased() bool { return r.lease != nil }

// LagEnd returns, for a leased record, until when a replica may lack its last write.
func (r *Record) LagEnd() clock.Instant { return r.lease.lagEnd }

// BornAt returns the time from which to count the age of a load that begins at the
// given time. The server's clock is known only to within the lease's round trip, and
// other processes must never take the value for younger than it is.
func (r *Record) BornAt(began clock.Instant) clock.Instant {
	if r.lease == nil {
		return began
	}
	return began.Add(-r.lease.roundTrip)
}

// Acquire returns the call that asks for the lease, unless the record has a fresh
// value. If another attempt holds the lease, the end of it will be announced.
// LeaseResult takes the reply.
func (t *Tier[V]) Acquire(r *Record) *pipe.Call {
	if t.mayAsk(r) {
		t.beginLease(r)
		r.call = t.lease.Call(r.name, r.lease.holder, r.rejected).Expecting(&t.valueSize)
	}
	return r.call
}

// Recheck is Acquire, except that it does not take the lease.
func (t *Tier[V]) Recheck(r *Record) *pipe.Call {
	if t.mayAsk(r) {
		r.call = t.lease.Call(r.name, " "+strconv.FormatInt(r.generation, 10), r.rejected).Expecting(&t.valueSize)
	}
	return r.call
}

// LeaseResult waits for the reply to Acquire, AcquireIfNew or Recheck. Leased then says
// whether the lease was won. It is then renewed until it is ended.
func (t *Tier[V]) LeaseResult(r *Record) ReadResult[V] {
	asked := r.lease
	defer func() {
		if asked != nil && !r.Leased() {
			t.renewer.remove(asked)
		}
	}()
	if r.lease = nil; r.call == nil {
		return ReadResult[V]{}
	}
	result, err := r.call.Result()
	if err != nil {
		return ReadResult[V]{}
	}
	found, anchor := ReadResult[V]{Answered: true}, r.call.Anchor()
	items, _ := result.([]any)
	newRecord := result == int64(1)
	switch reply := pipe.Reply(items); {
	case reply.Text(0) == "value":
		t.valueSize.Note(len(reply.Text(2)))
		found.Entry = t.entryOf(r, reply.Text(1), reply.Text(2))
	case reply.Text(0) == "held":
		found.PeerLeaseEnd = anchor.Instant(clock.Stamp(reply.Int(1)))
	case reply.Text(0) == "won" || newRecord:
		r.lease = asked
		asked.anchor, asked.roundTrip, asked.newRecord = anchor, clock.Now().Sub(anchor.Local), newRecord
		asked.lagEnd = anchor.Instant(clock.Stamp(reply.Int(1)))
	}
	return found
}

// AcquireIfNew returns the call that takes the lease if there is no record at all.
// LeaseResult takes the reply, and finds nothing in a record that is there.
func (t *Tier[V]) AcquireIfNew(r *Record) *pipe.Call {
	if t.mayAsk(r) {
		t.beginLease(r)
		r.call = t.create.Call(r.name, r.lease.holder)
	}
	return r.call
}

// StopRenewing lets the lease run out, if the attempt has one. The calls that end a
// lease do this themselves.
func (t *Tier[V]) StopRenewing(r *Record) {
	if r.Leased() {
		t.renewer.remove(r.lease)
	}
}

// BeginFill makes the Store's Close wait for EndFill. It reports false, and EndFill must
// not follow, if Close has begun already.
func (t *Tier[V]) BeginFill() bool { return t.cfg.Pipe.Hold() }

// EndFill follows the reply to the calls that end a batch's leases.
func (t *Tier[V]) EndFill() { t.cfg.Pipe.Release() }

// Fill returns the call that ends the lease and stores e, whose value is encoded in
// data, to be kept until keep.
func (t *Tier[V]) Fill(r *Record, e *local.Entry[V], data []byte, keep clock.Instant) *pipe.Call {
	if r.call = nil; !r.Leased() {
		return nil
	}
	t.StopRenewing(r)
	v := Value{
		Generation: r.generation, Born: e.Born, Fresh: e.Fresh, Keep: keep, TTL: e.TTL,
		Absent: e.Absent, Lagging: e.Lagging, Data: data,
	}
	if e.Tags() != nil {
		v = withTags(v, e.Tags())
	}
	var expiry any = ""
	if keep := r.lease.anchor.Stamp(keep); r.lease.newRecord && keep < clock.NeverStamp {
		expiry = int64(keep+999) / 1000 // spares the script working it out
	}
	r.call = t.fill.Call(r.name, r.lease.holder, header(v, r.lease.anchor), v.Data, expiry).Urgent()
	return r.call
}

// Discard returns the call that ends a lease whose load found something that is not
// to be cached. It removes the value before it.
func (t *Tier[V]) Discard(r *Record) *pipe.Call { return t.endLease(r, wire.Released, true) }

// Withhold returns the call that ends a lease whose result is of no use to other processes.
// dropValue says that the value before it is out of date.
func (t *Tier[V]) Withhold(r *Record, dropValue bool) *pipe.Call {
	return t.endLease(r, wire.Withheld, dropValue)
}

// ForgoLease takes the place of Acquire for an attempt that loads without one.
func (r *Record) ForgoLease() { r.call, r.lease = nil, nil }

// Release returns the call that ends a lease with nothing changed. Those who wait for
// it are told whether its load has failed.
func (t *Tier[V]) Release(r *Record, loadFailed bool) *pipe.Call {
	if loadFailed {
		return t.endLease(r, wire.Failed, false)
	}
	return t.endLease(r, wire.Released, false)
}

func (t *Tier[V]) endLease(r *Record, news wire.Kind, dropValue bool) *pipe.Call {
	if r.call = nil; r.Leased() {
		t.StopRenewing(r)
		r.call = t.release.Call(r.name, r.lease.holder, t.cfg.Names.Message(news, r.ID()), dropValue).Urgent()
	}
	return r.call
}

// Refused waits for the reply to Fill or Discard, and reports whether Redis said that
// the lease was gone. After an error nothing is known, and it reports false.
func (r *Record) Refused() bool {
	if r.call == nil {
		return false
	}
	result, err := r.call.Result()
	return err == nil && result == int64(0)
}
