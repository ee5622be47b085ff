package measure

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/work"
)

// A sample is one contender's turn in a round. Allocations are those of the whole
// process, so they include what a library does in the background.
type sample struct {
	ops           int64
	elapsed       time.Duration
	allocs, bytes uint64
}

// A loop works until stop is set, at least once, and returns how much it did.
type loop func(worker int, stop *atomic.Bool) (ops int64, err error)

// drive times workers goroutines for length.
func drive(workers int, length time.Duration, work loop) (sample, error) {
	var (
		stop          atomic.Bool
		ops           atomic.Int64
		before, after runtime.MemStats
	)
	runtime.GC() // so that nobody collects the garbage of the turn before
	runtime.ReadMemStats(&before)
	start := time.Now()
	defer time.AfterFunc(length, func() { stop.Store(true) }).Stop()
	err := together(workers, func(worker int, _ time.Time) error {
		n, err := work(worker, &stop)
		ops.Add(n)
		return err
	})
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	return sample{ops.Load(), elapsed, after.Mallocs - before.Mallocs, after.TotalAlloc - before.TotalAlloc}, err
}

// together starts n goroutines, releases them at one instant, and returns the
// first of their errors.
func together(n int, fn func(i int, released time.Time) error) error {
	var (
		ready, done sync.WaitGroup
		released    time.Time
	)
	gate, errs := make(chan struct{}), make([]error, n)
	ready.Add(n)
	for i := range n {
		done.Go(func() {
			ready.Done()
			<-gate
			errs[i] = fn(i, released)
		})
	}
	ready.Wait()
	released = time.Now()
	close(gate)
	done.Wait()
	return cmp.Or(errs...)
}

// each calls fn once for every key, from many goroutines.
func each(keys []work.Key, fn func(i int, key work.Key) error) error {
	return together(goroutines, func(worker int, _ time.Time) error {
		for i := worker; i < len(keys); i += goroutines {
			if err := fn(i, keys[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func readAll(ctx context.Context, c *contender.Client, keys []work.Key) error {
	return each(keys, func(_ int, key work.Key) error { return key.Check(c.Get(ctx, key.Text)) })
}

// readLoop has each worker cycle through its own list of keys. It compares only
// the id, since time spent here is added to both sides of a ratio and would
// flatter the slower one. Warming has compared whole values.
func readLoop(ctx context.Context, c *contender.Client, lists [][]work.Key) loop {
	return func(worker int, stop *atomic.Bool) (ops int64, _ error) {
		for get, keys := c.Get, lists[worker]; ; {
			for _, key := range keys {
				if p, err := get(ctx, key.Text); err != nil || p.ID != key.ID {
					return ops, key.Check(p, err)
				}
				if ops++; stop.Load() {
					return ops, nil
				}
			}
		}
	}
}
