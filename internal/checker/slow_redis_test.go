package checker

import (
	"testing"
	"time"
)

// A sweep sees only what is shed. Reads that leave a slow Redis for the database are
// a loss too, and one stall must not be what makes them leave.
func TestSlowRedisStillSparesTheDatabaseAfterAStall(t *testing.T) {
	w := heldKeys
	inVirtualTime(t, func(t *testing.T, redis *virtualServer) {
		w.fill(t, redis)
		for _, roundTrip := range []time.Duration{storeTimeout * 15 / 100, storeTimeout * 55 / 100} {
			proxy := redis.newProxy()
			cache, closeAll := w.open(t, redis, proxy, roundTrip.String())
			proxy.Delay(roundTrip)
			proxy.Freeze()
			_, err := cache.GetMany(t.Context(), firstKeys(16))
			must(t, err)
			proxy.Heal()
			time.Sleep(20 * storeTimeout) // ample for the link to come back

			before := cache.Stats().Loads
			shed := w.read(t, cache)
			if loads := cache.Stats().Loads - before; loads > 0 || shed > 0 {
				t.Errorf("at a round trip of %v, %d reads of keys that Redis holds made %d loads, and %d were shed", roundTrip, w.reads, loads, shed)
			}
			closeAll()
		}
	})
}

func firstKeys(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}
