package levee_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/testserver"
)

func TestLargeReadStopsWhenItsContextEnds(t *testing.T) {
	const wave = 4096
	keys := numbered("k", 5*wave)
	for name, read := range map[string]func(context.Context, *cache, []string) (answered int, _ error){
		"GetMany": func(ctx context.Context, c *cache, keys []string) (int, error) {
			values, err := c.GetMany(ctx, keys)
			equal(t, "reads", c.Stats().Reads, 5*wave)
			return len(values), err
		},
		"Warm": func(ctx context.Context, c *cache, keys []string) (int, error) {
			err := c.Warm(ctx, keys...)
			return -1, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, looked := fullDatabase(), 0
			ctx, cancel := context.WithCancel(bg)
			c := newCache(t, d, nil, batched(d), func(c *config) {
				c.ValidKey = func(string) bool {
					if looked++; looked > wave {
						cancel()
					}
					return true
				}
			})
			answered, err := read(ctx, c, slices.Concat(keys, keys))
			batch, _ := errors.AsType[*levee.BatchError[string]](err)
			equal(t, "keys looked at", looked, 2*wave)
			equal(t, "failed keys", len(batch.Failed), 4*wave)
			equal(t, "all of the first wave is answered", answered == wave || answered == -1, true)
			wantErr(t, batch.Failed[keys[len(keys)-1]], context.Canceled)
		})
	}
}

func TestPinOfTooManyKeysIsRefusedAtTheLimit(t *testing.T) {
	looked := 0
	c := newCache(t, fullDatabase(), nil, func(c *config) { c.ValidKey = func(string) bool { looked++; return true } })
	wantText(t, c.Pin(bg, numbered("k", 50_000)...), "10000 pins")
	equal(t, "keys looked at", looked, 10_001)
}

func TestLargeInvalidatePastItsDeadlineClearsNoOtherKey(t *testing.T) {
	r, d := testserver.Redis(t), newDatabase("kept", "v", "last", "old")
	proxy := testserver.Proxy(t, r.Addr())
	store := newStore(t, proxy.URL(), levee.StoreConfig{Timeout: 10 * patient.Timeout})
	c := synced(t, newCache(t, d, store))
	must(t, c.Warm(bg, "kept", "last"))
	generation := r.Client().Get(bg, "levee:generation:c").Val()

	d.put("last", "new")
	keys := append(numbered("k", pending.MaxDeferred+2000), "last")
	proxy.Freeze()
	wantErr(t, c.Invalidate(within(t, 2*time.Second), keys...), levee.ErrDeferred)
	equal(t, "pending writes", store.Stats().PendingWrites, len(keys))
	reads(t, c, "last", "new")
	equal(t, "source", reads(t, c, "kept", "v").Source, levee.FromLocal)

	proxy.Heal()
	must(t, store.Flush(within(t, 2*time.Minute)))
	equal(t, "generation", r.Client().Get(bg, "levee:generation:c").Val(), generation)
	equal(t, "records of the last key", r.Client().Exists(bg, recordKey("last")).Val(), 0)
}
