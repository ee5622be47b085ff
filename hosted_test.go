package levee_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/slot"
	"github.com/levee/levee/internal/testserver"
)

// A tenant is a process on a Redis that it may not be able to use.
type tenant struct {
	*cache
	store *levee.Store
	log   *logbook
}

func newTenant(t *testing.T, url string, d *database, changes ...func(*config)) tenant {
	t.Helper()
	log, cfg := new(logbook), patient
	cfg.Logger = log.logger()
	store := newStore(t, url, cfg)
	return tenant{newCache(t, d, store, append(changes, func(c *config) { c.Logger = log.logger() })...), store, log}
}

// isRefused waits with no deadline, as only a refusal ends such a wait.
func (p tenant) isRefused(t *testing.T, cause, remedy string) {
	t.Helper()
	err := p.WaitSynced(t.Context())
	wantText(t, err, cause)
	wantText(t, err, remedy)
	reads(t, p.cache, "k", "of k")
	equal(t, "errors logged", p.log.count("level=ERROR"), 1)
	equal(t, "times that the log names the cause", p.log.count(cause), 1)
}

func (p tenant) recovers(t *testing.T) {
	t.Helper()
	eventually(t, "it is synced", func() bool { return p.WaitSynced(t.Context()) == nil })
}

// setRights applies ACL rules to the user u, and returns its URL.
func setRights(t *testing.T, r *testserver.RedisServer, rules string) string {
	t.Helper()
	must(t, r.Client().ACLSetUser(bg, "u", strings.Fields("on >s3cr3t "+rules)...).Err())
	return "redis://u:s3cr3t@" + r.Addr()
}

const everyRight = "~* &* +@all "

func TestMissingRightIsNamedAndHealsWithoutARestart(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"time", "hset", "hmget", "pexpireat", "publish", "eval", "evalsha", "subscribe", "del"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			r := testserver.Redis(t)
			p := newTenant(t, setRights(t, r, everyRight+"-"+command), fullDatabase())
			p.isRefused(t, "may not run "+strings.ToUpper(command), "add +"+command)
			equal(t, "keys of a trial", len(r.Client().Keys(bg, "*trial*").Val()), 0)

			setRights(t, r, "+"+command)
			p.recovers(t)
			reads(t, p.cache, "later", "of later")
			equal(t, "records", r.Client().Exists(bg, recordKey("later")).Val(), 1)
			equal(t, "errors logged in all", p.log.count("level=ERROR"), 1)
			equal(t, "passwords shown", p.log.count("s3cr3t"), 0)
		})
	}
}

func TestRightThatOnlyAFeatureNeedsIsOneWarning(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	p := newTenant(t, setRights(t, r, everyRight+"-@sortedset -pubsub"), fullDatabase())
	synced(t, p.cache)
	must(t, r.Client().ACLSetUser(bg, "u", "off").Err())
	must(t, r.Client().ClientKillByFilter(bg, "user", "u").Err())
	eventually(t, "the shard is down", func() bool { return p.store.Stats().ShardsDown == 1 })
	setRights(t, r, "")
	p.recovers(t)
	equal(t, "warnings", p.log.count("only some features need"), 2)
	for _, feature := range []string{"FleetMaxLoads", "tags"} {
		equal(t, "those that name "+feature, p.log.count(feature), 1)
	}
}

func TestRightThatIsTakenAwayIsNotSilent(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"time", "publish", "hmget", "hset", "pexpireat", "evalsha"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			r := testserver.Redis(t)
			p := newTenant(t, setRights(t, r, everyRight), fullDatabase())
			synced(t, p.cache)
			setRights(t, r, "-"+command)
			reads(t, p.cache, "k", "of k")
			eventually(t, "the log and the stats show it", func() bool {
				return p.log.count("this user may not run") > 0 && (p.Stats().RedisOtherErrors > 0 || p.store.Stats().ShardsDown == 1)
			})
			equal(t, "errors taken for a full server", p.Stats().RedisFullErrors, 0)
		})
	}
}

func TestFullRedisIsLoggedAndCountedButNotRefused(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	p := newTenant(t, r.URL(), fullDatabase())
	synced(t, p.cache)
	must(t, r.Client().ConfigSet(bg, "maxmemory", "1").Err())
	for _, key := range numbered("k", 20) {
		reads(t, p.cache, key, "of "+key)
	}
	equal(t, "errors of a full server", p.Stats().RedisFullErrors, 20)
	wantErr(t, p.Set(bg, "k", "v"), levee.ErrDeferred)
	equal(t, "with that of a Set", p.Stats().RedisFullErrors, 21)
	equal(t, "other errors", p.Stats().RedisOtherErrors, 0)
	equal(t, "log lines", p.log.count("level="), 1)
	equal(t, "those that say why", p.log.count("redis is full"), 1)

	late := newTenant(t, r.URL(), fullDatabase())
	eventually(t, "a new process uses it", func() bool { return late.store.Stats().ShardsDown == 0 })
	equal(t, "refusals", late.log.count("level=ERROR"), 0)
}

func TestServiceThatCannotWorkSaysWhy(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	for cause, service := range map[string]struct {
		testserver.Limits
		remedy string
	}{
		"may not call TIME":       {testserver.Limits{NotInScripts: []string{"time", "pexpiretime"}}, "serverless"},
		"may not call PUBLISH":    {testserver.Limits{NotInScripts: []string{"publish"}}, "script_check_enable"},
		"literal KEYS[n]":         {testserver.Limits{LiteralKeys: true}, "script_check_enable"},
		"does not have SUBSCRIBE": {testserver.Limits{Unknown: []string{"subscribe"}}, "Redis itself"},
		"does not have TIME":      {testserver.Limits{Unknown: []string{"time"}}, "Redis itself"},
		"hangs up on SUBSCRIBE":   {testserver.Limits{HangsUpOn: []string{"subscribe"}}, "Redis itself"},
		"hangs up on HELLO":       {testserver.Limits{HangsUpOn: []string{"hello", "subscribe"}}, "Redis itself"},
	} {
		t.Run(cause, func(t *testing.T) {
			newTenant(t, testserver.Hosted(t, service.Limits, r.Addr()).URL(), fullDatabase()).isRefused(t, cause, service.remedy)
		})
	}
	newTenant(t, "redis+cluster://"+r.Addr(), fullDatabase()).isRefused(t, "cluster support disabled", "")
	newTenant(t, "redis+sentinel://"+r.Addr()+"/master", fullDatabase()).isRefused(t, "not a sentinel", "redis://")
	newTenant(t, r.URL()+"/99", fullDatabase()).isRefused(t, "does not have the database", "database 0")

	mute := newTenant(t, testserver.Redis(t, "--rename-command", "publish", "").URL(), fullDatabase())
	mute.isRefused(t, "does not have PUBLISH", "rename-command")
	equal(t, "blame on the user", mute.log.count("NOPERM")+mute.log.count("this user"), 0)

	// This server quotes the arguments of the command that it does not know.
	noAuth := testserver.Redis(t, "--rename-command", "hello", "", "--rename-command", "auth", "")
	p := newTenant(t, "redis://u:s3cr3t@"+noAuth.Addr(), fullDatabase())
	p.isRefused(t, "does not have AUTH", "")
	equal(t, "passwords shown", p.log.count("s3cr3t"), 0)
}

func TestOutageIsNoRefusal(t *testing.T) {
	t.Parallel()
	cut := testserver.Proxy(t, testserver.Redis(t).Addr())
	cut.Cut()
	dead, crowded := testserver.Redis(t), testserver.Redis(t, "--maxclients", "1")
	dead.Kill()
	must(t, crowded.Client().Ping(bg).Err())
	for name, url := range map[string]string{
		"a proxy that hangs up on everything": cut.URL(),
		"a proxy whose shard is dead":         testserver.Hosted(t, testserver.Limits{}, dead.Addr()).URL(),
		"too many clients":                    crowded.URL(),
		"a replica":                           testserver.Redis(t, "--replicaof", "127.0.0.1", strings.TrimPrefix(cut.Addr(), "127.0.0.1:")).URL(),
	} {
		p := newTenant(t, url, fullDatabase())
		eventually(t, name+" is logged", func() bool { return p.log.count("level=") > 0 })
		equal(t, "outages logged for "+name, p.log.count("redis is unavailable"), 1)
		equal(t, "refusals logged for "+name, p.log.count("level=ERROR"), 0)
	}
}

func TestClusterAsItIsReached(t *testing.T) {
	t.Parallel()
	g := testserver.Cluster(t)

	t.Run("with a plain URL", func(t *testing.T) {
		for _, node := range g.Nodes() {
			newTenant(t, node.URL(), fullDatabase()).isRefused(t, "one node of a Redis Cluster", "redis+cluster://")
		}
	})

	t.Run("behind one address", func(t *testing.T) {
		d, url := fullDatabase(), testserver.Hosted(t, testserver.Limits{}, g.Addrs()...).URL()
		a, b := instance(t, url, d), instance(t, url, d)
		for _, key := range numbered("hidden", 10) {
			reads(t, a, key, "of "+key)
			equal(t, "where the other finds it", reads(t, b, key, "of "+key).Source, levee.FromRedis)
			d.put(key, "v2")
			must(t, a.Invalidate(bg, key))
			comesToRead(t, b, key, "v2")
		}
	})

	t.Run("with the documented ACL", func(t *testing.T) {
		doc, err := os.ReadFile("docs/operations.md")
		must(t, err)
		rules := strings.Fields(string(regexp.MustCompile(`ACL SETUSER levee (.*)`).FindSubmatch(doc)[1]))
		for _, node := range g.Nodes() {
			must(t, node.Client().ACLSetUser(bg, "levee", rules...).Err())
		}
		d, url := newDatabase("k", "v1"), "redis+cluster://levee:password@"+g.Addrs()[0]
		p := newTenant(t, url, d, func(c *config) { c.Name, c.Filter = "acl", &levee.Filter[string]{Keys: d.keys} })
		synced(t, p.cache)
		eventually(t, "the filter is in use", func() bool { return p.Stats().Filter.InUse })
		reads(t, p.cache, "k", "v1")
		must(t, errors.Join(p.Set(bg, "k", "v2"), p.Invalidate(bg, "k"), p.InvalidateAll(bg), p.WarmHot(bg)))
		sharesBecome(t, "[3]", join(t, url, 3))
		for _, node := range g.Nodes() {
			for _, denial := range node.Client().ACLLog(bg, 10).Val() {
				if denial.Object != "client" { // go-redis offers its name, which Redis 6.2 takes only from an admin
					t.Errorf("%s denied %s", node.Addr(), denial.Object)
				}
			}
		}
		equal(t, "warnings and errors", p.log.count("level=WARN")+p.log.count("level=ERROR"), 0)
	})

	t.Run("with a right that one node lacks", func(t *testing.T) {
		for _, node := range g.Nodes() {
			setRights(t, node, everyRight)
		}
		last := g.Nodes()[2]
		setRights(t, last, "-hset")
		p := newTenant(t, "redis+cluster://u:s3cr3t@"+g.Addrs()[0], fullDatabase())
		p.isRefused(t, "may not run HSET", last.Addr())
		equal(t, "shards down", p.store.Stats().ShardsDown, 1)
	})

	t.Run("while a record's slot migrates", func(t *testing.T) {
		p := newTenant(t, "redis+cluster://"+g.Addrs()[0], fullDatabase())
		synced(t, p.cache)
		from, to := g.Owner(recordKey("moving")), g.Nodes()[0]
		if from == to {
			to = g.Nodes()[1]
		}
		setSlot := func(node *redis.Client, state string, peer *redis.Client) {
			must(t, node.Do(bg, "cluster", "setslot", fmt.Sprint(slot.Of(recordKey("moving"))), state, peer.Do(bg, "cluster", "myid").Val()).Err())
		}
		setSlot(to.Client(), "importing", from.Client())
		setSlot(from.Client(), "migrating", to.Client())
		reads(t, p.cache, "moving", "of moving")
		equal(t, "errors counted", p.Stats().RedisOtherErrors, 0)
	})
}

func TestServiceWhoseScriptsMayNotCallTimeWorks(t *testing.T) {
	t.Parallel()
	d, g := newDatabase("k", "v1", "forever", "v1"), testserver.Cluster(t)
	url := testserver.Hosted(t, testserver.Limits{NotInScripts: []string{"time"}}, g.Addrs()...).URL()
	lasting := func(c *config) {
		c.TTLFunc = func(key, _ string) time.Duration {
			return map[bool]time.Duration{true: levee.Forever, false: time.Hour}[key == "forever"]
		}
	}
	a, b := linked(t, url, d, filtered(d), lasting), linked(t, url, d, filtered(d), lasting)
	began := time.Now()
	for _, key := range []string{"k", "forever"} {
		reads(t, a.cache, key, "v1")
		if result := reads(t, b.cache, key, "v1"); result.Source != levee.FromRedis || result.Age > time.Since(began)+time.Second {
			t.Errorf("the other process reads %+v", result)
		}
	}
	d.put("k", "v2")
	must(t, a.Invalidate(bg, "k"))
	comesToRead(t, b.cache, "k", "v2")
	must(t, a.Set(bg, "forever", "set"))
	comesToRead(t, b.cache, "forever", "set")
	equal(t, "expiry of a value that is kept forever", g.Owner(recordKey("forever")).Client().TTL(bg, recordKey("forever")).Val(), -1)
	sharesBecome(t, "[2 2]", join(t, url, 4), join(t, url, 4))
	equal(t, "log lines", a.log.count("level="), 0)
}
