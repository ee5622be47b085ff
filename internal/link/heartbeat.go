package link

import (
	"cmp"
	_ "embed" // for the scripts
	"fmt"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pipe"
)

var (
	//go:embed beat.lua
	beatLua string
	//go:embed since.lua
	sinceLua string

	// Each script has one key, so that it runs while its slot migrates.
	beatScript  = pipe.NewScript(beatLua)
	sinceScript = pipe.NewScript(journal.Format1Lua + sinceLua)
)

// A beat is a heartbeat on one shard.
type beat struct {
	shard *pipe.Shard
	mark  *mark
	sent  clock.Instant
	echo  string

	own    probe
	hidden map[*mark]probe // of the other shards behind the same address
}

// A probe is the calls of a heartbeat under one hash tag.
type probe struct {
	sent                clock.Instant
	markCall, sinceCall *pipe.Call
}

// micros is an instant as a mark stores it: Lua is exact only up to 2^53.
func micros(t clock.Instant) int64 { return int64(t) / int64(time.Microsecond) }

// beat sends a heartbeat to each shard and reads the journals. It repairs what it finds,
// and brings the shards that answer back into use. It returns their beats, and the first failure.
func (l *Link) beat(shards []*pipe.Shard) (answered []beat, failure error) {
	sent := clock.Now()
	var beats []beat
	readings := make(map[*journal.Journal]journal.Reading)
	for shard, m := range l.marksOf(shards) {
		if !shard.Up() {
			if err := l.vet(shard, m.tag); err != nil {
				failure = cmp.Or(failure, fmt.Errorf("%s: %w", shard.Addr(), err))
				continue
			}
		}
		beats = append(beats, l.sendBeat(shard, m, sent, readings))
	}

	journalsRead, journalFailure := l.readJournals(readings, sent)
	var repaired []*pipe.Shard
	for _, b := range beats {
		found, err := l.sightingOf(b.own)
		if err != nil {
			b.shard.Trip(err)
			failure = cmp.Or(failure, fmt.Errorf("%s: %w", b.shard.Addr(), err))
			continue
		}
		answered = append(answered, b)
		if found.server.runID == "" && b.mark.acked == 0 {
			l.log.Warn("levee: redis does not give its run_id, so a restart from a snapshot may go unnoticed; allow this user INFO", "addr", b.shard.Addr())
		}
		if b.mark.tag == 0 {
			l.dataBegan = found.beganStamp
		}
		found.wentBack = l.takeWentBack(b.shard)
		if l.repair(b, b.mark, found) {
			repaired = append(repaired, b.shard)
		}
		failure = cmp.Or(failure, l.repairHidden(b))
	}
	l.noteServers()

	// A journal does not have the writes of a process of format 1.
	journalsWhole := journalsRead && !l.format1Since(l.provenAt) && sent.Sub(l.provenAt) < format1SignLasts
	if l.broke && !journalsWhole && len(answered) > 0 && l.provenAt != 0 {
		l.lose()
	}
	due := l.dueTopics()
	failure = cmp.Or(failure, journalFailure, l.syncGenerations(due, answered, journalsWhole), l.tagLog.sync(answered))
	for _, shard := range repaired {
		l.forgetKeyspace(shard)
		shard.Restore()
	}
	l.findFilters(due)
	return answered, failure
}

// sendBeat sends one pipeline to a shard, and adds the readings of its journals to those given.
func (l *Link) sendBeat(shard *pipe.Shard, m *mark, sent clock.Instant, readings map[*journal.Journal]journal.Reading) beat {
	// The journals come first. On a new Redis they are then no younger than levee's data,
	// which shows that they have every write.
	var calls []*pipe.Call
	for _, j := range l.journals.All() {
		if j.Shard() == shard {
			readings[j] = j.Read()
			calls = append(calls, readings[j].Call)
		}
	}

	// Writes need the right to publish on this channel, so a shard does not
	// come up without it. Everyone may hear the test, so it is made only then.
	var events string
	if !shard.Up() {
		events = l.names.Channel
	}
	probeOf := func(m *mark, echo, events string) probe {
		p := probe{
			sent:      sent,
			markCall:  beatScript.Call(l.names.Mark(m.tag), micros(m.acked), micros(sent), m.server.String(), l.names.Echo(), echo, events),
			sinceCall: sinceScript.Call(l.names.Since(m.tag), m.server.runID, l.names.Channel),
		}
		calls = append(calls, p.markCall, p.sinceCall)
		return p
	}
	b := beat{shard: shard, mark: m, sent: sent, echo: fmt.Sprint(m.tag, " ", sent), hidden: make(map[*mark]probe)}
	b.own = probeOf(m, b.echo, events)
	for _, hidden := range l.hidden {
		b.hidden[hidden] = probeOf(hidden, "", "")
	}
	shard.Probe(calls...)
	return b
}

// A sighting is what a heartbeat found on a shard.
type sighting struct {
	mark       clock.Instant
	server     server
	beganStamp clock.Stamp   // when levee first used its data set
	began      clock.Instant // it has nothing of levee's from before this; 0 if it may have
	wentBack   bool          // a journal on it has lost its latest entries
}

// sightingOf waits for the replies to a probe, and notes any sign of a process of format 1.
func (l *Link) sightingOf(p probe) (sighting, error) {
	reply, err := p.markCall.Reply(4)
	if err == nil && reply.Int(1) == 0 {
		err = errNoChannel
	}
	since, sinceErr := p.sinceCall.Reply(4)
	if err := cmp.Or(err, sinceErr); err != nil {
		return sighting{}, err
	}
	now, first, began := since.Int(0), since.Text(1), since.Int(2)
	found := sighting{
		mark:   clock.Instant(reply.Int(0)) * clock.Instant(time.Microsecond),
		server: server{reply.Text(2), reply.Text(3)}, beganStamp: clock.Stamp(began),
	}

	// If levee's data began on this very server, it holds nothing from before then. An older
	// mark shows that it only looks so, because the key that says when was evicted.
	if at := p.sent.Add(-time.Duration(max(now-began, 0)) * time.Microsecond); first != "" && first == found.server.runID && (found.mark == 0 || found.mark >= at) {
		found.began = at
	}
	if age := since.Int(3); age >= 0 {
		l.format1At = max(l.format1At, clock.Now().Add(-time.Duration(age)*time.Millisecond))
	}
	l.journals.SetFormat1(l.format1Since(p.sent))
	return found, nil
}

// These are as in the scripts.
const (
	// format1Lasts is how long a process of format 1 counts as present after a sign of it.
	format1Lasts = 10 * time.Second
	// format1SignLasts is how long Redis keeps that sign.
	format1SignLasts = 24 * time.Hour
)

// format1Since reports whether a process of format 1 may have been there at any time since t.
func (l *Link) format1Since(t clock.Instant) bool {
	return l.format1At != 0 && l.format1At.Add(format1Lasts) > t
}
