package levee_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

const filterKey = "levee:filter:{c}"

func filtered(d *database) func(*config) {
	return func(c *config) { c.Filter = &levee.Filter[string]{Keys: d.keys} }
}

func databaseOf(keys []string) *database {
	d := newDatabase()
	for _, key := range keys {
		d.put(key, "v")
	}
	return d
}

func (d *database) scanCount() int { return d.read(&d.scans) }

func (d *database) onScan(during func(context.Context) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.duringScan = during
}

// holdScans makes every later scan stop halfway and report on the channel.
func (d *database) holdScans() chan heldLoad {
	held := make(chan heldLoad, 100)
	d.onScan(func(ctx context.Context) error {
		h := heldLoad{end: make(chan error, 1)}
		held <- h
		select {
		case err := <-h.end:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return held
}

// refusals reads the keys, and returns how many the filter refused.
func refusals(t testing.TB, c *cache, keys ...string) int {
	t.Helper()
	before := c.Stats().Filtered
	_, err := c.GetMany(bg, keys)
	must(t, err)
	return int(c.Stats().Filtered - before)
}

func refusesAbsentKeys(t testing.TB, c *cache) {
	t.Helper()
	eventually(t, "absent keys are refused", func() bool { return refusals(t, c, numbered(fmt.Sprint("absent", rand.Int(), "-"), 100)...) >= 95 })
}

func TestFilterRefusesAbsentKeysWithoutAStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows := numbered("k", 20_000)
		d := databaseOf(rows)
		c := synced(t, newCache(t, d, nil, filtered(d), batched(d)))
		equal(t, "rows refused", refusals(t, c, rows...), 0)
		if through := 100_000 - refusals(t, c, numbered("absent", 100_000)...); through > 100 {
			t.Errorf("%d of 100,000 absent keys got through", through)
		}
		lacks(t, c, "new")
		d.put("new", "v")
		must(t, c.Invalidate(bg, "new"))
		reads(t, c, "new", "v")

		s := c.Stats().Filter
		if !s.InUse || s.Scans != 1 || s.Bytes > 50_000 || s.Fill < 0.3 || s.Fill > 0.5 || s.FalsePositiveRate > 0.001 {
			t.Errorf("%+v", s)
		}
	})
}

func TestFailedOrPartialScanNeverBecomesAFilter(t *testing.T) {
	for cause, fail := range map[string]func(context.Context) error{
		errDown.Error(): func(context.Context) error { return errDown },
		"panicked":      func(context.Context) error { panic("in the scan") },
	} {
		synctest.Test(t, func(t *testing.T) {
			rows := numbered("k", 100)
			d := databaseOf(rows)
			d.onScan(fail)
			c := newCache(t, d, nil, filtered(d))
			wantText(t, c.WaitSynced(within(t, 10*time.Second)), cause)
			equal(t, "rows refused", refusals(t, c, rows...), 0)
			equal(t, "tries in 10 s", c.Stats().Filter.FailedScans, 4)
			d.onScan(nil)
			refusesAbsentKeys(t, synced(t, c))
		})
	}
}

func TestScanTakesAPermitUnlessItIsTheOnlyOneAndHasNoTimeout(t *testing.T) {
	for limit, want := range map[int]int{1: 0, 2: 1} {
		synctest.Test(t, func(t *testing.T) {
			d := newDatabase("k", "v")
			held := d.holdScans()
			o := newOrigin(t, levee.OriginConfig{MaxLoads: limit})
			c := newCache(t, d, nil, filtered(d), under(o))
			scan := <-held
			equal(t, "permits taken", o.Stats().Running, want)
			reads(t, c, "k", "v")
			time.Sleep(time.Hour)
			scan.finish()
			synced(t, c)
			equal(t, "permits taken afterwards", o.Stats().Running, 0)
		})
	}
}

func TestFilterIsRebuilt(t *testing.T) {
	for reason, provoke := range map[string]func(*testing.T, *database, *cache){
		"on schedule": func(*testing.T, *database, *cache) { time.Sleep(time.Hour) },
		"when too full": func(t *testing.T, _ *database, c *cache) {
			must(t, c.Invalidate(bg, numbered("written", 5000)...))
		},
		"after InvalidateAll": func(t *testing.T, _ *database, c *cache) { must(t, c.InvalidateAll(bg)) },
		"when a refused key turns out to exist": func(t *testing.T, _ *database, c *cache) {
			time.Sleep(1500 * time.Millisecond)
			lacks(t, c, "hidden0")
			time.Sleep(1500 * time.Millisecond)
			equal(t, "hidden rows", c.Stats().Filter.AuditMisses, 1)
		},
	} {
		t.Run(reason, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				deleted := numbered("deleted", 5000)
				d := databaseOf(deleted)
				c := synced(t, newCache(t, d, nil, filtered(d), batched(d)))
				before := c.Stats().Filter.Bytes
				for _, key := range deleted {
					d.remove(key)
				}
				d.put("hidden0", "v")
				d.put("hidden1", "v")
				provoke(t, d, c)
				synctest.Wait()
				reads(t, c, "hidden1", "v")
				if reason != "when too full" { // there the writes may overlap the scan
					equal(t, "deleted keys refused", refusals(t, c, deleted...), len(deleted))
					equal(t, "shrunk", c.Stats().Filter.Bytes < before/4, true)
				}
			})
		})
	}
}

func TestFilterLoadsOneRefusedKeyASecondAndWaitsForALateAnnouncement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v")
		c := synced(t, newCache(t, d, nil, filtered(d)))
		for _, key := range numbered("absent", 1050) {
			lacks(t, c, key)
			time.Sleep(10 * time.Millisecond)
		}
		equal(t, "loads", d.callCount(), 10)

		time.Sleep(2 * time.Second)
		d.put("new", "v")
		lacks(t, c, "new")
		time.Sleep(500 * time.Millisecond)
		must(t, c.Invalidate(bg, "new"))
		time.Sleep(2 * time.Second)
		equal(t, "hidden rows and scans", [2]int{int(c.Stats().Filter.AuditMisses), d.scanCount()}, [2]int{0, 1})
	})
}

func TestScanWaitsOutReplicaLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replica := newDatabase("k", "v")
		c := newCache(t, replica, nil, filtered(replica), func(c *config) { c.ReplicaLag = time.Second })
		time.Sleep(900 * time.Millisecond)
		replica.put("late", "v") // committed and announced just before the cache began
		reads(t, synced(t, c), "late", "v")
	})
}

func TestFloodOfAbsentKeysYieldsToRealOnesWhileTheFilterIsOutOfStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("real", "v")
		o := newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxQueue: 3})
		c := synced(t, newCache(t, d, nil, filtered(d), under(o)))
		d.holdScans()
		must(t, c.InvalidateAll(bg))
		held := d.hold()
		all := queueUp(c, "x1", "x2", "x3", "x4", "real")
		wantErr(t, (<-all[1]).err, levee.ErrOverloaded)
		equal(t, "order", served(held, 4), "[x1 real x3 x4]")
		synctest.Wait()
	})
}

// outOfStep returns a cache whose filter knows the database's keys, but can refuse no other.
// The scan that it waits for holds a permit, unless there is only one.
func outOfStep(t *testing.T, d *database, permits int) *cache {
	c := synced(t, newCache(t, d, nil, filtered(d), under(newOrigin(t, levee.OriginConfig{MaxLoads: permits}))))
	scans := d.holdScans()
	must(t, c.InvalidateAll(bg))
	<-scans
	return c
}

func TestUnknownKeysAreShedEarlyAndLeavePermitsToRealOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("real", "v")
		c := outOfStep(t, d, 8)
		d.takes(time.Second, nil)
		began := time.Now()
		flood := queueUp(c, numbered("absent", 50)...)
		known := start(bg, c, "real")
		for _, done := range flood[6:] {
			wantErr(t, (<-done).err, levee.ErrOverloaded)
		}
		equal(t, "wait of those that were shed", time.Since(began), 100*time.Millisecond)
		gets(t, known, "v")
		equal(t, "time of the real key", time.Since(began), time.Second)
		for _, done := range flood[:6] {
			wantErr(t, (<-done).err, levee.ErrNotFound)
		}
	})
}

func TestKeyThatIsNewerThanTheFilterIsLoadedWhenThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("real", "v")
		c := outOfStep(t, d, 1)
		d.put("announced", "v")
		d.put("unheard of", "v")
		must(t, c.Invalidate(bg, "announced"))
		d.takes(time.Second, nil)
		all := queueUp(c, "real", "announced", "unheard of")
		wantErr(t, (<-all[2]).err, levee.ErrOverloaded)
		gets(t, all[0], "v")
		gets(t, all[1], "v")
		reads(t, c, "unheard of", "v")
	})
}

func TestFloodOfAbsentKeysEvictsNoValue(t *testing.T) {
	rows := numbered("k", 500)
	d := databaseOf(rows)
	c := newCache(t, d, nil, batched(d), func(c *config) { c.LocalSize = 1000 })
	for _, keys := range [][]string{rows, numbered("absent", 20_000), rows} {
		_, err := c.GetMany(bg, keys)
		must(t, err)
	}
	equal(t, "local hits", c.Stats().LocalHits, 500)
}

func TestFleetScansOnceAndSharesInChunks(t *testing.T) {
	const keys = 500_000
	r := testserver.Redis(t, "--proto-max-bulk-len", "2mb", "--client-query-buffer-limit", "1mb")
	scans := newDatabase()
	var caches []*levee.Cache[int, int]
	for range 3 {
		caches = append(caches, open(t, levee.Config[int, int]{Name: "c", TTL: time.Hour, Store: newStore(t, r.URL(), patient),
			Load: func(_ context.Context, key int) (int, error) { return key, nil },
			Filter: &levee.Filter[int]{Keys: func(ctx context.Context) iter.Seq2[int, error] {
				return func(yield func(int, error) bool) {
					for _, err := range scans.keys(ctx) { // it has no rows, and only counts the scan
						t.Error(err)
					}
					for key := 0; key < keys && yield(key, nil); key++ {
					}
				}
			}}}))
	}
	for _, c := range caches {
		equal(t, "over a MiB", synced(t, c).Stats().Filter.Bytes > 1<<20, true)
		for key := 0; key < keys; key += 997 {
			_, err := c.Get(bg, key)
			must(t, err)
		}
	}
	equal(t, "scans", scans.scanCount(), 1)

	before := commandCount(t, r, "hmget")
	for key := range 10_000 {
		_, _ = caches[0].Get(bg, -1-key)
	}
	if refused, asked := caches[0].Stats().Filtered, commandCount(t, r, "hmget")-before; refused < 9985 || asked > 60 {
		t.Errorf("%d were refused, with %d reads of Redis", refused, asked)
	}
}

func TestWritesReachTheFilterFromEveryProcessAndDuringAScan(t *testing.T) {
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	held := d.holdScans()
	a, writer := newCache(t, d, newStore(t, r.URL(), patient), filtered(d), batched(d)), instance(t, r.URL(), d) // which has no Filter
	scan := <-held
	during := numbered("during", 1010) // more than one step merges
	for _, key := range during {
		d.put(key, "v")
	}
	must(t, writer.Invalidate(bg, during...))
	scan.finish()
	synced(t, a)
	must(t, writer.Set(bg, "after", "v"))
	comesToRead(t, a, "after", "v")

	for _, c := range []*cache{a, instance(t, r.URL(), d, filtered(d), batched(d))} {
		equal(t, "rows refused", refusals(t, c, append(during, "after", "k")...), 0)
		refusesAbsentKeys(t, c)
	}
}

func TestScanIsAMemberOfTheFleetsBudget(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	a, b := join(t, r.URL(), 3), join(t, r.URL(), 3)
	sharesBecome(t, "[1 2]", a, b)
	held := d.holdScans()
	c := newCache(t, d, a.store, filtered(d), under(a.Origin))
	scan := <-held
	scanLeavesTwoPermits(t, a, b)
	equal(t, "processes", b.Stats().Processes, 2)
	reads(t, c, "k", "v")
	scan.finish()
	sharesBecome(t, "[1 2]", a, b)
}

func TestDamagedFilterHidesNoRow(t *testing.T) {
	for name, damage := range map[string][]any{
		"deleted":   {"del", filterKey, filterKey + ":scan", filterKey + ":upload"},
		"cut short": {"eval", "return redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, 500))", 1, filterKey},
		"replaced":  {"eval", "redis.call('DEL', KEYS[1]) return redis.call('RPUSH', KEYS[1], 'text')", 1, filterKey},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rows := numbered("k", 200)
			d, r := databaseOf(rows), testserver.Redis(t)
			a := instance(t, r.URL(), d, filtered(d))
			held := d.holdScans()
			insert := func(key string) {
				must(t, r.Client().Do(bg, damage...).Err())
				d.put(key, "v")
				must(t, a.Invalidate(bg, key))
				rows = append(rows, key)
				equal(t, "rows refused", refusals(t, a, rows...), 0)
			}
			insert("before the rebuild")
			b := newCache(t, d, newStore(t, r.URL(), patient), filtered(d))
			scan := <-held
			d.onScan(nil)
			insert("during the rebuild")
			scan.finish()
			equal(t, "rows refused", refusals(t, synced(t, b), rows...), 0)
			refusesAbsentKeys(t, b)
		})
	}
}

func TestFilterRefusesNothingWhileItMayMissWrites(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := linked(t, r.URL(), d, filtered(d)), linked(t, proxy.URL(), d, filtered(d))
	proxy.Cut()
	eventually(t, "the filter is out of use", func() bool { return !b.Stats().Filter.InUse })
	for _, key := range []string{"read at once", "read later", "deferred"} {
		d.put(key, "v")
	}
	must(t, a.Invalidate(bg, "read at once", "read later"))
	wantErr(t, b.Invalidate(bg, "deferred"), levee.ErrDeferred)
	reads(t, b.cache, "read at once", "v")

	proxy.Heal()
	b.relinks(t, 1)
	reads(t, b.cache, "read later", "v")
	reads(t, b.cache, "deferred", "v")
	comesToRead(t, a.cache, "deferred", "v")
	equal(t, "scans", d.scanCount(), 1)
}

func TestRestoredFilterIsNotTrusted(t *testing.T) {
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	a := linked(t, r.URL(), d, filtered(d))
	must(t, r.Client().Save(bg).Err())
	d.put("new", "v")
	must(t, a.Invalidate(bg, "new"))
	must(t, errors.Join(a.Close(), a.store.Close())) // so nobody sends the write again
	r.Restart()
	reads(t, instance(t, r.URL(), d, filtered(d)), "new", "v")
}

func TestFilterOnAClusterAndAFullServer(t *testing.T) {
	d, g := newDatabase("k", "v"), testserver.Cluster(t)
	url := "redis+cluster://" + strings.Join(g.Addrs(), ",")
	a := instance(t, url, d, filtered(d))
	must(t, g.Owner(filterKey).Client().ConfigSet(bg, "maxmemory", "1").Err())
	rows := numbered("new", 50)
	for _, key := range rows {
		d.put(key, "v")
	}
	must(t, a.Invalidate(bg, rows...))
	b := instance(t, url, d, filtered(d))
	equal(t, "rows refused", refusals(t, b, rows...), 0)
	refusesAbsentKeys(t, b)
}

func TestAnnouncedKeyIsNeverRefused(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 7))
			rows := numbered("k", 50)
			d, r := databaseOf(rows), testserver.Redis(t)
			d.onScan(func(context.Context) error { time.Sleep(5 * time.Millisecond); return nil }) // for writes to overlap
			spawn := func() process {
				return newProcess(t, r.URL(), d, filtered(d), batched(d), noLocalTier, func(c *config) {
					c.Filter.RebuildEvery, c.NotFoundTTL = 50*time.Millisecond, levee.Off
				})
			}
			fleet := []process{spawn(), spawn()}
			// settle is promise 4's delay: a mark that each process has heard follows every earlier write.
			settle := func() {
				for i, p := range fleet {
					synced(t, p.cache)
					must(t, p.store.Flush(within(t, 30*time.Second)))
					mark := fmt.Sprint("mark", len(rows), "-", i)
					d.put(mark, "v")
					_ = p.Invalidate(bg, mark)
					rows = append(rows, mark)
					for _, q := range fleet {
						comesToRead(t, q.cache, mark, "v")
					}
				}
			}
			for step := range 150 {
				switch p, n := fleet[random.IntN(len(fleet))], random.IntN(100); {
				case n < 75:
					key := fmt.Sprint("new", step)
					d.put(key, "v")
					if err := p.Invalidate(bg, key); err != nil {
						wantErr(t, err, levee.ErrDeferred)
					}
					rows = append(rows, key)
					reads(t, p.cache, key, "v")
				case n < 80:
					_ = p.InvalidateAll(bg)
				case n < 84:
					_ = r.Client().Save(bg).Err()
				case n < 87:
					r.Restart()
				case n < 92 && len(fleet) < 5:
					fleet = append(fleet, spawn())
				default:
					settle()
					equal(t, fmt.Sprint("rows refused at step ", step), refusals(t, p.cache, rows...), 0)
				}
			}
			settle()
			for _, p := range fleet {
				equal(t, "rows refused", refusals(t, p.cache, rows...), 0)
				refusesAbsentKeys(t, p.cache)
			}
		})
	}
}

func TestWriterWithoutAFilterDefersWhatTheFiltersShardMissed(t *testing.T) {
	d, g := newDatabase("k", "v"), testserver.Cluster(t)
	url := "redis+cluster://" + strings.Join(g.Addrs(), ",")
	instance(t, url, d, filtered(d))
	writer, home := linked(t, url, d), g.Owner(filterKey)
	keys := slices.DeleteFunc(numbered("new", 20), func(key string) bool { return g.Owner(recordKey(key)) == home })
	home.Freeze()
	eventually(t, "the shard is down", func() bool { return writer.store.Stats().ShardsDown > 0 })
	d.put(keys[0], "v")
	wantErr(t, writer.Invalidate(bg, keys[0]), levee.ErrDeferred)
	home.Thaw()
	writer.relinks(t, 1)
	reads(t, instance(t, url, d, filtered(d)), keys[0], "v")
}

func TestScansAreSpacedWhateverCallsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v")
		d.onScan(func(context.Context) error { time.Sleep(7 * time.Second); return nil })
		c := newCache(t, d, nil, filtered(d))
		for range 45 {
			time.Sleep(6 * time.Second)
			must(t, c.InvalidateAll(bg))
		}
		equal(t, "scans", d.scanCount(), 10)
	})
}

func TestScanThatRedisKeepsLosingIsNotRepeatedAtOnce(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	d.onScan(func(context.Context) error { return r.Client().Del(bg, filterKey+":scan").Err() })
	began := time.Now()
	c := newCache(t, d, newStore(t, r.URL(), patient), filtered(d))
	eventually(t, "it has failed twice", func() bool { return c.Stats().Filter.FailedScans >= 2 })
	equal(t, "rested", time.Since(began) >= time.Second, true)
}

func TestScanAfterAnEmptyRestartWaitsForTheFleetToRegisterAgain(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	slow := testserver.Proxy(t, r.Addr())
	a, b := join(t, r.URL(), 3, func(c *levee.OriginConfig) { c.MaxLoads = 1 }), join(t, slow.URL(), 3)
	synced(t, newCache(t, d, a.store, filtered(d), under(a.Origin)))
	sharesBecome(t, "[1 2]", a, b)
	held := d.holdScans()
	slow.Cut()
	r.Restart()
	eventually(t, "the scan has asked for a permit", func() bool {
		return strings.Contains(fmt.Sprint(r.Client().HVals(bg, rosterKey).Val()), `"scan":true`)
	})
	slow.Heal()
	<-held
	scanLeavesTwoPermits(t, a, b)
}

// scanLeavesTwoPermits allows for a permit that is on its way from one member to the other.
func scanLeavesTwoPermits(t *testing.T, a, b member) {
	t.Helper()
	shares := func() int { return a.Stats().Limit + b.Stats().Limit }
	if n := shares(); n > 2 {
		t.Fatalf("the members have %d permits during the scan, want 2", n)
	}
	eventually(t, "the members have the other two permits", func() bool { return shares() == 2 })
}
