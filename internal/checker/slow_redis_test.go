package checker

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/levee/levee"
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

// Promise 8 bounds such a write by Timeout. Its keys here need several pipelines, and
// so several round trips. On a virtual clock, the time that it takes counts those.
func TestSlowRedisDoesNotProlongALargeWrite(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, redis *virtualServer) {
		proxy := redis.newProxy()
		cache, _ := coldMisses.open(t, redis, proxy, "large")
		defer proxy.Cut() // miniredis is spared the deferred keys
		proxy.Delay(storeTimeout * 9 / 10)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()

		start := time.Now()
		if err := cache.Invalidate(ctx, firstKeys(2500)...); !errors.Is(err, levee.ErrDeferred) {
			must(t, err)
		}
		if took := time.Since(start); took > storeTimeout*3/2 {
			t.Errorf("a write whose context was done took %v, with a Timeout of %v", took, storeTimeout)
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
