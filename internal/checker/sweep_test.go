package checker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/scratch"
)

// sweptShares are the round trips of a sweep, in hundredths of Timeout. They lie on
// both sides of a half and of the whole, where levee changes what it does.
var sweptShares = []int{0, 15, 40, 55, 75, 95, 105, 200}

// sweptValue is the value of every key.
const sweptValue = 7

// A workload is steady reads by one process, which the database could serve alone.
type workload struct {
	name   string
	budget int
	load   time.Duration // how long each takes
	reads  int
	every  time.Duration
	held   int // the keys that Redis holds, which are read in turn; with none, each read is of a new key
}

var (
	heldKeys   = workload{name: "keys that Redis holds", budget: 4, load: 2 * ms, reads: 2400, every: 1250 * time.Microsecond, held: 1200}
	coldMisses = workload{name: "cold keys on a small budget", budget: 2, load: 10 * ms, reads: 200, every: 10 * ms}
)

// A point is the outcome of a workload at one round trip.
type point struct {
	roundTrip time.Duration
	shed      int
}

func worseThanDead(points []point, shedIfDead int) (worse []point) {
	for _, p := range points {
		if p.shed > shedIfDead {
			worse = append(worse, p)
		}
	}
	return worse
}

func TestSweepSlowRedisShedsNoMoreThanDead(t *testing.T) {
	for _, w := range []workload{heldKeys, coldMisses} {
		t.Run(w.name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, redis *virtualServer) {
				w.fill(t, redis)
				dead := w.run(t, redis, "dead", (*scratch.Proxy).Cut)
				var points []point
				var table strings.Builder
				for _, share := range sweptShares {
					p := point{roundTrip: storeTimeout * time.Duration(share) / 100}
					p.shed = w.run(t, redis, p.roundTrip.String(), func(proxy *scratch.Proxy) { proxy.Delay(p.roundTrip) })
					points = append(points, p)
					fmt.Fprintf(&table, ", %d at %v", p.shed, p.roundTrip)
				}
				t.Logf("of %d reads, %d are shed with Redis dead%s", w.reads, dead, &table)
				for _, p := range worseThanDead(points, dead) {
					t.Errorf("a round trip of %v sheds %d of %d reads, and a dead Redis %d", p.roundTrip, p.shed, w.reads, dead)
				}
			})
		})
	}
}

// A sweep would pass if it did not see the reads that are shed.
func TestSweepNoticesShedReads(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, redis *virtualServer) {
		light := workload{budget: 1, load: ms, reads: 10, every: 10 * ms}
		heavy := light
		heavy.load = time.Second
		dead := light.run(t, redis, "light", (*scratch.Proxy).Cut)
		points := []point{{shed: dead}, {shed: heavy.run(t, redis, "heavy", func(*scratch.Proxy) {})}}
		if worse := worseThanDead(points, dead); len(worse) != 1 || worse[0] != points[1] {
			t.Errorf("of %v, these are found worse than %d: %v", points, dead, worse)
		}
	})
}

// open starts a process with a budget of its own, and waits until it has all of that.
func (w workload) open(t *testing.T, redis *virtualServer, proxy *scratch.Proxy, name string) (_ *levee.Cache[int, int], closeAll func()) {
	store, err := redis.openStore(proxy, levee.StoreConfig{Timeout: storeTimeout})
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	origin, err := levee.NewOrigin(levee.OriginConfig{Name: name, Store: store, FleetMaxLoads: w.budget, MaxWait: time.Second})
	must(t, err)
	t.Cleanup(func() { _ = origin.Close() })
	if w.held > 0 {
		name = "held"
	}
	cache, err := levee.New(levee.Config[int, int]{
		Name: name, Store: store, Origin: origin, TTL: time.Hour, LocalSize: levee.Off,
		Load: func(ctx context.Context, key int) (int, error) {
			sleep(ctx, w.load)
			return sweptValue, ctx.Err()
		},
	})
	must(t, err)
	t.Cleanup(func() { _ = cache.Close() })
	for limit := time.Now().Add(patience); origin.Stats().Limit < w.budget; time.Sleep(100 * ms) {
		if time.Now().After(limit) {
			t.Fatal("the process did not get its share")
		}
	}
	return cache, func() {
		proxy.Delay(0)
		proxy.Heal()
		time.Sleep(4 * storeTimeout) // nothing is left on its way: see process.close
		must(t, errors.Join(cache.Close(), origin.Close(), store.Close()))
	}
}

// run returns how many reads are shed once spoil has been done to a healthy process's link.
func (w workload) run(t *testing.T, redis *virtualServer, name string, spoil func(*scratch.Proxy)) int {
	proxy := redis.newProxy()
	cache, closeAll := w.open(t, redis, proxy, name)
	defer closeAll()
	spoil(proxy)
	return w.read(t, cache)
}

// read makes the workload's reads, and returns how many are shed.
func (w workload) read(t *testing.T, cache *levee.Cache[int, int]) int {
	var shed atomic.Int64
	var readers sync.WaitGroup
	for key := range w.reads {
		if w.held > 0 {
			key %= w.held
		}
		readers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			if got, err := cache.Get(ctx, key); errors.Is(err, levee.ErrOverloaded) {
				shed.Add(1)
			} else if err != nil || got != sweptValue {
				t.Errorf("key %d gives %d, %v", key, got, err)
			}
		})
		time.Sleep(w.every)
	}
	readers.Wait()
	return int(shed.Load())
}

// fill puts the held keys in Redis. levee stores the first, and the rest are copies of
// that record, which spares miniredis two scripts for each.
func (w workload) fill(t *testing.T, redis *virtualServer) {
	if w.held == 0 {
		return
	}
	cache, closeAll := w.open(t, redis, redis.newProxy(), "fill")
	defer closeAll()
	must(t, cache.Set(t.Context(), 0, sweptValue))
	record, err := redis.Client().HGetAll(t.Context(), "levee:record:held:0").Result()
	must(t, err)
	for key := 1; key < w.held; key++ {
		must(t, redis.Client().HSet(t.Context(), fmt.Sprint("levee:record:held:", key), record).Err())
	}
	if result, err := cache.Lookup(t.Context(), w.held-1); err != nil || result.Source != levee.FromRedis {
		t.Fatalf("a copy of a record reads as %+v, %v", result, err)
	}
}
