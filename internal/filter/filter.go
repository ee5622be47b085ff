// Package filter keeps a Bloom filter of the keys that exist, in step with every
// write in the fleet. docs/formats.md describes how it is stored.
//
// Each process has the whole filter, so a refusal costs no network call. Redis only passes
// on the bits, and collects the keys that are written during a scan.
//
// The invariant: a filter refuses only if it holds each key that its scan found
// and each key that a write has announced since that scan was registered. A write
// commits before it is announced, so it is either seen by a scan that registers
// later or noted for one that has registered already. The same goes for a
// download, which notes the announcements that it hears from before it begins.
package filter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
)

// Config sets up a Filter.
type Config struct {
	// Scan passes the text of every key to add.
	Scan         func(ctx context.Context, add func(text []byte)) error
	Expected     int
	Rate         float64
	RebuildEvery time.Duration
	ReplicaLag   time.Duration
	Log          *slog.Logger
}

// A Filter is one cache's filter in one process.
type Filter struct {
	cfg     Config
	current atomic.Pointer[edition]
	era     atomic.Uint64 // changes when writes may have gone unannounced
	wake    chan struct{}
	used    atomic.Bool  // a key has been judged since Redis was last asked for its edition
	revoked atomic.Int64 // see Revoke; 0 once Redis has been told

	scans, failedScans atomic.Uint64

	mu      sync.Mutex
	noting  bool     // an edition is on its way
	noted   []digest // and may lack these
	problem error
	changed chan struct{} // closed and replaced when current or problem changes
}

// An edition is the bits of one scan, and of the writes since.
type edition struct {
	*bloom
	id           string
	began, ended clock.Instant // of its scan

	era   uint64
	link  Link        // nil without Redis
	shard *pipe.Shard // that announces its keys

	needsRebuild atomic.Bool // too full, or known to lack a key
}

const (
	// tooFull is how far the estimated rate may pass the one asked for.
	tooFull = 1.25
	// maxNoted is how many writes one scan or download may overlap.
	maxNoted = 1 << 22
)

var errTooManyWrites = fmt.Errorf("more than %d keys were written meanwhile", maxNoted)

// New returns a filter that refuses nothing until Run has built or fetched one.
func New(cfg Config) *Filter {
	return &Filter{cfg: cfg, wake: make(chan struct{}, 1), changed: make(chan struct{})}
}

// A Verdict is what the filter says of a key.
type Verdict uint8

// The verdicts.
const (
	Admitted       Verdict = iota
	ProbablyAbsent         // not in the filter, which may be out of step
	Refused
)

// Judge tests the text of a key.
func (f *Filter) Judge(text []byte) Verdict {
	if !f.used.Load() {
		f.used.Store(true)
	}
	switch e := f.current.Load(); {
	case e == nil || e.has(digestOfText(text)):
		return Admitted
	case f.inStep(e):
		return Refused
	}
	return ProbablyAbsent
}

func (f *Filter) inStep(e *edition) bool {
	// The link is asked first: when it comes back, the era has already changed.
	return e != nil && (e.link == nil || e.link.Linked() && e.shard.Up()) && e.era == f.era.Load()
}

// Add takes in a key that has been written.
func (f *Filter) Add(id string) {
	d := digestOf(id)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.noting && len(f.noted) < maxNoted {
		f.noted = append(f.noted, d)
	}
	if e := f.current.Load(); e != nil {
		e.add(d)
		f.checkFill(e)
	}
}

func (f *Filter) checkFill(e *edition) {
	if e.falsePositiveRate() > tooFull*f.cfg.Rate {
		f.reject(e)
	}
}

// Missed asks for a rebuild, as a key exists that was never announced.
func (f *Filter) Missed() {
	if e := f.current.Load(); e != nil {
		f.reject(e)
	}
}

func (f *Filter) reject(e *edition) {
	if !e.needsRebuild.Swap(true) {
		f.Wake()
	}
}

// Outdate stops refusals until the filter has been fetched or built again.
func (f *Filter) Outdate() {
	f.era.Add(1)
	f.Wake()
}

// Revoke is Outdate for a Redis that has gone back to before the given time. What it holds
// from then may lack keys whose writers are gone, so it has to be built again.
func (f *Filter) Revoke(before clock.Instant) {
	f.revoked.Store(int64(before))
	f.Outdate()
}

// Wake has Run look for a new edition now.
func (f *Filter) Wake() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// replace puts the edition that get returns into use, with the keys added while get ran.
func (f *Filter) replace(get func() (*edition, error)) error {
	f.mu.Lock()
	f.noting = true
	f.mu.Unlock()

	e, err := get()

	f.mu.Lock()
	defer f.mu.Unlock()
	noted := f.noted
	f.noting, f.noted = false, nil
	if err != nil {
		return err
	}
	if len(noted) == maxNoted {
		return errTooManyWrites
	}
	for _, d := range noted {
		e.add(d)
	}
	f.checkFill(e)
	f.current.Store(e)
	f.announce(nil)
	return nil
}

func (f *Filter) report(problem error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.announce(problem)
}

func (f *Filter) announce(problem error) {
	f.problem = problem
	close(f.changed)
	f.changed = make(chan struct{})
}

// WaitInUse waits until the filter refuses keys. If ctx ends first, the error
// includes the last thing that went wrong.
func (f *Filter) WaitInUse(ctx context.Context) error {
	for {
		f.mu.Lock()
		problem, changed := f.problem, f.changed
		f.mu.Unlock()
		if f.inStep(f.current.Load()) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), problem)
		}
	}
}

// A Reading is the state of a filter.
type Reading struct {
	InUse                   bool
	Bytes                   int
	Fill, FalsePositiveRate float64
	Age                     time.Duration
	Scans, FailedScans      uint64
}

// Read returns the filter's state.
func (f *Filter) Read() Reading {
	r := Reading{Scans: f.scans.Load(), FailedScans: f.failedScans.Load()}
	if e := f.current.Load(); e != nil {
		r.InUse, r.Bytes, r.Age = f.inStep(e), e.bytes(), clock.Now().Sub(e.began)
		r.Fill, r.FalsePositiveRate = e.fill(), e.falsePositiveRate()
	}
	return r
}
