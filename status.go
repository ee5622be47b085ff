package levee

// This file is what the optional packages see of the inside, and what a process answers when a
// dashboard calls the roll.

import (
	"cmp"
	"slices"
	"time"

	"github.com/levee/levee/internal/inside"
	"github.com/levee/levee/internal/status"
)

func init() {
	inside.OfStore = func(store any) inside.Store {
		s := store.(*Store)
		return inside.Store{Pipe: s.pipe, Link: s.link, Roll: s.roll, Names: s.names}
	}
	inside.OfCache = func(cache any) inside.Cache { return cache.(interface{ inside() inside.Cache }).inside() }
	inside.OfOrigin = func(origin any) inside.Origin {
		o := origin.(*Origin)
		return inside.Origin{Status: o.status, Limits: o.pools.Has}
	}
}

func (c *Cache[K, V]) inside() inside.Cache {
	return inside.Cache{
		Status: func() status.Cache { return statusOf(c) }, Counts: func() status.Counts { return countsOf(c.Stats()) }, Origin: c.cfg.Origin,
	}
}

// enrol has the cache and its origin answer roll calls, until the function that it returns is called.
func enrol[K comparable, V any](c *Cache[K, V]) (leave func()) {
	s, o := c.cfg.Store, c.cfg.Origin
	if s == nil {
		return func() {}
	}
	leaveCache := s.roll.Add(func(p *status.Process) { p.Caches = append(p.Caches, statusOf(c)) })
	if o == nil {
		return leaveCache
	}
	leaveOrigin := o.enrol(s)
	return func() {
		leaveCache()
		leaveOrigin()
	}
}

// enrol may be called by the origin and by each of its caches, and it is in an answer once.
func (o *Origin) enrol(s *Store) (leave func()) {
	return s.roll.Add(func(p *status.Process) {
		if !slices.ContainsFunc(p.Origins, func(other status.Origin) bool { return other.Of == o }) {
			p.Origins = append(p.Origins, o.status())
		}
	})
}

func (o *Origin) shownName() string { return cmp.Or(o.cfg.Name, "default") }

func (o *Origin) status() status.Origin {
	s, r := o.Stats(), o.runner.Stats()
	return status.Origin{
		Of: o, Name: o.shownName(), Limit: s.Limit, Running: s.Running, PeakRunning: s.PeakRunning, Queued: s.Queued,
		FleetLimit: s.FleetLimit, Processes: s.Processes, BreakerOpen: s.BreakerOpen,
		Counts: status.Counts{
			status.Started: s.Loads, status.Succeeded: r.Successes, status.Failures: s.Failures, status.Timeouts: s.Timeouts,
			status.ShedQueueFull: s.ShedQueueFull, status.ShedWaited: s.ShedWaited, status.ShedBreakerOpen: s.ShedBreakerOpen,
			status.BreakerOpenings: s.BreakerOpenings, status.BusyMicroseconds: r.BusyMicroseconds,
		},
	}
}

func countsOf(s Stats) status.Counts {
	return status.Counts{
		status.Local: s.LocalHits, status.Redis: s.RedisHits, status.Stale: s.Stale, status.Filtered: s.Filtered, status.Loaded: s.Loaded,
		status.Shed: s.Shed, status.Fallback: s.Fallbacks, status.Invalid: s.Invalid, status.Failed: s.Failed,
		status.NotCached: s.NotCached, status.Abandoned: s.Abandoned,
		status.Coalesced: s.Coalesced, status.Loads: s.Loads, status.LoadErrors: s.LoadErrors, status.BackgroundLoads: s.BackgroundLoads,
		status.LoadMicroseconds: uint64(s.LoadTimes.Sum.Microseconds()), status.Writes: s.Writes, status.DeferredWrites: s.DeferredWrites,
		status.RedisFullErrors: s.RedisFullErrors, status.RedisOtherErrors: s.RedisOtherErrors,
		status.Audited: s.Audited, status.AuditMismatches: s.AuditMismatches,
	}
}

const (
	shownHotKeys = 8
	// coldestHotKey is the least rate of a key that is still shown, in reads per second.
	coldestHotKey = 0.05
)

func statusOf[K comparable, V any](c *Cache[K, V]) status.Cache {
	s := c.Stats()
	r := status.Cache{
		Name: c.cfg.Name, Counts: countsOf(s), Running: s.Running, PeakRunning: s.PeakRunning,
		LocalEntries: s.LocalEntries, Pins: s.Pins, Audits: c.audit != nil,
	}
	if o := c.cfg.Origin; o != nil {
		r.Origin = o.shownName()
	}
	for _, bucket := range s.LoadTimes.Buckets {
		r.LoadTimes = append(r.LoadTimes, bucket.Count)
	}
	c.count.loads.describe(&r)
	if f := s.Filter; f.Enabled {
		r.Filter = &status.Filter{
			InUse: f.InUse, Bytes: f.Bytes, Fill: f.Fill, FalsePositiveRate: f.FalsePositiveRate,
			Age: f.Age.Milliseconds(), Scans: f.Scans, FailedScans: f.FailedScans, AuditMisses: f.AuditMisses,
		}
	}
	for _, hot := range c.hot.Top(shownHotKeys) {
		if record, ok := c.recordOf(hot.Key); ok && hot.Rate >= coldestHotKey {
			r.HotKeys = append(r.HotKeys, status.HotKey{Key: record.ID(), Rate: hot.Rate})
		}
	}
	return r
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
