package dashboard

// This file adds up the answers of a fleet's processes.

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/levee/levee/internal/status"
)

const (
	// goneAfter is how many rounds in a row a process may miss.
	goneAfter = 3
	// keptFor is how long a name that no process has any more is still shown, with its history.
	keptFor    instant = maxSamples * 1000
	maxHotKeys         = 8
)

// A census is the live processes, and the sum for each name that they have.
type census struct {
	rounds    int
	processes map[string]*process
	stored    stored

	cacheSums    map[string]*cacheSum
	originSums   map[string]*originSum
	followerSums map[string]*followerSum
}

func newCensus() census {
	return census{
		processes: map[string]*process{},
		cacheSums: map[string]*cacheSum{}, originSums: map[string]*originSum{}, followerSums: map[string]*followerSum{},
	}
}

// A process is its last answer, and its rates since the one before.
type process struct {
	status.Process
	heardAt        instant
	missed         int
	readsPerSecond float64
	busy           map[string]float64 // by origin
}

// A tally is what every kind of sum has.
type tally struct {
	seenAt instant
	growth status.Counts
}

func (t *tally) takeGrowth() (growth status.Counts) {
	growth, t.growth = t.growth, nil
	return growth
}

func (t *tally) lastSeen() instant { return t.seenAt }

type cacheSum struct {
	tally
	// A report reads this without the board's lock.
	latest atomic.Pointer[timedCache]
}

type timedCache struct {
	status.Cache
	at instant
}

func (s *cacheSum) read(instant) (status.Cache, instant) {
	c := s.latest.Load()
	return c.Cache, c.at
}

type originSum struct {
	tally
	status.Origin
	busy float64
}

type followerSum struct {
	tally
	status.Follower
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

// count takes a round. The view has been watching since began.
func (c *census) count(now, began instant, round status.Round, stored stored) {
	c.rounds, c.stored = c.rounds+1, stored
	for id, p := range c.processes {
		if p.missed++; p.missed > goneAfter {
			delete(c.processes, id)
		}
	}
	for _, answer := range round.Processes {
		c.hear(now, began, answer)
	}
	c.addUpCaches(now)
	c.addUpOrigins(now)
	c.addUpFollowers(now)
	forgetOld(c.cacheSums, now)
	forgetOld(c.originSums, now)
	forgetOld(c.followerSums, now)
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

func (c *census) hear(now, began instant, answer status.Process) {
	p := &process{Process: answer, heardAt: now, busy: map[string]float64{}}
	before, known := c.processes[answer.ID]
	c.processes[answer.ID] = p
	switch {
	case known:
	case c.rounds > 1 && instant(answer.Age) <= min(now-began, 2*sampleMillis):
		before = new(process) // it has just started, so all that it has counted is news
	default:
		return
	}

	millis := float64(max(answer.Age-before.Age, 1))
	earlier := byName(before.Caches, cacheCounts)
	for name, counts := range byName(answer.Caches, cacheCounts) {
		if _, listed := earlier[name]; listed || len(before.Caches) < status.MaxCaches { // or else it may be old
			sum, growth := sumOf(c.cacheSums, name), counts.Since(earlier[name])
			sum.growth = sum.growth.Plus(growth)
			p.readsPerSecond += float64(growth.Reads()) * 1000 / millis
		}
	}
	earlier = byName(before.Origins, originCounts)
	for name, counts := range byName(answer.Origins, originCounts) {
		sum, growth := sumOf(c.originSums, name), counts.Since(earlier[name])
		sum.growth = sum.growth.Plus(growth)
		p.busy[name] = float64(growth.At(status.BusyMicroseconds)) / 1000 / millis
	}
}

func (c *census) addUpCaches(now instant) {
	sums, rates := map[string]*timedCache{}, map[string]map[string]float64{}
	for _, p := range c.processes {
		for _, one := range p.Caches {
			addCache(&sumOf(sums, one.Name).Cache, one, int64(now-p.heardAt))
			if rates[one.Name] == nil {
				rates[one.Name] = map[string]float64{}
			}
			for _, hot := range one.HotKeys {
				rates[one.Name][hot.Key] += hot.Rate
			}
		}
	}
	for name, sum := range sums {
		for key, rate := range rates[name] {
			sum.HotKeys = append(sum.HotKeys, status.HotKey{Key: key, Rate: rate})
		}
		slices.SortFunc(sum.HotKeys, func(a, b status.HotKey) int { return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Key, b.Key)) })
		sum.HotKeys = sum.HotKeys[:min(len(sum.HotKeys), maxHotKeys)]
		sumOf(c.cacheSums, name).seenAt = now
	}
	for name, s := range c.cacheSums {
		sum := sumOf(sums, name) // which is empty if no process has the cache now
		sum.at = now
		s.latest.Store(sum)
	}
}

// addCache takes the worst of what cannot be added. The reading is so many milliseconds old.
func addCache(sum *status.Cache, one status.Cache, age int64) {
	sum.Origin, sum.Audits = max(sum.Origin, one.Origin), sum.Audits || one.Audits
	sum.Counts, sum.LoadTimes = sum.Counts.Plus(one.Counts), sum.LoadTimes.Plus(one.LoadTimes)
	sum.Running, sum.LocalEntries, sum.Pins = sum.Running+one.Running, sum.LocalEntries+one.LocalEntries, max(sum.Pins, one.Pins)
	sum.PeakRunning = max(sum.PeakRunning, one.PeakRunning, sum.Running)
	if one.Slowest.Took > sum.Slowest.Took {
		sum.Slowest = one.Slowest
	}
	if e := one.LastError; e != nil && (sum.LastError == nil || e.Age+age < sum.LastError.Age) {
		sum.LastError = &status.Failure{Key: e.Key, Text: e.Text, Age: e.Age + age}
	}
	if l, old := one.Slow, sum.Slow; l != nil && (old == nil || l.Age+age < old.Age || l.Age+age == old.Age && l.Took > old.Took) {
		sum.Slow = &status.Load{Key: l.Key, Took: l.Took, Running: l.Running, Age: l.Age + age}
	}
	if one.Filter != nil {
		f, old := *one.Filter, cmp.Or(sum.Filter, &status.Filter{InUse: true})
		if old.Bytes > f.Bytes {
			f.Bytes, f.Fill, f.FalsePositiveRate = old.Bytes, old.Fill, old.FalsePositiveRate
		}
		f.InUse, f.Age = f.InUse && old.InUse, max(f.Age, old.Age)
		f.Scans, f.FailedScans, f.AuditMisses = f.Scans+old.Scans, f.FailedScans+old.FailedScans, f.AuditMisses+old.AuditMisses
		sum.Filter = &f
	}
}

func (c *census) addUpOrigins(now instant) {
	for _, sum := range c.originSums {
		sum.Origin, sum.busy = status.Origin{}, 0
	}
	for _, p := range c.processes {
		for _, one := range p.Origins {
			sum := sumOf(c.originSums, one.Name)
			sum.seenAt, sum.Counts, sum.Processes = now, sum.Counts.Plus(one.Counts), sum.Processes+1
			sum.BreakerOpen = sum.BreakerOpen || one.BreakerOpen
			sum.FleetLimit = lowest(sum.FleetLimit, one.FleetLimit)
			if p.missed == 0 { // the permits of one that has gone may be another's by now
				sum.Limit, sum.Running, sum.Queued = sum.Limit+one.Limit, sum.Running+one.Running, sum.Queued+one.Queued
			}
		}
		for name, busy := range p.busy {
			if p.missed == 0 {
				sumOf(c.originSums, name).busy += busy
			}
		}
	}
	for name, ledger := range c.stored.ledgers {
		for _, m := range ledger.Members {
			if c.processes[processOf(m)] == nil {
				sum := sumOf(c.originSums, name)
				sum.seenAt, sum.Limit, sum.Running, sum.Processes = now, sum.Limit+m.Permits, sum.Running+m.InUse, sum.Processes+1
				if len(c.processes) == 0 || sum.FleetLimit == 0 {
					sum.FleetLimit = lowest(sum.FleetLimit, cmp.Or(ledger.Override, m.Limit))
				}
			}
		}
	}
}

// lowest takes zero for no limit.
func lowest(a, b int) int { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// addUpFollowers goes by the record in Redis where no process runs a follower, whose lag then grows.
func (c *census) addUpFollowers(now instant) {
	running := map[string]*status.Follower{}
	for _, p := range c.processes {
		for _, one := range p.Followers {
			sum := sumOf(running, one.Name)
			sum.Active, sum.Lag, sum.Problem = sum.Active || one.Active, max(sum.Lag, one.Lag), max(sum.Problem, one.Problem)
			sum.Rows, sum.Clears = sum.Rows+one.Rows, sum.Clears+one.Clears
		}
	}
	for name, lag := range c.stored.lags {
		if running[name] == nil {
			running[name] = &status.Follower{Lag: lag.Milliseconds(), Problem: "no process runs this follower"}
		}
	}
	for name, f := range running {
		sum := sumOf(c.followerSums, name)
		sum.seenAt, sum.Follower = now, *f
	}
}

func (c *census) names() names {
	return names{origins: slices.Collect(maps.Keys(c.originSums)), followers: slices.Collect(maps.Keys(c.followerSums))}
}
