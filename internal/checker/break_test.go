package checker

import (
	"context"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/scratch"
)

// The rules find a copy that is kept wrongly. This finds one that is given up for no reason.
func TestABreakKeepsTheCopies(t *testing.T) {
	faults := map[faultKind]func(*scratch.Proxy){
		cutLink: (*scratch.Proxy).Cut, frozenLink: (*scratch.Proxy).Freeze,
		lostReplies: (*scratch.Proxy).DropReplies, swallowed: (*scratch.Proxy).SwallowSubscriptions,
	}
	for kind, spoil := range faults {
		t.Run(string(kind), func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, redis *virtualServer) {
				proxy := redis.newProxy()
				store, err := redis.openStore(proxy, levee.StoreConfig{})
				must(t, err)
				defer store.Close()
				cache, err := levee.New(levee.Config[int, int]{
					Name: "kept", Store: store, TTL: time.Hour, LocalTTL: time.Hour,
					Load: func(context.Context, int) (int, error) { return 1, nil },
				})
				must(t, err)
				defer cache.Close()
				must(t, cache.WaitSynced(t.Context()))
				_, err = cache.Get(t.Context(), 1)
				must(t, err)
				time.Sleep(100 * ms) // for the fill

				spoil(proxy)
				time.Sleep(1500 * ms)
				proxy.Heal()
				time.Sleep(3 * time.Second)

				result, err := cache.Lookup(t.Context(), 1)
				must(t, err)
				if relinks := store.Stats().Relinks; relinks != 1 || result.Source != levee.FromLocal || result.Stale {
					t.Errorf("after %d relinks the value is from %v, stale=%v; want 1, and a fresh local copy", relinks, result.Source, result.Stale)
				}
			})
		})
	}
}
