package link

import (
	"sync"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
)

const (
	// MaxDeferred is how many keys of one cache may wait for Redis. One more turns
	// them all into a raise of the generation.
	MaxDeferred = 1 << 16
	// MaxRemembered is how many acknowledged writes of one cache can be repeated.
	MaxRemembered = 1 << 15
)

// An outbox holds the writes that Redis lacks, and those that it may yet lose.
type outbox struct {
	size atomic.Int64 // of waiting, plus one for all; spares reads the lock

	mu      sync.Mutex
	seq     uint64
	waiting map[string]uint64 // the seq at which each key was last queued
	all     uint64            // the same for a raise of the generation; 0 if none

	history   []acked // a ring, once it is full
	next      int
	forgotten clock.Instant // when the latest write that left the ring was acknowledged
	repairs   uint64        // calls of requeue
}

type acked struct {
	id string
	at clock.Instant
}

// A queued write is sent under its seq, so that a key which is queued again
// meanwhile stays queued.
type queued struct {
	id  string
	seq uint64
}

func (o *outbox) len() int { return int(o.size.Load()) }

// unlock publishes the size.
func (o *outbox) unlock() {
	o.size.Store(int64(len(o.waiting)) + int64(min(o.all, 1)))
	o.mu.Unlock()
}

func (o *outbox) has(id string) bool {
	if o.len() == 0 {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.all != 0 || o.waiting[id] != 0
}

func (o *outbox) queue(id string) {
	o.mu.Lock()
	defer o.unlock()
	o.queueLocked(id)
}

func (o *outbox) queueLocked(id string) {
	if len(o.waiting) >= MaxDeferred && o.waiting[id] == 0 {
		o.queueAllLocked()
		return
	}
	if o.waiting == nil {
		o.waiting = make(map[string]uint64)
	}
	o.seq++
	o.waiting[id] = o.seq
}

func (o *outbox) queueAll() {
	o.mu.Lock()
	defer o.unlock()
	o.queueAllLocked()
}

func (o *outbox) queueAllLocked() {
	o.seq++
	o.all, o.waiting = o.seq, nil
	// The raise covers every earlier write, and is itself put back if Redis loses it.
	o.history, o.next, o.forgotten = nil, 0, 0
}

// snapshot returns the seq of a waiting raise, and the waiting keys that pass.
func (o *outbox) snapshot(pass func(id string) bool) (all uint64, keys []queued) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, seq := range o.waiting {
		if pass(id) {
			keys = append(keys, queued{id, seq})
		}
	}
	return o.all, keys
}

func (o *outbox) sent(q queued) {
	o.mu.Lock()
	defer o.unlock()
	if o.waiting[q.id] == q.seq {
		delete(o.waiting, q.id)
	}
}

func (o *outbox) sentAll(seq uint64) {
	o.mu.Lock()
	defer o.unlock()
	if o.all == seq {
		o.all = 0
	}
}

func (o *outbox) repairCount() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.repairs
}

// remember notes an acknowledged write, which was sent when repairCount was
// repairs. A repair since then has missed it, so it is queued here instead.
func (o *outbox) remember(id string, repairs uint64) {
	o.mu.Lock()
	defer o.unlock()
	switch write := (acked{id, clock.Now()}); {
	case o.repairs != repairs:
		o.queueLocked(id)
	case len(o.history) < MaxRemembered:
		o.history = append(o.history, write)
	default:
		o.forgotten = o.history[o.next].at
		o.history[o.next] = write
		o.next = (o.next + 1) % MaxRemembered
	}
}

// requeue queues the remembered writes since a time that pass, and returns them.
// If some have been forgotten it queues a raise instead, and complete is false.
func (o *outbox) requeue(since clock.Instant, pass func(id string) bool) (ids []string, complete bool) {
	o.mu.Lock()
	defer o.unlock()
	o.repairs++
	if o.forgotten > since {
		o.queueAllLocked()
		return nil, false
	}
	for _, write := range o.history {
		if write.at >= since.Add(-repeatMargin) && pass(write.id) {
			ids = append(ids, write.id)
		}
	}
	for _, id := range ids {
		o.queueLocked(id)
	}
	return ids, true
}
