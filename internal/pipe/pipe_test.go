package pipe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.Main(m)
}

// open returns a pipe whose one shard is up.
func open(t *testing.T, addr string, timeout time.Duration) (*Pipe, *Shard) {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr, DB: 1})
	p, err := New(client, timeout)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Close()
		_ = client.Close()
	})
	p.AllowDirectReads()
	p.single.Restore()
	return p, p.single
}

func ping() *Call { return Command("k", "ping") }

// echoScript answers with each key's argument, and with how many keys shared the run.
var echoScript = NewScript(`
local replies = {time()}
for i = 1, #KEYS do
  replies[i + 1] = ARGV[i + 1] == 'bad' and {'error', 'ERR bad key'} or {ARGV[1] .. ARGV[i + 1], #KEYS}
end
return replies`)

func TestCallsOfABatchScriptShareARunAndFailApart(t *testing.T) {
	p, shard := open(t, testserver.Redis(t).Addr(), 5*time.Second)
	script := echoScript.Batched("shared ")
	for _, keysInRun := range []int64{1, 3} {
		shard.SetMerging(keysInRun > 1)
		calls := []*Call{script.Call("a", "one"), script.Call("b", "bad"), script.Call("c", "three")}
		p.Send(calls...)
		reply, err := calls[2].Reply(2)
		if err != nil || reply.Text(0) != "shared three" || reply.Int(1) != keysInRun || calls[2].Anchor().Redis == 0 {
			t.Errorf("got %v and %v, want a run of %d keys", reply, err, keysInRun)
		}
		if err := calls[1].Err(); !redis.HasErrorPrefix(err, "bad key") || !shard.Up() {
			t.Errorf("the bad key has %v, and the shard is up: %v", err, shard.Up())
		}
	}
}

func TestMergingEndsWhenTheServerRefusesKeysThatAreApart(t *testing.T) {
	node := testserver.Cluster(t).Owner("a") // to a plain client, it is one address with several slots
	client := redis.NewClient(&redis.Options{Addr: node.Addr()})
	defer client.Close()
	p, _ := New(client, 5*time.Second)
	defer p.Close()
	p.single.Restore()
	p.single.SetMerging(true)
	script := echoScript.Batched("")
	for _, wantErr := range []bool{true, false} {
		calls := []*Call{script.Call("a", "one"), script.Call("d", "two")} // two slots of this node
		p.Send(calls...)
		if err := errors.Join(calls[0].Err(), calls[1].Err()); (err != nil) != wantErr {
			t.Fatalf("got %v", err)
		}
	}
}

func TestSettingUpAConnectionIsNoTimeout(t *testing.T) {
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr())
	proxy.Delay(400 * time.Millisecond) // for each of HELLO, SELECT, the client's name and the script
	p, shard := open(t, proxy.Addr(), time.Second)
	if err := p.Do(NewScript("return 1").Call("k")).Err(); err != nil || !shard.Up() {
		t.Errorf("got %v", err)
	}
}

func TestSilenceFailsEveryCallAndRunsNoScriptTwice(t *testing.T) {
	r := testserver.Redis(t)
	proxy := testserver.Proxy(t, r.Addr())
	p, shard := open(t, proxy.Addr(), time.Second)
	count := NewScript("return redis.call('INCR', KEYS[1])")
	if err := p.Do(count.Call("k")).Err(); err != nil {
		t.Fatal(err)
	}

	proxy.DropReplies()
	if err := p.Do(count.Call("k")).Err(); !isTimeout(err) || p.Trips() != 1 {
		t.Errorf("got %v after %d trips", err, p.Trips())
	}
	if err := p.Do(count.Call("k")).Err(); !errors.Is(err, ErrDown) {
		t.Errorf("got %v from a shard that is down", err)
	}
	proxy.Heal()
	shard.Restore()
	if n, err := p.Do(count.Call("k")).Result(); n != int64(3) {
		t.Errorf("got %v and %v, want the third run", n, err)
	}
}

func TestShardThatKeepsTimingOutMustBeQuickToComeBack(t *testing.T) {
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr())
	_, shard := open(t, proxy.Addr(), 2*time.Second)
	probe := func() error {
		c := ping()
		shard.Probe(c)
		return c.Err()
	}
	if err := probe(); err != nil { // makes the connection
		t.Fatal(err)
	}
	proxy.Delay(1200 * time.Millisecond)
	shard.Trip(silenceError(0))
	if err := probe(); err != nil {
		t.Fatalf("after one timeout: %v", err)
	}
	shard.Restore()
	shard.Trip(silenceError(0))
	if err := probe(); !isTimeout(err) {
		t.Fatalf("after two timeouts: %v", err)
	}
}

func readField(ctx context.Context, p *Pipe) *Call {
	c := Fields("k", [3]any{"a", "b", "c"}).Timed()
	p.SendRead(ctx, c)
	return c
}

func TestDirectReadThatRedisHoldsUpIsQueuedAndCanBeLeft(t *testing.T) {
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr())
	p, shard := open(t, proxy.Addr(), time.Minute)
	if err := p.Do(Command("k", "hset", "k", "b", "value")).Err(); err != nil {
		t.Fatal(err)
	}
	for idle := false; !idle; time.Sleep(time.Millisecond) { // the sender ends its call before it is idle
		shard.mu.Lock()
		idle, shard.sizer.roundTrip = shard.onWire == 0, 0
		shard.mu.Unlock()
	}

	proxy.Freeze()
	ctx, cancel := context.WithCancel(t.Context())
	c := readField(ctx, p)
	cancel()
	if c.Wait(ctx.Done()) || shard.direct.pausedUntil == 0 {
		t.Fatal("want a direct read that has given up, and a call that still waits")
	}
	proxy.Heal()
	if texts, err := c.Texts(); fmt.Sprint(texts) != "[ value ]" || err != nil || p.Trips() != 0 {
		t.Errorf("got %q and %v after %d trips", texts, err, p.Trips())
	}
}

func TestReadsLearnTheSizeOfReplies(t *testing.T) {
	p, _ := open(t, testserver.Redis(t).Addr(), 5*time.Second)
	const bytes = 3 * unknownReplySize
	var size SizeEstimate
	err := errors.Join(p.Do(Command("k", "hset", "k", "b", strings.Repeat("x", bytes))).Err(),
		p.Do(Fields("k", [3]any{"a", "b", "c"}).Expecting(&size)).Err())
	if err != nil || size.get() != bytes {
		t.Errorf("got %d and %v", size.get(), err)
	}
}

func TestCloseWaitsOnlyForTheHoldsBeforeIt(t *testing.T) {
	p, _ := open(t, testserver.Redis(t).Addr(), 5*time.Second)
	p.Hold()
	closed := make(chan struct{})
	go func() {
		p.Close()
		close(closed)
	}()
	// Holds that overlap, as the fills of a busy cache do.
	for deadline := time.Now().Add(30 * time.Second); p.Hold(); p.Release() {
		if time.Now().After(deadline) {
			t.Error("a pipe that is being closed still takes holds")
			p.Release()
			break
		}
	}
	if err := p.Do(ping()).Err(); err != nil {
		t.Errorf("got %v during a hold", err)
	}
	p.Release()
	<-closed
}
