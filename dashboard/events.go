package dashboard

import "slices"

const (
	maxEvents = 50
	// rejoinWithin makes one event of a state that flaps, as a breaker does at each
	// probe, so that one outage cannot push all the others out of the log.
	rejoinWithin instant = 1000
)

type eventKind string

const (
	redisDown      eventKind = "redis_down"
	redisFull      eventKind = "redis_full"
	redisRejects   eventKind = "redis_rejects"
	linkLost       eventKind = "link_lost"
	originFailing  eventKind = "origin_failing"
	breakerOpen    eventKind = "breaker_open"
	followerBehind eventKind = "follower_behind"
	processLost    eventKind = "process_lost"
)

// An event is a stretch of time in which something was wrong.
type event struct {
	Kind     eventKind `json:"kind"`
	Origin   string    `json:"origin,omitempty"`
	Follower string    `json:"follower,omitempty"`
	span
	Ongoing bool `json:"ongoing"`
}

// An eventLog holds the latest events, in the order in which they were noticed.
type eventLog []event

// note records whether a kind of trouble is there now. what has its kind and its subject.
func (l *eventLog) note(now instant, what event, wrong bool) { l.noteSince(now, now, what, wrong) }

// noteSince is note for trouble that is noticed only some time after it began.
func (l *eventLog) noteSince(began, now instant, what event, wrong bool) {
	for i, e := range slices.Backward(*l) {
		if e.Kind != what.Kind || e.Origin != what.Origin || e.Follower != what.Follower {
			continue
		}
		if e.Ongoing || wrong && began-e.To <= rejoinWithin {
			(*l)[i].To, (*l)[i].Ongoing = now, wrong
			return
		}
		break
	}
	if !wrong {
		return
	}
	// An ongoing event is never dropped. There is at most one of each kind for each thing watched.
	if len(*l) >= maxEvents {
		if i := slices.IndexFunc(*l, func(e event) bool { return !e.Ongoing }); i >= 0 {
			*l = slices.Delete(*l, i, i+1)
		}
	}
	what.span, what.Ongoing = span{began, now}, true
	*l = append(*l, what)
}

// endOrphans ends the events of things that are no longer watched.
func (l eventLog) endOrphans(now instant, isOrphan func(event) bool) {
	for i, e := range l {
		if e.Ongoing && isOrphan(e) {
			l[i].To, l[i].Ongoing = now, false
		}
	}
}
