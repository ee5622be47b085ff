package leveeotel

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/keys"
	"github.com/levee/levee/internal/metrics"
)

// InstrumentConfig sets up [Instrument].
type InstrumentConfig struct {
	// TracerProvider and MeterProvider are the global ones by default.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// RecordKeys puts in each span the text of its first 16 keys, and the message
	// of its error, which may quote one.
	RecordKeys bool
}

const maxRecordedKeys = 16

// Instrument returns cfg with each loader call timed and in a span. Set the name, the
// loaders and any LoadContext first.
//
// A load serves many callers and may outlast them all, so its span begins a trace of
// its own. That span and the span of the caller who started the load link to each
// other. A caller who joins the load later has no link.
func Instrument[K comparable, V any](cfg levee.Config[K, V], with InstrumentConfig) (levee.Config[K, V], error) {
	l, err := newLoads[K](cfg.Name, with)
	if err != nil {
		return cfg, fmt.Errorf("leveeotel: %w", err)
	}
	loadContext := cfg.LoadContext
	cfg.LoadContext = func(load, caller context.Context) context.Context {
		if loadContext != nil {
			load = loadContext(load, caller)
		}
		return context.WithValue(load, callerKey{}, trace.SpanFromContext(caller))
	}
	if load := cfg.Load; load != nil {
		cfg.Load = func(ctx context.Context, key K) (value V, err error) {
			l.observe(ctx, []K{key}, func(ctx context.Context) error {
				value, err = load(ctx, key)
				return err
			})
			return value, err
		}
	}
	if loadMany := cfg.LoadMany; loadMany != nil {
		cfg.LoadMany = func(ctx context.Context, keys []K) (values map[K]V, err error) {
			l.observe(ctx, keys, func(ctx context.Context) error {
				values, err = loadMany(ctx, keys)
				return err
			})
			return values, err
		}
	}
	return cfg, nil
}

type callerKey struct{}

// loads observes the loader calls of one cache.
type loads[K comparable] struct {
	cache    attribute.KeyValue
	spanName string
	tracer   trace.Tracer
	duration metric.Float64Histogram
	codec    *keys.Codec[K] // nil unless keys are recorded
}

func newLoads[K comparable](name string, cfg InstrumentConfig) (l *loads[K], err error) {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	name = metrics.Text(name)
	l = &loads[K]{
		cache:    attribute.String(metrics.CacheLabel.OTel, name),
		spanName: "load " + name,
		tracer:   cfg.TracerProvider.Tracer(scope),
	}
	if cfg.RecordKeys {
		if l.codec, err = keys.For[K](); err != nil {
			return nil, fmt.Errorf("the key type cannot be used: %w", err)
		}
	}
	m := metrics.LoadDuration
	l.duration, err = meterOf(cfg.MeterProvider).Float64Histogram(m.Name,
		metric.WithUnit(m.Unit), metric.WithDescription(m.Help), metric.WithExplicitBucketBoundaries(metrics.LoadBounds...))
	return l, err
}

var errPanic = errors.New("the loader panicked")

func (l *loads[K]) observe(ctx context.Context, keys []K, call func(context.Context) error) {
	ctx, span := l.start(ctx, keys)
	began, err := time.Now(), errPanic
	// Deferred on its own, End would record a panic's text, which may quote a key.
	defer func() {
		l.duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(l.cache))
		l.describe(span, len(keys), err)
		span.End()
	}()
	err = call(ctx)
}

func (l *loads[K]) start(ctx context.Context, keys []K) (context.Context, trace.Span) {
	options := []trace.SpanStartOption{
		trace.WithNewRoot(),
		trace.WithAttributes(l.cache, attribute.Int("levee.load.key_count", len(keys))),
	}
	caller, _ := ctx.Value(callerKey{}).(trace.Span)
	linked := caller != nil && caller.SpanContext().IsValid()
	if linked {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: caller.SpanContext()}))
	}
	ctx, span := l.tracer.Start(ctx, l.spanName, options...)
	if linked && span.SpanContext().IsSampled() {
		caller.AddLink(trace.Link{SpanContext: span.SpanContext()}) // few viewers follow a link backwards
	}
	if l.codec != nil && span.IsRecording() {
		var texts []string
		for _, key := range keys[:min(len(keys), maxRecordedKeys)] {
			text, _ := l.codec.Encode(key) // the cache loads no key that fails here
			texts = append(texts, metrics.Text(text))
		}
		span.SetAttributes(attribute.StringSlice("levee.load.keys", texts))
	}
	return ctx, span
}

func (l *loads[K]) describe(span trace.Span, keys int, err error) {
	if err == nil {
		return
	}
	// From a batch a not-found is a failure, as it does not say of which key.
	if keys == 1 && (errors.Is(err, levee.ErrNotFound) || errors.Is(err, sql.ErrNoRows)) {
		span.SetAttributes(attribute.Bool("levee.load.not_found", true))
		return
	}
	var message string
	if l.codec != nil {
		message = metrics.Text(err.Error())
	}
	span.SetAttributes(attribute.String("error.type", errorType(err)))
	span.SetStatus(codes.Error, message)
}

func errorType(err error) string {
	switch {
	case errors.Is(err, errPanic):
		return "panic"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	}
	for errors.Unwrap(err) != nil { // the type of a wrapper says nothing
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}
