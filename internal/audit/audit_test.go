package audit

import (
	"bytes"
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/nested"
	"github.com/levee/levee/internal/tags"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

type entry = local.Entry[string]

const round = 10 * time.Millisecond

// A world is the cache, origin, link and log of an Auditor. At first every key is cached as "old"
// with one tag, and the origin has "new".
type world struct {
	*Auditor[string, string]
	t    *testing.T
	tags *tags.Table

	mu                      sync.Mutex
	cached                  *entry
	origin                  func() *entry
	onCached, onCatchUp     func()
	loadTime                time.Duration
	loads, running, repairs int
	unlinked                bool
	epoch                   uint64
	known                   nested.Known
	log                     bytes.Buffer
}

func always(value string) func() *entry { return func() *entry { return &entry{Value: value} } }

func inWorld(t *testing.T, lag time.Duration, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, tags: tags.NewTable(10), origin: always("new"), known: nested.Known{Keys: true, Tags: true}}
		w.cached = local.NewEntry[string](w.tags.Loaded(tags.Start{Tick: tags.Now()}, []string{"tag"}, tags.Inherited{}))
		w.cached.Value, w.onCached, w.onCatchUp = "old", func() {}, func() {}
		w.Auditor = New(Config[string, string]{
			Cache: w, Link: w, Rate: float64(time.Second / round), ReplicaLag: lag, Log: slog.New(slog.NewTextHandler(&w.log, nil)),
		})
		go w.Run(t.Context())
		test(w)
	})
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) ID(key string) (string, bool) { return key, true }

func (w *world) Cached(context.Context, string, string) (e *entry) {
	w.locked(func() { e = w.cached; w.onCached() })
	return e
}

func (w *world) Load(context.Context, string, string) (e *entry) {
	var takes time.Duration
	w.locked(func() {
		if w.running++; w.running > 1 {
			w.t.Error("two loads run at once")
		}
		w.loads++
		e, takes = w.origin(), w.loadTime
	})
	time.Sleep(takes)
	w.locked(func() { w.running-- })
	return e
}

func (w *world) Invalidate(context.Context, string) { w.locked(func() { w.repairs++ }) }

func (w *world) Linked() (linked bool) {
	w.locked(func() { linked = !w.unlinked })
	return linked
}

func (w *world) Epoch() (epoch uint64) {
	w.locked(func() { epoch = w.epoch })
	return epoch
}

func (w *world) CatchUp(context.Context) (known nested.Known) {
	w.locked(func() { w.onCatchUp(); known = w.known })
	return known
}

// sample returns once the hit has been examined.
func (w *world) sample(key string) {
	w.Hit(key)
	time.Sleep(round)
	synctest.Wait()
}

type tally struct{ audited, mismatches, loads, repairs int }

// endsWith lets every watch end, and checks the counts.
func (w *world) endsWith(want tally) {
	w.t.Helper()
	time.Sleep(time.Hour)
	synctest.Wait()
	audited, mismatches := w.Counts()
	if got := (tally{int(audited), int(mismatches), w.loads, w.repairs}); got != want {
		w.t.Errorf("got %+v, want %+v", got, want)
	}
	if len(w.watches) > 0 {
		w.t.Errorf("%d watches are left", len(w.watches))
	}
}

func (w *world) logged(part string, want int) {
	w.t.Helper()
	if got := strings.Count(w.log.String(), part); got != want {
		w.t.Errorf("%q is logged %d times, want %d:\n%s", part, got, want, &w.log)
	}
}

func (w *world) writeTag() {
	ids, _ := tags.IDs([]string{"tag"})
	w.tags.Hear(ids[0])
}

func TestFirstComparison(t *testing.T) {
	found := tally{audited: 1, mismatches: 1, loads: 2, repairs: 1}
	for name, test := range map[string]struct {
		arrange func(*world)
		want    tally
	}{
		"the row has changed":  {func(*world) {}, found},
		"the row was deleted":  {func(w *world) { w.origin = func() *entry { return &entry{Absent: true} } }, found},
		"the row was inserted": {func(w *world) { w.cached, w.origin = &entry{Absent: true}, always("") }, found},
		"the row is the same":  {func(w *world) { w.origin = always("old") }, tally{audited: 1, loads: 1}},
		"there is still no row": {func(w *world) {
			w.cached, w.origin = &entry{Absent: true}, func() *entry { return &entry{Absent: true, Value: "left over"} }
		}, tally{audited: 1, loads: 1}},
		"the load fails":          {func(w *world) { w.origin = func() *entry { return nil } }, tally{loads: 1}},
		"the entry has gone":      {func(w *world) { w.cached = nil }, tally{}},
		"the entry may be behind": {func(w *world) { w.cached.Lagging = true }, tally{}},
		"the link is down":        {func(w *world) { w.unlinked = true }, tally{}},
		"a write follows the read of the entry": {
			func(w *world) { w.onCached = func() { w.Written("k") } }, tally{audited: 1, loads: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 0, func(w *world) {
				w.locked(func() { test.arrange(w) })
				w.sample("k")
				w.endsWith(test.want)
				w.logged("key=k", test.want.mismatches)
			})
		})
	}
}

func TestLastMomentOfTheGrace(t *testing.T) {
	explained, dropped := tally{audited: 1, loads: 2}, tally{loads: 2}
	for name, test := range map[string]struct {
		happens func(*world)
		want    tally
	}{
		"the key is written":           {func(w *world) { w.Written("k") }, explained},
		"the cache is cleared":         {(*world).Cleared, explained},
		"the tag is invalidated":       {(*world).writeTag, explained},
		"catching up brings the write": {func(w *world) { w.onCatchUp = func() { w.Written("k") } }, explained},
		"catching up brings the tag":   {func(w *world) { w.onCatchUp = w.writeTag }, explained},
		"catching up shows a loss":     {func(w *world) { w.onCatchUp = w.Missed }, dropped},
		"writes were missed":           {(*world).Missed, dropped},
		"the link is down":             {func(w *world) { w.unlinked = true }, dropped},
		"the link has been down":       {func(w *world) { w.epoch++ }, dropped},
		"the journal cannot be read":   {func(w *world) { w.known.Keys = false }, dropped},
		"the tags cannot be read":      {func(w *world) { w.known.Tags = false }, dropped},
		"another key is written":       {func(w *world) { w.Written("j") }, tally{1, 1, 2, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 0, func(w *world) {
				w.sample("k")
				time.Sleep(betweenLoads + grace - 1)
				w.locked(func() { test.happens(w) })
				w.endsWith(test.want)
			})
		})
	}
}

func TestAReplicaThatIsBehindASetRaisesNoAlarm(t *testing.T) {
	const lag = time.Minute
	inWorld(t, lag, func(w *world) {
		w.sample("k")
		time.Sleep(lag)
		w.locked(func() { w.origin = always("old") })
		w.endsWith(tally{audited: 1, loads: 2})
	})
}

func TestAValueWithTheTimeOfItsLoadIsNotJudged(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		w.locked(func() { w.origin = func() *entry { return &entry{Value: time.Now().Format(time.TimeOnly)} } })
		w.sample("k")
		w.sample("j")
		w.endsWith(tally{loads: 4})
		w.logged("differs from one load to the next", 1)
	})
}

func TestLaterSamplesOfASuspectNeedNoLoad(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		for range 5 {
			w.sample("k")
		}
		w.locked(func() { w.cached = &entry{Value: "new"} }) // a refresh has replaced it
		for range 3 {
			w.sample("k")
		}
		w.endsWith(tally{audited: 8, mismatches: 5, loads: 2, repairs: 1})
		w.logged("key=k", 1)
	})
}

func TestWatchesLoadsAndLogLinesAreBounded(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		for key := range 2 * maxWatches {
			if key == maxWatches {
				w.locked(func() { w.loadTime = 3 * round }) // so that the second loads would overlap
			}
			w.sample(strconv.Itoa(key))
		}
		w.endsWith(tally{maxWatches, maxWatches, 2 * maxWatches, maxWatches})
		w.logged("no write explains it", logBurst)
	})
}

func TestRateLimitsTheSamples(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		w.locked(func() { w.origin = always("old") })
		for range 1000 {
			w.Hit("k")
			time.Sleep(round / 10)
			synctest.Wait()
		}
		w.endsWith(tally{audited: 100, loads: 100})
	})
}

func TestRunEndsWithoutJudgingItsSuspects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, cached: &entry{Value: "old"}, origin: always("new"), onCached: func() {}}
		w.Auditor = New(Config[string, string]{Cache: w, Rate: 1})
		ctx, cancel := context.WithTimeout(t.Context(), grace)
		defer cancel()
		began := time.Now()
		w.Hit("k")
		if w.Run(ctx); time.Since(began) != grace {
			t.Errorf("Run returned after %v, want %v", time.Since(began), grace)
		}
		w.endsWith(tally{loads: 2})
	})
}
