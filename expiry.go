package levee

import (
	"math/rand/v2"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
)

// The life of an entry, on the monotonic clock:
//
//	Born ──── dueAt ──── Fresh ──── revalidateUntil ──── lastResortUntil
//	   served     served, and    served stale, and    served stale only if the
//	              reloaded       reloaded             origin cannot answer

// newEntry gives a value, or a not-found, its times. Its TTL is zero if it is not
// to be cached. If its load began before lagEnd, it lasts only until then.
func (c *Cache[K, V]) newEntry(key K, value V, absent bool, born, lagEnd clock.Instant) (*local.Entry[V], error) {
	ttl := c.cfg.TTL
	if absent {
		ttl = c.cfg.NotFoundTTL
	} else if c.cfg.TTLFunc != nil {
		var err error
		if ttl, err = safely("TTLFunc", func() (time.Duration, error) { return c.cfg.TTLFunc(key, value), nil }); err != nil {
			return nil, err
		}
	}
	if ttl = max(ttl, 0); ttl != Forever {
		ttl -= time.Duration(float64(ttl) * c.cfg.Jitter * rand.Float64())
	}
	e := &local.Entry[V]{Value: value, Absent: absent, Born: born, Fresh: born.Add(ttl), TTL: ttl}
	if born < lagEnd {
		e.Fresh, e.Lagging = min(e.Fresh, lagEnd), true
	}
	c.schedule(key, e)
	return e, nil
}

// holdToOwnTTL shortens an entry that a process with a longer TTL has filled, as
// during the deploy that lowers it.
func (c *Cache[K, V]) holdToOwnTTL(e *local.Entry[V]) {
	ttl := c.cfg.TTL
	if e.Absent {
		ttl = c.cfg.NotFoundTTL
	} else if c.cfg.TTLFunc != nil {
		ttl = e.TTL
	}
	limit := e.Born.Add(ttl)
	if !e.Absent {
		limit = max(limit, min(e.Born.Add(c.cfg.SlideUpTo), clock.Now().Add(ttl)))
	}
	e.Fresh, e.TTL = min(e.Fresh, limit), min(e.TTL, ttl)
}

// schedule sets when reads of a new entry next have work to do.
func (c *Cache[K, V]) schedule(key K, e *local.Entry[V]) {
	e.QuietUntil(min(clock.Now().Add(c.cfg.LocalTTL), c.dueAt(key, e)))
}

// recheckAt is when Redis is asked again about a local copy.
func (c *Cache[K, V]) recheckAt(e *local.Entry[V]) clock.Instant { return e.Stored.Add(c.cfg.LocalTTL) }

// dueAt is when a read of e sets off work to keep it fresh.
func (c *Cache[K, V]) dueAt(key K, e *local.Entry[V]) clock.Instant {
	if c.slides(key, e) {
		return e.Fresh.Add(-e.TTL / 2)
	}
	return c.refreshAt(key, e)
}

// refreshAt is when e is reloaded, unless it slides.
func (c *Cache[K, V]) refreshAt(key K, e *local.Entry[V]) clock.Instant {
	if e.Absent || e.Lagging {
		return e.Fresh
	}
	ahead, end := c.cfg.RefreshAhead, e.Fresh
	if c.local.Pinned(key) {
		ahead, end = max(ahead, pinAhead), min(end, e.Born.Add(e.TTL)) // another process may have slid it
	}
	return end.Add(-time.Duration(float64(e.TTL) * ahead))
}

// revalidateUntil is how long e is served at once while it is being reloaded.
func (c *Cache[K, V]) revalidateUntil(key K, e *local.Entry[V]) clock.Instant {
	switch {
	case c.local.Doubted(e):
		return 0
	case c.local.Pinned(key):
		return past(e, Forever)
	}
	return past(e, c.cfg.StaleWhileRevalidate)
}

// lastResortUntil is how long e is served when the origin cannot answer at once.
func (c *Cache[K, V]) lastResortUntil(key K, e *local.Entry[V]) clock.Instant {
	switch {
	case c.local.Pinned(key):
		return past(e, Forever)
	case c.local.Doubted(e):
		// After an outage longer than the TTL every copy is stale, and the origin
		// cannot reload them all at once. A missed write lasts one TTL, as it would in a fresh copy.
		return min(past(e, c.staleWindow()), max(e.Fresh, c.local.DoubtedAt().Add(e.TTL)))
	}
	return past(e, c.staleWindow())
}

func (c *Cache[K, V]) staleWindow() time.Duration {
	return max(c.cfg.StaleWhileRevalidate, c.cfg.StaleIfError)
}

// past is the end of a stale window on e. A not-found has none, and neither has a
// value that may predate a write.
func past[V any](e *local.Entry[V], window time.Duration) clock.Instant {
	if e.Absent || e.Lagging {
		return e.Fresh
	}
	return e.Fresh.Add(window)
}
