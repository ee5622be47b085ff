package levee_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
)

func TestCallersOfOneKeyShareOneLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v")
		d.takes(time.Second, nil)
		c := newCache(t, d, nil)
		for _, done := range startMany(100, c, "k") {
			gets(t, done, "v")
		}
		equal(t, "source of the next read", reads(t, c, "k", "v").Source, levee.FromLocal)
		equal(t, "loads", d.callCount(), 1)
		s := c.Stats()
		equal(t, "reads", [4]uint64{s.Reads, s.Loaded, s.LocalHits, s.Coalesced}, [4]uint64{101, 100, 1, 99})
		equal(t, "loads", [3]int{int(s.Loads), s.Running, s.PeakRunning}, [3]int{1, 0, 1})
	})
}

func TestLoaderPanicFailsItsCallersAndNothingElse(t *testing.T) {
	for name, crash := range map[string]func(){
		"panicked": func() { panic(levee.ErrNotFound) },
		"Goexit":   runtime.Goexit,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDatabase("k", "v")
				d.onLoad(func(context.Context, []string) error {
					time.Sleep(time.Second)
					crash()
					return nil
				})
				o := newOrigin(t, levee.OriginConfig{MaxLoads: 1})
				c := newCache(t, d, nil, func(c *config) { c.Origin = o })
				for _, done := range startMany(20, c, "k") {
					err := (<-done).err
					wantText(t, err, name)
					equal(t, "taken for a not-found", errors.Is(err, levee.ErrNotFound), false)
				}
				d.onLoad(nil)
				began := time.Now()
				reads(t, c, "k", "v")
				equal(t, "wait of the next read", time.Since(began), 0)
			})
		})
	}
}

func TestPanicInARefreshLeavesTheValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, func(c *config) { c.TTL, c.RefreshAhead = 10*time.Second, 0.5 })
		reads(t, c, "k", "v1")
		d.onLoad(func(context.Context, []string) error { panic("boom") })
		time.Sleep(9999 * time.Millisecond)
		reads(t, c, "k", "v1")
		synctest.Wait()
		equal(t, "failed loads", c.Stats().LoadErrors, 1)

		d.onLoad(nil)
		d.put("k", "v2")
		time.Sleep(time.Millisecond)
		reads(t, c, "k", "v2")
	})
}

func TestHungLoaderKeepsItsPermitButNotItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v")
		unhang := make(chan struct{})
		d.onLoad(func(context.Context, []string) error { <-unhang; return nil })
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 2, Timeout: 5 * time.Second})
		c := newCache(t, d, nil, func(c *config) { c.Origin = o })

		began := time.Now()
		waiter := start(bg, c, "k")
		_, err := c.Get(within(t, time.Second), "k")
		wantErr(t, err, context.DeadlineExceeded)
		equal(t, "wait of a caller with a deadline", time.Since(began), time.Second)
		wantText(t, (<-waiter).err, "timed out after 5s")

		d.onLoad(nil)
		reads(t, c, "k", "v")
		equal(t, "permits held", o.Stats().Running, 1)
		close(unhang)
		synctest.Wait()
		equal(t, "permits held", o.Stats().Running, 0)
		equal(t, "timeouts", o.Stats().Timeouts, 1)
	})
}

func TestFirstCallersCancellationHarmsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v")
		held := d.hold()
		c := newCache(t, d, nil)
		ctx, cancel := context.WithCancel(bg)
		first := start(ctx, c, "k")
		load := <-held
		others := startMany(50, c, "k")
		synctest.Wait()
		cancel()
		wantErr(t, (<-first).err, context.Canceled)
		load.finish()
		for _, done := range others {
			gets(t, done, "v")
		}
		equal(t, "loads", d.callCount(), 1)
	})
}

func TestStartedLoadOutlivesItsCallersAndAQueuedOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		held := d.hold()
		c := newCache(t, d, nil, func(c *config) { c.Origin = newOrigin(t, levee.OriginConfig{MaxLoads: 1}) })
		ctx, cancel := context.WithCancel(bg)
		start(ctx, c, "started")
		load := <-held
		start(ctx, c, "queued")
		synctest.Wait()
		cancel()
		synctest.Wait()
		load.finish()
		synctest.Wait()
		equal(t, "source", reads(t, c, "started", "of started").Source, levee.FromLocal)
		equal(t, "loads of the queued key", d.loadsOf("queued"), 0)
		equal(t, "flights", c.Stats().Flights, 0)
	})
}

func TestWaitersFailTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v")
		d.takes(200*time.Millisecond, errDown)
		c := newCache(t, d, nil)
		began := time.Now()
		for _, done := range startMany(50, c, "k") {
			wantErr(t, (<-done).err, errDown)
		}
		equal(t, "time until all had failed", time.Since(began), 200*time.Millisecond)
		d.onLoad(nil)
		reads(t, c, "k", "v") // the error was not cached
	})
}

func TestLoaderThatReadsItsOwnKeyGetsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *cache
		next := map[string]string{"k": "k", "a": "b", "b": "a"}
		c = open(t, config{Name: "c", TTL: time.Hour, Load: func(ctx context.Context, key string) (string, error) {
			return c.Get(ctx, next[key])
		}})
		began := time.Now()
		for _, key := range []string{"k", "a"} {
			_, err := c.Get(bg, key)
			wantText(t, err, "reads that same key")
		}
		equal(t, "wait", time.Since(began), 0)
	})
}

func TestReadAfterAWriteJoinsTheLaterLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		held := d.hold()
		c := newCache(t, d, nil)
		first := start(bg, c, "k")
		load1 := <-held
		d.put("k", "v2")
		must(t, c.Invalidate(bg, "k"))
		second := start(bg, c, "k")
		load2 := <-held
		load1.finish()
		gets(t, first, "v1")
		third := start(bg, c, "k")
		synctest.Wait()
		load2.finish()
		gets(t, second, "v2")
		gets(t, third, "v2")
		reads(t, c, "k", "v2")
		equal(t, "loads", d.callCount(), 2)
	})
}

func TestKeyWrittenFasterThanItLoadsRunsTwoLoadsAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase()
		d.takes(100*time.Millisecond, nil)
		c := newCache(t, d, nil)
		var readers sync.WaitGroup
		for version := range 1000 {
			written := fmt.Sprintf("%04d", version)
			d.put("k", written)
			must(t, c.Invalidate(bg, "k"))
			readers.Go(func() {
				if got, err := c.Get(bg, "k"); err != nil || got < written {
					t.Errorf("read %q and error %v after %q was written", got, err, written)
				}
			})
			time.Sleep(time.Millisecond)
			if flights := c.Stats().Flights; flights > 3 {
				t.Fatalf("%d flights of one key", flights)
			}
		}
		readers.Wait()
		equal(t, "most loads at once", d.peakLoads(), 2)
	})
}

func TestSetIsNotUndoneByAnEarlierLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		held := d.hold()
		c := newCache(t, d, nil)
		first := start(bg, c, "k")
		load := <-held
		must(t, c.Set(bg, "k", "v2"))
		load.finish()
		<-first
		reads(t, c, "k", "v2")
	})
}

func TestLoadHasOnlyTheValuesThatLoadContextCopies(t *testing.T) {
	type name string
	ctx := context.WithValue(context.WithValue(bg, name("trace"), "t1"), name("tenant"), "acme")
	c := open(t, config{Name: "c", TTL: time.Hour,
		Load: func(ctx context.Context, _ string) (string, error) {
			_, hasDeadline := ctx.Deadline()
			return fmt.Sprint(ctx.Value(name("trace")), " ", ctx.Value(name("tenant")), " ", hasDeadline), nil
		},
		LoadContext: func(load, caller context.Context) context.Context {
			return context.WithValue(load, name("trace"), caller.Value(name("trace")))
		}})
	got, err := c.Get(ctx, "k")
	must(t, err)
	equal(t, "what the loader saw", got, "t1 <nil> true")
}

func TestLockerOrdersLoadsAndMayFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(time.Second, nil)
		lock := locker{make(chan struct{}, 1)}
		a := newCache(t, d, nil, func(c *config) { c.Locker = lock })
		b := newCache(t, d, nil, func(c *config) { c.Locker = lock })
		fromA, fromB := start(bg, a, "k"), start(bg, b, "k")
		gets(t, fromA, "of k")
		gets(t, fromB, "of k")
		equal(t, "most loads at once", d.peakLoads(), 1)

		lock.held <- struct{}{} // by someone who never lets go
		reads(t, a, "other", "of other")
	})
}

type locker struct{ held chan struct{} }

func (l locker) Lock(ctx context.Context, _ string) (func(), error) {
	select {
	case l.held <- struct{}{}:
		return func() { <-l.held }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
