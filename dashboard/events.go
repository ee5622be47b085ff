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
	redisDown   eventKind = "redis_down"
	linkLost    eventKind = "link_lost"
	breakerOpen eventKind = "breaker_open"
)

// An event is a stretch of time in which something was wrong.
type event struct {
	Kind   eventKind `json:"kind"`
	Origin string    `json:"origin,omitempty"`
	span
	Ongoing bool `json:"ongoing"`
}

// An eventLog holds the latest events, in the order in which they began.
type eventLog []event

// note records whether a kind of trouble is there now.
func (l *eventLog) note(now instant, kind eventKind, origin string, wrong bool) {
	for i, e := range slices.Backward(*l) {
		if e.Kind != kind || e.Origin != origin {
			continue
		}
		if e.Ongoing || wrong && now-e.To <= rejoinWithin {
			(*l)[i].To, (*l)[i].Ongoing = now, wrong
			return
		}
		break
	}
	if !wrong {
		return
	}
	// An ongoing event is never dropped. There is at most one for each thing watched.
	if len(*l) >= maxEvents {
		if i := slices.IndexFunc(*l, func(e event) bool { return !e.Ongoing }); i >= 0 {
			*l = slices.Delete(*l, i, i+1)
		}
	}
	*l = append(*l, event{Kind: kind, Origin: origin, span: span{now, now}, Ongoing: true})
}
