package levee_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
)

var errDuplicate = errors.New("duplicate key")

func insert(o *levee.Origin, err error) error {
	return o.Do(bg, func(context.Context) error { return err })
}

// badRows fails each load that has a key which starts with "bad".
func badRows(_ context.Context, keys []string) error {
	if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "bad") }) {
		return errors.New("cannot scan the row")
	}
	return nil
}

func hang(ctx context.Context, _ []string) error {
	<-ctx.Done()
	return ctx.Err()
}

// every starts do at each interval, until the test ends.
func every(t *testing.T, interval time.Duration, do func(i int)) {
	go func() {
		for i := 0; ; i++ {
			go do(i)
			select {
			case <-time.After(interval):
			case <-t.Context().Done():
				return
			}
		}
	}()
}

func readsSoundKeys(t *testing.T, c *cache, prefix string) {
	t.Helper()
	for _, key := range numbered(prefix, 50) {
		gets(t, start(bg, c, key), "of "+key)
		time.Sleep(100 * time.Millisecond)
	}
}

func TestBadRowStopsOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.onLoad(badRows)
		o := newOrigin(t, levee.OriginConfig{})
		own, other := newCache(t, d, nil, under(o)), newCache(t, d, nil, under(o))
		every(t, 10*time.Millisecond, func(int) { _, _ = own.Get(bg, "bad") })
		time.Sleep(time.Second)
		_, err := own.Get(bg, "bad")
		wantText(t, err, "the breaker is open")
		readsSoundKeys(t, other, "other")
		readsSoundKeys(t, own, "own")
		must(t, insert(o, nil))
		equal(t, "loads of the bad key: ten, and one every BreakFor", d.loadsOf("bad"), 15)
		equal(t, "openings", o.Stats().BreakerOpenings, 0)

		d.onLoad(nil)
		time.Sleep(2 * time.Second)
		reads(t, own, "bad", "of bad")
	})
}

func TestFewBadRowsDoNotStopTheirCache(t *testing.T) {
	for name, read := range map[string]func(*cache, int){
		"three rows":          func(c *cache, i int) { _, _ = c.Get(bg, fmt.Sprint("bad", i%3)) },
		"in changing batches": func(c *cache, i int) { _, _ = c.GetMany(bg, []string{"bad", fmt.Sprint("mate", i)}) },
		"in one batch":        func(c *cache, _ int) { _, _ = c.GetMany(bg, []string{"bad", "k0", "k1"}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := fullDatabase()
				d.onLoad(badRows)
				c := newCache(t, d, nil, batched(d))
				every(t, 10*time.Millisecond, func(i int) { read(c, i) })
				time.Sleep(1005 * time.Millisecond)
				readsSoundKeys(t, c, "k")
			})
		})
	}
}

func TestKeyThatFailsEveryOtherTimeDoesNotStopItsCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{})
		c := newCache(t, d, nil, under(o), noLocalTier)
		for i := range 100 {
			d.takes(0, []error{errDown, nil}[i%2])
			_, _ = c.Get(bg, "flaky")
		}
		equal(t, "openings", o.Stats().BreakerOpenings, 0)
	})
}

func TestFailingDoAndFailingCacheStopOnlyThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, dropped := newOrigin(t, levee.OriginConfig{}), fullDatabase()
		dropped.takes(0, errDown)
		failing, sound := newCache(t, dropped, nil, under(o)), newCache(t, fullDatabase(), nil, under(o))
		every(t, 10*time.Millisecond, func(i int) { _, _ = failing.Get(bg, fmt.Sprint(i)) })
		time.Sleep(time.Second)
		must(t, insert(o, nil))
		for range 10 {
			_ = insert(o, errDuplicate)
		}
		wantText(t, insert(o, nil), "the breaker is open")
		readsSoundKeys(t, sound, "k")
		must(t, insert(o, nil))
		equal(t, "open for the failing cache", o.Stats().BreakerOpen, true)
		must(t, failing.Close())
		equal(t, "open once that is closed", o.Stats().BreakerOpen, false)
	})
}

func TestDatabaseThatFailsEverythingOpensTheBreaker(t *testing.T) {
	for _, test := range []struct{ caches, keys, opensAfter int }{{1, 1000, 10}, {1, 3, 10}, {2, 1000, 10}, {3, 1000, 10}, {10, 1000, 21}} {
		synctest.Test(t, func(t *testing.T) {
			d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{})
			d.takes(0, errDown)
			var caches []*cache
			for range test.caches {
				caches = append(caches, newCache(t, d, nil, under(o)))
			}
			for i := range 1000 {
				equal(t, fmt.Sprintf("%+v: open after %d", test, i), o.Stats().BreakerOpen, i >= test.opensAfter)
				_, _ = caches[i%test.caches].Get(bg, fmt.Sprint(i%test.keys))
			}
			if d.callCount() > 10*test.caches {
				t.Errorf("%+v: %d loads", test, d.callCount())
			}

			// One cache's probe ends the alarm, though the others have had no load to probe with.
			d.onLoad(nil)
			time.Sleep(2 * time.Second)
			reads(t, caches[0], "0", "of 0")
			equal(t, "open", o.Stats().BreakerOpen, false)
		})
	}
}

func TestBadRowCannotTakeEveryProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(0, errDown)
		c := newCache(t, d, nil)
		for _, key := range numbered("bad", 10) {
			_, _ = c.Get(bg, key)
		}
		d.onLoad(badRows)
		every(t, 10*time.Millisecond, func(i int) { _, _ = c.Get(bg, fmt.Sprint("bad", i%10)) })
		time.Sleep(2105 * time.Millisecond)
		readsSoundKeys(t, c, "k")
	})
}

func TestDatabaseThatHangsOpensTheBreaker(t *testing.T) {
	const s = time.Second
	for name, test := range map[string]struct {
		permits, caches, keys int           // with no cache, the calls are of Do
		deadline, ownTimeout  time.Duration // of the callers and of the loader
		stubborn              bool
		opensBy               time.Duration
	}{
		"many permits":                {permits: 32, caches: 1, keys: 1000, opensBy: 11 * s},
		"one permit":                  {permits: 1, caches: 1, keys: 1000, opensBy: 21 * s},
		"one permit for many caches":  {permits: 1, caches: 7, keys: 1000, opensBy: 31 * s},
		"one key":                     {permits: 4, caches: 1, keys: 1, opensBy: 21 * s},
		"readers in a hurry":          {permits: 2, caches: 1, keys: 1000, deadline: s / 5, opensBy: 11 * s},
		"the loader's own timeout":    {permits: 1, caches: 1, keys: 1000, ownTimeout: 3 * s, opensBy: 19 * s},
		"stubborn loaders":            {permits: 1, caches: 3, keys: 1000, stubborn: true, opensBy: 13 * s},
		"Do":                          {permits: 1, opensBy: 21 * s},
		"Do in a hurry":               {permits: 4, deadline: s / 20, opensBy: 11 * s},
		"stubborn Do that is hurried": {permits: 4, deadline: s / 20, stubborn: true, opensBy: 13 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{MaxLoads: test.permits})
				down, recovers := context.WithCancel(bg)
				defer recovers()
				d.onLoad(func(ctx context.Context, _ []string) error {
					if test.stubborn {
						ctx = bg
					}
					select {
					case <-down.Done():
						return nil
					case <-ctx.Done():
					case <-time.After(orHour(test.ownTimeout)):
					}
					return errDown
				})
				var caches []*cache
				for range test.caches {
					caches = append(caches, newCache(t, d, nil, under(o)))
				}
				var answered atomic.Int64
				every(t, s/10, func(i int) {
					ctx, cancel := context.WithTimeout(bg, orHour(test.deadline))
					defer cancel()
					var err error
					if test.caches == 0 {
						err = o.Do(ctx, func(ctx context.Context) error { _, err := d.load(ctx, ""); return err })
					} else {
						_, err = caches[i%test.caches].Get(ctx, fmt.Sprint(i%test.keys))
					}
					if err == nil {
						answered.Add(1)
					}
				})
				time.Sleep(9 * s)
				equal(t, "open before any Timeout", o.Stats().BreakerOpen, false)
				time.Sleep(test.opensBy - 9*s)
				equal(t, "open", o.Stats().BreakerOpen, true)
				time.Sleep(time.Minute)
				equal(t, "open a minute later, and shedding", o.Stats().BreakerOpen && o.Stats().ShedBreakerOpen > 0, true)

				recovers()
				time.Sleep(5 * s)
				equal(t, "closed, and answering", !o.Stats().BreakerOpen && answered.Load() > 0, true)
			})
		})
	}
}

func orHour(d time.Duration) time.Duration {
	if d == 0 {
		return time.Hour
	}
	return d
}

func TestSlowKeysAndHurriedCallersAmongSoundLoadsAreNoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{})
		d.onLoad(func(ctx context.Context, keys []string) error {
			if badRows(ctx, keys) != nil {
				return hang(ctx, keys)
			}
			return nil
		})
		c := newCache(t, d, nil, under(o))
		every(t, 10*time.Millisecond, func(i int) { _, _ = c.Get(bg, fmt.Sprint("bad", i%3)) })
		every(t, 50*time.Millisecond, func(int) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			_ = o.Do(ctx, func(ctx context.Context) error { return hang(ctx, nil) })
		})
		for _, prefix := range numbered("k", 10) {
			readsSoundKeys(t, c, prefix+"-")
		}
		equal(t, "openings", o.Stats().BreakerOpenings, 0)
	})
}

func TestHangOpensNoBreakerThatIsToldToIgnoreIt(t *testing.T) {
	for _, cfg := range []levee.OriginConfig{{BreakAt: levee.Off}, {IsFailure: func(error) bool { return false }}} {
		synctest.Test(t, func(t *testing.T) {
			cfg.MaxLoads = 2
			o, recovered := newOrigin(t, cfg), make(chan struct{})
			defer close(recovered)
			for range 30 {
				_ = o.Do(within(t, time.Second), func(ctx context.Context) error { return hang(ctx, nil) })
			}
			for range 10 {
				_ = o.Do(bg, func(context.Context) error { <-recovered; return nil })
			}
			equal(t, "openings", o.Stats().BreakerOpenings, 0)
		})
	}
}

func TestNestedCallsThatFailOrHangAreStopped(t *testing.T) {
	for name, nest := range nestedCalls {
		for fault, during := range map[string]func(context.Context, []string) error{"fail": badRows, "hang": hang} {
			t.Run(name+" "+fault, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{Timeout: time.Second})
					d.onLoad(during)
					optional := nest(t, d, o)
					outer := impatient(t, fullDatabase(), o, func(ctx context.Context, key string) { optional(ctx, "bad "+key) })
					if name == "Do" && fault == "hang" { // a Do that is given up counts only while nothing succeeds
						outer = open(t, config{Name: "outer", TTL: time.Hour, Origin: o, Load: func(ctx context.Context, key string) (string, error) {
							optional(ctx, key)
							return "of " + key, nil
						}})
					}
					readsSoundKeys(t, outer, "k")
					if calls := d.callCount(); calls > 15 {
						t.Errorf("%d of 50 nested calls reached the database", calls)
					}
					must(t, insert(o, nil))
				})
			})
		}
	}
}

func TestBadInnerKeyDoesNotStopTheOuterCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{})
		d.onLoad(badRows)
		inner := newCache(t, d, nil, under(o))
		outer := open(t, config{Name: "outer", TTL: time.Hour, Origin: o, Load: func(ctx context.Context, key string) (string, error) {
			if _, err := inner.Get(ctx, strings.TrimRight(key, "0123456789")); err != nil {
				return "", fmt.Errorf("reading the shop: %w", err)
			}
			return "of " + key, nil
		}})
		every(t, 10*time.Millisecond, func(i int) { _, _ = outer.Get(bg, fmt.Sprint("bad", i)) })
		readsSoundKeys(t, outer, "k")
		equal(t, "loads of the bad key: ten, and one every BreakFor", d.loadsOf("bad"), 12)
		equal(t, "openings", o.Stats().BreakerOpenings, 0)
	})
}

func TestProbeMayReadWhatIsStoppedAndFailsWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{})
		d.takes(0, errDown)
		inner := newCache(t, d, nil, under(o))
		for range 10 {
			_ = insert(o, errDown)
		}
		read := func(ctx context.Context) error { _, err := inner.Get(ctx, "k"); return err }
		probe := func() error { return o.Do(bg, func(ctx context.Context) error { return o.Do(ctx, read) }) }
		time.Sleep(time.Second)
		for range 10 {
			_ = read(bg)
		}
		time.Sleep(time.Second)
		wantErr(t, probe(), errDown)
		wantText(t, probe(), "the breaker is open")
		d.onLoad(nil)
		time.Sleep(2 * time.Second)
		must(t, probe())
	})
}

func TestBadKeyInABatchDoesNotStarveItsNeighbours(t *testing.T) {
	for name, batch := range map[string]func(i int) []string{
		"in one batch":        func(int) []string { return []string{"bad", "a", "b"} },
		"in changing batches": func(i int) []string { return []string{"bad", "a", fmt.Sprint("mate", i)} },
		"two bad keys":        func(i int) []string { return []string{fmt.Sprint("bad", i%2), "a"} },
	} {
		for _, outage := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", after an outage: ", outage), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					d := fullDatabase()
					d.onLoad(badRows)
					c := newCache(t, d, nil, batched(d))
					for i := 0; outage && i < 10; i++ {
						_, _ = c.Get(bg, fmt.Sprint("bad row ", i))
					}
					every(t, 150*time.Millisecond, func(i int) { _, _ = c.GetMany(bg, batch(i)) })
					time.Sleep(10 * time.Second)
					if calls := d.callCount(); calls > 25 {
						t.Errorf("%d loads beside 67 bad batches", calls)
					}
					_, err := c.GetMany(bg, []string{"a", "new"})
					// The whole cache waits for a probe. With two bad keys, "a" has looked like the cause
					// of both failures, and it takes a minute to forget that.
					for i := 0; outage && err != nil && i < 60; i++ {
						time.Sleep(time.Second)
						_, err = c.GetMany(bg, []string{"a", "new"})
					}
					must(t, err)
				})
			})
		}
	}
}

func TestOutageStopsBatchesThatOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(0, errDown)
		c := newCache(t, d, nil, batched(d))
		for i := range 200 {
			_, _ = c.GetMany(bg, []string{"hot", fmt.Sprint(i), fmt.Sprint(i + 1)})
		}
		equal(t, "loads", d.callCount(), 11)
	})
}
