package levee

import (
	"context"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/miss"
	"github.com/levee/levee/internal/pins"
)

// pinHeadStart is how long the loads of a call of Pin have to form their batches before
// the schedule looks at its keys. The schedule does not wait for the slowest of them.
const pinHeadStart = 100 * time.Millisecond

// Pin has this process keep the keys fresh for the fleet until Unpin or Close,
// whether or not they are read. Each is reloaded after two thirds of its TTL and
// after a write, and is never evicted from this process. While the origin fails it
// is served however old, marked stale.
//
// Pin returns once the keys are loaded, with errors as from [Cache.Warm]. A valid
// key stays pinned even if its load fails. A cache has at most 10,000 pins.
func (c *Cache[K, V]) Pin(ctx context.Context, keys ...K) error {
	valid := make(map[K]struct{})
	for _, key := range keys {
		if _, ok := c.admit(&miss.Read[K, V]{Key: key}, nil); ok {
			valid[key] = struct{}{}
		}
		if len(valid) > pins.Max {
			return pins.ErrTooMany
		}
	}
	if err := c.pins.Add(valid); err != nil {
		return err
	}
	defer time.AfterFunc(pinHeadStart, c.pins.Wake).Stop()
	defer c.pins.Wake()
	return c.warm(ctx, keys, c.prepareWarm)
}

// Unpin ends the pins of the keys. Their values stay until they expire.
func (c *Cache[K, V]) Unpin(keys ...K) { c.pins.Remove(keys) }

// keepPins runs the schedule. No list says which keys a tag has outdated, so each one has it look at them all.
func (c *Cache[K, V]) keepPins() {
	c.pins.Run(c.ctx, func() (stop func()) { return c.tags.Table().Watch(c.pins.Wake) })
}

func (c *Cache[K, V]) pinDueAt(key K) clock.Instant {
	e := c.local.Peek(key)
	if e == nil || c.local.Unverified(e) {
		return 0
	}
	return min(c.policy.DueAt(key, e), c.policy.RecheckAt(e))
}

// refreshPins starts the ordinary background reload of each key that is still due.
func (c *Cache[K, V]) refreshPins(keys []K) {
	reads := make([]miss.Read[K, V], 0, len(keys))
	for _, key := range keys {
		seen := c.local.Peek(key) // before the check, so that the flight notices a later entry
		if record, ok := c.recordOf(key); ok && clock.Now() >= c.pinDueAt(key) {
			reads = append(reads, miss.Read[K, V]{
				Key: key, Record: record, Seen: seen, NeedsFlight: true, Interest: flight.Interest{Unattended: true},
			})
		}
	}
	c.misses.Resolve(c.ctx, reads)
}
