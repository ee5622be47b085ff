// Package leveeotel reports levee's metrics and loads to OpenTelemetry.
//
// [Instrument] wraps a cache's loaders, for spans and the histogram of load times.
// [Register] reports every other metric:
//
//	cfg, err = leveeotel.Instrument(cfg, leveeotel.InstrumentConfig{})
//	users, err := levee.New(cfg)
//	registration, err := leveeotel.Register(leveeotel.Config{
//		Store:   store,
//		Origins: []*levee.Origin{db},
//		Caches:  []leveeotel.Cache{users},
//	})
//
// Neither adds to the cost of a hit. No metric holds a key, and by default no span
// does. docs/metrics.md lists them.
package leveeotel

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/metrics"
)

const scope = "github.com/levee/levee/leveeotel"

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
	// MeterProvider is the global one by default.
	MeterProvider metric.MeterProvider
}

// Register has what cfg lists read at each collection, until Unregister. It leaves
// the load times to [Instrument], as OpenTelemetry cannot observe a histogram.
//
// List each name, and a Store, in only one registration of a provider.
func Register(cfg Config) (metric.Registration, error) {
	meter := meterOf(cfg.MeterProvider)
	instruments := make(map[*metrics.Metric]metric.Observable)
	var all []metric.Observable
	for _, m := range metrics.All() {
		if m.Kind == metrics.Histogram {
			continue
		}
		instrument, err := observable(meter, m)
		if err != nil {
			return nil, fmt.Errorf("leveeotel: %s: %w", m.Name, err)
		}
		instruments[m], all = instrument, append(all, instrument)
	}

	sources := metrics.NewSources(cfg.Store, cfg.Origins, cfg.Caches, cfg.Followers)
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, s := range sources.Read() {
			switch instrument := instruments[s.Metric]; {
			case instrument == nil:
			case s.Metric.Whole():
				o.ObserveInt64(instrument.(metric.Int64Observable), int64(s.Value), attributes(s))
			default:
				o.ObserveFloat64(instrument.(metric.Float64Observable), s.Value, attributes(s))
			}
		}
		return nil
	}, all...)
	if err != nil {
		return nil, fmt.Errorf("leveeotel: %w", err)
	}
	return registration, nil
}

func meterOf(provider metric.MeterProvider) metric.Meter {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	return provider.Meter(scope)
}

// observable relies on counters and levels being whole numbers.
func observable(meter metric.Meter, m *metrics.Metric) (metric.Observable, error) {
	unit, help := metric.WithUnit(m.Unit), metric.WithDescription(m.Help)
	switch {
	case !m.Whole():
		return meter.Float64ObservableGauge(m.Name, unit, help)
	case m.Kind == metrics.Counter:
		return meter.Int64ObservableCounter(m.Name, unit, help)
	case m.Kind == metrics.Level:
		return meter.Int64ObservableUpDownCounter(m.Name, unit, help)
	}
	return meter.Int64ObservableGauge(m.Name, unit, help)
}

func attributes(s metrics.Sample) metric.MeasurementOption {
	pairs := make([]attribute.KeyValue, len(s.Labels))
	for i, value := range s.Labels {
		pairs[i] = attribute.String(s.Metric.Labels[i].OTel, value)
	}
	return metric.WithAttributes(pairs...)
}
