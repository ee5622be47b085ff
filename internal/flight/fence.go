package flight

import "github.com/levee/levee/internal/local"

// Fence applies a write of key.
func (t *Table[K, V]) Fence(key K) {
	s := t.lock(key)
	defer s.mu.Unlock()
	t.local.Drop(key)
	if k := s.keys[key]; k != nil {
		k.fence(false)
	}
}

// FenceAll applies a write of every key.
func (t *Table[K, V]) FenceAll() {
	defer t.lockAll()()
	t.local.Clear()
	t.fenceEveryKey(false)
}

// MarkUnverified applies a write that may have happened to any key. Local entries
// stay, as unverified copies.
func (t *Table[K, V]) MarkUnverified() {
	defer t.lockAll()()
	t.local.MarkUnverified()
	t.fenceEveryKey(true)
}

func (t *Table[K, V]) fenceEveryKey(keepCopies bool) {
	for i := range t.shards {
		for _, k := range t.shards[i].keys {
			k.fence(keepCopies)
		}
	}
}

// fence outdates whatever the key's flights have read so far.
func (k *keyState[K, V]) fence(keepCopies bool) {
	k.fences++
	k.eachFlight(func(f *Flight[K, V]) {
		f.outdated, f.staleAllowedUntil = true, 0
		f.copySource = Local // wherever it was read, it is now an unverified local copy
		if !keepCopies {
			f.copy = nil
		}
		f.signal()
	})
	if k.current != nil && k.current.holdsLoadSlot() {
		k.current = nil
	}
}

// BeginSet begins a Set of key, which must fence the key exactly once and then call
// end. That stores e, unless e is nil or another write came in between: nothing
// would say which of the two was the later.
func (t *Table[K, V]) BeginSet(key K) (end func(e *local.Entry[V])) {
	s := t.lock(key)
	defer s.mu.Unlock()
	k := s.keys[key]
	if k == nil {
		k = new(keyState[K, V])
		s.keys[key] = k
	}
	k.sets++
	fences := k.fences
	return func(e *local.Entry[V]) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e != nil && k.fences == fences+1 {
			k.fence(false) // a load begun since the Set's own fence must not replace e
			t.local.Put(key, e)
		}
		k.sets--
		s.forgetIfIdle(key, k)
	}
}
