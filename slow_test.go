package levee_test

// These tests are of a Redis that is slow, and of what levee does to wait for it less.
// internal/checker sweeps the round trip in virtual time.

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestNoPermitIsHeldWhileRedisIsAskedForTheLease(t *testing.T) {
	r, d := testserver.Redis(t), fullDatabase()
	o, gate := newOrigin(t, levee.OriginConfig{MaxLoads: 1}), newGate(t, r)
	c := synced(t, newCache(t, d, gate.store, func(c *config) { c.Origin = o }))
	gate.stopScriptsOn("k")
	done := start(bg, c, "k")
	pass := <-gate.stopped
	equal(t, "permits taken", o.Stats().Running, 0)
	gate.stopScriptsOn("")
	close(pass)
	gets(t, done, "of k")
}

func TestLoadThatWaitsForALockLetsOthersPass(t *testing.T) {
	o, waiting, free := newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxWait: levee.Off}), make(chan struct{}), make(chan struct{})
	c := newCache(t, fullDatabase(), nil, func(c *config) {
		c.Origin, c.Locker = o, lockerFunc(func(_ context.Context, name string) (func(), error) {
			if name == "c:locked" {
				close(waiting)
				<-free
			}
			return func() {}, nil
		})
	})
	done := start(bg, c, "locked")
	<-waiting
	reads(t, c, "other", "of other")
	close(free)
	gets(t, done, "of locked")
	equal(t, "peak", o.Stats().PeakRunning, 1)
}

func TestLeaseThatFindsNoPermitIsGivenBackForOthersToTake(t *testing.T) {
	r, d := testserver.Redis(t), fullDatabase()
	proxy, o := testserver.Proxy(t, r.Addr()), newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxWait: levee.Off, Timeout: levee.Off})
	a, b := instance(t, proxy.URL(), d, func(c *config) { c.Origin = o }), instance(t, r.URL(), fullDatabase())
	proxy.Delay(50 * time.Millisecond)
	reads(t, a, "first", "of first") // so a knows that a lease takes far longer than a load

	held := d.hold()
	both := map[string]<-chan outcome{"x": start(bg, a, "x"), "y": start(bg, a, "y")}
	hung, queued := <-held, "x"
	if hung.keys[0] == "x" {
		queued = "y"
	}
	equal(t, "source", reads(t, b, queued, "of "+queued).Source, levee.FromOrigin)
	settled(t, b)
	hung.finish()
	for key, done := range both {
		gets(t, done, "of "+key)
	}
	equal(t, "loads in a of the key that it gave back", d.loadsOf(queued), 0)
}

func TestFirstBurstOnASlowRedisIsNotShedWhilePermitsAreFree(t *testing.T) {
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr())
	o := newOrigin(t, levee.OriginConfig{MaxLoads: 8, MaxWait: 500 * time.Millisecond})
	c := instance(t, proxy.URL(), fullDatabase(), func(c *config) { c.Origin = o })
	proxy.Delay(1200 * time.Millisecond) // longer than anyone may wait for a turn
	values, err := c.GetMany(bg, numbered("k", 9))
	must(t, err)
	equal(t, "values", len(values), 9)
}

func TestCloseStartsNoLoadThatWaitedForALock(t *testing.T) {
	d, waiting := fullDatabase(), make(chan struct{})
	c := newCache(t, d, nil, func(c *config) {
		c.Locker = lockerFunc(func(ctx context.Context, _ string) (func(), error) {
			close(waiting)
			<-ctx.Done()
			return nil, ctx.Err()
		})
	})
	done := start(bg, c, "k")
	<-waiting
	must(t, c.Close())
	wantErr(t, (<-done).err, levee.ErrClosed)
	equal(t, "loads", d.callCount(), 0)
}

func TestLockThatFindsNoTurnIsGivenBackAndTakenAgain(t *testing.T) {
	d, o := fullDatabase(), newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxWait: levee.Off, Timeout: levee.Off})
	asked, free, unlocked := make(chan struct{}, 2), make(chan struct{}), make(chan struct{}, 2)
	c := newCache(t, d, nil, func(c *config) {
		c.Origin, c.Locker = o, lockerFunc(func(_ context.Context, name string) (func(), error) {
			if name != "c:locked" {
				return func() {}, nil
			}
			asked <- struct{}{}
			<-free
			return func() { unlocked <- struct{}{} }, nil
		})
	})
	locked, held := start(bg, c, "locked"), d.hold()
	<-asked
	other := start(bg, c, "other")
	load := <-held
	d.onLoad(nil)
	close(free)
	<-unlocked
	equal(t, "loads of the locked key", d.loadsOf("locked"), 0)
	load.finish()
	gets(t, other, "of other")
	gets(t, locked, "of locked")
	equal(t, "times that it asked again", len(asked), 1)
}

func TestBatchWhoseLocksAreSlowIsNotStarvedByLoneReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := fullDatabase()
		d.takes(400*time.Millisecond, nil)
		c := newCache(t, d, nil, batched(d), func(c *config) {
			c.Origin = newOrigin(t, levee.OriginConfig{MaxLoads: 1})
			c.Locker = lockerFunc(func(context.Context, string) (func(), error) {
				time.Sleep(time.Millisecond)
				return func() {}, nil
			})
		})
		var readers sync.WaitGroup
		defer readers.Wait()
		for _, prefix := range []string{"a", "b"} {
			readers.Go(func() {
				for _, key := range numbered(prefix, 10) {
					_, _ = c.Get(bg, key)
				}
			})
		}
		time.Sleep(100 * time.Millisecond)
		values, err := c.GetMany(bg, numbered("k", 20))
		must(t, err)
		equal(t, "values", len(values), 20)
	})
}

// A hook of the user's may block, so it must not run in a reader's goroutine.
func TestReadMeetsItsDeadlineWhileAHookBlocks(t *testing.T) {
	client, blocks, free := redis.NewClient(&redis.Options{Addr: testserver.Redis(t).Addr()}), new(atomic.Bool), make(chan struct{})
	t.Cleanup(func() { _ = client.Close() })
	client.AddHook(blockingHook{blocks, free})
	store, err := levee.NewStore(client, patient)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	c := synced(t, newCache(t, fullDatabase(), store, noLocalTier))
	reads(t, c, "k", "of k")
	blocks.Store(true)
	defer close(free)
	_, err = c.Get(within(t, 50*time.Millisecond), "k")
	wantErr(t, err, context.DeadlineExceeded)
}

// A blockingHook holds up every call, while blocks is set, until free is closed.
type blockingHook struct {
	blocks *atomic.Bool
	free   <-chan struct{}
}

func (h blockingHook) wait() {
	if h.blocks.Load() {
		<-h.free
	}
}

func (blockingHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h blockingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { h.wait(); return next(ctx, cmd) }
}

func (h blockingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { h.wait(); return next(ctx, cmds) }
}

func TestBatchTakesOneScriptForItsLeasesAndOneForItsFills(t *testing.T) {
	d, r := fullDatabase(), testserver.Redis(t)
	gate := newGate(t, r)
	c := synced(t, newCache(t, d, gate.store, batched(d)))
	_, err := c.GetMany(bg, numbered("first", 100)) // so Redis knows the scripts, and levee the size of values
	must(t, err)
	settled(t, c)
	before := gate.count("evalsha")
	_, err = c.GetMany(bg, numbered("k", 100))
	must(t, err)
	settled(t, c)
	equal(t, "scripts", gate.count("evalsha")-before, 2)
}

func TestColdCacheSkipsTheFirstReadUntilItFindsARecord(t *testing.T) {
	d, r := fullDatabase(), testserver.Redis(t)
	other, gate := instance(t, r.URL(), d), newGate(t, r)
	must(t, other.Warm(bg, "there"))
	c := synced(t, newCache(t, d, gate.store))
	for _, key := range numbered("k", 100) {
		reads(t, c, key, "of "+key)
		settled(t, c)
	}
	equal(t, "plain reads for 100 cold keys", gate.count("hmget"), 64)
	equal(t, "source in another process", reads(t, other, "k99", "of k99").Source, levee.FromRedis)

	equal(t, "source", reads(t, c, "there", "of there").Source, levee.FromRedis)
	reads(t, c, "next", "of next")
	equal(t, "plain reads", gate.count("hmget"), 66)
	equal(t, "loads", d.callCount(), 102)
}

func TestFirstReadOfManyLargeValuesTakesThemAFewAtATime(t *testing.T) {
	d, r, keys := newDatabase(), testserver.Redis(t), numbered("k", 48)
	for _, key := range keys {
		d.put(key, strings.Repeat("x", 1<<20))
	}
	must(t, instance(t, r.URL(), d, noLocalTier).Warm(bg, keys...))
	gate := newGate(t, r)
	values, err := synced(t, newCache(t, d, gate.store, noLocalTier)).GetMany(bg, keys)
	must(t, err)
	equal(t, "values", len(values), len(keys))
	equal(t, "loads", d.callCount(), len(keys))
	equal(t, "most reads in one pipeline", gate.count("largest pipeline"), 8)
}

// A gate is a Store whose commands on records a test can count, and stop on their way.
type gate struct {
	store   *levee.Store
	stopped chan chan struct{} // closing what it receives lets the pipeline go on

	mu     sync.Mutex
	key    string
	counts map[string]int
}

func newGate(t *testing.T, r *testserver.RedisServer) *gate {
	t.Helper()
	g := &gate{stopped: make(chan chan struct{}), counts: map[string]int{}}
	client := redis.NewClient(&redis.Options{Addr: r.Addr()})
	client.AddHook(g)
	var err error
	g.store, err = levee.NewStore(client, patient)
	must(t, err)
	t.Cleanup(func() {
		must(t, g.store.Close())
		must(t, client.Close())
	})
	return g
}

func (g *gate) stopScriptsOn(key string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.key = key
}

func (g *gate) count(what string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.counts[what]
}

// note counts each command that was answered. One that was not may be sent again.
func (g *gate) note(cmds ...redis.Cmder) {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := 0
	for _, cmd := range cmds {
		if cmd.Err() == nil && strings.HasPrefix(firstKey(cmd), recordKey("")) {
			g.counts[cmd.Name()]++
			n++
		}
	}
	g.counts["largest pipeline"] = max(g.counts["largest pipeline"], n)
}

func firstKey(cmd redis.Cmder) (key string) {
	switch args := cmd.Args(); cmd.Name() {
	case "hmget":
		key, _ = args[1].(string)
	case "evalsha":
		key, _ = args[3].(string)
	}
	return key
}

func (g *gate) stops(cmd redis.Cmder) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return cmd.Name() == "evalsha" && firstKey(cmd) == recordKey(g.key)
}

func (g *gate) DialHook(next redis.DialHook) redis.DialHook { return next }

func (g *gate) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err == nil {
			g.note(cmd)
		}
		return err
	}
}

func (g *gate) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if g.stops(cmds[0]) {
			pass := make(chan struct{})
			g.stopped <- pass
			<-pass
		}
		defer g.note(cmds...)
		return next(ctx, cmds)
	}
}
