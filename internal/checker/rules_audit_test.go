package checker

import (
	"github.com/levee/levee"
	"github.com/levee/levee/internal/local"
)

// audit is a load that is compared with the first version of the row.
func (s *story) audit(process, start, end int) *load {
	l := s.load(process, start, end)
	l.audits = new(local.Entry[value])
	return l
}

func (s *story) alarm(process, at int) {
	s.alarms = append(s.alarms, alarm{s.at, instant(at) * ms, process})
}

var auditStories = []tale{
	{"an audit runs two loads", oneAudit, func(s *story) func() {
		s.load(1, 5, 50) // an ordinary load beside them breaks no rule
		s.audit(1, 10, 50)
		second := s.audit(1, 20, 50)
		s.barrier(60, 0)
		return func() { second.process = 2 }
	}},
	{"an alarm about a value that is right", noFalseAlarm, func(s *story) func() {
		l := s.audit(2, 10, 20)
		s.write(1, 5, 9000)
		s.alarm(2, 5020)
		return func() { l.saw[s.at.key] = 1 }
	}},
	{"an alarm in spite of a write within the grace", noFalseAlarm, func(s *story) func() {
		w := s.write(1, 5, 4000)
		s.audit(2, 10, 20)
		s.alarm(2, 5020)
		s.barrier(6000, 0)
		return func() { w.err = levee.ErrDeferred }
	}},
	{"an alarm after a deferred write has arrived", noFalseAlarm, func(s *story) func() {
		s.write(1, 5, 6).err = levee.ErrDeferred
		s.audit(2, 10, 20)
		s.barrier(4000, 0)
		s.alarm(2, 5020)
		return func() { s.barriers[1].span = millis(6000, 6001) }
	}},
	{"the value of an audit's load is served", realValue, func(s *story) func() {
		cached := s.load(1, 5, 6)
		s.write(2, 10, 100)
		s.audit(1, 20, 21)
		r := s.read(1, 30, cached, nil)
		r.value.Version = 1
		return func() { r.value.Version = 0 }
	}},
}
