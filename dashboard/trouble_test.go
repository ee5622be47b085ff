package dashboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
)

func eventsOf(r report, kind eventKind) []event {
	return slices.DeleteFunc(slices.Clone(r.Events), func(e event) bool { return e.Kind != kind })
}

func TestAFrozenDatabaseIsOneEventForTheWholeTime(t *testing.T) {
	for name, cfg := range map[string]levee.OriginConfig{
		"defaults": {}, "no breaker": {BreakAt: levee.Off}, "no timeout": {Timeout: levee.Off}, "few permits": {MaxLoads: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, origin, thawed := newDashboard(t, Config{}), newOrigin(t, cfg), make(chan struct{})
				cache, err := levee.New(levee.Config[int, int]{Name: "c", TTL: time.Hour, Origin: origin, Load: func(ctx context.Context, _ int) (int, error) {
					select {
					case <-thawed:
						return 1, nil
					case <-ctx.Done():
						return 0, ctx.Err()
					}
				}})
				must(t, err)
				defer cache.Close()
				d.AddOrigin(origin)
				AddCache(d, cache)
				var reads sync.WaitGroup
				defer reads.Wait()
				key := 0
				traffic := func(seconds int) {
					for range 10 * seconds {
						key++
						reads.Go(func(key int) func() { return func() { _, _ = cache.Get(bg, key) } }(key))
						pass(100 * time.Millisecond)
					}
				}

				traffic(2)
				slow := read(t, d).Caches[0].SlowLoad
				equal(t, "the load that hangs", fmt.Sprint(*slow.Key, " ", slow.TookMs, " ", slow.Running), "1 2000 true")
				traffic(58)
				r := read(t, d)
				equal(t, "failing", r.Origins[0].Failing, true)
				equal(t, "events", fmt.Sprint(eventsOf(r, originFailing)), fmt.Sprint([]event{{originFailing, "default", "", span{r.Started + 50, r.Now}, true}}))

				close(thawed)
				traffic(5)
				r = read(t, d)
				equal(t, "afterwards", r.Origins[0].Failing || eventsOf(r, originFailing)[0].Ongoing, false)
			})
		})
	}
}

func TestASlowOrOverloadedOriginIsNotFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, origin := newDashboard(t, Config{}), newOrigin(t, levee.OriginConfig{MaxLoads: 2})
		d.AddOrigin(origin)
		takes := func(d time.Duration) func(context.Context) error {
			return func(context.Context) error { time.Sleep(d); return nil }
		}
		must(t, origin.Do(bg, takes(8*time.Second)))
		_ = origin.Do(bg, func(context.Context) error { return errors.New("once") })
		var calls sync.WaitGroup
		for range 200 {
			calls.Go(func() { _ = origin.Do(bg, takes(time.Second)) })
			pass(100 * time.Millisecond)
		}
		calls.Wait()
		r := read(t, d)
		equal(t, "shed, with no event", r.Origins[0].ShedWaited > 0 && len(r.Events) == 0, true)
	})
}

func TestAnOriginIsAnsweringOnlyAfterASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, origin := newDashboard(t, Config{}), newOrigin(t, levee.OriginConfig{})
		d.AddOrigin(origin)
		for _, err := range []error{nil, errors.New("down"), nil} {
			_ = origin.Do(bg, func(context.Context) error { return err })
			pass(time.Minute)
			equal(t, fmt.Sprint("answering after ", err), read(t, d).Origins[0].Answering, err == nil)
		}
	})
}

func TestAKeyThatIsNoLongerReadLeavesTheList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, cache := newDashboard(t, Config{}), newCache(t, levee.Config[string, int]{Name: "c"})
		AddCache(d, cache)
		heat(t, cache, "once")
		for range 90 {
			pass(time.Second)
			for _, hot := range read(t, d).Caches[0].HotKeys {
				equal(t, "a rate of 0.0", fmt.Sprintf("%.1f", hot.Rate) == "0.0", false)
			}
		}
	})
}

func TestEachThingNamesItsOrigin(t *testing.T) {
	d := newDashboard(t, Config{})
	first, second := newOrigin(t, levee.OriginConfig{Name: "db"}), newOrigin(t, levee.OriginConfig{Name: "db"})
	limited := newDB(t, 1)
	second.LimitPool(limited)
	AddCache(d, newCache(t, levee.Config[int, int]{Name: "a", Origin: second}))
	AddCache(d, newCache(t, levee.Config[int, int]{Name: "b"}))
	d.AddDB("limited", limited)
	d.AddDB("db", newDB(t, 1))
	d.AddDB("other", newDB(t, 1))
	d.AddOrigin(first)
	d.AddOrigin(second)
	r := read(t, d)
	got := []string{r.Caches[0].Origin, r.Caches[1].Origin, r.Pools[0].Origin, r.Pools[1].Origin, r.Pools[2].Origin}
	equal(t, "origins", strings.Join(got, ","), "db (2),,db (2),db,")
}
