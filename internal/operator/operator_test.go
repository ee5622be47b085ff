package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testserver.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
		t.Errorf("got %v, want %q and no password", err, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

func target(url string) Target {
	return Target{URL: url, Prefix: "shop", Cache: "order total", Patience: 10 * time.Second}
}

type config = levee.Config[string, string]

// member is a process of the fleet. Its loader gives a key as its own value, unless cfg has one.
func member(t *testing.T, at Target, cfg config) (c *levee.Cache[string, string], stop func()) {
	store, err := levee.OpenStore(at.URL, levee.StoreConfig{Prefix: at.Prefix, Timeout: 5 * time.Second, LeaseTTL: time.Minute})
	must(t, err)
	cfg.Name, cfg.Store, cfg.Jitter = at.Cache, store, levee.Off
	if cfg.TTL == 0 {
		cfg.TTL = time.Hour
	}
	if cfg.Load == nil {
		cfg.Load = func(_ context.Context, key string) (string, error) { return key, nil }
	}
	c, err = levee.New(cfg)
	must(t, err)
	stop = func() { c.Close(); store.Close() }
	t.Cleanup(stop)
	must(t, c.WaitSynced(t.Context()))
	return c, stop
}

func inspect(t *testing.T, at Target, key string) *Report {
	t.Helper()
	r, err := Inspect(t.Context(), at, key, true)
	must(t, err)
	return r
}

func printed(t *testing.T, r *Report) (text, asJSON string) {
	var a, b strings.Builder
	must(t, r.WriteText(&a))
	must(t, r.WriteJSON(&b))
	return a.String(), b.String()
}

func TestInspectAndInvalidateOnEachDeployment(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"single": func(t *testing.T) string { return testserver.Redis(t).URL() + "/3" },
		"cluster": func(t *testing.T) string {
			return "redis+cluster://" + strings.Join(testserver.Cluster(t).Addrs(), ",")
		},
		"sentinel": func(t *testing.T) string {
			g := testserver.Sentinel(t)
			return "redis+sentinel://" + g.Addrs()[0] + "/" + g.Name()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			at, keys := target(start(t)), strings.Split("abcdef", "")
			var database atomic.Int64
			c, _ := member(t, at, config{LocalTTL: time.Hour, Load: func(context.Context, string) (string, error) {
				return fmt.Sprint(database.Load()), nil
			}})
			reads := func(want string, keys ...string) {
				t.Helper()
				for _, key := range keys {
					eventually(t, key+" is "+want, func() bool { got, _ := c.Get(t.Context(), key); return got == want })
				}
			}
			for _, key := range keys {
				must(t, c.Set(t.Context(), key, "0"))
				if v := inspect(t, at, key).Versions; len(v) != 1 || v[0].State != "fresh" || *v[0].Text != "0" {
					t.Fatalf("%s: %+v", key, v)
				}
			}

			database.Store(1)
			must(t, Invalidate(t.Context(), at, 0, keys[1:]))
			reads("1", keys[1:]...)
			reads("0", "a")

			must(t, InvalidateAll(t.Context(), at))
			if v := inspect(t, at, "a").Versions[0]; v.State != "outdated" || v.Current {
				t.Errorf("after InvalidateAll: %+v", v)
			}
			reads("1", "a")

			must(t, Invalidate(t.Context(), at, time.Hour, []string{"lagging"}))
			if left := time.Duration(inspect(t, at, "lagging").LagLeft); left < 59*time.Minute || left > time.Hour {
				t.Errorf("lag left: %v", left)
			}
		})
	}
}

func TestInspectDescribesEachVersionAndTheLease(t *testing.T) {
	t.Parallel()
	at := target(testserver.Redis(t).URL())
	for version, cfg := range map[string]config{
		"1-fresh":   {StaleIfError: 10 * time.Minute},
		"2-stale":   {TTL: time.Millisecond, StaleIfError: time.Hour},
		"3-forever": {TTL: levee.Forever},
		"4-absent":  {NotFoundTTL: time.Hour, Load: func(context.Context, string) (string, error) { return "", levee.ErrNotFound }},
	} {
		cfg.Version = version
		c, _ := member(t, at, cfg)
		_, _ = c.Get(t.Context(), "key")
	}
	eventually(t, "all are filled", func() bool {
		v := inspect(t, at, "key").Versions
		return len(v) == 4 && v[1].State == "stale"
	})
	loading := make(chan struct{})
	c, _ := member(t, at, config{Load: func(ctx context.Context, _ string) (string, error) {
		close(loading)
		<-ctx.Done()
		return "", ctx.Err()
	}})
	go func() { _, _ = c.Get(t.Context(), "key") }()
	<-loading

	r := inspect(t, at, "key")
	text, asJSON := printed(t, r)
	fresh, stale, absent := r.Versions[0], r.Versions[1], r.Versions[3]
	near := func(got span, want time.Duration) bool { return (time.Duration(got) - want).Abs() < time.Millisecond }
	if !near(fresh.Age+fresh.TTLLeft, time.Hour) || !near(fresh.StaleLeft, 10*time.Minute) || fresh.Size != 3 || !fresh.Current ||
		stale.TTLLeft != 0 || stale.StaleLeft >= stale.StaleWindow || !absent.NotFound || absent.Text != nil ||
		r.Lease == nil || r.Lease.State != "held" ||
		!strings.Contains(text, "ttl           forever") || !strings.Contains(asJSON, `"ttl_left_seconds": null`) {
		t.Error(text, asJSON)
	}
}

func TestInspectReportsDamageWithAnAccountThatCanOnlyRead(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	at, admin, ctx := target(server.URL()), server.Client(), t.Context()
	c, stop := member(t, at, config{})
	must(t, c.Set(ctx, "changed", "value"))
	must(t, c.Set(ctx, "sound", "value"))
	stop()
	record := at.names().Record
	must(t, admin.HSet(ctx, record("changed"), "v:", "other", "v:orphan", "x", "h:later", "2 ?", "lease", "?", "lag", "?").Err())
	must(t, admin.Set(ctx, record("string"), "x", 0).Err())
	must(t, admin.Del(ctx, at.names().Generation()).Err())
	must(t, admin.Do(ctx, "acl", "setuser", "reader", "on", ">hunter2", "~shop:*", "+get", "+hgetall", "+time").Err())
	at.URL = "redis://reader:hunter2@" + server.Addr()

	for key, wants := range map[string][]string{
		"changed": {"checksum", "has no header", "known format", "lease cannot be read", "lag cannot be read"},
		"string":  {"not a hash"},
		"sound":   {"generation is missing", "unknown"},
	} {
		text, asJSON := printed(t, inspect(t, at, key))
		for _, want := range wants {
			if !strings.Contains(text, want) || !strings.Contains(asJSON, want) {
				t.Errorf("no %q in\n%s%s", want, text, asJSON)
			}
		}
	}
}

func TestOutputIsSafeForATerminalAndHasAValueOnlyOnRequest(t *testing.T) {
	t.Parallel()
	at := target(testserver.Redis(t).URL())
	c, _ := member(t, at, config{Version: "\x1b[2J"})
	const key = "k\x1b]0;title\a\xff"
	for _, value := range []string{"private\x1b[2J\r\n\x7f\u009b\u202e\U000e0001", "private\xff\x9b"} {
		must(t, c.Set(t.Context(), key, value))
		text, asJSON := printed(t, inspect(t, at, key))
		if strings.ContainsFunc(text+asJSON, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) ||
			!strings.Contains(text, strconv.Quote(value)) {
			t.Errorf("%q\n%q", text, asJSON)
		}
		var back struct {
			Versions []struct {
				Value  string
				Binary []byte `json:"value_base64"`
			}
		}
		must(t, json.Unmarshal([]byte(asJSON), &back))
		if v := back.Versions[0]; v.Value+string(v.Binary) != value {
			t.Errorf("%q came back as %+v", value, v)
		}
		r, err := Inspect(t.Context(), at, key, false)
		must(t, err)
		if text, asJSON := printed(t, r); strings.Contains(text+asJSON, "value") {
			t.Error(text, asJSON)
		}
	}
}

func TestUnknownCacheIsRefusedAndStaysUnknown(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	at := target(server.URL())
	fails(t, Invalidate(t.Context(), at, 0, []string{"k"}), `no cache named "order total"`)
	fails(t, InvalidateAll(t.Context(), at), "no cache named")
	_, err := Inspect(t.Context(), at, "k", false)
	fails(t, err, "no cache named")
	if n := server.Client().DBSize(t.Context()).Val(); n != 0 {
		t.Errorf("%d keys were written", n)
	}
}

func TestWriteThatRedisRefusesIsAnError(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	member(t, target(server.URL()), config{})
	must(t, server.Client().Do(t.Context(), "acl", "setuser", "reader", "on", ">hunter2", "~*", "+@read").Err())
	at := target("redis://reader:hunter2@" + server.Addr())
	fails(t, Invalidate(t.Context(), at, 0, []string{"a", "b"}), "2 of 2 invalidations were not confirmed")
	fails(t, InvalidateAll(t.Context(), at), "NOPERM")
	fails(t, InvalidateAll(t.Context(), target("redis://reader:hunter3@"+server.Addr())), "WRONGPASS")
}

func TestLostShardFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)
	at := target("redis+cluster://" + strings.Join(g.Addrs(), ","))
	c, stop := member(t, at, config{})
	living := g.Owner(at.names().Generation())
	keyOn := make(map[bool]string)
	for i := 0; len(keyOn) < 2; i++ {
		keyOn[g.Owner(at.names().Record(fmt.Sprint(i))) == living] = fmt.Sprint(i)
	}
	must(t, c.Set(t.Context(), keyOn[true], "v"))
	stop()
	g.Owner(at.names().Record(keyOn[false])).Kill()

	at.Patience = 3 * time.Second
	fails(t, Invalidate(t.Context(), at, 0, []string{keyOn[false], keyOn[true]}), "1 of 2 invalidations were not confirmed")
	if inspect(t, at, keyOn[true]).Exists {
		t.Error("the key on the living shard is still there")
	}
}
