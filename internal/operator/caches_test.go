package operator

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
	"github.com/levee/levee/internal/wire"
)

// documentedUser gives each server the ACL that operators are told to, and returns a URL with it.
func documentedUser(t *testing.T, scheme string, servers ...*testserver.RedisServer) string {
	doc, err := os.ReadFile("../../docs/operations.md")
	must(t, err)
	var command []any
	for word := range strings.FieldsSeq(strings.ReplaceAll(string(regexp.MustCompile(`ACL SETUSER .*`).Find(doc)), "levee:", "shop:")) {
		command = append(command, word)
	}
	for _, server := range servers {
		must(t, server.Client().Do(t.Context(), command...).Err())
	}
	return scheme + "levee:password@" + servers[0].Addr()
}

func lists(t *testing.T, at Target, want ...string) *Caches {
	t.Helper()
	caches, err := ListCaches(t.Context(), at)
	must(t, err)
	if !slices.Equal(caches.Names, want) {
		t.Errorf("under %q: got %q, want %q", at.Prefix, caches.Names, want)
	}
	return caches
}

func TestListHasTheRealNamesUnderOnePrefix(t *testing.T) {
	t.Parallel()
	at := target(testserver.Redis(t).URL())
	_, err := ListCaches(t.Context(), at)
	fails(t, err, `no cache is known to this Redis under the prefix "shop"`)

	for _, at.Cache = range []string{"z", "a b:{c}+%", "\x1b[2J\xff"} {
		leaveTagged(t, at, "tag")
	}
	for _, prefix := range []string{"s*", "sho?", "[s]hop", `sho\p`, "shop:generation"} {
		other := at
		other.Prefix, other.Cache = prefix, wire.TagsName // a real cache may have this name
		leaveTagged(t, other, "tag")
		lists(t, other, wire.TagsName)
	}
	var text strings.Builder
	must(t, lists(t, at, "\x1b[2J\xff", "a b:{c}+%", "z").WriteText(&text))
	if want := `"\x1b[2J\xff"` + "\na b:{c}+%\nz\n"; text.String() != want {
		t.Errorf("got %q, want %q", &text, want)
	}
}

func TestListIsWholeOrAnError(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	at, admin, ctx := target(documentedUser(t, "redis://", server)), server.Client(), t.Context()
	var names []string
	var pairs []any
	for i := range 3 * keysPerScan {
		at.Cache = fmt.Sprintf("%05d", i)
		names, pairs = append(names, at.Cache), append(pairs, at.names().Generation(), "1 1 0")
	}
	must(t, admin.MSet(ctx, pairs...).Err())
	lists(t, at, names...)
	fails(t, at.searchCaches(ctx, admin, 0, func(string) bool { return true }), "takes longer than")

	must(t, admin.ConfigResetStat(ctx).Err())
	must(t, at.requireAnyCache(ctx, admin))
	if stats := admin.Info(ctx, "commandstats").Val(); !strings.Contains(stats, "cmdstat_scan:calls=1,") {
		t.Error("the search went on after the first cache:", stats)
	}

	must(t, admin.Do(ctx, "acl", "setuser", "levee", "-scan").Err())
	_, err := ListCaches(ctx, at)
	fails(t, err, "add +scan")

	server.Freeze()
	defer server.Thaw()
	at.Patience = 50 * time.Millisecond
	_, err = ListCaches(ctx, at)
	fails(t, err, "cannot be listed: reading from Redis")
}

func TestListAndTagsOnACluster(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)
	at, ctx := target(documentedUser(t, "redis+cluster://", g.Nodes()...)), t.Context()
	var names []string
	for owners := map[*testserver.RedisServer]bool{}; len(owners) < len(g.Nodes()); {
		at.Cache = fmt.Sprintf("cache %02d", len(names))
		names, owners[g.Owner(at.names().Generation())] = append(names, at.Cache), true
		leaveTagged(t, at, "a")
	}
	lists(t, at, names...)
	must(t, InvalidateTags(ctx, at, []string{"a"}))
	if v := inspect(t, at, "k").Versions[0]; v.State != "outdated" || !v.Tags[0].Invalidated {
		t.Errorf("%s, %+v", v.State, v.tagging)
	}

	for _, node := range g.Nodes() {
		_, err := ListCaches(ctx, target(node.URL()))
		fails(t, err, "redis+cluster://")
	}
	lost := g.Nodes()[1]
	lost.Kill()
	_, err := ListCaches(ctx, at)
	fails(t, err, "on the master "+lost.Addr())
}
