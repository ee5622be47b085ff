package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestOperatorCommandsFromTheCommandLine(t *testing.T) {
	server := testserver.Redis(t)
	must(t, server.Client().Do(t.Context(), "acl", "setuser", "ops", "on", ">hunter2", "~*", "&*", "+@all").Err())
	url := "redis://ops:hunter2@" + server.Addr()
	store, err := levee.OpenStore(url, levee.StoreConfig{Timeout: 5 * time.Second})
	must(t, err)
	defer store.Close()
	type key struct {
		Shop string
		ID   int
	}
	c, err := levee.New(levee.Config[key, string]{
		Name: "orders", Store: store, TTL: time.Hour,
		Load: func(context.Context, key) (string, error) { return "", levee.ErrNotFound },
		Tags: func(key, string, bool) []string { return []string{"eu,west"} },
	})
	must(t, err)
	defer c.Close()
	must(t, c.WaitSynced(t.Context()))
	must(t, c.Set(t.Context(), key{"a:b", 7}, "paid"))

	file := filepath.Join(t.TempDir(), "levee.yaml")
	must(t, os.WriteFile(file, []byte(`
redis: {url: "${`+redisVariable+`}"}
origins: {shop: {url: "${UNSET}"}}
caches: {orders: {origin: shop, query: "SELECT ?", ttl: 1m, replica_lag: 1h}}`), 0o600))

	for _, step := range []struct {
		args, want string
		code       int
	}{
		{`inspect orders a\:b:7 --value`, "paid", 0},
		{`inspect`, "orders\n", 0},
		{`inspect --json`, `"caches": [`, 0},
		{`invalidate --tag eu --tag west --tag eu`, "Invalidated 2 tags", 0},
		{`inspect orders a\:b:7 --json`, `"state": "fresh"`, 0},
		{`invalidate --tag eu,west`, "Invalidated 1 tag ", 0},
		{`inspect orders a\:b:7`, `"eu,west" (invalidated)`, 0},
		{`invalidate orders --all`, `Invalidated every key of "orders".`, 0},
		{`inspect orders a\:b:7 --json`, `"generation_current": false`, 0},
		{`invalidate orders --replica-lag 1h -- a\:b:7 -1`, "Invalidated 2 keys", 0},
		{`inspect orders a\:b:7`, "no value for this key", 0},
		{`inspect orders -- -1`, "replica lag", 0},
		{`invalidate orders 5 --config ` + file, "Invalidated 1 key", 0},
		{`inspect --config ` + file, "orders\n", 0},
		{`invalidate --tag a --config ` + file, "Invalidated 1 tag", 0},
		{`inspect orders 5 --config ` + file, "replica lag", 0},
		{`inspect orders ` + url, "levee:record:orders:redis://...@", 0},
		{`inspect orders redis://h?password=hunter2 --json`, `"key": "redis://h?password=..."`, 0},
		{`inspect orders eu:bob@example.com`, "eu:bob@example.com", 0},
		{`--version`, "levee version", 0},
		{`inspect --help`, redisVariable, 0},

		{`invalidate odrers k`, `no cache named "odrers"`, 1},
		{`invalidate orders k --prefix other`, `prefix "other"`, 1},
		{`invalidate orders`, "keys or --all", 1},
		{`invalidate orders k --all`, "not both", 1},
		{`invalidate orders k --replica-lag -1ns`, "from 0 to 24h", 1},
		{`invalidate orders k ` + strings.Repeat("x", 1025), "key 2 has 1025 bytes", 1},
		{`invalidate orders k --redis=`, "give the Redis URL", 1},
		{`inspect orders`, "one key", 1},
		{`inspect --value`, "one key", 1},
		{`inspect --prefix other`, "no cache is known", 1},
		{`invalidate --tag a --prefix other`, "no cache is known", 1},
		{`invalidate orders --tag a`, "no cache's name or key", 1},
		{`invalidate --tag a --all`, "not both", 1},
		{`invalidate --tag a --replica-lag 1s`, "is for keys", 1},
		{`invalidate --tag=`, "a tag is empty", 1},
		{`invalidate --tag redis://ops:hunter2` + strings.Repeat("x", 256) + `@h`, "too long", 1},

		{`inspect orders k --prefix ` + url, `prefix "redis://...@`, 1},
		{`invalidate u:hunter2@tcp(h)/d k`, `no cache named "...@tcp(h)/d"`, 1},
		{`inspect orders k -redis=` + url, "unknown shorthand", 1},
		{`drill -db=` + url, "unknown shorthand", 1},
		{`inspect ` + url + ` k`, "--redis", 1},
		{`inspect orders k --redis redis://ops:hunter3@` + server.Addr(), "WRONGPASS", 1},
		{`inspect orders k --redis redis://ops:hunter/2@` + server.Addr(), "percent-encoded", 1},
		{`inspect orders k --redis redis://ops:a@` + server.Addr() + `/hunter2@` + server.Addr(), "percent-encode", 1},
		{`inspect orders k --redis redis://ops:a@` + server.Addr() + `#hunter2@` + server.Addr(), "percent-encode", 1},
	} {
		cmd := command(t, strings.Fields(step.args)...)
		cmd.Env = append(cmd.Env, redisVariable+"="+url)
		stdout, stderr, code := finish(t, cmd)
		if out := stdout + stderr; code != step.code || !strings.Contains(out, step.want) || strings.Contains(out, "hunter") ||
			(stderr == "") != (code == 0) {
			t.Errorf("levee %.80s: exit code %d\n%s", step.args, code, out)
		}
	}
}
