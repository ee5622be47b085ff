package metrics

import (
	"context"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/levee/levee"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A field that is added to the stats fails this until it has a metric, and so
// does a row that reads its neighbour's field.
func TestEachStatIsInExactlyOneSeries(t *testing.T) {
	covers(t, cacheTable, "Reads") // the sum of the outcomes
	covers(t, filterTable, "Enabled")
	covers(t, originTable)
	covers(t, storeTable)
	covers(t, followerTable)
}

func covers[S any](t *testing.T, rows table[S], except ...string) {
	for field := range reflect.TypeFor[S]().Fields() {
		var stats S
		switch v := reflect.ValueOf(&stats).Elem().FieldByIndex(field.Index); {
		case slices.Contains(except, field.Name):
			continue
		case v.CanInt() || v.CanUint() || v.CanFloat():
			v.Set(reflect.ValueOf(1).Convert(field.Type))
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		default:
			continue
		}
		set := slices.DeleteFunc(rows.read([]S{stats}), func(s Sample) bool { return s.Value == 0 })
		if len(set) != 1 {
			t.Errorf("%T.%s is in %d series", stats, field.Name, len(set))
		}
	}
}

func TestLoadBoundsAreTheLibrarys(t *testing.T) {
	c, err := levee.New(levee.Config[int, int]{Name: "c", TTL: time.Hour, Load: func(context.Context, int) (int, error) { return 0, nil }})
	must(t, err)
	defer c.Close()
	var bounds []float64
	for _, bucket := range c.Stats().LoadTimes.Buckets {
		if bucket.UpTo != levee.Forever {
			bounds = append(bounds, bucket.UpTo.Seconds())
		}
	}
	if !slices.Equal(bounds, LoadBounds) {
		t.Errorf("the library has %v", bounds)
	}
}

func TestDocsListEachMetric(t *testing.T) {
	docs, err := os.ReadFile("../../docs/metrics.md")
	must(t, err)
	for _, m := range All() {
		if row := "| `" + m.PrometheusName() + "` | `" + m.Name + "` |"; !strings.Contains(string(docs), row) {
			t.Errorf("no row %s", row)
		}
	}
}

func TestPackageLeveeLinksNoOptionalPart(t *testing.T) {
	const module = "github.com/levee/levee"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", module).Output()
	must(t, err)
	deps := strings.Fields(string(out))
	if !slices.Contains(deps, module) {
		t.Fatalf("go list printed %q", out)
	}
	for _, dep := range deps {
		for _, banned := range []string{
			"prometheus", "opentelemetry", "/leveeprom", "/leveeotel", "/internal/metrics", "/dashboard", "/zklock", "/follow", "go-mysql", "zookeeper",
			"go-sql-driver", "jackc", "sqlite", "spf13", "lipgloss", "isatty", "yaml", "miniredis",
		} {
			if strings.Contains(dep, banned) {
				t.Errorf("package levee links %s", dep)
			}
		}
	}
}

func TestEachSourceOfChangesLinksOnlyItsOwnDriver(t *testing.T) {
	for source, banned := range map[string][]string{
		"outbox": {"jackc", "mysql", "sqlite"}, "pglog": {"mysql", "sqlite"}, "binlog": {"jackc", "sqlite"},
	} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../follow/"+source).Output()
		must(t, err)
		for _, name := range banned {
			if strings.Contains(string(out), name) {
				t.Errorf("package %s links %s", source, name)
			}
		}
	}
}
