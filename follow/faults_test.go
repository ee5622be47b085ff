package follow_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

const childVariable = "LEVEE_TEST_FOLLOWER"

type childConfig struct {
	Kind                kind
	Name, URL, RedisURL string
}

// runChild is a process that follows until it is killed.
func runChild() {
	var c childConfig
	if err := json.Unmarshal([]byte(os.Getenv(childVariable)), &c); err != nil {
		panic(err)
	}
	store := openStore(c.RedisURL, c.Name, slog.Default())
	must(follow.Start(context.Background(), follow.Config{
		Name: c.Name, Store: store, Source: c.Kind.source(c.URL, open(c.URL)), Rules: productRules(store),
	}))
	select {}
}

type child struct {
	*scratch.Process
	cmd *exec.Cmd
}

// startChild returns once the new process is the active one.
func (s *shop) startChild() child {
	holder := func() string { return fmt.Sprint(s.redis("HMGET", s.name+":follower:"+s.name, "holder")) }
	before, cmd := holder(), exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childVariable+"="+string(must(json.Marshal(childConfig{s.kind, s.name, s.url, s.redisURL}))))
	cmd.Stderr = &s.log
	c := child{must(scratch.Start(cmd)), cmd}
	s.Cleanup(c.Kill)
	eventually(s, "the new process is active", func() bool { return holder() != before })
	return c
}

// endLease spares a test the wait for the lease of a process that it has killed.
func (s *shop) endLease() { s.redis("HSET", s.name+":follower:"+s.name, "until", 0) }

func (s *shop) awaitCheckpoint() {
	eventually(s, "there is a checkpoint", func() bool { return s.redis("HEXISTS", s.name+":follower:"+s.name, "checkpoint") == int64(1) })
}

func (s *shop) generation() any { return s.redis("GET", s.name+":generation:price") }

// TestFaults gives each kind a server of its own, as it stalls it and restarts it.
func TestFaults(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for _, k := range kinds {
		tests[k.String()] = func(t *testing.T) {
			server, redis := startServer(t, k.Engine), testserver.Redis(t)
			with := func(test func(*shop)) func(*testing.T) {
				return func(t *testing.T) { test(newShop(t, k, server, redis.URL())) }
			}
			together(t, map[string]func(*testing.T){
				"frozen process":  with(testFrozenProcess),
				"silent database": with(testSilentDatabase),
				"Redis":           func(t *testing.T) { testRedisFaults(t, k, server) },
			})
			if server != nil {
				t.Run("database", with(testDatabaseFaults))
			}
			t.Run("kills", with(testKills))
		}
	}
	together(t, tests)
}

// testKills has one writer, as several would hide the race: a later commit's invalidation repairs an
// earlier one's. For the same reason each key is written once.
func testKills(s *shop) {
	const seed, kills, products = 1, 4, 160
	s.addProducts(5, products)
	s.setUp(s.config())
	r, follower := s.reader(), s.startChild()
	s.awaitCheckpoint()
	s.awaitEmptyOutbox()
	generation := s.generation()
	eventually(s, "every price is cached", func() bool { return r.stale(products) == nil })
	stalls := rand.New(rand.NewPCG(seed, 1))
	s.addStandby(func() { time.Sleep(time.Duration(stalls.IntN(40)) * time.Millisecond) })

	var written atomic.Int64 // the key that is being written
	var running sync.WaitGroup
	reading, stopReading := context.WithCancel(s.Context())
	defer running.Wait()
	defer stopReading()
	running.Go(func() {
		for ; reading.Err() == nil; time.Sleep(time.Millisecond) {
			_, _ = r.prices.Get(reading, int(written.Load()))
			_, _ = r.totals.Get(reading, 30)
		}
	})

	random := rand.New(rand.NewPCG(seed, 2))
	killAt, restartAt := random.Perm(products)[:kills], -1
	for i, id := range random.Perm(products) {
		switch {
		case slices.Contains(killAt, i) && restartAt < i:
			restartAt = i + 1 + random.IntN(5)
			time.AfterFunc(time.Duration(random.IntN(30))*time.Millisecond, follower.Kill)
		case i == restartAt:
			<-follower.Exited()
			s.endLease()
			follower = s.startChild()
		}
		written.Store(int64(id + 1))
		s.exec(fmt.Sprintf("UPDATE product SET price = price + 1 WHERE id = %d", id+1))
	}

	s.catchUp(s.start(s.config()))
	var wrong []string
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if wrong = r.stale(products); wrong == nil { // the reader may hear of the last writes a moment later
			break
		}
	}
	if wrong != nil || s.generation() != generation {
		s.Errorf("seed %d: the generation went from %v to %v, and %d keys are stale: %v", seed, generation, s.generation(), len(wrong), wrong)
	}
}

// testFrozenProcess is worse than a death, as the server keeps the process's stream.
func testFrozenProcess(s *shop) {
	s.setUp(s.config())
	r, first := s.reader(), s.startChild()
	second := s.start(s.config())
	r.followsByKey(second, "UPDATE product SET price = 1 WHERE id = 1")
	if s.Engine == "sqlite" {
		first.Kill() // it could freeze while it has the file's lock
	} else {
		check(s, first.cmd.Process.Signal(syscall.SIGSTOP))
		must(syscall.Wait4(first.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)) // until the signal has taken effect
	}
	frozen := time.Now()
	s.exec("UPDATE product SET price = 2 WHERE id = 2")
	eventually(s, "the second process is active", func() bool { return second.Stats().Active })
	r.awaitFresh()
	if took, got := time.Since(frozen), second.Stats(); took > 15*time.Second || got.Clears != 0 {
		s.Errorf("after %v, the second process has %+v", took, got)
	}
	_ = first.cmd.Process.Signal(syscall.SIGCONT)
	r.followsByKey(second, "UPDATE product SET price = 3 WHERE id = 3")
}

func testSilentDatabase(s *shop) {
	if s.server == nil {
		return // SQLite is no server
	}
	proxy, cfg := testserver.Proxy(s, s.server.Addr()), s.config()
	viaProxy := strings.Replace(s.url, s.server.Addr(), proxy.Addr(), 1)
	cfg.Source = s.source(viaProxy, s.pool(viaProxy))
	s.setUp(cfg)
	first, r := s.start(cfg), s.reader()
	s.catchUp(first)
	second := s.start(s.config())
	r.followsByKey(second)

	proxy.Freeze()
	defer proxy.Cut()
	frozen := time.Now()
	s.exec("UPDATE product SET price = 2 WHERE id = 2")
	r.awaitFresh()
	if took := time.Since(frozen); took > 15*time.Second {
		s.Errorf("the second process took over after %v", took)
	}
}

func testRedisFaults(t *testing.T, k kind, server *scratch.Database) {
	redis := testserver.Redis(t)
	s := newShop(t, k, server, redis.URL())
	s.setUp(s.config())
	r, follower := s.reader(), s.startChild()
	s.awaitCheckpoint()
	eventually(s, "Redis has the values", func() bool { return r.stale(6) == nil && s.redis("EXISTS", s.name+":record:price:1") == int64(1) })

	// Redis loses an invalidation that it has acknowledged, and all who knew of that are gone.
	s.redis("SAVE")
	check(s, r.prices.Close())
	s.exec("UPDATE product SET price = 1 WHERE id = 1")
	eventually(s, "the record is gone", func() bool { return s.redis("EXISTS", s.name+":record:price:1") == int64(0) })
	s.awaitEmptyOutbox()
	follower.Kill()
	s.closeStores()
	redis.Restart()
	s.endLease()
	f, err := follow.StartImpatient(s.Context(), s.config(), time.Second)
	check(s, err)
	defer f.Close()
	r = s.reader()
	r.followsByKey(f)

	// Changes wait out an outage. An outbox keeps them, and a slot does not for long.
	s.redis("HDEL", s.name+":follower:"+s.name, "checkpoint")
	s.awaitCheckpoint() // which is then this process's
	s.redis("SAVE")
	before := f.Stats().Clears
	redis.Kill()
	s.exec("UPDATE product SET price = 2 WHERE id = 2")
	s.awaitProblem(f, "Redis")
	if k == postgresLog {
		eventually(s, "the process gives up its turn", func() bool { return !f.Stats().Active })
		s.exec("UPDATE product SET price = 3 WHERE id = 3", "CREATE TABLE a ()", "SELECT pg_switch_wal()", "DROP TABLE a", "SELECT pg_switch_wal()")
		eventually(s, "the slot lets go", s.slotHasPassed())
	}
	redis.Restart()
	r.followsByKey(f, "UPDATE product SET price = 4 WHERE id = 4")
	if cleared := f.Stats().Clears > before; cleared != (k == postgresLog) {
		s.Errorf("after the outage, everything was invalidated: %t", cleared)
	}
}

// flush comes before a restart, which kills the server. MySQL is started without flushing each commit,
// and MariaDB then ignores FLUSH ENGINE LOGS too.
func (s *shop) flush() {
	if s.Engine == "mysql" {
		s.exec("SET GLOBAL innodb_flush_log_at_trx_commit = 1", "FLUSH ENGINE LOGS")
	}
}

func testDatabaseFaults(s *shop) {
	f, r := s.follow(), s.reader()
	args := map[string][]string{"mysql": mysqlArgs, "postgres": postgresArgs}[s.Engine]
	restart := func(args []string) {
		check(s, s.server.Restart(s.Context(), args...))
		eventually(s, "the pool has no broken connection", func() bool { return s.admin.Ping() == nil })
	}
	r.awaitFresh()
	s.awaitEmptyOutbox()
	s.flush()
	before := f.Stats().Clears
	restart(args)
	s.session("UPDATE product SET price = 1 WHERE id = 1")
	r.followsByKey(f)
	if f.Stats().Clears != before {
		s.Error("a restart had everything invalidated")
	}

	// After a failover the caches may hold rows that the new primary never had. A write that the
	// follower cannot see stands for one.
	if s.Engine == "postgres" {
		check(s, os.WriteFile(filepath.Join(s.server.DataDir(), "standby.signal"), nil, 0o644))
		restart(args)
		s.awaitProblem(f, "standby")
		s.exec("SELECT pg_promote()")
	} else if s.flush(); s.isMariaDB() || s.Source == "outbox" {
		restart(append(slices.Clone(args), "--server-id=3"))
	} else {
		check(s, os.Remove(filepath.Join(s.server.DataDir(), "auto.cnf")))
		restart(args)
	}
	s.catchUp(f)
	if f.Stats().Clears == before {
		s.Error("another server was taken for the same")
	}
	r.followsByKey(f, "UPDATE product SET price = 2 WHERE id = 2")

	switch s.kind {
	case mysqlLog:
		testLostLog(s, f, r)
	case postgresLog:
		s.exec("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
		s.awaitProblem(f, "could become the synchronous standby")
		s.exec("ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()")
		r.followsByKey(f, "UPDATE product SET price = 3 WHERE id = 3")
	}
}

func testLostLog(s *shop, f *follow.Follower, r reader) {
	reset := "RESET BINARY LOGS AND GTIDS"
	if s.isMariaDB() {
		reset = "RESET MASTER"
	}
	for _, lose := range []string{"PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY", reset} {
		check(s, f.Close())
		s.exec("UPDATE product SET price = price + 1", "FLUSH BINARY LOGS")
		// The server keeps a file until the streams that read it have ended.
		eventually(s, "the log is lost", func() bool {
			_, err := s.admin.Exec(lose)
			rows := must(s.admin.Query("SHOW BINARY LOGS"))
			defer rows.Close()
			return err == nil && rows.Next() && !rows.Next() && rows.Err() == nil
		})
		f = s.start(s.config())
		r.followsByKey(f, "UPDATE product SET price = 3 WHERE id = 3")
	}
}

func TestEachWrongSettingIsNamed(t *testing.T) {
	redis := testserver.Redis(t)
	together(t, map[string]func(*testing.T){
		"mysql": func(t *testing.T) {
			s := newShop(t, mysqlLog, testserver.MySQL(t, "--binlog-format=MIXED", "--binlog-row-image=MINIMAL"), redis.URL())
			cfg := s.config()
			err := follow.Check(t.Context(), cfg)
			wantError(t, err, "log_bin is off", "binlog_format = 'ROW'", "binlog_row_image = 'FULL'", "binlog_row_metadata = 'FULL'")
			if !s.isMariaDB() {
				wantError(t, err, "gtid_mode = ON_PERMISSIVE")
			}
			s.flush()
			check(t, s.server.Restart(t.Context(), "--log-bin=binlog", "--server-id=1", "--binlog-ignore-db="+s.name))
			s.admin = s.pool(s.adminURL)
			s.exec("GRANT REPLICATION CLIENT ON *.* TO '" + s.name + "'@'127.0.0.1'")
			s.setUp(cfg)
			if err := follow.Check(t.Context(), cfg); fmt.Sprint(err) != "follow: binlog_do_db or binlog_ignore_db keeps "+s.name+
				" out of the log; change the server's option file, and restart it" {
				t.Errorf("after the set-up: %v", err)
			}
		},
		"postgres": func(t *testing.T) {
			s := newShop(t, postgresLog, testserver.Postgres(t), redis.URL())
			cfg := s.config()
			wantError(t, follow.Check(t.Context(), cfg), "wal_level is replica", "restart the server")
			s.setUp(cfg)
			check(t, s.server.Restart(t.Context()))
			s.admin = s.pool(s.adminURL)
			s.reader().followsByKey(s.follow(), "UPDATE product SET price = 1")

			cfg.Source = s.source(testserver.PgBouncer(t, s.server, "session").AdminURL(), nil)
			wantError(t, follow.Check(t.Context(), cfg), "if the URL is a pooler's")
		},
	})
}
