package flight

import (
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/tags"
)

// A Demand is what a caller asks of an answer, beyond the cache's own rules. Callers with
// different demands share a flight. One whom its answer does not suit waits for its end and
// joins the next, which began after the caller did and so will do.
type Demand struct {
	// BornAfter is the earliest time at which the value's load may have begun.
	BornAfter clock.Instant
	// Since is when the caller came. A tag that was invalidated before then must be obeyed.
	Since tags.Tick
	// SkipLocal refuses local copies, and whatever a flight from before the caller has read.
	SkipLocal bool
	// Patient has the caller wait for the flight where others would leave with a stale copy.
	Patient bool
	// NoStale has it fail where it would get a stale answer, and NoLoad where it would need a load.
	NoStale, NoLoad bool
	// Again says that the flight began after the caller did.
	Again bool
}

// Suits reports whether a caller with the demand d may have an answer that has an entry.
func Suits[V any](d Demand, a Answer[V]) bool {
	switch {
	case a.Source == Origin && d.Again:
		return true
	case a.Source == Local && d.SkipLocal:
		return false
	}
	return a.Entry.Born >= d.BornAfter && (d.Again || !a.Entry.Tags().OutdatedFor(d.Since))
}

// demand takes the demand of a new caller. BornAfter counts only for those who came before
// the flight. If later ones could raise it, no load in another process would ever be recent enough.
func (f *Flight[K, V]) demand(d Demand, cameBefore bool) {
	f.skipsLocal, f.patient = f.skipsLocal || d.SkipLocal, f.patient || d.Patient
	f.choosy = f.choosy || d.SkipLocal || d.Patient || d.BornAfter != 0
	if cameBefore && d.BornAfter > f.BornAfter() {
		f.bornAfter.Store(int64(d.BornAfter))
	}
}

// BornAfter is the earliest birth of a value that the flight may end with, unless it loads that.
func (f *Flight[K, V]) BornAfter() clock.Instant { return clock.Instant(f.bornAfter.Load()) }

// mayEndWith is for an answer that the flight has not loaded.
func (f *Flight[K, V]) mayEndWith(a Answer[V]) bool {
	return a.Entry.Born >= f.BornAfter() && (a.Source != Local || !f.skipsLocal) && !a.Entry.Tags().Outdated()
}

// offersCopy reports whether a caller with the given demand may take the copy and leave.
func (f *Flight[K, V]) offersCopy(d Demand) bool {
	if f.staleAllowedUntil == 0 {
		return false
	}
	now, a := clock.Now(), f.staleCopy()
	if a.Entry == nil || now >= f.staleAllowedUntil || !Suits(d, a) {
		return false
	}
	return !d.Patient || now < a.Entry.Fresh && !f.tier().Unverified(a.Entry)
}

// Patient reports whether any caller has been.
func (f *Flight[K, V]) Patient() bool {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	return f.patient
}
