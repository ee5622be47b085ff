package levee

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/levee/levee/internal/budget"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
)

// Get returns the key's value, and loads it if no tier has it. The error is
// [ErrNotFound], [ErrInvalidKey], [ErrOverloaded], [ErrClosed], the context's, the
// loader's, or one that says that the load has failed twice in other processes.
// It is never Redis's.
//
// Callers of one key share one load. If ctx ends, Get returns and the load goes on.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	now, e := clock.Now(), c.local.Value(key)
	if c.local.Quiet(e, now) { // what begin and finish would come to, without their bookkeeping
		c.count.end(endLocal)
		c.hot.Note(key)
		if c.cfg.Clone == nil {
			return e.Value, nil // a large V is copied once
		}
		return c.cfg.Clone(e.Value), nil
	}
	result, err := c.lookup(ctx, key, e, now)
	return result.Value, err
}

// Lookup is Get, and also says where the value came from and how old it is.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (Result[V], error) {
	return c.lookup(ctx, key, c.local.Value(key), clock.Now())
}

func (c *Cache[K, V]) lookup(ctx context.Context, key K, e *local.Entry[V], now clock.Instant) (Result[V], error) {
	r := read[K, V]{key: key, seen: e}
	if c.begin(&r, now); r.flies {
		reads := []read[K, V]{r} // a copy, so that r stays off the heap when it does not fly
		c.fly(ctx, reads)
		r, now = reads[0], clock.Now()
	}
	return c.finish(ctx, &r, now)
}

// wave is how many keys of one call are in flight at once.
const wave = 4096

// GetMany is Get for several keys, with one round trip to Redis and only the
// misses going to LoadMany. Absent and invalid keys are left out of the map. If
// some keys fail, it returns the others along with a *[BatchError].
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if c.closed() {
		return nil, ErrClosed
	}
	values := make(map[K]V, len(keys))
	var failed failures[K]
	c.readAll(ctx, keys, wave, c.begin, func(r *read[K, V], now clock.Instant) {
		switch result, err := c.finish(ctx, r, now); {
		case err == nil:
			values[r.key] = result.Value
		case !r.invalid && !errors.Is(err, ErrNotFound):
			failed.add(r.key, err)
		}
	})
	return values, failed.err()
}

// readAll takes each distinct key from begin, through a flight if it needs one, to finish.
func (c *Cache[K, V]) readAll(ctx context.Context, keys []K, wave int, begin, finish func(*read[K, V], clock.Instant)) {
	asked := make(map[K]struct{}, len(keys))
	for keys := range slices.Chunk(keys, wave) {
		reads, now := make([]read[K, V], 0, len(keys)), clock.Now()
		for _, key := range keys {
			if _, again := asked[key]; !again {
				asked[key] = struct{}{}
				reads = append(reads, read[K, V]{key: key, seen: c.local.Value(key)})
				begin(&reads[len(reads)-1], now)
			}
		}
		c.fly(ctx, reads)
		now = clock.Now()
		for i := range reads {
			finish(&reads[i], now)
		}
	}
}

// A read is one key on its way through a call.
type read[K comparable, V any] struct {
	key  K
	id   string          // the key's text, once it is needed
	seen *local.Entry[V] // what the local tier had

	flies    bool // it needs a flight: for its answer, or for a refresh behind it
	interest flight.Interest
	flight   *flight.Flight[K, V]

	answer  flight.Answer[V]
	stale   bool
	invalid bool
	refused bool // by the filter
}

// begin answers r from what this process knows, or else readies it for a flight.
func (c *Cache[K, V]) begin(r *read[K, V], now clock.Instant) {
	if c.local.Quiet(r.seen, now) {
		r.answer = flight.Answer[V]{Entry: r.seen, Source: flight.Local}
		return
	}
	var buf [128]byte
	text, ok := c.admit(r, buf[:0])
	if !ok {
		return
	}
	class := budget.Caller
	if r.seen == nil {
		switch c.judge(r.key, text) {
		case filter.Refused:
			r.refused = true
			return
		case filter.ProbablyAbsent:
			class = budget.Doubtful
		}
		if r.seen = c.local.Absent(r.key); c.local.Quiet(r.seen, now) {
			r.answer = flight.Answer[V]{Entry: r.seen, Source: flight.Local}
			return
		}
	}
	r.id = string(text)
	if r.seen == nil || !c.serveCopy(r, now) {
		r.flies, r.interest.Class = true, class
	}
}

// admit applies the key rule, and returns the key's text in buf.
func (c *Cache[K, V]) admit(r *read[K, V], buf []byte) (text []byte, ok bool) {
	if c.closed() {
		r.answer.Err = ErrClosed
		return nil, false
	}
	text, err := c.keys.Append(buf, r.key)
	switch {
	case err != nil:
		r.answer.Err = invalidKey(err)
	case c.cfg.ValidKey != nil && !c.cfg.ValidKey(r.key):
		r.answer.Err = ErrInvalidKey
	default:
		return text, true
	}
	r.invalid = true
	return nil, false
}

func invalidKey(reason error) error { return fmt.Errorf("%w: %w", ErrInvalidKey, reason) }

// nagEvery is how often reads of an entry look into work that is due and not yet done.
const nagEvery = 50 * time.Millisecond

// serveCopy answers r with a local entry whose quiet time is over, if it may.
func (c *Cache[K, V]) serveCopy(r *read[K, V], now clock.Instant) bool {
	e := r.seen
	if c.local.Doubted(e) {
		return false
	}
	resting := c.retries.resting(r.key, now) != nil
	switch {
	case now < e.Fresh:
		if now >= c.recheckAt(e) && !c.local.Pinned(r.key) && c.canAskRedis(r.id) { // a pin checks on its own
			return false
		}
		e.QuietUntil(now.Add(nagEvery))
	case now < c.revalidateUntil(r.key, e), resting && now < c.lastResortUntil(r.key, e):
		r.stale = true
		if c.local.Pinned(r.key) { // no reader will ever wait for it, so a busy origin would never get to it
			r.interest.Class = budget.Caller
		}
	default:
		return false
	}
	r.answer = flight.Answer[V]{Entry: e, Source: flight.Local}
	r.flies, r.interest.Unattended = now >= c.dueAt(r.key, e) && !resting, true
	return true
}

var errSelfRead = errors.New("levee: the loader of a key reads that same key, and would wait for itself")

// fly joins the flight of each read that needs one, starts those that are new,
// and waits for the answers.
func (c *Cache[K, V]) fly(ctx context.Context, reads []read[K, V]) {
	from := caller{ctx: ctx}
	parent := frameOf(ctx)
	var started []*job[K, V]
	for i := range reads {
		r := &reads[i]
		if !r.flies {
			continue
		}
		isNew, err := c.join(ctx, r, parent)
		if isNew {
			started = append(started, &job[K, V]{Flight: r.flight, id: r.id})
		}
		switch {
		case r.interest.Unattended:
		case err != nil:
			r.answer.Err = err
		case isNew:
			from.parent, from.waits = parent, true
		default:
			c.count.coalesced.Add(1)
		}
	}
	c.launch(from, started)
	for i := range reads {
		if r := &reads[i]; r.flight != nil && !r.interest.Unattended {
			c.await(ctx, r)
		}
	}
}

func (c *Cache[K, V]) join(ctx context.Context, r *read[K, V], parent *frame) (isNew bool, err error) {
	if !r.interest.Unattended {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		if parent.loads(c.count, r.id) {
			return false, errSelfRead
		}
		r.interest.Lender = parent.lender(c.origin)
	}
	r.flight, isNew, err = c.flights.Join(r.key, r.seen, r.interest)
	switch {
	case errors.Is(err, flight.ErrFull):
		err = overloaded(err)
	case err != nil:
		err = ErrClosed
	}
	return isNew, err
}

// await takes the flight's answer, or a stale copy in place of a failure.
func (c *Cache[K, V]) await(ctx context.Context, r *read[K, V]) {
	wantsCopy := r.interest.Class != budget.Background // warm-up waits for the real thing
	a, ok := r.flight.Wait(ctx.Done(), r.interest, wantsCopy)
	if !ok {
		a.Err = ctx.Err()
	}
	now := clock.Now()
	walkedAway := !ok && errors.Is(a.Err, context.Canceled)
	if a.Err != nil && wantsCopy && !walkedAway && !c.closed() {
		if backup := r.flight.Backup(); backup.Entry != nil && now < c.lastResortUntil(r.key, backup.Entry) {
			a = backup
		}
	}
	// What a load returns is that load's answer however long it took.
	if r.answer = a; a.Entry != nil && a.Source != flight.Origin {
		r.stale = now >= a.Entry.Fresh || a.Source == flight.Local && c.local.Doubted(a.Entry)
	}
}

// finish counts how r ended, and turns it into the caller's result.
func (c *Cache[K, V]) finish(ctx context.Context, r *read[K, V], now clock.Instant) (Result[V], error) {
	if r.refused {
		c.count.end(endFiltered)
		return Result[V]{Source: FromLocal}, ErrNotFound
	}
	if !r.invalid && !c.closed() {
		c.hot.Note(r.key)
	}
	e := r.answer.Entry
	if e == nil {
		return c.fail(ctx, r)
	}
	result := Result[V]{Source: Source(r.answer.Source), Stale: r.stale, Age: max(now.Sub(e.Born), 0)}
	c.count.end(endOf(result.Source, r.stale))
	if e.Absent {
		c.count.end(alsoNotFound)
		return result, ErrNotFound
	}
	result.Value = c.clone(e.Value)
	return result, nil
}

func (c *Cache[K, V]) fail(ctx context.Context, r *read[K, V]) (Result[V], error) {
	err, end := r.answer.Err, endFailed
	switch {
	case r.invalid:
		end = endInvalid
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		end = endAbandoned
	case errors.Is(err, ErrOverloaded):
		end = endShed
	}
	if c.cfg.Fallback != nil && (end == endFailed || end == endShed) && !c.closed() {
		var value V
		if value, err = c.cfg.Fallback(ctx, r.key, err); err == nil {
			c.count.end(endFallback)
			return Result[V]{Value: value, Source: FromFallback}, nil
		}
	}
	c.count.end(end)
	return Result[V]{}, err
}

func (c *Cache[K, V]) clone(v V) V {
	if c.cfg.Clone == nil {
		return v
	}
	return c.cfg.Clone(v)
}
