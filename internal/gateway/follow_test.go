package gateway

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

// A followedKey is a column with a value, and the spellings of that value by which a reader finds its row.
type followedKey struct {
	on, column, value, part string
	cached, uncached        []string
}

var followedKeys = []followedKey{
	{"sqlite mysql postgres", "integer", "7", "k", []string{"7"}, []string{"007", "+7"}},
	{"sqlite mysql postgres", "integer", "7", "{name: k, type: integer}", []string{"7", "007"}, nil},
	{"sqlite mysql postgres", "varchar(20)", `'a:b\\/é'`, "k", nil, nil},
	{"sqlite mysql postgres", "date", "'2024-06-01'", "k", []string{"2024-06-01"}, nil},
	{"mysql postgres", "decimal(9, 2)", "1.5", "k", []string{"1.5", "1.50"}, []string{"1.500", "01.5"}},
	{"mysql", "varchar(20)", "'Ab'", "k", []string{"Ab", "ab", "AB"}, nil},
	{"mysql", "varchar(20)", "'Ab'", "{name: k, fold_case: true}", []string{"Ab", "aB"}, nil},
	{"mysql", "varchar(20) COLLATE utf8mb4_bin", "'ab'", "k", []string{"ab"}, []string{"ab "}},
	{"mysql", "datetime(3)", "'2024-06-01 10:00:00.25'", "k", []string{"2024-06-01T10:00:00.250", "2024-06-01 10:00:00.25"}, []string{"2024-6-1 10:00:00.25"}},
	{"postgres", "timestamptz", "'2024-06-01 12:00+02'", "k", []string{"2024-06-01T10:00:00Z"}, []string{"2024-06-01T12:00:00+02:00"}},
	{"postgres", "uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "k",
		[]string{"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"}, []string{"{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"}},
	{"postgres", "boolean", "true", "k", []string{"true", "t"}, []string{"yes"}},
	{"postgres", "char(4)", "'ab'", "k", []string{"ab", "ab  "}, []string{"ab "}},
	{"postgres", "bytea", `'\x00ff'`, "k", []string{`\x00ff`}, nil},
	{"sqlite", "datetime", "'2024-06-01 10:00:00'", "k", []string{"2024-06-01 10:00:00"}, nil},
}

func runSetup(t *testing.T, admin *sql.DB, yaml string) {
	t.Helper()
	var script bytes.Buffer
	must(t, PrintSetup(t.Context(), writeFile(t, yaml), &script))
	parts := []string{script.String()} // which SQLite runs whole
	if !strings.Contains(yaml, "sqlite:") {
		parts = strings.SplitAfter(strings.TrimSpace(script.String()), ";\n")
	}
	var statement string
	for _, part := range parts {
		if statement += part; strings.Count(statement, "$levee$")%2 == 1 {
			continue // as psql does inside a quoted block
		}
		if !strings.HasSuffix(statement, "no SQL to run.") {
			execute(t, admin, statement)
		}
		statement = ""
	}
}

func (s site) catchUp(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, s.followings[0].follower.WaitCaughtUp(ctx))
}

// Each column is the key of one cache, and a tag of another.
func TestAChangeReachesEverySpellingOfItsKeyAndTag(t *testing.T) {
	for engine, start := range map[string]func(testing.TB) *scratch.Database{
		"sqlite":   nil,
		"mysql":    func(t testing.TB) *scratch.Database { return testserver.MySQL(t, scratch.WithBinlog()...) },
		"postgres": func(t testing.TB) *scratch.Database { return testserver.Postgres(t, "-c", "wal_level=logical") },
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			admin, vars := users(t)
			origin := "{url: '" + vars["DB"] + "', follow: outbox}"
			if start != nil {
				db := start(t)
				client, err := orders.Table{Source: orders.Source{URL: db.AdminURL()}}.Open()
				must(t, err)
				defer client.Close()
				admin, origin = client.DB, "{url: '"+db.URL()+"', max_loads: 2, follow: log, follow_url: '"+db.AdminURL()+"'}"
			}
			testSpellings(t, engine, admin, "origins: {db: "+origin+"}\ncaches:\n")
		})
	}
}

func testSpellings(t *testing.T, engine string, admin *sql.DB, yaml string) {
	parameter := map[bool]string{true: "$1", false: "?"}[engine == "postgres"]
	columns, values := "id integer PRIMARY KEY, price integer, code varchar(9)", "1, 1, 'a:b'"
	requests := map[string]bool{"/v1/pair/1/a:b": true, "/v1/sum/0": true} // and whether each is cached
	yaml += fmt.Sprintf(`  pair: {origin: db, ttl: 1h, key: [id, code], query: 'SELECT price FROM kinds WHERE id = %s AND code = %s',
    invalidate_on: [{table: kinds, key: '{id}/{code}'}]}
  sum: {origin: db, ttl: 1h, query: 'SELECT MAX(price) AS price FROM kinds WHERE id > %[1]s', invalidate_on: [{table: kinds}]}
`, parameter, strings.Replace(parameter, "1", "2", 1))
	for i, k := range followedKeys {
		if !strings.Contains(k.on, engine) {
			continue
		}
		columns, values = columns+fmt.Sprintf(", c%d %s", i, k.column), values+", "+k.value
		yaml += fmt.Sprintf(`  key%d: {origin: db, ttl: 1h, key: [%s], query: 'SELECT price FROM kinds WHERE c%[1]d = %[3]s', invalidate_on: [{table: kinds, key: '{c%[1]d}'}]}
  tag%[1]d: {origin: db, ttl: 1h, query: 'SELECT price, c%[1]d FROM kinds WHERE id = %[3]s', tags: ['t%[1]d:{c%[1]d}'], invalidate_on: [{table: kinds, tag: 't%[1]d:{c%[1]d}'}]}
`, i, k.part, parameter)
		requests[fmt.Sprintf("/v1/tag%d/1", i)] = true
		for j, spelling := range append(k.cached, k.uncached...) {
			requests[fmt.Sprintf("/v1/key%d/%s", i, url.PathEscape(spelling))] = j < len(k.cached)
		}
	}
	execute(t, admin, "CREATE TABLE kinds ("+columns+")", "INSERT INTO kinds VALUES ("+values+")")
	runSetup(t, admin, yaml)
	g := start(t, yaml, nil)
	g.catchUp(t)

	for path, cached := range requests {
		g.expect(t, "GET "+path, 200, `"price":1`)
		if status := g.expect(t, "GET "+path, 200, `"price":1`).Get("Cache-Status"); strings.Contains(status, "hit") != cached {
			t.Errorf("%s: the second read has %q", path, status)
		}
	}
	before := g.followings[0].follower.Stats().Clears
	execute(t, admin, "UPDATE kinds SET price = 2")
	g.catchUp(t)
	for path := range requests {
		g.expect(t, "GET "+path, 200, `"price":2`)
	}
	if clears := g.followings[0].follower.Stats().Clears - before; clears != 1 {
		t.Errorf("%d caches were cleared; want only sum", clears)
	}
	g.expect(t, "GET /metrics", 200, `levee_follower_active{follower="db"} 1`)
}

func TestFollowAloneServesAFleetOfTheLibrary(t *testing.T) {
	redis := testserver.Redis(t)
	db, vars := users(t)
	yaml := "token: ${NOT_SET}\nredis: {url: '" + redis.URL() + "'}\norigins: {db: {url: '" + vars["DB"] + `', follow: outbox}}
caches:
  user:
    key: [code, name]
    invalidate_on: [{table: users, key: '{code}/{name}'}]
`
	err := Follow(t.Context(), writeFile(t, yaml), Options{Log: quiet})
	if want := "levee.yaml:3: origins.db.follow: the outbox table levee_outbox_db does not exist"; !strings.Contains(fmt.Sprint(err), want) {
		t.Fatalf("before the set-up: %v", err)
	}
	runSetup(t, db, yaml)
	yaml = strings.TrimPrefix(yaml, "token: ${NOT_SET}")
	address, stop := listening(t, func(ctx context.Context, opts Options) error { return Follow(ctx, writeFile(t, yaml), opts) })
	eventually(t, "the outbox is empty", func() bool {
		var rows int
		return db.QueryRow("SELECT COUNT(*) FROM levee_outbox_db").Scan(&rows) == nil && rows == 0
	})

	store, err := levee.OpenStore(redis.URL(), levee.StoreConfig{Logger: quiet})
	must(t, err)
	defer store.Close()
	type key struct{ Code, Name string }
	c, err := levee.New(levee.Config[key, int]{Name: "user", Store: store, TTL: time.Hour, Load: func(ctx context.Context, k key) (n int, err error) {
		err = db.QueryRowContext(ctx, "SELECT COUNT(*) FROM users WHERE code = ? AND name = ?", k.Code, k.Name).Scan(&n)
		return n, err
	}})
	must(t, err)
	defer c.Close()
	count := func(want int) func() bool {
		return func() bool {
			n, err := c.Get(t.Context(), key{`a/b:\`, "Eve"})
			return err == nil && n == want
		}
	}
	eventually(t, "there is no such user", count(0))
	execute(t, db, `INSERT INTO users VALUES ('a/b:\', 'Eve')`)
	eventually(t, "the insert is seen", count(1))
	if _, body := fetch(address + "/metrics"); !strings.Contains(body, `levee_follower_rows_total{follower="db"} 1`) {
		t.Errorf("the metrics are %s", body)
	}
	must(t, stop())
}

func TestMistakesInFollowing(t *testing.T) {
	db, vars := users(t)
	config := func(origin, cache string) string {
		return oneCache("SELECT name FROM users WHERE code = ?", origin, cache)
	}
	const outbox, rule = "follow: outbox", "invalidate_on: [{table: users, key: '{code}'}]"
	for _, c := range []struct{ origin, cache, want string }{
		{"follow: binlog", rule, `4: origins.db.follow: "binlog" is neither outbox nor log`},
		{"follow: log", rule, "4: origins.db.follow: cannot be log, as SQLite"},
		{outbox, "", "4: origins.db.follow: has nothing to do"},
		{"", rule, "10: caches.c.invalidate_on: needs follow"},
		{"outbox_poll: 1s", "", "4: origins.db.outbox_poll: has no use without follow: outbox"},
		{outbox + "\n    outbox_poll: 1m", rule, "must be from 1ms to 1s"},
		{outbox, "invalidate_on: [{table: users, key: {code}}]", "invalidate_on.0.key: must be text in quotes"},
		{outbox, "invalidate_on: [{table: users, key: '{code'}]", "invalidate_on.0.key: is not a key such as"},
		{outbox, "invalidate_on: [{table: users, key: ''}]", "invalidate_on.0.key: is empty"},
		{outbox, "invalidate_on: [{key: '{code}'}]", "invalidate_on.0.table: is required"},
		{outbox, "invalidate_on: [{table: users, key: '{code}', tag: a}]", "has both key and tag"},
		{outbox, "key: [a, b]\n    " + rule, "must have the 2 parts"},
		{outbox, "invalidate_on: [{table: users, key: '{id}'}]", "the table users has no column id"},
		{outbox, rule, "the triggers of users are missing"},
	} {
		if _, err := tryOpen(t, config(c.origin, c.cache), vars); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s with %s: got %v, want %s", c.origin, c.cache, err, c.want)
		}
	}

	price, offer := &ruleConfig{tag: new(tagTemplate)}, &ruleConfig{tag: new(tagTemplate)}
	if price.tag.Text, offer.tag.Text = "price:{id}", "offer:{id}"; price.version(nil) == offer.version(nil) {
		t.Error("two tags of one column count as one rule")
	}

	t.Setenv("DB", vars["DB"])
	yaml := config(outbox, "filter: {query: SELECT code FROM users}\n    invalidate_on: [{table: users, tag: 'user:{code}'}]")
	if err := Follow(t.Context(), writeFile(t, yaml), Options{Log: quiet}); !strings.Contains(fmt.Sprint(err), "redis: is required") {
		t.Errorf("without Redis: %v", err)
	}
	runSetup(t, db, yaml+"# sqlite:")
	var log bytes.Buffer
	must(t, Check(t.Context(), writeFile(t, yaml), Options{Listen: "127.0.0.1:0", Log: slog.New(slog.NewTextHandler(&log, nil))}))
	for _, want := range []string{"does not tell a filter", "gives its entries none"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q: %s", want, &log)
		}
	}
}

func TestTheAuditIsASetting(t *testing.T) {
	_, vars := users(t)
	if _, err := tryOpen(t, usersConfig+"    audit: 5000\n", vars); !strings.Contains(fmt.Sprint(err), "9: caches.user.audit: is 5000; it must be from") {
		t.Errorf("got %v", err)
	}
	g := start(t, usersConfig+"    audit: 100\n", vars)
	eventually(t, "a hit is audited", func() bool {
		g.expect(t, "GET /v1/user/u1", 200, "Ada")
		return g.caches["user"].Stats().Audited > 0
	})
}
