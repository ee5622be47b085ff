package freshness

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/guard"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/tags"
)

// NewEntry gives a value, or a not-found, its times. Its TTL is zero if it is not
// to be cached. If its load began before lagEnd, it lasts only until then.
func (p *Policy[K, V]) NewEntry(key K, value V, absent bool, set *tags.Set, born, lagEnd clock.Instant) (*local.Entry[V], error) {
	e := local.NewEntry[V](set)
	e.Value, e.Absent, e.Born = value, absent, born
	ttl, err := p.ttlOf(key, e)
	if err != nil {
		return nil, err
	}
	if ttl != clock.Forever {
		ttl -= time.Duration(float64(ttl) * p.cfg.Jitter * rand.Float64())
	}
	e.Fresh, e.TTL = born.Add(ttl), ttl
	if born < lagEnd {
		e.Fresh, e.Lagging = min(e.Fresh, lagEnd), true
	}
	p.schedule(key, e, clock.Now())
	return e, nil
}

// Weigh gives a new entry the size that the user's function says, if there is one.
func (p *Policy[K, V]) Weigh(key K, e *local.Entry[V]) error {
	if p.cfg.Weigh == nil || e.Absent {
		return nil
	}
	return guard.Do("Weigh", func() error {
		e.Size = uint32(min(max(p.cfg.Weigh(key, e.Value), 0), math.MaxInt32))
		return nil
	})
}

// ttlOf is this cache's own TTL for e, before jitter.
func (p *Policy[K, V]) ttlOf(key K, e *local.Entry[V]) (time.Duration, error) {
	switch {
	case e.Absent:
		return p.cfg.NotFoundTTL, nil
	case p.cfg.TTLFunc == nil:
		return p.cfg.TTL, nil
	}
	return guard.Call("TTLFunc", func() (time.Duration, error) { return max(p.cfg.TTLFunc(key, e.Value), 0), nil })
}

// Adopt holds an entry from Redis to this cache's own TTL, as a process with a longer
// one may have filled it. It reports false if this cache would not have kept it at all.
func (p *Policy[K, V]) Adopt(key K, e *local.Entry[V], now clock.Instant) bool {
	ttl, err := p.ttlOf(key, e)
	if err != nil || ttl == 0 || p.Weigh(key, e) != nil {
		return false // a function that panics does so again after the load, and is reported then
	}
	limit := e.Born.Add(ttl)
	if !e.Absent {
		limit = max(limit, min(e.Born.Add(p.cfg.SlideUpTo), now.Add(ttl)))
	}
	// A countdown vouches for a record only if it ends no sooner than the record does.
	// Otherwise the writer went by another rule, and the strict bound is the safe one.
	if vouched := limit < e.Fresh && e.Fresh <= clock.Now().Add(ttl) && p.countsDown(key, e); !vouched {
		e.Fresh, e.TTL = min(e.Fresh, limit), min(e.TTL, ttl)
	}
	p.schedule(key, e, now)
	return true
}

// countsDown reports whether TTLFunc gives the time left until something expires, as
// with time.Until. Such a TTL counts from now. Counted from e's birth, it would end
// halfway through the value's life.
//
// A countdown falls between two calls, and by no more than the time that they take.
// A random TTL hardly ever does.
func (p *Policy[K, V]) countsDown(key K, e *local.Entry[V]) bool {
	began := clock.Now()
	first, err1 := p.ttlOf(key, e)
	second, err2 := p.ttlOf(key, e)
	return err1 == nil && err2 == nil && second < first && first-second <= clock.Now().Sub(began)
}

// schedule sets when reads of a new entry next have work to do.
func (p *Policy[K, V]) schedule(key K, e *local.Entry[V], now clock.Instant) {
	e.SetFastPathUntil(min(now.Add(p.cfg.LocalTTL), p.DueAt(key, e)))
}

// slides reports whether reads can still push out e's expiry. A pinned key is
// reloaded instead. The millisecond absorbs the rounding of a record's times.
func (p *Policy[K, V]) slides(key K, e *local.Entry[V]) bool {
	return p.cfg.SlideUpTo > 0 && !e.Absent && !e.Lagging && !p.local.Pinned(key) &&
		e.Fresh.Add(time.Millisecond) < e.Born.Add(p.cfg.SlideUpTo)
}

// Slid returns a copy of e that is fresh for a TTL from now, or nil if e is nil or
// may not slide.
func (p *Policy[K, V]) Slid(key K, e *local.Entry[V], now clock.Instant) *local.Entry[V] {
	if e == nil || now >= e.Fresh || !p.slides(key, e) {
		return nil
	}
	slid := local.NewEntry[V](e.Tags())
	slid.Value, slid.Size, slid.Born, slid.TTL = e.Value, e.Size, e.Born, e.TTL
	slid.Fresh = min(now.Add(e.TTL), e.Born.Add(p.cfg.SlideUpTo))
	p.schedule(key, slid, now)
	return slid
}
