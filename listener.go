package levee

// A listener applies writes to a cache, whichever process made them.
type listener[K comparable, V any] struct{ c *Cache[K, V] }

func (l listener[K, V]) Written(id string) {
	c := l.c
	l.Added(id) // first, so that no read finds the copy gone and the key refused
	c.lag.written(id)
	if key, ok := c.decodeKey(id); ok {
		c.flights.Fence(key)
		c.retries.forget(key)
		if c.local.Pinned(key) {
			c.pins.wake()
		}
	}
}

func (l listener[K, V]) Cleared() {
	l.outdateFilter()
	l.c.lag.cleared()
	l.c.flights.FenceAll()
	l.c.pins.wake()
}

func (l listener[K, V]) Broke() {
	l.outdateFilter()
	l.c.flights.Doubt()
	l.c.pins.wake()
}

func (l listener[K, V]) Released(id string, failed bool) {
	if key, ok := l.c.decodeKey(id); ok {
		l.c.flights.Released(key, failed)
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

func (l listener[K, V]) outdateFilter() {
	if l.c.filter != nil {
		l.c.filter.Outdate()
	}
}

// decodeKey reports false for an id that cannot be in this cache.
func (c *Cache[K, V]) decodeKey(id string) (K, bool) {
	key, err := safely("UnmarshalText", func() (K, error) { return c.keys.Decode(id) })
	return key, err == nil
}
