package origin

import (
	"hash/maphash"
	"time"

	"github.com/levee/levee/internal/clock"
)

// failedBatches remembers the last few batches of one cache that have failed although they
// were known to have suspects, which are keys whose last load had failed.
//
// A batch does not say which of its keys is at fault, so all of them become suspects. If each
// batch with a suspect were paused, a bad key that is read all the time would take every try,
// and its neighbours could never clear themselves. So a batch is known by the set of its
// suspects, and only a set that has failed is paused.
type failedBatches [minLoads]failedBatch

type failedBatch struct {
	suspects suspectSet
	at       clock.Instant
}

// A suspectSet is the sum of its keys' hashes, so their order does not matter. Zero is empty.
type suspectSet uint64

var suspectSeed = maphash.MakeSeed()

func (s *suspectSet) add(id string) { *s += suspectSet(maphash.String(suspectSeed, id)) }

// note takes the place of the same set, or else of the oldest.
func (f *failedBatches) note(suspects suspectSet, at clock.Instant) {
	place := 0
	for i, b := range f {
		if b.suspects == suspects {
			place = i
			break
		}
		if b.suspects == 0 || b.at < f[place].at {
			place = i
		}
	}
	f[place] = failedBatch{suspects, at}
}

// within reports whether the set has failed in the given time before now, and whether as many
// sets have as are remembered. In an outage the batches overlap in ever new ways, and only
// the second can stop them.
func (f *failedBatches) within(span time.Duration, now clock.Instant, suspects suspectSet) (same, full bool) {
	full = true
	for _, b := range f {
		recent := b.suspects != 0 && now < b.at.Add(span)
		same, full = same || recent && b.suspects == suspects, full && recent
	}
	return same, full
}
