package levee_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// builtOn makes a cache whose value for "a,b" joins those of inner for "a" and "b".
func builtOn(t *testing.T, inner *cache, store *levee.Store, changes ...func(*config)) *cache {
	t.Helper()
	load := func(ctx context.Context, key string) (string, error) {
		var parts []string
		for part := range strings.SplitSeq(key, ",") {
			value, err := inner.Get(ctx, part)
			if err != nil && !errors.Is(err, levee.ErrNotFound) {
				return "", err
			}
			parts = append(parts, value)
		}
		return strings.Join(parts, ","), nil
	}
	outer := func(c *config) { c.Name, c.Load = "on "+inner.Name(), load }
	return synced(t, newCache(t, nil, store, append([]func(*config){outer}, changes...)...))
}

func TestFillDoesNotRestOnACopyThatAnUnheardWriteHasOutdated(t *testing.T) {
	for name, write := range map[string]func(inner, outer *cache) error{
		"Invalidate": func(inner, outer *cache) error {
			return errors.Join(inner.Invalidate(bg, "k"), outer.Invalidate(bg, "k"))
		},
		"InvalidateAll":  func(inner, outer *cache) error { return errors.Join(inner.InvalidateAll(bg), outer.InvalidateAll(bg)) },
		"InvalidateTags": func(inner, _ *cache) error { return inner.InvalidateTags(bg, "key:k") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase("k", "v1", "same", "w"), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			a, b := linked(t, r.URL(), d, tagged), linked(t, proxy.URL(), d, tagged)
			outerA, outerB := builtOn(t, a.cache, a.store), builtOn(t, b.cache, b.store)
			reads(t, b.cache, "k", "v1")
			proxy.DropMessages()
			d.put("k", "v2")
			must(t, write(a.cache, outerA))
			reads(t, outerB, "k", "v2")
			reads(t, outerA, "k", "v2")
		})
	}
}

// A tag's write takes a number from the log, and then goes to a journal. If the log is lost in
// between, a record that is filled meanwhile has a higher number, and would outlast the write.
func TestFillDoesNotRestOnACopyThatIsOlderThanTheLogOfTags(t *testing.T) {
	for name, rows := range map[string][]string{"a value": {"k", "v1"}, "a not-found": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, r := newDatabase(append(rows, "other", "w")...), testserver.Redis(t)
			a, b := linked(t, r.URL(), d, tagged), linked(t, r.URL(), d, tagged)
			topA, topB := builtOn(t, builtOn(t, a.cache, a.store), a.store), builtOn(t, builtOn(t, b.cache, b.store), b.store)
			<-start(bg, b.cache, "k")
			settled(t, b.cache)
			d.put("k", "v2")
			must(t, r.Client().Del(bg, tagLogKey).Err())
			gets(t, startWith(b.cache, skipLocal, "other"), "w") // so that b knows the new log's floor
			reads(t, topB, "k", "v2")
			settled(t, topB)
			equal(t, "source in another process", reads(t, topA, "k", "v2").Source, levee.FromRedis)
		})
	}
}

func TestValueBuiltOnALoadThatIsOlderThanTheLogOfTagsIsNoInput(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1", "other", "w"), testserver.Redis(t)
	p := linked(t, r.URL(), d, tagged)
	middle := builtOn(t, p.cache, p.store)
	top := builtOn(t, middle, p.store)
	reads(t, middle, "other", "w")
	held := d.hold()
	first := start(bg, p.cache, "k")
	old := <-held
	d.onLoad(nil)
	d.put("k", "v2")
	must(t, r.Client().Del(bg, tagLogKey).Err())
	gets(t, startWith(p.cache, skipLocal, "other"), "w") // so that it knows the new log's floor
	joined := p.Stats().Coalesced
	built := start(bg, middle, "k")
	eventually(t, "the loader has joined the old load", func() bool { return p.Stats().Coalesced > joined })
	old.finish()
	gets(t, first, "v1")
	gets(t, built, "v1")
	settled(t, p.cache)
	settled(t, middle)
	reads(t, top, "k", "v2")
}

func TestLoaderStillGetsLocalHits(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	p := linked(t, r.URL(), d)
	outer := builtOn(t, p.cache, p.store)
	reads(t, outer, "a,b", "of a,of b")
	reads(t, outer, "b,a", "of b,of a")
	equal(t, "local hits", p.Stats().LocalHits, 2)
}

func TestDeferredWritesArriveInTheOrderOfTheirCaches(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	p, names := linked(t, proxy.URL(), newDatabase()), []string{"inner", "middle", "outer", "page", "site"}
	proxy.Cut()
	for _, name := range names {
		w, err := levee.NewWriter[string](p.store, name)
		must(t, err)
		wantErr(t, w.Invalidate(bg, "k"), levee.ErrDeferred)
	}
	proxy.Heal()
	must(t, p.store.Flush(within(t, 30*time.Second)))
	var arrived []string
	for _, entry := range r.Client().LRange(bg, journalKey, 0, -2).Val() {
		if fields := strings.Fields(entry); fields[3] == "w" {
			arrived = append(arrived, fields[5])
		}
	}
	equal(t, "the last writes", fmt.Sprint(arrived[len(arrived)-len(names):]), fmt.Sprint(names))
}

func TestValueBuiltOnAStaleOneIsStaleAndNotKept(t *testing.T) {
	for name, change := range map[string]func(*config){
		"StaleWhileRevalidate": func(c *config) { c.StaleWhileRevalidate = 10 * time.Hour },
		"StaleIfError":         func(c *config) { c.StaleIfError = 10 * time.Hour },
		"Fallback": func(c *config) {
			c.Fallback = func(context.Context, string, error) (string, error) { return "v1", nil }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDatabase("k", "v1")
				inner := newCache(t, d, nil, change)
				outer := builtOn(t, builtOn(t, inner, nil), nil)
				reads(t, inner, "k", "v1")
				time.Sleep(5 * time.Hour)
				d.takes(time.Second, errDown)
				equal(t, "stale", reads(t, outer, "k", "v1").Stale, true)
				equal(t, "stale reads", outer.Stats().Stale, 1)
				_, err := outer.With(levee.ReadOptions{NoStale: true}).Get(bg, "k")
				wantText(t, err, "stale copy or a Fallback")
				wantText(t, outer.Warm(bg, "k"), "stale copy or a Fallback")

				time.Sleep(time.Minute)
				d.takes(time.Second, nil)
				d.put("k", "v2")
				result, err := outer.With(levee.ReadOptions{NoStale: true}).Lookup(bg, "k")
				must(t, err)
				equal(t, "result", result.Value, "v2")
				equal(t, "source", reads(t, outer, "k", "v2").Source, levee.FromLocal)
			})
		})
	}
}

func TestValueBuiltOnAFallbackStaysOutOfRedis(t *testing.T) {
	t.Parallel()
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	p := linked(t, r.URL(), d, func(c *config) {
		c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
	})
	outer := builtOn(t, p.cache, p.store, named("outer"))
	d.takes(0, errDown)
	equal(t, "stale", reads(t, outer, "k", "fallback").Stale, true)
	equal(t, "fields of the record", r.Client().HLen(bg, "levee:record:outer:k").Val(), 0)
	d.takes(0, nil)
	equal(t, "stale", reads(t, outer, "k", "v1").Stale, false)
}

func TestValueBuiltOnALaggingOneLastsNoLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		inner := newCache(t, d, nil, func(c *config) { c.ReplicaLag = time.Second })
		outer := builtOn(t, inner, nil)
		must(t, inner.Invalidate(bg, "k"))
		reads(t, outer, "k", "v1") // from a replica that lacks the write
		d.put("k", "v2")
		time.Sleep(time.Second)
		reads(t, outer, "k", "v2")
	})
}

func TestEntryInheritsTheTagsOfAllThatItsLoaderRead(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	for name, stores := range map[string][2]bool{"Store": {true, true}, "none": {}, "only the inner has one": {true, false}, "only the outer": {false, true}} {
		d := newDatabase("a", "a1", "b", "b1", "c", "c1")
		chain := func() (inner, outer *cache) {
			var at [2]*levee.Store
			store := newStore(t, r.URL(), patient)
			for i := range at {
				if stores[i] {
					at[i] = store
				}
			}
			inner = synced(t, newCache(t, d, at[0], tagged, named(name), func(c *config) { c.Filter = &levee.Filter[string]{Keys: d.keys} }))
			return inner, builtOn(t, builtOn(t, inner, at[1]), at[1])
		}
		inner, outer := chain()
		reads(t, inner, "a", "a1") // a local hit has tags too
		reads(t, outer, "a,b", "a1,b1")
		reads(t, outer, "c", "c1")
		reads(t, outer, "c,new", "c1,")
		d.put("a", "a2")
		must(t, inner.InvalidateTags(bg, "value:a1"))
		if stores[0] && stores[1] {
			_, elsewhere := chain()
			equal(t, "source", reads(t, elsewhere, "c", "c1").Source, levee.FromRedis)
			reads(t, elsewhere, "a,b", "a2,b1")
		}
		reads(t, outer, "a,b", "a2,b1")
		equal(t, "source", reads(t, outer, "c", "c1").Source, levee.FromLocal)

		d.put("new", "n1") // which the filter has refused
		must(t, errors.Join(inner.Invalidate(bg, "new"), inner.InvalidateTags(bg, "key:new")))
		reads(t, outer, "c,new", "c1,n1")
	}
}

func TestValueBuiltOnOneWithTooManyTagsIsNotKept(t *testing.T) {
	d := fullDatabase()
	inner, quiet := newCache(t, d, nil, tagged), func(c *config) { c.Logger = new(logbook).logger() }
	middle := builtOn(t, inner, nil, quiet, func(c *config) {
		c.Load = func(ctx context.Context, _ string) (string, error) {
			_, err := inner.GetMany(ctx, numbered("k", 513))
			return "page", err
		}
	})
	outer := builtOn(t, middle, nil, quiet)
	for range 2 {
		equal(t, "source", reads(t, outer, "k", "page").Source, levee.FromOrigin)
	}
	equal(t, "unstorable", outer.Stats().Unstorable, 2)
}

func TestSeldomReadValueOnAStaleOneIsCachedByASecondLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase("k", "v1")
		d.takes(time.Millisecond, nil)
		inner := newCache(t, d, nil, func(c *config) { c.TTL, c.StaleWhileRevalidate = 10*time.Second, time.Hour })
		outer := builtOn(t, inner, nil)
		reads(t, inner, "k", "v1")
		for range 50 {
			time.Sleep(15 * time.Second)
			reads(t, outer, "k", "v1")
		}
		equal(t, "loads and stale reads", [2]uint64{outer.Stats().Loads, outer.Stats().Stale}, [2]uint64{2, 1})
	})
}

func TestFleetDoesNotLoadWhatItCannotShareOneProcessAtATime(t *testing.T) {
	t.Parallel()
	d, r := fullDatabase(), testserver.Redis(t)
	failing := newDatabase()
	failing.takes(0, errDown)
	inner := newCache(t, failing, nil, func(c *config) {
		c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
	})
	const processes = 6
	var all []<-chan outcome
	held := d.hold()
	for range processes {
		all = append(all, start(bg, instance(t, r.URL(), d, func(c *config) {
			c.Load = func(ctx context.Context, key string) (string, error) {
				if _, err := d.load(ctx, key); err != nil {
					return "", err
				}
				return inner.Get(ctx, key)
			}
		}), "k"))
	}
	// Each load lasts long enough for the others to wait for it, or to begin beside it.
	for d.peakLoads() < 3 {
		select {
		case load := <-held:
			defer time.AfterFunc(300*time.Millisecond, load.finish).Stop()
		case <-time.After(10 * time.Second):
			t.Fatalf("%d loads have run, at most %d at once", d.callCount(), d.peakLoads())
		}
	}
	d.onLoad(nil)
	for _, done := range all {
		for waiting := true; waiting; {
			select {
			case load := <-held:
				load.finish()
			case o := <-done:
				equal(t, "value", o.Value, "fallback")
				waiting = false
			}
		}
	}
}

func TestLoaderUsesLocalCopiesWhileTheirRedisIsDownButSharesNothing(t *testing.T) {
	t.Parallel()
	d, r, other := newDatabase("k", "v1"), testserver.Redis(t), testserver.Redis(t)
	inner := linked(t, other.URL(), d)
	outer := builtOn(t, inner.cache, newStore(t, r.URL(), patient), named("outer"))
	reads(t, inner.cache, "k", "v1")
	other.Kill()
	reads(t, outer, "k", "v1")
	equal(t, "source", reads(t, outer, "k", "v1").Source, levee.FromLocal)
	equal(t, "loads", d.callCount(), 1)
	equal(t, "fields of the record", r.Client().HLen(bg, "levee:record:outer:k").Val(), 0)
}
