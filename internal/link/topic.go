package link

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/wire"
)

// A Listener is a cache that follows a topic. Its methods must not block.
// An id is the text of a cache key.
type Listener interface {
	// Written says that the key was written, here or elsewhere.
	Written(id string)
	// Cleared says that every key was.
	Cleared()
	// LeaseEnded says that a lease on the key has ended, and how: wire.Released, Failed or Withheld.
	LeaseEnded(id string, how wire.Kind)
	// Missed says that any key may have been written, unheard.
	Missed()
	// Relinked says that the link is back after a break. Unless Missed has come before,
	// every write has been passed on.
	Relinked()
	// WasWritten says when the key was last written. It is only for ReplicaLag.
	WasWritten(id string, at clock.Instant)
	// WasCleared is WasWritten for every key.
	WasCleared(at clock.Instant)
	// Added says that a written key has been added to the filter in Redis.
	Added(id string)
	// Built says that Redis may have a new filter.
	Built()
	// FilterWentBack says that the filter's shard has gone back to before the given time.
	FilterWentBack(before clock.Instant)
}

// deaf is a Listener that ignores everything.
type deaf struct{}

func (deaf) Written(string)                   {}
func (deaf) Cleared()                         {}
func (deaf) LeaseEnded(string, wire.Kind)     {}
func (deaf) Missed()                          {}
func (deaf) Relinked()                        {}
func (deaf) WasWritten(string, clock.Instant) {}
func (deaf) WasCleared(clock.Instant)         {}
func (deaf) Added(string)                     {}
func (deaf) Built()                           {}
func (deaf) FilterWentBack(clock.Instant)     {}

// A Topic is what the link knows of one cache name: its generation, and this
// process's writes to it. Caches of one Store that share a name share a topic.
type Topic struct {
	link    *Link
	names   wire.Cache
	pending pending.Writes

	listeners atomic.Pointer[[]Listener] // replaced under link.mu
	lag       atomic.Int64               // the longest ReplicaLag among them
	filtered  atomic.Bool                // the cache has a filter, here or elsewhere
	hasWriter atomic.Bool                // a writer with no listener may use it at any time
	lastCall  atomic.Uint64              // the place of the program's last write among the link's calls
	lastWrite atomic.Int64               // when it was begun

	// knownUnfiltered is set once Redis has said that the cache has no filter. Until then it may.
	knownUnfiltered atomic.Bool

	// Each listener with ReplicaLag wants to be told of earlier writes; see lag.go.
	recallsWanted, recallsMade atomic.Uint64

	adopting        sync.Mutex
	clearedUpTo     int64 // the listeners hold nothing from before this generation; adopting guards it
	firstGeneration int64 // the first that was known; adopting guards it too
	generation      atomic.Int64
	raisedAt        atomic.Int64  // when the fleet last raised it
	raisedStamp     atomic.Int64  // the same, on the server's clock
	lastRaise       atomic.Int64  // when this process last did
	lossesSeen      atomic.Uint64 // the link's losses when it was last read
	inUse           atomic.Bool   // Redis has been asked for a record since then

	// Only the link's rounds use these.
	lookedAt    clock.Instant
	unannounced journal.Kind // what the fleet has yet to be told of the generation, if anything

	ready chan struct{}
	open  func() // closes ready
}

// Attach adds a listener to the topic of a cache.
func (l *Link) Attach(names wire.Cache, replicaLag time.Duration, filtered bool, listener Listener) *Topic {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.topics[names.Name]
	if t == nil {
		t = &Topic{link: l, names: names, ready: make(chan struct{})}
		t.listeners.Store(new([]Listener))
		t.open = sync.OnceFunc(func() { close(t.ready) })
		time.AfterFunc(l.pipe.Timeout(), t.open)
		l.topics[names.Name] = t
		l.kick()
	}
	listeners := append(slices.Clone(*t.listeners.Load()), listener)
	t.listeners.Store(&listeners)
	t.lag.Store(max(t.lag.Load(), int64(replicaLag)))
	if filtered {
		t.filtered.Store(true)
	}
	if replicaLag > 0 {
		t.recallsWanted.Add(1)
		l.kick()
	}
	return t
}

// AttachWriter returns the topic of a cache that this process only writes to.
func (l *Link) AttachWriter(names wire.Cache) *Topic {
	t := l.Attach(names, 0, false, deaf{})
	t.hasWriter.Store(true)
	t.Detach(deaf{}) // there may be any number of writers, and none is ever closed
	return t
}

// Detach removes a listener. The topic stays until its deferred writes are sent.
func (t *Topic) Detach(listener Listener) {
	t.link.mu.Lock()
	defer t.link.mu.Unlock()
	listeners := slices.DeleteFunc(slices.Clone(*t.listeners.Load()), func(l Listener) bool { return l == listener })
	t.listeners.Store(&listeners)
}

// linger is how long a topic outlasts its last write, which may still be on its
// way, or have to be repeated.
const linger = time.Minute

func (t *Topic) unused() bool {
	idle := clock.Now().Sub(clock.Instant(t.lastWrite.Load())) > linger+8*t.link.pipe.Timeout()
	return idle && !t.hasWriter.Load() && len(*t.listeners.Load()) == 0 && t.pending.Len() == 0
}

func (t *Topic) each(tell func(Listener)) {
	for _, l := range *t.listeners.Load() {
		tell(l)
	}
}

// Ready is closed once the link has had its first try at the topic, at most one
// timeout after Attach. Without that wait, the first reads of a new process would
// all find Redis unusable and go to the origin.
func (t *Topic) Ready() <-chan struct{} { return t.ready }

// Readable returns the generation, and whether Redis may be asked for the key. It may
// not until the generation is known, nor while Redis lacks a write of ours to that key.
func (t *Topic) Readable(id string) (generation int64, ok bool) {
	// This check comes first. A deferred InvalidateAll sets the new generation before it
	// leaves the queue, so in the other order a read could pass with the old one.
	if t.pending.Has(id) {
		return 0, false
	}
	if !t.inUse.Load() {
		t.inUse.Store(true)
	}
	generation = t.generation.Load()
	return generation, generation != 0
}

// awaitReady waits until Ready is closed, or ctx or the link ends.
func (t *Topic) awaitReady(ctx context.Context) {
	select {
	case <-t.ready:
	case <-t.link.ctx.Done():
	case <-ctx.Done():
	}
}

// AnyDeferred reports whether Redis lacks any write of ours to the cache.
func (t *Topic) AnyDeferred() bool { return t.pending.Len() > 0 }

// Deferred reports whether Redis lacks a write of ours to the key.
func (t *Topic) Deferred(id string) bool { return t.pending.Has(id) }

// Linked reports whether this process would now hear of a write.
func (t *Topic) Linked() bool { return t.link.Linked() }

// WaitSynced waits until every shard is linked and the generation is known.
func (t *Topic) WaitSynced(ctx context.Context) error {
	return t.link.await(ctx, func(problem error) bool {
		return problem == nil && t.link.Linked() && t.link.pipe.AllUp() && t.synced()
	})
}

// synced reports whether the link has learned what it needs to know of a new topic.
func (t *Topic) synced() bool {
	return t.generation.Load() != 0 && t.recalled() && t.link.tagLog.synced()
}

// isTags reports whether the topic is that of the tags, and no cache's.
func (t *Topic) isTags() bool { return t.names.Name == wire.TagsName }

func (t *Topic) deliver(m wire.Message) {
	switch m.Kind {
	case wire.Written:
		t.written(m.Body)
	case wire.Released, wire.Failed, wire.Withheld:
		t.each(func(l Listener) { l.LeaseEnded(m.Body, m.Kind) })
	case wire.Added:
		t.added(m.Body)
	case wire.Built:
		t.noteFilter(true)
		t.each(Listener.Built)
	case wire.Raised:
		t.hearGeneration(m.Body, true)
	}
}

func (t *Topic) written(id string) {
	t.each(func(l Listener) { l.Written(id) })
}

func (t *Topic) added(id string) {
	t.each(func(l Listener) { l.Added(id) })
}
