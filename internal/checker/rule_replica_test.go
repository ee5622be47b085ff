package checker

import (
	"slices"

	"github.com/levee/levee"
)

// lagged reports whether l began after version n of the cell was committed, and still missed it.
func (v *verdict) lagged(l *load, at cell, n int) bool {
	return at.cache.replica && l.saw[at.key] < n && v.versions[at][n].committed < l.start
}

// lagIsUp reports whether r began more than ReplicaLag after w had reached everyone,
// and after the end of l. A later write that came before l starts the lag again.
func (v *verdict) lagIsUp(w *write, l *load, r *read) bool {
	return r.start-replicaLag-clockSlack > max(v.settled(w.end), l.end)
}

// mayLag reports whether r may return the value of l, which the replica kept from seeing w.
func (v *verdict) mayLag(r *read, l *load, w *write, returnedBefore bool) bool {
	return !v.lagIsUp(w, l, r) || mayHaveWaited(r, l, returnedBefore)
}

// mayHaveWaited reports whether r may have been waiting for l, and so gets its value however
// old. If the process had already returned that value, r cannot have waited for it.
func mayHaveWaited(r *read, l *load, returnedBefore bool) bool {
	return l.process == r.process && !returnedBefore && (r.source == levee.FromOrigin || r.source == 0)
}

// countLag counts a read of version n as a check if a load had missed that version,
// and its value would now be a violation.
func (v *verdict) countLag(r *read, n int) {
	v.countIf(lagEnds, r.cache.replica && slices.ContainsFunc(v.loadsOf[r.cell], func(l *load) bool {
		return v.lagged(l, r.cell, n) && v.lagIsUp(v.versions[r.cell][n].write, l, r)
	}))
}
