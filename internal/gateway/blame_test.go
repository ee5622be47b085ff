package gateway

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/levee/levee"
)

// A badKey makes a sound query fail.
type badKey struct{ query, key string }

// An outage is a statement after which a query fails, whatever its key.
type outage struct{ statement, query string }

var (
	mysqlSearches = []string{
		"CREATE TABLE words (body VARCHAR(50) CHARACTER SET latin1, FULLTEXT (body))",
		"INSERT INTO words VALUES ('kettle')",
		"CREATE FUNCTION picky(k TEXT) RETURNS INT NO SQL BEGIN SIGNAL SQLSTATE '45000'; RETURN 1; END",
		"CREATE FUNCTION choosy(k TEXT) RETURNS INT NO SQL BEGIN CASE k WHEN 'a' THEN RETURN 1; END CASE; END",
		"CREATE FUNCTION counted(k TEXT) RETURNS INT READS SQL DATA RETURN (SELECT COUNT(*) FROM words)",
	}
	mysqlBadKeys = []badKey{
		{mysqlSearch, "+-("},
		{mysqlSearch, "a@b.c"},
		{mysqlSearch, strings.Repeat("(", 500) + "a" + strings.Repeat(")", 500)},
		{mysqlJSONTable, "["},
		{mysqlJSONTable, "[[1]]"},
		{"SELECT ST_Distance_Sphere(POINT(?, 1), POINT(1, 1))", "500"},
		{mysqlSearch, `"` + strings.Repeat("kettle ", 140) + `" @2`},
		{"SELECT body FROM words WHERE body REGEXP ?", "("},
		{"SELECT REGEXP_REPLACE(body, ?, '') FROM words", "[z-a]"},
		{"SELECT body FROM words WHERE body LIKE 'k%' ESCAPE ?", "ab"},
		{"SELECT EXTRACTVALUE('<a/>', ?)", "/a["},
		{"SELECT EXTRACTVALUE('<a/>', ?)", "/a[$x]"},
		{"SELECT body FROM words WHERE body = ?", "😀"},
		{"SELECT EXP(?)", "1000"},
		{"SELECT picky(?)", "x"},
		{"SELECT choosy(?)", "x"},
	}
	mysqlOutages = []outage{
		{"ALTER TABLE words ADD other INT, DROP INDEX body", mysqlSearch},
		{"DROP FUNCTION picky", "SELECT picky(?)"},
		{"ALTER TABLE words DROP body", "SELECT body FROM words WHERE body = ?"},
		{"DROP TABLE words", "SELECT * FROM words WHERE other = ?"},
		{"SELECT 1", "SELECT counted(?)"},
	}

	postgresSearches = []string{
		"CREATE TABLE words (body text)",
		"INSERT INTO words VALUES ('kettle')",
		"CREATE DOMAIN short AS text CHECK (length(VALUE) < 3)",
		"CREATE FUNCTION picky(k text) RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END'",
		"CREATE FUNCTION counted(k text) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM words); END'",
	}
	postgresBadKeys = []badKey{
		{postgresSearch, "a & & b"},
		{"SELECT body FROM words WHERE to_tsvector(body) @@ $1::tsquery", "a b"},
		{"SELECT $1::tsquery", strings.Repeat("!", 100) + "a"},
		{"SELECT to_tsvector($1::regconfig, body) FROM words", "klingon"},
		{"SELECT body FROM words WHERE body ~ $1", "("},
		{"SELECT body FROM words WHERE body SIMILAR TO $1", "("},
		{"SELECT body FROM words WHERE body LIKE $1", `k\`},
		{"SELECT body FROM words WHERE body LIKE 'k%' ESCAPE $1", "ab"},
		{"SELECT jsonb_path_query('{}', $1)", "$["},
		{"SELECT jsonb_path_query('{}', $1)", "$missing"},
		{"SELECT jsonb_path_query('{}', $1)", "strict $.a"},
		{"SELECT $1::regclass", "nothing"},
		{"SELECT $1::text::regclass", "nothing"},
		{"SELECT $1::regclass", "nowhere.nothing"},
		{"SELECT $1::regclass", "a.b.c"},
		{"SELECT $1::regclass", `"`},
		{"SELECT $1::regtype", "int int"},
		{"SELECT $1::regproc", "abs"},
		{"SELECT pg_database_size($1::name)", "nothing"},
		{"SELECT current_setting($1)", "nothing"},
		{"SELECT date_trunc($1, now())", "timezone"},
		{"SELECT now() AT TIME ZONE $1", "Nowhere"},
		{"SELECT repeat('ab', $1)", "2000000000"},
		{"SELECT $1::short", "long"},
		{"SELECT picky($1)", "x"},
	}
	postgresOutages = []outage{
		{"REVOKE EXECUTE ON FUNCTION picky FROM PUBLIC", "SELECT picky($1)"},
		{"DROP FUNCTION picky", "SELECT picky($1)"},
		{"ALTER TABLE words DROP body", postgresSearch},
		{"DROP TABLE words", "SELECT * FROM words WHERE $1 = ''"},
		{"SELECT 1", "SELECT counted($1)"},
		{"SELECT 1", "SELECT id FROM kinds WHERE word = $1 FOR UPDATE"},
		{"SELECT 1", "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(600), $1::text"},
	}
)

const (
	mysqlSearch    = "SELECT body FROM words WHERE MATCH (body) AGAINST (? IN BOOLEAN MODE)"
	mysqlJSONTable = "SELECT * FROM JSON_TABLE(?, '$[*]' COLUMNS (a INT PATH '$' ERROR ON ERROR)) t"
	postgresSearch = "SELECT body FROM words WHERE to_tsvector(body) @@ to_tsquery($1)"
)

func (s server) testBlame(t *testing.T, admin *sql.DB, vars env) {
	execute(t, admin, s.searches...)
	g := start(t, oneCache(s.badKeys[0].query, "", ""), vars)
	d := g.databases["db"]
	for i := range 25 {
		g.expect(t, fmt.Sprint("GET /v1/c/((", i), 502, "origin_failed")
	}
	g.expect(t, "GET /v1/c/kettle", 200, "kettle")
	if n := d.origin.Stats().Failures; n != 0 {
		t.Errorf("the breaker counted %d malformed searches", n)
	}

	for _, bad := range s.badKeys {
		if _, err := d.oneRow(t, bad.query, bad.key); !errors.Is(err, errUnusable) {
			t.Errorf("%s with %.20q: got %v", bad.query, bad.key, err)
		}
	}
	for _, o := range s.outages {
		execute(t, admin, o.statement)
		if _, err := d.oneRow(t, o.query, "kettle"); err == nil || errors.Is(err, errUnusable) || errors.Is(err, levee.ErrNotFound) {
			t.Errorf("%s after %s: got %v", o.query, o.statement, err)
		}
	}
	g.expect(t, "GET /v1/c/pot", 502, "origin_failed")
	if n := d.origin.Stats().Failures; n != 1 {
		t.Errorf("the breaker counted %d failures for a table that has gone", n)
	}
}

func TestSQLiteBlamesTheKey(t *testing.T) {
	db, vars := users(t)
	server{
		searches: []string{"CREATE VIRTUAL TABLE words USING fts5(body)", "INSERT INTO words VALUES ('kettle')"},
		badKeys: []badKey{
			{"SELECT body FROM words WHERE words MATCH ?", "a AND"},
			{"SELECT body FROM words WHERE words MATCH ?", `"no such table": a`},
			{"SELECT json_extract('{}', ?)", "no such table"},
			{"SELECT 'a' LIKE 'a' ESCAPE ?", "ab"},
			{"SELECT 1 LIMIT ?", "x"},
			{"SELECT zeroblob(?)", "9000000000"},
		},
		outages: []outage{{"DROP TABLE words", "SELECT body FROM words WHERE body = ?"}},
	}.testBlame(t, db, vars)
}
