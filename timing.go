package levee

import (
	"slices"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/status"
)

// A Histogram is how long loader calls have taken, to their real end.
type Histogram struct {
	// Buckets are in order of UpTo, and the last one's is Forever.
	Buckets []Bucket
	// Sum is the time of all the calls, and Slowest of the longest.
	Sum, Slowest time.Duration
}

// A Bucket counts the calls that took longer than the bucket before it allows, and at most UpTo.
type Bucket struct {
	UpTo  time.Duration
	Count uint64
}

// slowLoad is the time from which a dashboard names a load.
const slowLoad = time.Second

// A call is one of a loader. id is the text of its first key.
type call struct {
	id           string
	began, ended clock.Instant
}

func (c call) took() time.Duration { return c.ended.Sub(c.began) }

// A loadLog follows one cache's loader calls.
type loadLog struct {
	mu                sync.Mutex
	calls, keys       uint64
	running           map[uint64]call // by its place among the calls
	peak              int
	counts            [len(status.LoadBounds) + 1]uint64
	sum               time.Duration
	slowest, lastSlow call

	errors      uint64
	lastError   error
	lastErrorID string
	lastErrorAt time.Time
}

func (l *loadLog) begin(id string, keys int) (number uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls++
	l.keys += uint64(keys)
	if l.running == nil {
		l.running = make(map[uint64]call)
	}
	l.running[l.calls] = call{id: id, began: clock.Now()}
	l.peak = max(l.peak, len(l.running))
	return l.calls
}

func (l *loadLog) end(number uint64) {
	now := clock.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.running[number]
	delete(l.running, number)
	c.ended = now
	bucket, _ := slices.BinarySearch(status.LoadBounds[:], c.took())
	l.counts[bucket]++
	if l.sum += c.took(); c.took() >= l.slowest.took() {
		l.slowest = c
	}
	if c.took() >= slowLoad {
		l.lastSlow = c
	}
}

func (l *loadLog) failed(id string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.errors++
	l.lastError, l.lastErrorID, l.lastErrorAt = err, id, time.Now()
}

// describe adds the calls that a dashboard names.
func (l *loadLog) describe(s *status.Cache) {
	l.mu.Lock()
	now, slow, running := clock.Now(), l.lastSlow, false
	for _, c := range l.running {
		if c.ended = now; c.took() >= slowLoad && (!running || c.began < slow.began) {
			slow, running = c, true
		}
	}
	s.Slowest = status.Load{Key: l.slowest.id, Took: milliseconds(l.slowest.took())}
	err, failure := l.lastError, status.Failure{Key: l.lastErrorID, Age: time.Since(l.lastErrorAt).Milliseconds()}
	l.mu.Unlock()

	if slow.began != 0 {
		s.Slow = &status.Load{Key: slow.id, Took: milliseconds(slow.took()), Running: running, Age: now.Sub(slow.ended).Milliseconds()}
	}
	if err != nil {
		failure.Text = status.ErrorText(err) // which is the user's code
		s.LastError = &failure
	}
}

func (l *loadLog) read(s *Stats) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.Loads, s.LoadedKeys = l.calls, l.keys
	s.Running, s.PeakRunning = len(l.running), l.peak
	s.LoadErrors, s.LastError, s.LastErrorAt = l.errors, l.lastError, l.lastErrorAt
	s.LoadTimes = Histogram{Buckets: make([]Bucket, len(l.counts)), Sum: l.sum, Slowest: l.slowest.took()}
	for i, upTo := range append(status.LoadBounds[:], Forever) {
		s.LoadTimes.Buckets[i] = Bucket{UpTo: upTo, Count: l.counts[i]}
	}
}
