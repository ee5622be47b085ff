package dashboard

import (
	"database/sql"

	"github.com/levee/levee/internal/status"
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
	Failing         bool           `json:"failing"`
	Answering       bool           `json:"answering"` // the last load that was seen to end has succeeded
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
	Limit      int     `json:"limit"`
	FleetLimit int     `json:"fleet_limit"`
	Running    int     `json:"running"`
	Busy       float64 `json:"busy"` // the average number of loads at once
	Queued     int     `json:"queued"`
	Loads      uint64  `json:"loads"`

	Shed            uint64 `json:"shed"` // the sum of the next three
	ShedQueueFull   uint64 `json:"shed_queue_full"`
	ShedWaited      uint64 `json:"shed_waited"`
	ShedBreakerOpen uint64 `json:"shed_breaker_open"`
}

type originWatch struct {
	identity
	read   func() status.Origin
	growth func() status.Counts
	// busy takes the place of the counter in a fleet, where each process has a span of its own.
	busy   func() float64
	limits func(*sql.DB) bool // nil in a fleet

	last        status.Origin
	grown       status.Counts // in the next sample
	next        originSample
	peakQueued  int
	peakRunning int // in a fleet, which has no counter for it
	answering   bool
	health      health
	history     history[originSample]
}

func shedIn(c status.Counts) uint64 {
	return c.At(status.ShedQueueFull) + c.At(status.ShedWaited) + c.At(status.ShedBreakerOpen)
}

func (w *originWatch) poll(now instant, events *eventLog) {
	s, growth, next := w.read(), w.growth(), &w.next
	w.grown = w.grown.Plus(growth)
	next.Limit, next.FleetLimit = max(next.Limit, s.Limit), max(next.FleetLimit, s.FleetLimit)
	next.Queued = max(next.Queued, s.Queued)

	// Loads can come and go between two polls. One that started did run, and a new
	// record was set in this span.
	next.Running = max(next.Running, s.Running, int(min(growth.At(status.Started), 1)))
	if s.PeakRunning > w.last.PeakRunning {
		next.Running = max(next.Running, s.PeakRunning)
	}

	w.health.note(now, s.Running, growth)
	events.noteSince(w.health.since, now, event{Kind: originFailing, Origin: w.name}, w.health.failing)
	events.note(now, event{Kind: breakerOpen, Origin: w.name}, s.BreakerOpen || growth.At(status.BreakerOpenings) > 0)
	w.peakQueued, w.peakRunning = max(w.peakQueued, s.Queued), max(w.peakRunning, s.Running)
	w.answering = growth.At(status.Succeeded) > 0 || w.answering && growth.At(status.Failures) == 0
	w.last = s
}

func (w *originWatch) sample(now instant) {
	span, ok := w.history.until(now)
	if !ok {
		return
	}
	s, n := w.next, w.grown.At
	s.span, s.Limit = span, max(s.Limit, w.last.Limit) // if it was added after the last poll
	s.Loads, s.Shed = n(status.Started), shedIn(w.grown)
	s.ShedQueueFull, s.ShedWaited, s.ShedBreakerOpen = n(status.ShedQueueFull), n(status.ShedWaited), n(status.ShedBreakerOpen)
	if s.Busy = float64(n(status.BusyMicroseconds)) / 1000 / float64(span.To-span.From); w.busy != nil {
		s.Busy = w.busy()
	}
	w.history.add(s)
	w.next, w.grown = originSample{}, nil
}

func (w *originWatch) report(since instant) originReport {
	s := w.read()
	n := s.Counts.At
	w.peakQueued = max(w.peakQueued, s.Queued)
	return originReport{
		Name: w.name, Limit: s.Limit, Running: s.Running, PeakRunning: max(s.PeakRunning, w.peakRunning),
		Queued: s.Queued, PeakQueued: w.peakQueued, FleetLimit: s.FleetLimit, Processes: s.Processes,
		Failing: w.health.failing, Answering: w.answering, BreakerOpen: s.BreakerOpen, BreakerOpenings: n(status.BreakerOpenings),
		Loads: n(status.Started), Failures: n(status.Failures), Timeouts: n(status.Timeouts),
		ShedQueueFull: n(status.ShedQueueFull), ShedWaited: n(status.ShedWaited), ShedBreakerOpen: n(status.ShedBreakerOpen),
		History: w.history.since(since),
	}
}

// A health tells when an origin fails. The breaker does not show that: it may be off, it judges each
// cache apart, and it waits for many loads to end, which those of a frozen database do not.
type health struct {
	since    instant // a load began then, and none has succeeded since; 0 if the last one has
	lastSign instant // of any load since then
	failures uint64
	failing  bool
}

const (
	// failingAfter is how many loads in a row must fail. One that times out is enough.
	failingAfter = 3
	// stuckAfter is how long running loads may give no answer while others are shed.
	stuckAfter instant = 3000
	// unknownAfter is how long a failure counts for an origin that is no longer asked.
	unknownAfter instant = 15_000
)

func (h *health) note(now instant, running int, growth status.Counts) {
	asked := growth.At(status.Started)+growth.At(status.Failures)+shedIn(growth) > 0
	switch {
	case growth.At(status.Succeeded) > 0, !asked && running == 0 && now-h.lastSign > unknownAfter:
		*h = health{}
		return
	case h.since == 0 && !asked:
		return
	case h.since == 0:
		h.since = now
	}
	if asked || running > 0 {
		h.lastSign = now
	}
	h.failures += growth.At(status.Failures)
	h.failing = h.failing || h.failures >= failingAfter || growth.At(status.Timeouts) > 0 ||
		running > 0 && shedIn(growth) > 0 && now-h.since >= stuckAfter
}
