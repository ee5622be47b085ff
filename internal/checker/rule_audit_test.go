package checker

import (
	"fmt"
	"slices"
	"time"
)

// auditGrace is how long after an audit's last load a write may still arrive without an alarm.
const auditGrace = 5 * time.Second

// judgeAudits wants each audit to run one load at a time, and a reason for each alarm.
func (v *verdict) judgeAudits() {
	type auditor struct {
		cache   *setup
		process int
	}
	last := map[auditor]*load{}
	for _, l := range v.loads {
		if l.audits == nil || l.deadline <= l.start {
			continue
		}
		v.checks[oneAudit]++
		by := auditor{l.cache, l.process}
		if before := last[by]; before != nil && before.inTime().end > l.start {
			v.violate(oneAudit, "the audit of one cache runs two loads at once", before.event(), l.event())
		}
		last[by] = l
	}

	for at, loads := range v.auditsOf {
		for _, l := range loads {
			v.countIf(noFalseAlarm, !l.failed)
			v.countIf(auditDiffered, !l.failed && len(v.between(at, l)) > 0)
		}
	}
	for _, a := range v.alarms {
		v.judgeAlarm(a)
	}
}

// judgeAlarm wants the audited value to be wrong, for want of a write that had not been delivered
// when the grace ended. Every commit has a write here, and no Set races a later commit.
func (v *verdict) judgeAlarm(a alarm) {
	events := []event{{a.at, fmt.Sprintf("%.4fs process %d: the audit reports %v", a.at.Seconds(), a.process, a.cell)}}
	for _, l := range slices.Backward(v.auditsOf[a.cell]) {
		if l.process != a.process || l.end > a.at {
			continue
		}
		events = append(events, l.event())
		for _, version := range v.between(a.cell, l) {
			if v.mayBeUndelivered(version.write, l.end+auditGrace) {
				return
			}
			events = append(events, version.write.event())
		}
		break
	}
	v.violate(noFalseAlarm, "the value was right, or its write arrived within the grace", events...)
}

// between returns the versions that separate what an audit's load saw from the entry that it was
// compared with. A not-found names no version, so it may be as old as the row.
func (v *verdict) between(at cell, l *load) []version {
	versions, cached, saw := v.versions[at], l.audits.Value.Version, l.saw[at.key]
	if l.audits.Absent && !versions[saw].exists {
		return nil
	}
	return versions[min(cached, saw)+1 : max(cached, saw)+1]
}

// mayBeUndelivered reports whether Redis may have lacked w at t. It may also have got the write
// of an outer cache before that of the inner, which promise 3 allows, and no later write corrects.
func (v *verdict) mayBeUndelivered(w *write, t instant) bool {
	sentAgain := func(w *write) bool {
		return w.err != nil || v.during(func(f fault) bool { return v.undoes(f, w) }, snapshotRestart)
	}
	return w.end > t || sentAgain(w) && v.settled(w.end) > t || w.inner != nil && sentAgain(w.inner)
}
