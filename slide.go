package levee

import (
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/record"
)

// slides reports whether reads can still push out e's expiry. A pinned key is
// reloaded instead. The millisecond absorbs the rounding of a record's times.
func (c *Cache[K, V]) slides(key K, e *local.Entry[V]) bool {
	return c.cfg.SlideUpTo > 0 && !e.Absent && !e.Lagging && !c.local.Pinned(key) &&
		e.Fresh.Add(time.Millisecond) < e.Born.Add(c.cfg.SlideUpTo)
}

// slid returns a copy of e that is fresh for a TTL from now, or nil if it may not be.
func (c *Cache[K, V]) slid(key K, e *local.Entry[V]) *local.Entry[V] {
	now := clock.Now()
	if e == nil || now >= e.Fresh || !c.slides(key, e) {
		return nil
	}
	e = &local.Entry[V]{Value: e.Value, Size: e.Size, Born: e.Born, TTL: e.TTL, Fresh: min(now.Add(e.TTL), e.Born.Add(c.cfg.SlideUpTo))}
	c.schedule(key, e)
	return e
}

// slideRecord ends j with a slid copy of the record that it has just read, and
// slides that record. Nobody waits to hear whether Redis did: if a write came
// first, the record stays gone and the write's message drops the copy.
func (c *Cache[K, V]) slideRecord(j *job[K, V], look record.Look, e *local.Entry[V]) (ended bool) {
	if e = c.slid(j.Key, e); e == nil || !c.hit(j, e) {
		return false
	}
	c.pipe.Send(c.records.Slide(j.id, look, e.Fresh, past(e, c.staleWindow())))
	return true
}

// slideCopy is slideRecord for a cache without a Store.
func (c *Cache[K, V]) slideCopy(j *job[K, V]) (ended bool) {
	e := c.slid(j.Key, j.Backup().Entry)
	return e != nil && j.Hit(flight.Answer[V]{Entry: e, Source: flight.Local})
}
