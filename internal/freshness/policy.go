// Package freshness decides how long an entry may be served, and when it is reloaded.
// It does no I/O.
//
// The life of an entry, on the monotonic clock:
//
//	Born ──── DueAt ──── Fresh ──── RevalidateUntil ──── LastResortUntil
//	   served     served, and    served stale, and    served stale only if the
//	              reloaded       reloaded             origin cannot answer
package freshness

import (
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
)

// Config sets up a Policy. The fields are those of levee.Config, with zero for off.
type Config[K comparable, V any] struct {
	TTL, NotFoundTTL                   time.Duration
	TTLFunc                            func(K, V) time.Duration
	Weigh                              func(K, V) int64
	Jitter, RefreshAhead               float64
	StaleWhileRevalidate, StaleIfError time.Duration
	SlideUpTo, ReplicaLag              time.Duration
	LocalTTL                           time.Duration // Forever for off
}

// StaleWindow is how long past its TTL a value can be of use.
func (cfg *Config[K, V]) StaleWindow() time.Duration {
	return max(cfg.StaleWhileRevalidate, cfg.StaleIfError)
}

// A Policy is the rules of one cache.
type Policy[K comparable, V any] struct {
	cfg   Config[K, V]
	local *local.Tier[K, V]

	Lag      *Lag
	Failures Failures[K]
}

// New returns the policy for the entries of a tier.
func New[K comparable, V any](cfg Config[K, V], tier *local.Tier[K, V]) *Policy[K, V] {
	return &Policy[K, V]{cfg: cfg, local: tier, Lag: newLag(cfg.ReplicaLag)}
}

// pinAhead is the last share of the TTL, in which a pinned key is reloaded.
const pinAhead = 1.0 / 3

// RecheckAt is when Redis is asked again about a local copy.
func (p *Policy[K, V]) RecheckAt(e *local.Entry[V]) clock.Instant {
	return e.Stored.Add(p.cfg.LocalTTL)
}

// DueAt is when a read of e sets off work to keep it fresh: a slide or a reload.
func (p *Policy[K, V]) DueAt(key K, e *local.Entry[V]) clock.Instant {
	if p.slides(key, e) {
		return e.Fresh.Add(-e.TTL / 2)
	}
	return p.RefreshAt(key, e)
}

// RefreshAt is when e is reloaded, unless it slides.
func (p *Policy[K, V]) RefreshAt(key K, e *local.Entry[V]) clock.Instant {
	if e.Absent || e.Lagging {
		return e.Fresh
	}
	ahead, end := p.cfg.RefreshAhead, e.Fresh
	if p.local.Pinned(key) {
		ahead, end = max(ahead, pinAhead), min(end, e.Born.Add(e.TTL)) // another process may have slid it
	}
	return end.Add(-time.Duration(float64(e.TTL) * ahead))
}

// RevalidateUntil is how long e is served at once while it is being reloaded.
func (p *Policy[K, V]) RevalidateUntil(key K, e *local.Entry[V]) clock.Instant {
	switch {
	case p.local.Unverified(e):
		return 0
	case p.local.Pinned(key):
		return windowEnd(e, clock.Forever)
	}
	return windowEnd(e, p.cfg.StaleWhileRevalidate)
}

// LastResortUntil is how long e is served when the origin cannot answer at once.
func (p *Policy[K, V]) LastResortUntil(key K, e *local.Entry[V]) clock.Instant {
	switch {
	case p.local.Pinned(key):
		return windowEnd(e, clock.Forever)
	case p.local.Unverified(e):
		// After an outage longer than the TTL every copy is stale, and the origin cannot
		// reload them all at once. So each may be served for one more TTL, which is as
		// long as a missed write would last in a copy that was fresh.
		return min(p.KeepUntil(e), max(e.Fresh, p.local.UnverifiedBefore().Add(e.TTL)))
	}
	return p.KeepUntil(e)
}

// KeepUntil is how long Redis keeps e.
func (p *Policy[K, V]) KeepUntil(e *local.Entry[V]) clock.Instant {
	return windowEnd(e, p.cfg.StaleWindow())
}

// windowEnd is the end of a stale window on e. A not-found has none, and neither has
// a value that may predate a write.
func windowEnd[V any](e *local.Entry[V], window time.Duration) clock.Instant {
	if e.Absent || e.Lagging {
		return e.Fresh
	}
	return e.Fresh.Add(window)
}

// recheckInterval is how often reads of an entry look into work that is due and not yet done.
const recheckInterval = 50 * time.Millisecond

// A Verdict is what a read does with a local entry that is off the fast path.
type Verdict struct {
	Serve  bool // answer with it; otherwise the read waits for a flight
	Stale  bool // and mark the answer as stale
	Reload bool // and start a flight in the background
}

// Judge gives the verdict on e. redisUp says whether Redis could be asked for the key.
func (p *Policy[K, V]) Judge(key K, e *local.Entry[V], now clock.Instant, redisUp bool) Verdict {
	if p.local.Unverified(e) {
		return Verdict{}
	}
	inBackoff := p.Failures.InBackoff(key, now) != nil
	switch {
	case now < e.Fresh:
		if now >= p.RecheckAt(e) && redisUp && !p.local.Pinned(key) { // a pin is rechecked on its own schedule
			return Verdict{}
		}
		e.SetFastPathUntil(now.Add(recheckInterval))
	case now < p.RevalidateUntil(key, e):
	case inBackoff && now < p.LastResortUntil(key, e):
	default:
		return Verdict{}
	}
	return Verdict{Serve: true, Stale: now >= e.Fresh, Reload: now >= p.DueAt(key, e) && !inBackoff}
}
