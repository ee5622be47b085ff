package levee_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
)

// nestedCalls are the ways in which a loader can have d load a key under the Origin o.
var nestedCalls = map[string]func(*testing.T, *database, *levee.Origin) func(context.Context, string){
	"Get": func(t *testing.T, d *database, o *levee.Origin) func(context.Context, string) {
		inner := newCache(t, d, nil, under(o))
		return func(ctx context.Context, key string) { _, _ = inner.Get(ctx, key) }
	},
	"GetMany": func(t *testing.T, d *database, o *levee.Origin) func(context.Context, string) {
		inner := newCache(t, d, nil, under(o), batched(d))
		return func(ctx context.Context, key string) { _, _ = inner.GetMany(ctx, []string{key, key + "2"}) }
	},
	"Do": func(_ *testing.T, d *database, o *levee.Origin) func(context.Context, string) {
		return func(ctx context.Context, key string) {
			_ = o.Do(ctx, func(ctx context.Context) error { _, err := d.load(ctx, key); return err })
		}
	},
}

// impatient returns a cache whose loader gives a nested call 50 ms, and then queries d itself.
func impatient(t *testing.T, d *database, o *levee.Origin, nested func(context.Context, string)) *cache {
	return open(t, config{Name: "outer", TTL: time.Hour, Origin: o, Load: func(ctx context.Context, key string) (string, error) {
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		nested(brief, "inner "+key)
		return d.load(ctx, key)
	}})
}

// takesUnlessCancelled makes each load last a second, or until a while after its context ends.
func takesUnlessCancelled(d *database, windDown time.Duration) {
	d.onLoad(func(ctx context.Context, _ []string) error {
		select {
		case <-time.After(time.Second):
			return nil
		case <-ctx.Done():
			time.Sleep(windDown)
			return ctx.Err()
		}
	})
}

func TestLoaderThatGivesUpOnANestedCallStaysWithinTheBudget(t *testing.T) {
	for name, nest := range nestedCalls {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{MaxLoads: 4, MaxWait: levee.Off})
				takesUnlessCancelled(d, 5*time.Millisecond)
				for _, done := range queueUp(impatient(t, d, o, nest(t, d, o)), numbered("k", 12)...) {
					must(t, (<-done).err)
				}
				s := o.Stats()
				equal(t, "peak, reported peak, failures", [3]int{d.peakLoads(), s.PeakRunning, int(s.Failures)}, [3]int{4, 4, 0})
			})
		})
	}
}

func TestBorrowerThatIgnoresItsContextIsCounted(t *testing.T) {
	for name, nest := range nestedCalls {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{MaxLoads: 1})
				release := make(chan struct{})
				d.onLoad(func(_ context.Context, keys []string) error {
					if keys[0] == "inner k" {
						<-release
					}
					return nil
				})
				began := time.Now()
				reads(t, impatient(t, d, o, nest(t, d, o)), "k", "of k")
				equal(t, "time", time.Since(began), 60*time.Millisecond)
				next := queueUp(newCache(t, d, nil, under(o)), "next")[0]
				s := o.Stats()
				equal(t, "running, peak, queued", [3]int{s.Running, s.PeakRunning, s.Queued}, [3]int{1, d.peakLoads(), 1})
				close(release)
				gets(t, next, "of next")
			})
		})
	}
}

func TestNestedLoadOnAFreePermitOutlivesItsLendersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{MaxLoads: 2})
		takesUnlessCancelled(d, 0)
		inner := newCache(t, d, nil, under(o))
		reads(t, impatient(t, d, o, func(ctx context.Context, key string) { _, _ = inner.Get(ctx, key) }), "k", "of k")
		equal(t, "source", reads(t, inner, "inner k", "of inner k").Source, levee.FromLocal)
		equal(t, "peak", o.Stats().PeakRunning, 2)
	})
}

func TestOthersWhoWaitForACancelledBorrowerGetTheirValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{MaxLoads: 1})
		takesUnlessCancelled(d, 0)
		inner := newCache(t, d, nil, under(o))
		outer := queueUp(impatient(t, d, o, func(ctx context.Context, key string) { _, _ = inner.Get(ctx, key) }), "k")[0]
		reads(t, inner, "inner k", "of inner k")
		gets(t, outer, "of k")
		equal(t, "loads, peak, errors", [3]int{d.loadsOf("inner k"), d.peakLoads(), int(inner.Stats().LoadErrors)}, [3]int{2, 1, 0})
	})
}

func TestShedNestedCallIsNoFailureOfItsLoader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, full, held := onePermit(t, levee.Off)
		o := newOrigin(t, levee.OriginConfig{})
		do := func(ctx context.Context, _ string) (string, error) {
			return "", full.Do(ctx, func(context.Context) error { return nil })
		}
		for name, cfg := range map[string]config{
			"Get": {Load: inner.Get},
			"Do":  {Load: do},
			"Get in Do": {Load: func(ctx context.Context, key string) (string, error) {
				return "", o.Do(ctx, func(ctx context.Context) error { _, err := inner.Get(ctx, key); return err })
			}},
			"GetMany of some keys": {LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
				return inner.GetMany(ctx, keys[:1])
			}},
		} {
			cfg.Name, cfg.TTL, cfg.Origin = "outer", time.Hour, o
			_, err := open(t, cfg).GetMany(bg, []string{"a", "b"})
			wantErr(t, err, levee.ErrOverloaded)
			equal(t, name+": failures", o.Stats().Failures, 0)
		}
		_ = insert(o, levee.ErrOverloaded)
		equal(t, "failures once a function makes that error itself", o.Stats().Failures, 1)
		served(held, 1)
		synctest.Wait()
	})
}
