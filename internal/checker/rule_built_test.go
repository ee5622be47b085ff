package checker

import (
	"fmt"

	"github.com/levee/levee"
)

// builder returns the load that built r's value from another cache's, or nil.
func (h *history) builder(r *read) *load {
	if r.err != nil || r.value.Load == 0 || h.loads[r.value.Load-1].input == nil {
		return nil
	}
	return h.loads[r.value.Load-1]
}

// judgeStaleInput lets a value that was built on a stale copy or a Fallback go only to the
// callers who waited for its load, and only marked stale.
func (v *verdict) judgeStaleInput(r *read, l *load, returnedBefore bool) {
	if !l.input.stale && !l.input.fellBack() {
		return
	}
	v.checks[staleInput]++
	v.countIf(fallbackInput, l.input.fellBack())
	switch {
	case !r.mayBeStale():
		v.violate(staleInput, "the value is not marked stale", l.input.event(), l.event(), r.event())
	case !mayHaveWaited(r, l, returnedBefore):
		v.violate(staleInput, "the value has been kept", l.input.event(), l.event(), r.event())
	}
}

// judgeFill applies to a built value that has come through Redis. Its loader must have seen
// each write that Redis had acknowledged, whether or not its process had been told.
// Runs seldom meet a loader that has its lease but cannot catch up, so that case is not covered.
func (v *verdict) judgeFill(r *read, l *load) {
	if r.source != levee.FromRedis && r.process == l.process {
		return
	}
	input, n := l.input, r.value.Version
	versions := v.versions[input.cell]
	if w := versions[n].write; w != nil && v.inRedisFor(w, input) {
		v.checks[currentInput]++
		v.countIf(unheardInput, v.binding(w, input) == "")
	}
	for later := n + 1; later < len(versions) && versions[later].committed < input.start; later++ {
		if w := versions[later].write; v.inRedisFor(w, input) && v.reaches(w, input.cell, n) {
			v.violate(currentInput, fmt.Sprintf("the loader had to see version %d", later), w.event(), input.event(), l.event(), r.event())
			return
		}
	}
}

// mayBeOutOfOrder reports whether r's value may have been built after the outer write w, and
// before the inner one arrived. Promise 3 allows that if the inner was deferred or repeated.
func (v *verdict) mayBeOutOfOrder(w *write, r *read) bool {
	l := v.builder(r)
	return l != nil && w.inner != nil && l.entered > w.start && v.binding(w.inner, l.input) == "" &&
		(w.inner.err != nil || v.mayBeUndone(w.inner, l.input))
}
