package origin

import (
	"time"

	"github.com/levee/levee/internal/clock"
)

const (
	// maxLookahead bounds the loads that hold leases and wait for a permit.
	maxLookahead = 4096
	// assumedLoadTime stands in until a load has been timed.
	assumedLoadTime = 10 * time.Millisecond
)

// A lookahead works out how many loads should prepare beyond those that could start now.
//
// With every permit busy, limit/loadTime loads start each second. To keep that up, as
// many must be preparing as will start during one preparation. With Redis nearby and
// loads of a few milliseconds that is none, and a turn is as good as a permit.
// The queue's lock guards it.
type lookahead struct {
	leaseTime time.Duration // a moving average, which follows a rise at once
	loadTime  time.Duration // a moving average; 0 until a load has ended
	lastGrant clock.Instant
}

// span is the time that the lookahead covers. It is two preparations, because the
// replies from a distant Redis come in bunches.
func (l *lookahead) span() time.Duration { return 2 * l.leaseTime }

func (l *lookahead) turns(limit, running int) int {
	if l.leaseTime == 0 {
		return 0
	}
	loadTime := l.loadTime
	if loadTime == 0 {
		loadTime = assumedLoadTime
	}
	// Loads that hang never reach the average, but no permit changes hands while they do.
	if running >= limit {
		loadTime = max(loadTime, clock.Now().Sub(l.lastGrant))
	}
	return int(min(float64(limit)*float64(l.span())/float64(loadTime), maxLookahead))
}

func (l *lookahead) noteLease(took time.Duration) {
	l.leaseTime = max(took, l.leaseTime+(took-l.leaseTime)/16)
}

func (l *lookahead) noteLoad(took time.Duration) {
	if l.loadTime > 0 {
		// One slow query among quick ones must not empty the lookahead, which would
		// leave permits idle for several round trips.
		took = l.loadTime + (min(took, max(8*l.loadTime, time.Millisecond))-l.loadTime)/8
	}
	l.loadTime = max(took, time.Microsecond)
}

// NoteLeaseTime takes the time that a load has spent asking Redis for its leases, or
// that a like call has taken.
func (q *Queue) NoteLeaseTime(took time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lookahead.noteLease(took)
}
