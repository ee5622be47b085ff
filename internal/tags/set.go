package tags

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
)

// A Stamp says which of the fleet's invalidations were made before a load began.
type Stamp struct {
	Generation int64 // rises when every tag is invalidated at once
	Number     int64 // the highest that the Log was known to have given out
}

// A Start is the moment before a load, or before the value of a Set was made.
type Start struct {
	Tick  Tick
	Stamp Stamp
}

// A Set is the tags of one entry. A nil Set has none, and is never outdated.
type Set struct {
	checked atomic.Uint64 // no invalidation up to this tick has outdated it
	table   *Table
	foreign []*Set // the same tags in each other table whose entries it was built from
	digests []digest
	few     [2]digest // spares most entries an allocation for those

	start   Start
	oldest  int64 // the lowest number in its stamp and in those of all that it was built from
	names   []string
	refusal error
}

func (t *Table) newSet(names []string, start Start) *Set {
	s := &Set{table: t, start: start, oldest: start.Stamp.Number, names: names}
	s.checked.Store(uint64(start.Tick))
	s.digests = slices.Grow(s.few[:0], len(names))
	for _, name := range names {
		s.digests = append(s.digests, digestOf(name))
	}
	return s
}

// Loaded returns the tags of a loaded value: its own, and those of the entries that its
// loader has read. If they pass a limit, the Set has a [Set.Refusal].
func (t *Table) Loaded(start Start, own []string, read Inherited) *Set {
	if len(own)+len(read.names) == 0 && read.refusal == nil {
		return nil
	}
	names := slices.Clone(own)
	for name := range read.names {
		names = append(names, name)
	}
	slices.Sort(names)
	names = slices.Compact(names)

	refusal := read.refusal
	if len(names) > maxPerEntry {
		refusal = errTooMany
	}
	for i := 0; i < len(own) && refusal == nil; i++ {
		refusal = Check(own[i])
	}
	if refusal != nil {
		names = nil // any tag then outdates it, which only its load's own callers will ask
	}

	s := t.newSet(names, start)
	s.refusal = refusal
	if read.oldest != nil {
		s.oldest = min(s.oldest, read.oldest.oldest)
	}
	// What the loader read was current after start, so the same tick will do in its table.
	for _, other := range read.tables {
		s.foreign = append(s.foreign, other.newSet(names, start))
		s.foreign[len(s.foreign)-1].refusal = refusal
	}
	return s
}

var errTooMany = fmt.Errorf("it has over %d tags, with those of all that its loader has read; one call of LoadMany gives them to each of its keys", maxPerEntry)

// A Queue has the invalidations of this process that the Log has yet to get.
type Queue interface {
	AnyDeferred() bool
	Deferred(id string) bool
}

// Stored returns the tags of a record, or nil if one has been invalidated since its stamp.
func (t *Table) Stored(names []string, stamp Stamp, queue Queue) *Set {
	// The tick comes first, so that an invalidation which the checks miss has a later one.
	s := t.newSet(names, Start{Now(), stamp})
	if queue.AnyDeferred() && slices.ContainsFunc(s.digests, func(d digest) bool { return queue.Deferred(d.id()) }) {
		return nil
	}
	if s.latest().number > stamp.Number {
		return nil
	}
	return s
}

// BeforeFloor reports whether an invalidation that concerns the entry, or one that it was built
// from, may have been forgotten. Outdated does not count those that the Log has lost.
func (s *Set) BeforeFloor() bool {
	if s == nil {
		return false
	}
	s.table.mu.RLock()
	defer s.table.mu.RUnlock()
	return s.oldest < s.table.floor.number
}

func (s *Set) latest() mark {
	s.table.mu.RLock()
	defer s.table.mu.RUnlock()
	return s.table.latestOf(s.digests)
}

// Outdated reports whether one of the tags has been invalidated since the entry's load began.
func (s *Set) Outdated() bool {
	return s != nil && (s.outdatedInTable() || slices.ContainsFunc(s.foreign, (*Set).outdatedInTable))
}

func (s *Set) outdatedInTable() bool {
	slots := s.table.slots()
	checked, last := s.checked.Load(), slots[anySlot].Load()
	if last <= checked {
		return false
	}
	touched := slices.ContainsFunc(s.digests, func(d digest) bool { return slots[d.slot()].Load() > checked })
	if s.refusal != nil || touched && s.latest().tick > Tick(checked) {
		return true
	}
	s.checked.Store(last)
	return false
}

// OutdatedFor is Outdated for a caller who has waited for the entry since the given tick. One who
// came before the load may have its result whatever has happened since.
func (s *Set) OutdatedFor(caller Tick) bool { return s != nil && caller > s.start.Tick && s.Outdated() }

// InvalidatedAt returns when any of the tags last was.
func (s *Set) InvalidatedAt() clock.Instant { return s.latest().at }

// Refusal says why the entry must not be cached, or is nil.
func (s *Set) Refusal() error {
	if s == nil {
		return nil
	}
	return s.refusal
}

// Foreign reports whether another table than its own can outdate it, which no record could say.
func (s *Set) Foreign() bool { return s != nil && s.foreign != nil }

// Names returns the tags, which the caller must not change.
func (s *Set) Names() []string { return s.names }

// Stamp returns what a record needs beside the names.
func (s *Set) Stamp() Stamp { return s.start.Stamp }

// Bytes is about how much memory the Set holds.
func (s *Set) Bytes() (n int) {
	if s == nil {
		return 0
	}
	const perSet, perTag = 128, 24
	for _, name := range s.names {
		n += perTag + len(name)
	}
	return (perSet + n) * (1 + len(s.foreign))
}

// Inherited gathers the tags of the entries that a loader reads.
type Inherited struct {
	names   map[string]struct{}
	tables  []*Table // other than the loader's own
	oldest  *Set     // of those in the loader's own table
	refusal error
}

// Add takes the tags of an entry. home is the table of the loader's own cache.
func (in *Inherited) Add(s *Set, home *Table) {
	if s == nil || in.refusal != nil {
		return
	}
	if in.names == nil {
		in.names = make(map[string]struct{})
	}
	for _, name := range s.names {
		in.names[name] = struct{}{}
	}
	if s.table == home && (in.oldest == nil || s.oldest < in.oldest.oldest) {
		in.oldest = s
	}
	in.addTable(s.table, home)
	for _, other := range s.foreign {
		in.addTable(other.table, home)
	}
	if in.refusal = s.refusal; len(in.names) > maxPerEntry {
		in.refusal = errTooMany
	}
}

func (in *Inherited) addTable(t, home *Table) {
	if t != home && !slices.Contains(in.tables, t) {
		in.tables = append(in.tables, t)
	}
}

// A Source is a cache's view of the tags. Package link implements it, and documents the methods.
type Source interface {
	Table() *Table
	Follow()
	Start() Start
	Accept(names []string, stamp Stamp) *Set
	ClearedAt() clock.Instant
	Confirm() (wait func(cancel <-chan struct{}) bool)
	Invalidate(ctx context.Context, ids []string) error
}
