package audit

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

// A sampler picks one hit from each round, and gives every hit of that round the same chance.
//
// Each hit draws a random number, and the lowest wins. Of n hits only about ln(n) are the lowest
// so far, so all the others write nothing and take no lock, at any rate of traffic.
type sampler[K comparable] struct {
	lowest atomic.Uint64 // noDraw until the round's first hit

	mu    sync.Mutex
	key   K
	began chan clock.Instant // has room for the time of the round's first hit
}

const noDraw = math.MaxUint64

func newSampler[K comparable]() *sampler[K] {
	s := &sampler[K]{began: make(chan clock.Instant, 1)}
	s.lowest.Store(noDraw)
	return s
}

func (s *sampler[K]) note(key K) {
	if draw := rand.Uint64(); draw < s.lowest.Load() {
		s.enter(key, draw)
	}
}

func (s *sampler[K]) enter(key K, draw uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lowest := s.lowest.Load()
	if lowest == noDraw {
		s.began <- clock.Now() // next emptied the channel before it began this round
	}
	if draw < lowest {
		s.key = key
		s.lowest.Store(draw)
	}
}

// next ends the round when it has lasted so long, and returns its pick. A round is timed from its
// first hit, so an idle cache needs no timer. next reports false if ctx ends first.
func (s *sampler[K]) next(ctx context.Context, round time.Duration) (key K, ok bool) {
	select {
	case began := <-s.began:
		if !clock.Sleep(ctx, began.Add(round).Sub(clock.Now())) {
			return key, false
		}
	case <-ctx.Done():
		return key, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lowest.Store(noDraw)
	return s.key, true
}
