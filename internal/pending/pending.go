// Package pending keeps track of one cache's writes that Redis lacks, and of those
// that it has acknowledged but may yet lose. It does no I/O.
package pending

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

const (
	// MaxDeferred is how many keys may wait for a Redis that is down. One more turns
	// them all into an invalidation of the whole cache.
	MaxDeferred = 1 << 16
	// MaxBacklog takes the place of MaxDeferred while Redis is up. Keys then wait only
	// because a large call ran out of time, and they are on their way.
	MaxBacklog = 1 << 20
	// MaxRemembered is how many acknowledged writes can be repeated.
	MaxRemembered = 1 << 15
	// RepeatMargin is repeated beyond what is known to be lost. Around a failover, two
	// connections of one process can be on different servers for a moment.
	RepeatMargin = 2 * time.Second
)

// Writes holds the writes of one cache. An id is the text of a cache key.
//
// Each deferred write has a sequence number, under which it is sent. So a key that is
// deferred again while it is being sent stays deferred.
type Writes struct {
	size atomic.Int64 // of waiting, plus one for all; spares reads the lock

	mu      sync.Mutex
	seq     uint64
	waiting map[string]uint64 // the number of each key's last deferred write
	all     uint64            // the same for the whole cache; 0 if there is none

	history   []acknowledged // a ring, once it is full
	next      int
	forgotten clock.Instant // when the latest write that left the ring was acknowledged
	repairs   uint64        // calls of Repeat
}

type acknowledged struct {
	id string
	at clock.Instant
}

// A Write is one deferred write of a key.
type Write struct {
	ID  string
	seq uint64
}

// Len counts the deferred writes. One of the whole cache counts once.
func (w *Writes) Len() int { return int(w.size.Load()) }

// unlock publishes the size.
func (w *Writes) unlock() {
	if len(w.waiting) == 0 {
		w.waiting = nil // a map keeps the memory of its largest size
	}
	w.size.Store(int64(len(w.waiting)) + int64(min(w.all, 1)))
	w.mu.Unlock()
}

// Has reports whether a write of the key is deferred.
func (w *Writes) Has(id string) bool {
	if w.Len() == 0 {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.all != 0 || w.waiting[id] != 0
}

// Defer adds a write of each key. Past limit keys, it defers one of the whole cache instead.
func (w *Writes) Defer(limit int, ids ...string) {
	w.mu.Lock()
	defer w.unlock()
	w.deferKeys(limit, ids...)
}

func (w *Writes) deferKeys(limit int, ids ...string) {
	if len(ids) > limit {
		w.deferAll()
		return
	}
	for i, id := range ids {
		if len(w.waiting) >= limit && w.waiting[id] == 0 {
			w.deferAll() // which covers the rest of ids too
			return
		}
		if w.waiting == nil {
			w.waiting = make(map[string]uint64, len(ids)-i)
		}
		w.seq++
		w.waiting[id] = w.seq
	}
}

// DeferAll adds a write of the whole cache.
func (w *Writes) DeferAll() {
	w.mu.Lock()
	defer w.unlock()
	w.deferAll()
}

func (w *Writes) deferAll() {
	w.seq++
	w.all, w.waiting = w.seq, nil
	// It covers every earlier write, and is itself put back if Redis loses it.
	w.history, w.next, w.forgotten = nil, 0, 0
}

// ToSend returns the number of the deferred write of the whole cache, or 0, and up to
// limit deferred writes of keys that pass.
func (w *Writes) ToSend(limit int, pass func(id string) bool) (all uint64, writes []Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, seq := range w.waiting {
		if len(writes) == limit {
			break
		}
		if pass(id) {
			writes = append(writes, Write{id, seq})
		}
	}
	return w.all, writes
}

// Sent takes a write from ToSend that Redis has acknowledged.
func (w *Writes) Sent(write Write) {
	w.mu.Lock()
	defer w.unlock()
	if w.waiting[write.ID] == write.seq {
		delete(w.waiting, write.ID)
	}
}

// SentAll is Sent for the write of the whole cache.
func (w *Writes) SentAll(all uint64) {
	w.mu.Lock()
	defer w.unlock()
	if w.all == all {
		w.all = 0
	}
}

// Repairs counts the calls of Repeat. It is read before a write is sent, for Remember.
func (w *Writes) Repairs() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.repairs
}

// Remember notes an acknowledged write, so that Repeat can find it. If Repeat has been
// called since the write was sent, it has missed this one, which is deferred instead.
func (w *Writes) Remember(id string, repairsWhenSent uint64) {
	w.mu.Lock()
	defer w.unlock()
	switch write := (acknowledged{id, clock.Now()}); {
	case w.repairs != repairsWhenSent:
		w.deferKeys(MaxDeferred, id)
	case len(w.history) < MaxRemembered:
		w.history = append(w.history, write)
	default:
		w.forgotten = w.history[w.next].at
		w.history[w.next] = write
		w.next = (w.next + 1) % MaxRemembered
	}
}

// Repeat defers again the writes since a time, and returns their keys.
// If some have been forgotten, it defers a write of the whole cache and reports false.
func (w *Writes) Repeat(since clock.Instant) (ids []string, complete bool) {
	w.mu.Lock()
	defer w.unlock()
	w.repairs++
	since = since.Add(-RepeatMargin)
	if w.forgotten != 0 && w.forgotten >= since {
		w.deferAll()
		return nil, false
	}
	for _, write := range w.history {
		if write.at >= since {
			ids = append(ids, write.id)
		}
	}
	w.deferKeys(MaxDeferred, ids...)
	return ids, true
}
