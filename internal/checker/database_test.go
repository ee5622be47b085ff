package checker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/origin"
)

// A database is the model behind the caches. Its versions and loads are part of the history.
type database struct {
	now      func() instant
	loadTime time.Duration // is added to each load

	mu       sync.Mutex
	random   *rand.Rand
	versions map[cell][]version
	setting  map[cell]bool
	loads    []*load
	mood     mood
	running  sync.WaitGroup
}

// A mood is how the database treats the loads that begin now.
type mood struct {
	healthy   bool          // none fails by chance
	failing   bool          // all fail
	nilErrors bool          // all that fail do so with a nil pointer, in a cache that has those
	stall     time.Duration // all take this much longer
	overruns  int           // this many ignore their context until past their Timeout
}

// slowLoad is how long a key beyond those of its table takes. Only renewal keeps its lease.
const slowLoad = leaseTTL * 3 / 2

func newDatabase(now func() instant, random *rand.Rand) *database {
	d := &database{now: now, random: random, versions: map[cell][]version{}, setting: map[cell]bool{}}
	for _, s := range setups {
		for key := range s.keys {
			d.versions[cell{s, key}] = []version{{exists: d.exists(s)}}
		}
	}
	return d
}

func (d *database) exists(s *setup) bool {
	if s.filter {
		return d.random.IntN(2) == 0
	}
	// A not-found names no load, so nobody could tell whether the replica was behind.
	return s.replica || s.builtOn != nil || d.random.IntN(8) != 0
}

// visible is the version of a row that a load which begins at t sees.
func (d *database) visible(c cell, t instant) int {
	n := len(d.versions[c]) - 1
	for c.cache.replica && n > 0 && d.versions[c][n].committed > t-replicaDelay {
		n--
	}
	return n
}

func (d *database) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// commit gives the keys new versions for w to announce, and returns their values. outer is to
// announce them to the cache that is built on s.
//
// It leaves out a key whose Set is under way, until release: levee makes no promise
// for a Set that a later commit overtakes.
func (d *database) commit(w, outer *write, s *setup, keys []int) (changed []value) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		if c := (cell{s, key}); !d.setting[c] {
			d.setting[c] = w.method == "Set"
			changed = append(changed, value{Cache: s.name, Key: key, Version: len(d.versions[c])})
			d.addVersion(c, w, outer)
		}
	}
	return changed
}

// addVersion keeps the numbers of a row's versions the same in the cache that is built on it.
func (d *database) addVersion(c cell, w, outer *write) {
	now := d.now()
	d.versions[c] = append(d.versions[c], version{now, d.setting[c] || d.exists(c.cache), w})
	if built := (cell{c.cache.outer(), c.key}); d.versions[built] != nil {
		d.versions[built] = append(d.versions[built], version{now, true, outer})
	}
}

func (d *database) release(c cell) { d.locked(func() { d.setting[c] = false }) }

// failureText names the load in its error or panic, so that a read can be traced to it.
const failureText = "the model fails load "

// load reads first and dawdles afterwards, which is the order that a write can outdate.
func (d *database) load(ctx context.Context, l *load, keys []int) (map[int]value, error) {
	values := make(map[int]value)
	var pause time.Duration
	var panics bool
	d.locked(func() {
		d.running.Add(1)
		d.loads = append(d.loads, l)
		l.id, l.start, l.saw = len(d.loads), d.now(), make(map[int]int)
		for _, key := range keys {
			at := cell{l.cache, key}
			if l.saw[key] = d.visible(at, l.start); l.input != nil {
				l.saw[key] = d.versionIn(l.input)
			}
			if d.versions[at][l.saw[key]].exists {
				values[key] = value{l.cache.name, key, l.saw[key], l.name()}
			}
		}
		pause, l.stubborn = d.pause(l, keys[0] >= l.cache.keys)
		l.failed = d.mood.failing || !d.mood.healthy && d.random.IntN(25) == 0
		if l.input != nil {
			l.failed = l.input.err != nil && !errors.Is(l.input.err, levee.ErrNotFound)
		}
		panics = l.failed && d.random.IntN(3) == 0
		l.nilError = l.failed && l.cache.nilErrors && (d.mood.nilErrors || d.random.IntN(2) == 0)
		if !l.failed && !d.mood.healthy && len(keys) > 1 && d.random.IntN(4) == 0 {
			l.failedKeys = []int{keys[d.random.IntN(len(keys))]}
		}
	})
	defer d.running.Done()
	defer d.locked(func() { l.end, l.withdrawn = d.now(), errors.Is(context.Cause(ctx), origin.ErrWithdrawn) })

	if l.stubborn {
		time.Sleep(pause)
	} else if !sleep(ctx, d.loadTime+pause) {
		d.locked(func() { l.failed = true })
		return nil, ctx.Err()
	}
	if l.nilError {
		return nil, (*pointerError)(nil)
	}
	if panics {
		panic(fmt.Sprint(failureText, l.id))
	}
	if l.failed {
		return nil, fmt.Errorf("%s%d", failureText, l.id)
	}
	if len(l.failedKeys) > 0 {
		key := l.failedKeys[0]
		delete(values, key)
		return values, &levee.BatchError[int]{Failed: map[int]error{key: fmt.Errorf("%s%d", failureText, l.id)}}
	}
	return values, nil
}

func (d *database) pause(l *load, slow bool) (_ time.Duration, stubborn bool) {
	switch {
	case slow:
		return slowLoad, false
	case d.mood.overruns > 0 && l.audits == nil: // it is meant for a load that callers wait for
		d.mood.overruns--
		return loadTimeout + 200*ms, true
	case d.random.IntN(12) == 0:
		return d.mood.stall + between(d.random, 5*ms, 60*ms), false
	}
	return d.mood.stall + between(d.random, 0, 2*ms), false
}

// scan yields the keys that existed when it began, late enough to miss some inserts.
func (d *database) scan(ctx context.Context, s *setup) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		var keys []int
		d.locked(func() {
			for key := range s.keys {
				if versions := d.versions[cell{s, key}]; versions[len(versions)-1].exists {
					keys = append(keys, key)
				}
			}
		})
		sleep(ctx, 30*ms)
		for _, key := range keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
