package levee

import (
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/guard"
	"github.com/levee/levee/internal/remote"
	"github.com/levee/levee/internal/wire"
)

// A listener applies writes to a cache, whichever process made them.
type listener[K comparable, V any] struct{ c *Cache[K, V] }

func (l listener[K, V]) Written(id string) {
	c := l.c
	l.Added(id)                          // first, so that no read finds the copy gone and the key refused
	if lag := c.policy.Lag; lag != nil { // reading the clock would be much of what the others pay for a key
		lag.NoteWrite(id, clock.Now())
	}
	if key, ok := c.decodeKey(id); ok {
		c.flights.Fence(key)
		c.policy.Failures.Forget(key)
		if c.local.Pinned(key) {
			c.pins.Wake()
		}
	}
	c.audit.Written(id) // after the fence, as are Cleared and Missed
}

func (l listener[K, V]) Cleared() {
	l.outdateFilter()
	l.c.policy.Lag.NoteClear(clock.Now())
	l.c.flights.FenceAll()
	l.c.audit.Cleared()
	l.c.pins.Wake()
}

func (l listener[K, V]) Missed() {
	l.outdateFilter()
	l.c.flights.MarkUnverified()
	l.c.audit.Missed()
	l.c.pins.Wake()
}

func (l listener[K, V]) Relinked() { l.Built() }

func (l listener[K, V]) WasWritten(id string, at clock.Instant) { l.c.policy.Lag.NoteWrite(id, at) }

func (l listener[K, V]) WasCleared(at clock.Instant) { l.c.policy.Lag.NoteClear(at) }

func (l listener[K, V]) LeaseEnded(id string, how wire.Kind) {
	if key, ok := l.c.decodeKey(id); ok {
		l.c.flights.LeaseEnded(key, how)
	}
}

func (l listener[K, V]) Added(id string) {
	if l.c.filter != nil {
		l.c.filter.Add(id)
	}
}

func (l listener[K, V]) Built() {
	if l.c.filter != nil {
		l.c.filter.Wake()
	}
}

func (l listener[K, V]) FilterWentBack(before clock.Instant) {
	if l.c.filter != nil {
		l.c.filter.Revoke(before)
	}
}

func (l listener[K, V]) outdateFilter() {
	if l.c.filter != nil {
		l.c.filter.Outdate()
	}
}

// recordOf is for levee's own goroutines, where the key's MarshalText must be guarded.
func (c *Cache[K, V]) recordOf(key K) (_ remote.Key, ok bool) {
	text, err := guard.Call("MarshalText", func() ([]byte, error) { return c.keys.Append(nil, key) })
	return c.remote.Key(text), err == nil
}

// decodeKey reports false for an id that cannot be in this cache.
func (c *Cache[K, V]) decodeKey(id string) (K, bool) {
	key, err := guard.Call("UnmarshalText", func() (K, error) { return c.keys.Decode(id) })
	return key, err == nil
}
