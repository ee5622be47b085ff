package link

import (
	"github.com/levee/levee/internal/filter"
	"github.com/levee/levee/internal/pipe"
)

// A write is complete only once it is in the cache's filter, which another service
// may keep. But the loss of one shard must not defer every write of a cache that
// keeps nothing there, so the link finds out which caches have one.

func (t *Topic) mayHaveFilter() bool { return t.filtered.Load() || !t.knownUnfiltered.Load() }

func (t *Topic) noteFilter(found bool) {
	if found {
		t.filtered.Store(true)
	} else {
		t.knownUnfiltered.Store(true)
	}
}

// findFilters asks after the filter of each of the topics that is not known to have one.
// With one server that is no use, as both halves of a write fail together.
func (l *Link) findFilters(topics []*Topic) {
	if shards, _ := l.pipe.Shards(); len(shards)+len(l.hidden) < 2 {
		return
	}
	calls := make(map[*Topic]*pipe.Call)
	for _, t := range topics {
		if !t.filtered.Load() {
			calls[t] = l.pipe.Do(filter.Exists(t.names).Urgent())
		}
	}
	for t, call := range calls {
		if found, err := call.Result(); err == nil {
			t.noteFilter(found != int64(0))
		}
	}
}

// holdsFilter reports whether the shard is where the cache may have a filter.
func (t *Topic) holdsFilter(shard *pipe.Shard) bool {
	return t.mayHaveFilter() && t.link.pipe.Shard(t.names.FilterKeys[0]) == shard
}
