package levee_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
)

func under(o *levee.Origin) func(*config) { return func(c *config) { c.Origin = o } }

// queueUp starts a read of each key, and lets it reach the queue before the next.
func queueUp(c *cache, keys ...string) (all []<-chan outcome) {
	for _, key := range keys {
		all = append(all, start(bg, c, key))
		synctest.Wait()
	}
	return all
}

// served lets n held loads end one by one, and returns their keys.
func served(held chan heldLoad, n int) string {
	var order []string
	for range n {
		h := <-held
		order = append(order, h.keys...)
		h.finish()
	}
	return fmt.Sprint(order)
}

func TestColdKeysStayWithinMaxLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(time.Millisecond, nil)
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 5})
		caches := []*cache{newCache(t, d, nil, under(o)), newCache(t, d, nil, under(o))}
		pending := map[string]<-chan outcome{}
		for i, key := range numbered("k", 2000) {
			pending[key] = start(bg, caches[i%2], key)
		}
		for key, done := range pending {
			gets(t, done, "of "+key)
		}
		equal(t, "peak", d.peakLoads(), 5)
		equal(t, "reported peak", o.Stats().PeakRunning, 5)
	})
}

func TestShedCallSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		held := d.hold()
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxQueue: 1})
		c := newCache(t, d, nil, under(o))
		began := time.Now()
		all := queueUp(c, "running", "queued", "refused")

		err := (<-all[2]).err
		wantErr(t, err, levee.ErrOverloaded)
		wantText(t, err, "the queue is full")
		equal(t, "time to refuse", time.Since(began), 0)

		err = (<-all[1]).err
		wantErr(t, err, levee.ErrOverloaded)
		wantText(t, err, "waited too long")
		equal(t, "time in the queue", time.Since(began), 2*time.Second)

		equal(t, "loads", served(held, 1), "[running]")
		gets(t, all[0], "of running")
		s := o.Stats()
		equal(t, "shed", [3]uint64{s.ShedQueueFull, s.ShedWaited, c.Stats().Shed}, [3]uint64{1, 1, 2})
	})
}

func TestQueueServesInOrderUntilItStopsDraining(t *testing.T) {
	for wait, want := range map[time.Duration]string{0: "[first a b c]", 1500 * time.Millisecond: "[first c b a]"} {
		synctest.Test(t, func(t *testing.T) {
			d := fullDatabase()
			held := d.hold()
			c := newCache(t, d, nil, under(newOrigin(t, levee.OriginConfig{MaxLoads: 1})))
			queueUp(c, "first", "a", "b", "c")
			time.Sleep(wait)
			equal(t, "order", served(held, 4), want)
			synctest.Wait()
		})
	}
}

func TestRefreshWaitsBehindCallersUntilOneJoinsIt(t *testing.T) {
	for joined, want := range map[bool]string{false: "[first a b old]", true: "[first a old b]"} {
		synctest.Test(t, func(t *testing.T) {
			d := fullDatabase()
			c := newCache(t, d, nil, under(newOrigin(t, levee.OriginConfig{MaxLoads: 1})), func(c *config) {
				c.TTL, c.RefreshAhead = time.Second, 0.5
			})
			reads(t, c, "old", "of old")
			time.Sleep(900 * time.Millisecond)
			held := d.hold()
			queueUp(c, "first", "old", "a")
			time.Sleep(200 * time.Millisecond)
			if joined {
				queueUp(c, "old")
			}
			queueUp(c, "b")
			equal(t, "order", served(held, 4), want)
			synctest.Wait()
		})
	}
}

func TestRateSpacesLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		c := newCache(t, d, nil, under(newOrigin(t, levee.OriginConfig{Rate: 10, MaxWait: levee.Off})))
		all := queueUp(c, numbered("k", 50)...)
		time.Sleep(2050 * time.Millisecond)
		equal(t, "loads after two seconds", d.callCount(), 21)
		for _, done := range all {
			must(t, (<-done).err)
		}
	})
}

func TestBreakerOpensProbesAndCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, log := fullDatabase(), new(logbook)
		d.takes(0, errDown)
		o := newOrigin(t, levee.OriginConfig{Logger: log.logger()})
		c := newCache(t, d, nil, under(o))
		var err error
		for _, key := range numbered("k", 100) {
			_, err = c.Get(bg, key)
		}
		wantErr(t, err, levee.ErrOverloaded)
		wantText(t, err, "the breaker is open")
		equal(t, "loads before it opened", d.callCount(), 10)

		held := d.hold()
		for _, probe := range []error{errDown, nil} {
			time.Sleep(2 * time.Second)
			all := queueUp(c, "probe", "beside")
			wantErr(t, (<-all[1]).err, levee.ErrOverloaded)
			(<-held).end <- probe
			wantErr(t, (<-all[0]).err, probe)
			equal(t, "open", o.Stats().BreakerOpen, probe != nil)
		}
		equal(t, "log lines", [2]int{log.count("breaker is open"), log.count("breaker is closed")}, [2]int{1, 1})
	})
}

func TestBreakerIgnoresWhatIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errDenied := errors.New("denied")
		o := newOrigin(t, levee.OriginConfig{IsFailure: func(err error) bool { return !errors.Is(err, errDenied) }})
		for range 50 {
			wantErr(t, o.Do(bg, func(context.Context) error { return errDenied }), errDenied)
			wantErr(t, o.Do(bg, func(context.Context) error { return levee.ErrNotFound }), levee.ErrNotFound)
			err := o.Do(within(t, time.Millisecond), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
			wantErr(t, err, context.DeadlineExceeded)
		}
		equal(t, "failures", o.Stats().Failures, 0)
	})
}

func TestNestedLoadsBorrowTheirParentsPermitOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(10*time.Millisecond, nil)
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 1})
		inner := newCache(t, d, nil, under(o))
		proceed := make(chan struct{})
		outer := open(t, config{Name: "outer", TTL: time.Hour, Origin: o, Load: func(ctx context.Context, _ string) (string, error) {
			<-proceed
			errs := make([]error, 4)
			var wg sync.WaitGroup
			for i, key := range []string{"a", "b", "queued"} {
				wg.Go(func() { _, errs[i] = inner.Get(ctx, key) })
			}
			errs[3] = o.Do(ctx, func(ctx context.Context) error { _, err := d.load(ctx, "uncached"); return err })
			wg.Wait()
			return "joined", errors.Join(errs...)
		}})
		parent := queueUp(outer, "k")[0]
		other := queueUp(inner, "queued")[0] // the nested read joins a flight that waits for the only permit
		close(proceed)
		gets(t, parent, "joined")
		gets(t, other, "of queued")
		equal(t, "loads and peak", [2]int{d.callCount(), d.peakLoads()}, [2]int{4, 1})
	})
}

func TestDoSharesTheBudgetAndSurvivesAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		held := d.hold()
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 1})
		done := queueUp(newCache(t, d, nil, under(o)), "k")[0]
		wantErr(t, o.Do(within(t, time.Second), func(context.Context) error { panic("ran") }), context.DeadlineExceeded)
		served(held, 1)
		gets(t, done, "of k")
		wantText(t, o.Do(bg, func(context.Context) error { panic("ran") }), "panicked: ran")
		equal(t, "running", o.Stats().Running, 0)
		must(t, o.Close())
		wantErr(t, o.Do(bg, func(context.Context) error { return nil }), levee.ErrClosed)
	})
}
