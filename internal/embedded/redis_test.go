package embedded_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/embedded"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLeveeFindsARunIDAndKeysExpire(t *testing.T) {
	url, stop, err := embedded.StartRedis()
	must(t, err)
	defer stop()
	options, err := redis.ParseURL(url)
	must(t, err)
	client := redis.NewClient(options)
	defer client.Close()
	store, err := levee.NewStore(client, levee.StoreConfig{Timeout: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer store.Close()
	c, err := levee.New(levee.Config[int, int]{Name: "c", Store: store, TTL: 100 * time.Millisecond,
		Load: func(_ context.Context, key int) (int, error) { return key, nil }})
	must(t, err)
	defer c.Close()
	must(t, c.WaitSynced(t.Context()))

	if since := client.Get(t.Context(), "levee:since:{0}").Val(); len(strings.Fields(since)) != 3 {
		t.Errorf("the heartbeat found no run_id: %q", since)
	}
	must(t, client.Set(t.Context(), "brief", 1, 50*time.Millisecond).Err())
	for limit := time.Now().Add(time.Minute); client.Exists(t.Context(), "brief").Val() == 1; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatal("the key did not expire")
		}
	}
}
