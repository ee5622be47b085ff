package levee

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
)

const (
	maxPins = 10_000
	// pinAhead is the last share of the TTL, in which a pinned key is reloaded.
	pinAhead = 1.0 / 3
)

// Pin has this process keep the keys fresh for the fleet until Unpin or Close,
// whether or not they are read. Each is reloaded after two thirds of its TTL and
// after a write, and is never evicted from this process. While the origin fails it
// is served however old, marked stale.
//
// Pin returns once the keys are loaded, with errors as from [Cache.Warm]. A valid
// key stays pinned even if its load fails. A cache has at most 10,000 pins.
func (c *Cache[K, V]) Pin(ctx context.Context, keys ...K) error {
	ids := make(map[K]string)
	for _, key := range keys {
		if text, ok := c.admit(&read[K, V]{key: key}, nil); ok && len(ids) <= maxPins {
			ids[key] = string(text)
		}
	}
	if err := c.addPins(ids); err != nil {
		return err
	}
	// The schedule first lets these loads form their batches, but does not wait for the slowest.
	defer time.AfterFunc(firstRest, c.pins.wake).Stop()
	defer c.pins.wake()
	return c.warm(ctx, keys, c.beginWarm)
}

func (c *Cache[K, V]) addPins(ids map[K]string) error {
	c.pins.mu.Lock()
	defer c.pins.mu.Unlock()
	for key := range ids {
		if c.pins.all[key] != nil {
			delete(ids, key)
		}
	}
	if len(c.pins.all)+len(ids) > maxPins {
		return fmt.Errorf("levee: a cache may have %d pins; none of these keys was pinned", maxPins)
	}
	for key, id := range ids {
		c.pins.all[key] = &pin{id: id}
		c.flights.SetPinned(key, true)
	}
	return nil
}

// Unpin ends the pins of the keys. Their values stay until they expire.
func (c *Cache[K, V]) Unpin(keys ...K) {
	c.pins.mu.Lock()
	defer c.pins.mu.Unlock()
	for _, key := range keys {
		delete(c.pins.all, key)
		c.flights.SetPinned(key, false)
	}
}

// pins is the schedule of the pinned keys. The local tier holds their entries.
type pins[K comparable] struct {
	news chan struct{}

	mu  sync.Mutex
	all map[K]*pin
}

// A pin that is still due after a refresh was started tries again, ever more slowly.
type pin struct {
	id    string
	rest  time.Duration
	until clock.Instant
}

func (p *pins[K]) wake() {
	select {
	case p.news <- struct{}{}:
	default:
	}
}

// keepPins starts the ordinary refresh of each pinned key that is due. Every process
// that pins it does so, and the lease picks one to load it.
func (c *Cache[K, V]) keepPins() {
	for next := clock.Never; ; { // a pass before any news would split the batch of the first Pin
		var timer <-chan time.Time
		if next != clock.Never {
			timer = time.After(next.Sub(clock.Now()))
		}
		select {
		case <-timer:
		case <-c.pins.news:
		case <-c.ctx.Done():
			return
		}
		due, at, pins := c.duePins()
		c.fly(c.ctx, due)
		next = at
		// A pass looks at every pin, so the more there are, the more each pass gathers.
		if !c.sleep(5*time.Millisecond + time.Duration(pins)*10*time.Microsecond) {
			return
		}
	}
}

func (c *Cache[K, V]) duePins() (due []read[K, V], next clock.Instant, pins int) {
	c.pins.mu.Lock()
	defer c.pins.mu.Unlock()
	now, next := clock.Now(), clock.Never
	for key, p := range c.pins.all {
		e := c.local.Peek(key)
		if e != nil && !c.local.Doubted(e) {
			if at := min(c.dueAt(key, e), c.recheckAt(e)); now < at {
				p.rest, p.until, next = 0, 0, min(next, at)
				continue
			}
		}
		if now >= p.until {
			due = append(due, read[K, V]{key: key, id: p.id, seen: e, flies: true, interest: flight.Interest{Unattended: true}})
			p.rest = min(max(2*p.rest, firstRest), lastRest)
			p.until = now.Add(p.rest)
		}
		next = min(next, now.Add(firstRest), p.until) // to see the new entry in time for its own refresh
	}
	return due, next, len(c.pins.all)
}
