package pipe

import (
	"fmt"
	"slices"
	"sort"

	"github.com/levee/levee/internal/slot"
)

// A slotMap says which shard owns each slot of a Cluster. It never changes once it is in use.
type slotMap struct {
	spans  []span // in the order of their slots
	shards []*Shard
	err    error // why there are no shards, if that is known
}

// A span is a run of slots with one owner.
type span struct {
	first, last int
	owner       *Shard
}

func (m *slotMap) owner(key string) *Shard {
	n := slot.Of(key)
	i := sort.Search(len(m.spans), func(i int) bool { return m.spans[i].last >= n })
	if i == len(m.spans) || m.spans[i].first > n {
		return nil
	}
	return m.spans[i].owner
}

// add takes spans in the order of their slots.
func (m *slotMap) add(s span) {
	m.spans = append(m.spans, s)
	if !slices.Contains(m.shards, s.owner) {
		m.shards = append(m.shards, s.owner)
	}
}

func (m *slotMap) unowned() error {
	missing := slot.Count
	for _, s := range m.spans {
		missing -= s.last - s.first + 1
	}
	if missing <= 0 || len(m.spans) == 0 {
		return nil // with no map at all, nothing is known of any slot
	}
	return fmt.Errorf("the Cluster has no master for %d of its %d slots", missing, slot.Count)
}
