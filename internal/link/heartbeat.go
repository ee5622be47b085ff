package link

import (
	"cmp"
	_ "embed" // for the script
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
)

//go:embed beat.lua
var beatLua string

var beatScript = pipe.NewScript(beatLua)

// A mark is how far one shard is known to have this process's writes.
//
// Each heartbeat stores its own time of sending on the shard. Whatever server
// answers for that key later, after a restart or a failover, has every write
// that was acknowledged before the mark that it holds, and perhaps none after.
type mark struct {
	tag   int           // the hash tag that puts the key on the shard
	acked clock.Instant // the last mark that the shard took
	heard clock.Instant // the last one whose echo also arrived

	// serverMayHaveChanged is set when the subscription is lost, until the next heartbeat.
	serverMayHaveChanged bool

	server   string        // that took acked
	replaced clock.Instant // when that was first seen in place of another
}

// A beat is a heartbeat that a shard has answered.
type beat struct {
	shard *pipe.Shard
	mark  *mark
	sent  clock.Instant
	echo  string
}

// micros is an instant as a mark stores it: Lua is exact only up to 2^53.
func micros(t clock.Instant) int64 { return int64(t) / int64(time.Microsecond) }

// beat sends a heartbeat to each shard, and brings those that answer back into
// use. It returns their beats, and the first failure of the others.
func (l *Link) beat(shards []*pipe.Shard) (answered []beat, failure error) {
	sent := clock.Now()
	var beats []beat
	var calls []*pipe.Call
	for shard, m := range l.marksOf(shards) {
		b := beat{shard: shard, mark: m, sent: sent, echo: fmt.Sprint(m.tag, " ", sent)}
		// Writes need the right to publish on this channel, so a shard does not
		// come up without it. Everyone may hear the test, so it is made only then.
		var events string
		if !shard.Up() {
			if err := l.vet(shard, m.tag); err != nil {
				failure = cmp.Or(failure, fmt.Errorf("%s: %w", shard.Addr(), err))
				continue
			}
			events = l.names.Channel
		}
		call := beatScript.CallKeys([]string{l.names.Mark(m.tag), l.names.Since(m.tag)},
			micros(m.acked), micros(sent), m.server, l.names.Echo(), b.echo, events)
		shard.Probe(call)
		beats, calls = append(beats, b), append(calls, call)
	}

	var repaired []*pipe.Shard
	for i, b := range beats {
		reply, err := calls[i].Reply(4)
		if err == nil && reply.Int(1) == 0 {
			err = errNoChannel
		}
		if err != nil {
			b.shard.Trip(err)
			failure = cmp.Or(failure, fmt.Errorf("%s: %w", b.shard.Addr(), err))
			continue
		}
		answered = append(answered, b)
		if l.repair(b, sightingOf(reply, sent)) {
			repaired = append(repaired, b.shard)
		}
	}

	failure = cmp.Or(failure, l.syncGenerations(answered))
	for _, shard := range repaired {
		shard.SetMerging(false)
		l.keyspaceTested = false
		shard.Restore()
	}
	return answered, failure
}

// A sighting is what a heartbeat found on a shard.
type sighting struct {
	mark   clock.Instant
	server string        // its run_id; "" if the user may not ask
	began  clock.Instant // it has nothing of levee's from before this; 0 if it may have
}

func sightingOf(reply pipe.Reply, sent clock.Instant) sighting {
	w := sighting{mark: clock.Instant(reply.Int(0)) * clock.Instant(time.Microsecond), server: reply.Text(2)}
	if age := reply.Int(3); age >= 0 {
		w.began = sent.Add(-time.Duration(age) * time.Microsecond)
	}
	return w
}

// repair queues again the writes that the shard may have lost. It reports whether
// there was a break to repair.
func (l *Link) repair(b beat, w sighting) bool {
	m := b.mark
	if w.server == "" && m.acked == 0 {
		l.log.Warn("levee: redis does not give its run_id, so a restart from a snapshot may go unnoticed; allow this user INFO", "addr", b.shard.Addr())
	}
	lost, replaced := micros(w.mark) < micros(m.acked), m.acked != 0 && w.server != m.server
	if m.server = w.server; replaced {
		m.replaced = b.sent
	}
	broke := lost || replaced || m.serverMayHaveChanged || !b.shard.Up()

	// A break alone loses no write, and a needless repeat costs the fleet its copies.
	sameServer := w.server != "" && !lost && b.sent.Sub(m.replaced) > pending.RepeatMargin
	if broke && m.acked != 0 && !sameServer {
		// Only a heartbeat whose echo was heard shows that earlier writes are safe. Any
		// other may have gone to a new master while writes were still going to the old one.
		for _, t := range l.allTopics() {
			t.repeat(b.shard, min(w.mark, m.heard), w.began)
		}
	}
	l.mayHaveMissed = l.mayHaveMissed || broke
	m.serverMayHaveChanged, m.acked = false, b.sent
	if lost {
		m.acked = max(w.mark, 1)
	}
	return broke
}

// marksOf gives each shard the mark with the lowest tag that it owns. A master
// that takes over from another thereby takes over its mark.
func (l *Link) marksOf(shards []*pipe.Shard) map[*pipe.Shard]*mark {
	const tags = 1 << 17 // enough to reach each of the 16,384 slots
	marks := make(map[*pipe.Shard]*mark, len(shards))
	for tag := 0; tag < tags && len(marks) < len(shards); tag++ {
		if shard := l.pipe.Shard(l.names.Mark(tag)); shard != nil && marks[shard] == nil {
			if l.marks[tag] == nil {
				l.marks[tag] = &mark{tag: tag}
			}
			marks[shard] = l.marks[tag]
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
