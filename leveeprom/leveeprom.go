// Package leveeprom reports levee's caches, origins and store to Prometheus.
//
//	prometheus.MustRegister(leveeprom.NewCollector(leveeprom.Config{
//		Store:   store,
//		Origins: []*levee.Origin{db},
//		Caches:  []leveeprom.Cache{users, orders},
//	}))
//
// The collector reads their Stats at each scrape, and adds nothing to the cost of
// a read. No label holds a key. docs/metrics.md lists the metrics.
package leveeprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/metrics"
)

// A Cache is a [levee.Cache] of any key and value types.
type Cache interface {
	Name() string
	Stats() levee.Stats
}

// A Follower is a [follow.Follower].
type Follower interface {
	Name() string
	Stats() follow.Stats
}

// Config says what to report. Anything nil is left out.
//
// Caches that share a name are reported as one, and so are origins. An origin with
// no name is called "default". A byte of a name that is not UTF-8 is written as \xNN.
type Config struct {
	Store     *levee.Store
	Origins   []*levee.Origin
	Caches    []Cache
	Followers []Follower
}

// NewCollector returns a collector of what cfg lists. A registry takes one; to
// have several, give each a label of its own with [prometheus.WrapRegistererWith].
func NewCollector(cfg Config) prometheus.Collector {
	c := &collector{
		sources: metrics.NewSources(cfg.Store, cfg.Origins, cfg.Caches, cfg.Followers),
		descs:   make(map[*metrics.Metric]*prometheus.Desc),
	}
	for _, m := range metrics.All() {
		var labels []string
		for _, label := range m.Labels {
			labels = append(labels, label.Prometheus)
		}
		c.descs[m] = prometheus.NewDesc(m.PrometheusName(), m.Help, labels, nil)
	}
	return c
}

type collector struct {
	sources *metrics.Sources
	descs   map[*metrics.Metric]*prometheus.Desc
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

// Collect cannot panic: the labels fit their metric, and their values are UTF-8.
func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, s := range c.sources.Read() {
		switch desc := c.descs[s.Metric]; s.Metric.Kind {
		case metrics.Histogram:
			out <- prometheus.MustNewConstHistogram(desc, s.Count, s.Value, s.AtMost, s.Labels...)
		case metrics.Counter:
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, s.Value, s.Labels...)
		default:
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, s.Value, s.Labels...)
		}
	}
}
