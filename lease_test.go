package levee_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func standingBy(t *testing.T, caches ...*cache) {
	t.Helper()
	eventually(t, "the others wait for the lease", func() bool {
		return !slices.ContainsFunc(caches, func(c *cache) bool { return c.Stats().LeaseWaits == 0 })
	})
}

func TestFleetLoadsAColdKeyOnce(t *testing.T) {
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	d.takes(200*time.Millisecond, nil)
	var all []<-chan outcome
	for range 4 {
		// With no WaitSynced: a new process must not skip the lease.
		all = append(all, startMany(250, newCache(t, d, newStore(t, r.URL(), patient)), "k")...)
	}
	for _, done := range all {
		gets(t, done, "v")
	}
	equal(t, "loads", d.callCount(), 1)
}

func TestLoadThatOutlastsItsLeaseIsStillTheOnlyOne(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	cfg := levee.StoreConfig{Timeout: 5 * time.Second, LeaseTTL: time.Second}
	a, b := newCache(t, d, newStore(t, r.URL(), cfg)), newCache(t, d, newStore(t, r.URL(), cfg))
	held := d.hold()
	fromA := start(bg, a, "k")
	load := <-held
	fromB := start(bg, b, "k")
	time.Sleep(3 * cfg.LeaseTTL)
	load.finish()
	gets(t, fromA, "v")
	gets(t, fromB, "v")
	equal(t, "loads", d.callCount(), 1)
}

func TestKilledLoaderIsTakenOverOnce(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v")
	a, b, r := pair(t, d)
	kill := startChild(t, r.URL(), "k")
	fromA, fromB := start(bg, a, "k"), start(bg, b, "k")
	standingBy(t, a, b)
	equal(t, "loads while the holder lives", d.callCount(), 0)
	kill()
	killed := time.Now()
	gets(t, fromA, "v")
	gets(t, fromB, "v")
	equal(t, "loads", d.callCount(), 1)
	if took := time.Since(killed); took > 3*childLeaseTTL {
		t.Errorf("the takeover took %v", took)
	}
}

func TestLosersOfTheLeaseServeTheStaleCopy(t *testing.T) {
	d := newDatabase("k", "v1")
	a, b, _ := pair(t, d, func(c *config) {
		c.StaleWhileRevalidate = time.Hour
		c.TTLFunc = func(_, value string) time.Duration {
			return map[string]time.Duration{"v1": 10 * time.Millisecond, "v2": time.Hour}[value]
		}
	})
	reads(t, a, "k", "v1")
	d.put("k", "v2")
	held := d.hold()
	time.Sleep(10 * time.Millisecond)
	reads(t, a, "k", "v1")
	load := <-held
	result := reads(t, b, "k", "v1")
	equal(t, "stale copy from Redis", result.Stale && result.Source == levee.FromRedis, true)
	load.finish()
	comesToRead(t, b, "k", "v2")
	equal(t, "loads", d.callCount(), 2)
}

func TestFleetDoesNotFailOneProcessAtATime(t *testing.T) {
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	held := d.hold()
	var fleet []*cache
	for range 5 {
		fleet = append(fleet, instance(t, r.URL(), d))
	}
	all := []<-chan outcome{start(bg, fleet[0], "k")}
	load := <-held
	for _, c := range fleet[1:] {
		all = append(all, start(bg, c, "k"))
	}
	for range 2 {
		standingBy(t, fleet[1:]...)
		eventually(t, "they have signed up", func() bool { return r.Client().HExists(bg, recordKey("k"), "waited").Val() })
		time.Sleep(300 * time.Millisecond) // for the last of them to be back in line
		load.end <- errDown
		if d.callCount() == 1 {
			load = <-held
		}
	}
	for _, done := range all {
		equal(t, "failed", (<-done).err != nil, true)
	}
	equal(t, "loads", d.callCount(), 2)
}

func TestCancelledReadsLeaveNoLease(t *testing.T) {
	d, r := fullDatabase(), testserver.Redis(t)
	d.takes(time.Millisecond, nil)
	cfg := levee.StoreConfig{Timeout: 5 * time.Second, LeaseTTL: 150 * time.Millisecond}
	c := synced(t, newCache(t, d, newStore(t, r.URL(), cfg)))
	var readers sync.WaitGroup
	for keys := range slices.Chunk(numbered("k", 10_000), 200) {
		readers.Go(func() {
			for _, key := range keys {
				ctx, cancel := context.WithTimeout(bg, rand.N(2*time.Millisecond))
				_, _ = c.Get(ctx, key)
				cancel()
			}
		})
	}
	readers.Wait()
	eventually(t, "no flight is left", func() bool { return c.Stats().Flights == 0 })
	renewals := commandCount(t, r, "hset")
	time.Sleep(2 * cfg.LeaseTTL)
	equal(t, "writes to records", commandCount(t, r, "hset"), renewals)
	for _, key := range r.Client().Keys(bg, recordKey("*")).Val() {
		equal(t, "lease on "+key, r.Client().HExists(bg, key, "lease").Val(), false)
	}
}

func TestRedisTrafficGrowsWithKeysNotCallers(t *testing.T) {
	d, r := fullDatabase(), testserver.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: r.Addr(), PoolSize: 4})
	t.Cleanup(func() { must(t, client.Close()) })
	store, err := levee.NewStore(client, patient)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	o := newOrigin(t, levee.OriginConfig{MaxWait: levee.Off})
	c := synced(t, newCache(t, d, store, func(c *config) { c.Origin = o }))

	atStart := commandCount(t, r, "hmget") // the link has tried its rights
	keys := numbered("k", 1000)
	var all []<-chan outcome
	for _, key := range keys {
		all = append(all, startMany(5, c, key)...)
	}
	for i, done := range all {
		gets(t, done, "of "+keys[i/5])
	}
	settled(t, c)
	equal(t, "loads", d.callCount(), 1000)
	equal(t, "records", len(r.Client().Keys(bg, recordKey("*")).Val()), 1000)
	// Each fill reads its record, and so does each first read until the cache is known to be cold.
	if reads := commandCount(t, r, "hmget") - atStart; reads < 1000 || reads > 2000 {
		t.Errorf("got %d reads of records, want one or two for each of 1,000 keys", reads)
	}
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	d := fullDatabase()
	d.takes(20*time.Millisecond, nil)
	a, b, _ := pair(t, d, batched(d))
	keys := numbered("k", 200)
	backwards := slices.Clone(keys)
	slices.Reverse(backwards)

	var readers sync.WaitGroup
	for i, batch := range [][]string{keys, backwards, keys[50:150], backwards[50:]} {
		c := []*cache{a, b}[i%2]
		readers.Go(func() {
			if got, err := c.GetMany(bg, batch); err != nil || len(got) != len(batch) {
				t.Errorf("got %d of %d keys, and error %v", len(got), len(batch), err)
			}
		})
		readers.Go(func() {
			if _, err := c.Get(bg, keys[i*60]); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	for _, key := range keys {
		equal(t, "loads of "+key, d.loadsOf(key), 1)
	}
	equal(t, fmt.Sprint(d.callCount(), " loader calls are at most one for each read"), d.callCount() <= 8, true)
}

func TestBatchLoadsWhatItWonBeforeItWaits(t *testing.T) {
	d := fullDatabase()
	a, b, _ := pair(t, d, batched(d))
	held := d.hold()
	fromA := start(bg, a, "taken")
	loadA := <-held
	batch := make(chan map[string]string)
	go func() {
		got, _ := b.GetMany(bg, []string{"taken", "free"})
		batch <- got
	}()
	loadB := <-held
	equal(t, "keys that b loads", fmt.Sprint(loadB.keys), "[free]")
	loadB.finish()
	reads(t, a, "free", "of free")
	loadA.finish()
	gets(t, fromA, "of taken")
	equal(t, "values", len(<-batch), 2)
}
