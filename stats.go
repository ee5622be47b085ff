package levee

import (
	"sync/atomic"
	"unsafe"
)

// Stats is a reading of a [Cache] in this process. Its uint64 fields are counters
// that only grow.
type Stats struct {
	// Reads counts the keys asked for. Each ends in exactly one of the fields that
	// follow, down to Abandoned.
	Reads uint64

	LocalHits uint64 // answered fresh by the local tier
	RedisHits uint64 // answered fresh by Redis
	Loaded    uint64 // answered by a load in this process, which many reads may share
	Stale     uint64 // answered by a stale copy
	Fallbacks uint64 // answered by Fallback
	Invalid   uint64 // refused with ErrInvalidKey
	Shed      uint64 // refused with ErrOverloaded
	Failed    uint64 // ended by any other error
	Abandoned uint64 // ended by the caller's context

	NotFound   uint64 // reads answered, by a tier or a load, with a not-found
	Coalesced  uint64 // reads that joined another's flight
	LeaseWaits uint64 // flights that stood by for another flight's load

	Loads           uint64 // calls of Load or LoadMany
	LoadedKeys      uint64 // keys in those calls
	LoadErrors      uint64 // calls that failed, timed out or panicked
	BackgroundLoads uint64 // calls that no reader was waiting for
	RefusedFills    uint64 // loaded values that a write had outdated, and Redis refused
	Unreadable      uint64 // records that were damaged or did not decode
	Unstorable      uint64 // values that were too large or did not encode

	Writes         uint64 // keys set or invalidated, and calls of InvalidateAll
	DeferredWrites uint64 // calls that returned ErrDeferred

	LocalEntries int // in the local tier now, roughly
	Flights      int // keys being read from Redis or the origin now
}

// Stats reads the cache's counters.
func (c *Cache[K, V]) Stats() Stats {
	n := c.count
	var ends [endCount]uint64
	var reads uint64
	for end := range endCount {
		for i := range n.stripes {
			ends[end] += n.stripes[i].ends[end].Load()
		}
		if end != alsoNotFound {
			reads += ends[end]
		}
	}
	return Stats{
		Reads:     reads,
		LocalHits: ends[endLocal], RedisHits: ends[endRedis], Loaded: ends[endLoaded],
		Stale: ends[endStale], Fallbacks: ends[endFallback], Invalid: ends[endInvalid],
		Shed: ends[endShed], Failed: ends[endFailed], Abandoned: ends[endAbandoned],
		NotFound: ends[alsoNotFound], Coalesced: n.coalesced.Load(), LeaseWaits: n.leaseWaits.Load(),

		Loads: n.loads.Load(), LoadedKeys: n.loadedKeys.Load(), LoadErrors: n.loadErrors.Load(),
		BackgroundLoads: n.backgroundLoads.Load(), RefusedFills: n.refusedFills.Load(),
		Unreadable: n.unreadable.Load(), Unstorable: n.unstorable.Load(),
		Writes: n.writes.Load(), DeferredWrites: n.deferredWrites.Load(),

		LocalEntries: c.local.Len(), Flights: c.flights.Len(),
	}
}

// An end is how a read ended.
type end uint8

const (
	endLocal end = iota
	endRedis
	endLoaded
	endStale
	endFallback
	endInvalid
	endShed
	endFailed
	endAbandoned
	alsoNotFound // counted beside one of the others
	endCount
)

func endOf(source Source, stale bool) end {
	switch {
	case stale:
		return endStale
	case source == FromLocal:
		return endLocal
	case source == FromRedis:
		return endRedis
	}
	return endLoaded
}

const stripeBits = 6

type counters struct {
	// Every read adds to one of these, so cores must not share them.
	stripes [1 << stripeBits]struct {
		ends [endCount]atomic.Uint64
		_    [128 - 8*endCount]byte
	}

	coalesced, leaseWaits                          atomic.Uint64
	loads, loadedKeys, loadErrors, backgroundLoads atomic.Uint64
	refusedFills, unreadable, unstorable           atomic.Uint64
	writes, deferredWrites                         atomic.Uint64
}

// end counts a read on the stripe of its goroutine, told by its stack's address.
func (n *counters) end(e end) {
	var onStack byte
	stack := uint64(uintptr(unsafe.Pointer(&onStack))) >> 11
	n.stripes[stack*0x9E3779B97F4A7C15>>(64-stripeBits)].ends[e].Add(1)
}
