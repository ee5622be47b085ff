package levee

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A lagClock knows until when a replica may lack the writes that this process has
// learned of. Keys share its slots, which bounds its memory and errs on the safe
// side: a load may be kept briefly that could have been kept long.
//
// A nil lagClock is a cache without ReplicaLag.
type lagClock struct {
	lag   time.Duration
	seed  maphash.Seed
	all   atomic.Int64
	slots [1 << 14]atomic.Int64
}

func newLagClock(lag time.Duration) *lagClock {
	if lag == 0 {
		return nil
	}
	return &lagClock{lag: lag, seed: maphash.MakeSeed()}
}

func (l *lagClock) slot(id string) *atomic.Int64 {
	return &l.slots[maphash.String(l.seed, id)%uint64(len(l.slots))]
}

func (l *lagClock) written(id string) {
	if l != nil {
		l.slot(id).Store(int64(clock.Now().Add(l.lag)))
	}
}

func (l *lagClock) cleared() {
	if l != nil {
		l.all.Store(int64(clock.Now().Add(l.lag)))
	}
}

// lagEnd is until when j's load may have missed a write.
func (c *Cache[K, V]) lagEnd(j *job[K, V]) clock.Instant {
	if c.lag == nil {
		return 0
	}
	end := clock.Instant(c.lag.all.Load())
	if c.topic != nil {
		end = max(end, c.topic.RaisedAt().Add(c.lag.lag))
	}
	if j.leased() {
		return max(end, j.lagEnd) // the record knows exactly
	}
	return max(end, clock.Instant(c.lag.slot(j.id).Load()))
}
