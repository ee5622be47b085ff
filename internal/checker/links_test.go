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
	heal := r.spoil(kind, p, lasts)
	defer heal()
	start := r.now()
	outdate()
	r.provoke(p)
	r.hold(kind, p.id, start, lasts)
	if kind == droppedMessages {
		r.showGap(p, heal)
	}
}

// showGap has p miss one last message, and hear the next at once. Any loader that reads another
// cache closes a gap by itself, so the earlier ones are gone by the time that a message shows them.
func (r *run) showGap(p *process, heal func()) {
	peer, at := r.peerOf(p), cell{setups[0], setups[0].keys/2 - 1 - p.place}
	r.answered(p, at, 100*ms)
	time.Sleep(10 * ms) // for the fill
	r.invalidate(peer, at.cache, at.key)
	time.Sleep(5 * ms) // for the message
	heal()
	r.invalidate(peer, at.cache, 0)
	r.suspect(p, at)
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
