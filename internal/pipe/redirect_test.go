package pipe

import (
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/testserver"
)

// A move is the slot of the key "a", on its way from one shard to another.
type move struct {
	pipe     *Pipe
	from, to *testserver.RedisServer
}

// beginMove returns a pipe with every shard up. The key does not exist, so the source
// answers ASK for it.
func beginMove(t *testing.T, timeout time.Duration) move {
	t.Helper()
	ctx, g := t.Context(), testserver.Cluster(t)
	m := move{from: g.Owner("a"), to: g.Owner("b")}
	// The Cluster must not declare a frozen node failed during a test, as its keys would
	// then have no shard.
	for _, node := range g.Nodes() {
		if err := node.Client().ConfigSet(ctx, "cluster-node-timeout", "600000").Err(); err != nil {
			t.Fatal(err)
		}
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: g.Addrs()})
	m.pipe, _ = New(client, timeout)
	t.Cleanup(func() {
		m.pipe.Close()
		_ = client.Close()
	})
	for m.pipe.Shard("a") == nil {
		<-m.pipe.Changes()
	}
	shards, _ := m.pipe.Shards()
	for _, s := range shards {
		s.Restore()
	}

	from, to := m.from.Client(), m.to.Client()
	slot := from.ClusterKeySlot(ctx, "a").Val()
	if err := errors.Join(
		to.Do(ctx, "cluster", "setslot", slot, "importing", from.ClusterMyID(ctx).Val()).Err(),
		from.Do(ctx, "cluster", "setslot", slot, "migrating", to.ClusterMyID(ctx).Val()).Err(),
	); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestScriptsFollowASlotThatMovesAndRunOnce(t *testing.T) {
	m := beginMove(t, 5*time.Second)
	count, echo := NewScript("return redis.call('INCR', KEYS[1])").Call("a"), echoScript.Batched("").Call("a", "one")
	m.pipe.Send(count, echo)
	if n, err := count.Result(); n != int64(1) || err != nil {
		t.Errorf("the script gave %v and %v", n, err)
	}
	if reply, err := echo.Reply(2); reply.Text(0) != "one" || err != nil {
		t.Errorf("the batch script gave %v and %v", reply, err)
	}
	if keys := m.to.Client().DBSize(t.Context()).Val(); keys != 1 {
		t.Errorf("the target has %d keys", keys)
	}
}

func TestSilentTargetOfAMoveCostsTheSourceNothing(t *testing.T) {
	m := beginMove(t, 2*time.Second)
	m.to.Freeze()
	defer m.to.Thaw()
	script := NewScript("return 1")
	moving, staying := script.Call("a"), script.Call("d") // two slots of the source
	m.pipe.Send(moving, staying)
	if !isTimeout(moving.Err()) || staying.Err() != nil || m.pipe.Trips() != 0 {
		t.Errorf("got %v for the key that moves and %v for the other, after %d trips", moving.Err(), staying.Err(), m.pipe.Trips())
	}

	m.pipe.Shard("b").Trip(ErrDown)
	if err := m.pipe.Do(script.Call("a")).Err(); !errors.Is(err, ErrDown) {
		t.Errorf("got %v from a target that is known to be down", err)
	}
}
