package checker

// An allowance excuses a known limit of levee, which docs/checker.md states. Each is
// as narrow as the history can make it, and has a story in rules_test.go.
type allowance string

const (
	abandonedNestedLoad allowance = "abandoned nested load"
)

// allowed holds the allowances in force. Take a line out once levee no longer needs it.
var allowed = map[allowance]bool{
	abandonedNestedLoad: true,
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
