package checker

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/levee/levee"
)

// clockSlack covers the drift between Redis's wall clock and the monotonic one.
const clockSlack = 5 * ms

// A delivery is one load's value for one key, in one process.
type delivery struct{ load, key, process int }

// judgeAnswers applies promises 3, 4, 5 and 7 to each value and not-found.
//
// No read may get what a load saw before a write that the read must see, even as a stale copy.
// It must see its own process's writes at once, and the others' after a barrier. A copy may
// miss one only if a journal was lost; it must then be marked stale, and last at most one TTL.
// A write that a snapshot has undone is excused until the next barrier.
func (v *verdict) judgeAnswers() {
	delivered := map[delivery]instant{} // when each was first returned
	for i := range v.reads {
		if r := &v.reads[i]; r.err == nil {
			d := delivery{r.value.Load, r.key, r.process}
			if first, ok := delivered[d]; !ok || r.end < first {
				delivered[d] = r.end
			}
		}
	}
	raced := v.racedVersions()
	for i := range v.reads {
		r := &v.reads[i]
		if r.err != nil && !errors.Is(r.err, levee.ErrNotFound) || r.fellBack() {
			continue
		}
		n, real := v.versionOf(r)
		if v.checks[realValue]++; !real {
			broken := realValue
			if r.err != nil && r.cache.filter {
				broken = noFalseMiss
			}
			v.violate(broken, "the database never held this answer", r.event())
			continue
		}
		v.judgeOptions(r)
		returnedBefore := r.start > delivered[delivery{r.value.Load, r.key, r.process}]
		if l := v.builder(r); l != nil {
			if v.judgeStaleInput(r, l, returnedBefore); l.input.fellBack() {
				continue // it shows no version
			}
			v.judgeFill(r, l)
		}
		v.countBinding(r, n, raced[r.cell][n])
		v.judgeVersion(r, n, returnedBefore)
		if r.err == nil {
			v.judgeAge(r, returnedBefore)
			cached := r.source == levee.FromLocal || r.source == levee.FromRedis
			v.countIf(soundRowCached, cached && r.value.Load != 0 && len(v.loads[r.value.Load-1].failedKeys) > 0)
		} else {
			v.judgeAgeOfNotFound(r)
		}
	}
}

// versionOf returns the version that r got. A not-found names none, so it is given
// the latest that it could be.
func (v *verdict) versionOf(r *read) (n int, real bool) {
	versions := v.versions[r.cell]
	versions = versions[:sort.Search(len(versions), func(i int) bool { return versions[i].committed > r.end })]
	if r.err != nil {
		for n = len(versions) - 1; n >= 0 && versions[n].exists; {
			n--
		}
		return n, n >= 0
	}
	n = r.value.Version
	real = r.value.Cache == r.cache.name && r.value.Key == r.key && n < len(versions) && versions[n].exists
	if !real || r.value.Load == 0 {
		return n, real
	}
	// An audit's value bears the name of an earlier load, so this also finds one that was cached.
	l := v.loads[r.value.Load-1]
	return n, l.saw[r.key] == n && !l.failedFor(r.key)
}

// racedVersions marks the versions whose write came while a load held an earlier one.
func (v *verdict) racedVersions() map[cell]map[int]bool {
	raced := map[cell]map[int]bool{}
	for at, loads := range v.loadsOf {
		raced[at] = map[int]bool{}
		for _, l := range loads {
			versions := v.versions[at]
			for n := l.saw[at.key] + 1; n < len(versions) && versions[n].write.start < l.end; n++ {
				raced[at][n] = true
			}
		}
	}
	return raced
}

// binding returns the rule by which r must see w, or "" if it need not.
func (v *verdict) binding(w *write, r *read) rule {
	if w.end >= r.start {
		return ""
	}
	settled := v.settled(w.end)
	if w.process == r.process {
		if v.mayBeUndone(w, r) {
			return ""
		}
		return ownWrite
	}
	if r.skipsLocal() && v.inRedisFor(w, r) {
		return skippedLocal
	}
	if r.start <= settled {
		return ""
	}
	if v.born[r.process] > settled || v.unbroken(r.process, w.span) || !v.journalMayLack(w) {
		return heardWrite
	}
	if r.mayBeStale() && v.mayServeUnverified(r) {
		return ""
	}
	return missedWrite
}

// inRedisFor reports whether Redis had w throughout r.
func (v *verdict) inRedisFor(w *write, r *read) bool {
	return w.err == nil && w.end < r.start && !v.mayBeUndone(w, r)
}

// mayBeUndone reports whether r may have come between a snapshot that lacks w, and the repeat of w.
func (v *verdict) mayBeUndone(w *write, r *read) bool {
	return r.start <= v.settled(w.end) && v.during(func(f fault) bool { return v.undoes(f, w) && f.start <= r.end }, snapshotRestart)
}

// undoes reports whether the snapshot that f restored may lack w. It was taken
// after the barrier before f.
func (v *verdict) undoes(f fault, w *write) bool {
	return w.start <= f.end && v.settled(w.end) > f.start
}

// unbroken reports whether the process kept one link from before s until s had settled.
func (v *verdict) unbroken(process int, s span) bool {
	first, last := v.barrierBefore(s.start), v.barrierAfter(s.end)
	if first < 0 || last == len(v.barriers) {
		return false
	}
	before, alive := v.barriers[first].relinks[process]
	after, still := v.barriers[last].relinks[process]
	return alive && still && before == after
}

// journalMayLack reports whether a journal was lost between the barriers around w. If none
// was, a process that missed w has read it there, however its link broke.
func (v *verdict) journalMayLack(w *write) bool {
	around := span{0, v.settled(w.end)}
	if before := v.barrierBefore(w.start); before >= 0 {
		around.start = v.barriers[before].start
	}
	return v.during(around.overlapsFault, emptyRestart, snapshotRestart, evictedJournal, evictedUnreadJournal, evictedUnreadTags)
}

// mayServeUnverified reports whether r's process may have relinked within a TTL of r.
// A copy that slides or is pinned lasts longer, and so does one that a loader has read.
func (v *verdict) mayServeUnverified(r *read) bool {
	if l := v.builder(r); l != nil && l.input.mayBeStale() && v.mayServeUnverified(l.input) {
		return true
	}
	return v.isPinned(r) || !v.unbroken(r.process, span{r.start - r.cache.freshFor() - clockSlack, r.end})
}

// countBinding counts a read of version n as a check if any earlier one would have been a violation.
func (v *verdict) countBinding(r *read, n int, raced bool) {
	version := v.versions[r.cell][n]
	if version.write == nil {
		return
	}
	if by := v.binding(version.write, r); by != "" {
		v.checks[by]++
		v.countIf(staleFill, raced)
		v.countLag(r, n)
		v.countTag(r, n, raced)
		v.countIf(outerWrite, version.write.inner != nil)
		v.countIf(unheardSkip, by == skippedLocal && r.start <= v.settled(version.write.end))
		v.countIf(noFalseMiss, r.cache.filter && version.exists)
		v.countIf(deferredWrite, version.write.err != nil)
		v.countIf(droppedWrite, by != ownWrite && v.during(func(f fault) bool {
			return (f.process == 0 || f.process == r.process) && version.write.within(f.span)
		}, droppedMessages, longDrop))
		v.countIf(caughtUpWrite, by != ownWrite && v.cutOff(&call{span: version.write.span, process: r.process}))
		v.countIf(undoneWrite, v.during(func(f fault) bool { return f.end < r.start && v.undoes(f, version.write) }, snapshotRestart))
	}
}

// countTag counts the hard cases of a binding write that named only a tag.
func (v *verdict) countTag(r *read, n int, raced bool) {
	if versions := v.versions[r.cell]; versions[n].write.tag != "" {
		v.checks[tagWrite]++
		v.countIf(racedTag, raced)
		v.countIf(inheritedTag, r.cache.builtOn != nil)
		v.countIf(notFoundTag, !versions[n-1].exists)
		v.countIf(deferredTag, versions[n].write.err != nil)
	}
}

// judgeVersion looks for a write after version n that r had to see.
func (v *verdict) judgeVersion(r *read, n int, returnedBefore bool) {
	versions := v.versions[r.cell]
	for later := n + 1; later < len(versions) && versions[later].committed < r.start; later++ {
		w := versions[later].write
		by := v.binding(w, r)
		if by == "" || !v.reaches(w, r.cell, n) || v.mayBeOutOfOrder(w, r) {
			continue
		}
		why := fmt.Sprintf("the read had to see version %d, by the rule %q", later, by)
		events := []event{r.event(), {w.start, fmt.Sprintf("%v, for version %d", w, later)}}
		if by == heardWrite || by == missedWrite {
			b := v.barriers[v.barrierAfter(w.end)]
			events = append(events, event{b.start, fmt.Sprintf("%v barrier", b.span)})
		}
		if w.inner != nil {
			events = append(events, w.inner.event())
		}
		switch {
		case r.err != nil && r.cache.filter:
			by = noFalseMiss
		case r.err == nil && r.value.Load != 0:
			l := v.loads[r.value.Load-1]
			if events = append(events, l.event()); l.input != nil {
				events = append(events, l.input.event())
			}
			if v.lagged(l, r.cell, later) {
				if v.mayLag(r, l, w, returnedBefore) {
					continue
				}
				by = lagEnds
			} else if l.end > w.start {
				by = staleFill
			}
		case versions[n].write != nil:
			events = append(events, event{versions[n].write.start, fmt.Sprintf("%v, for version %d", versions[n].write, n)})
		}
		v.violate(by, why, events...)
		return
	}
}

// judgeAge applies promise 5 to a value. Age runs from the latest time at which it
// can have been born to the start of the read, so a slow machine adds nothing.
// A caller who waited for the load is excused, though not from its MaxAge.
func (v *verdict) judgeAge(r *read, returnedBefore bool) {
	if r.value.Load != 0 && mayHaveWaited(r, v.loads[r.value.Load-1], returnedBefore) {
		return
	}
	born := v.birth(r)
	by, limit := boundedAge, r.cache.freshFor()
	if own := r.cache.ttlIn(r.process); own < r.cache.ttl {
		by, limit = ownTTL, own
	}
	if r.mayBeStale() {
		if v.isPinned(r) {
			return
		}
		limit += r.cache.staleWindow()
	}
	v.checks[by]++
	v.countIf(staleAge, r.stale)
	if age := r.start - born.at; age > limit+clockSlack {
		v.violate(by, fmt.Sprintf("the value is %v old, and may be %v", age, limit), born, r.event())
	}
}

// judgeAgeOfNotFound wants a recent load behind a cached not-found. A filter's refusal has none.
func (v *verdict) judgeAgeOfNotFound(r *read) {
	if r.cache.filter || r.source != levee.FromLocal && r.source != levee.FromRedis {
		return
	}
	loads := v.loadsOf[r.cell]
	recent := loads[sort.Search(len(loads), func(i int) bool { return loads[i].start >= r.start-r.cache.ttl-clockSlack }):]
	v.checks[boundedAge]++
	if !slices.ContainsFunc(recent, func(l *load) bool { return l.start < r.end && !v.versions[r.cell][l.saw[r.key]].exists }) {
		v.violate(boundedAge, fmt.Sprintf("no load has found the key absent within %v", r.cache.ttl), r.event())
	}
}
