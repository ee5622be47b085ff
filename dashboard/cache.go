package dashboard

import "github.com/levee/levee/internal/status"

type cacheReport struct {
	Name            string         `json:"name"`
	Origin          string         `json:"origin"` // empty if it is not shown
	Reads           reads          `json:"reads"`
	Coalesced       uint64         `json:"coalesced"`
	Loads           uint64         `json:"loads"`
	LoadErrors      uint64         `json:"load_errors"`
	BackgroundLoads uint64         `json:"background_loads"`
	Running         int            `json:"running"`
	PeakRunning     int            `json:"peak_running"`
	LoadTimes       []bucket       `json:"load_times"`
	LoadSumMs       float64        `json:"load_sum_ms"`
	SlowestMs       float64        `json:"slowest_ms"`
	SlowestKey      *string        `json:"slowest_key"`
	SlowLoad        *slowLoad      `json:"slow_load"`
	LastError       *lastError     `json:"last_error"`
	Writes          uint64         `json:"writes"`
	DeferredWrites  uint64         `json:"deferred_writes"`
	LocalEntries    int            `json:"local_entries"`
	Pins            int            `json:"pins"`
	Filter          *status.Filter `json:"filter"`
	Audit           *auditReport   `json:"audit"`
	HotKeys         []hotKey       `json:"hot_keys"`
	History         []cacheSample  `json:"history"`
}

// reads counts reads by where they ended. Each is in exactly one field.
type reads struct {
	Local     uint64 `json:"local"`
	Redis     uint64 `json:"redis"`
	Stale     uint64 `json:"stale"`
	Filtered  uint64 `json:"filtered"`
	Loaded    uint64 `json:"loaded"`
	Shed      uint64 `json:"shed"`
	Fallback  uint64 `json:"fallback"`
	Invalid   uint64 `json:"invalid"`
	Failed    uint64 `json:"failed"`
	NotCached uint64 `json:"not_cached"`
	Abandoned uint64 `json:"abandoned"`
}

func readsIn(c status.Counts) reads {
	return reads{
		Local: c.At(status.Local), Redis: c.At(status.Redis), Stale: c.At(status.Stale), Filtered: c.At(status.Filtered),
		Loaded: c.At(status.Loaded), Shed: c.At(status.Shed), Fallback: c.At(status.Fallback), Invalid: c.At(status.Invalid),
		Failed: c.At(status.Failed), NotCached: c.At(status.NotCached), Abandoned: c.At(status.Abandoned),
	}
}

type bucket struct {
	UpToMs *float64 `json:"up_to_ms"` // nil for the last
	Count  uint64   `json:"count"`
}

// Each text that is a key, or may quote one, is nil if it is hidden.

type lastError struct {
	At   instant `json:"at"`
	Key  *string `json:"key"`
	Text *string `json:"text"`
}

type slowLoad struct {
	At      instant `json:"at"` // when it ended, or now
	Key     *string `json:"key"`
	TookMs  float64 `json:"took_ms"`
	Running bool    `json:"running"`
}

type hotKey struct {
	Key  *string `json:"key"`
	Rate float64 `json:"rate"`
}

type auditReport struct {
	Audited    uint64 `json:"audited"`
	Mismatches uint64 `json:"mismatches"`
}

type cacheSample struct {
	span
	Reads      reads  `json:"reads"`
	Loads      uint64 `json:"loads"`
	Mismatches uint64 `json:"audit_mismatches"`
}

type cacheWatch struct {
	identity
	origin any // the subject of its origin's watch
	// read returns the cache as it is now, or as it was at the given time. It may run the user's code.
	read func(now instant) (_ status.Cache, at instant)
	// growth returns how the counters have grown since its last call.
	growth  func() status.Counts
	history history[cacheSample]
}

// growthOf returns a function for cacheWatch.growth.
func growthOf(read func() status.Counts) func() status.Counts {
	last := read()
	return func() status.Counts {
		before := last
		last = read()
		return last.Since(before)
	}
}

func (w *cacheWatch) sample(now instant) (growth status.Counts) {
	if span, ok := w.history.until(now); ok {
		growth = w.growth()
		w.history.add(cacheSample{span, readsIn(growth), growth.At(status.Loads), growth.At(status.AuditMismatches)})
	}
	return growth
}

// report completes r, which has what needs the board's lock. It is called without that lock.
func (w *cacheWatch) report(r *cacheReport, now instant, hideKeys bool) {
	shown := func(text string) *string {
		if hideKeys {
			return nil
		}
		return &text
	}
	s, at := w.read(now)
	n := s.Counts.At
	r.Reads, r.Coalesced = readsIn(s.Counts), n(status.Coalesced)
	r.Loads, r.LoadErrors, r.BackgroundLoads = n(status.Loads), n(status.LoadErrors), n(status.BackgroundLoads)
	r.Writes, r.DeferredWrites = n(status.Writes), n(status.DeferredWrites)
	r.Running, r.PeakRunning, r.LocalEntries, r.Pins, r.Filter = s.Running, s.PeakRunning, s.LocalEntries, s.Pins, s.Filter
	r.LoadSumMs, r.SlowestMs, r.SlowestKey = float64(n(status.LoadMicroseconds))/1000, s.Slowest.Took, shown(s.Slowest.Key)

	for i := range len(status.LoadBounds) + 1 {
		entry := bucket{Count: s.LoadTimes.At(i)}
		if i < len(status.LoadBounds) {
			entry.UpToMs = new(milliseconds(status.LoadBounds[i]))
		}
		r.LoadTimes = append(r.LoadTimes, entry)
	}
	r.HotKeys = []hotKey{}
	for _, hot := range s.HotKeys {
		r.HotKeys = append(r.HotKeys, hotKey{shown(hot.Key), hot.Rate})
	}
	if e := s.LastError; e != nil {
		r.LastError = &lastError{at - instant(e.Age), shown(e.Key), shown(e.Text)}
	}
	if l := s.Slow; l != nil {
		r.SlowLoad = &slowLoad{at - instant(l.Age), shown(l.Key), l.Took, l.Running}
	}
	if s.Audits {
		r.Audit = &auditReport{n(status.Audited), n(status.AuditMismatches)}
	}
}
