package checker

import (
	"slices"
	"time"
)

// An allowance excuses a known limit of levee, which docs/checker.md states. Each is
// as narrow as the history can make it, and has a story in rules_test.go.
type allowance string

const (
	abandonedNestedLoad allowance = "abandoned nested load"
	joinAfterLostLedger allowance = "join after an evicted ledger"
	lostGeneration      allowance = "evicted generation"
	lostLagNote         allowance = "evicted lag note"
)

// allowed holds the allowances in force. Take a line out once levee no longer needs it.
var allowed = map[allowance]bool{
	abandonedNestedLoad: true,
	joinAfterLostLedger: true,
	lostGeneration:      true,
	lostLagNote:         true,
}

// allows reports whether a is in force, and counts its use.
func (v *verdict) allows(a allowance) bool {
	if v.allowed[a] {
		v.excused[a]++
	}
	return v.allowed[a]
}

// isAbandoned reports whether a loader asked for a key of l, and by t had gone on
// without l's answer. Then l and that loader may both be running on one permit.
func (v *verdict) isAbandoned(l *load, t instant) bool {
	for key := range l.saw {
		for _, r := range v.nestedReads[cell{l.cache, key}] {
			if r.process == l.process && l.asked <= r.end && r.end < t {
				return true
			}
		}
	}
	return false
}

// ledgerRepair is how long the processes may take to enter themselves in a new ledger.
const ledgerRepair = 2 * time.Second

// joinedLostLedger reports whether the process started so soon after an eviction of the
// ledger that it could not see the others' shares, and t is before they had made room.
func (v *verdict) joinedLostLedger(process int, t instant) bool {
	born := v.born[process]
	return born < t && t < born+2*ledgerRepair &&
		v.during(func(f fault) bool { return f.start < born && born < f.end+ledgerRepair }, evictedLedger)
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
