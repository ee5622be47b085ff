package levee

import (
	"github.com/levee/levee/internal/hotkeys"
)

// A HotKey is a key that is read often.
type HotKey[K comparable] struct {
	Key K
	// Rate is an estimate of its reads per second in this process.
	Rate float64
}

// HotKeys returns up to n of the keys that this process reads most, hottest first.
// A read counts half as much after three seconds. At most 1,024 keys are tracked,
// and none that is invalid or refused by the filter.
func (c *Cache[K, V]) HotKeys(n int) []HotKey[K] {
	top := c.hot.Top(n)
	keys := make([]HotKey[K], len(top))
	for i, hot := range top {
		keys[i] = HotKey[K](hot)
	}
	return keys
}

// postEvery is how many ticks pass between posts of the hot keys to Redis.
const postEvery = 10

// watchHotKeys keeps the sketch current, and posts it now and then and at Close.
// An idle process posts nothing, so that it pushes no useful post off the board.
func (c *Cache[K, V]) watchHotKeys() {
	unposted := false
	for tick, open := 1, true; open; tick++ {
		open = c.sleep(hotkeys.TickEvery)
		unposted = c.hot.Tick() || unposted
		if unposted && c.cfg.Store != nil && (!open || tick%postEvery == 0) {
			unposted = c.postHotKeys() != nil
		}
	}
}

func (c *Cache[K, V]) postHotKeys() error {
	var ids []hotkeys.Hot[string]
	for _, hot := range c.hot.Top(hotkeys.MaxKeys) {
		if record, ok := c.recordOf(hot.Key); ok {
			ids = append(ids, hotkeys.Hot[string]{Key: record.ID(), Rate: hot.Rate})
		}
	}
	s := c.cfg.Store
	return s.pipe.Do(hotkeys.Post(s.names.Cache(c.cfg.Name), ids)).Err()
}
