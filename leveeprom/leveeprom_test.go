package leveeprom_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"go.uber.org/goleak"

	"github.com/levee/levee"
	"github.com/levee/levee/leveeprom"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixed is not comparable, which a Cache need not be.
type fixed struct {
	name  string
	stats levee.Stats
}

func (f fixed) Name() string       { return f.name }
func (f fixed) Stats() levee.Stats { return f.stats }

func origin(t *testing.T, cfg levee.OriginConfig) *levee.Origin {
	o, err := levee.NewOrigin(cfg)
	must(t, err)
	t.Cleanup(func() { o.Close() })
	return o
}

func cache(t *testing.T, name string, o *levee.Origin) *levee.Cache[string, string] {
	c, err := levee.New(levee.Config[string, string]{
		Name: name, Origin: o, TTL: time.Hour,
		Load: func(_ context.Context, key string) (string, error) {
			if key == "secret-bad" {
				return "", errors.New(key)
			}
			return key, nil
		},
	})
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// scrape goes through a pedantic registry, which refuses duplicate series.
func scrape(t *testing.T, cfg leveeprom.Config) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	must(t, registry.Register(leveeprom.NewCollector(cfg)))
	problems, err := testutil.GatherAndLint(registry)
	if err != nil || len(problems) > 0 {
		t.Fatalf("lint: %v, %v", problems, err)
	}
	families, err := registry.Gather()
	must(t, err)
	var text strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&text, family)
		must(t, err)
	}
	return text.String()
}

func hasLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

func TestReadsAreCountedByOutcomeAndNoKeyShows(t *testing.T) {
	db := origin(t, levee.OriginConfig{Name: "db", MaxLoads: 3})
	users := cache(t, "users", db)
	for _, key := range []string{"secret", "secret", "secret", "secret-bad"} {
		_, _ = users.Get(t.Context(), key)
	}
	text := scrape(t, leveeprom.Config{Origins: []*levee.Origin{db}, Caches: []leveeprom.Cache{users}})
	hasLines(t, text,
		`levee_cache_reads_total{cache="users",outcome="local"} 2`,
		`levee_cache_reads_total{cache="users",outcome="loaded"} 1`,
		`levee_cache_reads_total{cache="users",outcome="failed"} 1`,
		`levee_cache_reads_total{cache="users",outcome="shed"} 0`,
		`levee_cache_load_duration_seconds_count{cache="users"} 2`,
		`levee_origin_load_limit{origin="db"} 3`,
		`levee_origin_failures_total{origin="db"} 1`)
	for _, absent := range []string{"secret", "levee_store_", "levee_filter_"} {
		if strings.Contains(text, absent) {
			t.Errorf("the scrape has %q", absent)
		}
	}
}

func TestSourcesOfOneNameAreMergedAndCountedOnce(t *testing.T) {
	a, b := origin(t, levee.OriginConfig{MaxLoads: 3}), origin(t, levee.OriginConfig{MaxLoads: 4})
	times := func(upTo time.Duration) levee.Histogram {
		return levee.Histogram{Sum: 2 * time.Second, Buckets: []levee.Bucket{{UpTo: upTo, Count: 2}, {UpTo: levee.Forever, Count: 1}}}
	}
	hasLines(t, scrape(t, leveeprom.Config{
		Origins: []*levee.Origin{a, nil, b, a},
		Caches: []leveeprom.Cache{
			nil, (*levee.Cache[int, int])(nil),
			fixed{"c", levee.Stats{Loads: 1, PeakRunning: 5, LoadTimes: times(time.Millisecond), Filter: levee.FilterStats{Enabled: true, InUse: true}}},
			fixed{"c", levee.Stats{Loads: 2, PeakRunning: 3, LoadTimes: times(time.Second), Filter: levee.FilterStats{Enabled: true}}},
		},
	}),
		`levee_origin_load_limit{origin="default"} 7`,
		`levee_cache_loads_total{cache="c"} 3`,
		`levee_cache_peak_running_loads{cache="c"} 5`,
		`levee_filter_in_use{cache="c"} 0`,
		`levee_cache_load_duration_seconds_bucket{cache="c",le="0.5"} 2`,
		`levee_cache_load_duration_seconds_bucket{cache="c",le="1"} 4`,
		`levee_cache_load_duration_seconds_bucket{cache="c",le="+Inf"} 6`,
		`levee_cache_load_duration_seconds_sum{cache="c"} 4`)
}

func TestNamesThatAreNotUTF8StayApart(t *testing.T) {
	hasLines(t, scrape(t, leveeprom.Config{
		Origins: []*levee.Origin{origin(t, levee.OriginConfig{Name: "\xc3"})},
		Caches:  []leveeprom.Cache{cache(t, "é\xff", nil), cache(t, "é\xfe", nil)},
	}),
		`levee_origin_loads_total{origin="\\xc3"} 0`,
		`levee_cache_loads_total{cache="é\\xff"} 0`,
		`levee_cache_loads_total{cache="é\\xfe"} 0`)
}

func TestEmptyConfigReportsNothing(t *testing.T) {
	if text := scrape(t, leveeprom.Config{}); text != "" {
		t.Error(text)
	}
}
