package journal

import (
	"strconv"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
)

// These stand for the number of the entry after which a read begins.
const (
	atEnd   = -1
	fromAge = -2 // the read begins with the first entry that is younger than the age given
)

// buckets is how many times of the last Confirm a journal keeps.
// Caches share them, so that its head stays small.
const (
	buckets  = 16
	noBucket = ""
)

func bucketOf(cache string) string { return strconv.FormatUint(xxh3.HashString(cache)%buckets, 10) }

func (j *Journal) at() cursor {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.cursor
}

func (j *Journal) readCall(after int64, age time.Duration, bucket string) *pipe.Call {
	return readScript.Call(j.key, j.names.Channel, j.header, after, age.Microseconds(), bucket, j.at().began)
}

// A page is the reply to a read.
type page struct {
	anchor    clock.Anchor // errs late, as the time of a write should
	began     int64
	successor bool // a process has known another journal in its place
	end       position
	text      string
	entries   []numbered
}

func pageOf(call *pipe.Call) (page, error) {
	reply, err := call.Reply(6)
	return page{
		anchor: clock.Anchor{Local: clock.Now(), Redis: clock.Stamp(reply.Int(0))},
		began:  reply.Int(1), successor: reply.Int(5) == 1,
		end: position{reply.Int(2), reply.Int(3)}, text: reply.Text(4), entries: parseEntries(reply.Text(4)),
	}, err
}

// continues reports whether the page goes on exactly where p is.
func (g page) continues(p position) bool {
	if len(g.entries) == 0 {
		return g.end == p
	}
	return g.entries[0].follows(p)
}

// last is where the page ends.
func (g page) last() position {
	if len(g.entries) == 0 {
		return g.end
	}
	return g.entries[len(g.entries)-1].position
}

// A Reading is a request for the entries that this process has not had.
type Reading struct {
	// Call is for the caller to send.
	Call    *pipe.Call
	journal *Journal
	from    cursor
}

// Read returns a Reading. The first one only finds the journal's end.
func (j *Journal) Read() Reading { return j.read(noBucket) }

func (j *Journal) read(bucket string) Reading {
	from := j.at()
	after := from.number
	if from.began == 0 {
		after = atEnd
	}
	return Reading{Call: j.readCall(after, 0, bucket), journal: j, from: from}
}

// Finish waits for the reply and applies it. If that is not all that the journal had
// then, it reads the rest, also from a shard that is down to everyone else.
func (r Reading) Finish() error {
	j := r.journal
	g, err := r.apply()
	for end := g.end.number; err == nil && g.last().number < min(end, g.end.number); {
		r = j.Read()
		j.probe(r.Call)
		g, err = r.apply()
	}
	return err
}

func (j *Journal) probe(call *pipe.Call) {
	if shard := j.Shard(); shard != nil {
		shard.Probe(call)
	} else {
		j.pipe.Send(call) // which fails it
	}
}

// apply waits for the reply, and tells the follower of its entries or of their loss.
func (r Reading) apply() (page, error) {
	g, err := pageOf(r.Call)
	if err != nil {
		return g, err
	}
	j := r.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case g.began == r.from.began && g.successor == r.from.successor && g.continues(r.from.position):
		if g.last().number > j.cursor.number {
			j.memory.add(g.text)
		}
		j.take(g.entries)
		return g, nil
	case j.cursor.jumps != r.from.jumps: // another read has come first
	default:
		j.cursor = cursor{position: g.end, began: g.began, successor: g.successor, jumps: r.from.jumps + 1}
		if r.from.began == 0 {
			j.follower.Opened()
			break
		}
		// A page that goes on where we were has only revealed the loss of an earlier journal.
		trimmed := len(g.entries) == 0 && g.end.number > r.from.number
		j.follower.Lost(j, g.began < r.from.began || g.began == r.from.began && !trimmed && !g.continues(r.from.position))
	}
	g.entries = nil
	return g, nil
}

// Confirm asks for every entry up to now, on behalf of a cache. The function that it
// returns waits, and reports whether the follower has been told of them all or of their loss.
//
// A journal whose shard is down is left out, as writers repeat what they last put there.
func (s *Set) Confirm(cache string) (wait func() bool) {
	confirmed := s.readAll(bucketOf(cache))
	return func() bool { return confirmed(nil) }
}

// CatchUp is Confirm for a caller who can stop waiting. It also reports whether a process of
// format 1 may be there, as no journal has its writes.
func (s *Set) CatchUp() (wait func(cancel <-chan struct{}) (confirmed, format1 bool)) {
	sign := s.pipe.Do(format1Script.Call(s.names.Since(s.Main().tag), s.names.Channel).Urgent())
	confirmed := s.readAll(noBucket)
	return func(cancel <-chan struct{}) (bool, bool) {
		if !confirmed(cancel) || !sign.Wait(cancel) {
			return false, false
		}
		reply, err := sign.Reply(1) // if its shard is down, the heartbeats have looked on the others
		return true, err == nil && reply.Int(0) == 1 || s.format1.Load()
	}
}

func (s *Set) readAll(bucket string) (wait func(cancel <-chan struct{}) bool) {
	var readings []Reading
	for _, j := range s.journals {
		if j.Up() {
			r := j.read(bucket)
			s.pipe.Send(r.Call.Urgent())
			readings = append(readings, r)
		}
	}
	return func(cancel <-chan struct{}) bool {
		for _, r := range readings {
			if !r.Call.Wait(cancel) {
				return false
			}
			if g, err := r.apply(); err != nil || r.from.began == 0 || g.last() != g.end {
				return false
			}
		}
		return len(readings) > 0
	}
}

// madeTogether is how much younger than the main journal's shard a spare journal may be,
// and still be the first one. They are made by the same heartbeat, but on other clocks.
const madeTogether = 5 * time.Second

// Recall passes the entries of the last span of time to visit, each with when it was made.
// It returns the time up to which there may have been others, which is 0 if there were none.
// dataBegan is when levee first used this Redis, before which nobody has written, unless
// it was emptied.
func (j *Journal) Recall(span time.Duration, dataBegan clock.Stamp, visit func(Entry, clock.Instant)) (unknownUntil clock.Instant, _ error) {
	first, err := pageOf(j.pipe.Do(j.readCall(fromAge, span, noBucket).Urgent()))
	if err != nil {
		return 0, err
	}
	// The entry before the first is either too old to matter, or the last that is lost.
	before := first.end
	if len(first.entries) > 0 {
		before = position{first.entries[0].number - 1, first.entries[0].previous}
	}
	if j != j.Main() {
		dataBegan += clock.Stamp(madeTogether.Microseconds())
	}
	if before.number > 0 || first.successor || clock.Stamp(first.began) > dataBegan {
		unknownUntil = first.anchor.Instant(clock.Stamp(before.stamp))
	}

	for g := first; ; {
		for _, e := range g.entries {
			visit(e.Entry, g.anchor.Instant(clock.Stamp(e.stamp)))
		}
		at := g.last()
		if at.number >= first.end.number {
			return unknownUntil, nil
		}
		if g, err = pageOf(j.pipe.Do(j.readCall(at.number, 0, noBucket).Urgent())); err != nil {
			return 0, err
		}
		if len(g.entries) == 0 || !g.continues(at) {
			return clock.Now(), nil
		}
	}
}
