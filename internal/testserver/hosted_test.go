package testserver_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/testserver"
)

func TestHostedHidesACluster(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testserver.Cluster(t)
	client := redis.NewClient(&redis.Options{Addr: testserver.Hosted(t, testserver.Limits{}, cluster.Addrs()...).Addr(), MaxRetries: -1})
	defer client.Close()
	sub := client.Subscribe(ctx, "news")
	defer sub.Close()
	if _, err := sub.Receive(ctx); err != nil {
		t.Fatal(err)
	}

	const keys = 300
	pipeline := client.Pipeline()
	for i := range keys {
		pipeline.Eval(ctx, "redis.call('HSET', KEYS[1], 'n', ARGV[1]) return redis.call('PUBLISH', 'news', '')", []string{fmt.Sprint(i)}, i)
		pipeline.HGetAll(ctx, fmt.Sprint(i))
	}
	replies, err := pipeline.Exec(ctx)
	if err != nil {
		t.Fatal(err)
	}
	for i := range keys {
		key := fmt.Sprint(i)
		if got := replies[2*i+1].(*redis.MapStringStringCmd).Val()["n"]; got != key {
			t.Fatalf("key %s has %q", key, got)
		}
		if _, err := sub.ReceiveMessage(ctx); err != nil {
			t.Fatal(err)
		}
	}

	cluster.Owner("a").Kill()
	if err := client.Exists(ctx, "a").Err(); !redis.HasErrorPrefix(err, "the shard is unavailable") {
		t.Errorf("a key of a dead shard: %v", err)
	}
	if err := client.Exists(ctx, "b").Err(); err != nil {
		t.Errorf("a key of a living shard: %v", err)
	}
}

func TestHostedLimitsScripts(t *testing.T) {
	t.Parallel()
	limits := testserver.Limits{NotInScripts: []string{"time"}, LiteralKeys: true}
	client := redis.NewClient(&redis.Options{Addr: testserver.Hosted(t, limits, testserver.Redis(t).Addr()).Addr()})
	defer client.Close()
	for source, want := range map[string]string{
		"return redis.call('EXISTS', KEYS[1])":                 "0 <nil>",
		"return redis.call('TIME')":                            "not allowed from script",
		"return {redis.pcall('TIME').err}":                     "not allowed from script] <nil>",
		"local key = KEYS[1] return redis.call('EXISTS', key)": "KEYS array",
	} {
		for range 2 { // by its source, and then by its hash
			if got := fmt.Sprintln(redis.NewScript(source).Run(t.Context(), client, []string{"k"}).Result()); !strings.Contains(got, want) {
				t.Errorf("%s: %s", source, got)
			}
		}
	}
}
