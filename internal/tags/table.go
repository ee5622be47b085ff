// Package tags decides whether a cached entry has been invalidated through one of its tags.
//
// Nothing lists the entries of a tag, so invalidating one takes the same time however many
// there are. A [Table] only knows when each tag was last invalidated, and an entry knows its
// tags and when its load began. The two are compared whenever the entry is read.
//
// A set of keys for each tag would instead grow without bound, and take as long to clear as
// it is large.
//
// "When" has two measures. Copies in this process go by ticks, which order what it has heard
// and done, and need no Redis. Records go by the numbers of the fleet's [Log].
package tags

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
)

// A Tick is a moment in the order of the invalidations that this process has learned of.
type Tick uint64

// All tables count together, so that an entry can rest on the entries of several.
var ticks atomic.Uint64

// Now returns the tick of the latest invalidation.
func Now() Tick { return Tick(ticks.Load()) }

// A mark is the last invalidation of a tag.
type mark struct {
	tick   Tick
	number int64         // in the Log; 0 if it has none
	at     clock.Instant // for ReplicaLag
}

func (m mark) latest(other mark) mark {
	return mark{max(m.tick, other.tick), max(m.number, other.number), max(m.at, other.at)}
}

const (
	// tagSlots is such that at 200 invalidations a second, a slot is left alone for 20 s.
	tagSlots   = 1 << 12
	anySlot    = tagSlots     // every tag shares this one
	alwaysSlot = tagSlots + 1 // and this one is later than any tick
)

// Each slot has the latest tick of the tags that share it. That clears most entries without a lock.
type slots [tagSlots + 2]atomic.Uint64

func newSlots() *slots {
	s := new(slots)
	s[alwaysSlot].Store(math.MaxUint64)
	return s
}

func (d digest) slot() uint16 { return uint16(d % tagSlots) }

// A Table holds the marks of one Store, or of one cache that has none.
type Table struct {
	slots func() *slots // makes them at the first call, as most tables never see a tag

	mu    sync.RWMutex
	limit int
	// When young has reached the limit, old is forgotten and young takes its place.
	young, old map[digest]mark
	floor      mark  // counts for every tag, and covers what has been forgotten
	highest    int64 // of the numbers that the Log is known to have given out
	watchers   map[*func()]struct{}
}

// NewTable returns a table that remembers at least the last limit distinct tags.
func NewTable(limit int) *Table {
	return &Table{slots: sync.OnceValue(newSlots), limit: limit, young: make(map[digest]mark), watchers: make(map[*func()]struct{})}
}

// Watch has changed called after each invalidation, until stop is. It must not block.
func (t *Table) Watch(changed func()) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watchers[&changed] = struct{}{}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.watchers, &changed)
	}
}

// Hear takes the invalidation of a tag that has just been made. An item is an id from [IDs],
// which its number follows if the Log has given it one.
func (t *Table) Hear(item string) {
	if d, number, ok := parseItem(item); ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.invalidate(d, number, clock.Now())
	}
}

// invalidate marks a tag, unless its number shows that this is no news. The caller holds the lock.
func (t *Table) invalidate(d digest, number int64, at clock.Instant) {
	t.highest = max(t.highest, number)
	known := t.markOf(d)
	if number != 0 && number <= known.number {
		return
	}
	if _, replaces := t.young[d]; !replaces && len(t.young) >= t.limit {
		t.forgetOld()
	}
	tick := ticks.Add(1)
	t.young[d] = known.latest(mark{Tick(tick), number, at})
	t.slots()[d.slot()].Store(tick)
	t.publish(tick)
}

func (t *Table) forgetOld() {
	for d, m := range t.old {
		if _, again := t.young[d]; !again {
			t.floor = t.floor.latest(m)
		}
	}
	t.old, t.young = t.young, make(map[digest]mark)
}

// Clear invalidates every tag of this process's copies. at is when they were, for ReplicaLag.
func (t *Table) Clear(at clock.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tick := ticks.Add(1)
	t.floor = t.floor.latest(mark{tick: Tick(tick), at: at})
	for i := range tagSlots {
		t.slots()[i].Store(tick)
	}
	t.publish(tick)
}

// publish comes after the tags' own slots have changed, so that whoever sees the tick sees them too.
func (t *Table) publish(tick uint64) {
	t.slots()[anySlot].Store(tick)
	for changed := range t.watchers {
		(*changed)()
	}
}

func (t *Table) markOf(d digest) mark {
	if m, ok := t.young[d]; ok {
		return m
	}
	return t.old[d]
}

// latestOf returns the last invalidation that concerns any of the tags. The caller holds the lock.
func (t *Table) latestOf(digests []digest) mark {
	m := t.floor
	for _, d := range digests {
		m = m.latest(t.markOf(d))
	}
	return m
}

// Highest returns the highest number of the Log that this process has seen.
func (t *Table) Highest() int64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.highest
}
