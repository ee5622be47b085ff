package testserver_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRestartKeepsOnlyWhatWasSaved(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--requirepass", "secret")
	ctx, client := t.Context(), server.Client()
	must(t, client.Set(ctx, "saved", 1, 0).Err())
	must(t, client.Save(ctx).Err())
	must(t, client.Set(ctx, "unsaved", 1, 0).Err())
	server.Restart()
	if keys, err := client.Keys(ctx, "*").Result(); fmt.Sprint(keys) != "[saved]" {
		t.Errorf("keys after the restart: %v, %v", keys, err)
	}
}

func TestFrozenRedisAnswersAfterThaw(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	server.Freeze()
	conn := dial(t, server.Addr())
	conn.send("PING")
	conn.expectSilence(100 * time.Millisecond)
	server.Thaw()
	conn.expect("+PONG")
}

func TestTLSRedisIsTrustedByItsConfig(t *testing.T) {
	t.Parallel()
	server, config := testserver.RedisTLS(t)
	options, err := redis.ParseURL(server.URL())
	must(t, err)
	if options.TLSConfig == nil {
		t.Errorf("%s does not ask for TLS", server.URL())
	}
	options.TLSConfig = config
	client := redis.NewClient(options)
	defer client.Close()
	must(t, client.Ping(t.Context()).Err())
}

func TestFailoverPromotesTheReplica(t *testing.T) {
	t.Parallel()
	group := testserver.Sentinel(t)
	master, replica := group.Master(), group.Replica()
	group.Failover()
	if group.Master() != replica || group.Replica() != master {
		t.Error("the servers did not change roles")
	}
	must(t, replica.Client().Set(t.Context(), "k", 1, 0).Err())
}

func TestEveryKeyIsAcceptedByItsOwnerAfterAReplacement(t *testing.T) {
	t.Parallel()
	group := testserver.Cluster(t)
	dead := group.Owner("k")
	dead.Kill()
	if node := group.Replace(dead); node == dead || group.Owner("k") != node {
		t.Error("the new node does not own the dead one's key")
	}
	for i := range 50 {
		for _, format := range []string{"k%d", "a{%d}b", "{}%d", "{%d"} {
			key := fmt.Sprintf(format, i)
			must(t, group.Owner(key).Client().Set(t.Context(), key, 1, 0).Err())
		}
	}
}

func TestKilledBusLinksAreMadeAgain(t *testing.T) {
	t.Parallel()
	group := testserver.Cluster(t)
	// links returns when each of a node's four links was made.
	links := func() (made []int64) {
		for _, link := range group.Nodes()[0].Client().ClusterLinks(t.Context()).Val() {
			made = append(made, link.CreateTime)
		}
		return made
	}
	killed := time.Now().UnixMilli()
	group.KillBusLinks()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if made := links(); len(made) == 4 && slices.Min(made) >= killed {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("links were made at %v, and killed at %d", made, killed)
		}
	}
}
