package levee_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if role := os.Getenv(childEnv); role != "" {
		runChild(role)
	}
	testserver.Main(m)
}

type (
	cache  = levee.Cache[string, string]
	config = levee.Config[string, string]
)

var (
	bg      = context.Background()
	errDown = errors.New("the database is down")
)

// patient is a Store that a busy test machine does not trip.
var patient = levee.StoreConfig{Timeout: 5 * time.Second}

// A database is an origin whose loads a test can count, hold and fail.
type database struct {
	mu            sync.Mutex
	rows          map[string]string
	everyKey      bool // a key that is not in rows has the value "of <key>"
	loads         map[string]int
	calls         int
	running, peak int
	during        func(ctx context.Context, keys []string) error // runs after the rows are read
	scans         int
	duringScan    func(ctx context.Context) error // runs halfway through a scan
}

// newDatabase takes keys and values in turn.
func newDatabase(rows ...string) *database {
	d := &database{rows: map[string]string{}, loads: map[string]int{}}
	for i := 0; i < len(rows); i += 2 {
		d.rows[rows[i]] = rows[i+1]
	}
	return d
}

func fullDatabase() *database {
	d := newDatabase()
	d.everyKey = true
	return d
}

func (d *database) put(key, value string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rows[key] = value
}

func (d *database) remove(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.rows, key)
}

func (d *database) onLoad(during func(context.Context, []string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.during = during
}

func (d *database) takes(pause time.Duration, err error) {
	d.onLoad(func(context.Context, []string) error {
		time.Sleep(pause)
		return err
	})
}

func (d *database) loadMany(ctx context.Context, keys []string) (map[string]string, error) {
	found := map[string]string{}
	d.mu.Lock()
	for _, key := range keys {
		d.loads[key]++
		if value, ok := d.rows[key]; ok {
			found[key] = value
		} else if d.everyKey {
			found[key] = "of " + key
		}
	}
	d.calls++
	d.running++
	d.peak = max(d.peak, d.running)
	during := d.during
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.running--
	}()
	if during != nil {
		if err := during(ctx, keys); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (d *database) load(ctx context.Context, key string) (string, error) {
	found, err := d.loadMany(ctx, []string{key})
	if _, ok := found[key]; err == nil && !ok {
		err = levee.ErrNotFound
	}
	return found[key], err
}

// keys is a Filter's scan.
func (d *database) keys(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		d.mu.Lock()
		keys, during := slices.Collect(maps.Keys(d.rows)), d.duringScan
		d.scans++
		d.mu.Unlock()
		for i, key := range keys {
			if during != nil && i == len(keys)/2 {
				if err := during(ctx); err != nil {
					yield("", err)
					return
				}
			}
			if !yield(key, nil) {
				return
			}
		}
	}
}

func (d *database) read(field *int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return *field
}

func (d *database) callCount() int { return d.read(&d.calls) }
func (d *database) peakLoads() int { return d.read(&d.peak) }

func (d *database) loadsOf(key string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.loads[key]
}

// A heldLoad has read its rows and waits to be let go.
type heldLoad struct {
	keys []string
	end  chan error
}

func (h heldLoad) finish() { h.end <- nil }

// hold makes every later load stop and report on the channel.
func (d *database) hold() chan heldLoad {
	held := make(chan heldLoad, 10_000)
	d.onLoad(func(ctx context.Context, keys []string) error {
		h := heldLoad{keys, make(chan error, 1)}
		held <- h
		select {
		case err := <-h.end:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return held
}

// newCache builds on a config with exact times: no jitter and no refresh.
func newCache(t testing.TB, d *database, store *levee.Store, changes ...func(*config)) *cache {
	t.Helper()
	cfg := config{Name: "c", Load: d.load, Store: store, TTL: time.Hour, Jitter: levee.Off, RefreshAhead: levee.Off}
	for _, change := range changes {
		change(&cfg)
	}
	return open(t, cfg)
}

func open[K comparable, V any](t testing.TB, cfg levee.Config[K, V]) *levee.Cache[K, V] {
	t.Helper()
	c, err := levee.New(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func newStore(t testing.TB, url string, cfg levee.StoreConfig) *levee.Store {
	t.Helper()
	s, err := levee.OpenStore(url, cfg)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() }) // some tests leave writes unsent on purpose
	return s
}

func newOrigin(t testing.TB, cfg levee.OriginConfig) *levee.Origin {
	t.Helper()
	o, err := levee.NewOrigin(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, o.Close()) })
	return o
}

// instance is a cache with a Store of its own, as in a process of its own.
func instance(t testing.TB, url string, d *database, changes ...func(*config)) *cache {
	t.Helper()
	return synced(t, newCache(t, d, newStore(t, url, patient), changes...))
}

// pair is two instances on a new Redis.
func pair(t testing.TB, d *database, changes ...func(*config)) (a, b *cache, r *testserver.RedisServer) {
	t.Helper()
	r = testserver.Redis(t)
	return instance(t, r.URL(), d, changes...), instance(t, r.URL(), d, changes...), r
}

func synced[K comparable, V any](t testing.TB, c *levee.Cache[K, V]) *levee.Cache[K, V] {
	t.Helper()
	must(t, c.WaitSynced(within(t, 30*time.Second)))
	return c
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(bg, d)
	t.Cleanup(cancel)
	return ctx
}

func batched(d *database) func(*config) {
	return func(c *config) { c.Load, c.LoadMany = nil, d.loadMany }
}

func noLocalTier(c *config) { c.LocalSize = levee.Off }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantText(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got error %v, want one with %q", err, part)
	}
}

// reads asserts a value, and returns the rest of the result.
func reads(t testing.TB, c *cache, key, want string) levee.Result[string] {
	t.Helper()
	result, err := lookupAndFill(t, c, key)
	if err != nil || result.Value != want {
		t.Fatalf("read %q: got %q and error %v, want %q", key, result.Value, err, want)
	}
	return result
}

func lacks(t testing.TB, c *cache, key string) {
	t.Helper()
	_, err := lookupAndFill(t, c, key)
	wantErr(t, err, levee.ErrNotFound)
}

// lookupAndFill is Lookup, except that after a load it waits for Redis to take the result.
// Most tests go on to look at the record, or at what another process finds.
func lookupAndFill(t testing.TB, c *cache, key string) (levee.Result[string], error) {
	t.Helper()
	others := c.Stats().Flights
	result, err := c.Lookup(bg, key)
	if result.Source == levee.FromOrigin {
		eventually(t, "the fill has ended", func() bool { return c.Stats().Flights <= others })
	}
	return result, err
}

// eventually waits for what a real server brings about.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// settled waits until the values that c has loaded are in Redis. A read returns before that.
func settled[K comparable, V any](t testing.TB, c *levee.Cache[K, V]) {
	t.Helper()
	eventually(t, "every flight has ended", func() bool { return c.Stats().Flights == 0 })
}

func comesToRead(t testing.TB, c *cache, key, want string) {
	t.Helper()
	eventually(t, fmt.Sprintf("%q reads as %q", key, want), func() bool {
		value, _ := c.Get(bg, key)
		return value == want
	})
}

type outcome struct {
	levee.Result[string]
	err error
}

// start reads in the background.
func start(ctx context.Context, c *cache, key string) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		result, err := c.Lookup(ctx, key)
		done <- outcome{result, err}
	}()
	return done
}

func startMany(n int, c *cache, key string) (all []<-chan outcome) {
	for range n {
		all = append(all, start(bg, c, key))
	}
	return all
}

func gets(t testing.TB, done <-chan outcome, want string) {
	t.Helper()
	if o := <-done; o.err != nil || o.Value != want {
		t.Fatalf("got %q and error %v, want %q", o.Value, o.err, want)
	}
}

func numbered(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
	}
	return keys
}

func recordKey(key string) string { return "levee:record:c:" + key }

// commandCount is how many times the server has run a command, in scripts too.
func commandCount(t testing.TB, r *testserver.RedisServer, command string) (n int) {
	t.Helper()
	info, err := r.Client().Info(bg, "commandstats").Result()
	must(t, err)
	if _, rest, ok := strings.Cut(info, "cmdstat_"+command+":calls="); ok {
		_, err = fmt.Sscanf(rest, "%d", &n)
		must(t, err)
	}
	return n
}

// A logbook collects what a logger says.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), part)
}
