package dashboard

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	_ "modernc.org/sqlite"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testserver.Main(m)
}

var bg = context.Background()

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func newDashboard(t *testing.T, cfg Config) *Dashboard {
	d := New(cfg)
	t.Cleanup(func() { d.Close() })
	return d
}

func newOrigin(t *testing.T, cfg levee.OriginConfig) *levee.Origin {
	origin, err := levee.NewOrigin(cfg)
	must(t, err)
	t.Cleanup(func() { origin.Close() })
	return origin
}

// newCache returns a cache whose loads fail, quoting the key, if the key has "bad" in it.
func newCache[K comparable](t *testing.T, cfg levee.Config[K, int]) *levee.Cache[K, int] {
	cfg.TTL = time.Hour
	cfg.Load = func(_ context.Context, key K) (int, error) {
		if text := fmt.Sprint(key); strings.Contains(text, "bad") {
			return 0, fmt.Errorf("no luck with %s", text)
		}
		return 1, nil
	}
	cache, err := levee.New(cfg)
	must(t, err)
	t.Cleanup(func() { cache.Close() })
	return cache
}

// heat reads the key until it is among the hot ones, which are found by sampling.
func heat[K comparable](t *testing.T, cache *levee.Cache[K, int], key K) {
	eventually(t, "the key is hot", func() bool {
		for range 1000 {
			_, err := cache.Get(bg, key)
			must(t, err)
		}
		return len(cache.HotKeys(1)) == 1 && cache.HotKeys(1)[0].Key == key
	})
}

func newDB(t *testing.T, maxOpen int) *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	must(t, err)
	db.SetMaxOpenConns(maxOpen)
	t.Cleanup(func() { db.Close() })
	return db
}

func call(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func readSince(t *testing.T, d *Dashboard, since instant) (r report) {
	t.Helper()
	must(t, json.Unmarshal(call(d, "GET", fmt.Sprint("/?format=json&since=", since)).Body.Bytes(), &r))
	return r
}

func read(t *testing.T, d *Dashboard) report {
	t.Helper()
	return readSince(t, d, 0)
}
