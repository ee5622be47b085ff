package levee

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A key whose load has failed, and which has a copy to serve meanwhile, rests
// before the next try. The rest doubles with each failure in a row.
const (
	firstRest  = 100 * time.Millisecond
	lastRest   = 2 * time.Second
	maxResting = 10_000
)

// retries holds the keys that are failing.
type retries[K comparable] struct {
	size atomic.Int64 // spares reads the lock while nothing fails

	mu      sync.Mutex
	failing map[K]failure
}

type failure struct {
	err   error
	rest  time.Duration
	until clock.Instant
}

func (r *retries[K]) failed(key K, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, known := r.failing[key]
	if r.failing == nil || !known && len(r.failing) >= maxResting {
		// With that many failing, it is the breaker that spaces the tries.
		r.failing = make(map[K]failure)
	}
	rest := min(max(2*last.rest, firstRest), lastRest)
	r.failing[key] = failure{err: err, rest: rest, until: clock.Now().Add(rest)}
	r.size.Store(int64(len(r.failing)))
}

// resting returns the key's last error if it is too soon to try again.
func (r *retries[K]) resting(key K, now clock.Instant) error {
	if r.size.Load() == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if f := r.failing[key]; now < f.until {
		return f.err
	}
	return nil
}

func (r *retries[K]) forget(key K) {
	if r.size.Load() == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.failing, key)
	r.size.Store(int64(len(r.failing)))
}

// noteFailure rests the keys whose callers will get a copy instead of the error,
// and logs it, as nobody else will.
func (c *Cache[K, V]) noteFailure(jobs []*job[K, V], err error) {
	for _, j := range jobs {
		if c.hasLastResort(j) {
			c.retries.failed(j.Key, err)
			c.logRefresh.Do(func() { c.cfg.Logger.Warn("levee: a reload failed; the cached copy is served meanwhile", "error", err) })
		}
	}
}

// rests ends a job whose key is resting. Its callers take the copy.
func (c *Cache[K, V]) rests(j *job[K, V]) (ended bool) {
	err := c.retries.resting(j.Key, clock.Now())
	if err == nil || !c.hasLastResort(j) {
		return false
	}
	j.fail(err)
	return true
}

func (c *Cache[K, V]) hasLastResort(j *job[K, V]) bool {
	e := j.Backup().Entry
	return e != nil && clock.Now() < c.lastResortUntil(j.Key, e)
}
