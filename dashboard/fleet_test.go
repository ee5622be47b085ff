package dashboard

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/follow/outbox"
	"github.com/levee/levee/internal/status"
	"github.com/levee/levee/internal/testserver"
)

func newStore(t *testing.T, url string) *levee.Store {
	store, err := levee.OpenStore(url, levee.StoreConfig{Timeout: 5 * time.Second})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func newFleetDashboard(t *testing.T, url string) *Dashboard {
	d := NewFleet(Config{Store: newStore(t, url)})
	t.Cleanup(func() { d.Close() })
	return d
}

// A service is one process of a fleet with a budget of six.
type service struct {
	store  *levee.Store
	origin *levee.Origin
	cache  *levee.Cache[string, int]
}

func newService(t *testing.T, url string) service {
	s := service{store: newStore(t, url)}
	s.origin = newOrigin(t, levee.OriginConfig{Name: "shop", FleetMaxLoads: 6, Store: s.store, MaxWait: time.Minute, Timeout: time.Minute})
	s.cache = newCache(t, levee.Config[string, int]{Name: "price", Store: s.store, Origin: s.origin, Audit: 20})
	must(t, s.cache.WaitSynced(t.Context()))
	return s
}

func until(t *testing.T, d *Dashboard, what string, holds func(report) bool) (r report) {
	t.Helper()
	eventually(t, what, func() bool {
		time.Sleep(50 * time.Millisecond)
		r = read(t, d)
		return holds(r)
	})
	return r
}

func TestTheFleetIsShownWhole(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t)
	services := []service{newService(t, redis.URL()), newService(t, redis.URL()), newService(t, redis.URL())}
	writer := newStore(t, redis.URL())
	newFleetDashboard(t, redis.URL()) // another watcher is no process
	d := newFleetDashboard(t, redis.URL())
	until(t, d, "every process has answered", func(r report) bool { return len(r.Processes) == 4 && len(r.Caches) == 1 })

	for _, s := range services {
		heat(t, s.cache, "common")
	}
	_, _ = services[2].cache.Get(bg, "bad apple")
	var reads uint64
	for _, s := range services {
		reads += s.cache.Stats().Reads
	}
	r := until(t, d, "every read is counted once", func(r report) bool {
		var sampled uint64
		for _, s := range r.Caches[0].History {
			sampled += s.Reads.Local + s.Reads.Redis + s.Reads.Loaded + s.Reads.Failed
		}
		c := r.Caches[0]
		return sampled == reads && c.Reads.Local+c.Reads.Redis+c.Reads.Loaded+c.Reads.Failed == reads && c.Audit.Audited > 0
	})
	c := r.Caches[0]
	equal(t, "origin, hot key and failed key", [3]string{c.Origin, *c.HotKeys[0].Key, *c.LastError.Key}, [3]string{"shop", "common", "bad apple"})

	// One process wants twenty permits, and so has the whole budget but for what the others keep.
	var loads sync.WaitGroup
	holding, release := context.WithCancel(bg)
	defer loads.Wait()
	defer release()
	for range 20 {
		loads.Go(func() { _ = services[0].origin.Do(bg, func(context.Context) error { <-holding.Done(); return nil }) })
	}
	r = until(t, d, "the loads fill a sample", func(r report) bool {
		o := r.Origins[0]
		return o.Running >= 3 && o.Running+o.Queued == 20 && o.History[len(o.History)-1].Busy > float64(o.Running)-0.1
	})
	equal(t, "budget and processes", [2]int{r.Origins[0].FleetLimit, r.Origins[0].Processes}, [2]int{6, 3})
	equal(t, "one process has the demand", slices.ContainsFunc(r.Processes, func(p processReport) bool {
		return len(p.Origins) == 1 && p.Origins[0].Demand == 20 && p.Origins[0].Permits >= 3
	}), true)
	for _, s := range r.Origins[0].History {
		equal(t, fmt.Sprint("an average of ", s.Busy, " is within the budget"), s.Busy <= 6.1, true)
	}
	release()

	must(t, writer.Close())
	r = until(t, d, "a process has gone", func(r report) bool { return len(r.Processes) == 3 })
	equal(t, "lost processes", len(r.Fleet.Lost), 0)

	redis.Kill()
	r = until(t, d, "Redis is missed", func(r report) bool {
		return r.Fleet.Problem != nil && r.Now-r.Fleet.SeenAt > (goneAfter+1)*sampleMillis
	})
	equal(t, "what was last seen", len(r.Processes) == 3 && r.Caches[0].Reads.Failed == 1 && r.Store.ShardsDown == 1, true)
	redis.Restart()
	until(t, d, "the fleet is back", func(r report) bool {
		return r.Fleet.Problem == nil && len(r.Processes) == 3 && !slices.ContainsFunc(r.Processes, func(p processReport) bool { return p.SilentMs > 2000 })
	})
}

func TestAFollowerThatNobodyRunsIsShownAsBehind(t *testing.T) {
	t.Parallel()
	redis := testserver.Redis(t)
	s := newService(t, redis.URL())
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db")+"?_pragma=busy_timeout(10000)")
	must(t, err)
	defer db.Close()
	_, err = db.Exec("CREATE TABLE product (id text)")
	must(t, err)
	cfg := follow.Config{Name: "shop", Store: s.store, Source: outbox.SQLite(outbox.Config{DB: db}), Rules: []follow.Rule{follow.Keys(s.cache, "product", "id")}}
	script, err := follow.Setup(bg, cfg)
	must(t, err)
	_, err = db.Exec(script.String())
	must(t, err)
	follower, err := follow.Start(bg, cfg)
	must(t, err)
	defer follower.Close()
	must(t, follower.WaitCaughtUp(bg))

	own := newDashboard(t, Config{Store: s.store})
	own.AddFollower(follower)
	equal(t, "active here", read(t, own).Followers[0].Active, true)
	var r report
	eventually(t, "the service's own dashboard has the fleet", func() bool {
		must(t, json.Unmarshal(call(own, "GET", "/?format=json&view=fleet").Body.Bytes(), &r))
		return len(r.Processes) == 1
	})
	equal(t, "what it follows", fmt.Sprint(r.Processes[0].Follows, r.Followers[0].Behind), "[shop] false")

	must(t, follower.Close())
	until(t, newFleetDashboard(t, redis.URL()), "the follower is missed", func(r report) bool {
		return len(r.Followers) == 1 && r.Followers[0].Behind && r.Followers[0].Problem == "no process runs this follower" &&
			slices.ContainsFunc(r.Events, func(e event) bool { return e.Kind == followerBehind && e.Follower == "shop" })
	})
}

func TestAFleetOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	newService(t, cluster.URL())
	newService(t, cluster.URL())
	d := newFleetDashboard(t, cluster.URL())
	until(t, d, "both have answered", func(r report) bool { return len(r.Processes) == 2 && r.Processes[0].Answers && r.Processes[1].Answers })
}

// This is an answer of format 6; see docs/formats.md. Every release must read it as it is.
const sampleAnswer = `{"id":"P%d","program":"shop","host":"web","pid":%[1]d,"age":%d,"pending":1,` +
	`"caches":[{"name":"price","origin":"shop","counts":[%d,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,4,1],"times":[1,0,0,0,0,0,0,0,0,0,0,0,0,0],` +
	`"audits":true,"slowest":{"key":"7","took":0.5},"hot":[{"key":"7","rate":2},{"key":"only %[1]d","rate":3}]}],` +
	`"origins":[{"name":"shop","counts":[1,1,0,0,0,0,0,0,%[4]d],"limit":1,"fleet_limit":1000,"processes":1000}],` +
	`"followers":[{"name":"shop","active":false,"lag_ms":900,"problem":"","rows":0,"clears":0}]}`

// roundOf has each process read 100 times a second, and run a load for a quarter of the time.
func roundOf(t testing.TB, processes, second int) status.Round {
	round := status.Round{Processes: map[string]status.Process{}}
	for i := range processes {
		var p status.Process
		if err := json.Unmarshal(fmt.Appendf(nil, sampleAnswer, i, 3600_000+1000*second, 5000+100*second, 250_000*second), &p); err != nil {
			t.Fatal(err)
		}
		round.Processes[p.ID] = p
	}
	return round
}

// offline returns a dashboard of a fleet that is given its rounds, at a time that the test sets.
func offline(t testing.TB) (d *Dashboard, take func(second int, round status.Round)) {
	store, err := levee.OpenStore(testserver.Redis(t).URL(), levee.StoreConfig{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	d = newWithViews(Config{Store: store}, ofFleet)
	t.Cleanup(d.stop)
	now := d.now() - 10_000
	began := now
	d.fleet = newFleetView(store, func() instant { return now })
	close(d.fleet.ready)
	return d, func(second int, round status.Round) {
		now = began + instant(second)*1000
		d.fleet.take(round, stored{}, nil)
	}
}

// rates returns the local hits a second of each sample.
func rates(history []cacheSample) string {
	var all []instant
	for _, s := range history {
		all = append(all, instant(s.Reads.Local)*1000/(s.To-s.From))
	}
	return fmt.Sprint(all)
}

func TestAnOutageIsDrawnAsItsAverage(t *testing.T) {
	d, take := offline(t)
	take(1, roundOf(t, 4, 1))
	take(2, roundOf(t, 4, 2))
	take(7, status.Round{}) // the dashboard is back before the processes, which come one by one
	take(8, roundOf(t, 2, 8))
	take(9, roundOf(t, 4, 9))
	take(10, roundOf(t, 4, 10))

	r := read(t, d)
	equal(t, "reads", rates(r.Caches[0].History), "[400 400 400]")
	for _, s := range r.Origins[0].History {
		equal(t, "loads at once", s.Busy, 1)
	}
	equal(t, "lost processes", len(r.Fleet.Lost)+len(eventsOf(r, processLost)), 0)
}

func TestANewProcessIsAveragedOverTheWholeSample(t *testing.T) {
	d, take := offline(t)
	take(1, roundOf(t, 1, 1))
	round, started := roundOf(t, 1, 2), roundOf(t, 2, 1).Processes["P1"]
	started.Age = 250 // and it has run a load for all that time
	round.Processes[started.ID] = started
	take(2, round)
	equal(t, "loads at once", read(t, d).Origins[0].History[0].Busy, 0.5)
}

func TestAProcessThatFallsSilentIsToldFromOneThatLeaves(t *testing.T) {
	d, take := offline(t)
	take(1, roundOf(t, 2, 1))
	take(2, status.Round{Processes: map[string]status.Process{"P0": {ID: "P0", Left: true}}})
	for second := 3; second <= 8; second++ {
		take(second, status.Round{})
	}
	d.cfg.HideKeys = true
	r := read(t, d)
	equal(t, "lost", fmt.Sprint(len(r.Processes), len(r.Fleet.Lost), r.Fleet.Lost[0].PID, len(eventsOf(r, processLost))), "0 1 1 1")
	equal(t, "the last budget", r.Origins[0].FleetLimit, 1000)
	equal(t, "a follower without a process or a record", fmt.Sprint(r.Followers[0].Lag, " ", r.Followers[0].Problem), "7900 "+nobodyFollows)

	round := roundOf(t, 2, 9)
	round.Processes["P1"].Followers[0].Problem = "no luck with a secret"
	take(9, round)
	equal(t, "lost once it is back", len(read(t, d).Fleet.Lost), 0)
	equal(t, "a hidden error", strings.Contains(call(d, "GET", "/?format=json").Body.String(), "secret"), false)
}

func TestAWrongPasswordIsNamed(t *testing.T) {
	t.Parallel()
	d := newFleetDashboard(t, strings.Replace(testserver.Redis(t).URL(), "://", "://nobody:wrong@", 1))
	until(t, d, "the cause is shown", func(r report) bool { return r.Fleet.Problem != nil && strings.Contains(*r.Fleet.Problem, "WRONGPASS") })
}

func TestAThousandProcessesAreAddedUp(t *testing.T) {
	d, take := offline(t)
	take(1, roundOf(t, 1000, 1))
	take(2, roundOf(t, 1000, 2))
	take(3, roundOf(t, 999, 3)) // one answer is lost, so the sample waits for the next
	take(4, roundOf(t, 1000, 4))

	r := read(t, d)
	c, o := r.Caches[0], r.Origins[0]
	equal(t, "processes", len(r.Processes), 1000)
	equal(t, "reads", rates(c.History), "[100000 100000]")
	equal(t, "loads at once", o.History[1].Busy, 250)
	equal(t, "the hottest key", fmt.Sprint(*c.HotKeys[0].Key, " ", c.HotKeys[0].Rate, " of ", len(c.HotKeys)), "7 2000 of 8")
	equal(t, "the audit", *c.Audit, auditReport{4000, 1000})
	equal(t, "deferred writes", r.Store.PendingWrites, 1000)
	equal(t, "lag", r.Followers[0].Lag, 900)

	d.cfg.HideKeys = true
	equal(t, "a hidden key", strings.Contains(call(d, "GET", "/?format=json").Body.String(), "only "), false)
}

// BenchmarkFleet times the JSON of a fleet of real Stores, and measures what watching it costs Redis.
func BenchmarkFleet(b *testing.B) {
	const processes = 1000
	redis := testserver.Redis(b)
	open := func() *levee.Store {
		store, err := levee.OpenStore(redis.URL(), levee.StoreConfig{Timeout: 5 * time.Second})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { store.Close() })
		return store
	}
	for range processes {
		store := open()
		origin, _ := levee.NewOrigin(levee.OriginConfig{Name: "shop", FleetMaxLoads: 2 * processes, Store: store})
		cache, _ := levee.New(levee.Config[int, int]{Name: "price", Store: store, Origin: origin, TTL: time.Hour, Load: func(context.Context, int) (int, error) { return 1, nil }})
		b.Cleanup(func() { cache.Close(); origin.Close() })
		_, _ = cache.Get(bg, 1)
	}
	redisCPU := func() (share float64) {
		used := func() (seconds float64) {
			info := redis.Client().InfoMap(bg, "cpu").Val()["CPU"]
			var system, user float64
			_, _ = fmt.Sscan(info["used_cpu_sys"]+" "+info["used_cpu_user"], &system, &user)
			return system + user
		}
		time.Sleep(5 * time.Second)
		before := used()
		time.Sleep(10 * time.Second)
		return (used() - before) * 10
	}
	unwatched := redisCPU()
	d := NewFleet(Config{Store: open()})
	defer d.Close()
	watched := redisCPU()

	var body []byte
	for b.Loop() {
		body = call(d, "GET", "/?format=json").Body.Bytes()
	}
	if answering := strings.Count(string(body), `"answers":true`); answering != processes {
		b.Errorf("%d processes have answered", answering)
	}
	b.ReportMetric(float64(len(body)), "bytes")
	b.ReportMetric(unwatched, "%redis-unwatched")
	b.ReportMetric(watched, "%redis-watched")
}
