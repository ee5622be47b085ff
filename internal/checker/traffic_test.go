package checker

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/levee/levee"
)

func (r *run) startTraffic(p *process) {
	p.workers.Go(func() { r.sampleBudget(p) })
	isFirst := p == r.fleet[0]
	for worker := range r.shape.workersEach {
		random := r.stream(uint64(100*p.id + worker))
		p.workers.Go(func() {
			for !p.stopping.Load() {
				if isFirst || !r.resting.Load() {
					r.operate(p, random)
				}
				time.Sleep(r.pace.pause(r.now(), random))
			}
		})
	}
}

// stopTraffic fails if a call hangs, which no history would show.
func (r *run) stopTraffic(p *process) {
	p.stopping.Store(true)
	r.finishes("promise 8: the calls of a process to end", p.workers.Wait)
}

var someOptions = []levee.ReadOptions{
	{SkipLocal: true}, {SkipLocal: true}, {NoStale: true}, {MaxAge: 100 * ms}, {SkipLocal: true, NoStale: true, MaxAge: time.Second},
}

// operate makes one random call.
func (r *run) operate(p *process, random *rand.Rand) {
	caches := r.shape.caches()
	s := caches[random.IntN(len(caches))]
	keys := func(most int) []int {
		keys := make([]int, 1+random.IntN(most))
		for i := range keys {
			keys[i] = random.IntN(1 + random.IntN(s.keys)) // low keys are hot
		}
		slices.Sort(keys)
		return slices.Compact(keys)
	}
	limit := between(random, 50*ms, 400*ms)
	if random.IntN(12) == 0 {
		limit = between(random, 0, 3*ms)
	}
	ctx, c, done := r.begin(p, limit, random.IntN(2) == 0)
	defer done()

	switch n := random.IntN(2000); {
	case n < 1:
		r.write(ctx, p, c, "InvalidateAll", s, keys(20))
	case n < 40:
		r.write(ctx, p, c, "Set", s, keys(1))
	case n < 140:
		r.write(ctx, p, c, "Invalidate", s, keys(3))
	case n < 220 && s.table().tags && r.shape.derived:
		at := cell{s.table(), keys(1)[0] | 1}
		if !at.tagged() {
			at.key = 1
		}
		r.writeTag(ctx, p, c, at, random.IntN(2) == 0)
	case p.onlyWrites(s):
		r.calls.Add(-1)
	case n < 380:
		r.getMany(ctx, p, c, s, keys(10))
	case n < 580:
		r.get(ctx, p, c, cell{s, keys(1)[0]})
	case n < 700:
		c.options = someOptions[random.IntN(len(someOptions))]
		_ = r.lookup(ctx, p, c, cell{s, keys(1)[0]}) // the rules judge it
	default:
		at := cell{s, keys(1)[0]}
		again := r.lookup(ctx, p, c, at) == nil && s.localSize != levee.Off
		for n := 0; again && n < *rereadsFlag; n++ {
			again = r.answered(p, at, limit)
		}
	}
}

// begin starts a call whose context ends after limit, by a cancellation or a deadline.
func (r *run) begin(p *process, limit time.Duration, cancels bool) (_ context.Context, _ *call, done func()) {
	return r.beginIn(context.Background(), p, limit, cancels)
}

func (r *run) beginIn(ctx context.Context, p *process, limit time.Duration, cancels bool) (_ context.Context, _ *call, done func()) {
	r.calls.Add(1)
	c := &call{span: span{start: r.now()}, process: p.id}
	c.deadline = c.start + limit
	ctx = context.WithValue(ctx, callKey{}, c)
	if !cancels {
		ctx, cancel := context.WithTimeout(ctx, limit)
		return &pooledContext{Context: ctx, run: r, call: c}, c, cancel
	}
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(limit, cancel)
	return &pooledContext{Context: ctx, run: r, call: c}, c, func() {
		timer.Stop()
		cancel()
	}
}

// end notes that the call has returned. Its context is one that begin made.
func (r *run) end(ctx context.Context, c *call, method string) {
	c.end, c.method, c.ctxErr = r.now(), method, ctx.Err()
	ctx.(*pooledContext).returned.Store(true)
}

func (r *run) record(reads ...read) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.reads = append(r.history.reads, reads...)
}

func (r *run) lookup(ctx context.Context, p *process, c *call, at cell) error {
	result, err := p.caches[at.cache].With(c.options).Lookup(ctx, at.key)
	r.end(ctx, c, "Lookup")
	err = defused(err)
	r.record(read{c, at, result.Value, err, result.Source, result.Stale})
	return err
}

func (r *run) get(ctx context.Context, p *process, c *call, at cell) {
	v, err := p.caches[at.cache].Get(ctx, at.key)
	r.end(ctx, c, "Get")
	r.record(read{call: c, cell: at, value: v, err: defused(err)})
}

// readNested is the read that a loader makes of another cache on the same Origin.
// For one key in eight, the loader is too impatient to wait for a load.
func (r *run) readNested(ctx context.Context, p *process, key int) {
	limit := 200 * ms
	if key%8 == 7 {
		limit = ms
	}
	// These keys are seldom read, so they are often to be loaded.
	r.readInLoader(ctx, p, cell{setups[0], setups[0].keys/2 + key}, limit, false)
}

func (r *run) readInLoader(ctx context.Context, p *process, at cell, limit time.Duration, usesGet bool) *read {
	ctx, c, done := r.beginIn(ctx, p, limit, false)
	defer done()
	c.nested = true
	var result levee.Result[value]
	var err error
	if usesGet {
		result.Value, err = p.caches[at.cache].Get(ctx, at.key)
		r.end(ctx, c, "a loader's Get")
	} else {
		result, err = p.caches[at.cache].Lookup(ctx, at.key)
		r.end(ctx, c, "a loader's Lookup")
	}
	if closing := p.stopping.Load() && errors.Is(err, levee.ErrClosed); closing {
		err, c.ctxErr = context.Canceled, context.Canceled // Close is about to cancel the loader too
	}
	got := read{c, at, result.Value, err, result.Source, result.Stale}
	r.record(got)
	return &got
}

func (r *run) getMany(ctx context.Context, p *process, c *call, s *setup, keys []int) {
	values, err := p.caches[s].GetMany(ctx, keys)
	r.end(ctx, c, "GetMany")
	batch, partial := errors.AsType[*levee.BatchError[int]](err)
	for _, key := range keys {
		v, found := values[key]
		one := read{call: c, cell: cell{s, key}, value: v, err: err}
		if partial {
			one.err = defused(batch.Failed[key])
		}
		if one.err == nil && !found {
			one.err = levee.ErrNotFound
		}
		r.record(one)
	}
}

// write changes rows of the table that s shows, and tells its cache and then any that is built on it.
func (r *run) write(ctx context.Context, p *process, c *call, method string, s *setup, keys []int) {
	s = s.table()
	w := &write{call: *c, cache: s}
	w.method = method
	outer := &write{cache: s.outer(), inner: w}
	changed := r.db.commit(w, outer, s, keys)
	if len(changed) == 0 {
		r.calls.Add(-1)
		return
	}
	keys = keys[:0]
	for _, v := range changed {
		keys = append(keys, v.Key)
	}
	w.start = r.now()
	switch cache := p.caches[s]; method {
	case "Set":
		defer r.db.release(cell{s, changed[0].Key})
		w.err = cache.Set(ctx, changed[0].Key, changed[0])
	case "Invalidate":
		w.err = cache.Invalidate(ctx, keys...)
	default:
		w.err = cache.InvalidateAll(ctx)
	}
	r.endWrite(ctx, w, method)
	if p.caches[outer.cache] != nil && slices.Min(keys) < outer.cache.keys {
		r.writeOuter(p, outer, keys)
	}
}

func (r *run) endWrite(ctx context.Context, w *write, method string) {
	r.end(ctx, &w.call, method)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.writes = append(r.history.writes, w)
}

// invalidate commits new versions of the keys, and tells levee.
func (r *run) invalidate(p *process, s *setup, keys ...int) {
	ctx, c, done := r.begin(p, time.Second, false)
	defer done()
	r.write(ctx, p, c, "Invalidate", s, slices.Clone(keys))
}

// answered reads a key once, and reports whether it got a value or a not-found.
// A process that only writes the cache is spared.
func (r *run) answered(p *process, at cell, limit time.Duration) bool {
	if p.onlyWrites(at.cache) {
		return true
	}
	ctx, c, done := r.begin(p, limit, false)
	defer done()
	err := r.lookup(ctx, p, c, at)
	return err == nil || errors.Is(err, levee.ErrNotFound)
}
