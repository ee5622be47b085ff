package levee_test

import (
	"context"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestSlowLoadCannotUndoAWrite(t *testing.T) {
	writes := map[string]func(*cache) error{
		"Invalidate":    func(c *cache) error { return c.Invalidate(bg, "k") },
		"InvalidateAll": func(c *cache) error { return c.InvalidateAll(bg) },
		"Set":           func(c *cache) error { return c.Set(bg, "k", "v2") },
	}
	loads := map[string]func(*testing.T, *database, *cache) (begin func()){
		"read": func(_ *testing.T, _ *database, a *cache) func() { return func() { start(bg, a, "k") } },
		"not-found": func(_ *testing.T, d *database, a *cache) func() {
			d.remove("k")
			return func() { start(bg, a, "k") }
		},
		"batch": func(_ *testing.T, _ *database, a *cache) func() {
			return func() { go func() { _, _ = a.GetMany(bg, []string{"j", "k"}) }() }
		},
		"refresh": func(t *testing.T, _ *database, a *cache) func() {
			reads(t, a, "k", "v1")
			time.Sleep(10 * time.Millisecond)
			return func() { _, _ = a.Get(bg, "k") }
		},
	}
	for writeName, write := range writes {
		for loadName, prepare := range loads {
			t.Run(loadName+" against "+writeName, func(t *testing.T) {
				d := newDatabase("k", "v1")
				a, b, r := pair(t, d, batched(d), func(c *config) { c.RefreshAhead = 0.999999 })
				begin := prepare(t, d, a)
				held := d.hold()
				begin()
				load := <-held
				d.onLoad(nil)
				d.put("k", "v2")
				must(t, write(b))
				load.finish()
				eventually(t, "the load has ended", func() bool { return a.Stats().Flights == 0 })

				reads(t, instance(t, r.URL(), d), "k", "v2")
				reads(t, b, "k", "v2")
				comesToRead(t, a, "k", "v2")
			})
		}
	}
}

func TestRefusedFillIsKeptNowhereEvenBeforeTheMessageArrives(t *testing.T) {
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := instance(t, proxy.URL(), d), instance(t, r.URL(), d)
	held := d.hold()
	first := start(bg, a, "k")
	load := <-held
	d.onLoad(nil)
	proxy.SwallowSubscriptions()
	d.put("k", "v2")
	must(t, b.Invalidate(bg, "k"))
	load.finish()
	gets(t, first, "v1")
	reads(t, a, "k", "v2")
	equal(t, "refused fills", a.Stats().RefusedFills, 1)
}

func TestWriterDoesNotWaitForItsOwnMessage(t *testing.T) {
	d, r := newDatabase(), testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a := instance(t, proxy.URL(), d)
	proxy.DelaySubscriptions(200 * time.Millisecond)
	lacks(t, a, "k")
	d.put("k", "v1")
	must(t, a.Invalidate(bg, "k"))
	reads(t, a, "k", "v1")
	d.put("k", "v2")
	must(t, a.InvalidateAll(bg))
	reads(t, a, "k", "v2")
}

func TestReadAfterAWriteDoesNotJoinAnEarlierReadOfRedis(t *testing.T) {
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	reads(t, instance(t, r.URL(), d), "k", "v1")
	decoding, proceed := make(chan struct{}), make(chan struct{})
	a := instance(t, r.URL(), d, func(c *config) {
		c.Codec = textCodec{onDecode: func(text string) {
			if text == "v1" {
				close(decoding)
				<-proceed
			}
		}}
	})
	first := start(bg, a, "k")
	<-decoding
	d.put("k", "v2")
	must(t, a.Invalidate(bg, "k"))
	second := start(bg, a, "k")
	eventually(t, "the second read has joined", func() bool { return a.Stats().Coalesced == 1 })
	close(proceed)
	gets(t, second, "v2")
	<-first
	reads(t, a, "k", "v2")
}

type textCodec struct{ onDecode func(string) }

func (textCodec) Marshal(v string) ([]byte, error) { return []byte(v), nil }

func (c textCodec) Unmarshal(data []byte) (string, error) {
	c.onDecode(string(data))
	return string(data), nil
}

func TestWritesReachOtherProcesses(t *testing.T) {
	d := newDatabase("k", "v1")
	a, b, _ := pair(t, d)
	reads(t, b, "k", "v1")

	must(t, a.Set(bg, "k", "set"))
	equal(t, "source", reads(t, a, "k", "set").Source, levee.FromLocal)
	comesToRead(t, b, "k", "set")
	equal(t, "loads", d.callCount(), 1)

	d.put("k", "v2")
	done, cancel := context.WithCancel(bg)
	cancel()
	must(t, a.Invalidate(done, "k"))
	comesToRead(t, b, "k", "v2")

	d.put("k", "v3")
	must(t, a.InvalidateAll(bg))
	comesToRead(t, b, "k", "v3")
}

func TestWritesStayInTheirCachePrefixAndDatabase(t *testing.T) {
	d, r := newDatabase("k", "v"), testserver.Redis(t)
	bystanders := []*cache{
		instance(t, r.URL(), d, func(c *config) { c.Name = "c:k" }),
		instance(t, "redis://"+r.Addr()+"/1", d),
		synced(t, newCache(t, d, newStore(t, r.URL(), levee.StoreConfig{Prefix: "other", Timeout: patient.Timeout}))),
	}
	writer, witness := instance(t, r.URL(), d), instance(t, r.URL(), d)
	for _, c := range append(bystanders, witness) {
		equal(t, "source", reads(t, c, "k", "v").Source, levee.FromOrigin)
	}
	d.put("k", "v2")
	must(t, writer.Invalidate(bg, "k"))
	must(t, writer.InvalidateAll(bg))
	comesToRead(t, witness, "k", "v2")
	for _, c := range bystanders {
		equal(t, "source", reads(t, c, "k", "v").Source, levee.FromLocal)
	}
}

func TestCachesOfOneNameOnOneStoreSeeEachOthersWritesAtOnce(t *testing.T) {
	d := newDatabase("k", "v1")
	store := newStore(t, testserver.Redis(t).URL(), patient)
	a, b := newCache(t, d, store), newCache(t, d, store, func(c *config) { c.Version = "2" })
	reads(t, b, "k", "v1")
	d.put("k", "v2")
	must(t, a.Invalidate(bg, "k"))
	reads(t, b, "k", "v2")
}

func TestVersionsKeepAValueEachAndShareWrites(t *testing.T) {
	d, r := newDatabase("k", "v1"), testserver.Redis(t)
	store := func() *levee.Store { return newStore(t, r.URL(), patient) }
	old := newCache(t, d, store(), noLocalTier)
	next := open(t, levee.Config[string, []string]{Name: "c", Version: "2", TTL: time.Minute, LocalSize: levee.Off, Store: store(),
		Load: func(ctx context.Context, key string) ([]string, error) {
			value, err := d.load(ctx, key)
			return []string{value}, err
		}})
	both := func(want string, loads int) {
		t.Helper()
		for range 3 {
			reads(t, old, "k", want)
			got, err := next.Get(bg, "k")
			must(t, err)
			equal(t, "value of the new version", got[0], want)
		}
		equal(t, "loads", d.callCount(), loads)
	}
	both("v1", 2)
	equal(t, "the record lasts as long as its longest value", r.Client().PTTL(bg, recordKey("k")).Val() > 59*time.Minute, true)
	d.put("k", "v2")
	must(t, old.Invalidate(bg, "k"))
	both("v2", 4)
	d.put("k", "v3")
	must(t, next.Invalidate(bg, "k"))
	both("v3", 6)
	equal(t, "unreadable records", old.Stats().Unreadable+next.Stats().Unreadable, 0)
}

func TestLostGenerationIsPutBack(t *testing.T) {
	t.Parallel()
	d := newDatabase("k", "v1")
	a, _, r := pair(t, d)
	reads(t, a, "k", "v1")
	d.put("k", "v2")
	must(t, a.InvalidateAll(bg))
	const key = "levee:generation:c"
	raised := r.Client().Get(bg, key).Val()[:18]
	must(t, r.Client().Del(bg, key).Err())
	eventually(t, "it is back", func() bool { return r.Client().GetRange(bg, key, 0, 17).Val() == raised })

	must(t, a.Close())
	must(t, r.Client().Del(bg, key).Err())
	reads(t, instance(t, r.URL(), d), "k", "v2") // a newcomer that finds none does not trust the old record
}
