package local

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/levee/levee/internal/clock"
)

const (
	// entryBytes is what an entry weighs beside its value, so that empty ones are bounded too.
	entryBytes = 128
	// sweepEvery is how long an entry may hold its memory after it has ceased to be of use.
	sweepEvery = 30 * time.Second
	// sweepsPerFill is how often a segment is swept while it takes in as much as it
	// holds. That is also how many entries the sweeps look at for each one stored.
	sweepsPerFill = 8
)

// A segment is a bounded map of entries.
//
// otter only bounds the size. Its expiry would cost each entry three words and
// each hit a second look at the time, and entries carry their own times anyway.
// But otter favours what has been read often, and would turn new entries away to
// keep dead ones. So sweeps follow the pace of new entries as well as the clock.
type segment[K comparable, V any] struct {
	*otter.Cache[K, *Entry[V]]
	stale time.Duration // how long past Fresh an entry is of use
	weigh func(K, *Entry[V]) uint32

	capacity int64
	taken    atomic.Int64 // since the last call for a sweep
}

// newSegment returns a segment that is bounded by bytes or, if that is 0, by entries.
func newSegment[K comparable, V any](entries int, bytes int64, stale time.Duration) *segment[K, V] {
	s := &segment[K, V]{stale: stale, capacity: int64(entries), weigh: func(K, *Entry[V]) uint32 { return 1 }}
	options := otter.Options[K, *Entry[V]]{MaximumSize: entries}
	if bytes > 0 {
		s.capacity, s.weigh = bytes, func(_ K, e *Entry[V]) uint32 {
			return min(e.Size, math.MaxInt32) + entryBytes + uint32(e.Tags().Bytes())
		}
		options.MaximumSize, options.MaximumWeight, options.Weigher = 0, uint64(bytes), s.weigh
	}
	s.Cache = otter.Must(&options)
	return s
}

// put stores an entry, and sends s to due if it wants a sweep.
func (s *segment[K, V]) put(key K, e *Entry[V], due chan<- *segment[K, V]) {
	s.Set(key, e)
	if s.taken.Add(int64(s.weigh(key, e))) > s.capacity/sweepsPerFill {
		select {
		case due <- s:
			s.taken.Store(0)
		default: // the next put asks again
		}
	}
}

// drop looks first, as that takes no lock and most keys that are dropped are not there.
func (s *segment[K, V]) drop(key K) {
	if _, ok := s.GetEntryQuietly(key); ok {
		s.Invalidate(key)
	}
}

func (s *segment[K, V]) useless(e *Entry[V], now clock.Instant) bool {
	return e.Fresh < now.Add(-s.stale) || e.Tags().Outdated()
}

func (s *segment[K, V]) sweep() {
	now := clock.Now()
	for key, e := range s.All() {
		if !s.useless(e, now) {
			continue
		}
		s.ComputeIfPresent(key, func(current *Entry[V]) (*Entry[V], otter.ComputeOp) {
			if current == e {
				return nil, otter.InvalidateOp
			}
			return current, otter.CancelOp
		})
	}
}

// Sweep removes the entries that are of no more use, until ctx ends. It may run beside anything.
func (t *Tier[K, V]) Sweep(ctx context.Context) {
	for tick := time.Tick(sweepEvery); ; {
		select {
		case s := <-t.sweepDue:
			s.sweep()
		case <-tick:
			if s := t.segments.Load(); s != nil {
				s.values.sweep()
				s.absent.sweep()
			}
		case <-ctx.Done():
			return
		}
	}
}
