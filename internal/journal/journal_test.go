package journal

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/internal/wire"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A process is the journals of one Store, and their follower. It has no subscription.
type process struct {
	*Journal
	t *testing.T

	mu    sync.Mutex
	heard []string
}

func (p *process) note(what ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heard = append(p.heard, what...)
}

func (p *process) Apply(e Entry)                  { p.note(e.Items...) }
func (p *process) Opened()                        {}
func (p *process) Behind()                        { p.note("behind") }
func (p *process) Lost(_ *Journal, wentBack bool) { p.note(fmt.Sprint("lost, went back: ", wentBack)) }

// expect checks what the follower has been told since the last call.
func (p *process) expect(want ...string) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Equal(p.heard, want) {
		p.t.Fatalf("heard %d things, %.20q, want %d, %.20q", len(p.heard), p.heard[:min(len(p.heard), 9)], len(want), want[:min(len(want), 9)])
	}
	p.heard = nil
}

func start(t *testing.T, r *testserver.RedisServer) *process {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: r.Addr()})
	pipe, err := pipe.New(client, 10*time.Second)
	must(t, err)
	t.Cleanup(func() {
		pipe.Close()
		_ = client.Close()
	})
	p := &process{t: t}
	p.Journal = New(pipe, wire.NewNames("levee", 0), p).Main()
	p.Shard().Restore()
	must(t, r.Client().Set(t.Context(), p.names.Since(0), "no sign of format 1", 60*24*time.Hour).Err())
	p.catchUp()
	return p
}

func (p *process) catchUp() {
	p.t.Helper()
	r := p.Read()
	p.pipe.Send(r.Call)
	must(p.t, r.Finish())
}

// write appends an entry for each key.
func (p *process) write(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		_, err := p.Append(Entry{Kind: Written, Sender: "a", Cache: "c", Items: []string{key}}).Wait(p.t.Context())
		must(p.t, err)
	}
}

func subscribe(t *testing.T, r *testserver.RedisServer, channel string) (next func() string) {
	t.Helper()
	sub := r.Client().Subscribe(t.Context(), channel)
	t.Cleanup(func() { _ = sub.Close() })
	_, err := sub.Receive(t.Context())
	must(t, err)
	return func() string {
		t.Helper()
		m, err := sub.ReceiveTimeout(t.Context(), 30*time.Second)
		must(t, err)
		return m.(*redis.Message).Payload
	}
}

func numberedKeys(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
	}
	return keys
}

func TestKeysOfAnyBytesArriveAsTheyAreInBothFormats(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	p := start(t, r)
	format1 := subscribe(t, r, p.names.Channel)
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		keys := make([]string, 1+random.IntN(4))
		for i := range keys {
			for range random.IntN(5) {
				keys[i] += []string{" ", "\n", ":", "3", "\x00", "\xff", "%", "k"}[random.IntN(8)]
			}
		}
		_, err := p.Append(Entry{Kind: Written, Sender: "a", Cache: "c", Items: keys}).Wait(t.Context())
		must(t, err)
		p.catchUp()
		p.expect(keys...)
		for _, key := range keys {
			if got := format1(); got != "1 w journal c "+key {
				t.Fatalf("got %q for the key %q", got, key)
			}
		}
	}
}

func TestDamagedMessageIsReadAsFarAsItIsSound(t *testing.T) {
	const sound = "1 0 5 w a c 1:k\n"
	for _, rest := range []string{"2 5 6 w a c 9:k\n", "2 5 6 w a c -1:k\n", "2 5 6 w a c 1:k", "2 5 6 w a c\n", "x", " "} {
		if entries := parseEntries(sound + rest); len(entries) != 1 || entries[0].Items[0] != "k" {
			t.Errorf("with %q, got %v", rest, entries)
		}
	}
}

func TestGapShowsAndEntriesThatWereReadAreNotAppliedAgain(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	p := start(t, r)
	next := subscribe(t, r, p.names.JournalChannel())
	p.write("a", "b", "c", "d")
	a, _, c, d := next(), next(), next(), next()
	p.Hear(a)
	p.Hear(c)
	p.expect("a", "c", "behind")
	p.catchUp()
	p.expect("b", "c", "d")
	p.Hear(d)
	p.expect()
}

func TestJournalThatGoesBackIsNoticedEvenOnceItHasGrownAgain(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	p := start(t, r)
	for _, since := range [][]string{nil, {"x"}, {"x", "y"}} {
		snapshot := r.Client().Dump(t.Context(), p.key).Val()
		p.write("undone")
		p.catchUp()
		must(t, r.Client().RestoreReplace(t.Context(), p.key, 0, snapshot).Err())
		p.write(since...)
		p.catchUp()
		p.expect("undone", "lost, went back: true")
	}
}

func TestJournalIsCappedAndReadInPages(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	keepsUp, fallsBehind := start(t, r), start(t, r)
	for range 2 {
		keys := numberedKeys(strings.Repeat("x", 50_000), 60)
		keepsUp.write(keys...)
		keepsUp.catchUp()
		keepsUp.expect(keys...)
	}
	if entries := r.Client().LLen(t.Context(), keepsUp.key).Val() - 1; entries != 4<<20/50_050 {
		t.Errorf("it holds %d entries", entries)
	}
	fallsBehind.catchUp()
	fallsBehind.expect("lost, went back: false")

	recalled := 0
	unknownUntil, err := keepsUp.Recall(time.Hour, clock.NeverStamp, func(Entry, clock.Instant) { recalled++ })
	if must(t, err); recalled != 4<<20/50_050 || clock.Now().Sub(unknownUntil) > time.Minute {
		t.Errorf("it recalls %d entries, and knows all since %v ago", recalled, clock.Now().Sub(unknownUntil))
	}
}

func TestDeliveriesToALargeFleetArePacedAndTheLastIsNotLeftBehind(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	p := start(t, r)
	const subscribers, pause, burst = 200, 8 * time.Millisecond, 5
	var next func() string
	for range subscribers {
		next = subscribe(t, r, p.names.JournalChannel())
	}

	p.write("lone")
	if !strings.Contains(r.Client().Info(t.Context(), "commandstats").Val(), "cmdstat_publish:calls=1,") {
		t.Error("a lone write has waited")
	}
	keys, began := numberedKeys("k", 500), time.Now()
	var appends []*Appending
	for _, key := range keys {
		appends = append(appends, p.Append(Entry{Kind: Written, Sender: "a", Cache: "c", Items: []string{key}}))
	}
	for _, a := range appends {
		_, err := a.Wait(t.Context())
		must(t, err)
	}

	// No heartbeat runs here, so it is the writer who has the last entries delivered.
	messages := 0
	for ; p.at().number <= int64(len(keys)); messages++ {
		p.Hear(next())
	}
	if most := burst + 1 + int(time.Since(began)/pause); messages > min(most, len(keys)/2) || len(p.heard) != 1+len(keys) {
		t.Errorf("%d messages brought %d things, want at most %d messages", messages, len(p.heard), most)
	}
}
