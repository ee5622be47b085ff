package checker

import (
	"time"

	"github.com/levee/levee/internal/scratch"
)

// The links of a process are its proxies, one for each shard. The first leads to the
// shard that has the journal.
type links []*scratch.Proxy

func (l links) each(do func(*scratch.Proxy)) {
	for _, proxy := range l {
		do(proxy)
	}
}

func (l links) delay(d time.Duration) { l.each(func(proxy *scratch.Proxy) { proxy.Delay(d) }) }

// spoil begins a link fault that is to last so long, and returns what ends it.
func (r *run) spoil(kind faultKind, p *process, lasts time.Duration) (heal func()) {
	spoiled := p.links
	if kind == cutFromJournal {
		spoiled = spoiled[:1]
	}
	for _, proxy := range spoiled {
		switch kind {
		case cutLink, cutFromJournal:
			proxy.Cut()
		case frozenLink:
			proxy.Freeze()
		case lostReplies:
			proxy.DropReplies()
		case swallowed:
			proxy.SwallowSubscriptions()
		case lateMessages:
			proxy.DelaySubscriptions(lasts / 2)
		case droppedMessages:
			proxy.DropMessages()
		case heldMessages:
			proxy.HoldMessages()
		default:
			proxy.Delay(lasts / 10)
		}
	}
	return func() {
		for _, proxy := range spoiled {
			proxy.Heal()
			proxy.Delay(r.pace.roundTrip)
			proxy.DelaySubscriptions(0)
		}
	}
}

func (r *run) spoilLink(kind faultKind, p *process, lasts time.Duration) {
	outdate := r.plantCopies(p)
	defer r.spoil(kind, p, lasts)()
	start := r.now()
	outdate()
	r.provoke(p)
	r.hold(kind, p.id, start, lasts)
}

// dropForLong lets no process hear a message until a barrier has passed. No later message
// shows the gap, so only the heartbeat can close it.
func (r *run) dropForLong() {
	var outdates, heals []func()
	for _, p := range r.fleet {
		outdates = append(outdates, r.plantCopies(p))
	}
	for _, p := range r.fleet {
		heals = append(heals, r.spoil(droppedMessages, p, 0))
	}
	start := r.now()
	for _, outdate := range outdates {
		outdate()
	}
	r.deafBarrier()
	r.readSuspects()
	r.hold(longDrop, 0, start, 0)
	for _, heal := range heals {
		heal()
	}
}
