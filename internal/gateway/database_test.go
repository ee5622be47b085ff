package gateway

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

// oneCache is a config with the cache c. origin and cache are further settings.
func oneCache(query, origin, cache string) string {
	return fmt.Sprintf("origins:\n  db:\n    url: ${DB}\n    %s\ncaches:\n  c:\n    origin: db\n    ttl: 1h\n    query: %q\n    %s\n",
		origin, query, cache)
}

// A server is a real database with the SQL that is particular to it.
type server struct {
	start       func(testing.TB, ...string) *scratch.Database
	key         string
	table, json string // a row of every kind of value, and what it must become
	sleep       string // an expression that takes %s seconds
	write       string // a query that writes
	connections string // counts those of the limited account
	statements  string // gives a label, and the number of prepared statements that are kept
	changes     []schemaChange
	searches    []string // makes what the queries of badKeys and outages read
	badKeys     []badKey
	outages     []outage
	particular  func(t *testing.T, s server, db *scratch.Database, admin *sql.DB) // what only this server is tested for
}

var servers = map[string]server{
	"MySQL": {
		start: testserver.MySQL, key: "?",
		table: `CREATE TABLE kinds (id BIGINT, big BIGINT UNSIGNED, price DECIMAL(30, 4), padded DECIMAL(6, 2) ZEROFILL,
			f FLOAT, nothing INT, word TEXT CHARACTER SET utf8mb4, raw BLOB, day DATE, wall DATETIME(6), at TIMESTAMP(3) NULL, span TIME);
			SET time_zone = '+02:00';
			INSERT INTO kinds VALUES (9007199254740993, 18446744073709551615, 12345678901234567890.1200, 0.5, 0.1, NULL,
			'é"😀', x'00ff', '2024-02-29', '2024-06-01 12:00:00.000001', '2024-06-01 12:00:00.250', '-100:00:01')`,
		json: `{"id":9007199254740993,"big":18446744073709551615,"price":12345678901234567890.1200,"padded":0.50,"f":0.1,` +
			`"nothing":null,"word":"é\"😀","raw":"AP8=","day":"2024-02-29","wall":"2024-06-01T12:00:00.000001",` +
			`"at":"2024-06-01T10:00:00.250Z","span":"-100:00:01"}`,
		sleep:       "SLEEP(%s)",
		write:       "DELETE FROM kinds WHERE id = ?",
		connections: "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'app'",
		statements:  "SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'",
		changes:     mysqlChanges, searches: mysqlSearches, badKeys: mysqlBadKeys, outages: mysqlOutages,
		particular: testMySQL,
	},
	"PostgreSQL": {
		start: testserver.Postgres, key: "$1",
		table: `CREATE TABLE kinds (id bigint, price numeric(30, 4), nan numeric, f real, inf float8, yes bool, none int, word text,
			raw bytea, day date, wall timestamp, at timestamptz, never timestamptz, doc jsonb, list int[]);
			INSERT INTO kinds VALUES (9007199254740993, 12345678901234567890.1200, 'NaN', 0.1, '-Infinity', true, NULL, 'é"😀',
			'\x00ff', '2024-02-29', '2024-06-01 12:00:00.000001', '2024-06-01 12:00:00.25+02', 'infinity', '{"n": 1.10}', '{1,2}')`,
		json: `{"id":9007199254740993,"price":12345678901234567890.1200,"nan":"NaN","f":0.1,"inf":"-Infinity","yes":true,` +
			`"none":null,"word":"é\"😀","raw":"AP8=","day":"2024-02-29","wall":"2024-06-01T12:00:00.000001",` +
			`"at":"2024-06-01T10:00:00.25Z","never":"infinity","doc":{"n":1.10},"list":"{1,2}"}`,
		sleep:       "pg_sleep(%s)::text",
		write:       "DELETE FROM kinds WHERE id = $1 RETURNING id",
		connections: "SELECT COUNT(*) FROM pg_stat_activity WHERE usename = 'app'",
		statements:  "SELECT 'kept', COUNT(*) FROM pg_prepared_statements",
		changes:     postgresChanges, searches: postgresSearches, badKeys: postgresBadKeys, outages: postgresOutages,
		particular: testPostgres,
	},
}

func TestRealServers(t *testing.T) {
	for name, s := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := s.start(t)
			admin, err := orders.Table{Source: orders.Source{URL: db.AdminURL()}}.Open()
			must(t, err)
			defer admin.Close()
			admin.SetMaxOpenConns(1) // one session, for SET
			execute(t, admin.DB, strings.Split(s.table, ";")...)
			for title, test := range realQueries {
				eventually(t, "the account has no connection", func() bool { return s.connected(t, admin.DB) == 0 })
				t.Run(title, func(t *testing.T) { test(store{name, admin.DB, env{"DB": db.URL()}}, t) })
			}
			for name, test := range map[string]func(*testing.T, *sql.DB, env){
				"values are exact":                  s.testValues,
				"mistakes are found at start":       s.testMistakes,
				"the server stops slow loads only":  s.testTimeout,
				"a scan is not cut off halfway":     s.testAbandonedScan,
				"pools follow the fleet's permits":  s.testFleet,
				"a scan gets room in a full pool":   s.testScanInFullPool,
				"a query cannot write to its table": s.testReadOnly,
				"reads outlast schema changes":      s.testSchemaChanges,
				"statements do not pile up":         s.testNoStatementsKept,
				"the breaker counts no key's fault": s.testBlame,
			} {
				eventually(t, "the account has no connection", func() bool { return s.connected(t, admin.DB) == 0 })
				t.Run(name, func(t *testing.T) { test(t, admin.DB, env{"DB": db.URL()}) })
			}
			s.particular(t, s, db, admin.DB)
		})
	}
}

func (s server) connected(t *testing.T, admin *sql.DB) (n int) {
	must(t, admin.QueryRowContext(t.Context(), s.connections).Scan(&n))
	return n
}

func (s server) testValues(t *testing.T, _ *sql.DB, vars env) {
	g := start(t, oneCache("SELECT * FROM kinds WHERE id = "+s.key+" AND id = "+s.key, "", ""), vars)
	g.expect(t, "GET /v1/c/9007199254740993", 200, s.json)
	for _, key := range []string{"9007199254740992", "word", "0'%20OR%20'1'='1", "99999999999999999999999"} {
		g.expect(t, "GET /v1/c/"+key, 404, "not_found")
	}
}

func (s server) testMistakes(t *testing.T, _ *sql.DB, vars env) {
	good := oneCache("SELECT id FROM kinds WHERE id = "+s.key, "", "")
	for want, yaml := range map[string]string{
		":9: caches.c.query: does not prepare":         strings.Replace(good, "SELECT id", "SELECT di", 1),
		":9: caches.c.query: has no parameter":         strings.Replace(good, "= "+s.key, "= 1", 1),
		":10: caches.c.filter.query: does not prepare": strings.TrimSpace(good) + "\n    filter: {query: SELEKT}",
		":3: origins.db.url: cannot connect":           strings.Replace(good, "${DB}", strings.Replace(vars["DB"], "app:", "app:hunter2", 1), 1),
	} {
		if _, err := tryOpen(t, yaml, vars); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q and no password, got: %v", want, err)
		}
	}
}

func (s server) testReadOnly(t *testing.T, _ *sql.DB, vars env) {
	if g, err := tryOpen(t, oneCache(s.write, "", ""), vars); err == nil { // a server may refuse it this early
		site{g, g.handler(tokens{})}.expect(t, "GET /v1/c/9007199254740993", 502, "origin_failed")
	} else if !strings.Contains(err.Error(), "READ ONLY") {
		t.Error(err)
	}
}

func (s server) testTimeout(t *testing.T, admin *sql.DB, vars env) {
	scan := fmt.Sprintf("filter: {query: \"SELECT '600' FROM (SELECT "+s.sleep+" AS slept) t WHERE slept IN ('0', '')\"}", "1.2")
	g := start(t, oneCache("SELECT "+fmt.Sprintf(s.sleep, s.key)+" FROM kinds", "timeout: 1s", scan), vars)
	must(t, g.caches["c"].WaitSynced(t.Context()))
	if filter := g.caches["c"].Stats().Filter; filter.FailedScans != 0 {
		t.Errorf("a scan that outlasts the timeout: %+v", filter)
	}
	g.expect(t, "GET /v1/c/600", 504, "origin_timeout")
	d := g.databases["db"]
	eventually(t, "the permit is back", func() bool { return d.origin.Stats().Running == 0 })
	// Had the driver given up first, it would have dropped its connection.
	if idle, held := d.loads.Stats().Idle, s.connected(t, admin); idle != 1 || held != 1 {
		t.Errorf("%d connections are idle, and the server has %d", idle, held)
	}
}

func (s server) testAbandonedScan(t *testing.T, _ *sql.DB, vars env) {
	g := start(t, oneCache("SELECT id FROM kinds WHERE id = "+s.key, "", "filter: {query: SELECT id FROM kinds}"), vars)
	c := g.caches["c"]
	must(t, c.WaitSynced(t.Context()))
	given, giveUp := context.WithCancel(t.Context())
	giveUp()
	keys := 0
	for _, err := range c.config.Filter.Keys(given) {
		must(t, err) // the driver was not told, or it would have left the statement running
		keys++
	}
	if keys != 1 {
		t.Errorf("%d keys", keys)
	}
}

func (s server) testScanInFullPool(t *testing.T, admin *sql.DB, vars env) {
	g := start(t, oneCache("SELECT id FROM kinds WHERE id = "+s.key, fmt.Sprint("max_loads: ", testserver.MaxConnections), ""), vars)
	d := g.databases["db"]
	var conns []*sql.Conn
	for range testserver.MaxConnections {
		conn, err := d.loads.Conn(t.Context())
		must(t, err)
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		must(t, conn.Close())
	}
	if n := s.connected(t, admin); n != testserver.MaxConnections {
		t.Fatalf("the pool keeps %d connections", n)
	}
	must(t, d.scan(t.Context(), "SELECT id FROM kinds", func(*sql.Rows) error { return nil }))
}

// testFleet has a budget of all the connections that the account may hold, so one
// too many is a failed load or scan.
func (s server) testFleet(t *testing.T, admin *sql.DB, vars env) {
	vars["REDIS"] = testserver.Redis(t).URL()
	yaml := oneCache("SELECT "+fmt.Sprintf(s.sleep, "0.05")+" FROM kinds WHERE id > "+s.key,
		fmt.Sprintf("fleet_max_loads: %d\n    max_wait: off", testserver.MaxConnections), "") + "redis:\n  url: ${REDIS}\n  timeout: 5s\n"
	next := 0
	flood := func(sites ...site) {
		var reads sync.WaitGroup
		for _, g := range sites {
			for range 10 {
				next++
				request := fmt.Sprint("GET /v1/c/", next)
				reads.Go(func() { g.expect(t, request, 200, "") })
			}
		}
		reads.Wait()
	}
	first := start(t, yaml, vars)
	eventually(t, "the first gateway holds every connection", func() bool {
		flood(first)
		return s.connected(t, admin) == testserver.MaxConnections
	})

	// The first is idle while the second joins and scans.
	second := start(t, strings.Replace(yaml, "caches:\n",
		"caches:\n  f: {origin: db, ttl: 1h, query: 'SELECT id FROM kinds WHERE id = "+s.key+"', filter: {query: SELECT id FROM kinds}}\n", 1), vars)
	eventually(t, "the scan is done and the budget is shared out", func() bool {
		flood(first, second)
		a, b := first.databases["db"].origin.Stats().Limit, second.databases["db"].origin.Stats().Limit
		return second.caches["f"].Stats().Filter.InUse && a+b == testserver.MaxConnections && min(a, b) == 2
	})
	flood(first, second)
	if filter := second.caches["f"].Stats().Filter; filter.FailedScans != 0 {
		t.Errorf("%+v", filter)
	}
}

func TestAnOverrideRaisesThePoolUnlessMaxLoadsIsSet(t *testing.T) {
	t.Parallel()
	_, vars := users(t)
	vars["REDIS"] = testserver.Redis(t).URL()
	open := func(settings string) *database {
		yaml := oneCache("SELECT name FROM users WHERE code = ?", "fleet_max_loads: 2\n    "+settings, "")
		return start(t, yaml+"redis:\n  url: ${REDIS}\n  timeout: 5s\n", vars).databases["db"]
	}
	free, capped := open(""), open("max_loads: 2")
	must(t, free.origin.Override(t.Context(), 12, time.Hour))
	eventually(t, "the pools have grown", func() bool {
		return free.loads.Stats().MaxOpenConnections == 6 && capped.loads.Stats().MaxOpenConnections == 2
	})
}

func TestStrictReachesTheOrigin(t *testing.T) {
	cfg, err := parseConfig("levee.yaml", []byte(oneCache("SELECT ?", "strict: true", "")), env{"DB": "sqlite:db"}.lookup)
	must(t, err)
	must(t, cfg.src.err())
	if !cfg.origins[0].Strict {
		t.Error("the origin is not strict")
	}
}

func TestStrictGatewayThatCannotReachRedisSaysSo(t *testing.T) {
	t.Parallel()
	_, vars := users(t)
	server := testserver.Redis(t)
	vars["REDIS"] = server.URL()
	server.Freeze()
	defer server.Thaw()
	yaml := oneCache("SELECT ?", "strict: true\n    fleet_max_loads: 2\n    max_wait: 10ms", "") + "redis:\n  url: ${REDIS}\n  timeout: 10ms\n"
	cfg, err := parseConfig("levee.yaml", []byte(yaml), vars.lookup)
	must(t, err)
	cfg.origins[0].patience = time.Millisecond
	_, err = open(t.Context(), cfg, quiet)
	if text := fmt.Sprint(err); !strings.Contains(text, "levee.yaml:4: origins.db.strict: ") || !strings.Contains(text, "Redis") {
		t.Errorf("got %v", err)
	}
}

func TestStatementOnAServerOutlastsItsLoad(t *testing.T) {
	load, lose := context.WithCancel(t.Context())
	lose()
	for _, timeout := range []time.Duration{time.Minute, 0} {
		running, stop := context.WithCancel(t.Context())
		ctx, cancel := (&database{dialect: postgresDialect{}, timeout: timeout}).statementContext(load, running)
		if ctx.Err() != nil {
			t.Errorf("with a timeout of %v, the statement ends with its load", timeout)
		}
		if stop(); timeout == 0 && ctx.Err() == nil {
			t.Error("a statement with no timeout outlasts the gateway")
		}
		cancel()
	}
}

func TestSQLiteValuesAreExact(t *testing.T) {
	db, vars := users(t)
	execute(t, db, "CREATE TABLE kinds (id INTEGER, f REAL, absent TEXT, raw BLOB, empty BLOB, day DATE, at TIMESTAMP)",
		"INSERT INTO kinds VALUES (9007199254740993, 0.1, NULL, x'00ff', x'', '2024-02-29', '2024-06-01 12:00:00.25+02:00')")
	start(t, oneCache("SELECT * FROM kinds WHERE id = ? AND id = ?;", "", ""), vars).expect(t, "GET /v1/c/9007199254740993", 200,
		`{"id":9007199254740993,"f":0.1,"absent":null,"raw":"AP8=","empty":"","day":"2024-02-29","at":"2024-06-01T10:00:00.25Z"}`)
}

func TestSQLiteStopsASlowLoad(t *testing.T) {
	_, vars := users(t)
	const endless = "WITH RECURSIVE up (n) AS (SELECT ? UNION ALL SELECT n FROM up) SELECT COUNT(*) FROM up"
	g := start(t, oneCache(endless, "timeout: 500ms", ""), vars)
	g.expect(t, "GET /v1/c/1", 504, "origin_timeout")
	eventually(t, "the permit is back", func() bool { return g.databases["db"].origin.Stats().Running == 0 })
}

func TestGatewaysShareValuesAndInvalidationsThroughRedis(t *testing.T) {
	t.Parallel()
	db, vars := users(t)
	redis := testserver.Redis(t)
	vars["REDIS"] = redis.URL()
	const yaml = usersConfig + "redis:\n  url: ${REDIS}\n  timeout: 5s\n"
	a, b, reshaped := start(t, yaml, vars), start(t, yaml, vars), start(t, strings.Replace(yaml, "SELECT name", "SELECT code", 1), vars)
	for _, g := range []site{a, b, reshaped} {
		must(t, g.caches["user"].WaitSynced(t.Context()))
	}
	a.expect(t, "GET /v1/user/u1", 200, "Ada")
	expectHeader(t, b.expect(t, "GET /v1/user/u1", 200, "Ada"), "Cache-Status", "levee; hit; detail=redis")
	reshaped.expect(t, "GET /v1/user/u1", 200, `{"code":"u1"}`)

	execute(t, db, "UPDATE users SET name = 'New'")
	a.expect(t, "DELETE /v1/user/u1", 204, "")
	eventually(t, "the other gateway has the new value", func() bool { return strings.Contains(b.do("GET /v1/user/u1").Body.String(), "New") })

	redis.Kill()
	a.expect(t, "DELETE /v1/user/u2", 202, "")
	a.expect(t, "GET /v1/user/u2", 200, "New")
	a.expect(t, "GET /healthz", 200, "ok")
}
