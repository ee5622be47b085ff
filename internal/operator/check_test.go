package operator

import (
	"strings"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
)

// checks runs a check, which must print each of the parts and find that many problems.
func checks(t *testing.T, url string, problems int, parts ...string) string {
	t.Helper()
	var out strings.Builder
	err := Check(t.Context(), Target{URL: url, Prefix: "levee", Patience: 3 * time.Second}, &out)
	text := out.String()
	if (err != nil) != (problems > 0) || strings.Count("\n"+text, "\nproblem ") != problems || strings.Contains(text, "hunter2") {
		t.Errorf("got error %v, want %d problems in\n%s", err, problems, text)
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in\n%s", part, text)
		}
	}
	return text
}

func grant(t *testing.T, r *testserver.RedisServer, rules string) {
	t.Helper()
	must(t, r.Client().ACLSetUser(t.Context(), "u", strings.Fields("reset on >hunter2 resetchannels "+rules)...).Err())
}

func TestCheckOfOneServer(t *testing.T) {
	t.Parallel()
	ctx, r := t.Context(), testserver.Redis(t, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")
	url := "redis://u:hunter2@" + r.Addr()
	grant(t, r, "~levee:* &levee:* +@all -@dangerous +info")
	if text := checks(t, url, 0, "one server", "round trip", "allkeys-lru", "of 64.0 MiB", "can use"); strings.Contains(text, "warning") {
		t.Error(text)
	}
	checks(t, "redis://u:hunter2x@"+r.Addr(), 1, "WRONGPASS")
	checks(t, "redis+cluster://"+r.Addr(), 1, "not a Redis Cluster")

	grant(t, r, "~levee:* &levee:* +@all -info -ping -setbit")
	checks(t, url, 0, "eviction    unknown", "+info", "Filter", "+setbit")
	grant(t, r, "~levee:* &levee:* +@all -hset -time -subscribe")
	checks(t, url, 2, "+hset +time", "+subscribe")
	grant(t, r, "~shop:* &shop:* +@all")
	checks(t, url, 2, "~levee:*", "&levee:*")

	checks(t, testserver.Hosted(t, testserver.Limits{LiteralKeys: true}, r.Addr()).URL(), 1, "script_check_enable")
	checks(t, testserver.Hosted(t, testserver.Limits{NotInScripts: []string{"time", "publish"}}, r.Addr()).URL(), 1, "may not call PUBLISH")
	checks(t, testserver.Hosted(t, testserver.Limits{Unknown: []string{"subscribe"}}, r.Addr()).URL(), 1, "SUBSCRIBE")
	checks(t, testserver.Hosted(t, testserver.Limits{HangsUpOn: []string{"hello"}}, r.Addr()).URL(), 1, "twemproxy")
	// These two servers know nothing of each other.
	checks(t, testserver.Hosted(t, testserver.Limits{}, r.Addr(), testserver.Redis(t).Addr()).URL(), 1, "4 of 8 messages")

	if keys := r.Client().Keys(ctx, "*").Val(); len(keys) > 0 {
		t.Errorf("the checks have left %v", keys)
	}
	must(t, r.Client().Do(ctx, "config", "set", "maxmemory-policy", "noeviction").Err())
	must(t, r.Client().Do(ctx, "config", "set", "maxmemory", "1").Err())
	checks(t, r.URL(), 1, "redis is full", "evicts nothing")

	dead := testserver.Redis(t)
	dead.Kill()
	checks(t, dead.URL(), 1, "cannot be reached")
	must(t, r.Client().Do(ctx, "replicaof", "127.0.0.1", strings.TrimPrefix(dead.Addr(), "127.0.0.1:")).Err())
	checks(t, r.URL(), 1, "is a replica")
}

func TestCheckOfACluster(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)
	for _, node := range g.Nodes() {
		grant(t, node, "~levee:* &levee:* +@all")
	}
	url, hidden := "redis+cluster://u:hunter2@"+g.Addrs()[0], testserver.Hosted(t, testserver.Limits{}, g.Addrs()...)
	checks(t, url, 0, append(g.Addrs(), "a Cluster of 3 masters")...)
	checks(t, g.Nodes()[2].URL(), 1, "redis+cluster://")
	checks(t, hidden.URL(), 0, "3 shards behind one address")
	checks(t, testserver.Hosted(t, testserver.Limits{NotInScripts: []string{"info"}}, g.Addrs()...).URL(), 0, "several shards")

	odd := g.Nodes()[1]
	grant(t, odd, "~levee:* &levee:* +@all -hdel")
	checks(t, url, 1, "may not run HDEL\n  on        "+odd.Addr()+"\n")
	odd.Kill()
	checks(t, hidden.URL(), 1, "the shard is unavailable")
}

func TestCheckNamesTheParameterForAPrivateAuthority(t *testing.T) {
	r, _ := testserver.RedisTLS(t)
	checks(t, r.URL(), 1, "unknown authority", "tls_ca_file=PATH")
}
