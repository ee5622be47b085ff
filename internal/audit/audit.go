// Package audit measures how often a cache serves a value that its origin no longer has, and
// repairs those that it finds. The usual cause is a commit that nobody followed with a write.
//
// A cached value and its row also differ in ordinary use, between each commit and its write.
// So a sampled hit goes through these steps, and is a mismatch only if it passes all of them:
//
//  1. The key is watched for writes, and only then is its entry read again.
//  2. A load gives another value than the entry has.
//  3. A second load, a little later, gives the same value as the first.
//  4. The grace passes, and the process catches up on the fleet's writes.
//  5. No write of the key, of the cache or of the entry's tags has come since the first step,
//     and none can have been missed.
//
// Wherever the audit cannot tell, it drops the sample and counts nothing.
package audit

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/codec"
	"github.com/levee/levee/internal/local"
	"github.com/levee/levee/internal/nested"
)

const (
	// grace is how long a commit's write may take to arrive.
	grace = 5 * time.Second
	// betweenLoads lets a value that holds the time of its load, in whole seconds, show that it does.
	betweenLoads = time.Second
	// maxWatches bounds the goroutines, and the values that they hold.
	maxWatches = 64

	// So many mismatches are logged at once, and after those one in each interval.
	logBurst = 20
	logEvery = 6 * time.Second
)

// A Cache is what is audited. An id is the text of a key.
type Cache[K comparable, V any] interface {
	// ID reports false for a key that has no text.
	ID(key K) (id string, ok bool)
	// Cached returns the fresh entry that a read would get from a tier, or nil.
	Cached(ctx context.Context, key K, id string) *local.Entry[V]
	// Load asks the origin and caches nothing. It returns nil if it has no answer to rely on.
	Load(ctx context.Context, key K, id string) *local.Entry[V]
	// Invalidate removes the key from every tier of every process.
	Invalidate(ctx context.Context, id string)
}

// A Link is how a process hears of the others' writes. Package link documents the methods.
type Link interface {
	Linked() bool
	Epoch() uint64
	CatchUp(ctx context.Context) nested.Known
}

// Config sets up an Auditor.
type Config[K comparable, V any] struct {
	Cache      Cache[K, V]
	Rate       float64 // the most samples in a second; it must be positive
	ReplicaLag time.Duration
	Log        *slog.Logger

	// These are nil for a cache that lives in one process.
	Link  Link
	Codec codec.Codec[V]
}

// An Auditor audits one cache. A nil Auditor takes hits and writes, and counts nothing.
type Auditor[K comparable, V any] struct {
	cfg     Config[K, V]
	samples *sampler[K]
	loading chan struct{} // full while a load runs or waits for its permit

	mu      sync.Mutex
	watches map[string]*watch[K, V]

	audited, mismatches   atomic.Uint64
	logMismatch           *rate.Limiter
	logUnsteady, logCodec rate.Sometimes
}

// New returns an Auditor, which does nothing until Run is called.
func New[K comparable, V any](cfg Config[K, V]) *Auditor[K, V] {
	if cfg.Link == nil {
		cfg.Link = alone{}
	}
	return &Auditor[K, V]{
		cfg: cfg, samples: newSampler[K](), loading: make(chan struct{}, 1), watches: make(map[string]*watch[K, V]),
		logMismatch: rate.NewLimiter(rate.Every(logEvery), logBurst),
		logUnsteady: rate.Sometimes{Interval: time.Hour}, logCodec: rate.Sometimes{Interval: time.Hour},
	}
}

// alone is the Link of a process that makes every write itself.
type alone struct{}

func (alone) Linked() bool                         { return true }
func (alone) Epoch() uint64                        { return 0 }
func (alone) CatchUp(context.Context) nested.Known { return nested.Known{Keys: true, Tags: true} }

// Hit takes a read that a tier has answered with a fresh entry. It never allocates.
func (a *Auditor[K, V]) Hit(key K) {
	if a != nil {
		a.samples.note(key)
	}
}

// Counts returns how many samples have been judged, and how many of those were mismatches.
func (a *Auditor[K, V]) Counts() (audited, mismatches uint64) {
	if a == nil {
		return 0, 0
	}
	mismatches = a.mismatches.Load() // they are added last, so in this order they never exceed the total
	return a.audited.Load(), mismatches
}

// Run audits until ctx ends, and returns once its goroutines have.
func (a *Auditor[K, V]) Run(ctx context.Context) {
	var suspects sync.WaitGroup
	defer suspects.Wait()
	round := time.Duration(float64(time.Second) / a.cfg.Rate)
	for {
		key, ok := a.samples.next(ctx, round)
		if !ok {
			return
		}
		if w := a.examine(ctx, key); w != nil {
			suspects.Go(func() { a.conclude(ctx, w, a.confirm(ctx, w)) })
		}
	}
}
