package levee_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/testserver"
)

func withdrawable(t *testing.T, permits int) (*levee.Origin, *origin.Queue) {
	o := newOrigin(t, levee.OriginConfig{MaxLoads: permits})
	return o, levee.WithdrawablePermits(o)
}

// leavePermits sets the limit, and withdraws the permits beyond it.
func leavePermits(q *origin.Queue, n int) {
	q.SetLimit(origin.Limit{Permits: n, Until: clock.Never})
	q.Withdraw(n)
}

func noFailures(t *testing.T, o *levee.Origin, caches ...*cache) {
	t.Helper()
	equal(t, "failures for the breaker", o.Stats().Failures, 0)
	for _, c := range caches {
		equal(t, "load errors", c.Stats().LoadErrors, 0)
	}
}

func TestWithdrawnLoadGoesToTheFrontOfTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		held := d.hold()
		o, q := withdrawable(t, 1)
		c := newCache(t, d, nil, under(o))
		all := queueUp(c, "k", "later")
		for range 15 {
			equal(t, "key", (<-held).keys[0], "k")
			leavePermits(q, 0)
			time.Sleep(50 * time.Millisecond)
			leavePermits(q, 1)
		}
		equal(t, "order", served(held, 2), "[k later]")
		gets(t, all[0], "of k")
		gets(t, all[1], "of later")
		noFailures(t, o, c)
	})
}

func TestWithdrawnRefreshIsRepeatedWithoutBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		o, q := withdrawable(t, 1)
		c := newCache(t, d, nil, under(o), func(c *config) { c.TTL, c.StaleWhileRevalidate = time.Second, time.Hour })
		reads(t, c, "k", "of k")
		time.Sleep(time.Second)
		d.put("k", "new")
		held := d.hold()
		reads(t, c, "k", "of k")
		<-held
		q.Withdraw(0)
		served(held, 1)
		synctest.Wait()
		reads(t, c, "k", "new")
	})
}

func TestLoadThatLosesEveryPermitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.hold()
		o, q := withdrawable(t, 2)
		c := newCache(t, d, nil, under(o))
		warmed := make(chan error)
		go func() { warmed <- c.Warm(bg, "warm") }()
		began, read := time.Now(), queueUp(c, "k")[0]
		every(t, 300*time.Millisecond, func(int) { q.Withdraw(0) })
		wantErr(t, (<-read).err, levee.ErrOverloaded)
		equal(t, "time", time.Since(began), 2400*time.Millisecond)
		wantErr(t, <-warmed, levee.ErrOverloaded)
		noFailures(t, o, c)
	})
}

func TestOnlyTheRowsThatAWithdrawalCostAreLoadedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, q := withdrawable(t, 1)
		var calls [][]string
		c := open(t, config{Name: "c", TTL: time.Hour, Origin: o, LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
			if calls = append(calls, keys); len(calls) > 1 {
				return map[string]string{"b": "2"}, nil
			}
			q.Withdraw(0)
			return map[string]string{"a": "1"}, &levee.BatchError[string]{Failed: map[string]error{"b": ctx.Err()}}
		}})
		values, err := c.GetMany(bg, []string{"a", "b"})
		must(t, err)
		equal(t, "values and calls", fmt.Sprint(values, calls), "map[a:1 b:2] [[a b] [b]]")
		noFailures(t, o, c)
	})
}

func TestWithdrawalOfANestedLoadIsInvisible(t *testing.T) {
	for _, nested := range []string{"Get", "Do"} {
		for permits := 1; permits <= 2; permits++ { // the nested load borrows, or loses a permit of its own
			synctest.Test(t, func(t *testing.T) {
				d := fullDatabase()
				held := d.hold()
				o, q := withdrawable(t, permits)
				inner := newCache(t, d, nil, under(o))
				outer := open(t, config{Name: "outer", TTL: time.Hour, Origin: o, Load: func(ctx context.Context, key string) (string, error) {
					if nested == "Get" {
						return inner.Get(ctx, key)
					}
					if err := o.Do(ctx, func(ctx context.Context) error { _, err := d.load(ctx, key); return err }); err != nil {
						return "", errors.New(err.Error()) // which hides the cause
					}
					return "of " + key, nil
				}})
				done := queueUp(outer, "k")[0]
				<-held
				leavePermits(q, permits-1)
				synctest.Wait()
				leavePermits(q, 1)
				served(held, 1)
				gets(t, done, "of k")
				noFailures(t, o, inner, outer)
			})
		}
	}
}

func TestDoIsNotRepeatedAfterAWithdrawal(t *testing.T) {
	o, q := withdrawable(t, 1)
	err := o.Do(bg, func(ctx context.Context) error { q.Withdraw(0); return ctx.Err() })
	wantErr(t, err, context.Canceled)
	equal(t, "taken for a call that never ran", errors.Is(err, levee.ErrOverloaded), false)
	equal(t, "calls", o.Stats().Loads, 1)
	noFailures(t, o)
}

func TestWithdrawalSparesDoBeforeAnOlderLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		held := d.hold()
		o, q := withdrawable(t, 2)
		done := queueUp(newCache(t, d, nil, under(o)), "k")[0]
		<-held
		if err := o.Do(bg, func(ctx context.Context) error { leavePermits(q, 1); return ctx.Err() }); err != nil {
			t.Error(err)
		}
		served(held, 1)
		gets(t, done, "of k")
		equal(t, "loads", d.loadsOf("k"), 2)
	})
}

func TestLoadThatHangsThroughAWithdrawalTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(11*time.Second, nil)
		o, q := withdrawable(t, 1)
		done := queueUp(newCache(t, d, nil, under(o)), "k")[0]
		q.Withdraw(0)
		wantErr(t, (<-done).err, context.DeadlineExceeded)
		equal(t, "failures", o.Stats().Failures, 1)
		time.Sleep(time.Second)
	})
}

func TestWithdrawnLoadLeavesItsLeaseToAnotherProcess(t *testing.T) {
	d, r := fullDatabase(), testserver.Redis(t)
	held := d.hold()
	o := newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxWait: levee.Off})
	q := levee.WithdrawablePermits(o)
	a := synced(t, newCache(t, d, newStore(t, r.URL(), levee.StoreConfig{Timeout: patient.Timeout, LeaseTTL: time.Hour}), under(o)))
	b := instance(t, r.URL(), d)
	first := start(bg, a, "k")
	<-held
	second := start(bg, b, "k")
	leavePermits(q, 0)
	served(held, 1)
	gets(t, second, "of k")
	leavePermits(q, 1)
	gets(t, first, "of k")
	equal(t, "loads", d.loadsOf("k"), 2)
}
