// Package flight lets the callers of one key share one attempt to answer it, and
// is the local fence between such attempts and writes.
//
// The invariant: once Fence has returned, neither a later caller nor the local
// tier gets anything that was read, from Redis or the origin, before it. One lock
// orders flights, fences and every change to the local tier.
//
// How a flight is fenced depends on what it is doing. One that has committed to
// a load is detached: it answers the callers it has, stores nothing, and later
// callers get a new flight. Any other stays, and only has to throw away what it
// is reading. Detaching those too would be simpler, but a key that is written
// faster than it loads would then pile up flights, each wanting its own load.
package flight

import (
	"errors"
	"sync"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/local"
)

// maxLoads is how many flights of one key may be committed at once: the one that
// a write has just outdated, and its successor.
const maxLoads = 2

// Why Join can fail.
var (
	ErrFull   = errors.New("too many keys are being read at once")
	ErrClosed = errors.New("closed")
)

// A Table holds the flights of one cache.
type Table[K comparable, V any] struct {
	local *local.Tier[K, V]
	limit int

	mu      sync.Mutex
	slots   map[K]*slot[K, V]
	flights int
	closed  bool
	drained chan struct{}
}

// A slot is all that is going on for one key.
type slot[K comparable, V any] struct {
	current   *Flight[K, V]   // the one that callers join
	committed []*Flight[K, V] // at most maxLoads; may include current
	guards    int
	fences    int
}

// NewTable returns a table of at most limit flights, in front of a tier.
func NewTable[K comparable, V any](tier *local.Tier[K, V], limit int) *Table[K, V] {
	return &Table[K, V]{local: tier, limit: limit, slots: make(map[K]*slot[K, V]), drained: make(chan struct{})}
}

// Join adds an interest to the key's flight, and starts one if there is none.
// Whoever started it must see it to its end.
//
// seen is the local entry that the caller found wanting. If a flight has stored
// a better one since, Join returns a flight that has already ended with it.
func (t *Table[K, V]) Join(key K, seen *local.Entry[V], in Interest) (f *Flight[K, V], started bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, false, ErrClosed
	}
	if s := t.slots[key]; s != nil && s.current != nil {
		s.current.add(in)
		return s.current, false, nil
	}

	e := t.local.Peek(key)
	f = &Flight[K, V]{Key: key, table: t, done: make(chan struct{}), backup: Answer[V]{Entry: e, Source: Local}}
	switch {
	case e != nil && e != seen && clock.Now() < e.Fresh && !t.local.Doubted(e):
		f.answer, f.ended = f.backup, true
		close(f.done)
		return f, false, nil
	case t.flights >= t.limit:
		return nil, false, ErrFull
	}
	t.flights++
	f.slot = t.slot(key)
	f.slot.current = f
	f.add(in)
	return f, true, nil
}

func (t *Table[K, V]) slot(key K) *slot[K, V] {
	s := t.slots[key]
	if s == nil {
		s = new(slot[K, V])
		t.slots[key] = s
	}
	return s
}

func (t *Table[K, V]) tidy(key K, s *slot[K, V]) {
	if s.current == nil && len(s.committed) == 0 && s.guards == 0 {
		delete(t.slots, key)
	}
}

func (s *slot[K, V]) each(do func(*Flight[K, V])) {
	for _, f := range s.committed {
		do(f)
	}
	if s.current != nil && !s.current.committed {
		do(s.current)
	}
}

// fence outdates whatever the slot's flights have read so far.
func (s *slot[K, V]) fence(keepBackups bool) {
	s.fences++
	s.each(func(f *Flight[K, V]) {
		f.outdated, f.offerEnd = true, 0
		if !keepBackups {
			f.backup = Answer[V]{}
		} else if f.backup.Entry != nil {
			f.backup.Source = Local // wherever it was read, it is now an unchecked copy
		}
		f.signal()
	})
	if s.current != nil && s.current.committed {
		s.current = nil
	}
}

// Fence applies a write of key.
func (t *Table[K, V]) Fence(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.local.Drop(key)
	if s := t.slots[key]; s != nil {
		s.fence(false)
	}
}

// FenceAll applies a write of every key.
func (t *Table[K, V]) FenceAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.local.Clear()
	for _, s := range t.slots {
		s.fence(false)
	}
}

// Doubt applies a write that may have happened to any key. Local entries stay,
// as doubted copies.
func (t *Table[K, V]) Doubt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.local.Doubt()
	for _, s := range t.slots {
		s.fence(true)
	}
}

// Released tells the key's flights that a lease has ended.
func (t *Table[K, V]) Released(key K, failed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.slots[key]; s != nil {
		s.each(func(f *Flight[K, V]) {
			if failed {
				f.failures++
			}
			f.signal()
		})
	}
}

// Guard begins a Set of key, which must fence the key exactly once and then call
// end. That stores e, unless e is nil or another write came in between: nothing
// would say which of the two was the later.
func (t *Table[K, V]) Guard(key K) (end func(e *local.Entry[V])) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.slot(key)
	s.guards++
	fences := s.fences
	return func(e *local.Entry[V]) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if e != nil && s.fences == fences+1 {
			s.fence(false) // a load begun since the Set's own fence must not replace e
			t.local.Put(key, e)
		}
		s.guards--
		t.tidy(key, s)
	}
}

// SetPinned pins or unpins the key in the local tier.
func (t *Table[K, V]) SetPinned(key K, pinned bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.local.SetPinned(key, pinned)
}

// Len counts the flights that have not ended.
func (t *Table[K, V]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.flights
}

// Close closes the tier and refuses new flights. It is called once, and returns
// a channel that is closed when the last flight has ended.
func (t *Table[K, V]) Close() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.local.Close()
	if t.flights == 0 {
		close(t.drained)
	}
	return t.drained
}
