package freshness

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A Lag knows until when a replica may lack the writes that this process has
// learned of. Keys share its slots, which bounds its memory and errs on the safe
// side: a load may be kept briefly that could have been kept long.
//
// A nil Lag is a cache without ReplicaLag, and its times are all long ago.
type Lag struct {
	lag  time.Duration
	seed maphash.Seed

	mu    sync.Mutex
	all   clock.Instant // when every key was last written
	slots [1 << 14]lagSlot
}

// A lagSlot knows one key's last write exactly, so that one write does not shorten
// the loads of the other keys that share the slot.
type lagSlot struct {
	hash          uint64
	written       clock.Instant // the key with that hash
	othersWritten clock.Instant // any other key
}

func newLag(lag time.Duration) *Lag {
	if lag == 0 {
		return nil
	}
	return &Lag{lag: lag, seed: maphash.MakeSeed()}
}

// lock returns the key's hash and its slot, with the lock held.
func (l *Lag) lock(id string) (uint64, *lagSlot) {
	hash := maphash.String(l.seed, id)
	l.mu.Lock()
	return hash, &l.slots[hash%uint64(len(l.slots))]
}

// NoteWrite takes a write of the key with the given text.
func (l *Lag) NoteWrite(id string, at clock.Instant) {
	if l == nil {
		return
	}
	hash, s := l.lock(id)
	defer l.mu.Unlock()
	if s.hash != hash {
		*s = lagSlot{hash: hash, othersWritten: max(s.written, s.othersWritten)}
	}
	s.written = max(s.written, at)
}

// NoteClear takes a write of every key.
func (l *Lag) NoteClear(at clock.Instant) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = max(l.all, at)
}

// End is until when a replica may lack any write that concerns a key. alsoWritten is
// the time of one that has not been noted.
func (l *Lag) End(id string, alsoWritten clock.Instant) clock.Instant {
	if l == nil {
		return 0
	}
	hash, s := l.lock(id)
	defer l.mu.Unlock()
	written := max(alsoWritten, l.all, s.othersWritten)
	if s.hash == hash {
		written = max(written, s.written)
	}
	return l.After(written)
}

// After is until when a replica may lack a write that was made at the given time.
// The Lag must not be nil.
func (l *Lag) After(written clock.Instant) clock.Instant { return written.Add(l.lag) }
