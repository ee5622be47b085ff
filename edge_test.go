package levee_test

// These tests are of the places where levee calls the user's code, or keeps what the
// user has given it.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

var errTypedNil error = (*url.Error)(nil)

type lockerFunc func(ctx context.Context, name string) (func(), error)

func (f lockerFunc) Lock(ctx context.Context, name string) (func(), error) { return f(ctx, name) }

type funcCodec struct {
	marshal   func(string) ([]byte, error)
	unmarshal func([]byte) (string, error)
}

func (c funcCodec) Marshal(v string) ([]byte, error)      { return c.marshal(v) }
func (c funcCodec) Unmarshal(data []byte) (string, error) { return c.unmarshal(data) }

func plainCodec() funcCodec {
	return funcCodec{
		marshal:   func(v string) ([]byte, error) { return []byte(v), nil },
		unmarshal: func(data []byte) (string, error) { return string(data), nil },
	}
}

func TestTypedNilFromALoaderIsAnErrorThatSaysSo(t *testing.T) {
	for name, change := range map[string]func(*config){
		"Load": func(c *config) {
			c.Load = func(context.Context, string) (string, error) { return "v", errTypedNil }
		},
		"LoadMany": func(c *config) {
			c.Load, c.LoadMany = nil, func(context.Context, []string) (map[string]string, error) { return nil, errTypedNil }
		},
		"a nil BatchError": func(c *config) {
			c.Load, c.LoadMany = nil, func(context.Context, []string) (map[string]string, error) {
				return map[string]string{}, (*levee.BatchError[string])(nil)
			}
		},
		"one key of a BatchError": func(c *config) {
			c.Load, c.LoadMany = nil, func(context.Context, []string) (map[string]string, error) {
				return map[string]string{}, &levee.BatchError[string]{Failed: map[string]error{"k": errTypedNil}}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCache(t, fullDatabase(), nil, change)
			_, err := c.Get(bg, "k")
			wantText(t, err, "the loader returned a")
			equal(t, "load errors", c.Stats().LoadErrors, 1)
		})
	}
	err := newOrigin(t, levee.OriginConfig{}).Do(bg, func(context.Context) error { return errTypedNil })
	wantText(t, err, "a nil *url.Error")
}

func TestTypedNilFromOtherCodeIsLoggedAndHarmsNoRead(t *testing.T) {
	d, r, log := newDatabase("k", "v"), testserver.Redis(t), new(logbook)
	codec := plainCodec()
	codec.marshal = func(string) ([]byte, error) { return nil, errTypedNil }
	c := newCache(t, d, newStore(t, r.URL(), patient), func(c *config) {
		c.Logger, c.Codec = log.logger(), codec
		c.Locker = lockerFunc(func(context.Context, string) (func(), error) { return nil, errTypedNil })
		c.Filter = &levee.Filter[string]{Keys: func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) { yield("", errTypedNil) }
		}}
	})
	reads(t, c, "k", "v")
	for _, who := range []string{"the Codec", "the Locker", "Filter.Keys"} {
		eventually(t, who+" is in the log", func() bool { return log.count(who+" returned a nil *url.Error") > 0 })
	}
}

func TestCodeThatEndsItsGoroutineStrandsNoCaller(t *testing.T) {
	r := testserver.Redis(t)
	for name, change := range map[string]func(c *config, exit func()){
		"TTLFunc": func(c *config, exit func()) {
			c.TTLFunc = func(string, string) time.Duration { exit(); return time.Hour }
		},
		"Marshal": func(c *config, exit func()) {
			codec := plainCodec()
			codec.marshal = func(v string) ([]byte, error) { exit(); return []byte(v), nil }
			c.Codec = codec
		},
		"Locker": func(c *config, exit func()) {
			c.Locker = lockerFunc(func(context.Context, string) (func(), error) { exit(); return func() {}, nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			var exited atomic.Bool
			o := newOrigin(t, levee.OriginConfig{MaxLoads: 1})
			store := newStore(t, r.URL(), levee.StoreConfig{Timeout: patient.Timeout, LeaseTTL: 100 * time.Millisecond})
			c := synced(t, newCache(t, fullDatabase(), store, func(c *config) {
				c.Name, c.Origin = name, o
				change(c, func() {
					if !exited.Swap(true) {
						runtime.Goexit()
					}
				})
			}))
			_, err := c.Get(bg, "k")
			wantText(t, err, "runtime.Goexit")
			reads(t, c, "k", "of k") // so the permit is back, and the lease has run out
		})
	}
}

// A fickleKey's MarshalText panics while fickle is set.
type fickleKey struct{ name string }

var fickle atomic.Bool

func (k fickleKey) MarshalText() ([]byte, error) {
	if fickle.Load() {
		panic("not now")
	}
	return []byte(k.name), nil
}

func (k *fickleKey) UnmarshalText(text []byte) error {
	k.name = string(text)
	return nil
}

func TestKeyMethodThatPanicsInTheBackgroundEndsNoProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int64
		c := open(t, levee.Config[fickleKey, int64]{
			Name: "c", TTL: time.Second,
			Load: func(context.Context, fickleKey) (int64, error) { return loads.Add(1), nil },
		})
		must(t, c.Pin(bg, fickleKey{"k"}))
		fickle.Store(true)
		time.Sleep(5 * time.Second)
		fickle.Store(false)
		equal(t, "loads while the key has no text", loads.Load(), 1)
		time.Sleep(5 * time.Second)
		equal(t, "the pin is reloaded again", loads.Load() > 1, true)
	})
}

// A pooledContext is one that a framework fills anew for each request.
type pooledContext struct {
	context.Context
	tenant string
}

type tenantKey struct{}

func (c *pooledContext) Value(key any) any {
	if key == (tenantKey{}) {
		return c.tenant
	}
	return c.Context.Value(key)
}

func TestLoadHasTheValuesOfTheRequestThatStartedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, release := newOrigin(t, levee.OriginConfig{MaxLoads: 1}), make(chan struct{})
		c := newCache(t, nil, nil, func(c *config) {
			c.Origin, c.TTL, c.StaleWhileRevalidate = o, time.Second, time.Hour
			c.Load = func(ctx context.Context, _ string) (string, error) { return fmt.Sprint(ctx.Value(tenantKey{})), nil }
			c.LoadContext = func(load, caller context.Context) context.Context {
				return context.WithValue(load, tenantKey{}, caller.Value(tenantKey{}))
			}
		})
		ctx := &pooledContext{bg, "first"}
		gets(t, start(ctx, c, "k"), "first")
		time.Sleep(time.Second)

		go o.Do(bg, func(context.Context) error { <-release; return nil }) //nolint:errcheck // It only holds the permit.
		synctest.Wait()
		ctx.tenant = "second"
		gets(t, start(ctx, c, "k"), "first") // the reload queues
		ctx.tenant = "a later request"
		close(release)
		synctest.Wait()
		reads(t, c, "k", "second")
	})
}

func TestLoadContextThatFailsOrDropsItsParentIsContained(t *testing.T) {
	with := func(fn func() context.Context) func(*config) {
		return func(c *config) { c.LoadContext = func(_, _ context.Context) context.Context { return fn() } }
	}
	_, err := newCache(t, fullDatabase(), nil, with(func() context.Context { return nil })).Get(bg, "k")
	wantText(t, err, "LoadContext returned a nil context")
	_, err = newCache(t, fullDatabase(), nil, with(func() context.Context { panic("no") })).Get(bg, "k")
	wantText(t, err, "LoadContext panicked")
	type traced struct{ context.Context }
	_, err = newCache(t, fullDatabase(), nil, with(func() context.Context { return (*traced)(nil) })).Get(bg, "k")
	wantText(t, err, "LoadContext panicked")

	d := fullDatabase()
	held, c := d.hold(), newCache(t, d, nil, with(context.Background))
	done := start(bg, c, "k")
	<-held
	must(t, c.Close())
	wantErr(t, (<-done).err, levee.ErrClosed)
	equal(t, "loads that Close has left running", c.Stats().Running, 0)
}

func failing(failed map[string]error) error { return &levee.BatchError[string]{Failed: failed} }

func TestLoadManyFailsOnlyTheKeysThatItNames(t *testing.T) {
	d, o := newDatabase("good", "v", "bad", "not to be used"), newOrigin(t, levee.OriginConfig{})
	a, b, _ := pair(t, d, func(c *config) {
		c.Origin, c.Load = o, nil
		c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
			rows, _ := d.loadMany(ctx, keys)
			if len(keys) == 1 {
				return rows, nil
			}
			slices.Reverse(keys) // they are the loader's to change
			return rows, fmt.Errorf("decoding: %w", failing(map[string]error{"bad": errDown, "named absent": sql.ErrNoRows}))
		}
	})
	values, err := a.GetMany(bg, []string{"good", "bad", "left out", "named absent"})
	batch, _ := errors.AsType[*levee.BatchError[string]](err)
	equal(t, "values", fmt.Sprint(values), "map[good:v]")
	equal(t, "failed keys", fmt.Sprint(batch.Failed), fmt.Sprint(map[string]error{"bad": errDown}))

	reads(t, b, "good", "v")
	lacks(t, b, "left out")
	lacks(t, b, "named absent")
	equal(t, "calls", d.callCount(), 1)
	reads(t, b, "bad", "not to be used") // nothing was cached for it, and its lease is gone
	equal(t, "load errors", a.Stats().LoadErrors, 1)
	equal(t, "failures for the breaker", o.Stats().Failures, 0)
}

func TestBatchErrorOfAnotherCacheFailsTheWholeBatchAndHidesNoRow(t *testing.T) {
	for name, c := range map[string]struct {
		rows map[string]string
		err  error
	}{
		"with no rows":      {nil, failing(map[string]error{"a": errDown})},
		"about other keys":  {map[string]string{}, failing(map[string]error{"a": errDown, "x": errDown})},
		"about no key":      {map[string]string{}, failing(nil)},
		"of another type":   {map[string]string{}, &levee.BatchError[int]{Failed: map[int]error{1: errDown}}},
		"joined to another": {map[string]string{}, errors.Join(errDown, failing(map[string]error{"a": errDown}))},
		"about every key":   {nil, failing(map[string]error{"a": errDown, "b": errDown})},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOrigin(t, levee.OriginConfig{})
			cache := newCache(t, nil, nil, func(cfg *config) {
				cfg.Origin, cfg.LoadMany = o, func(context.Context, []string) (map[string]string, error) { return c.rows, c.err }
			})
			_, err := cache.GetMany(bg, []string{"a", "b"})
			wantText(t, err, "2 of the keys failed")
			equal(t, "entries", cache.Stats().LocalEntries, 0)
			equal(t, "failures for the breaker", o.Stats().Failures, 1)
		})
	}
}

func TestLoaderThatStopsAtAnotherCachesErrorHidesNoRow(t *testing.T) {
	users := newCache(t, nil, nil, func(c *config) {
		c.Load = func(_ context.Context, key string) (string, error) {
			return "user", map[string]error{"bad": errDown}[key]
		}
	})
	c := newCache(t, nil, nil, func(c *config) {
		c.Load, c.LoadMany = nil, func(ctx context.Context, keys []string) (map[string]string, error) {
			rows, err := users.GetMany(ctx, keys)
			if err != nil {
				return map[string]string{"done": "user"}, fmt.Errorf("reading users: %w", err)
			}
			return rows, nil
		}
	})
	values, err := c.GetMany(bg, []string{"done", "not reached", "bad"})
	equal(t, "values", fmt.Sprint(values), "map[done:user]")
	wantText(t, err, "2 of the keys failed")
	reads(t, c, "not reached", "user")
}

func TestTypedNilForOneKeyFailsOnlyThatKey(t *testing.T) {
	c := newCache(t, nil, nil, func(c *config) {
		c.Load, c.LoadMany = nil, func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"good": "v"}, failing(map[string]error{"bad": (*url.Error)(nil)})
		}
	})
	values, err := c.GetMany(bg, []string{"good", "bad"})
	equal(t, "values", fmt.Sprint(values), "map[good:v]")
	wantText(t, err, "a nil *url.Error")
}

// A pooledError reads a request that goes back to its pool when the load's context ends.
type pooledError struct{ load context.Context }

func (pooledError) Error() string { return "the query failed" }

func (e pooledError) Unwrap() error {
	if e.load.Err() != nil {
		panic("the request has been released")
	}
	return errDown
}

func TestErrorThatPanicsOnlyLaterEndsNoProcess(t *testing.T) {
	c := newCache(t, nil, nil, func(c *config) {
		c.Load = func(ctx context.Context, _ string) (string, error) { return "", pooledError{ctx} }
	})
	_, err := c.Get(bg, "k")
	wantText(t, err, "the request has been released")
	equal(t, "permits taken", c.Stats().Running, 0)
}

func TestReadersTTLFuncBoundsARecordFromAnotherProcess(t *testing.T) {
	for _, ttl := range []time.Duration{10 * time.Millisecond, 0} {
		d, r := newDatabase("k", "v1"), testserver.Redis(t)
		writer := instance(t, r.URL(), d)
		reads(t, writer, "k", "v1")
		settled(t, writer)
		d.put("k", "v2")
		time.Sleep(ttl)
		reader := instance(t, r.URL(), d, func(c *config) { c.TTLFunc = func(string, string) time.Duration { return ttl } })
		reads(t, reader, "k", "v2")
	}
}

func TestCodecMayChangeItsInput(t *testing.T) {
	codec := plainCodec()
	codec.unmarshal = func(data []byte) (string, error) {
		defer clear(data)
		return string(data), nil
	}
	d := newDatabase("k", "v")
	a, b, r := pair(t, d, noLocalTier, func(c *config) { c.Codec, c.TTL, c.SlideUpTo = codec, 4*time.Second, time.Hour })
	reads(t, a, "k", "v")
	settled(t, a)
	header := r.Client().HGet(bg, recordKey("k"), "h:").Val()
	eventually(t, "a read has slid the record", func() bool {
		reads(t, b, "k", "v")
		return r.Client().HGet(bg, recordKey("k"), "h:").Val() != header
	})
	reads(t, a, "k", "v")
	equal(t, "damaged records", a.Stats().Unreadable, 0)
}
