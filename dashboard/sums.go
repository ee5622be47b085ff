package dashboard

// This file adds up the answers of a fleet's processes, for each cache, origin and follower.

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/levee/levee/internal/status"
)

const nobodyFollows = "no process runs this follower"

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
	budgets := map[string]int{}
	for name, sum := range c.originSums {
		budgets[name], sum.Origin = sum.FleetLimit, status.Origin{}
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
	for name, sum := range c.originSums {
		if sum.Processes == 0 {
			sum.FleetLimit = budgets[name]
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
			sum.Active, sum.Lag, sum.Problem = sum.Active || one.Active, max(sum.Lag, one.Lag+int64(now-p.heardAt)), max(sum.Problem, one.Problem)
			sum.Rows, sum.Clears = sum.Rows+one.Rows, sum.Clears+one.Clears
		}
	}
	for name, lag := range c.stored.lags {
		if running[name] == nil {
			running[name] = &status.Follower{Lag: lag.Milliseconds(), Problem: nobodyFollows}
		}
	}
	for name, sum := range c.followerSums { // Redis may have lost the record too
		switch lag := sum.Lag + int64(now-sum.seenAt); {
		case running[name] != nil:
		case lag < retiredAfter.Milliseconds():
			running[name] = &status.Follower{Lag: lag, Problem: nobodyFollows}
		default:
			delete(c.followerSums, name)
		}
	}
	for name, f := range running {
		sum := sumOf(c.followerSums, name)
		sum.seenAt, sum.Follower = now, *f
	}
}
