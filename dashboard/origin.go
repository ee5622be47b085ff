package dashboard

import (
	"cmp"

	"github.com/levee/levee"
)

type originReport struct {
	Name            string         `json:"name"`
	Limit           int            `json:"limit"`
	Running         int            `json:"running"`
	PeakRunning     int            `json:"peak_running"`
	Queued          int            `json:"queued"`
	PeakQueued      int            `json:"peak_queued"`
	FleetLimit      int            `json:"fleet_limit"`
	Processes       int            `json:"processes"`
	BreakerOpen     bool           `json:"breaker_open"`
	BreakerOpenings uint64         `json:"breaker_openings"`
	Loads           uint64         `json:"loads"`
	Failures        uint64         `json:"failures"`
	Timeouts        uint64         `json:"timeouts"`
	ShedQueueFull   uint64         `json:"shed_queue_full"`
	ShedWaited      uint64         `json:"shed_waited"`
	ShedBreakerOpen uint64         `json:"shed_breaker_open"`
	History         []originSample `json:"history"`
}

// An originSample has the highest of each gauge in its span, and the growth of each counter.
type originSample struct {
	span
	Limit   int    `json:"limit"`
	Running int    `json:"running"`
	Queued  int    `json:"queued"`
	Loads   uint64 `json:"loads"`
	Shed    uint64 `json:"shed"`
}

type originWatch struct {
	identity
	origin     *levee.Origin
	last       levee.OriginStats
	next       originSample
	peakQueued int
	history    history[originSample]
}

func watchOrigin(origin *levee.Origin, now instant) *originWatch {
	return &originWatch{
		identity: identity{cmp.Or(origin.Name(), "default"), origin},
		origin:   origin, last: origin.Stats(), history: history[originSample]{upTo: now},
	}
}

func shed(s levee.OriginStats) uint64 { return s.ShedQueueFull + s.ShedWaited + s.ShedBreakerOpen }

func (w *originWatch) poll(now instant, events *eventLog) {
	s, next := w.origin.Stats(), &w.next
	next.Limit = max(next.Limit, s.Limit)
	next.Queued = max(next.Queued, s.Queued)
	next.Loads += s.Loads - w.last.Loads
	next.Shed += shed(s) - shed(w.last)

	// Loads can come and go between two polls. One that started did run, and a new
	// record was set in this span.
	next.Running = max(next.Running, s.Running, int(min(next.Loads, 1)))
	if s.PeakRunning > w.last.PeakRunning {
		next.Running = max(next.Running, s.PeakRunning)
	}

	events.note(now, breakerOpen, w.name, s.BreakerOpen || s.BreakerOpenings > w.last.BreakerOpenings)
	w.peakQueued = max(w.peakQueued, s.Queued)
	w.last = s
}

func (w *originWatch) sample(now instant) {
	if span, ok := w.history.until(now); ok {
		w.next.span = span
		w.next.Limit = max(w.next.Limit, w.last.Limit) // if it was added after the last poll
		w.history.add(w.next)
		w.next = originSample{}
	}
}

func (w *originWatch) report(since instant) originReport {
	s := w.origin.Stats()
	w.peakQueued = max(w.peakQueued, s.Queued)
	return originReport{
		Name: w.name, Limit: s.Limit, Running: s.Running, PeakRunning: s.PeakRunning,
		Queued: s.Queued, PeakQueued: w.peakQueued, FleetLimit: s.FleetLimit, Processes: s.Processes,
		BreakerOpen: s.BreakerOpen, BreakerOpenings: s.BreakerOpenings,
		Loads: s.Loads, Failures: s.Failures, Timeouts: s.Timeouts,
		ShedQueueFull: s.ShedQueueFull, ShedWaited: s.ShedWaited, ShedBreakerOpen: s.ShedBreakerOpen,
		History: w.history.since(since),
	}
}
