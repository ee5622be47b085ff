package levee_test

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/leveetest"
)

// twoOf is two processes that have one config, and load value for every key.
func twoOf[K comparable, V any](t *testing.T, url string, cfg levee.Config[K, V], value V) (a, b *levee.Cache[K, V], loads *atomic.Int64) {
	loads = new(atomic.Int64)
	cfg.Name, cfg.TTL = t.Name(), time.Hour
	cfg.Load = func(context.Context, K) (V, error) {
		loads.Add(1)
		return value, nil
	}
	process := func() *levee.Cache[K, V] {
		cfg.Store = newStore(t, url, patient)
		return synced(t, open(t, cfg))
	}
	return process(), process(), loads
}

// getAndFill returns once the value is in each tier that will have it.
func getAndFill[K comparable, V any](t *testing.T, c *levee.Cache[K, V], key K) V {
	t.Helper()
	value, err := c.Get(bg, key)
	must(t, err)
	settled(t, c)
	return value
}

type stampedPrice struct {
	time.Time
	Price int
}

type publicUser struct {
	ID   int
	Name string
}

func (u publicUser) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct{ Name string }{u.Name})
}

func staysOutOfRedis[V comparable](url string, cfg levee.Config[int, V], value V, field string) func(*testing.T) {
	return func(t *testing.T) {
		var log logbook
		cfg.Logger = log.logger()
		a, b, loads := twoOf(t, url, cfg, value)
		for _, c := range []*levee.Cache[int, V]{a, b, a, b} {
			equal(t, "value", getAndFill(t, c, 1), value)
		}
		equal(t, "loads", loads.Load(), 2)
		equal(t, "counted", a.Stats().Unstorable+b.Stats().Unstorable, 2)
		equal(t, "logged", log.count(field), 2)
		wantText(t, a.Set(bg, 2, value), field)
	}
}

func TestValueThatJSONWouldChangeStaysInItsProcess(t *testing.T) {
	t.Parallel()
	type place struct{ Name string }
	url := testserver.Redis(t).URL()
	t.Run("embedded time", staysOutOfRedis(url, levee.Config[int, stampedPrice]{}, stampedPrice{Price: 7}, "stampedPrice.Price"))
	t.Run("own MarshalJSON", staysOutOfRedis(url, levee.Config[int, publicUser]{}, publicUser{7, "a"}, "publicUser.ID"))
	t.Run("Latin-1", staysOutOfRedis(url, levee.Config[int, place]{}, place{"caf\xe9"}, "place.Name"))
	t.Run("LocalBytes", staysOutOfRedis(url, levee.Config[int, place]{LocalBytes: 1 << 20}, place{"caf\xe9"}, "place.Name"))
	t.Run("compressed", staysOutOfRedis(url, levee.Config[int, place]{Codec: levee.Compressed[place](nil)}, place{"caf\xe9"}, "place.Name"))

	t.Run("and New refuses a type that always would", func(t *testing.T) {
		type private struct{ ID, secret int }
		for _, codec := range []levee.Codec[private]{nil, levee.Compressed[private](nil)} {
			_, err := levee.New(levee.Config[int, private]{Name: "c", TTL: time.Hour, Codec: codec, Store: newStore(t, url, patient),
				Load: func(context.Context, int) (private, error) { return private{secret: 1}, nil }})
			wantText(t, err, "private.secret is not exported")
		}
	})
	t.Run("unless JSON is asked for", func(t *testing.T) {
		a, b, _ := twoOf(t, url, levee.Config[int, publicUser]{Codec: levee.JSON[publicUser]()}, publicUser{7, "a"})
		getAndFill(t, a, 1)
		equal(t, "value", getAndFill(t, b, 1), publicUser{Name: "a"})
	})
	t.Run("which matters only with a Store", func(t *testing.T) {
		c := open(t, levee.Config[int, publicUser]{Name: "c", TTL: time.Hour, LocalBytes: 1 << 20,
			Load: func(context.Context, int) (publicUser, error) { return publicUser{}, errDown }})
		must(t, c.Set(bg, 1, publicUser{7, "a"}))
		equal(t, "value", getAndFill(t, c, 1), publicUser{7, "a"})
	})
}

// Otherwise they would load one after another, and the last would give up waiting.
func TestFleetStopsWaitingForAValueThatCannotBeStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type place struct{ Name string }
		redis, began := leveetest.NewRedis(t), time.Now()
		var readers sync.WaitGroup
		for range 6 {
			c := synced(t, open(t, levee.Config[int, place]{Name: "c", TTL: time.Hour, Store: redis.NewStore(levee.StoreConfig{}),
				Load: func(context.Context, int) (place, error) {
					time.Sleep(time.Second)
					return place{"caf\xe9"}, nil
				}}))
			readers.Go(func() {
				if _, err := c.Get(bg, 1); err != nil {
					t.Error(err)
				}
			})
		}
		readers.Wait()
		equal(t, "loads in a row", time.Since(began)/time.Second, 3)
	})
}

func TestShapeOfKeepsARenamedFieldFromReadingAsZero(t *testing.T) {
	t.Parallel()
	type before struct{ Price int }
	type after struct{ Cents int }
	url := testserver.Redis(t).URL()
	old, _, _ := twoOf(t, url, levee.Config[int, before]{Version: levee.ShapeOf[before]()}, before{7})
	renamed, _, _ := twoOf(t, url, levee.Config[int, after]{Version: levee.ShapeOf[after]()}, after{700})
	getAndFill(t, old, 1)
	equal(t, "value", getAndFill(t, renamed, 1), after{700})
}

func TestCompressedValuesAreSmallInRedisAndFullSizeInLocalBytes(t *testing.T) {
	t.Parallel()
	r, page := testserver.Redis(t), strings.Repeat("0123456789", 10_000)
	a, b, loads := twoOf(t, r.URL(), levee.Config[int, string]{Codec: levee.Compressed[string](nil), LocalBytes: 1 << 20}, page)
	for key := range 50 {
		getAndFill(t, a, key)
		equal(t, "the value comes back", getAndFill(t, b, key) == page, true)
	}
	equal(t, "loads", loads.Load(), 50)
	stored := r.Client().HStrLen(bg, "levee:record:"+t.Name()+":0", "v:").Val()
	equal(t, "the record is small", stored > 0 && stored < 100, true)
	eventually(t, "the tiers have evicted", func() bool { return max(a.Stats().LocalEntries, b.Stats().LocalEntries) <= 10 })
}

func TestKeyWithABoolAndAByteArrayIsSharedAndInvalidated(t *testing.T) {
	t.Parallel()
	type key struct {
		ID    [16]byte
		Draft bool
	}
	a, b, loads := twoOf(t, testserver.Redis(t).URL(), levee.Config[key, int]{}, 7)
	draft, published := key{[16]byte{':', 0xff}, true}, key{[16]byte{':', 0xff}, false}
	for _, c := range []*levee.Cache[key, int]{a, b} {
		getAndFill(t, c, draft)
		getAndFill(t, c, published)
	}
	equal(t, "loads", loads.Load(), 2)
	must(t, a.Invalidate(bg, draft))
	eventually(t, "the other process reloads it", func() bool { return getAndFill(t, b, draft) == 7 && loads.Load() == 3 })
	getAndFill(t, b, published)
	equal(t, "loads", loads.Load(), 3)
}

func TestKeyThatLoadManyWasNotAskedForIsWarnedOfOnce(t *testing.T) {
	var log logbook
	c := open(t, config{Name: "c", TTL: time.Hour, Logger: log.logger(), LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
		return map[string]string{strings.ToLower(keys[0]): "row"}, nil
	}})
	reads(t, c, "ann", "row")
	equal(t, "warnings", log.count("not asked for"), 0)
	lacks(t, c, "Bob")
	lacks(t, c, "Cy")
	equal(t, "warnings", log.count("not asked for"), 1)
	equal(t, "warnings that name the key", log.count("key=bob"), 1)
}
