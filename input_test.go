package levee_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestWrongConfigNamesItsField(t *testing.T) {
	for field, spoil := range map[string]func(*config){
		"Name":                 func(c *config) { c.Name = "" },
		"Load":                 func(c *config) { c.Load = nil },
		"TTL is required":      func(c *config) { c.TTL = 0 },
		"TTL is 60ns":          func(c *config) { c.TTL = 60 },
		"MaxBatch":             func(c *config) { c.MaxBatch = -2 },
		"Jitter":               func(c *config) { c.Jitter = 1 },
		"RefreshAhead":         func(c *config) { c.RefreshAhead = math.NaN() },
		"NotFoundTTL":          func(c *config) { c.NotFoundTTL = -time.Second },
		"StaleWhileRevalidate": func(c *config) { c.StaleWhileRevalidate = -time.Second },
		"StaleIfError":         func(c *config) { c.StaleIfError = -time.Second },
		"ReplicaLag":           func(c *config) { c.ReplicaLag = levee.Forever },
		"LocalBytes":           func(c *config) { c.LocalBytes, c.LocalSize = 1, 1 },
		"Audit is -2":          func(c *config) { c.Audit = -2 },
		"Audit is NaN":         func(c *config) { c.Audit = math.NaN() },
		"Audit is +Inf":        func(c *config) { c.Audit = math.Inf(1) },
		"Audit is 1001":        func(c *config) { c.Audit = 1001 },
		"Audit is 1e-12":       func(c *config) { c.Audit = 1e-12 },
		"LocalTTL":             func(c *config) { c.LocalTTL = -time.Second },
	} {
		cfg := config{Name: "c", TTL: time.Second, Load: newDatabase().load}
		spoil(&cfg)
		_, err := levee.New(cfg)
		wantText(t, err, "Config."+field)
	}
	for field, cfg := range map[string]levee.OriginConfig{
		"Name":     {FleetMaxLoads: 1},
		"Store":    {FleetMaxLoads: 1, Name: "db"},
		"MaxLoads": {MaxLoads: -5},
		"Rate":     {Rate: math.Inf(1)},
		"Timeout":  {Timeout: 10},
		"BreakAt":  {BreakAt: 50},
		"BreakFor": {BreakFor: levee.Off},
	} {
		_, err := levee.NewOrigin(cfg)
		wantText(t, err, "OriginConfig."+field)
	}
	for field, cfg := range map[string]levee.StoreConfig{"Timeout": {Timeout: levee.Off}, "LeaseTTL": {LeaseTTL: 3}} {
		_, err := levee.NewStore(nil, cfg)
		wantText(t, err, "StoreConfig."+field)
	}
}

func refuses[K comparable, V any](t *testing.T, store *levee.Store, why string) {
	t.Helper()
	c, err := levee.New(levee.Config[K, V]{Name: "c", TTL: time.Second, Store: store,
		Load: func(context.Context, K) (v V, _ error) { return v, nil }})
	if why != "" {
		wantText(t, err, why)
		return
	}
	must(t, err)
	must(t, c.Close())
}

func TestTypesThatWouldNotComeBackAreRefused(t *testing.T) {
	type (
		hidden  struct{ Shown, secret int }
		skipped struct {
			Token string `json:"-"`
		}
		tree struct {
			At       time.Time
			Children []*tree
		}
	)
	_ = hidden{}.secret
	store := newStore(t, testserver.Redis(t).URL(), patient)
	refuses[float64, string](t, nil, "float64 is not")
	refuses[*int, string](t, nil, "*int is not")
	refuses[hidden, string](t, nil, "secret is not exported")
	refuses[string, map[string][]hidden](t, store, "secret is not exported")
	refuses[string, skipped](t, store, `Token is tagged "-"`)
	refuses[string, struct{ Extra any }](t, store, "Extra is an interface")
	refuses[string, map[float64]int](t, store, "keys of type float64")
	refuses[string, tree](t, store, "")
	refuses[string, hidden](t, nil, "")
}

func TestStructKeysReachOtherProcesses(t *testing.T) {
	type key struct {
		Tenant string
		ID     int64
		Addr   netip.Addr
	}
	d, r := newDatabase("row", "v1"), testserver.Redis(t)
	newInstance := func() *levee.Cache[key, string] {
		return synced(t, open(t, levee.Config[key, string]{Name: "c", TTL: time.Hour, Store: newStore(t, r.URL(), patient),
			Load: func(ctx context.Context, _ key) (string, error) { return d.load(ctx, "row") }}))
	}
	a, b := newInstance(), newInstance()
	k := key{"a b:{c}\\\n\xff", -7, netip.IPv6Loopback()}
	_, err := b.Get(bg, k)
	must(t, err)
	d.put("row", "v2")
	must(t, a.Invalidate(bg, k))
	eventually(t, "b sees the write", func() bool { got, _ := b.Get(bg, k); return got == "v2" })
}

func TestKeyLimitAndRule(t *testing.T) {
	d := fullDatabase()
	c := newCache(t, d, nil, func(c *config) { c.ValidKey = func(key string) bool { return key != "bad" } })
	longest := strings.Repeat("k", 1024)
	reads(t, c, longest, "of "+longest)
	reads(t, c, "", "of ")
	for _, key := range []string{longest + "k", "bad"} {
		_, err := c.Get(bg, key)
		wantErr(t, err, levee.ErrInvalidKey)
		wantErr(t, c.Set(bg, key, "v"), levee.ErrInvalidKey)
	}
	equal(t, "loads", d.callCount(), 2)

	wantErr(t, c.Invalidate(bg, longest+"k", ""), levee.ErrInvalidKey)
	equal(t, "source of the valid key", reads(t, c, "", "of ").Source, levee.FromOrigin)
}

func TestValueThatCannotBeStoredIsStillReturned(t *testing.T) {
	largest := strings.Repeat("x", 8<<20)
	d := newDatabase("fits", largest, "large", largest+"x")
	var log logbook
	a, b, r := pair(t, d, func(c *config) { c.Logger = log.logger() })
	for _, c := range []*cache{a, b} {
		for key, want := range d.rows {
			got, err := c.Get(bg, key)
			must(t, err)
			equal(t, "length of "+key, len(got), len(want))
		}
	}
	equal(t, "loads of the value that fits", d.loadsOf("fits"), 1)
	equal(t, "loads of the other", d.loadsOf("large"), 2)
	equal(t, "counted", a.Stats().Unstorable, 1)
	equal(t, "logged by each", log.count("larger than 8 MiB"), 2)
	wantText(t, a.Set(bg, "fits", largest+"x"), "larger than 8 MiB")
	equal(t, "records", r.Client().Exists(bg, recordKey("large"), recordKey("fits")).Val(), 0)

	floats := open(t, levee.Config[int, float64]{Name: "f", TTL: time.Hour, Store: newStore(t, r.URL(), patient),
		Load: func(context.Context, int) (float64, error) { return math.Inf(1), nil }})
	got, err := floats.Get(bg, 1)
	must(t, err)
	equal(t, "value", got, math.Inf(1))
	equal(t, "counted", floats.Stats().Unstorable, 1)
}

func TestDamagedRecordIsRepairedByOneLoad(t *testing.T) {
	key := recordKey("k")
	for name, damage := range map[string]func(*redis.Client) error{
		"value cut short":  func(r *redis.Client) error { return r.HSet(bg, key, "v:", "val").Err() },
		"value missing":    func(r *redis.Client) error { return r.HDel(bg, key, "v:").Err() },
		"header cut short": func(r *redis.Client) error { return r.HSet(bg, key, "h:", r.HGet(bg, key, "h:").Val()[:70]).Err() },
		"other fields": func(r *redis.Client) error {
			return r.HSet(bg, key, "h:", "?", "lease", "?", "lag", "?", "h:x", "?").Err()
		},
		"unrelated text": func(r *redis.Client) error { return r.Set(bg, key, "hello", 0).Err() },
	} {
		t.Run(name, func(t *testing.T) {
			d := newDatabase("k", "value")
			a, b, r := pair(t, d, noLocalTier)
			reads(t, a, "k", "value")
			must(t, damage(r.Client()))
			reads(t, b, "k", "value")
			equal(t, "source after the repair", reads(t, a, "k", "value").Source, levee.FromRedis)
			equal(t, "loads", d.callCount(), 2)
			equal(t, "counted", b.Stats().Unreadable, 1)
			equal(t, "it expires", r.Client().PTTL(bg, key).Val() > 0, true)
		})
	}
}

func TestCodecThatPanicsCostsALoadAndNoMore(t *testing.T) {
	d := newDatabase("k", "v")
	a, b, _ := pair(t, d, func(c *config) { c.Codec = textCodec{onDecode: func(string) { panic("boom") }} })
	reads(t, a, "k", "v")
	reads(t, b, "k", "v")
	equal(t, "counted", b.Stats().Unreadable, 1)
}

func TestCloneKeepsCallersApart(t *testing.T) {
	c := open(t, levee.Config[int, []int]{Name: "c", TTL: time.Hour, Clone: slices.Clone[[]int],
		Load: func(context.Context, int) ([]int, error) { return []int{1}, nil }})
	mine := []int{1}
	must(t, c.Set(bg, 2, mine))
	mine[0] = 9
	for range 2 {
		batch, err := c.GetMany(bg, []int{1, 2})
		must(t, err)
		single, err := c.Get(bg, 1)
		must(t, err)
		for _, got := range [][]int{batch[1], batch[2], single} {
			equal(t, "value", got[0], 1)
			got[0] = 9
		}
	}
}

func TestGetManySortsKeysByHowTheyEnd(t *testing.T) {
	d := newDatabase("cached", "1", "a", "2", "b", "3", "broken", "4")
	a, b, _ := pair(t, d, batched(d), func(c *config) {
		c.MaxBatch, c.ValidKey = 3, func(key string) bool { return key != "bad" }
	})
	reads(t, b, "cached", "1")
	d.onLoad(func(_ context.Context, keys []string) error {
		if slices.Contains(keys, "broken") {
			return errDown
		}
		return nil
	})
	got, err := a.GetMany(bg, []string{"cached", "a", "bad", "absent", "a", "b", "broken"})
	equal(t, "values", fmt.Sprint(got), "map[a:2 b:3 cached:1]")
	wantErr(t, err, errDown)
	failure, _ := errors.AsType[*levee.BatchError[string]](err)
	equal(t, "failed keys", fmt.Sprint(slices.Collect(maps.Keys(failure.Failed))), "[broken]")
	equal(t, "loader calls", d.callCount(), 3)
	equal(t, "loads of the key in Redis", d.loadsOf("cached"), 1)
}

func TestBadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for url, why := range map[string]string{
		"localhost:6379":                                           "must begin with",
		"http://u:hunter2@localhost":                               "must begin with",
		"redis://u:x@y/hunter2@localhost":                          "percent-encoded",
		"redis://u:x@hunter2#y@localhost":                          "percent-encoded",
		"redis://u:hunter2/x@localhost":                            "percent-encoded",
		"redis://:123?hunter2@localhost":                           "percent-encoded",
		"redis://u:hunter2%zz@localhost":                           "percent-encoded",
		"redis://u:hunter2@localhost/db":                           "database number",
		"redis://u:hunter2@localhost?nonsense=1":                   "nonsense",
		"redis://u:hunter2@localhost,localhost":                    "several hosts",
		"redis+sentinel://u:hunter2@localhost":                     "master's name",
		"redis+sentinel://u:hunter2@localhost/m?replica_only=true": "replicas",
		"redis+cluster://u:hunter2@localhost/3":                    "only database 0",
		"redis+cluster://u:hunter2@localhost?read_only=true":       "replicas",
	} {
		_, err := levee.OpenStore(url, levee.StoreConfig{})
		wantText(t, err, why)
		equal(t, "password in "+err.Error(), strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestClientThatCouldServeOldValuesIsRefused(t *testing.T) {
	addr := testserver.Redis(t).Addr()
	for why, client := range map[string]redis.UniversalClient{
		"replicas":          redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, RouteRandomly: true}),
		"client-side cache": redis.NewClient(&redis.Options{Addr: addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}}),
		"*redis.Ring":       redis.NewRing(&redis.RingOptions{}),
	} {
		_, err := levee.NewStore(client, levee.StoreConfig{})
		wantText(t, err, why)
		must(t, client.Close())
	}
}

func TestNotFoundForAWholeBatchIsAnErrorAndHidesNoRow(t *testing.T) {
	d := newDatabase("a", "v", "b", "v")
	c := newCache(t, d, nil, batched(d))
	d.takes(0, levee.ErrNotFound)
	_, err := c.GetMany(bg, []string{"a", "absent", "b"})
	wantText(t, err, "must leave absent keys out")
	d.takes(0, nil)
	reads(t, c, "a", "v")
}
