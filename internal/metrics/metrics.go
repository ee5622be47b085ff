// Package metrics describes levee's metrics once, for leveeprom and leveeotel,
// and reads them. It knows neither of their libraries.
package metrics

import (
	"slices"
	"strings"
)

// A Kind says how a metric's values behave.
type Kind uint8

// The kinds. Prometheus takes both a Level and a Gauge for a gauge.
const (
	Counter   Kind = iota // it only grows
	Level                 // it goes up and down, and a sum of several means something
	Gauge                 // it goes up and down, and a sum means nothing
	Histogram             // of durations
)

// A Label is a dimension, as each convention names it.
type Label struct{ Prometheus, OTel string }

// The labels. None ever holds a key, so traffic cannot add a series.
var (
	CacheLabel    = Label{"cache", "levee.cache.name"}
	originLabel   = Label{"origin", "levee.origin.name"}
	followerLabel = Label{"follower", "levee.follower.name"}
	outcomeLabel  = Label{"outcome", "levee.read.outcome"}
	reasonLabel   = Label{"reason", "levee.shed.reason"}
)

// A Metric is one family of series.
type Metric struct {
	Name   string // OpenTelemetry's
	Unit   string // "s", "By", "1" for a ratio, a {thing} that is counted, or "" for a flag
	Kind   Kind
	Help   string
	Labels []Label
}

// PrometheusName follows OpenTelemetry's rules of translation, so a metric has the
// same name in Prometheus whichever way it gets there.
func (m *Metric) PrometheusName() string {
	name := strings.ReplaceAll(m.Name, ".", "_")
	switch m.Unit {
	case "s":
		name += "_seconds"
	case "By":
		name += "_bytes"
	case "1":
		name += "_ratio"
	}
	if m.Kind == Counter {
		name += "_total"
	}
	return name
}

// Whole reports whether the values are integers.
func (m *Metric) Whole() bool { return m.Unit != "s" && m.Unit != "1" }

// All returns every metric.
func All() []*Metric {
	return slices.Concat(cacheTable.metrics(), []*Metric{LoadDuration}, filterTable.metrics(), originTable.metrics(), storeTable.metrics(),
		followerTable.metrics())
}

// A row is a metric, and the way to read it from stats of type S.
type row[S any] struct {
	*Metric
	parts []part[S]
	merge func(a, b float64) float64 // for sources that share a name
}

// A part is one series of a row. Its label is empty if it is the only one.
type part[S any] struct {
	label string
	read  func(S) float64
}

type table[S any] []row[S]

// newTable puts the label that names the source first in each row.
func newTable[S any](source []Label, rows ...row[S]) table[S] {
	for _, r := range rows {
		r.Labels = slices.Concat(source, r.Labels)
	}
	return rows
}

func (t table[S]) metrics() (all []*Metric) {
	for _, r := range t {
		all = append(all, r.Metric)
	}
	return all
}

type number interface{ int | uint64 | float64 }

func of[S any, N number](label string, read func(S) N) part[S] {
	return part[S]{label, func(s S) float64 { return float64(read(s)) }}
}

func counter[S any](name, unit, help string, read func(S) uint64) row[S] {
	return row[S]{&Metric{Name: name, Unit: unit, Kind: Counter, Help: help}, []part[S]{of("", read)}, sum}
}

func counterBy[S any](by Label, name, unit, help string, parts ...part[S]) row[S] {
	return row[S]{&Metric{Name: name, Unit: unit, Kind: Counter, Help: help, Labels: []Label{by}}, parts, sum}
}

func level[S any](name, unit, help string, read func(S) int) row[S] {
	return row[S]{&Metric{Name: name, Unit: unit, Kind: Level, Help: help}, []part[S]{of("", read)}, sum}
}

func gauge[S any, N number](name, unit, help string, merge func(a, b float64) float64, read func(S) N) row[S] {
	return row[S]{&Metric{Name: name, Unit: unit, Kind: Gauge, Help: help}, []part[S]{of("", read)}, merge}
}

func sum(a, b float64) float64      { return a + b }
func greatest(a, b float64) float64 { return max(a, b) }
func least(a, b float64) float64    { return min(a, b) }

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
