package gateway

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

const shopConfig = `origins:
  db: {url: "${DB}"}
caches:
  by-id: &cache
    origin: db
    ttl: 1h
    key: [{name: id, type: integer}]
    query: SELECT price FROM product WHERE id = $1
    batch_query: SELECT id, price FROM product WHERE id IN ($1)
    tags: ['product:{id}']
  by-slug:
    <<: *cache
    key: [{name: tenant, fold_case: true, pattern: '[a-z]+'}, slug]
    query: SELECT id, price FROM product WHERE tenant = $1 AND slug = $2
    batch_query: SELECT tenant, slug, id, price FROM product WHERE (tenant, slug) IN ($1)
    tags: ['tenant:{tenant}', 'product:{id}']
  list:
    <<: *cache
    key: [tenant]
    rows: many
    empty: ok
    query: SELECT id, price FROM product WHERE tenant = $1 ORDER BY id; -- a comment
    batch_query: SELECT tenant, id, price FROM product WHERE tenant IN ($1) ORDER BY id
`

// A store is one kind of database, with an account that may change it.
type store struct {
	name  string
	admin *sql.DB
	vars  env
}

func sqliteStore(t *testing.T) store {
	db, vars := users(t)
	return store{"SQLite", db, vars}
}

// start takes a config that is written for PostgreSQL.
func (s store) start(t *testing.T, yaml string) site {
	if s.name != "PostgreSQL" {
		yaml = strings.NewReplacer("$1", "?", "$2", "?").Replace(yaml)
	}
	return start(t, yaml, s.vars)
}

func (s store) fillShop(t *testing.T) {
	values := []string{"(1, 'acme', 'kettle', 10)", "(2, 'acme', 'a/b:c', 20)", "(3, 'other', 'kettle', 30)"}
	for id := 100; id < 190; id++ {
		values = append(values, fmt.Sprintf("(%d, 'bulk', 's%[1]d', %[1]d)", id))
	}
	execute(t, s.admin, "DROP TABLE IF EXISTS product", "CREATE TABLE product (id INTEGER, tenant VARCHAR(20), slug VARCHAR(20), price INTEGER)",
		"INSERT INTO product VALUES "+strings.Join(values, ", "))
}

func (s site) expectLoads(t *testing.T, cache string, want uint64) {
	t.Helper()
	if got := s.caches[cache].Stats().Loads; got != want {
		t.Errorf("%s has made %d loads, want %d", cache, got, want)
	}
}

// realQueries are the tests that run on each kind of database.
var realQueries = map[string]func(store, *testing.T){
	"keys have parts":                        store.testKeyParts,
	"tags reach every cache":                 store.testTags,
	"a batch is one statement":               store.testBatchQuery,
	"a batch answers as single reads do":     store.testBatchAgreesWithSingleReads,
	"a filter hides no row of any type":      store.testFilterKeyTypes,
	"mistakes in queries are found at start": store.testQueryMistakes,
}

func TestRealQueriesOnSQLite(t *testing.T) {
	for name, test := range realQueries {
		t.Run(name, func(t *testing.T) { test(sqliteStore(t), t) })
	}
}

func (s store) testKeyParts(t *testing.T) {
	s.fillShop(t)
	g := s.start(t, shopConfig)
	for _, key := range []string{"1", "001", "+1"} {
		g.expect(t, "GET /v1/by-id/"+key, 200, `{"price":10}`)
	}
	g.expect(t, "GET /v1/by-slug/acme/kettle", 200, `{"id":1,"price":10}`)
	g.expect(t, "GET /v1/by-slug/ACME/kettle", 200, `{"id":1,"price":10}`)
	g.expectLoads(t, "by-id", 1)
	g.expectLoads(t, "by-slug", 1)

	g.expect(t, "GET /v1/by-slug/other/kettle", 200, `"id":3`)
	g.expect(t, "GET /v1/by-slug/acme/a%2Fb:c", 200, `"id":2`)
	g.expect(t, "GET /v1/by-slug/acme/a%2Fb:c|é", 404, "not_found")
	g.expect(t, "GET /v1/by-id/18446744073709551615", 404, "not_found")
	g.expect(t, "GET /v1/list/nobody", 200, "[]\n")
	for _, key := range []string{
		"by-id/1x", "by-id/1.0", "by-id/1/2", "by-id/99999999999999999999", "list/acme/", "by-slug/acme", "by-slug/acme/", "by-slug//kettle",
		"by-slug/acme/a/b:c", "by-slug/acme%2Fkettle", "by-slug/acme1/kettle", "by-slug/%FF/kettle", "by-slug/acme/%0A",
	} {
		g.expect(t, "GET /v1/"+key, 400, "invalid_key")
		g.expect(t, "DELETE /v1/"+key, 400, "invalid_key")
	}

	execute(t, s.admin, "UPDATE product SET price = 11")
	g.expect(t, "DELETE /v1/by-id/0001", 204, "")
	g.expect(t, "GET /v1/by-id/1", 200, `{"price":11}`)
	g.expect(t, "DELETE /v1/by-slug?key=Acme/kettle&key="+url.QueryEscape("acme/a%2Fb:c")+"&key=1/2", 400, "invalid_key")
	g.expect(t, "GET /v1/by-slug/acme/kettle", 200, `"price":11`)
	g.expect(t, "GET /v1/by-slug/acme/a%2Fb:c", 200, `"price":11`)
	g.expect(t, "GET /v1/by-slug/other/kettle", 200, `"price":30`)
}

func (s store) testTags(t *testing.T) {
	s.fillShop(t)
	g := s.start(t, shopConfig)
	g.expect(t, "GET /v1/by-id/1", 200, "10")
	g.expect(t, "GET /v1/by-slug?key=acme/kettle&key=other/kettle&key=acme/new", 200, `"not_found":["acme/new"]`)
	g.expect(t, "GET /v1/list/acme", 200, `[{"id":1,"price":10},{"id":2,"price":20}]`)
	execute(t, s.admin, "UPDATE product SET price = price + 1", "INSERT INTO product VALUES (4, 'acme', 'new', 40)")

	g.expect(t, "DELETE /v1/_tags/product:1", 204, "")
	g.expect(t, "GET /v1/by-id/1", 200, "11")
	g.expect(t, "GET /v1/by-slug/acme/kettle", 200, `"price":11`)
	g.expect(t, "GET /v1/list/acme", 200, `"price":11`)
	g.expect(t, "GET /v1/by-slug/other/kettle", 200, `"price":30`)
	g.expect(t, "GET /v1/by-slug/acme/new", 404, "not_found")

	g.expect(t, "DELETE /v1/_tags?tag=tenant:acme&tag=", 400, "invalid_tag")
	g.expect(t, "GET /v1/by-slug/acme/new", 200, `"id":4`)
	g.expect(t, "DELETE /v1/by-id?key=2&tag=product:3", 204, "")
	g.expect(t, "GET /v1/by-slug/other/kettle", 200, `"price":31`)
}

func (s store) testBatchQuery(t *testing.T) {
	s.fillShop(t)
	// The single query finds nothing, so every value has come from the batch's one statement.
	g := s.start(t, strings.NewReplacer("WHERE id = $1", "WHERE 1 = 0 AND id = $1", "WHERE tenant = $1", "WHERE 1 = 0 AND tenant = $1").Replace(shopConfig))
	ids, slugs := url.Values{}, url.Values{}
	for id := 100; id < 200; id++ {
		ids.Add("key", fmt.Sprint("0", id))
		slugs.Add("key", fmt.Sprint("bulk/s", id))
	}
	g.expect(t, "GET /v1/by-id?"+ids.Encode(), 200, `"0189":{"price":189}},"not_found":["0190",`)
	g.expect(t, "GET /v1/by-slug?"+slugs.Encode(), 200, `"bulk/s189":{"id":189,"price":189}},"not_found":["bulk/s190",`)
	g.expect(t, "GET /v1/list?key=acme&key=nobody&key=other", 200,
		`{"values":{"acme":[{"id":1,"price":10},{"id":2,"price":20}],"nobody":[],"other":[{"id":3,"price":30}]},"not_found":[],"failed":{}}`)
	for _, cache := range []string{"by-id", "by-slug", "list"} {
		g.expectLoads(t, cache, 1)
	}
}

// A twoRows is a type of column, two values, and batches that spell those in several ways.
type twoRows struct {
	columnType, first, second string
	batches                   [][]string
}

var spelledBatches = map[string][]twoRows{
	"": {
		{"INTEGER", "1", "2", [][]string{{"1", "01"}, {"+1", "1"}, {"01", "2"}, {"1", "word", "99999999999", "2", "3"}, {"1.0", "7"}}},
		{"VARCHAR(9)", "'straße'", "'b'", [][]string{{"b", "B"}, {"B", "absent"}, {"b ", "b"}, {"straße", "strase"}, {`"`, `\`, "b"}}},
		{"VARCHAR(9)", "'twice'", "'twice'", [][]string{{"twice", "absent"}}},
		{"DECIMAL(8, 2)", "12.5", "7", [][]string{{"12.50", "12.5"}, {"7.00", "7", "8"}}},
		{"DATE", "'2024-06-01'", "'2024-06-02'", [][]string{{"2024-06-01", "20240601", "2024-06-03"}}},
		{"TIMESTAMP", "'2024-06-01 10:00:00'", "'2024-06-02 10:00:00'", [][]string{{"2024-06-01 10:00:00", "2024-06-01T10:00:00", "2024-06-01T10:00:00Z"}}},
	},
	"MySQL": {{"VARBINARY(9)", "'bob'", "'Ym9i'", [][]string{{"bob", "Ym9i"}, {"bob", "BOB"}}}},
	"PostgreSQL": {
		{"bytea", "'bob'", "'Ym9i'", [][]string{{"bob", "Ym9i"}, {"bob", `\x626f62`}}},
		{"bool", "true", "false", [][]string{{"true", "t"}}},
		{"uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "NULL", [][]string{{"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0eebc999c0b4ef8bb6d6bb9bd380a11"}}},
	},
}

func (s store) testBatchAgreesWithSingleReads(t *testing.T) {
	kinds, lists := slices.Concat(spelledBatches[""], spelledBatches[s.name]), []string{"IN ($1)"}
	if s.name == "PostgreSQL" {
		lists = append(lists, "= ANY($1)")
	}
	columns, first, second, yaml := "n INTEGER", "1", "2", "origins: {db: {url: '${DB}'}}\ncaches:\n"
	for i, kind := range kinds {
		columns, first, second = fmt.Sprint(columns, ", k", i, " ", kind.columnType), first+", "+kind.first, second+", "+kind.second
		for j, list := range lists {
			yaml += fmt.Sprintf("  k%d-%d: {origin: db, ttl: 1h, key: [k%[1]d], query: 'SELECT n FROM spelled WHERE k%[1]d = $1',"+
				" batch_query: 'SELECT n, k%[1]d FROM spelled WHERE k%[1]d %[3]s'}\n", i, j, list)
		}
	}
	execute(t, s.admin, "CREATE TABLE spelled ("+columns+")", "INSERT INTO spelled VALUES ("+first+"), ("+second+")")
	g := s.start(t, yaml)
	for i, kind := range kinds {
		for j := range lists {
			cache := fmt.Sprintf("/v1/k%d-%d", i, j)
			for _, keys := range kind.batches {
				g.expect(t, "DELETE "+cache, 204, "")
				for _, key := range keys {
					g.do("GET " + cache + "/" + url.PathEscape(key))
				}
				request := "GET " + cache + "?" + url.Values{"key": keys}.Encode()
				alone := g.do(request)
				g.expect(t, "DELETE "+cache, 204, "")
				g.expect(t, request, alone.Code, alone.Body.String())
			}
		}
	}
}

func TestBatchThatIsShortOfTimeShedsTheKeysThatItHasYetToLoad(t *testing.T) {
	b := batchLoad{loader{db: &database{timeout: time.Second}}, time.Now().Add(-time.Second), nil, map[string]error{}}
	must(t, b.loadAgain(t.Context(), []string{"a"}, []string{"b", "c"}))
	if err := b.failed["c"]; len(b.failed) != 3 || !errors.Is(err, levee.ErrOverloaded) || !errors.Is(err, errUnusable) {
		t.Errorf("failed: %v", b.failed)
	}
}

// keyTypes has for each database a column's type, a value, and the keys by which a read finds it.
var keyTypes = map[string][][]string{
	"PostgreSQL": {
		{"date", "'2024-06-01'", "2024-06-01", "2024-06-01T00:00:00Z"},
		{"timestamp", "'2024-06-01 12:00:00.25'", "2024-06-01 12:00:00.25", "2024-06-01T12:00:00.25"},
		{"timestamptz", "'2024-06-01 12:00:00+02'", "2024-06-01T10:00:00Z", "2024-06-01 10:00:00+00"},
		{"time", "'12:00'", "12:00:00"}, {"interval", "'1 day'", "1 day"}, {"char(5)", "'ab'", "ab", "ab   "}, {"text", "'é'", "é"},
		{"numeric(6, 2)", "12.5", "12.50", "12.5"}, {"real", "0.1", "0.1"}, {"float8", "3000000", "3000000", "3000000.0"},
		{"bigint", "9007199254740993", "9007199254740993"}, {"smallint", "-7", "-7"}, {"bool", "true", "true", "t"},
		{"uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"},
		{"inet", "'10.0.0.1'", "10.0.0.1"}, {"bytea", "'ab'", "ab", `\x6162`},
	},
	"MySQL": {
		{"DATE", "'2024-06-01'", "2024-06-01"},
		{"DATETIME(3)", "'2024-06-01 12:00:00'", "2024-06-01 12:00:00", "2024-06-01T12:00:00", "2024-06-01 12:00:00.000", "2024-06-01T12:00:00.000"},
		{"TIMESTAMP NULL", "FROM_UNIXTIME(1717243200)", "2024-06-01 12:00:00", "2024-06-01T12:00:00", "2024-06-01T12:00:00Z"},
		{"TIME", "'12:00'", "12:00:00"}, {"YEAR", "2024", "2024"}, {"CHAR(5)", "'ab'", "ab"}, {"VARBINARY(5)", "'ab'", "ab"},
		{"INT(5) ZEROFILL", "7", "7", "00007"}, {"BIGINT(8) ZEROFILL", "7", "7", "00000007"}, {"DECIMAL(6, 2) ZEROFILL", "12.5", "12.50", "12.5", "0012.50"},
		{"DOUBLE", "3000000", "3000000", "3000000.0"}, {"FLOAT", "0.5", "0.5"}, {"BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"},
		{"DOUBLE(8, 2)", "12.5", "12.5", "12.50"}, {"DOUBLE ZEROFILL", "12.5", "00000000000000000012.5"}, {"DOUBLE", "1e15", "1e15"},
		{"BOOL", "TRUE", "1"}, {"ENUM('a', 'b')", "'b'", "b"}, {"BIT(8)", "7", "7"},
	},
	"SQLite": {
		{"DATE", "'2024-06-01'", "2024-06-01"}, {"DATETIME", "'2024-06-01 12:00'", "2024-06-01 12:00"},
		{"TIMESTAMP", "'2024-06-01T12:00:00.250+02:00'", "2024-06-01T12:00:00.250+02:00"},
		{"REAL", "3000000", "3000000", "3000000.0"}, {"REAL", "0.1", "0.1"}, {"NUMERIC", "12.5", "12.5"}, {"INTEGER", "-7", "-7"},
		{"", "7", "7"}, {"", "'7'", "7"}, {"", "1.5", "1.5"}, {"BLOB", "7", "7"}, {"CHAR(5)", "'ab'", "ab"}, {"BOOLEAN", "TRUE", "1"},
	},
}

func (s store) testFilterKeyTypes(t *testing.T) {
	var columns, values []string
	yaml := "origins: {db: {url: '${DB}'}}\ncaches:\n"
	for i, kind := range keyTypes[s.name] {
		columns, values = append(columns, fmt.Sprint("k", i, " ", kind[0])), append(values, kind[1])
		yaml += fmt.Sprintf("  k%d: {origin: db, ttl: 1h, query: 'SELECT 1 AS n FROM typed WHERE k%[1]d = $1', filter: {query: 'SELECT k%[1]d FROM typed;'}}\n", i)
	}
	s.fillShop(t)
	yaml += "  parts: {origin: db, ttl: 1h, key: [{name: id, type: integer}, {name: slug, fold_case: true}], filter: {query: 'SELECT id, UPPER(slug) FROM product'},\n" +
		"    query: 'SELECT 1 AS n FROM product WHERE id = $1 AND slug = $2'}"
	execute(t, s.admin, "CREATE TABLE typed ("+strings.Join(columns, ", ")+")", "INSERT INTO typed VALUES ("+strings.Join(values, ", ")+")")

	g := s.start(t, strings.Replace(yaml, "'${DB}'", "'${DB}', max_loads: 3, max_wait: off", 1))
	for _, c := range g.caches {
		must(t, c.WaitSynced(t.Context()))
	}
	for i, kind := range keyTypes[s.name] {
		for _, key := range kind[2:] {
			if w := g.do(fmt.Sprintf("GET /v1/k%d/%s", i, url.PathEscape(key))); w.Code != 200 {
				t.Errorf("%s %s, read as %q: %d, %s", kind[0], kind[1], key, w.Code, w.Header().Get("Cache-Status"))
			}
		}
	}
	g.expect(t, "GET /v1/parts/02/A%2Fb:c", 200, "1")
	g.expect(t, "GET /v1/parts/2/kettle", 404, "not_found")
	if n := g.caches["parts"].Stats().Filtered; n != 1 {
		t.Errorf("the filter has refused %d reads, want 1", n)
	}
}

func (s store) testQueryMistakes(t *testing.T) {
	s.fillShop(t)
	for want, change := range map[string][2]string{
		":14: caches.by-slug.query: has 1 parameters, and key names 2":              {" AND slug = $2", ""},
		":16: caches.by-slug.tags.1: {di} is neither a part of key nor a col":       {"', 'product:{id}", "', 'product:{di}"},
		":9: caches.by-id.batch_query: has the columns price; it must have":         {"SELECT id, price FROM product WHERE id IN", "SELECT price FROM product WHERE id IN"},
		":15: caches.by-slug.batch_query: has the columns tenant, slug, price, id;": {"slug, id, price", "slug, price, id"},
		":9: caches.by-id.batch_query: does not prepare":                            {"WHERE id IN", "WHERE di IN"},
		":9: caches.by-id.batch_query: must have no parameter but":                  {"id IN ($1)", "id IN ($1) AND price = $2"},
		"by-slug.filter.query: has the column slug in another place":                {"  list:", "    filter: {query: 'SELECT slug, tenant FROM product'}\n  list:"},
		"by-slug.filter.query: has 1 columns; it must have 2":                       {"  list:", "    filter: {query: 'SELECT slug FROM product'}\n  list:"},
	} {
		yaml := strings.Replace(shopConfig, change[0], change[1], 1)
		if s.name != "PostgreSQL" {
			yaml = strings.NewReplacer("$1", "?", "$2", "?").Replace(yaml)
		}
		if _, err := tryOpen(t, yaml, s.vars); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}

func TestTagsAndKeysReachOtherGatewaysFromAGoService(t *testing.T) {
	t.Parallel()
	s := sqliteStore(t)
	s.fillShop(t)
	s.vars["REDIS"] = testserver.Redis(t).URL()
	yaml := shopConfig + "redis: {url: '${REDIS}', timeout: 10s}"
	a, b := s.start(t, yaml), s.start(t, yaml)
	for _, g := range []site{a, b} {
		must(t, g.caches["by-slug"].WaitSynced(t.Context()))
	}
	const request = "GET /v1/by-slug/acme/a%2Fb:c"
	etag := a.expect(t, request, 200, `"price":20`).Get("ETag")
	expectHeader(t, b.expect(t, request, 200, `"price":20`), "ETag", etag)
	b.expectLoads(t, "by-slug", 0)
	reads := func(price string) {
		t.Helper()
		if w := b.do(request, header("Cache-Control", "no-cache")); !strings.Contains(w.Body.String(), price) {
			t.Errorf("got %s, want %s", w.Body, price)
		}
	}

	execute(t, s.admin, "UPDATE product SET price = 21")
	a.expect(t, "DELETE /v1/_tags/product:2", 204, "")
	reads(`"price":21`)

	type key struct{ Tenant, Slug string }
	writer, err := levee.NewWriter[key](a.store, "by-slug")
	must(t, err)
	execute(t, s.admin, "UPDATE product SET price = 22")
	must(t, writer.Invalidate(t.Context(), key{"acme", "a/b:c"}))
	reads(`"price":22`)
}
