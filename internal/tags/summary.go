package tags

import "sync/atomic"

// A Summary is what a local hit needs of a Set. It lies inside the entry, so that a hit
// follows no pointer to memory of its own, and it changes only when one of its slots has.
type Summary struct {
	checked atomic.Uint64 // as in the Set
	slots   *slots
	own     [4]uint16 // if the tags are fewer, some are repeated
	set     *Set
}

// Init makes m the summary of s, which is not nil.
func (m *Summary) Init(s *Set) {
	m.slots, m.set = s.table.slots(), s
	m.checked.Store(s.checked.Load())
	for i := range m.own {
		switch n := len(s.digests); {
		case s.foreign != nil:
			m.own[i] = alwaysSlot
		case n == 0 || n > len(m.own):
			m.own[i] = anySlot
		default:
			m.own[i] = s.digests[i%n].slot()
		}
	}
}

// Set returns the whole.
func (m *Summary) Set() *Set { return m.set }

// Outdated is [Set.Outdated].
func (m *Summary) Outdated() bool {
	s := m.slots
	if max(s[m.own[0]].Load(), s[m.own[1]].Load(), s[m.own[2]].Load(), s[m.own[3]].Load()) <= m.checked.Load() {
		return false
	}
	if m.set.Outdated() {
		return true
	}
	m.checked.Store(m.set.checked.Load())
	return false
}
