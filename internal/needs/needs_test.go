package needs

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/embedded"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/redisurl"
	"github.com/levee/levee/internal/slot"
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

// try makes a trial of the shard that owns the hash tag 0.
func try(t *testing.T, url string) Findings {
	t.Helper()
	client, err := redisurl.Client(url)
	must(t, err)
	defer client.Close()
	p, err := pipe.New(client, 10*time.Second)
	must(t, err)
	defer p.Close()
	_, err = awaitShards(t.Context(), p)
	must(t, err)
	s := Subject{Pipe: p, Names: wire.NewNames("levee", 0), Prefix: "levee"}
	return s.Begin(p.Shard(s.key(0)), 0).Wait(t.Context())
}

func passes(t *testing.T, url string) {
	t.Helper()
	if f := try(t, url); len(f.Problems)+len(f.Warnings) > 0 || f.Silence != nil || f.Trouble != nil {
		t.Fatalf("%+v", f)
	}
}

func TestEveryCommandInAScriptIsTried(t *testing.T) {
	internal, calls, found := os.DirFS(".."), regexp.MustCompile(`redis\.p?call\('(\w+)'`), 0
	must(t, fs.WalkDir(internal, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".lua") {
			return err
		}
		source, err := fs.ReadFile(internal, path)
		for _, call := range calls.FindAllStringSubmatch(string(source), -1) {
			found++
			if !slices.ContainsFunc(slices.Concat(storeSteps, checkSteps, slices.Collect(maps.Values(substitutes))), func(s step) bool { return s.command == call[1] }) {
				t.Errorf("%s calls %s, which no step tries", path, call[1])
			}
		}
		return err
	}))
	if found == 0 {
		t.Error("no script was found")
	}
}

func TestEachMissingCommandIsTheOnlyOneNamed(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	for _, s := range storeSteps {
		must(t, r.Client().ACLSetUser(t.Context(), "u", "on", ">p", "~*", "&*", "+@all", "-"+s.command).Err())
		f := try(t, "redis://u:p@"+r.Addr())
		all := slices.Concat(f.Problems, f.Warnings)
		if len(all) != 1 || (len(f.Problems) == 1) != (s.use == always) || all[0].Remedy != "add +"+strings.ToLower(s.command)+" to the user's ACL" {
			t.Errorf("without %s: %+v", s.command, f)
		}
		if keys := r.Client().Keys(t.Context(), "*").Val(); len(keys) > 0 {
			t.Fatalf("without %s, it leaves %v", s.command, keys)
		}
	}
}

func TestTrialPassesWhereLeveeWorks(t *testing.T) {
	t.Parallel()
	url, stop, err := embedded.StartRedis()
	must(t, err)
	defer stop()
	passes(t, url)
	passes(t, testserver.Redis(t, "--maxmemory", "1").URL())

	r := testserver.Redis(t)
	must(t, r.Client().ACLSetUser(t.Context(), "u", "on", ">p", "resetchannels", "~levee:mark:*", "&levee:echo:*", "+@all", "-info").Err())
	passes(t, "redis://u:p@"+r.Addr())
}

func TestTrialIsHeardByNobodyAndSendsNothingTwice(t *testing.T) {
	t.Parallel()
	ctx, r := t.Context(), testserver.Redis(t)
	sub := r.Client().PSubscribe(ctx, "levee:events*")
	defer sub.Close()
	_, err := sub.Receive(ctx)
	must(t, err)
	passes(t, r.URL())
	must(t, r.Client().Publish(ctx, "levee:events:0", "last").Err())
	if m, err := sub.ReceiveMessage(ctx); err != nil || m.Payload != "last" {
		t.Errorf("heard %v, %v", m, err)
	}
	if errs := r.Client().Info(ctx, "errorstats").Val(); strings.Contains(errs, "NOSCRIPT") {
		t.Error(errs)
	}
}

func TestTrialWhileItsSlotMigrates(t *testing.T) {
	t.Parallel()
	ctx, g, key := t.Context(), testserver.Cluster(t), "{0}"
	from, to := g.Owner(key).Client(), g.Nodes()[0].Client()
	must(t, to.Do(ctx, "cluster", "setslot", slot.Of(key), "importing", from.Do(ctx, "cluster", "myid").Val()).Err())
	must(t, from.Do(ctx, "cluster", "setslot", slot.Of(key), "migrating", to.Do(ctx, "cluster", "myid").Val()).Err())
	passes(t, "redis+cluster://"+g.Addrs()[0])

	for _, node := range g.Nodes() {
		must(t, node.Client().ACLSetUser(ctx, "u", "on", ">p", "~*", "&*", "+@all", "-hset").Err())
	}
	if f := try(t, "redis+cluster://u:p@"+g.Addrs()[0]); !strings.Contains(fmt.Sprint(f.Problems), "HSET") {
		t.Errorf("%+v", f)
	}
}
