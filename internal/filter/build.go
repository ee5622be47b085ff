package filter

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee/internal/backoff"
	"github.com/levee/levee/internal/clock"
)

const (
	minKeys = 1024
	// A filter has room for a quarter more keys than were scanned.
	headroom = 1.25
	// blockLen is how many digests are kept together. One slice would be copied as it grew.
	blockLen = 1 << 14
)

// scanRetries spaces the scans that follow a failed one.
var scanRetries = backoff.Doubling{First: time.Second, Max: 5 * time.Minute}

// Run keeps the filter of a cache that has no Redis, until ctx ends.
func (f *Filter) Run(ctx context.Context) {
	var retry time.Duration
	for ctx.Err() == nil {
		e, era := f.current.Load(), f.era.Load()
		if e != nil && clock.Now() < f.dueAt(e) {
			f.sleepUntilWoken(ctx, f.dueAt(e).Sub(clock.Now()))
			continue
		}
		err := f.replace(func() (*edition, error) {
			began := clock.Now()
			b, err := f.scan(ctx)
			return &edition{bloom: b, era: era, began: began, ended: clock.Now()}, err
		})
		retry = f.scanned(ctx, err, retry)
		clock.Sleep(ctx, retry)
	}
}

// dueAt is when e is to be rebuilt.
func (f *Filter) dueAt(e *edition) clock.Instant {
	earliest := f.earliestScan(e.began, e.ended)
	if e.needsRebuild.Load() || e.link == nil && !f.inStep(e) { // with Redis, a download brings it into step
		return earliest
	}
	return max(earliest, e.ended.Add(f.cfg.RebuildEvery))
}

// earliestScan is the earliest that a scan may follow another. Whatever calls for them,
// the database spends at most a quarter of its time being scanned.
func (f *Filter) earliestScan(began, ended clock.Instant) clock.Instant {
	return ended.Add(3 * max(ended.Sub(began)-f.cfg.ReplicaLag, 0))
}

// scan reads every key. It keeps their digests until the end, so that the filter
// is sized by their true number and the database is read once.
func (f *Filter) scan(ctx context.Context) (*bloom, error) {
	clock.Sleep(ctx, f.cfg.ReplicaLag) // for the writes from before the scan was registered

	var blocks [][]digest
	n := 0
	err := f.cfg.Scan(ctx, func(text []byte) {
		if n%blockLen == 0 {
			blocks = append(blocks, make([]digest, 0, blockLen))
		}
		blocks[n/blockLen] = append(blocks[n/blockLen], digestOfText(text))
		n++
	})
	if ctx.Err() != nil {
		err = context.Cause(ctx) // an iterator may end in silence when it is cancelled
	}
	if err != nil {
		return nil, err
	}

	room := max(int(float64(n)*headroom), minKeys)
	if f.current.Load() == nil {
		room = max(room, f.cfg.Expected)
	}
	b, err := sizedFor(room, f.cfg.Rate)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		for _, d := range block {
			b.add(d)
		}
	}
	return b, nil
}

// scanned counts and logs the end of a scan, and returns the pause before the next.
func (f *Filter) scanned(ctx context.Context, err error, lastPause time.Duration) time.Duration {
	switch {
	case ctx.Err() != nil:
		return 0
	case err == nil:
		f.scans.Add(1)
		return 0
	}
	f.failedScans.Add(1)
	f.report(fmt.Errorf("the scan of the keys failed: %w", err))
	pause := scanRetries.After(lastPause)
	f.cfg.Log.Warn("levee: the filter could not be built", "error", err, "retry_in", pause)
	return pause
}

// sleepUntilWoken is sleep that Wake cuts short. It reports whether it was cut short.
func (f *Filter) sleepUntilWoken(ctx context.Context, d time.Duration) (early bool) {
	select {
	case <-time.After(d):
		return false
	case <-f.wake:
	case <-ctx.Done():
	}
	return true
}
