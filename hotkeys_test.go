package levee_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestHotKeysCountReadsOfEveryKindButRefusedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("get", "v", "batch", "v")
		c := synced(t, newCache(t, d, nil, filtered(d), func(c *config) { c.ValidKey = func(key string) bool { return key != "invalid" } }))
		for range 10 {
			_, _ = c.Get(bg, "get")
			_, _ = c.GetMany(bg, []string{"get", "batch", "invalid", "absent"})
		}
		time.Sleep(500 * time.Millisecond)
		equal(t, "hot keys", fmt.Sprint(c.HotKeys(5)), "[{get 40} {batch 20}]")
	})
}

func TestNewProcessWarmsTheFleetsHotKeys(t *testing.T) {
	d := fullDatabase()
	a, b, r := pair(t, d, batched(d))
	must(t, a.WarmHot(bg)) // nothing is known yet
	keys := []string{"from a", "line\nbreak %", "\xff"}
	_, err := a.GetMany(bg, keys)
	must(t, err)
	reads(t, b, "from b", "of from b")
	must(t, a.InvalidateAll(bg))
	must(t, a.Close())
	must(t, b.Close())

	before := d.callCount()
	c := newCache(t, d, newStore(t, r.URL(), patient), batched(d))
	must(t, c.WarmHot(bg))
	for _, key := range append(keys, "from b") {
		equal(t, "source", reads(t, c, key, "of "+key).Source, levee.FromLocal)
	}
	equal(t, "calls", d.callCount()-before, 1)
}

func TestWarmHotSaysThatRedisIsDown(t *testing.T) {
	r := testserver.Redis(t)
	r.Kill()
	wantText(t, newProcess(t, r.URL(), fullDatabase()).WarmHot(bg), "hot keys: redis is unavailable")
}
