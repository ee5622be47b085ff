package levee_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

const tagLogKey = "levee:tags:{0}"

// tagged gives each entry the tags "key:K", and "value:V" or "absent".
func tagged(c *config) {
	c.Tags = func(key, value string, found bool) []string {
		if !found {
			return []string{"key:" + key, "absent"}
		}
		return []string{"key:" + key, "value:" + value}
	}
}

func named(name string) func(*config) { return func(c *config) { c.Name = name } }

func TestTagReachesItsEntriesInEveryCacheAndProcessAndNoOthers(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return testserver.Redis(t).URL() },
		"Cluster":    func(t *testing.T) string { return testserver.Cluster(t).URL() },
		"hosted": func(t *testing.T) string {
			return testserver.Hosted(t, testserver.Limits{NotInScripts: []string{"time"}}, testserver.Cluster(t).Addrs()...).URL()
		},
	} {
		t.Run(name, func(t *testing.T) {
			d, url := newDatabase("k", "v1", "twin", "v1", "other", "w"), url(t)
			a, b := linked(t, url, d, tagged), linked(t, url, d, tagged)
			second := synced(t, newCache(t, d, b.store, tagged, named("second")))
			for _, c := range []*cache{a.cache, b.cache, second} {
				reads(t, c, "k", "v1")
				reads(t, c, "twin", "v1")
				reads(t, c, "other", "w")
				lacks(t, c, "new")
			}
			equal(t, "loads", d.callCount(), 8)

			for _, key := range []string{"k", "twin", "new"} {
				d.put(key, "v2")
			}
			must(t, a.store.InvalidateTags(bg, "value:v1", "absent"))
			for _, key := range []string{"k", "twin", "new"} {
				reads(t, a.cache, key, "v2")
				comesToRead(t, b.cache, key, "v2")
				comesToRead(t, second, key, "v2")
			}
			for _, c := range []*cache{a.cache, b.cache, second} {
				equal(t, "source", reads(t, c, "other", "w").Source, levee.FromLocal)
			}
			newcomer := linked(t, url, d, tagged)
			equal(t, "source", reads(t, newcomer.cache, "k", "v2").Source, levee.FromRedis)
			equal(t, "source", reads(t, newcomer.cache, "other", "w").Source, levee.FromRedis)
			equal(t, "loads", d.callCount(), 8+6)
		})
	}
}

func TestProcessThatStartsLaterObeysATagOfOneThatOnlyWrites(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	a := linked(t, r.URL(), d, tagged)
	reads(t, a.cache, "k", "v1")
	a.exit(t)
	d.put("k", "v2")
	job := newStore(t, r.URL(), patient)
	must(t, job.InvalidateTags(bg, append([]string{"key:k"}, numbered("more than a page", 5000)...)...))
	must(t, job.Close())
	reads(t, newCache(t, d, newStore(t, r.URL(), patient), tagged), "k", "v2")
}

func TestTagOutdatesARunningLoadThatHasNoTagsYet(t *testing.T) {
	t.Parallel()
	for _, withStore := range []bool{true, false} {
		d, r := newDatabase("k", "v1"), testserver.Redis(t)
		c := newCache(t, d, nil, tagged)
		if withStore {
			c = instance(t, r.URL(), d, tagged)
		}
		held := d.hold()
		early := start(bg, c, "k")
		old := <-held
		d.put("k", "v2")
		must(t, c.InvalidateTags(bg, "value:v1"))
		late := startMany(20, c, "k")
		eventually(t, "the late callers have joined", func() bool { return c.Stats().Coalesced == 20 })
		d.onLoad(nil)
		old.finish()

		gets(t, early, "v1")
		for _, done := range late {
			gets(t, done, "v2")
		}
		settled(t, c)
		if withStore {
			reads(t, instance(t, r.URL(), d, tagged), "k", "v2")
		}
		equal(t, "loads", d.callCount(), 2)
	}
}

func TestOtherTagsCostARunningLoadNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, tagged)
		d.takes(time.Second, nil)
		var all []<-chan outcome
		for _, tag := range numbered("other", 10_000) { // which come to share every slot
			must(t, c.InvalidateTags(bg, tag))
			if strings.HasSuffix(tag, "000") {
				all = append(all, start(bg, c, "k"))
				synctest.Wait()
			}
		}
		for _, done := range all {
			gets(t, done, "v1")
		}
		reads(t, c, "k", "v1")
		equal(t, "loads", d.callCount(), 1)
	})
}

func TestFillOfAProcessThatHasNotHeardOfATagIsOfNoUse(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := linked(t, r.URL(), d, tagged), linked(t, proxy.URL(), d, tagged)
	held := d.hold()
	early := start(bg, b.cache, "k")
	old := <-held
	d.onLoad(nil)
	proxy.DropMessages()
	d.put("k", "v2")
	must(t, a.store.InvalidateTags(bg, "value:v1"))
	old.finish()
	gets(t, early, "v1")
	settled(t, b.cache)
	reads(t, a.cache, "k", "v2")
	comesToRead(t, b.cache, "k", "v2")
}

func TestTagLeavesNoStaleCopy(t *testing.T) {
	for name, change := range map[string]func(*config){
		"StaleWhileRevalidate": func(c *config) { c.StaleWhileRevalidate = 10 * time.Hour },
		"StaleIfError":         func(c *config) { c.StaleIfError = 10 * time.Hour },
		"SlideUpTo":            func(c *config) { c.SlideUpTo = 10 * time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDatabase("k", "v1")
				c := newCache(t, d, nil, tagged, change)
				reads(t, c, "k", "v1")
				d.takes(time.Second, errDown)
				for range 2 {
					time.Sleep(40 * time.Minute)
					reads(t, c, "k", "v1")
				}
				must(t, c.InvalidateTags(bg, "key:k"))
				_, err := c.Get(bg, "k")
				wantErr(t, err, errDown)
			})
		})
	}
}

func TestTagTakesTheCopyFromAFlightThatHoldsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, tagged, func(c *config) { c.StaleIfError = time.Hour })
		reads(t, c, "k", "v1")
		time.Sleep(90 * time.Minute)
		d.takes(time.Second, errDown)
		done := start(bg, c, "k")
		synctest.Wait()
		must(t, c.InvalidateTags(bg, "key:k"))
		wantErr(t, (<-done).err, errDown)
	})
}

func TestSlidRecordKeepsItsTags(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v1")
	slides := func(c *config) { c.TTL, c.SlideUpTo = 2*time.Second, time.Hour }
	a, _, r := pair(t, d, tagged, slides, noLocalTier)
	reads(t, a, "k", "v1")
	header := func() string { return r.Client().HGet(bg, recordKey("k"), "h:+tags").Val() }
	for first := header(); header() == first; time.Sleep(10 * time.Millisecond) {
		reads(t, a, "k", "v1")
	}
	equal(t, "source", reads(t, a, "k", "v1").Source, levee.FromRedis)
	d.put("k", "v2")
	must(t, a.InvalidateTags(bg, "key:k"))
	reads(t, a, "k", "v2")
}

func TestTagReloadsAPin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		c := newCache(t, d, nil, tagged)
		must(t, c.Pin(bg, "k"))
		time.Sleep(time.Second)
		d.put("k", "v2")
		must(t, c.InvalidateTags(bg, "key:k"))
		time.Sleep(time.Second)
		equal(t, "loads", d.callCount(), 2)
		equal(t, "source", reads(t, c, "k", "v2").Source, levee.FromLocal)
	})
}

func TestSetGivesItsValueTags(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v2")
	a, b, _ := pair(t, d, tagged)
	must(t, a.Set(bg, "k", "v1"))
	equal(t, "source", reads(t, b, "k", "v1").Source, levee.FromRedis)
	must(t, b.InvalidateTags(bg, "value:v1"))
	reads(t, b, "k", "v2")
	comesToRead(t, a, "k", "v2")
}

func TestLoadWithinReplicaLagOfATagIsKeptOnlyThatLong(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1", "other", "w"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	const lag = 500 * time.Millisecond
	b := linked(t, proxy.URL(), d, tagged, func(c *config) { c.ReplicaLag = lag })
	began := time.Now()
	eventually(t, "the log is older than the lag", func() bool { return time.Since(began) > lag })

	proxy.DropMessages()
	must(t, newStore(t, r.URL(), patient).InvalidateTags(bg, "key:k"))
	reads(t, b.cache, "k", "v1") // from a replica that lacks the write
	reads(t, b.cache, "other", "w")
	d.put("k", "v2")
	comesToRead(t, b.cache, "k", "v2")
	equal(t, "source", reads(t, b.cache, "other", "w").Source, levee.FromLocal)
}

func TestDeferredTagAppliesAtHomeAndArrivesLater(t *testing.T) {
	t.Parallel()
	for name, more := range map[string]int{"one": 0, "more than can wait": 70_000} {
		t.Run(name, func(t *testing.T) {
			d, r := newDatabase("k", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := linked(t, proxy.URL(), d, tagged), linked(t, r.URL(), d, tagged)
			reads(t, a.cache, "k", "v1")
			reads(t, b.cache, "k", "v1")
			proxy.Cut()
			eventually(t, "Redis is down", func() bool { return a.store.Stats().ShardsDown == 1 })
			d.put("k", "v2")
			wantErr(t, a.store.InvalidateTags(bg, append(numbered("t", more), "key:k")...), levee.ErrDeferred)
			reads(t, a.cache, "k", "v2")
			equal(t, "source", reads(t, a.cache, "k", "v2").Source, levee.FromLocal)

			proxy.Heal()
			must(t, a.store.Flush(within(t, 30*time.Second)))
			reads(t, linked(t, r.URL(), d, tagged).cache, "k", "v2")
			comesToRead(t, b.cache, "k", "v2")
		})
	}
}

func TestNoEvictionUndoesATag(t *testing.T) {
	const generation = "levee:generation:*tags"
	for _, evicted := range [][]string{{}, {tagLogKey}, {journalKey}, {generation}, {tagLogKey, journalKey, generation}} {
		t.Run(fmt.Sprint(evicted), func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1", "j", "v1"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := linked(t, r.URL(), d, tagged), linked(t, proxy.URL(), d, tagged)
			reads(t, b.cache, "k", "v1")
			reads(t, b.cache, "j", "v1")
			proxy.Cut()
			d.put("k", "v2")
			d.put("j", "v2")
			must(t, a.store.InvalidateTags(bg, "value:v1"))
			a.exit(t)
			evict(t, r, evicted...)
			proxy.Heal()
			b.relinks(t, 1)
			reads(t, b.cache, "k", "v2")
			reads(t, linked(t, r.URL(), d, tagged).cache, "j", "v2")
		})
	}
}

func TestDamagedLogOfTagsStartsAnew(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	must(t, r.Client().Set(bg, tagLogKey, "junk", 0).Err())
	a := linked(t, r.URL(), d, tagged, noLocalTier)
	reads(t, a.cache, "k", "v1")
	equal(t, "source", reads(t, a.cache, "k", "v1").Source, levee.FromRedis)
}

func TestTagThatASnapshotLacksIsRepeatedByAWitness(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1", "kept", "w"), testserver.Redis(t)
	witness := linked(t, r.URL(), d, tagged)
	reads(t, witness.cache, "k", "v1")
	reads(t, witness.cache, "kept", "w")
	must(t, r.Client().Save(bg).Err())
	d.put("k", "v2")
	job := newStore(t, r.URL(), patient)
	must(t, job.InvalidateTags(bg, "key:k"))
	must(t, job.Close())
	comesToRead(t, witness.cache, "k", "v2")
	settled(t, witness.cache)

	r.Restart()
	witness.relinks(t, 1)
	must(t, witness.store.Flush(within(t, 30*time.Second)))
	newcomer := linked(t, r.URL(), d, tagged)
	reads(t, newcomer.cache, "k", "v2")
	equal(t, "source", reads(t, newcomer.cache, "kept", "w").Source, levee.FromRedis)
}

func TestClusterThatLosesTheLogOfTagsStillTellsTheFleet(t *testing.T) {
	t.Parallel()
	d, g := fullDatabase(), testserver.Cluster(t)
	a, b := linked(t, g.URL(), d, tagged), linked(t, g.URL(), d, tagged)
	key := keysOwnedBy(g, g.Owner("levee:journal:{1}"))[0]
	reads(t, b.cache, key, "of "+key)
	g.Owner(tagLogKey).Kill()
	comesToHaveShards(t, a, 3, 1)
	comesToHaveShards(t, b, 3, 1)
	reads(t, b.cache, key, "of "+key)
	d.put(key, "v2")
	wantErr(t, a.store.InvalidateTags(bg, "key:"+key), levee.ErrDeferred)
	reads(t, a.cache, key, "v2")
	comesToRead(t, b.cache, key, "v2")
}

func TestEntryOutlivesFiveMinutesOfOtherTagsButNotMaxTags(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1", "written", "v1"), testserver.Redis(t)
	a := linked(t, r.URL(), d, tagged)
	reads(t, a.cache, "k", "v1")
	must(t, a.store.InvalidateTags(within(t, time.Minute), numbered("t", 200*300)...))
	equal(t, "source", reads(t, a.cache, "k", "v1").Source, levee.FromLocal)
	equal(t, "source", reads(t, linked(t, r.URL(), d, tagged).cache, "k", "v1").Source, levee.FromRedis)

	r = testserver.Redis(t)
	small := synced(t, newCache(t, d, newStore(t, r.URL(), levee.StoreConfig{Timeout: patient.Timeout, MaxTags: 10}), tagged))
	reads(t, small, "written", "v1")
	d.put("written", "v2")
	must(t, small.InvalidateTags(bg, "key:written"))
	must(t, small.InvalidateTags(bg, numbered("t", 100)...))
	equal(t, "members of the log", r.Client().ZCard(bg, tagLogKey).Val(), 10+1)
	reads(t, linked(t, r.URL(), d, tagged).cache, "written", "v2")
	reads(t, small, "written", "v2")
}

func TestTagsPastALimitAreRefused(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	for cause, tags := range map[string][]string{
		"is empty":       {"fine", ""},
		"limit is 256":   {strings.Repeat("x", 257)},
		"over 1024 tags": numbered("t", 1025),
	} {
		d := newDatabase("k", "v1")
		log := new(logbook)
		p := linked(t, r.URL(), d, func(c *config) {
			c.Logger, c.Tags = log.logger(), func(string, string, bool) []string { return tags }
		})
		reads(t, p.cache, "k", "v1")
		reads(t, p.cache, "k", "v1")
		equal(t, "loads", d.callCount(), 2)
		equal(t, "unstorable", p.Stats().Unstorable, 2)
		equal(t, "warnings", log.count(cause), 1)
		wantText(t, p.Set(bg, "k", "v2"), cause)
	}

	d, odd := newDatabase("k", "v1"), []string{strings.Repeat("x", 256), "caf\xe9 12:a\n", "floor", "0"}
	for _, tag := range odd {
		p := linked(t, r.URL(), d, noLocalTier, func(c *config) { c.Tags = func(string, string, bool) []string { return odd } })
		reads(t, p.cache, "k", "v1")
		equal(t, "source", reads(t, p.cache, "k", "v1").Source, levee.FromRedis)
		wantText(t, p.store.InvalidateTags(bg, "", tag), "a tag is empty")
		equal(t, "source", reads(t, p.cache, "k", "v1").Source, levee.FromOrigin)
	}
}

func TestPanicInTagsFailsOnlyItsKey(t *testing.T) {
	d := fullDatabase()
	c := newCache(t, d, nil, batched(d), func(c *config) {
		c.Tags = func(key, _ string, _ bool) []string { return []string{key[:2]} }
	})
	values, err := c.GetMany(bg, []string{"k", "long"})
	wantText(t, err, "Tags")
	equal(t, "the other key", values["long"], "of long")
}

func TestTaggedHitsCostNoAllocationAndOneCommand(t *testing.T) {
	d := newDatabase("k", "v1")
	a, _, r := pair(t, d, tagged)
	reads(t, a, "k", "v1")
	b := instance(t, r.URL(), d, tagged, noLocalTier)
	before := commandCount(t, r, "hmget")
	equal(t, "source", reads(t, b, "k", "v1").Source, levee.FromRedis)
	equal(t, "reads of the record", commandCount(t, r, "hmget")-before, 1)

	must(t, a.InvalidateTags(bg, "other"))
	ctx := context.WithoutCancel(bg)
	equal(t, "allocations", testing.AllocsPerRun(1000, func() { _, _ = a.Get(ctx, "k") }), 0)
}
