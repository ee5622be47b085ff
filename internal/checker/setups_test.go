package checker

import (
	"cmp"
	"slices"
	"time"

	"github.com/levee/levee"
)

const (
	processes     = 3
	fleetMaxLoads = 9
	maxQueue      = 12

	storeTimeout = 250 * time.Millisecond
	leaseTTL     = 1200 * time.Millisecond
	maxWait      = 300 * time.Millisecond
	loadTimeout  = 2200 * time.Millisecond

	// The model replica shows a version replicaDelay after its commit.
	replicaDelay = 200 * time.Millisecond
	replicaLag   = 300 * time.Millisecond

	// patience bounds each wait for something that must happen. Only a hang reaches it.
	patience = time.Minute

	ms = time.Millisecond
)

// A setup is one cache, which every process has, and its table in the database.
type setup struct {
	name string
	keys int

	ttl, revalidate, ifError, slideUpTo time.Duration

	briefTTL time.Duration // if set, TTLFunc gives this in the processes with even ids, and ttl in the others

	localSize int
	batches   bool
	filter    bool
	replica   bool // its loader reads the replica, and its rows always exist
	nilErrors bool // half of the loads that fail return a nil *pointerError
	nests     bool // its loader first reads the same key of the first cache
	pins      int  // the keys below this, in the processes that pin
	tags      bool // some of its rows have them
	fallback  bool // for the reads that loaders make

	// builtOn is the cache from whose value for the same key this one's is made. It has no
	// table or tags of its own, and has a value also where that cache has a not-found.
	builtOn *setup
}

// Of the two caches that others are built on, batched has long-lived copies, and those of
// brief are often stale.
//
// Short TTLs put values at every stage of their life. Long ones let a wrong value
// outlast a fault, so that a read after the next barrier still finds it.
var setups = []*setup{
	{name: "plain", keys: 100, ttl: 20 * time.Second},
	brief,
	batched,
	filtered,
	{name: "pins", keys: 12, ttl: 400 * ms, pins: 3, tags: true},
	{name: "sliding", keys: 16, ttl: 200 * ms, slideUpTo: 700 * ms, ifError: 200 * ms, tags: true},
	{name: "remote", keys: 30, ttl: 5 * time.Second, revalidate: time.Second, localSize: levee.Off, tags: true},
	{name: "nested", keys: 40, ttl: 300 * ms, nests: true},
	replicated,
	edges,
	pages, // those that are built on another come last
	digests,
}

var (
	brief      = &setup{name: "stale", keys: 16, ttl: 150 * ms, revalidate: 150 * ms, ifError: 500 * ms, tags: true, fallback: true}
	batched    = &setup{name: "batch", keys: 120, ttl: 3 * time.Second, ifError: 5 * time.Second, batches: true, localSize: 32, tags: true}
	filtered   = &setup{name: "filter", keys: 100, ttl: 10 * time.Second, batches: true, filter: true}
	replicated = &setup{name: "replica", keys: 60, ttl: 20 * time.Second, replica: true, tags: true}
	edges      = &setup{name: "edges", keys: 24, ttl: 10 * time.Second, briefTTL: 200 * ms, nilErrors: true}
	pages      = &setup{name: "pages", keys: 40, ttl: 10 * time.Second, ifError: time.Second, builtOn: batched}
	digests    = &setup{name: "digests", keys: 16, ttl: 400 * ms, revalidate: 200 * ms, builtOn: brief}
)

// table is the setup whose rows the cache shows.
func (s *setup) table() *setup { return cmp.Or(s.builtOn, s) }

func (s *setup) readsAnother() bool { return s.nests || s.builtOn != nil }

// outer is the cache that is built on this one, or nil.
func (s *setup) outer() *setup {
	if i := slices.IndexFunc(setups, func(o *setup) bool { return o.builtOn == s }); i >= 0 {
		return setups[i]
	}
	return nil
}

// freshFor is the greatest age of a value that is not stale.
func (s *setup) freshFor() time.Duration { return max(s.ttl, s.slideUpTo) }

// ttlIn is the TTL of a value in one process.
func (s *setup) ttlIn(process int) time.Duration {
	if s.briefTTL > 0 && process%2 == 0 {
		return s.briefTTL
	}
	return s.ttl
}

func (s *setup) staleWindow() time.Duration { return max(s.revalidate, s.ifError) }
