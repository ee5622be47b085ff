package remote

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/tags"
)

// A Record is one attempt's dealings with a key's record. One goroutine uses it at a time.
type Record struct {
	Key
	call       *pipe.Call // the latest; nil if Redis could not be asked
	generation int64      // the cache's, when that call was made
	// rejected is the header of the last value that was found. The attempt is still
	// going, so it could not use that value, and the lease script must not return it.
	rejected string
	lease    *lease // nil unless it holds or is asking for one
}

// Wait waits for the record's call to end, and reports false if cancel is closed first.
func (r *Record) Wait(cancel <-chan struct{}) bool { return r.call == nil || r.call.Wait(cancel) }

// TimeOnWire is the time from the sending of the record's call, which has ended, until
// now. It is 0 if the call has failed.
func (r *Record) TimeOnWire(now clock.Instant) time.Duration {
	if r.call == nil || r.call.Err() != nil {
		return 0
	}
	return now.Sub(r.call.Anchor().Local)
}

// ForgetRejected lets later calls return the last value again. It is for a value that
// was passed over because of a write to the key, which may have been another one.
func (r *Record) ForgetRejected() { r.rejected = "" }

// A ReadResult is what a call found in a record.
type ReadResult[V any] struct {
	// Answered is false if Redis was not asked, or failed. A damaged record is only a miss.
	Answered bool
	NoRecord bool            // Read found no value of any generation, and no lease
	Entry    *local.Entry[V] // nil if there is no value; it may be stale
	// PeerLeaseEnd is when another attempt's lease runs out, or 0 if there is none.
	PeerLeaseEnd clock.Instant
}

// mayAsk begins each call that reads. It must come after the flight's BeginRead or
// ReserveLoadSlot: a write that this check misses will then fence the flight.
func (t *Tier[V]) mayAsk(r *Record) (ok bool) {
	r.call, r.lease = nil, nil
	r.generation, ok = t.cfg.Topic.Readable(r.ID())
	return ok
}

// Read returns the call that reads a record. It is no script, as hits are most of
// what Redis does. ReadResult takes its reply.
func (t *Tier[V]) Read(r *Record) *pipe.Call {
	if t.mayAsk(r) {
		r.call = pipe.Fields(r.name, t.fields).Timed().Expecting(&t.valueSize).Witnessed(t.rejections)
	}
	return r.call
}

// ConfirmGeneration is for reads that must obey an InvalidateAll that this process has not heard
// of. It comes before they are sent, and the function that it returns before their results.
func (t *Tier[V]) ConfirmGeneration() (wait func(cancel <-chan struct{})) {
	return t.cfg.Topic.ConfirmGeneration()
}

// LatestResult is ReadResult by the generation that is known now.
func (t *Tier[V]) LatestResult(r *Record) ReadResult[V] {
	r.generation = t.cfg.Topic.Generation()
	return t.ReadResult(r)
}

// ReadResult waits for the reply to Read. What belongs to an earlier generation is left out.
func (t *Tier[V]) ReadResult(r *Record) ReadResult[V] {
	if r.call == nil {
		return ReadResult[V]{}
	}
	fields, err := r.call.Texts()
	if err != nil {
		damaged := redis.HasErrorPrefix(err, "WRONGTYPE")
		if damaged {
			t.noteUnreadable(errUnreadable)
		}
		return ReadResult[V]{Answered: damaged}
	}
	return ReadResult[V]{
		Answered: true, NoRecord: fields == [3]string{},
		Entry: t.entryOf(r, fields[0], fields[1]), PeerLeaseEnd: r.leaseEnd(fields[2]),
	}
}

func (t *Tier[V]) entryOf(r *Record, header, data string) *local.Entry[V] {
	if header == "" {
		return nil
	}
	r.rejected = header
	e, err := t.open(r, header, data)
	if err != nil {
		t.noteUnreadable(err)
	}
	return e
}

// open returns no entry and no error for a value that a write has outdated.
func (t *Tier[V]) open(r *Record, header, data string) (*local.Entry[V], error) {
	v, err := parse(header, data, r.call.Anchor())
	if err != nil {
		return nil, err
	}
	v, tagging, err := cutTags(v)
	if err != nil || v.Generation < r.generation {
		return nil, err
	}
	var set *tags.Set
	if v.Tagged {
		if set = t.cfg.Tags.Accept(tagging.Names, tagging.Stamp); set == nil {
			return nil, nil
		}
	}
	if t.cfg.Slides {
		v.Data = bytes.Clone(v.Data) // a codec may change its input, and Slide needs it again
	}
	return t.decode(v, set)
}

// leaseEnd returns 0 for a lease that is over, damaged or of an earlier generation.
func (r *Record) leaseEnd(field string) clock.Instant {
	if field == "" {
		return 0
	}
	words := strings.Fields(field)
	if len(words) != 3 {
		return 0
	}
	generation, _ := strconv.ParseInt(words[1], 10, 64)
	deadline, _ := strconv.ParseInt(words[2], 10, 64)
	anchor := r.call.Anchor()
	if generation < r.generation || clock.Stamp(deadline) <= anchor.Redis {
		return 0
	}
	return anchor.Instant(clock.Stamp(deadline))
}

// Slide gives later times to the value that Read has found, if it is still there.
// Nobody waits to hear whether it was: if a write came first, the record stays gone,
// and the write's message drops the local copy.
func (t *Tier[V]) Slide(r *Record, fresh, keep clock.Instant) {
	fields, _ := r.call.Texts() // ReadResult has shown that neither can fail
	v, _ := parse(fields[0], fields[1], r.call.Anchor())
	v.Fresh, v.Keep = fresh, keep
	t.Send(slideScript.Call(r.name, t.fields[0], fields[0], header(v, r.call.Anchor())).Witnessed(t.rejections))
}
