package levee_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

// share checks that two instances share values and writes.
func share(t *testing.T, d *database, a, b *cache, key string) {
	t.Helper()
	d.put(key, "v1")
	reads(t, a, key, "v1")
	equal(t, "source", reads(t, b, key, "v1").Source, levee.FromRedis)
	d.put(key, "v2")
	must(t, a.Invalidate(bg, key))
	comesToRead(t, b, key, "v2")
}

func onClient(t *testing.T, d *database, client redis.UniversalClient) *cache {
	t.Helper()
	t.Cleanup(func() { must(t, client.Close()) })
	store, err := levee.NewStore(client, patient)
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return synced(t, newCache(t, d, store))
}

func TestSentinelFailoverLosesNoWrite(t *testing.T) {
	for _, crash := range []bool{true, false} {
		t.Run(fmt.Sprint("crash ", crash), func(t *testing.T) {
			d, g := newDatabase(), testserver.Sentinel(t)
			a := linked(t, "redis+sentinel://"+strings.Join(g.Addrs(), ",")+"/"+g.Name(), d)
			b := onClient(t, d, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: g.Name(), SentinelAddrs: g.Addrs()}))
			share(t, d, a.cache, b, "before")

			// Each key is written once, so that no later write makes up for a lost one.
			keys := numbered("k", 1000)
			for _, key := range keys {
				d.put(key, "v1")
			}
			_, err := b.GetMany(bg, keys)
			must(t, err)
			stop, written := make(chan struct{}), make(chan int)
			go func() {
				n := 0
				// While the old master lives, one write can go to it and the read after it to
				// the new one. Promise 4 allows the old value then, until the write is sent again.
				mayStraddle := !crash
				for tick := time.Tick(10 * time.Millisecond); n < len(keys); n++ {
					select {
					case <-stop:
						written <- n
						return
					case <-tick:
					}
					d.put(keys[n], "v2")
					_ = a.Invalidate(bg, keys[n]) // some are deferred
					if value, err := a.Get(bg, keys[n]); value == "v1" && mayStraddle {
						mayStraddle = false
					} else if value != "v2" {
						t.Errorf("its own write reads as %q, %v", value, err)
					}
				}
				written <- n
			}()

			old := g.Master()
			if crash {
				old.Kill()
				eventually(t, "there is a new master", func() bool { return g.Master() != old })
			} else {
				g.Failover()
			}
			eventually(t, "the link is back", func() bool { return a.store.Stats().Relinks > 0 })
			close(stop)
			n := <-written
			a.relinks(t, 1)
			for _, key := range keys[:n] {
				comesToRead(t, a.cache, key, "v2")
				comesToRead(t, b, key, "v2")
			}
			share(t, d, a.cache, synced(t, b), "after")
			equal(t, "records on the new master", g.Master().Client().Exists(bg, recordKey("after")).Val(), 1)
		})
	}
}

func TestClusterTakesEveryCallAcrossSlots(t *testing.T) {
	d, g := fullDatabase(), testserver.Cluster(t)
	a := instance(t, "redis+cluster://"+strings.Join(g.Addrs(), ","), d, batched(d))
	b := onClient(t, d, redis.NewClusterClient(&redis.ClusterOptions{Addrs: g.Addrs()}))
	keys := append(numbered("k", 196), "{a}", "x{a}y", "{}", "}{")
	for _, c := range []*cache{a, b} {
		values, err := c.GetMany(bg, keys)
		must(t, err)
		equal(t, "values", len(values), 200)
	}
	equal(t, "loads and hits", [2]uint64{uint64(d.callCount()), b.Stats().RedisHits}, [2]uint64{1, 200})

	for round, write := range []func() error{func() error { return a.Invalidate(bg, keys...) }, func() error { return a.InvalidateAll(bg) }} {
		for _, key := range keys {
			d.put(key, fmt.Sprint(round))
		}
		must(t, write())
		for _, key := range keys {
			comesToRead(t, b, key, fmt.Sprint(round))
		}
	}
	for _, warm := range []func(context.Context, ...string) error{a.Warm, a.Pin} {
		must(t, a.Invalidate(bg, keys...))
		must(t, warm(bg, keys...))
		equal(t, "a record that was warmed", g.Owner(recordKey("}{")).Client().Exists(bg, recordKey("}{")).Val(), 1)
	}
	must(t, b.WarmHot(bg))
	for _, node := range g.Nodes() {
		if info := node.Client().Info(bg, "errorstats").Val(); strings.Contains(info, "CROSSSLOT") {
			t.Error(info)
		}
	}
}

func TestLostShardOfAClusterCostsTheOthersNothing(t *testing.T) {
	d, g := fullDatabase(), testserver.Cluster(t)
	url := "redis+cluster://" + strings.Join(g.Addrs(), ",")
	a, b := linked(t, url, d), linked(t, url, d)
	dead := g.Owner("levee:generation:c") // the worst one to lose
	var lost, safe []string
	for _, key := range numbered("k", 60) {
		if g.Owner(recordKey(key)) == dead {
			lost = append(lost, key)
		} else {
			safe = append(safe, key)
		}
	}
	reads(t, b.cache, lost[0], "of "+lost[0])

	dead.Kill()
	for _, p := range []process{a, b} {
		eventually(t, "one shard is down and the rest are linked", func() bool { s := p.store.Stats(); return s.ShardsDown == 1 && s.Linked })
	}
	reads(t, a.cache, lost[1], "of "+lost[1])
	d.put(lost[0], "v2")
	wantErr(t, a.Invalidate(bg, lost[0]), levee.ErrDeferred)
	share(t, d, a.cache, b.cache, safe[0])

	g.Replace(dead)
	a.relinks(t, 1)
	comesToRead(t, b.cache, lost[0], "v2")
	share(t, d, a.cache, synced(t, b.cache), lost[2])
}

func TestLeaseIsRenewedWhileItsBatchWaitsForASilentClusterShard(t *testing.T) {
	d, g, o := fullDatabase(), testserver.Cluster(t), newOrigin(t, levee.OriginConfig{MaxLoads: 1, MaxWait: levee.Off})
	c := instance(t, "redis+cluster://"+strings.Join(g.Addrs(), ","), d, batched(d), func(c *config) { c.Origin = o })
	keys := numbered("k", 20)
	healthy := g.Owner(recordKey(keys[0]))
	silent := g.Owner(recordKey(keys[slices.IndexFunc(keys, func(key string) bool { return g.Owner(recordKey(key)) != healthy })]))

	// The batch reads its records, and then queues behind this load.
	held := d.hold()
	first := start(bg, c, "first")
	load := <-held
	done := make(chan error, 1)
	go func() {
		_, err := c.GetMany(bg, keys)
		done <- err
	}()
	eventually(t, "the batch is queued", func() bool { return o.Stats().Queued == 1 })
	d.onLoad(nil)
	silent.Freeze()
	load.finish()

	lease := func() string { return healthy.Client().HGet(bg, recordKey(keys[0]), "lease").Val() }
	var granted string
	eventually(t, "the lease is taken", func() bool { granted = lease(); return granted != "" })
	eventually(t, "the lease changes", func() bool { return lease() != granted })
	renewed, loads := lease(), d.callCount()
	silent.Thaw()
	equal(t, "the lease is still there", renewed != "", true)
	equal(t, "loads while the shard was silent", loads, 1)
	gets(t, first, "of first")
	must(t, <-done)
}

func TestTLS(t *testing.T) {
	d := newDatabase()
	r, trust := testserver.RedisTLS(t)
	share(t, d, instance(t, "rediss://"+r.Addr()+"?skip_verify=true", d), onClient(t, d, redis.NewClient(&redis.Options{Addr: r.Addr(), TLSConfig: trust})), "k")

	wary := newProcess(t, "rediss://"+r.Addr(), d)
	eventually(t, "the failure is logged", func() bool { return wary.log.count("certificate") > 0 })
	wantText(t, wary.WaitSynced(within(t, 50*time.Millisecond)), "certificate")
}

// overTLS adds to a URL the parameter that trusts cert.
func overTLS(url string, cert *scratch.Certificate) string {
	return url + "?tls_ca_file=" + cert.CAFile
}

// distrusts checks that a process does not connect, and says why.
func distrusts(t *testing.T, url, cause string) {
	t.Helper()
	p := newProcess(t, url, newDatabase())
	eventually(t, "the log has "+cause, func() bool { return p.log.count(cause) > 0 })
	wantText(t, p.WaitSynced(within(t, time.Millisecond)), cause)
	must(t, p.store.Close())
}

func TestSentinelWithTLSNeedsOnlyTheURLsName(t *testing.T) {
	t.Parallel()
	d, cert := newDatabase(), testserver.Certificate(t, "localhost")
	g := testserver.SentinelTLS(t, cert)
	byAddress := overTLS("rediss+sentinel://"+g.Addrs()[0]+"/"+g.Name(), cert)
	byName := strings.Replace(byAddress, "127.0.0.1", "localhost", 1)
	share(t, d, instance(t, byName, d), instance(t, byAddress+"&tls_server_name=localhost", d), "k")
	distrusts(t, byAddress, "certificate")
}

func TestClientCertificateIsShownAndRenewed(t *testing.T) {
	t.Parallel()
	d, cert, stranger := newDatabase(), testserver.Certificate(t, "127.0.0.1"), testserver.Certificate(t, "127.0.0.1")
	r := testserver.SentinelTLS(t, cert).Master()
	must(t, r.Client().ConfigSet(bg, "tls-auth-clients", "yes").Err())
	url := overTLS(r.URL(), cert)
	join := func(to string, from ...string) {
		var text []byte
		for _, path := range from {
			part, err := os.ReadFile(path)
			must(t, err)
			text = append(text, part...)
		}
		must(t, os.WriteFile(to, text, 0o600))
	}
	both := filepath.Join(t.TempDir(), "both.pem")
	join(both, stranger.CertFile, stranger.KeyFile)

	p := newProcess(t, url+"&tls_cert_file="+both, d)
	eventually(t, "the refusal is logged", func() bool { return p.log.count("unavailable") > 0 })
	join(both, cert.CertFile, cert.KeyFile)
	share(t, d, synced(t, p.cache), instance(t, url+"&tls_cert_file="+cert.CertFile+"&tls_key_file="+cert.KeyFile, d), "k")
}

func TestBadTLSParametersAreNamed(t *testing.T) {
	cert, other := testserver.Certificate(t, "localhost"), testserver.Certificate(t, "localhost")
	missing := filepath.Join(t.TempDir(), "missing.pem")
	for _, form := range []string{"redis%s://u:hunter2@localhost:1?", "redis%s+cluster://u:hunter2@localhost:1?", "redis%s+sentinel://localhost:1/m?sentinel_password=hunter2&"} {
		refuses := func(url, cause string) {
			t.Helper()
			_, err := levee.OpenStore(url, levee.StoreConfig{})
			wantText(t, err, cause)
			equal(t, "secrets shown", strings.Count(err.Error(), "hunter2"), 0)
		}
		for _, name := range []string{"tls_ca_file", "tls_cert_file", "tls_key_file", "tls_server_name"} {
			refuses(fmt.Sprintf(form, "")+name+"=x", name+" needs TLS")
		}
		for query, cause := range map[string]string{
			"tls_ca_file=":                                                      "tls_ca_file is empty",
			"tls_ca_file=100%.pem":                                              "write % as %25",
			"tls_ca_file=a;tls_server_name=b":                                   "join parameters with &",
			"tls_ca_file=a&tls_ca_file=b":                                       "tls_ca_file is given more than once",
			"tls_ca_file=" + missing:                                            "tls_ca_file: open " + missing,
			"tls_ca_file=" + cert.KeyFile:                                       "holds no PEM certificate",
			"skip_verify=true&tls_ca_file=a":                                    "no effect with skip_verify",
			"tls_key_file=" + cert.KeyFile:                                      "tls_key_file needs tls_cert_file",
			"tls_key_file=-----BEGIN%20hunter2":                                 "not PEM text",
			"tls_cert_file=" + missing:                                          "open " + missing,
			"tls_cert_file=" + cert.CertFile:                                    "with no tls_key_file",
			"tls_cert_file=" + cert.CertFile + "&tls_key_file=" + other.KeyFile: "does not match",
		} {
			refuses(fmt.Sprintf(form, "s")+query, cause)
		}
	}
}

func TestUnixSocket(t *testing.T) {
	d, socket := newDatabase(), filepath.Join(t.TempDir(), "s")
	r := testserver.Redis(t, "--unixsocket", socket)
	share(t, d, instance(t, "unix://"+socket, d), instance(t, r.URL(), d), "k")
}

// aclRules is what docs/operations.md tells operators to grant.
const aclRules = "~levee:* &levee:* +@read +@write +@scripting +@pubsub +@connection +time -@dangerous +info"

func TestACLUser(t *testing.T) {
	const password = "s3cr3t"
	d, r := newDatabase(), testserver.Redis(t)
	user := func(name, rules string) string {
		args := []any{"acl", "setuser", name, "on", ">" + password, "resetchannels"}
		for rule := range strings.FieldsSeq(rules) {
			args = append(args, rule)
		}
		must(t, r.Client().Do(bg, args...).Err())
		return "redis://" + name + ":" + password + "@" + r.Addr()
	}
	url := user("right", aclRules)
	share(t, d, instance(t, url, d), instance(t, url, d), "k")
	sharesBecome(t, "[3]", join(t, url, 3))

	for cause, url := range map[string]string{
		"WRONGPASS": strings.Replace(url, password, password+"x", 1),
		"channel":   user("mute", "~* +@all"),
		"key":       user("keyless", "&* +@all"),
	} {
		p := newProcess(t, url, d)
		reads(t, p.cache, "k", "v2")
		err := p.WaitSynced(bg)
		wantText(t, err, cause)
		equal(t, "log lines", p.log.count("refuses this user"), 1)
		equal(t, "passwords shown", p.log.count(password)+strings.Count(err.Error(), password), 0)
	}
}
