package origin

import (
	"time"

	"github.com/levee/levee/internal/clock"
)

// maxFailingKeys bounds the failing keys that are remembered for one cache. That many are
// no longer trouble with single keys, and the cache's own breaker is open long before.
const maxFailingKeys = 1024

// failingKeys holds the keys of one cache whose last load has failed, by their texts.
type failingKeys map[string]failingKey

type failingKey struct {
	last clock.Instant // when it last failed alone, or else in a batch
	// alone counts the failures of loads that had no other key. A batch does not say
	// which of its keys is at fault.
	alone int
}

// suspect returns the key's entry if that is a reason to expect a load of n keys to fail.
func (f failingKeys) suspect(id string, n int, now clock.Instant) (failingKey, bool) {
	key, ok := f[id]
	return key, ok && now.Sub(key.last) <= forgetAge && (n > 1 || key.alone > 0)
}

// suspects returns those of the keys that are.
func (f failingKeys) suspects(ids []string, now clock.Instant) (set suspectSet) {
	if len(f) == 0 {
		return 0
	}
	for _, id := range ids {
		if _, ok := f.suspect(id, len(ids), now); ok {
			set.add(id)
		}
	}
	return set
}

// refuses reports whether the load is of one key, which keeps failing and is not due for a try.
func (f failingKeys) refuses(ids []string, now clock.Instant, pause time.Duration) bool {
	if len(ids) != 1 {
		return false
	}
	key := f[ids[0]]
	return key.alone >= minLoads && now < key.last.Add(pause)
}

// note takes a failed load, and returns the suspects that it had. With any, it is a repeat.
// Its other keys become suspects all the same, as one of them may be at fault too.
func (f *failingKeys) note(ids []string, r report) suspectSet {
	suspects := f.suspects(ids, r.began)
	for _, id := range ids {
		key, suspect := f.suspect(id, len(ids), r.began)
		if !suspect {
			key = failingKey{}
		}
		if len(ids) == 1 {
			key.alone += max(1, int(r.wasted*minLoads/2)) // two timeouts are enough
		} else if key.alone > 0 {
			continue // a bad neighbour must not prolong its pause
		}
		key.last = r.ended
		f.put(id, key)
	}
	return suspects
}

func (f *failingKeys) put(id string, key failingKey) {
	if *f == nil {
		*f = make(failingKeys)
	}
	if _, known := (*f)[id]; !known && len(*f) >= maxFailingKeys {
		f.evictOne()
	}
	(*f)[id] = key
}

// evictOne drops the least recent of a few keys, so that one which fails often stays.
func (f failingKeys) evictOne() {
	victim, last, seen := "", clock.Never, 0
	for id, key := range f {
		if key.last < last {
			victim, last = id, key.last
		}
		if seen++; seen == 8 {
			break
		}
	}
	delete(f, victim)
}

// forget takes a load that has succeeded. A batch does so if any of its keys does, so it does
// not clear one that has failed alone.
func (f failingKeys) forget(ids []string) {
	if len(f) == 0 {
		return
	}
	for _, id := range ids {
		if len(ids) == 1 || f[id].alone == 0 {
			delete(f, id)
		}
	}
}
