package local

import (
	"sync"
	"sync/atomic"

	"github.com/levee/levee/internal/clock"
)

// pins holds a second reference to the entry of each pinned key, which neither
// eviction nor age takes away.
type pins[K comparable, V any] struct {
	count atomic.Int64 // spares reads the map while nothing is pinned
	cells sync.Map     // K to *atomic.Pointer[Entry[V]]
}

func (p *pins[K, V]) cell(key K) *atomic.Pointer[Entry[V]] {
	if p.count.Load() == 0 {
		return nil
	}
	found, _ := p.cells.Load(key)
	cell, _ := found.(*atomic.Pointer[Entry[V]])
	return cell
}

func (p *pins[K, V]) get(key K) *Entry[V] {
	if cell := p.cell(key); cell != nil {
		return cell.Load()
	}
	return nil
}

func (p *pins[K, V]) set(key K, e *Entry[V]) {
	if cell := p.cell(key); cell != nil {
		cell.Store(e)
	}
}

func (p *pins[K, V]) empty() {
	for _, cell := range p.cells.Range {
		cell.(*atomic.Pointer[Entry[V]]).Store(nil)
	}
}

// Pinned reports whether the key is pinned.
func (t *Tier[K, V]) Pinned(key K) bool { return t.pins.cell(key) != nil }

// Pins counts the pinned keys.
func (t *Tier[K, V]) Pins() int { return int(t.pins.count.Load()) }

// SetPinned pins or unpins a key.
func (t *Tier[K, V]) SetPinned(key K, pinned bool) {
	switch {
	case pinned == t.Pinned(key):
	case pinned:
		// A pin is served however old, which must not revive what only awaits a sweep.
		if e := t.Peek(key); e != nil && t.segments.Load().values.useless(e, clock.Now()) {
			t.Drop(key)
		}
		cell := new(atomic.Pointer[Entry[V]])
		cell.Store(t.Peek(key))
		t.pins.cells.Store(key, cell)
		t.pins.count.Add(1)
	default:
		t.pins.cells.Delete(key)
		t.pins.count.Add(-1)
	}
}
