package levee

import (
	"slices"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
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

var bucketBounds = [...]time.Duration{
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, Forever,
}

// A loadLog follows one cache's loader calls.
type loadLog struct {
	mu            sync.Mutex
	calls, keys   uint64
	running, peak int
	counts        [len(bucketBounds)]uint64
	sum, slowest  time.Duration
	errors        uint64
	lastError     error
	lastErrorAt   time.Time
}

func (l *loadLog) begin(keys int) (began clock.Instant) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls++
	l.keys += uint64(keys)
	l.running++
	l.peak = max(l.peak, l.running)
	return clock.Now()
}

func (l *loadLog) end(began clock.Instant) {
	took := clock.Now().Sub(began)
	bucket, _ := slices.BinarySearch(bucketBounds[:], took)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running--
	l.counts[bucket]++
	l.sum, l.slowest = l.sum+took, max(l.slowest, took)
}

func (l *loadLog) failed(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.errors++
	l.lastError, l.lastErrorAt = err, time.Now()
}

func (l *loadLog) read(s *Stats) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.Loads, s.LoadedKeys = l.calls, l.keys
	s.Running, s.PeakRunning = l.running, l.peak
	s.LoadErrors, s.LastError, s.LastErrorAt = l.errors, l.lastError, l.lastErrorAt
	s.LoadTimes = Histogram{Buckets: make([]Bucket, len(bucketBounds)), Sum: l.sum, Slowest: l.slowest}
	for i, upTo := range bucketBounds {
		s.LoadTimes.Buckets[i] = Bucket{UpTo: upTo, Count: l.counts[i]}
	}
}
