package leveeotel_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/metrics"
	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/leveeotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type config = levee.Config[string, string]

func instrumented(t *testing.T, cfg config, with leveeotel.InstrumentConfig) *levee.Cache[string, string] {
	cfg.Name, cfg.TTL = "users\xff", time.Hour
	cfg, err := leveeotel.Instrument(cfg, with)
	must(t, err)
	c, err := levee.New(cfg)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func recording() (*tracetest.SpanRecorder, trace.TracerProvider) {
	spans := tracetest.NewSpanRecorder()
	return spans, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) attribute.Value {
	set := attribute.NewSet(span.Attributes()...)
	value, _ := set.Value(key)
	return value
}

type withFilter struct{}

func (withFilter) Name() string { return "filtered" }
func (withFilter) Stats() levee.Stats {
	return levee.Stats{Filter: levee.FilterStats{Enabled: true, Fill: 0.25}}
}

func TestEveryMetricIsReportedAsItsKindUntilUnregistered(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	store, err := levee.OpenStore(testserver.Redis(t).URL(), levee.StoreConfig{})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	db, err := levee.NewOrigin(levee.OriginConfig{MaxLoads: 3})
	must(t, err)
	t.Cleanup(func() { db.Close() })
	c := instrumented(t, config{Origin: db, Load: func(context.Context, string) (string, error) { return "v", nil }},
		leveeotel.InstrumentConfig{MeterProvider: provider})
	registration, err := leveeotel.Register(leveeotel.Config{
		Store: store, Origins: []*levee.Origin{db}, Caches: []leveeotel.Cache{c, withFilter{}}, MeterProvider: provider,
		Followers: []leveeotel.Follower{follower{}},
	})
	must(t, err)
	for range 3 {
		_, err := c.Get(t.Context(), "k")
		must(t, err)
	}

	kinds, values := collect(t, reader)
	for _, m := range metrics.All() {
		if kind, ok := kinds[m.Name]; !ok || kind != m.Kind {
			t.Errorf("%s: reported %v, as kind %d", m.Name, ok, kind)
		}
	}
	for series, want := range map[string]float64{
		`levee.cache.reads users\xff local`:   2,
		`levee.cache.reads users\xff loaded`:  1,
		`levee.cache.load.duration users\xff`: 1,
		`levee.origin.load_limit default`:     3,
		`levee.filter.fill filtered`:          0.25,
		`levee.store.shards`:                  1,
	} {
		if values[series] != want {
			t.Errorf("%s is %v, want %v", series, values[series], want)
		}
	}
	must(t, registration.Unregister())
	if kinds, _ := collect(t, reader); len(kinds) != 1 {
		t.Errorf("more than the histogram is left: %v", kinds)
	}
}

// collect gives a histogram's count as its value.
func collect(t *testing.T, reader sdkmetric.Reader) (kinds map[string]metrics.Kind, values map[string]float64) {
	var all metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &all))
	kinds, values = make(map[string]metrics.Kind), make(map[string]float64)
	for _, m := range all.ScopeMetrics[0].Metrics {
		note := func(kind metrics.Kind, labels attribute.Set, value float64) {
			series := m.Name
			for _, label := range labels.ToSlice() {
				series += " " + label.Value.AsString()
			}
			kinds[m.Name], values[series] = kind, value
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				note(map[bool]metrics.Kind{true: metrics.Counter, false: metrics.Level}[data.IsMonotonic], p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				note(metrics.Gauge, p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				note(metrics.Gauge, p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				note(metrics.Histogram, p.Attributes, float64(p.Count))
			}
		}
	}
	return kinds, values
}

func TestSharedLoadHasOneSpanLinkedWithItsStarter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type tenant struct{}
		spans, provider := recording()
		release := make(chan struct{})
		var inLoader trace.SpanContext
		c := instrumented(t, config{
			// It even copies the caller's span, which must not become the parent.
			LoadContext: func(load, caller context.Context) context.Context {
				return trace.ContextWithSpan(context.WithValue(load, tenant{}, caller.Value(tenant{})), trace.SpanFromContext(caller))
			},
			Load: func(ctx context.Context, _ string) (string, error) {
				inLoader = trace.SpanContextFromContext(ctx)
				<-release
				return ctx.Value(tenant{}).(string), nil
			},
		}, leveeotel.InstrumentConfig{TracerProvider: provider})

		var callers sync.WaitGroup
		for _, name := range []string{"first", "second"} {
			callers.Go(func() {
				ctx, span := provider.Tracer("test").Start(context.WithValue(t.Context(), tenant{}, name), name)
				defer span.End()
				if got, err := c.Get(ctx, "k"); got != "first" || err != nil {
					t.Errorf("%s read %q, %v", name, got, err)
				}
			})
			synctest.Wait()
		}
		close(release)
		callers.Wait()

		byName := make(map[string]sdktrace.ReadOnlySpan)
		for _, span := range spans.Ended() {
			byName[span.Name()] = span
		}
		load, first := byName[`load users\xff`], byName["first"]
		if len(spans.Ended()) != 3 || load == nil {
			t.Fatalf("spans: %v", byName)
		}
		if load.Parent().IsValid() || !load.SpanContext().Equal(inLoader) {
			t.Error("the load's span is not a root, or not the loader's")
		}
		for from, to := range map[sdktrace.ReadOnlySpan]sdktrace.ReadOnlySpan{load: first, first: load} {
			if links := from.Links(); len(links) != 1 || !links[0].SpanContext.Equal(to.SpanContext()) {
				t.Errorf("%s links to %v", from.Name(), links)
			}
		}
	})
}

func TestSpanSaysHowALoadEndedAndHasAKeyOnlyOnRequest(t *testing.T) {
	for errorType, fail := range map[string]func(key string) error{
		"":                    func(key string) error { return fmt.Errorf("%s: %w", key, sql.ErrNoRows) },
		"*errors.errorString": func(key string) error { return fmt.Errorf("query: %w", errors.New(key)) },
		"timeout":             func(key string) error { return fmt.Errorf("%s: %w", key, context.DeadlineExceeded) },
		"panic":               func(key string) error { panic(key) },
	} {
		for _, recordKeys := range []bool{false, true} {
			spans, provider := recording()
			c := instrumented(t, config{Load: func(_ context.Context, key string) (string, error) { return "", fail(key) }},
				leveeotel.InstrumentConfig{TracerProvider: provider, RecordKeys: recordKeys})
			if _, err := c.Get(t.Context(), "secret"); err == nil {
				t.Fatal("the error was lost")
			}
			span, notFound := spans.Ended()[0], errorType == ""
			text := fmt.Sprint(span.Name(), span.Status(), span.Events(), attributeOf(span, "levee.load.keys").AsStringSlice())
			if attributeOf(span, "error.type").AsString() != errorType || (span.Status().Code == codes.Error) == notFound ||
				attributeOf(span, "levee.load.not_found").AsBool() != notFound || len(span.Links()) != 0 ||
				strings.Contains(text, "secret") != recordKeys {
				t.Errorf("%q, keys %v: %s %v", errorType, recordKeys, text, span.Attributes())
			}
		}
	}
}

func TestBatchHasOneSpanAndABoundedListOfKeys(t *testing.T) {
	spans, provider := recording()
	c := instrumented(t, config{LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
		return map[string]string{keys[0]: "v"}, nil
	}}, leveeotel.InstrumentConfig{TracerProvider: provider, RecordKeys: true})
	values, err := c.GetMany(t.Context(), strings.Split("abcdefghijklmnopqrst", ""))
	must(t, err)
	ended := spans.Ended()
	if len(values) != 1 || len(ended) != 1 || attributeOf(ended[0], "levee.load.key_count").AsInt64() != 20 ||
		len(attributeOf(ended[0], "levee.load.keys").AsStringSlice()) != 16 {
		t.Errorf("values %v, spans %v", values, ended)
	}
}

type follower follow.Stats

func (follower) Name() string          { return "shop" }
func (f follower) Stats() follow.Stats { return follow.Stats(f) }
