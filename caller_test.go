package levee_test

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
)

func at(p levee.Priority) context.Context { return levee.WithCaller(bg, levee.Caller{Priority: p}) }
func of(tenant string) context.Context    { return levee.WithCaller(bg, levee.Caller{Tenant: tenant}) }

// queueUpAs is queueUp for a given caller.
func queueUpAs(ctx context.Context, c *cache, keys ...string) (all []<-chan outcome) {
	for _, key := range keys {
		all = append(all, start(ctx, c, key))
		synctest.Wait()
	}
	return all
}

// onePermit returns a cache whose only permit is held by a load of the key "first".
func onePermit(t *testing.T, maxQueue int) (*cache, *levee.Origin, chan heldLoad) {
	d := fullDatabase()
	held := d.hold()
	o := newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxQueue: maxQueue})
	c := newCache(t, d, nil, under(o))
	queueUp(c, "first")
	return c, o, held
}

// missedCheckouts counts how many of 90 reads miss a deadline of 300 ms, while 200 goroutines
// of another caller read as fast as they can on a budget of 5.
func missedCheckouts(t *testing.T, checkout, other context.Context, loadTime time.Duration) (missed int) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(loadTime, nil)
		c := newCache(t, d, nil, under(newOrigin(t, levee.OriginConfig{MaxLoads: 5})))
		other, stop := context.WithCancel(other)
		var others, checkouts sync.WaitGroup
		var keys, late atomic.Int64
		for range 200 {
			others.Go(func() {
				for other.Err() == nil {
					_, _ = c.Get(other, fmt.Sprint("other", keys.Add(1)))
				}
			})
		}
		for _, key := range numbered("checkout", 90) {
			time.Sleep(loadTime * 3 / 2)
			checkouts.Go(func() {
				ctx, cancel := context.WithTimeout(checkout, 300*time.Millisecond)
				defer cancel()
				if _, err := c.Get(ctx, key); err != nil {
					late.Add(1)
				}
			})
		}
		checkouts.Wait()
		stop()
		others.Wait()
		time.Sleep(loadTime)
		missed = int(late.Load())
	})
	return missed
}

func TestCheckoutsMeetTheirDeadlineBesideAFlood(t *testing.T) {
	const quick, slow = 20 * time.Millisecond, 280 * time.Millisecond
	if missed := missedCheckouts(t, bg, bg, quick); missed < 45 {
		t.Fatalf("only %d checkouts were late with no Caller, so the flood proves nothing", missed)
	}
	equal(t, "beside a batch job", missedCheckouts(t, bg, at(levee.Batch), quick), 0)
	equal(t, "beside a batch job whose loads leave no time to wait", missedCheckouts(t, bg, at(levee.Batch), slow), 0)
	equal(t, "beside a noisy tenant", missedCheckouts(t, of("shop"), of("noisy"), quick), 0)
	equal(t, "with no tenant, beside a noisy one", missedCheckouts(t, bg, of("noisy"), quick), 0)
	equal(t, "as Critical", missedCheckouts(t, at(levee.Critical), bg, quick), 0)
}

func TestReadsAndDoAreServedByPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, o, held := onePermit(t, 0)
		queueUpAs(at(math.MinInt), c, "lowest")
		queueUpAs(at(levee.Batch), c, "batch")
		queueUp(c, "normal")
		queueUpAs(at(levee.Critical), c, "critical")
		go o.Do(at(math.MaxInt), func(context.Context) error { //nolint:errcheck // The order shows that it ran.
			held <- heldLoad{[]string{"do"}, make(chan error, 1)}
			return nil
		})
		synctest.Wait()
		equal(t, "order", served(held, 6), "[first critical do normal lowest batch]")
		synctest.Wait()
	})
}

func TestBatchLeavesAQuarterOfThePermits(t *testing.T) {
	for permits, want := range map[int]int{1: 1, 2: 1, 4: 3, 5: 3, 32: 24} {
		synctest.Test(t, func(t *testing.T) {
			d := fullDatabase()
			d.takes(time.Millisecond, nil)
			c := newCache(t, d, nil, under(newOrigin(t, levee.OriginConfig{MaxLoads: permits})))
			for _, done := range queueUpAs(at(levee.Batch), c, numbered("k", 100)...) {
				must(t, (<-done).err)
			}
			equal(t, fmt.Sprint("peak of ", permits), d.peakLoads(), want)
		})
	}
}

func TestTenantsAreServedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _, held := onePermit(t, 0)
		queueUpAs(of("a"), c, "a1", "a2", "a3")
		queueUpAs(of("b"), c, "b1", "b2")
		queueUp(c, "none")
		equal(t, "order", served(held, 7), "[first a1 b1 none a2 b2 a3]")
		synctest.Wait()
	})
}

func TestTenantThatFillsTheQueueShedsItsOwnLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _, held := onePermit(t, 4)
		noisy := queueUpAs(of("noisy"), c, "n1", "n2", "n3", "n4")
		queueUpAs(of("quiet"), c, "quiet")
		queueUp(c, "none")
		noisy = append(noisy, queueUpAs(of("noisy"), c, "n5")...)
		for _, shed := range noisy[2:] {
			wantText(t, (<-shed).err, "the queue is full")
		}
		equal(t, "order", served(held, 5), "[first n1 quiet none n2]")
		synctest.Wait()
	})
}

func TestSharedLoadWaitsAsItsBestPlacedCaller(t *testing.T) {
	noisy := levee.Caller{Tenant: "noisy"}
	for name, test := range map[string]struct {
		joiner levee.Caller
		leaves bool
		want   string
	}{
		"more urgent":           {levee.Caller{Priority: levee.Critical}, false, "[first shared a b c]"},
		"more urgent, and gone": {levee.Caller{Priority: levee.Critical}, true, "[first a b c shared]"},
		"less urgent":           {levee.Caller{Priority: levee.Batch}, false, "[first a b c shared]"},
		"another tenant":        {levee.Caller{Tenant: "quiet"}, false, "[first a shared b c]"},
		"another tenant, gone":  {levee.Caller{Tenant: "quiet"}, true, "[first a b c shared]"},
		"no tenant":             {levee.Caller{}, false, "[first a shared b c]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, _, held := onePermit(t, 0)
			queueUpAs(levee.WithCaller(bg, noisy), c, "a", "b", "c", "shared")
			ctx, leave := context.WithCancel(levee.WithCaller(bg, test.joiner))
			defer leave()
			if queueUpAs(ctx, c, "shared"); test.leaves {
				leave()
				synctest.Wait()
			}
			equal(t, name, served(held, 5), test.want)
			synctest.Wait()
		})
	}
}

func TestUrgentCallersWhoComeAndGoDoNotProlongTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _, _ := onePermit(t, 0)
		waiting := queueUp(c, "k")[0]
		for range 5 {
			ctx, cancel := context.WithTimeout(at(levee.Critical), 450*time.Millisecond)
			_, _ = c.Get(ctx, "k")
			cancel()
			synctest.Wait()
		}
		equal(t, "reads shed", len(waiting), 1)
	})
}

func TestNestedLoadsInheritTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, _, held := onePermit(t, 0)
		outer := open(t, config{Name: "outer", TTL: time.Hour, Load: inner.Get}) // on another Origin, so nothing is borrowed
		queueUpAs(at(levee.Batch), outer, "batch")
		go outer.Warm(at(levee.Batch), "warm") //nolint:errcheck // The order shows that it ran.
		synctest.Wait()
		queueUpAs(of("a"), outer, "a1", "a2")
		queueUpAs(of("b"), outer, "b1")
		queueUpAs(at(levee.Critical), outer, "critical")
		equal(t, "order", served(held, 7), "[first critical a1 b1 a2 batch warm]")
		synctest.Wait()
	})
}

// An unreadContext fails the test if it is asked for a value.
type unreadContext struct {
	context.Context
	t *testing.T
}

func (c unreadContext) Value(any) any {
	c.t.Error("the context was asked for a value")
	return nil
}

func TestLocalHitDoesNotLookForTheCaller(t *testing.T) {
	c := newCache(t, fullDatabase(), nil)
	reads(t, c, "k", "of k")
	var ctx context.Context = unreadContext{of("a"), t}
	equal(t, "allocations", testing.AllocsPerRun(100, func() { _, _ = c.Get(ctx, "k") }), 0)
	_, err := c.GetMany(ctx, []string{"k"})
	must(t, err)
}

func TestFloodOfKeysLeavesRoomForAnotherTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		c := open(t, config{
			Name: "c", TTL: time.Hour, MaxBatch: 4096, Origin: newOrigin(t, levee.OriginConfig{MaxQueue: 1}),
			LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
				if keys[0] == "quiet" {
					return map[string]string{"quiet": "v"}, nil
				}
				<-release
				return nil, errDown
			},
		})
		for _, job := range numbered("job", 18) {
			go c.GetMany(of("noisy"), numbered(job+"-", 4096)) //nolint:errcheck // They fail once they are released.
		}
		synctest.Wait()
		if n := c.Stats().Flights; n >= 18*4096 {
			t.Errorf("all %d keys are in flight, so the flood proves nothing", n)
		}
		quiet := start(of("quiet"), c, "quiet")
		synctest.Wait()
		close(release)
		gets(t, quiet, "v")
	})
}

func TestBackgroundWorkForBatchLeavesAQuarterOfThePermits(t *testing.T) {
	get := func(ctx context.Context, c *cache, key string) { _, _ = c.Get(ctx, key) }
	for name, test := range map[string]struct {
		stale func(*config)
		read  func(context.Context, *cache, string)
	}{
		"StaleWhileRevalidate": {func(c *config) { c.StaleWhileRevalidate = time.Hour }, get},
		"StaleIfError":         {func(c *config) { c.StaleIfError = time.Hour }, get},
		"Warm":                 {func(*config) {}, func(ctx context.Context, c *cache, key string) { _ = c.Warm(ctx, key) }},
	} {
		for priority, want := range map[levee.Priority]int{levee.Batch: 3, levee.Normal: 4} {
			t.Run(fmt.Sprint(name, priority), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					d, keys := fullDatabase(), numbered("k", 30)
					d.takes(time.Second, nil)
					c := newCache(t, d, nil, under(newOrigin(t, levee.OriginConfig{MaxLoads: 4})), test.stale, func(c *config) { c.TTL = time.Minute })
					for _, key := range keys {
						must(t, c.Set(bg, key, "old"))
					}
					time.Sleep(2 * time.Minute)
					for _, key := range keys {
						go test.read(at(priority), c, key)
					}
					time.Sleep(11 * time.Second) // far past MaxWait, which sheds no background work
					equal(t, "peak, loads", [2]int{d.peakLoads(), d.callCount()}, [2]int{want, len(keys)})
				})
			})
		}
	}
}
