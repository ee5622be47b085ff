// Package hotkeys finds the keys that are read most, and shares them with the fleet.
package hotkeys

import (
	"cmp"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
)

const (
	sets, ways = 128, 8

	// TickEvery is how often the sketch's owner calls Tick.
	TickEvery = time.Second
	halfLife  = 3 * time.Second

	// Sampling aims at this many samples between ticks. A burst is taken in full for
	// a while, and then thinned by half for each further thinEvery samples.
	targetSamples = 1 << 14
	burstSamples  = 1 << 17
	thinEvery     = 1 << 12
)

// A Sketch counts a sample of reads in fixed memory, by Space-Saving within small
// sets: a new key takes the place of its set's least read. A key with more than
// about a thousandth of the reads keeps its place.
type Sketch[K comparable] struct {
	skip atomic.Uint32 // one read in skip+1, a power of two, is a sample
	_    [60]byte      // every read loads skip, and every sample writes what follows

	mu      sync.Mutex
	seed    maphash.Seed
	slots   [sets][ways]slot[K]
	used    bool // a slot was, at the last tick
	samples int
	reads   uint64        // that those samples stand for
	ticked  clock.Instant // when both were last reset
	seconds float64       // that the counts covered then, faded as they are
}

type slot[K comparable] struct {
	key       K
	count     float64
	inherited float64 // the part of count that earlier keys earned
}

// New returns an empty sketch.
func New[K comparable]() *Sketch[K] { return &Sketch[K]{seed: maphash.MakeSeed(), ticked: clock.Now()} }

// Note counts a read. It never waits and never allocates.
func (s *Sketch[K]) Note(key K) {
	if skip := s.skip.Load(); rand.Uint32()&skip == 0 {
		s.sample(key, skip)
	}
}

func (s *Sketch[K]) sample(key K, skip uint32) {
	set := &s.slots[maphash.Comparable(s.seed, key)%sets]
	if !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	s.reads += uint64(skip) + 1
	if s.samples++; s.samples >= burstSamples && s.samples%thinEvery == 0 {
		s.skip.Store(skip<<1 | 1)
	}
	least := &set[0]
	for i := range set {
		if set[i].key == key && set[i].count > 0 {
			set[i].count += float64(skip) + 1
			return
		}
		if set[i].count < least.count {
			least = &set[i]
		}
	}
	*least = slot[K]{key: key, count: least.count + float64(skip) + 1, inherited: least.count}
}

// Tick fades the counts, and fits the sampling to the traffic. It reports whether
// there has been any since the last tick.
func (s *Sketch[K]) Tick() (read bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := clock.Now()
	elapsed := now.Sub(s.ticked).Seconds()
	fade := math.Exp2(-elapsed / halfLife.Seconds())
	read = s.reads > 0
	if read || s.used {
		s.used = s.fade(fade)
	}
	s.skip.Store(1<<bits.Len64(s.reads/(2*targetSamples)) - 1)
	s.samples, s.reads, s.ticked, s.seconds = 0, 0, now, (s.seconds+elapsed)*fade
	return read
}

// fade reports whether any key is left.
func (s *Sketch[K]) fade(by float64) (used bool) {
	for i := range s.slots {
		for j := range s.slots[i] {
			k := &s.slots[i][j]
			if k.count, k.inherited = k.count*by, k.inherited*by; k.count < 0.01 {
				*k = slot[K]{}
			} else {
				used = true
			}
		}
	}
	return used
}

// A Hot is a key with its reads per second.
type Hot[K comparable] struct {
	Key  K
	Rate float64
}

// Top returns up to n keys, the most read first.
func (s *Sketch[K]) Top(n int) []Hot[K] {
	top := make([]Hot[K], 0, sets*ways)
	s.mu.Lock()
	// Over less time than this, a few reads would make a wild rate.
	seconds := max(s.seconds+clock.Now().Sub(s.ticked).Seconds(), 0.1)
	for i := range s.slots {
		for _, slot := range &s.slots[i] {
			if own := slot.count - slot.inherited; own > 0 {
				top = append(top, Hot[K]{slot.key, own / seconds})
			}
		}
	}
	s.mu.Unlock()
	return hottest(top, n)
}

func hottest[K comparable](keys []Hot[K], n int) []Hot[K] {
	slices.SortFunc(keys, func(a, b Hot[K]) int { return cmp.Compare(b.Rate, a.Rate) })
	return keys[:max(min(n, len(keys)), 0)]
}
