package dashboard

import (
	"fmt"
	"strings"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/keys"
)

const (
	maxHotKeys   = 8
	maxErrorText = 1000
)

type cacheReport struct {
	Name            string        `json:"name"`
	Reads           reads         `json:"reads"`
	Coalesced       uint64        `json:"coalesced"`
	Loads           uint64        `json:"loads"`
	LoadErrors      uint64        `json:"load_errors"`
	BackgroundLoads uint64        `json:"background_loads"`
	Running         int           `json:"running"`
	PeakRunning     int           `json:"peak_running"`
	LoadTimes       []bucket      `json:"load_times"`
	LoadSumMs       float64       `json:"load_sum_ms"`
	SlowestMs       float64       `json:"slowest_ms"`
	LastError       *lastError    `json:"last_error"`
	Writes          uint64        `json:"writes"`
	DeferredWrites  uint64        `json:"deferred_writes"`
	LocalEntries    int           `json:"local_entries"`
	Pins            int           `json:"pins"`
	Filter          *filterReport `json:"filter"`
	HotKeys         []hotKey      `json:"hot_keys"`
	History         []cacheSample `json:"history"`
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

func readsBetween(a, b levee.Stats) reads {
	return reads{
		Local: b.LocalHits - a.LocalHits, Redis: b.RedisHits - a.RedisHits, Stale: b.Stale - a.Stale,
		Filtered: b.Filtered - a.Filtered, Loaded: b.Loaded - a.Loaded, Shed: b.Shed - a.Shed,
		Fallback: b.Fallbacks - a.Fallbacks, Invalid: b.Invalid - a.Invalid,
		Failed: b.Failed - a.Failed, NotCached: b.NotCached - a.NotCached, Abandoned: b.Abandoned - a.Abandoned,
	}
}

type bucket struct {
	UpToMs *float64 `json:"up_to_ms"` // nil for the last
	Count  uint64   `json:"count"`
}

type lastError struct {
	At   instant `json:"at"`
	Text *string `json:"text"` // nil if hidden
}

type hotKey struct {
	Key  *string `json:"key"` // nil if hidden
	Rate float64 `json:"rate"`
}

type filterReport struct {
	InUse             bool    `json:"in_use"`
	Bytes             int     `json:"bytes"`
	Fill              float64 `json:"fill"`
	FalsePositiveRate float64 `json:"false_positive_rate"`
	AgeMs             int64   `json:"age_ms"`
	Scans             uint64  `json:"scans"`
	FailedScans       uint64  `json:"failed_scans"`
	AuditMisses       uint64  `json:"audit_misses"`
}

type cacheSample struct {
	span
	Reads reads  `json:"reads"`
	Loads uint64 `json:"loads"`
}

type cacheWatch struct {
	identity
	stats   func() levee.Stats
	hotKeys func(hide bool) []hotKey
	last    levee.Stats
	history history[cacheSample]
}

func watchCache[K comparable, V any](cache *levee.Cache[K, V], now instant) *cacheWatch {
	codec, _ := keys.For[K]() // levee.New has accepted K
	hotKeys := func(hide bool) []hotKey {
		list := []hotKey{}
		for _, hot := range cache.HotKeys(maxHotKeys) {
			entry := hotKey{Rate: hot.Rate}
			if !hide {
				// The text that Redis holds, and so the one that an operator can look up.
				entry.Key = new(textOf(func() (string, error) { return codec.Encode(hot.Key) }))
			}
			list = append(list, entry)
		}
		return list
	}
	return &cacheWatch{
		identity: identity{cache.Name(), cache},
		stats:    cache.Stats, hotKeys: hotKeys, last: cache.Stats(), history: history[cacheSample]{upTo: now},
	}
}

// textOf calls a method of the user's. One that fails must not cost the whole page.
func textOf(method func() (string, error)) (text string) {
	const unprintable = "(unprintable)"
	defer func() {
		if recover() != nil {
			text = unprintable
		}
	}()
	text, err := method()
	if err != nil {
		return unprintable
	}
	return text
}

func (w *cacheWatch) sample(now instant) {
	if span, ok := w.history.until(now); ok {
		s := w.stats()
		w.history.add(cacheSample{span, readsBetween(w.last, s), s.Loads - w.last.Loads})
		w.last = s
	}
}

// reportCache runs the user's code, so it is called without the lock, and touches
// only the fields of w that never change.
func (d *Dashboard) reportCache(w *cacheWatch, history []cacheSample) cacheReport {
	s := w.stats()
	r := cacheReport{
		Name: w.name, Reads: readsBetween(levee.Stats{}, s), Coalesced: s.Coalesced,
		Loads: s.Loads, LoadErrors: s.LoadErrors, BackgroundLoads: s.BackgroundLoads,
		Running: s.Running, PeakRunning: s.PeakRunning,
		LoadSumMs: milliseconds(s.LoadTimes.Sum), SlowestMs: milliseconds(s.LoadTimes.Slowest),
		Writes: s.Writes, DeferredWrites: s.DeferredWrites, LocalEntries: s.LocalEntries, Pins: s.Pins,
		HotKeys: w.hotKeys(d.hideKeys), History: history,
	}
	for _, b := range s.LoadTimes.Buckets {
		entry := bucket{Count: b.Count}
		if b.UpTo != levee.Forever {
			entry.UpToMs = new(milliseconds(b.UpTo))
		}
		r.LoadTimes = append(r.LoadTimes, entry)
	}
	if s.LastError != nil {
		r.LastError = &lastError{At: d.instantOf(s.LastErrorAt)}
		if !d.hideKeys {
			r.LastError.Text = new(errorText(s.LastError))
		}
	}
	if f := s.Filter; f.Enabled {
		r.Filter = &filterReport{
			InUse: f.InUse, Bytes: f.Bytes, Fill: f.Fill, FalsePositiveRate: f.FalsePositiveRate,
			AgeMs: f.Age.Milliseconds(), Scans: f.Scans, FailedScans: f.FailedScans, AuditMisses: f.AuditMisses,
		}
	}
	return r
}

func errorText(err error) string {
	text := fmt.Sprint(err) // fmt survives an Error method that panics
	if len(text) > maxErrorText {
		return strings.ToValidUTF8(text[:maxErrorText], "") + "…"
	}
	return text
}
