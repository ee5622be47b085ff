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

func TestBudgetFromTheCommandLine(t *testing.T) {
	server := testserver.Redis(t)
	must(t, server.Client().Do(t.Context(), "acl", "setuser", "viewer", "on", ">hunter2", "~*", "+hscan", "+time").Err())
	viewer := "redis://viewer:hunter2@" + server.Addr()
	store, err := levee.OpenStore(server.URL(), levee.StoreConfig{Timeout: 5 * time.Second})
	must(t, err)
	defer store.Close()
	o, err := levee.NewOrigin(levee.OriginConfig{Name: "shop", Store: store, FleetMaxLoads: 4, Strict: true, MaxWait: levee.Off})
	must(t, err)
	defer o.Close()
	must(t, o.Do(t.Context(), func(context.Context) error { return nil })) // it has joined

	file := filepath.Join(t.TempDir(), "levee.yaml")
	must(t, os.WriteFile(file, []byte(`
redis: {url: "${`+redisVariable+`}"}
origins: {shop: {url: "${UNSET}", fleet_max_loads: 4}}
caches: {orders: {origin: shop, query: "SELECT ?", ttl: 1m}}`), 0o600))

	for _, step := range []struct {
		args, want string
		code       int
	}{
		{`shop --redis ` + viewer, "PERMITS", 0},
		{`shop --set 010 --for 30m`, "10 for another", 0},
		{`shop --set 2 --for 30m`, "2 for another", 0},
		{`shop --json --config ` + file, `"budget": 2`, 0},
		{`shop --reset`, "override    none", 0},

		{``, "one origin's name", 1},
		{`shpo --set 2 --for 1m`, `no running process has an origin named "shpo"`, 1},
		{`orders --config ` + file, "choose from shop", 1},
		{`shop --set 2`, "--set needs --for", 1},
		{`shop --reset --for 1m`, "only with --set", 1},
		{`shop --set 0 --for 1m`, "use --reset", 1},
		{`shop --set 2 --for 1m --reset`, "not both", 1},
		{`shop --set 2 --for 25h`, "from 1ms to 24h", 1},
		{`shop --set 2 --for 1m --redis ` + viewer, "NOPERM", 1},
		{viewer, "--redis", 1},
	} {
		cmd := command(t, strings.Fields("budget "+step.args)...)
		cmd.Env = append(cmd.Env, redisVariable+"="+server.URL())
		stdout, stderr, code := finish(t, cmd)
		if out := stdout + stderr; code != step.code || !strings.Contains(out, step.want) || strings.Contains(out, "hunter") ||
			(stderr == "") != (code == 0) {
			t.Errorf("levee budget %.80s: exit code %d\n%s", step.args, code, out)
		}
	}
}
