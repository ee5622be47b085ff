package levee_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

const rosterKey = "levee:roster:{levee:ledger:db}"

// A member is one process's Store and Origin, in the fleet that startChild joins.
type member struct {
	*levee.Origin
	store *levee.Store
}

func join(t *testing.T, url string, limit int, changes ...func(*levee.OriginConfig)) member {
	t.Helper()
	store := newStore(t, url, brisk)
	cfg := levee.OriginConfig{Name: "db", FleetMaxLoads: limit, Store: store}
	for _, change := range changes {
		change(&cfg)
	}
	return member{newOrigin(t, cfg), store}
}

func sharesBecome(t *testing.T, want string, members ...member) {
	t.Helper()
	eventually(t, "the shares are "+want, func() bool {
		var shares []int
		for _, m := range members {
			shares = append(shares, m.Stats().Limit)
		}
		slices.Sort(shares)
		return fmt.Sprint(shares) == want
	})
}

// press keeps every permit of the member in use until stop is called.
func press(t *testing.T, m member, d *database) (stop func()) {
	ctx, cancel := context.WithCancel(bg)
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() {
			for ctx.Err() == nil {
				_ = m.Do(bg, func(ctx context.Context) error { _, err := d.load(ctx, "k"); return err })
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestFleetSplitsItsBudgetEvenlyThroughJoinsAndExits(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	d.takes(20*time.Millisecond, nil)
	var members []member
	var stops []func()
	for _, want := range []string{"[6]", "[3 3]", "[2 2 2]", "[1 1 2 2]"} {
		m := join(t, r.URL(), 6)
		members, stops = append(members, m), append(stops, press(t, m, d))
		sharesBecome(t, want, members...)
	}
	for i, want := range []string{"[2 2 2]", "[3 3]", "[6]"} {
		stops[i]()
		must(t, members[i].Close())
		sharesBecome(t, want, members[i+1:]...)
	}
	eventually(t, "the whole budget is used", func() bool { return d.peakLoads() >= 6 })
	equal(t, "peak", d.peakLoads(), 6)
}

func TestFleetUsesTheLowestLimitAndGivesAwayWhatIsNotWanted(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	a, b := join(t, r.URL(), 20), join(t, r.URL(), 8)
	sharesBecome(t, "[4 4]", a, b)
	equal(t, "limit", a.Stats().FleetLimit, 8)
	must(t, b.Close())
	small := join(t, r.URL(), 20, func(c *levee.OriginConfig) { c.MaxLoads = 2 })
	sharesBecome(t, "[2 18]", a, small)
}

func TestLoadsCostTheLedgerNothing(t *testing.T) {
	r := testserver.Redis(t)
	m := join(t, r.URL(), 4)
	sharesBecome(t, "[4]", m)
	before, began := commandCount(t, r, "exists"), time.Now()
	for range 5000 {
		must(t, m.Do(bg, func(context.Context) error { return nil }))
	}
	// Each report calls EXISTS once.
	if reports := commandCount(t, r, "exists") - before; reports > 2+int(time.Since(began).Seconds()) {
		t.Errorf("%d reports to the ledger", reports)
	}
}

func TestKilledProcessHoldsItsPermitsUntilItIsPresumedDead(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	a := join(t, r.URL(), 6)
	kill := startChild(t, r.URL(), "a", "b", "c")
	sharesBecome(t, "[3]", a)

	// The child cannot give up what it is running, so the newcomer's share comes from a.
	b := join(t, r.URL(), 6)
	sharesBecome(t, "[1 2]", a, b)
	kill()
	killed := time.Now()
	sharesBecome(t, "[3 3]", a, b)
	if took := time.Since(killed); took < 5*time.Second || took > 15*time.Second {
		t.Errorf("its share came back after %v", took)
	}
}

func TestBudgetHoldsWhileRedisIsAwayAndWhenItReturnsEmpty(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	d.takes(20*time.Millisecond, nil)
	slow := testserver.Proxy(t, r.Addr())
	members := []member{join(t, r.URL(), 6), join(t, r.URL(), 6), join(t, slow.URL(), 6)}
	for _, m := range members {
		press(t, m, d)
	}
	sharesBecome(t, "[2 2 2]", members...)
	runs := func(loads int) {
		until := d.callCount() + loads
		eventually(t, "more loads have run", func() bool { return d.callCount() >= until })
	}

	slow.Cut()
	r.Kill()
	runs(300)
	sharesBecome(t, "[2 2 2]", members...)
	r.Restart()
	eventually(t, "two have registered again", func() bool { return members[0].Stats().Processes == 2 })
	runs(300) // in which the two must not take the share of the third
	slow.Heal()
	eventually(t, "all have registered again", func() bool { return members[0].Stats().Processes == 3 })
	runs(300)
	equal(t, "peak", d.peakLoads(), 6)
}

func TestProcessThatStartsDuringAnOutageRunsOneLoad(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	r.Kill()
	m := join(t, r.URL(), 6)
	must(t, m.Do(bg, func(context.Context) error { return nil }))
	equal(t, "share", m.Stats().Limit, 1)
	r.Restart()
	sharesBecome(t, "[6]", m)
}

func TestColdFleetRecoversFromAnOriginThatSlowsUnderLoad(t *testing.T) {
	const keys, limit = 300, 4
	d, r := fullDatabase(), testserver.Redis(t)
	d.onLoad(func(context.Context, []string) error {
		running := d.read(&d.running)
		time.Sleep(time.Duration(running*running) * 2 * time.Millisecond)
		return nil
	})
	// serve is one life of the fleet, from an empty Redis until nearly all reads hit.
	serve := func() (shed int64) {
		must(t, r.Client().FlushAll(bg).Err())
		var caches []*cache
		for range 2 {
			m := join(t, r.URL(), limit, func(c *levee.OriginConfig) { c.MaxQueue, c.MaxWait = 20, 100*time.Millisecond })
			defer m.Close()
			c := synced(t, newCache(t, d, m.store, under(m.Origin)))
			defer c.Close()
			caches = append(caches, c)
		}
		var refused atomic.Int64
		eventually(t, "a round of reads has only hits", func() bool {
			var misses atomic.Int64
			var wg sync.WaitGroup
			for i := range 100 {
				wg.Go(func() {
					result, err := caches[i%2].Lookup(bg, fmt.Sprint(rand.N(keys)))
					if errors.Is(err, levee.ErrOverloaded) {
						refused.Add(1)
					} else if err != nil {
						t.Error(err)
					}
					if err != nil || result.Source == levee.FromOrigin {
						misses.Add(1)
					}
				})
			}
			wg.Wait()
			return misses.Load() == 0
		})
		return refused.Load()
	}
	for range 2 {
		if serve() == 0 {
			t.Error("nothing was shed, so the origin was never overloaded")
		}
	}
	if d.peakLoads() > limit {
		t.Errorf("%d loads ran at once", d.peakLoads())
	}
}

func TestNewcomerWaitsForLongLoadsRatherThanPassTheBudget(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	held := d.hold()
	a := join(t, r.URL(), 3, func(c *levee.OriginConfig) { c.Timeout = levee.Off })
	c := newCache(t, d, nil, under(a.Origin))
	sharesBecome(t, "[3]", a)
	var loads []heldLoad
	for _, key := range numbered("k", 3) {
		start(bg, c, key)
		loads = append(loads, <-held)
	}
	b := join(t, r.URL(), 3)
	wantErr(t, b.Do(bg, func(context.Context) error { return nil }), levee.ErrOverloaded)
	for _, load := range loads {
		load.finish()
	}
	sharesBecome(t, "[1 2]", a, b)
}

func TestProcessThatReplacesACrashedOneNeedNotWaitOutItsShare(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	startChild(t, r.URL(), numbered("k", 6)...)()
	m := join(t, r.URL(), 6)
	sharesBecome(t, "[1]", m)
	equal(t, "processes", m.Stats().Processes, 2)
}

func TestOneMembersBreaksDoNotStopTheFleetFromGrowing(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	flaky := join(t, proxy.URL(), 8)
	sharesBecome(t, "[8]", flaky)
	var newcomer member
	eventually(t, "the newcomer has its share", func() bool {
		relinks := flaky.store.Stats().Relinks
		proxy.Cut()
		proxy.Heal()
		eventually(t, "the link is back", func() bool { return flaky.store.Stats().Relinks > relinks })
		if newcomer.Origin == nil && relinks > 5 {
			newcomer = join(t, r.URL(), 8)
		}
		return newcomer.Origin != nil && newcomer.Stats().Limit == 4
	})
}
