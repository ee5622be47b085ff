package dashboard

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
)

// pass moves a bubble's clock on, and lets the sampler finish.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestSamplesCountReadsByWhereTheyEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := newCache(t, levee.Config[string, int]{Name: "c", ValidKey: func(key string) bool { return key != "" }})
		_, _ = cache.Get(bg, "before it is added")
		d := newDashboard(t, Config{})
		AddCache(d, cache)
		for _, key := range []string{"a", "a", "a", "", "bad"} {
			_, _ = cache.Get(bg, key)
		}
		pass(2 * time.Second)

		r := read(t, d).Caches[0]
		equal(t, "total", r.Reads, reads{Local: 2, Loaded: 2, Invalid: 1, Failed: 1})
		equal(t, "first second", r.History[0].Reads, reads{Local: 2, Loaded: 1, Invalid: 1, Failed: 1})
		equal(t, "its loads", r.History[0].Loads, 2)
		equal(t, "next second", r.History[1].Reads, reads{})
		equal(t, "fastest bucket", r.LoadTimes[0].Count, 3)
		equal(t, "last bound", r.LoadTimes[len(r.LoadTimes)-1].UpToMs, nil)
	})
}

func TestHistoryIsTheLastFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDashboard(t, Config{})
		d.AddOrigin(newOrigin(t, levee.OriginConfig{}))
		pass(7 * time.Minute)

		r := read(t, d)
		equal(t, "samples", len(r.Origins[0].History), 300)
		for i, s := range r.Origins[0].History {
			from := r.Now - instant(300-i)*1000
			equal(t, "span", s.span, span{from, from + 1000})
		}
		for _, n := range []int{0, 2, 200} {
			equal(t, "samples since", len(readSince(t, d, r.Now-instant(n)*1000).Origins[0].History), n)
		}
	})
}

func TestOriginPeaksOutliveTheirSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, origin := newDashboard(t, Config{}), newOrigin(t, levee.OriginConfig{MaxLoads: 2, MaxQueue: 3})
		d.AddOrigin(origin)
		var wg sync.WaitGroup
		for range 6 {
			wg.Go(func() {
				_ = origin.Do(bg, func(context.Context) error { time.Sleep(120 * time.Millisecond); return nil })
			})
		}
		wg.Wait()
		pass(2 * time.Second)

		r := read(t, d).Origins[0]
		equal(t, "busy second", r.History[0], originSample{
			span: r.History[0].span, Limit: 2, Running: 2, Busy: 5 * 0.12, Queued: 3, Loads: 5, Shed: 1, ShedQueueFull: 1,
		})
		equal(t, "idle second", r.History[1], originSample{span: r.History[1].span, Limit: 2})
		equal(t, "queue now and at most", [2]int{r.Queued, r.PeakQueued}, [2]int{0, 3})
	})
}

func TestPoolThatFilledBetweenPollsHasItsPeak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, db := newDashboard(t, Config{}), newDB(t, 1)
		d.AddDB("orders", db)
		held, err := db.Conn(bg)
		must(t, err)
		waiter := make(chan error)
		go func() { waiter <- db.PingContext(bg) }()
		synctest.Wait()
		must(t, held.Close())
		must(t, <-waiter)
		pass(2 * time.Second)

		r := read(t, d).Pools[0]
		equal(t, "open, in use, idle, peak", [4]int{r.Open, r.InUse, r.Idle, r.PeakInUse}, [4]int{1, 0, 1, 1})
		equal(t, "busy second", r.History[0], poolSample{span: r.History[0].span, MaxOpen: 1, Open: 1, InUse: 1, Waits: 1})
		equal(t, "idle second", r.History[1], poolSample{span: r.History[1].span, MaxOpen: 1, Open: 1})
	})
}

func TestOpenBreakerIsAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, origin := newDashboard(t, Config{}), newOrigin(t, levee.OriginConfig{Name: "db"})
		d.AddOrigin(origin)
		for range 10 {
			_ = origin.Do(bg, func(context.Context) error { return errors.New("down") })
		}
		pass(time.Second)
		r := read(t, d)
		equal(t, "event", r.Events[1], event{breakerOpen, "db", "", span{r.Started + 50, r.Now}, true})

		pass(2 * time.Second)
		must(t, origin.Do(bg, func(context.Context) error { return nil }))
		pass(time.Second)
		r = read(t, d)
		equal(t, "the failure and the breaker are over", len(r.Events) == 2 && !r.Events[0].Ongoing && !r.Events[1].Ongoing, true)
	})
}

func TestEventLogJoinsFlapsAndKeepsWhatGoesOn(t *testing.T) {
	var log eventLog
	log.note(0, event{Kind: redisDown}, true)
	for i := range instant(10) {
		log.note(i*100, event{Kind: linkLost}, i%2 == 0)
	}
	equal(t, "events", len(log), 2)
	equal(t, "flapping link", log[1], event{Kind: linkLost, span: span{0, 900}})

	for i := range instant(4 * maxEvents) {
		log.note((i+1)*5000, event{Kind: linkLost}, i%2 == 0)
	}
	equal(t, "events", len(log), maxEvents)
	equal(t, "oldest", log[0].Kind, redisDown)
}
