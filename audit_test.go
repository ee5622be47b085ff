package levee_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/leveetest"
)

// auditTime is enough for a hit to be sampled, loaded twice and judged.
const auditTime = 8 * time.Second

func withAudit(c *config) { c.Audit = 1 }

func auditEndsWith(t *testing.T, c *cache, audited, mismatches uint64) {
	t.Helper()
	time.Sleep(auditTime)
	s := c.Stats()
	equal(t, "audited hits and mismatches", [2]uint64{s.Audited, s.AuditMismatches}, [2]uint64{audited, mismatches})
}

func TestAuditFindsAndRepairsAForgottenWrite(t *testing.T) {
	for name, test := range map[string]struct {
		shared bool
		change func(*config)
	}{
		"without a Store": {false, withAudit}, "in the local tier": {true, withAudit}, "in Redis": {true, noLocalTier},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var store *levee.Store
				if test.shared {
					store = leveetest.NewRedis(t).NewStore(levee.StoreConfig{})
				}
				d, log := newDatabase("changed", "old", "deleted", "old", "kept", "old"), new(logbook)
				c := synced(t, newCache(t, d, store, withAudit, test.change, func(c *config) { c.Logger = log.logger() }))
				keys := []string{"changed", "deleted", "inserted", "kept"}
				_, err := c.GetMany(bg, keys)
				must(t, err)
				settled(t, c)

				d.put("changed", "new")
				d.remove("deleted")
				d.put("inserted", "new")
				for _, key := range keys {
					_, _ = c.Get(bg, key) // the counts show what it got
					time.Sleep(1100 * time.Millisecond)
				}
				auditEndsWith(t, c, 4, 3)
				s := c.Stats()
				equal(t, "reads, loads and background loads", [3]uint64{s.Reads, s.Loads, s.BackgroundLoads}, [3]uint64{8, 11, 7})
				for key, want := range map[string]int{"changed": 1, "deleted": 1, "inserted": 1, "kept": 0} {
					equal(t, "lines about "+key, log.count("key="+key), want)
				}
				reads(t, c, "changed", "new")
				lacks(t, c, "deleted")
				reads(t, c, "inserted", "new")
			})
		})
	}
}

func TestAuditWaitsForALateWriteOfAnotherProcess(t *testing.T) {
	for name, write := range map[string]func(*cache) error{
		"Invalidate":     func(c *cache) error { return c.Invalidate(bg, "k") },
		"Set":            func(c *cache) error { return c.Set(bg, "k", "new") },
		"InvalidateAll":  func(c *cache) error { return c.InvalidateAll(bg) },
		"InvalidateTags": func(c *cache) error { return c.InvalidateTags(bg, "key:k") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				redis, d := leveetest.NewRedis(t), newDatabase("k", "old")
				c := synced(t, newCache(t, d, redis.NewStore(levee.StoreConfig{}), tagged, withAudit))
				writer := synced(t, newCache(t, d, redis.NewStore(levee.StoreConfig{}), tagged))
				reads(t, c, "k", "old")
				d.put("k", "new")
				reads(t, c, "k", "old")
				time.Sleep(6 * time.Second)
				must(t, write(writer))
				auditEndsWith(t, c, 1, 0)
			})
		})
	}
}

func TestAuditDropsASampleIfTheLinkBreaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis, d := leveetest.NewRedis(t), newDatabase("k", "old")
		c := synced(t, newCache(t, d, redis.NewStore(levee.StoreConfig{}), withAudit))
		reads(t, c, "k", "old")
		d.put("k", "new")
		reads(t, c, "k", "old")
		time.Sleep(2500 * time.Millisecond)
		redis.Cut()
		redis.Restore()
		auditEndsWith(t, c, 0, 0)
		equal(t, "loads", d.callCount(), 3)
	})
}

// shouting loses the case of its values.
type shouting struct{}

func (shouting) Marshal(v string) ([]byte, error)      { return []byte(strings.ToUpper(v)), nil }
func (shouting) Unmarshal(data []byte) (string, error) { return string(data), nil }

func TestAuditAllowsForALossyCodec(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := leveetest.NewRedis(t).NewStore(levee.StoreConfig{})
		c := synced(t, newCache(t, newDatabase("k", "v"), store, withAudit, noLocalTier, func(c *config) { c.Codec = shouting{} }))
		reads(t, c, "k", "v")
		reads(t, c, "k", "V")
		auditEndsWith(t, c, 1, 0)
	})
}

func TestAuditSamplesOnlyFreshHits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		c := newCache(t, d, nil, withAudit, func(c *config) { c.StaleWhileRevalidate = time.Hour })
		reads(t, c, "k", "of k")
		time.Sleep(time.Hour)
		equal(t, "stale", reads(t, c, "k", "of k").Stale, true)
		auditEndsWith(t, c, 0, 0)
		equal(t, "loads", d.callCount(), 2)
	})
}

func TestAuditIsOffByDefault(t *testing.T) {
	for _, off := range []float64{0, levee.Off} {
		synctest.Test(t, func(t *testing.T) {
			d := fullDatabase()
			c := newCache(t, d, nil, func(c *config) { c.Audit = off })
			reads(t, c, "k", "of k")
			reads(t, c, "k", "of k")
			auditEndsWith(t, c, 0, 0)
			equal(t, "loads", d.callCount(), 1)
		})
	}
}

func TestAuditGoesLastAndEndsAtClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxWait: time.Minute, Timeout: time.Minute})
		c := newCache(t, d, nil, withAudit, func(c *config) { c.Origin = o })
		reads(t, c, "audited", "of audited")
		reads(t, c, "audited", "of audited")
		loads := d.hold()
		first := start(bg, c, "first")
		held := <-loads
		time.Sleep(2 * time.Second)
		equal(t, "loads that wait for the permit", o.Stats().Queued, 1)
		second := start(bg, c, "second")
		synctest.Wait()

		held.finish()
		held = <-loads
		equal(t, "loads of the later caller and of the audited key", [2]int{d.loadsOf("second"), d.loadsOf("audited")}, [2]int{1, 1})
		held.finish()
		gets(t, first, "of first")
		gets(t, second, "of second")

		<-loads
		must(t, c.Close())
		s := c.Stats()
		equal(t, "loads, and those that run or have failed", [3]int{int(s.Loads), s.Running, int(s.LoadErrors)}, [3]int{4, 0, 0})
		equal(t, "the most loads at once", d.peakLoads(), 1)
	})
}

func TestAuditOutlivesALoaderThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		c := newCache(t, d, nil, withAudit)
		reads(t, c, "k", "of k")
		for _, fail := range []func(context.Context, []string) error{
			func(context.Context, []string) error { return errDown },
			func(context.Context, []string) error { panic("a bug") },
		} {
			d.onLoad(fail)
			reads(t, c, "k", "of k")
			auditEndsWith(t, c, 0, 0)
		}
		d.onLoad(nil)
		reads(t, c, "k", "of k")
		auditEndsWith(t, c, 1, 0)
		equal(t, "load errors", c.Stats().LoadErrors, 2)
	})
}

func TestAuditDoesNotTrustALoadBuiltOnAFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		inner := newCache(t, d, nil, noLocalTier, func(c *config) {
			c.Fallback = func(_ context.Context, _ string, err error) (string, error) {
				if !errors.Is(err, errDown) {
					return "", err
				}
				return "a guess", nil
			}
		})
		outer := open(t, config{Name: "outer", TTL: time.Hour, Audit: 1, Load: inner.Get})
		reads(t, outer, "k", "of k")
		d.takes(0, errDown)
		reads(t, outer, "k", "of k")
		auditEndsWith(t, outer, 0, 0)
		equal(t, "fallbacks", inner.Stats().Fallbacks, 1)
	})
}
