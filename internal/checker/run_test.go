package checker

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/levee/levee"
)

// A run is a fleet under traffic. The test's goroutine conducts it: only that one
// starts processes, episodes and barriers.
type run struct {
	t     *testing.T
	seed  uint64
	shape shape
	pace  pace
	began time.Time
	last  atomic.Int64 // the last reading of the clock
	db    *database

	redis     server
	fleet     []*process
	announcer *levee.Cache[int64, bool] // writes the markers, from outside the fleet
	marked    atomic.Int64              // the last marker written
	calls     atomic.Int64
	resting   atomic.Bool // only the first process has traffic

	disturbed   bool   // by a fault, since the last barrier
	mayHaveGaps bool   // a message may have been lost on a live link, since the last barrier
	lastOutages uint64 // of all processes, at the last barrier
	lastRelinks map[int]uint64

	mu       sync.Mutex // guards what other goroutines than the test's add to these
	history  history
	suspects []suspect
}

// now never returns the same instant twice. A virtual clock stands still while
// goroutines run, and the rules need the order of what they did meanwhile.
func (r *run) now() instant {
	for {
		last := r.last.Load()
		if now := max(last, int64(time.Since(r.began))) + 1; r.last.CompareAndSwap(last, now) {
			return instant(now)
		}
	}
}

// stream gives each party random numbers of its own, so that its choices depend on the seed alone.
func (r *run) stream(n uint64) *rand.Rand { return rand.New(rand.NewPCG(r.seed, n)) }

func (r *run) sharded() bool { return len(r.redis.masters()) > 1 }

func (r *run) must(err error) {
	r.t.Helper()
	must(r.t, err)
}

func (r *run) await(what string, done func() bool) {
	r.t.Helper()
	for limit := r.now() + patience; !done(); time.Sleep(2 * ms) {
		if r.now() > limit {
			r.t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

func (r *run) finishes(what string, wait func()) {
	r.t.Helper()
	var done atomic.Bool
	go func() {
		wait()
		done.Store(true)
	}()
	r.await(what, done.Load)
}

// record starts a fleet, has play put it through traffic and faults, and returns its history.
func record(t *testing.T, redis server, shape shape, pace pace, seed uint64, play func(*run)) *history {
	r := &run{t: t, seed: seed, shape: shape, pace: pace, began: time.Now(), redis: redis}
	r.db = newDatabase(r.now, r.stream(1))
	r.db.loadTime = shape.loadTime
	r.history = history{shape: shape, born: map[int]instant{}, pinned: map[int]bool{}, samples: map[int][]sample{}}

	watching, stopWatching := context.WithCancel(t.Context())
	defer stopWatching()
	var watcher sync.WaitGroup
	watcher.Go(func() { r.watchForStalls(watching) })

	_, _, r.announcer = r.openStore()
	for place := range shape.processes {
		r.fleet = append(r.fleet, r.startProcess(place))
	}
	r.awaitSeats()
	r.barrier()
	play(r)
	r.windDown()

	stopWatching()
	watcher.Wait()
	r.db.locked(func() { r.history.versions, r.history.loads = r.db.versions, r.db.loads })
	r.history.calls = int(r.calls.Load())
	return &r.history
}

// playAllFaults goes on for at least so many calls and faults.
func (r *run) playAllFaults(kinds []faultKind, calls, faults int) {
	if r.sharded() {
		r.loadBetweenSteps()
	}
	writeLate := r.commitUnannounced()
	r.outrunReplicaOften()
	r.contendForSlowKey() // before the traffic, whose InvalidateAll would excuse a second load
	r.readSuspects()
	writeLate()
	r.failWithNilPointer()
	r.tagRunningLoad()
	r.buildOnStale()
	for _, p := range r.fleet {
		r.startTraffic(p)
	}
	r.fillBudget()

	random := r.stream(2)
	episodes := schedule(random, kinds, faults)
	for i, episode := range episodes {
		r.inject(episode, random)
		r.calm(calls * (i + 1) / len(episodes))
	}
}

// calm lets traffic run with no fault, through barriers, until the run has made so
// many calls. Wrong values that the last episode left behind are read here.
func (r *run) calm(calls int) {
	r.barrier()
	r.readSuspects()
	calls = max(calls, int(r.calls.Load())+r.pace.calmCalls)
	for n := 0; n < 3 || int(r.calls.Load()) < calls; n++ {
		r.measure()
		time.Sleep(max(30*ms, r.pace.period))
		r.barrier()
	}
}

// fillBudget stalls the database until every permit is taken and more loads wait, and are shed.
func (r *run) fillBudget() {
	r.setMood(mood{stall: 500 * ms})
	r.await("the loads to use up the budget", func() bool {
		running, queued := 0, 0
		for _, p := range r.fleet {
			stats := p.origin.Stats()
			running, queued = running+stats.Running, queued+stats.Queued
		}
		return running >= fleetMaxLoads && queued > 0
	})
	r.outwaitMaxWait(r.fleet[0])
	r.hold(stalledOrigin, 0, r.now(), 200*ms)
	r.measure()
	r.setMood(mood{})
}

// outwaitMaxWait has loads wait behind stalled ones until one is shed. It does so again
// if trouble on the machine would keep the rule from judging that.
func (r *run) outwaitMaxWait(p *process) {
	r.await("a load to be shed for its wait", func() bool {
		start, shed, outages := r.now(), p.origin.Stats().ShedWaited, p.store.Stats().Outages
		r.invalidate(p, setups[0], coldKeys()...)
		ctx, c, done := r.begin(p, 2*maxWait, false)
		defer done()
		r.getMany(ctx, p, c, setups[0], coldKeys())
		time.Sleep(2 * sampleEvery)
		r.mu.Lock()
		defer r.mu.Unlock()
		return p.origin.Stats().ShedWaited > shed && p.store.Stats().Outages == outages &&
			r.history.stalled(span{start - maxWait, r.now()}) == 0
	})
}

// failWithNilPointer makes sure of a failure that random traffic meets only a few times.
func (r *run) failWithNilPointer() {
	r.setMood(mood{failing: true, nilErrors: true})
	r.answered(r.fleet[0], cell{edges, 0}, patience)
	r.setMood(mood{})
}

// contendForSlowKey has every process read a key whose load outlasts its lease.
// It does so again if trouble on the machine would excuse a second load.
func (r *run) contendForSlowKey() {
	at := cell{setups[0], setups[0].keys - 1}
	r.await("a slow load that nothing disturbs", func() bool {
		at.key++
		r.db.locked(func() { r.db.versions[at] = []version{{exists: true}} })
		r.barrier()
		before := r.barrier()
		var readers sync.WaitGroup
		for _, p := range r.fleet {
			readers.Go(func() {
				for limit := r.now() + slowLoad; r.now() < limit && !r.answered(p, at, 50*ms); {
					time.Sleep(10 * ms)
				}
			})
		}
		r.finishes("promise 8: the readers of a slow key to leave", readers.Wait)
		var slow *load
		r.db.locked(func() {
			for _, l := range r.db.loads {
				if _, ok := l.saw[at.key]; ok && l.cache == at.cache && slow == nil {
					slow = l
				}
			}
		})
		if slow == nil {
			return false
		}
		r.await("the slow load to end", func() (ended bool) {
			r.db.locked(func() { ended = slow.end != 0 })
			return ended
		})
		after := r.barrier()
		r.mu.Lock()
		defer r.mu.Unlock()
		return before.quiet && after.quiet && r.history.stalled(span{before.start, after.end}) <= leaseSlack
	})
}

// mostGoroutines is far above what the workers can cause at once, and far below
// what one goroutine lost in each hundredth call would come to in a long run.
const mostGoroutines = 1500

func (r *run) gauge(process int, name string, value, limit int) {
	r.history.gauges = append(r.history.gauges, gauge{r.now(), process, name, value, limit})
}

func (r *run) measure() {
	r.gauge(0, "goroutines", runtime.NumGoroutine(), mostGoroutines)
	for _, p := range r.fleet {
		r.gauge(p.id, "loads waiting for a permit", p.origin.Stats().Queued, maxQueue)
		for s, c := range p.caches {
			// A key has two flights that load and one that waits, at most.
			r.gauge(p.id, "flights of "+s.name, c.Stats().Flights, 3*s.keys)
		}
	}
}

// windDown shows that the faults have done no lasting harm: every key can be read
// everywhere, and nothing is left in flight.
func (r *run) windDown() {
	for _, p := range r.fleet {
		r.stopTraffic(p)
	}
	r.setMood(mood{healthy: true})
	r.barrier()
	for _, p := range r.fleet {
		for _, s := range r.shape.caches() {
			for key := range s.keys {
				r.await("promise 8: a key to be readable again", func() bool { return r.answered(p, cell{s, key}, time.Second) })
			}
			r.await("promise 9: the flights to end, and the local tier to shrink to its size", func() bool {
				stats := p.caches[s].Stats()
				// Not-founds have a segment of their own, which at this size is as large.
				return stats.Flights == 0 && (s.localSize == 0 || stats.LocalEntries <= 2*max(s.localSize, 0))
			})
		}
	}
	for _, p := range r.fleet {
		p.close()
		r.matchAlarms(p)
	}
	r.finishes("the loaders to return", r.db.running.Wait)
}
