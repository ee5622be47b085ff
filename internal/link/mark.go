package link

import (
	"cmp"
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
)

// A mark is how far one shard is known to have this process's writes.
//
// Each heartbeat stores its own time of sending on the shard. Whatever server
// answers for that key later, after a restart or a failover, has every write
// that was acknowledged before the mark that it holds, and perhaps none after.
// The later ones are sent again, and until then this process does not read their keys from Redis.
type mark struct {
	tag   int           // the hash tag that puts the key on the shard
	acked clock.Instant // the last mark that the shard took
	heard clock.Instant // the last one after which the subscription heard an echo

	// serverMayHaveChanged is set when the subscription is lost, until the next heartbeat.
	serverMayHaveChanged bool

	server   server        // that took acked
	replaced clock.Instant // when that was first seen in place of another
}

// A server is one term of one Redis process as a master. It is empty if the user may not ask.
type server struct{ runID, promotion string }

func (s server) String() string { return s.runID + s.promotion }

// repair queues again the writes that the mark's shard may have lost. It reports whether
// there was a break to repair.
func (l *Link) repair(b beat, m *mark, found sighting) bool {
	behind := micros(found.mark) < micros(m.acked)
	lost, replaced := behind || found.wentBack, m.acked != 0 && found.server != m.server
	if m.server = found.server; replaced {
		m.replaced = b.sent
	}
	if lost || replaced {
		l.logWentBack.Do(func() {
			l.log.Warn("levee: redis has been replaced or has lost data; recent writes are repeated", "addr", b.shard.Addr())
		})
	}
	broke := lost || replaced || m.serverMayHaveChanged || !b.shard.Up()

	// A break alone loses no write, and a needless repeat costs the fleet its copies.
	sameServer := found.server.runID != "" && !lost && b.sent.Sub(m.replaced) > pending.RepeatMargin
	if broke && m.acked != 0 && !sameServer {
		l.lose() // writes that were undone may never have been heard
		// Only a heartbeat whose echo was heard shows that earlier writes are safe. Any
		// other may have gone to a new master while writes were still going to the old one.
		since := min(found.mark, m.heard)
		for _, t := range l.allTopics() {
			// The shard holds no value from before levee's data began on it, so it has no need
			// of an earlier write. Only a load within ReplicaLag must still learn of one.
			t.repeat(max(since, found.began.Add(-time.Duration(t.lag.Load()))))
		}
		if lost || replaced {
			l.repeatHeard(b.shard, m.tag, max(since, found.began))
		}
	}
	if lost && !replaced { // a filter itself shows that it is another server's
		// What the shard has kept is from before the mark that it lacks.
		before := b.sent
		if behind {
			before = m.acked
		}
		for _, t := range l.allTopics() {
			if t.holdsFilter(b.shard) {
				t.each(func(l Listener) { l.FilterWentBack(before) })
			}
		}
	}

	l.broke = l.broke || broke
	m.serverMayHaveChanged, m.acked = false, b.sent
	if behind {
		m.acked = max(found.mark, 1)
	}
	return broke
}

// repairHidden is repair for the shards behind a beat's address. One that fails does not
// take the address down, as the others' keys still work.
func (l *Link) repairHidden(b beat) (failure error) {
	for m, p := range b.hidden {
		if found, err := l.sightingOf(p); err != nil {
			m.serverMayHaveChanged = true
			failure = cmp.Or(failure, fmt.Errorf("%s, the shard of %s: %w", b.shard.Addr(), l.names.Mark(m.tag), err))
		} else {
			found.began = 0 // its tag may have come into use long after the shard did
			l.repair(b, m, found)
		}
	}
	return failure
}

// noteHeard takes a beat whose echo has arrived.
func (b beat) noteHeard() {
	b.mark.heard = b.sent
	for m, p := range b.hidden {
		if p.markCall.Err() == nil {
			m.heard = b.sent
		}
	}
}

func (l *Link) markOf(tag int) *mark {
	if l.marks[tag] == nil {
		l.marks[tag] = &mark{tag: tag}
	}
	return l.marks[tag]
}

// marksOf gives each shard a mark whose tag it owns. A master that takes over from another
// thereby takes over its mark. When the tags no longer reach every shard, each gets its lowest.
func (l *Link) marksOf(shards []*pipe.Shard) map[*pipe.Shard]*mark {
	marks := make(map[*pipe.Shard]*mark, len(shards))
	give := func(tag int) bool {
		shard := l.pipe.Shard(l.names.Mark(tag))
		if shard == nil || marks[shard] != nil {
			return false
		}
		marks[shard] = l.markOf(tag)
		return true
	}
	for _, tag := range l.tags {
		give(tag)
	}
	if len(marks) == len(shards) && len(l.tags) == len(shards) && (l.tags[0] == 0 || l.pipe.Shard(l.names.Mark(0)) == nil) {
		return marks
	}

	const tags = 1 << 17 // enough to reach each of the 16,384 slots
	clear(marks)
	l.tags = l.tags[:0]
	for tag := 0; tag < tags && len(marks) < len(shards); tag++ {
		if give(tag) {
			l.tags = append(l.tags, tag)
		}
	}
	return marks
}

func (l *Link) removeMarks() {
	var calls []*pipe.Call
	for tag := range l.marks {
		calls = append(calls, pipe.Command(l.names.Mark(tag), "del", l.names.Mark(tag)))
	}
	l.pipe.Send(calls...)
	for _, call := range calls {
		call.Wait(nil) // a mark that stays expires
	}
}
