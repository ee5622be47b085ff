package leveetest_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/levee/levee"
	"github.com/levee/levee/leveetest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

const ttl = time.Minute

// A database has one price for every key.
type database struct{ price, loads atomic.Int64 }

type process struct {
	*levee.Cache[int, int64]
	store *levee.Store
}

func start(t *testing.T, redis *leveetest.Redis, db *database) process {
	store := redis.NewStore(levee.StoreConfig{Timeout: 20 * time.Second, LeaseTTL: time.Minute}) // for the test in real time
	cache, err := levee.New(levee.Config[int, int64]{
		Name: "prices", Store: store, TTL: ttl,
		Tags: func(int, int64, bool) []string { return []string{"prices"} },
		Load: func(context.Context, int) (int64, error) {
			db.loads.Add(1)
			return db.price.Load(), nil
		},
	})
	must(t, err)
	t.Cleanup(func() { must(t, cache.Close()) })
	return process{cache, store}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p process) reads(t *testing.T, want int64, from levee.Source) {
	t.Helper()
	synctest.Wait()
	if got, err := p.Lookup(t.Context(), 1); err != nil || got.Value != want || got.Source != from {
		t.Fatalf("got %+v, %v; want %d from %v", got, err, want, from)
	}
}

func TestStoresShareValuesAndWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis, db := leveetest.NewRedis(t), new(database)
		a, b := start(t, redis, db), start(t, redis, db)
		a.reads(t, 0, levee.FromOrigin)
		b.reads(t, 0, levee.FromRedis)
		b.reads(t, 0, levee.FromLocal)

		db.price.Store(1)
		must(t, a.Invalidate(t.Context(), 1))
		b.reads(t, 1, levee.FromOrigin)
		db.price.Store(2)
		must(t, a.store.InvalidateTags(t.Context(), "prices"))
		b.reads(t, 2, levee.FromOrigin)

		time.Sleep(ttl)
		a.reads(t, 2, levee.FromOrigin)
	})
}

func TestStoreThatIsCutOffCatchesUpAndSendsItsWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis, db := leveetest.NewRedis(t), new(database)
		a, b := start(t, redis, db), start(t, redis, db)
		a.reads(t, 0, levee.FromOrigin)
		b.reads(t, 0, levee.FromRedis)

		redis.Cut(b.store)
		db.price.Store(1)
		must(t, a.Invalidate(t.Context(), 1))
		b.reads(t, 0, levee.FromLocal)
		redis.Restore(b.store)
		b.reads(t, 1, levee.FromOrigin)
		a.reads(t, 1, levee.FromRedis)

		redis.Cut(b.store)
		db.price.Store(2)
		if err := b.Invalidate(t.Context(), 1); !errors.Is(err, levee.ErrDeferred) {
			t.Fatalf("got %v, want ErrDeferred", err)
		}
		a.reads(t, 1, levee.FromLocal)
		redis.Restore()
		a.reads(t, 2, levee.FromOrigin)
	})
}

func TestCutOfAllReachesALaterStoreAndMayOutlastTheTest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis, db := leveetest.NewRedis(t), new(database)
		a := start(t, redis, db)
		a.reads(t, 0, levee.FromOrigin)
		redis.Cut()
		b := start(t, redis, db)
		b.reads(t, 0, levee.FromOrigin)
		if err := a.Invalidate(t.Context(), 1); !errors.Is(err, levee.ErrDeferred) {
			t.Fatalf("got %v, want ErrDeferred", err)
		}
		time.Sleep(10 * time.Second)
	})
}

func TestRestorePassesOverAStoreThatIsClosedOrHasNoCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis := leveetest.NewRedis(t)
		closed, unused := redis.NewStore(levee.StoreConfig{}), redis.NewStore(levee.StoreConfig{})
		must(t, closed.Close())
		redis.Cut()
		redis.Restore()
		if !unused.Stats().Linked {
			t.Error("the Store is not linked")
		}
	})
}

func TestStoresShareABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		redis := leveetest.NewRedis(t)
		var running, calls atomic.Int64
		for range 3 {
			origin, err := levee.NewOrigin(levee.OriginConfig{
				Name: "db", Store: redis.NewStore(levee.StoreConfig{}), FleetMaxLoads: 3, Strict: true, MaxWait: time.Minute,
			})
			must(t, err)
			defer origin.Close()
			for range 4 {
				go func() {
					_ = origin.Do(t.Context(), func(context.Context) error {
						defer running.Add(-1)
						if n := running.Add(1); n > 3 {
							t.Errorf("%d calls run at once", n)
						}
						time.Sleep(100 * time.Millisecond)
						calls.Add(1)
						return nil
					})
				}()
			}
		}
		if time.Sleep(15 * time.Second); calls.Load() != 12 {
			t.Errorf("%d calls have run, want 12", calls.Load())
		}
	})
}

func TestRedisWorksInRealTimeToo(t *testing.T) {
	redis, db := leveetest.NewRedis(t), new(database)
	keys := make([]int, 500) // a pipeline that no connection without a buffer could carry
	for i := range keys {
		keys[i] = i
	}
	for range 2 {
		p := start(t, redis, db)
		must(t, p.WaitSynced(t.Context()))
		must(t, p.Warm(t.Context(), keys...))
	}
	if n := db.loads.Load(); n != 500 {
		t.Errorf("%d loads, want 500", n)
	}
}
