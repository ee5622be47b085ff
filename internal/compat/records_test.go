package compat

import (
	"slices"
	"testing"
)

// A fill of one key and a fill of a batch may be written by different code, and so
// may their reads. Each kind of read therefore meets each kind of fill.
func readsTheOthersRecords(t *testing.T, a, b build) {
	f := newFleet(t)
	single := slices.Concat(f.db.insert("single", 10), newKeys("absent single", 10))
	batch := slices.Concat(f.db.insert("batch", 10), newKeys("absent batch", 10))
	all := slices.Concat(single, batch)

	filler := f.start(a)
	f.expectRows(filler.lookup(single...))
	f.expectRows(filler.getMany(batch...))
	filler.awaitFills()

	for _, begin := range []func(*process, ...string) *read{(*process).lookup, (*process).getMany} {
		reader := f.start(b)
		f.expectRows(begin(reader, all...))
		f.expectLoads(1, all...)
		s := reader.stats().Cache
		equal(t, "Redis hits", s.RedisHits, uint64(len(all)))
		equal(t, "not-founds", s.NotFound, uint64(len(all)/2))
		equal(t, "unreadable records", s.Unreadable, 0)
	}
}
