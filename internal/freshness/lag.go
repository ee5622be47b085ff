package freshness

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A Lag knows until when a replica may lack the writes that this process has
// learned of. Keys share its slots, which bounds its memory and errs on the safe
// side: a load may be kept briefly that could have been kept long.
//
// A nil Lag is a cache without ReplicaLag, and its times are all long ago.
type Lag struct {
	lag   time.Duration
	seed  maphash.Seed
	all   atomic.Int64
	slots [1 << 14]atomic.Int64
}

func newLag(lag time.Duration) *Lag {
	if lag == 0 {
		return nil
	}
	return &Lag{lag: lag, seed: maphash.MakeSeed()}
}

func (l *Lag) slot(id string) *atomic.Int64 {
	return &l.slots[maphash.String(l.seed, id)%uint64(len(l.slots))]
}

// NoteWrite takes a write of the key with the given text.
func (l *Lag) NoteWrite(id string) {
	if l != nil {
		l.slot(id).Store(int64(clock.Now().Add(l.lag)))
	}
}

// NoteClear takes a write of every key.
func (l *Lag) NoteClear() {
	if l != nil {
		l.all.Store(int64(clock.Now().Add(l.lag)))
	}
}

// AfterWrite is until when a replica may lack the last write of the key.
func (l *Lag) AfterWrite(id string) clock.Instant {
	if l == nil {
		return 0
	}
	return clock.Instant(l.slot(id).Load())
}

// End is until when a replica may lack any write that concerns a key. afterWrite is
// that time for the key's own writes, and fleetClearedAt is when any process last
// invalidated the whole cache.
func (l *Lag) End(afterWrite, fleetClearedAt clock.Instant) clock.Instant {
	if l == nil {
		return 0
	}
	return max(afterWrite, clock.Instant(l.all.Load()), fleetClearedAt.Add(l.lag))
}
