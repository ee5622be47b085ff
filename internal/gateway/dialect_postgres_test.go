package gateway

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

func testPostgres(t *testing.T, s server, db *scratch.Database, admin *sql.DB) {
	run := func(name string, test func(*testing.T)) {
		eventually(t, "the account has no connection", func() bool { return s.connected(t, admin) == 0 })
		t.Run(name, test)
	}
	run("values are those of pgx's driver", func(t *testing.T) { testSameAsPgx(t, db.URL()) })
	run("a wait for a lock is part of the timeout", func(t *testing.T) { testLockWait(t, admin, db.URL()) })
	for _, mode := range []string{"session", "transaction"} {
		run("behind PgBouncer in "+mode+" mode", func(t *testing.T) {
			url := testserver.PgBouncer(t, db, mode).URL()
			for name, test := range map[string]func(*testing.T, *sql.DB, env){
				"values are exact":                  s.testValues,
				"mistakes are found at start":       s.testMistakes,
				"a query cannot write to its table": s.testReadOnly,
				"filters are scanned":               s.testAbandonedScan,
				"reads outlast schema changes":      s.testSchemaChanges,
				"the server stops slow loads only":  testPooledTimeout,
				"keys are bound in every mode":      testExecModes,
				"sessions are left as they were":    testSharedSessions,
			} {
				t.Run(name, func(t *testing.T) { test(t, admin, env{"DB": url}) })
			}
		})
	}
}

// bareDatabase returns a database without an origin, whose timeout no check at start has to meet.
func bareDatabase(t *testing.T, url string, timeout time.Duration) *database {
	dialect, err := newDialect(url, "")
	must(t, err)
	loads, err := dialect.open(timeout)
	must(t, err)
	d := &database{dialect: dialect, loads: loads}
	t.Cleanup(d.close)
	return d
}

// testSameAsPgx has settings that change the text of dates, floats and bytes.
func testSameAsPgx(t *testing.T, url string) {
	url += "?DateStyle=German&extra_float_digits=-3&bytea_output=escape&TimeZone=Asia/Kathmandu"
	const query = `SELECT 1::int2 a, 2::int4 b, 3::oid c, '4'::xid d, '5'::cid e, pi() f, pi()::real g, 'NaN'::real h, false i,
		''::bytea j, '\x5c00'::bytea k, '0044-03-15 BC'::date l, '-infinity'::date m, 'infinity'::timestamp n,
		'1800-01-01 00:00+00'::timestamptz o, '12345-01-01'::timestamp p, '{"a": [1.0]}'::json q, '<a/>'::xml r, ''::text s,
		'a'::char(3) t, '1 day'::interval u, '12:00'::time v, ARRAY['2024-02-29'::date] w, 1.50::money x, ROW(1, 'a') y,
		'1e-20'::numeric z, NULL::date aa, $1::uuid ab, 2 = ANY($2) ac, $3::text ad, $4::text ae`
	args := []any{"A0EEBC999C0B4EF8BB6D6BB9BD380A11", `{"1","2"}`, "", nil}
	ours := bareDatabase(t, url, time.Minute)
	pgx, err := sql.Open("pgx/v5", url)
	must(t, err)
	defer pgx.Close()
	want, err := (&database{dialect: ours.dialect, loads: pgx}).oneRow(t, query, args...)
	must(t, err)
	if got, err := ours.oneRow(t, query, args...); got != want || !strings.HasSuffix(got, `"ac":true,"ad":"","ae":null}`) {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

func testLockWait(t *testing.T, admin *sql.DB, url string) {
	const query = "SELECT setting::int AS ms FROM kinds, pg_settings WHERE name = $1"
	tx, err := admin.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = tx.Rollback() }() // it has ended, unless the test has failed
	_, err = tx.ExecContext(t.Context(), "LOCK kinds")
	must(t, err)

	var got string
	var loadErr error
	var load sync.WaitGroup
	patient := bareDatabase(t, url, time.Minute)
	load.Go(func() { got, loadErr = patient.oneRow(t, query, "statement_timeout") })
	eventually(t, "the load waits for the lock", func() (waits bool) {
		must(t, tx.QueryRowContext(t.Context(), "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").Scan(&waits))
		return waits
	})
	began := time.Now()
	_, err = bareDatabase(t, url, 50*time.Millisecond).oneRow(t, query, "statement_timeout")
	expectStoppedByServer(t, err)
	waited := time.Since(began)
	must(t, tx.Rollback())
	load.Wait()
	must(t, loadErr)
	var left int64
	if _, err := fmt.Sscanf(got, `{"ms":%d}`, &left); err != nil || left <= 0 || left > (time.Minute-waited).Milliseconds() {
		t.Errorf("after %v of a minute, the statement's timeout is %s", waited, got)
	}
}

func expectStoppedByServer(t *testing.T, err error) {
	t.Helper()
	if _, fromServer := errors.AsType[*pgconn.PgError](err); !fromServer || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("want the server's timeout, got %v", err)
	}
}

func testPooledTimeout(t *testing.T, _ *sql.DB, vars env) {
	_, err := bareDatabase(t, vars["DB"], 50*time.Millisecond).oneRow(t, "SELECT pg_sleep($1)", "20")
	expectStoppedByServer(t, err)

	d := start(t, oneCache("SELECT $1::text", "", ""), vars).databases["db"]
	var got string
	must(t, d.scan(t.Context(), "SELECT current_setting('statement_timeout') || current_setting('transaction_read_only')", func(rows *sql.Rows) error {
		rows.Next()
		return rows.Scan(&got)
	}))
	if got != "0on" {
		t.Errorf("a scan's timeout and read-only setting are %q", got)
	}
}

func testExecModes(t *testing.T, _ *sql.DB, vars env) {
	const query = "SELECT current_query() AS q, $1::text AS k"
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		d := bareDatabase(t, vars["DB"]+"?statement_cache_capacity=0&application_name=levee&default_query_exec_mode="+mode, time.Minute)
		if got, err := d.oneRow(t, query, "it's"); got != `{"q":"`+query+`","k":"it's"}` {
			t.Errorf("%s: got %s, %v", mode, got, err)
		}
		d.close()
	}
}

func testSharedSessions(t *testing.T, _ *sql.DB, vars env) {
	t.Run("reads", func(t *testing.T) {
		const query = "SELECT 60 / $1::int AS n, set_config('lock_timeout', '1h', false) FROM kinds"
		g := start(t, oneCache(query, fmt.Sprint("max_wait: off\n    max_loads: ", testserver.MaxConnections), ""), vars)
		var reads sync.WaitGroup
		for i := 1; i <= 60; i++ {
			reads.Go(func() { g.expect(t, fmt.Sprint("GET /v1/c/", i), 200, fmt.Sprintf(`{"n":%d,`, 60/i)) })
		}
		reads.Wait()
		g.expect(t, "GET /v1/c/0", 502, "origin_failed")
		g.expect(t, "GET /v1/c/word", 404, "not_found")
	})

	// Another program holds all of the pooler's sessions at once, so that it sees each one.
	other, err := sql.Open("pgx/v5", vars["DB"]+"?default_query_exec_mode=exec")
	must(t, err)
	defer other.Close()
	for range testserver.MaxConnections {
		tx, err := other.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { must(t, tx.Rollback()) }()
		var left string
		must(t, tx.QueryRowContext(t.Context(), `SELECT concat_ws(' ', (SELECT string_agg(name, ' ') FROM pg_prepared_statements),
			(SELECT string_agg(name, ' ') FROM pg_settings WHERE name ~ 'timeout|read_only' AND setting <> boot_val))`).Scan(&left))
		if left != "" {
			t.Errorf("a session is left with %s", left)
		}
	}
}
