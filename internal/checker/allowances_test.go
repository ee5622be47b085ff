package checker

import "slices"

// An allowance excuses a known limit of levee, which docs/checker.md states. Each is
// as narrow as the history can make it, and has a story in rules_test.go.
type allowance string

const (
	lostGeneration allowance = "evicted generation"
	lostLagNote    allowance = "evicted lag note"
)

// allowed holds the allowances in force. Take a line out once levee no longer needs it.
var allowed = map[allowance]bool{
	lostGeneration: true,
	lostLagNote:    true,
}

// allows reports whether a is in force, and counts its use.
func (v *verdict) allows(a allowance) bool {
	if v.allowed[a] {
		v.excused[a]++
	}
	return v.allowed[a]
}

// missedGeneration reports whether w is an InvalidateAll whose generation was evicted
// before it had settled, while a process that would put back an older one had lost its link.
func (v *verdict) missedGeneration(w *write, r *read) bool {
	return w.method == "InvalidateAll" && w.process != r.process && !v.unbroken(r.process, w.span) &&
		v.during(func(f fault) bool {
			return slices.Contains(f.evicted, generationKey(w.cache)) && w.start < f.end && f.start < v.settled(w.end)
		}, evictedGeneration)
}

// missedLagNote reports whether the key that held w's note of lag was evicted between w and l.
func (v *verdict) missedLagNote(w *write, l *load, at cell) bool {
	key := recordKey(at)
	if w.method == "InvalidateAll" {
		key = generationKey(at.cache)
	}
	return v.during(func(f fault) bool {
		return slices.Contains(f.evicted, key) && w.start < f.end && f.start < l.start
	}, evictionFaults...)
}
