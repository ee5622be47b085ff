// Package pins keeps the schedule on which a cache's pinned keys are reloaded. The
// local tier holds their entries.
package pins

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee/internal/backoff"
	"github.com/levee/levee/internal/clock"
)

// Max is the most pins that a cache may have.
const Max = 10_000

// ErrTooMany is the result of passing Max.
var ErrTooMany = fmt.Errorf("levee: a cache may have %d pins; none of these keys was pinned", Max)

// Config ties a Schedule to its cache.
type Config[K comparable] struct {
	// SetPinned tells the local tier of each change.
	SetPinned func(key K, pinned bool)
	// DueAt is when a key's entry next needs work, and zero if it has none to go on with.
	DueAt func(key K) clock.Instant
	// Refresh starts that work, and does not wait for it.
	Refresh func(keys []K)
	// Retries spaces the refreshes of a key that stays due.
	Retries backoff.Doubling
}

// A Schedule is the pinned keys of one cache.
type Schedule[K comparable] struct {
	cfg  Config[K]
	news chan struct{}

	mu   sync.Mutex
	pins map[K]*retry
}

type retry struct {
	pause time.Duration
	at    clock.Instant
}

// New returns an empty schedule.
func New[K comparable](cfg Config[K]) *Schedule[K] {
	return &Schedule[K]{cfg: cfg, news: make(chan struct{}, 1), pins: make(map[K]*retry)}
}

// Add pins all of the keys, or none. Call Wake once their first loads have begun.
func (s *Schedule[K]) Add(keys map[K]struct{}) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var added []K
	for key := range keys {
		if s.pins[key] == nil {
			added = append(added, key)
		}
	}
	if len(s.pins)+len(added) > Max {
		return ErrTooMany
	}
	for _, key := range added {
		s.pins[key] = new(retry)
		s.cfg.SetPinned(key, true)
	}
	return nil
}

// Remove ends the pins of the keys.
func (s *Schedule[K]) Remove(keys []K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.pins, key)
		s.cfg.SetPinned(key, false)
	}
}

// Wake has Run look at every pin now.
func (s *Schedule[K]) Wake() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

// Run refreshes each pinned key when it is due, until ctx ends. Every process that
// pins a key does so, and the lease picks one to load it.
//
// watch is called once there is a pin, so that a cache with none costs its writers nothing.
func (s *Schedule[K]) Run(ctx context.Context, watch func() (stop func())) {
	var stop func()
	defer func() {
		if stop != nil {
			stop()
		}
	}()
	for next := clock.Never; ; { // a pass before any news would split the batch of the first Pin
		var timer <-chan time.Time
		if next != clock.Never {
			timer = time.After(next.Sub(clock.Now()))
		}
		select {
		case <-timer:
		case <-s.news:
		case <-ctx.Done():
			return
		}
		if stop == nil && s.any() {
			stop = watch()
		}
		due, at, pins := s.due()
		s.cfg.Refresh(due)
		next = at

		// A pass looks at every pin, so the more there are, the longer it waits before the next.
		select {
		case <-time.After(5*time.Millisecond + time.Duration(pins)*10*time.Microsecond):
		case <-ctx.Done():
			return
		}
	}
}

func (s *Schedule[K]) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pins) > 0
}

// due returns the keys to refresh now, and when to look again.
func (s *Schedule[K]) due() (keys []K, next clock.Instant, pins int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, next := clock.Now(), clock.Never
	for key, r := range s.pins {
		if at := s.cfg.DueAt(key); now < at {
			*r, next = retry{}, min(next, at)
			continue
		}
		if now >= r.at {
			keys = append(keys, key)
			r.pause = s.cfg.Retries.After(r.pause)
			r.at = now.Add(r.pause)
		}
		next = min(next, now.Add(s.cfg.Retries.First), r.at) // to see the new entry in time for its own refresh
	}
	return keys, next, len(s.pins)
}
