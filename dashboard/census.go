package dashboard

// This file keeps the list of a fleet's processes, and what each has done since its last answer.

import (
	"maps"
	"slices"

	"github.com/levee/levee/internal/status"
)

const (
	// goneAfter is how many rounds in a row a process may miss.
	goneAfter = 3
	// keptFor is how long a name that no process has any more is still shown, with its history.
	keptFor    instant = maxSamples * 1000
	maxHotKeys         = 8
	maxLost            = 1000
)

// A census is the live processes, and the sum for each name that they have.
type census struct {
	rounds    int
	processes map[string]*process
	lost      map[string]*process // those that fell silent without leaving, for keptFor
	stored    stored
	// silentSince is when a process that the last round has lost was last heard, or 0.
	silentSince instant

	cacheSums    map[string]*cacheSum
	originSums   map[string]*originSum
	followerSums map[string]*followerSum
}

func newCensus() census {
	return census{
		processes: map[string]*process{}, lost: map[string]*process{},
		cacheSums: map[string]*cacheSum{}, originSums: map[string]*originSum{}, followerSums: map[string]*followerSum{},
	}
}

// A process is its last answer, and its rates in the last sample.
type process struct {
	status.Process
	heardAt        instant
	missed         int
	readsPerSecond float64
	busy           map[string]float64 // by origin
	unsampled      work
}

func (p *process) lastSeen() instant { return p.heardAt }

// work is what a process has done between two of its answers.
type work struct {
	millis     int64
	fromStart  bool // the time began with the process's start, and not with an answer
	reads      uint64
	busyMicros map[string]uint64 // by origin
}

// sumOf returns the sum for a name, which it makes if there is none.
func sumOf[S any](sums map[string]*S, name string) *S {
	if sums[name] == nil {
		sums[name] = new(S)
	}
	return sums[name]
}

// keep returns a watch for each sum, in order of name.
func keep[W interface{ id() *identity }, S any](watches []W, sums map[string]S, watch func(string, S) W) (kept []W) {
	old := make(map[string]W, len(watches))
	for _, w := range watches {
		old[w.id().name] = w
	}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		w, has := old[name]
		if !has {
			w = watch(name, sums[name])
		}
		kept = append(kept, w)
	}
	return kept
}

func forgetOld[S interface{ lastSeen() instant }](sums map[string]S, now instant) {
	maps.DeleteFunc(sums, func(_ string, s S) bool { return now-s.lastSeen() > keptFor })
}

// count takes a round, whose sample begins at from. It reports whether every live process has answered.
func (c *census) count(now, from instant, round status.Round, stored stored) (whole bool) {
	c.rounds, c.stored = c.rounds+1, stored
	for _, p := range c.processes {
		p.missed++
	}
	for id, answer := range round.Processes {
		if delete(c.lost, id); answer.Left {
			delete(c.processes, id)
		} else {
			c.hear(now, from, answer)
		}
	}
	whole, c.silentSince = true, 0
	for id, p := range c.processes {
		if p.missed <= goneAfter {
			whole = whole && p.missed == 0
			continue
		}
		c.silentSince = max(c.silentSince, p.heardAt)
		if delete(c.processes, id); len(c.lost) < maxLost {
			c.lost[id] = p
		}
	}
	c.addUpCaches(now)
	c.addUpOrigins(now)
	c.addUpFollowers(now)
	forgetOld(c.lost, now)
	forgetOld(c.cacheSums, now)
	forgetOld(c.originSums, now)
	return whole
}

// settle turns the work of each process into its rates, for a sample of the given length. One that
// started within the sample is averaged over all of it. Over its own short life, its loads would be
// added to those that the others ran before it, on the same permits.
func (c *census) settle(length instant) {
	for _, sum := range c.originSums {
		sum.busy = 0
	}
	for _, p := range c.processes {
		w := p.unsampled
		millis := float64(max(w.millis, 1))
		if w.fromStart {
			millis = max(millis, float64(length))
		}
		p.readsPerSecond, p.busy, p.unsampled = float64(w.reads)*1000/millis, map[string]float64{}, work{}
		for name, micros := range w.busyMicros {
			p.busy[name] = float64(micros) / 1000 / millis
			sumOf(c.originSums, name).busy += p.busy[name]
		}
	}
}

// byName adds up the counters of the things that share a name in one process.
func byName[T any](list []T, of func(T) (string, status.Counts)) map[string]status.Counts {
	sums := make(map[string]status.Counts, len(list))
	for _, item := range list {
		name, counts := of(item)
		sums[name] = sums[name].Plus(counts)
	}
	return sums
}

func cacheCounts(c status.Cache) (string, status.Counts)   { return c.Name, c.Counts }
func originCounts(o status.Origin) (string, status.Counts) { return o.Name, o.Counts }

func (c *census) hear(now, from instant, answer status.Process) {
	_, known := c.processes[answer.ID]
	p := sumOf(c.processes, answer.ID)
	before, w := p.Process, &p.unsampled
	p.Process, p.heardAt, p.missed = answer, now, 0
	if !known {
		// All that a process has counted is news only if it has just started.
		if c.rounds == 1 || instant(answer.Age) > now-from {
			return
		}
		w.fromStart = true
	}

	w.millis += answer.Age - before.Age
	if w.busyMicros == nil {
		w.busyMicros = map[string]uint64{}
	}
	earlier := byName(before.Caches, cacheCounts)
	for name, counts := range byName(answer.Caches, cacheCounts) {
		if _, listed := earlier[name]; listed || len(before.Caches) < status.MaxCaches { // or else it may be old
			sum, growth := sumOf(c.cacheSums, name), counts.Since(earlier[name])
			sum.growth = sum.growth.Plus(growth)
			w.reads += growth.Reads()
		}
	}
	earlier = byName(before.Origins, originCounts)
	for name, counts := range byName(answer.Origins, originCounts) {
		sum, growth := sumOf(c.originSums, name), counts.Since(earlier[name])
		sum.growth = sum.growth.Plus(growth)
		w.busyMicros[name] += growth.At(status.BusyMicroseconds)
	}
}

func (c *census) names() names {
	return names{origins: slices.Collect(maps.Keys(c.originSums)), followers: slices.Collect(maps.Keys(c.followerSums))}
}
