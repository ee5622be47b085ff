package levee

import (
	"sync/atomic"
	"time"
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
	Filtered  uint64 // refused by the filter, with ErrNotFound
	Invalid   uint64 // refused with ErrInvalidKey
	NotCached uint64 // refused with ErrNotCached
	Shed      uint64 // refused with ErrOverloaded
	Failed    uint64 // ended by any other error
	Abandoned uint64 // ended by the caller's context

	NotFound   uint64 // reads answered, by a tier or a load, with a not-found
	Coalesced  uint64 // reads that joined another's flight
	LeaseWaits uint64 // flights that waited for another flight's load

	Loads           uint64 // calls of Load or LoadMany
	LoadedKeys      uint64 // keys in those calls
	LoadErrors      uint64 // calls that failed for any key, timed out or panicked
	BackgroundLoads uint64 // calls that no reader was waiting for
	RefusedFills    uint64 // loaded values that a write had outdated, and Redis refused
	Unreadable      uint64 // records that were damaged or did not decode
	Unstorable      uint64 // values that were too large, did not encode without loss, or had tags past a limit

	// A Redis that is up may answer a call for a record with an error. The read then goes
	// on to the origin, and its value is not shared.
	RedisFullErrors  uint64 // such errors because Redis had no memory left
	RedisOtherErrors uint64 // those for any other reason, such as a missing right

	// Running is how many loader calls run now, and PeakRunning the most that have at once.
	Running, PeakRunning int
	LoadTimes            Histogram
	// LastError is that of the last call in LoadErrors, or nil. It may quote a key.
	LastError   error
	LastErrorAt time.Time

	Writes         uint64 // keys set or invalidated, tags given to the cache's InvalidateTags, and calls of InvalidateAll
	DeferredWrites uint64 // calls that returned ErrDeferred

	// With Config.Audit, the ratio of these two estimates the share of hits that were stale
	// because a write was forgotten.
	Audited         uint64 // sampled hits that the audit has judged
	AuditMismatches uint64 // those that differed from the origin with no write to explain it

	LocalEntries int // in the local tier now, roughly
	Flights      int // keys being read from Redis or the origin, or stored, now
	Pins         int // keys that this process has pinned now

	Filter FilterStats
}

// FilterStats is a reading of a cache's [Filter] in this process.
type FilterStats struct {
	// Enabled is whether the cache has a Filter, and InUse whether it refuses keys now.
	Enabled, InUse bool
	// Bytes is its size, and Fill the share of its bits that are set.
	Bytes int
	Fill  float64
	// FalsePositiveRate is an estimate, from Fill.
	FalsePositiveRate float64
	// Age is the time since its scan began.
	Age time.Duration

	Scans       uint64 // that this process has completed
	FailedScans uint64 // that it began and could not complete or share
	AuditMisses uint64 // refused keys that turned out to exist
}

// Stats reads the cache's counters.
func (c *Cache[K, V]) Stats() Stats {
	n, misses := c.count, &c.misses.Count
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
	s := Stats{
		Reads:     reads,
		LocalHits: ends[endLocal], RedisHits: ends[endRedis], Loaded: ends[endLoaded],
		Stale: ends[endStale], Fallbacks: ends[endFallback], Filtered: ends[endFiltered], Invalid: ends[endInvalid],
		NotCached: ends[endNotCached], Shed: ends[endShed], Failed: ends[endFailed], Abandoned: ends[endAbandoned],
		NotFound: ends[alsoNotFound], Coalesced: misses.Coalesced.Load(), LeaseWaits: misses.LeaseWaits.Load(),

		BackgroundLoads: misses.BackgroundLoads.Load(), RefusedFills: misses.RefusedFills.Load(),
		Writes: c.writer.writes.Load(), DeferredWrites: c.writer.deferred.Load(),

		LocalEntries: c.local.Len(), Flights: c.flights.Len(), Pins: c.local.Pins(),
	}
	s.Unreadable, s.Unstorable = c.remote.Failures()
	s.RedisFullErrors, s.RedisOtherErrors = c.remote.Rejections()
	s.Audited, s.AuditMismatches = c.audit.Counts()
	n.loads.read(&s)
	if c.filter != nil {
		f := c.filter.Read()
		s.Filter = FilterStats{
			Enabled: true, InUse: f.InUse, Bytes: f.Bytes, Fill: f.Fill, FalsePositiveRate: f.FalsePositiveRate, Age: f.Age,
			Scans: f.Scans, FailedScans: f.FailedScans, AuditMisses: n.hiddenRows.Load(),
		}
	}
	return s
}

// An end is how a read ended.
type end uint8

const (
	endLocal end = iota
	endRedis
	endLoaded
	endStale
	endFallback
	endFiltered
	endInvalid
	endNotCached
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

	hiddenRows atomic.Uint64
	loads      loadLog
}

// end counts one read.
func (n *counters) end(e end) { n.add(e, 1) }

// add counts reads on the stripe of their goroutine, which its stack's address picks.
func (n *counters) add(e end, reads int) {
	var onStack byte
	stack := uint64(uintptr(unsafe.Pointer(&onStack))) >> 11
	n.stripes[stack*0x9E3779B97F4A7C15>>(64-stripeBits)].ends[e].Add(uint64(reads))
}
