package freshness

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/backoff"
	"github.com/levee/levee/internal/clock"
)

// Retries spaces the reloads of a key that keeps failing.
var Retries = backoff.Doubling{First: 100 * time.Millisecond, Max: 2 * time.Second}

const maxFailing = 10_000

// Failures holds the keys whose last load failed, and which have a copy to serve
// meanwhile. Each is in back-off for a while before it is loaded again.
type Failures[K comparable] struct {
	size atomic.Int64 // spares reads the lock while nothing fails

	mu      sync.Mutex
	failing map[K]failure
}

type failure struct {
	err   error
	pause time.Duration
	until clock.Instant
}

// Note takes a failed load of the key.
func (f *Failures[K]) Note(key K, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, known := f.failing[key]
	if f.failing == nil || !known && len(f.failing) >= maxFailing {
		// With that many failing, it is the breaker that spaces the tries.
		f.failing = make(map[K]failure)
	}
	pause := Retries.After(last.pause)
	f.failing[key] = failure{err: err, pause: pause, until: clock.Now().Add(pause)}
	f.size.Store(int64(len(f.failing)))
}

// InBackoff returns the key's last error if it is too soon to try again.
func (f *Failures[K]) InBackoff(key K, now clock.Instant) error {
	if f.size.Load() == 0 {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if last := f.failing[key]; now < last.until {
		return last.err
	}
	return nil
}

// Forget ends the key's back-off, after a success or a write.
func (f *Failures[K]) Forget(key K) {
	if f.size.Load() == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.failing, key)
	f.size.Store(int64(len(f.failing)))
}
