package link

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/internal/wire"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.Main(m)
}

// A process is a link with one topic, and the listener of that topic.
type process struct {
	*Topic
	mu    sync.Mutex
	heard []string
}

func (p *process) note(what string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heard = append(p.heard, what)
}

func (p *process) Written(id string)                { p.note("written " + id) }
func (p *process) Cleared()                         { p.note("cleared") }
func (p *process) Relinked()                        { p.note("relinked") }
func (p *process) Missed()                          { p.note("missed") }
func (p *process) WasWritten(string, clock.Instant) {}
func (p *process) WasCleared(clock.Instant)         {}
func (p *process) FilterWentBack(clock.Instant)     {}
func (p *process) LeaseEnded(string, wire.Kind)     {}
func (p *process) Added(string)                     {}
func (p *process) Built()                           {}

func (p *process) times(what string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, heard := range p.heard {
		if heard == what {
			n++
		}
	}
	return n
}

func (p *process) hears(t *testing.T, what string, times int) {
	t.Helper()
	eventually(t, fmt.Sprintf("it has heard %q %d times", what, times), func() bool { return p.times(what) >= times })
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, addr string, hooks ...redis.Hook) *process {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr})
	for _, hook := range hooks {
		client.AddHook(hook)
	}
	pipe, err := pipe.New(client, 5*time.Second)
	must(t, err)
	names := wire.NewNames("levee", 0)
	link, p := New(pipe, names, 1, slog.New(slog.DiscardHandler)), new(process)
	t.Cleanup(func() {
		link.Close()
		pipe.Close()
		_ = client.Close()
	})
	p.Topic = link.Attach(names.Cache("c"), 0, false, p)
	must(t, p.WaitSynced(t.Context()))
	return p
}

func numbered(n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(i))
	}
	return ids
}

func doneContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestEachProcessHearsOfAWriteOnce(t *testing.T) {
	r := testserver.Redis(t)
	a, b := start(t, r.Addr()), start(t, r.Addr())
	must(t, a.Invalidate(t.Context(), []string{"k"}))
	must(t, a.InvalidateAll(t.Context()))
	must(t, b.Invalidate(t.Context(), []string{"last"}))
	for _, p := range []*process{a, b} {
		p.hears(t, "written last", 1)
		if p.hears(t, "cleared", 1); p.times("written k") != 1 || p.times("cleared") != 1 || p.Generation() != a.Generation() {
			t.Errorf("heard %q", p.heard)
		}
	}
}

func TestWriteDuringABreakIsUnreadableUntilItIsSent(t *testing.T) {
	r := testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a, b := start(t, proxy.Addr()), start(t, r.Addr())
	proxy.Cut()
	err := a.Invalidate(t.Context(), []string{"k"})
	if _, readable := a.Readable("k"); err == nil || readable || a.times("written k") != 1 {
		t.Fatalf("got %v, readable: %v, heard %q", err, readable, a.heard)
	}
	proxy.Heal()
	a.hears(t, "relinked", 1)
	b.hears(t, "written k", 1)
	must(t, a.link.Flush(t.Context()))
	if _, readable := a.Readable("k"); !readable {
		t.Error("the key is still not read from Redis")
	}
}

func TestBacklogOfAHealthyRedisStaysSingleKeysAndHidesNoBreak(t *testing.T) {
	r := testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	a := start(t, proxy.Addr())
	before := a.Generation()
	proxy.Delay(100 * time.Millisecond) // so the backlog takes about half a minute
	if err := a.Invalidate(doneContext(), numbered(2*pending.MaxDeferred)); err == nil {
		t.Fatal("the call has outlasted its context")
	}
	proxy.SwallowSubscriptions()
	a.hears(t, "relinked", 1)
	if left := a.link.Deferred(); left < pending.MaxDeferred || a.Generation() != before || a.times("cleared") > 0 {
		t.Fatalf("%d writes are left, and the cache was cleared %d times", left, a.times("cleared"))
	}

	a.link.ShortenBacklog()
	must(t, a.link.Flush(t.Context()))
	if a.Generation() == before {
		t.Error("the backlog is lost")
	}
}

// A firstKeyRouter stands for a proxy that runs each script on the shard of its first
// key. The second shard is empty, and has the keys whose hash tag is 7.
type firstKeyRouter struct{}

func (firstKeyRouter) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (firstKeyRouter) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (firstKeyRouter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if args := cmd.Args(); len(args) > 4 && strings.Contains(fmt.Sprint(args[3]), "{7}") {
				args[4] = "a key of the empty shard"
			}
		}
		return next(ctx, cmds)
	}
}

func TestScriptsAreMergedOnlyWhereAllKeysAreOnOneServer(t *testing.T) {
	countKeys := pipe.NewScript("return {0, #KEYS, #KEYS}").Batched()
	var got []any
	for _, hooks := range [][]redis.Hook{nil, {firstKeyRouter{}}} {
		p := start(t, testserver.Redis(t).Addr(), hooks...)
		first := countKeys.Call("a")
		p.link.pipe.Send(first, countKeys.Call("b"))
		keys, err := first.Result()
		must(t, err)
		got = append(got, keys)
	}
	if !slices.Equal(got, []any{int64(2), int64(1)}) {
		t.Errorf("a run had %v keys on a plain server and behind the proxy", got)
	}
}

// If each process that connects were heard by all, a fleet's start would cost the square of its size.
func TestOthersDoNotHearAProcessConnect(t *testing.T) {
	r := testserver.Redis(t)
	start(t, r.Addr()) // the first process announces the cache's first generation
	channel := wire.NewNames("levee", 0).Channel
	other := r.Client().Subscribe(t.Context(), channel)
	defer func() { _ = other.Close() }()
	_, err := other.Receive(t.Context())
	must(t, err)

	start(t, r.Addr())
	must(t, r.Client().Publish(t.Context(), channel, "the end").Err())
	first, err := other.ReceiveMessage(t.Context())
	must(t, err)
	if first.Payload != "the end" {
		t.Errorf("another process heard %q", first.Payload)
	}
}
