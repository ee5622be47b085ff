package follow_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/testserver"
)

// Each scenario has a database of its own, on a server that it shares with the others.
var scenarios = []struct {
	name string
	run  func(*shop)
	only []kind // nil for all
}{
	{"set-up", testSetUp, nil},
	{"changes", testChanges, nil},
	{"definitions", testDefinitions, nil},
	{"key types", testKeyTypes, nil},
	{"handover", testHandover, nil},
	{"large transaction", testLargeTransaction, []kind{mysqlLog, postgresLog}},
	{"cascades", testCascades, nil},
	{"late commit", testLateCommit, []kind{mysqlOutbox, postgresOutbox}},
	{"by the application", testOutboxWithoutTriggers, []kind{sqliteOutbox, mysqlOutbox, postgresOutbox}},
	{"triggers", testTriggersOfMySQL, []kind{mysqlOutbox}},
	{"serializable", testSerializable, []kind{postgresOutbox}},
	{"backlog", testBacklog, []kind{postgresOutbox}},
	{"no harm", testNoHarm, []kind{postgresLog}},
	{"replace", testReplace, []kind{sqliteOutbox}},
	{"write lock", testWriteLockAndRestore, []kind{sqliteOutbox}},
	{"rules", testRules, []kind{sqliteOutbox}},
	{"deploy", testDeployOfRules, []kind{sqliteOutbox}},
	{"no Store", testWithoutStore, []kind{sqliteOutbox}},
	{"format", testStoredFormat, []kind{sqliteOutbox}},
	{"partitions", testPartitions, []kind{postgresLog, postgresOutbox}},
	{"publication", testPublication, []kind{postgresLog}},
	{"slot", testSlot, []kind{postgresLog}},
}

func TestSources(t *testing.T) {
	redis := testserver.Redis(t)
	engines := map[string]func(*testing.T){}
	for _, engine := range []string{"sqlite", "mysql", "postgres"} {
		engines[engine] = func(t *testing.T) {
			server, tests := startServer(t, engine), map[string]func(*testing.T){}
			for _, k := range kinds {
				for _, sc := range scenarios {
					if k.Engine == engine && (sc.only == nil || strings.Contains(fmt.Sprint(sc.only), k.String())) {
						tests[k.Source+"/"+sc.name] = func(t *testing.T) { sc.run(newShop(t, k, server, redis.URL())) }
					}
				}
			}
			together(t, tests)
			if engine == "mysql" { // some of these have every follower of the server invalidate everything
				t.Run("log/events", func(t *testing.T) { testBinlogEvents(newShop(t, mysqlLog, server, redis.URL())) })
			}
		}
	}
	together(t, engines)
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
}

func testSetUp(s *shop) {
	cfg := s.config()
	_, err := follow.Start(s.Context(), cfg)
	wantError(s, err, map[kind][]string{
		sqliteOutbox:   {"levee_outbox_" + s.name + " does not exist", "triggers of product", "--print-setup"},
		mysqlOutbox:    {"levee_outbox_" + s.name + " does not exist", "triggers of product"},
		postgresOutbox: {"levee_outbox_" + s.name + " does not exist", "triggers of product"},
		mysqlLog:       {"GRANT REPLICATION SLAVE ON *.* TO `" + s.name + "`@`127.0.0.1`"},
		postgresLog:    {"REPLICATION", "CREATE PUBLICATION levee_" + s.name, "tenant_id", "REPLICA IDENTITY FULL", "pg_create_logical_replication_slot"},
	}[s.kind]...)
	if again := follow.Check(s.Context(), cfg); fmt.Sprint(again) != fmt.Sprint(err) {
		s.Errorf("a failed start has changed the database: %v", again)
	}

	s.runInClient(must(follow.Setup(s.Context(), cfg)))
	check(s, follow.Check(s.Context(), cfg))
	if left := must(follow.Setup(s.Context(), cfg)).Statements; left != nil {
		s.Errorf("after the set-up, there is still %q", left)
	}

	for want, rule := range map[string]func(*levee.Writer[int]) follow.Rule{
		"there is no table produkt":           func(w *levee.Writer[int]) follow.Rule { return follow.Keys(w, "produkt", "id") },
		"the table product has no column sku": func(w *levee.Writer[int]) follow.Rule { return follow.Keys(w, "product", "sku") },
		"name the table product in different": func(w *levee.Writer[int]) follow.Rule {
			return follow.Keys(w, map[bool]string{true: "PRODUCT", false: s.name + ".product"}[s.Engine != "mysql"], "id")
		},
	} {
		wrong := cfg
		wrong.Rules = append(productRules(cfg.Store), rule(must(levee.NewWriter[int](cfg.Store, "price"))))
		_, err := follow.Setup(s.Context(), wrong)
		wantError(s, err, want)
		wantError(s, follow.Check(s.Context(), wrong), want)
	}
}

// runInClient gives the script's text to the program that an administrator would use.
func (s *shop) runInClient(script follow.Script) {
	var client *exec.Cmd
	switch s.Engine {
	case "sqlite":
		s.exec(script.String())
		return
	case "postgres":
		client = exec.Command("psql", "-X", "-v", "ON_ERROR_STOP=1", s.adminURL)
	default:
		u := must(url.Parse(s.adminURL))
		password, _ := u.User.Password()
		client = exec.Command("mariadb", "--no-defaults", "-h", u.Hostname(), "-P", u.Port(), "-u", "admin", "-p"+password)
	}
	client.Stdin = strings.NewReader(script.String())
	if out, err := client.CombinedOutput(); err != nil {
		s.Fatalf("%v: %s\n%s", err, out, script)
	}
}

func testChanges(s *shop) {
	f, r := s.follow(), s.reader()
	filtered := newCache(s, levee.Config[int, int]{Name: "price", Store: s.store(), Load: s.loader(priceQuery), Filter: &levee.Filter[int]{
		Keys: func(ctx context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				var id int
				if err := catalog.Each(ctx, s.admin, "SELECT id FROM product", nil, func() { yield(id, nil) }, &id); err != nil {
					yield(0, err)
				}
			}
		},
	}})

	r.awaitFresh()
	before, loads := f.Stats(), r.prices.Stats().Loads
	r.followsByKey(f, "UPDATE product SET price = 101 WHERE id = 1")
	if got := f.Stats(); got.Rows-before.Rows != 2 || got.Invalidations-before.Invalidations != 2 || r.prices.Stats().Loads-loads != 1 {
		s.Errorf("one update: from %+v to %+v, with %d loads", before, got, r.prices.Stats().Loads-loads)
	}
	r.followsByKey(f, "INSERT INTO product VALUES (5, 20, 500), (77, NULL, 7)")
	eventually(s, "the filter has the new row", func() bool { return orAbsent(filtered.Get(s.Context(), 77)) == 7 })
	if misses := filtered.Stats().Filter.AuditMisses; misses != 0 {
		s.Errorf("the filter found the row by itself")
	}
	r.followsByKey(f, "UPDATE product SET id = 6, tenant_id = 30 WHERE id = 2", "DELETE FROM product WHERE id = 3", "UPDATE product SET tenant_id = 10 WHERE id = 4")

	before = f.Stats()
	r.followsByKey(f, "BEGIN", "UPDATE product SET price = 0", "ROLLBACK", "CREATE TABLE other (id integer PRIMARY KEY)", "INSERT INTO other VALUES (1)")
	if got := f.Stats(); got.Rows != before.Rows || !got.Active || got.Problem != nil || got.Lag > patience/2 {
		s.Errorf("with no change to follow: from %+v to %+v", before, got)
	}
	s.awaitEmptyOutbox()
}

// testDefinitions has changes that make no event for each row.
func testDefinitions(s *shop) {
	f, r := s.follow(), s.reader()
	fill := "INSERT INTO product (id, tenant_id, price) VALUES (1, 10, 111), (3, 20, 333)"
	if s.Engine != "sqlite" {
		r.follows(f, "TRUNCATE TABLE product")
		r.follows(f, fill)
	}
	switch s.Engine {
	case "postgres":
		r.follows(f, "ALTER TABLE product ALTER price TYPE bigint USING price * 2, ALTER id TYPE bigint")
	case "mysql":
		r.follows(f, "/* moves every column */ ALTER TABLE product ADD note text FIRST")
	}
	r.followsByKey(f, "UPDATE product SET price = 5 WHERE id = 3")

	// The application's writes go on, and the follower says that it is behind.
	s.exec("ALTER TABLE product RENAME COLUMN tenant_id TO owner", "UPDATE product SET price = 6 WHERE id = 1")
	s.awaitProblem(f, "has no column tenant_id")
	eventually(s, "the price is right all the same", func() bool { return orAbsent(r.prices.Get(s.Context(), 1)) == 6 })
	ctx, cancel := context.WithTimeout(s.Context(), 1200*time.Millisecond)
	defer cancel()
	wantError(s, f.WaitCaughtUp(ctx), "has no column tenant_id")

	s.exec("DROP TABLE product", "CREATE TABLE product (id integer PRIMARY KEY, tenant_id integer, price integer NOT NULL)", fill)
	if s.kind != mysqlLog {
		s.awaitProblem(f, map[string]string{"outbox": "triggers of product", "log": "publication lacks"}[s.Source])
		s.exec("UPDATE product SET price = 7 WHERE id = 1")
		s.setUp(s.config())
	}
	r.followsByKey(f, "UPDATE product SET price = 8 WHERE id = 1")
}

func testHandover(s *shop) {
	first, r := s.follow(), s.reader()
	second := s.start(s.config())
	r.followsByKey(second, "UPDATE product SET price = 1 WHERE id = 1")
	if a, b := first.Stats(), second.Stats(); !a.Active || b.Active || b.Rows != 0 || b.Lag > patience/2 {
		s.Fatalf("the first has %+v, and the second %+v", a, b)
	}
	check(s, first.Close())
	if err := first.WaitCaughtUp(s.Context()); !errors.Is(err, levee.ErrClosed) {
		s.Errorf("after Close: %v", err)
	}
	r.followsByKey(second, "UPDATE product SET price = 2 WHERE id = 2")
	check(s, second.Close())

	// Nobody follows these.
	s.exec("UPDATE product SET price = 3 WHERE id = 3", "DELETE FROM product WHERE id = 1")
	third := s.start(s.config())
	s.catchUp(third)
	r.awaitFresh()
	if clears := second.Stats().Clears + third.Stats().Clears; clears != 0 {
		s.Errorf("with a checkpoint, everything was invalidated %d times", clears)
	}
	check(s, third.Close())

	s.exec("UPDATE product SET price = 4 WHERE id = 3")
	s.redis("HSET", s.name+":follower:"+s.name, "checkpoint", "damaged")
	fourth := s.start(s.config())
	s.catchUp(fourth)
	r.awaitFresh()
	if clears := fourth.Stats().Clears; clears != 2 {
		s.Errorf("without a checkpoint, everything was invalidated %d times; want the cache and the tags", clears)
	}
}

func testLargeTransaction(s *shop) {
	s.addProducts(100, 100+follow.MaxTexts)
	f, r := s.follow(), s.reader()
	before := f.Stats().Invalidations
	if clears := r.follows(f, "UPDATE product SET price = price + 1"); clears != 1 {
		s.Errorf("everything was invalidated %d times; want once, for the keys alone", clears)
	}
	if n := f.Stats().Invalidations - before; n != 3 {
		s.Errorf("%d keys and tags were invalidated; want the three tags", n)
	}
}

func testCascades(s *shop) {
	s.exec("DROP TABLE product",
		"CREATE TABLE region (id integer PRIMARY KEY)",
		"CREATE TABLE tenant (id integer PRIMARY KEY, name text, region_id integer, FOREIGN KEY (region_id) REFERENCES region (id) ON DELETE CASCADE)",
		`CREATE TABLE product (id integer PRIMARY KEY, tenant_id integer, price integer NOT NULL,
			FOREIGN KEY (tenant_id) REFERENCES tenant (id) ON DELETE CASCADE ON UPDATE CASCADE)`,
		"INSERT INTO region VALUES (1), (2)", "INSERT INTO tenant VALUES (10, 'a', 1), (20, 'b', 2)",
		"INSERT INTO product VALUES (1, 10, 100), (2, 10, 200), (3, 20, 300)")
	f, r := s.follow(), s.reader()
	r.followsByKey(f, "UPDATE tenant SET name = 'c'", "INSERT INTO region VALUES (3)", "UPDATE region SET id = 4 WHERE id = 3")
	r.follows(f, "UPDATE tenant SET id = 30 WHERE id = 20")
	if s.kind == mysqlLog && s.isMariaDB() { // where a delete is logged as an update
		r.follows(f, "ALTER TABLE region ADD SYSTEM VERSIONING")
	}
	r.follows(f, "DELETE FROM region WHERE id = 1")
}

// testLateCommit has a row of the outbox appear below ones that have been read and deleted.
func testLateCommit(s *shop) {
	f, r := s.follow(), s.reader()
	r.awaitFresh()
	tx := must(s.admin.Begin())
	must(tx.Exec("UPDATE product SET price = 1 WHERE id = 1"))
	r.followsByKey(f, "UPDATE product SET price = 3 WHERE id = 3")
	s.awaitEmptyOutbox()
	r.followsByKey(f, "UPDATE product SET price = 4 WHERE id = 4")
	check(s, tx.Commit())
	r.followsByKey(f)
}

func testReplace(s *shop) {
	s.exec("CREATE UNIQUE INDEX by_price ON product (price)",
		"CREATE UNIQUE INDEX partial ON product (tenant_id) WHERE price < 0", "CREATE UNIQUE INDEX computed ON product (tenant_id, abs(id))")
	f, r := s.follow(), s.reader()
	before := f.Stats().Rows
	if r.followsByKey(f, "PRAGMA trusted_schema = OFF", "INSERT INTO product VALUES (6, 10, 600)"); f.Stats().Rows-before != 1 {
		s.Errorf("one insert made %d rows", f.Stats().Rows-before)
	}
	r.followsByKey(f, "INSERT OR REPLACE INTO product VALUES (1, 30, 101)") // the old row had another tenant
	r.followsByKey(f, "REPLACE INTO product VALUES (5, 30, 300)")           // and here another id
	r.followsByKey(f, "UPDATE OR REPLACE product SET price = 200 WHERE id = 4")
	r.follows(f, "UPDATE product SET tenant_id = x'ff00' WHERE id = 1", "DELETE FROM product")
}
