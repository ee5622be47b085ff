package gateway

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A schemaChange is a statement, and the row that the table changing then has.
type schemaChange struct{ statement, json string }

var (
	mysqlChanges = []schemaChange{
		{"ALTER TABLE changing MODIFY v VARCHAR(300)", `{"id":1,"v":"7"}`},
		{"ALTER TABLE changing MODIFY v BIGINT", `{"id":1,"v":7}`},
		{"ALTER TABLE changing ADD day DATE DEFAULT '2024-02-29'", `{"id":1,"v":7,"day":"2024-02-29"}`},
		{"ALTER TABLE changing MODIFY id VARCHAR(9)", `{"id":"1","v":7,"day":"2024-02-29"}`},
		{"ALTER TABLE changing DROP v", `{"id":"1","day":"2024-02-29"}`},
	}
	postgresChanges = []schemaChange{
		{"ALTER TABLE changing ALTER v TYPE varchar(300)", `{"id":1,"v":"7"}`},
		{"ALTER TABLE changing ALTER v TYPE bigint USING v::bigint", `{"id":1,"v":7}`},
		{"ALTER TABLE changing ADD day date DEFAULT '2024-02-29'", `{"id":1,"v":7,"day":"2024-02-29"}`},
		{"ALTER TABLE changing ALTER id TYPE text", `{"id":"1","v":7,"day":"2024-02-29"}`},
		{"ALTER TABLE changing DROP v", `{"id":"1","day":"2024-02-29"}`},
	}
	sqliteChanges = []schemaChange{
		{"ALTER TABLE changing ADD day DATE DEFAULT '2024-02-29'", `{"id":1,"v":"7","day":"2024-02-29"}`},
		{"ALTER TABLE changing RENAME v TO w", `{"id":1,"w":"7","day":"2024-02-29"}`},
		{"ALTER TABLE changing DROP w", `{"id":1,"day":"2024-02-29"}`},
	}
)

// testSchemaChanges has one connection, so that each read follows another in its session.
func (s server) testSchemaChanges(t *testing.T, admin *sql.DB, vars env) {
	execute(t, admin, "CREATE TABLE changing (id INTEGER, v VARCHAR(10))", "INSERT INTO changing VALUES (1, '7')")
	defer execute(t, admin, "DROP TABLE changing")
	g := start(t, oneCache("SELECT * FROM changing WHERE id = "+s.key, "max_loads: 1", ""), vars)
	g.expect(t, "GET /v1/c/1", 200, `{"id":1,"v":"7"}`)
	for _, change := range s.changes {
		execute(t, admin, change.statement)
		g.expect(t, "DELETE /v1/c/1", 204, "")
		g.expect(t, "GET /v1/c/1", 200, change.json)
	}
}

func TestSQLiteReadsOutlastSchemaChanges(t *testing.T) {
	db, vars := users(t)
	server{key: "?", changes: sqliteChanges}.testSchemaChanges(t, db, vars)
}

func (s server) testNoStatementsKept(t *testing.T, _ *sql.DB, vars env) {
	d := start(t, oneCache("SELECT id FROM kinds WHERE id = "+s.key, "max_loads: 1", ""), vars).databases["db"]
	var list []string
	for n := 1; n <= 100; n++ {
		list = append(list, strings.Replace(s.key, "1", fmt.Sprint(n), 1))
		args := append(slices.Repeat([]any{nil}, n-1), "9007199254740993")
		if got, err := d.oneRow(t, "SELECT id FROM kinds WHERE id IN ("+strings.Join(list, ", ")+")", args...); got != `{"id":9007199254740993}` {
			t.Fatalf("with %d parameters: %s, %v", n, got, err)
		}
	}
	var label string
	var kept int
	must(t, d.loads.QueryRowContext(t.Context(), s.statements).Scan(&label, &kept))
	if kept != 0 {
		t.Errorf("the server keeps %d statements", kept)
	}
}

// oneRow runs a query as a cache with rows: one would.
func (d *database) oneRow(t *testing.T, query string, args ...any) (string, error) {
	l := loader{cacheConfig: &cacheConfig{src: new(source), query: query, key: keyForm{declared: true}}, db: d, running: t.Context()}
	v, err := l.loadWith(t.Context(), args)
	return strings.TrimSpace(string(v.body)), err
}
