package follow_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/follow/binlog"
	"github.com/levee/levee/follow/outbox"
	"github.com/levee/levee/follow/pglog"
)

// A spy stands for a cache, and notes what is invalidated.
type spy[K comparable] struct {
	name string
	mu   sync.Mutex
	keys []K
}

func (s *spy[K]) Name() string                      { return s.name }
func (*spy[K]) InvalidateAll(context.Context) error { return nil }

func (s *spy[K]) Invalidate(_ context.Context, keys ...K) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys = append(s.keys, keys...)
	return nil
}

// A keyCase is a column with a value, and the key that a reader would ask for.
type keyCase struct {
	engines, column, value string
	rule                   func(column string) (follow.Rule, func(testing.TB))
}

func wants[K comparable](want ...K) func(string) (follow.Rule, func(testing.TB)) {
	return func(column string) (follow.Rule, func(testing.TB)) {
		cache := &spy[K]{name: column}
		return follow.Keys(cache, "kinds", column), func(t testing.TB) {
			cache.mu.Lock()
			defer cache.mu.Unlock()
			if !slices.Equal(slices.Compact(cache.keys), want) {
				t.Errorf("%s: the keys are %#v; want %#v", column, cache.keys, want)
			}
		}
	}
}

var (
	someUUID = uuid.MustParse("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380000")
	timeUUID = uuid.MustParse("6ccd780c-baba-1026-9564-5b8c65602400")
	someTime = time.Date(2024, 6, 1, 10, 0, 0, 250_000_000, time.UTC)
)

const everywhere = "sqlite mysql mariadb postgres"

var keyCases = []keyCase{
	{everywhere, "bigint", "-9223372036854775808", wants[int64](-1 << 63)},
	{everywhere, "bigint", "9007199254740993", wants("9007199254740993")},
	{everywhere, "integer", "70000", wants[int16]()},
	{everywhere, "integer", "-1", wants[uint]()},
	{everywhere, "integer", "NULL", wants[int]()},
	{everywhere, "varchar(40)", `'Ab: é 世界 "''😀 '`, wants(`Ab: é 世界 "'😀 `)},
	{"sqlite postgres", "text", `'a\b' || '
'`, wants("a\\b\n")},
	{everywhere, "text", "''", wants("")},
	{everywhere, "text", "'10.0.0.1'", wants(netip.MustParseAddr("10.0.0.1"))},
	{everywhere, "varchar(36)", "'" + strings.ToUpper(someUUID.String()) + "'", wants(someUUID)},
	{everywhere, "boolean", "true", wants(true)},
	{everywhere, "decimal(20, 2)", "7", wants(7)},
	{everywhere, "date", "'2024-06-01'", wants("2024-06-01")},
	{everywhere, "date", "'2024-06-01'", wants(someTime.Truncate(24 * time.Hour))},
	{"mysql mariadb postgres", "decimal(30, 3)", "-12345678901234567890.5", wants("-12345678901234567890.500")},
	{"mysql mariadb postgres", "char(8)", "'ab'", wants("ab")},
	{"mysql mariadb sqlite", "datetime(3)", "'2024-06-01 10:00:00.250'", wants(someTime)},
	{"mysql mariadb sqlite", "blob", "x'5c783030ff00'", wants("\\x00\xff\x00")},
	{"mysql mariadb", "timestamp(3) NULL", "'2024-06-01 13:00:00.250'", wants(someTime)},
	{"mysql mariadb", "bigint unsigned", "18446744073709551615", wants[uint64](1<<64 - 1)},
	{"mysql mariadb", "mediumint unsigned", "16777215", wants(16777215)},
	{"mysql mariadb", "int(6) zerofill", "42", wants("42")},
	{"mysql mariadb", "year", "2024", wants(2024)},
	{"mysql mariadb", "bit(9)", "258", wants(258)},
	{"mysql mariadb", "binary(16)", "x'a0eebc999c0b4ef8bb6d6bb9bd380000'", wants(someUUID)},
	{"mysql mariadb", "binary(4)", "x'01000000'", wants([4]byte{1})},
	{"mysql mariadb", "enum('red', 'grün') CHARACTER SET latin1", "'grün'", wants("grün")},
	{"mysql mariadb", "set('a', 'b', 'c')", "'c,a'", wants("a,c")},
	{"mysql mariadb", "varchar(9) CHARACTER SET latin1", "'€ é'", wants("€ é")},
	{"mysql mariadb", "varchar(9) CHARACTER SET gbk", "'世界'", wants("世界")},
	{"mariadb postgres", "uuid", "'" + someUUID.String() + "'", wants(someUUID.String())},
	{"mariadb postgres", "uuid", "'" + timeUUID.String() + "'", wants([16]byte(timeUUID))},
	{"postgres", "bytea", `'\x5c783030ff00'`, wants("\\x00\xff\x00")},
	{"postgres", "timestamp", "'2024-06-01 10:00:00.25'", wants(someTime)},
	{"postgres", "timestamptz", "'2024-06-01 13:00:00.25'", wants("2024-06-01T10:00:00.25Z")},
	{"postgres", "inet", "'10.0.0.1'", wants(netip.MustParseAddr("10.0.0.1"))},
	{"postgres", "boolean", "false", wants("false")},
}

func (s *shop) isMariaDB() bool {
	return s.Engine == "mysql" && s.number("SELECT VERSION() LIKE '%MariaDB%'") == 1
}

func testKeyTypes(s *shop) {
	engine := s.Engine
	if s.isMariaDB() {
		engine = "mariadb"
	}
	type pair struct {
		ID   int
		Code string
	}
	pairs := &spy[pair]{name: "pairs"}
	columns, values := []string{"id integer PRIMARY KEY", "code text"}, []string{"1", "'a:b'"}
	rules, checks := []follow.Rule{follow.Keys(pairs, "kinds", "ID", "code")}, []func(testing.TB){}
	for i, c := range keyCases {
		if slices.Contains(strings.Fields(c.engines), engine) {
			name := fmt.Sprint("c", i)
			rule, check := c.rule(name)
			columns, values, rules, checks = append(columns, name+" "+c.column), append(values, c.value), append(rules, rule), append(checks, check)
		}
	}
	create, zone := "CREATE TABLE kinds ("+strings.Join(columns, ", ")+")", "SELECT 1"
	switch s.Engine {
	case "mysql":
		create, zone = create+" CHARACTER SET utf8mb4", "SET time_zone = '+03:00'"
	case "postgres":
		zone = "SET TIME ZONE 'Etc/GMT-3'; SET DateStyle = German; SET bytea_output = escape"
	}
	s.exec(create, "INSERT INTO kinds (id) VALUES (0)")
	f := s.follow(func(*levee.Store) []follow.Rule { return rules })
	clears := f.Stats().Clears
	s.session(zone, "INSERT INTO kinds VALUES ("+strings.Join(values, ", ")+")", "UPDATE kinds SET code = 'c' WHERE id = 1")
	s.catchUp(f)
	check(s, f.Close())
	for _, check := range checks {
		check(s)
	}
	if !slices.Contains(pairs.keys, pair{1, "a:b"}) || !slices.Contains(pairs.keys, pair{1, "c"}) || f.Stats().Clears != clears {
		s.Errorf("the pairs are %v, and everything was invalidated %d times", pairs.keys, f.Stats().Clears-clears)
	}
}

func testRules(s *shop) {
	f := s.follow(func(store *levee.Store) []follow.Rule {
		return []follow.Rule{
			follow.All(must(levee.NewWriter[int](store, "total")), "product"),
			follow.KeysFunc(must(levee.NewWriter[int](store, "price")), "product", []string{"id"}, func(row follow.Row) ([]int, error) {
				switch row["id"] {
				case "1":
					return []int{1}, nil
				case "2":
					return nil, errors.New("no key for two")
				}
				panic("no key for three")
			}),
		}
	})
	r := s.reader()
	for id, want := range map[int]uint64{1: 1, 2: 2, 3: 2} {
		if got := r.follows(f, fmt.Sprint("UPDATE product SET price = 0 WHERE id = ", id)); got != want {
			s.Errorf("product %d: %d caches were cleared; want %d", id, got, want)
		}
	}
	if log := s.log.String(); !strings.Contains(log, "no key for two") || !strings.Contains(log, "no key for three") {
		s.Error("the log lacks the rule's failures")
	}
}

func testDeployOfRules(s *shop) {
	only := func(i int) func(*levee.Store) []follow.Rule {
		return func(store *levee.Store) []follow.Rule { return productRules(store)[i : i+1] }
	}
	// This has the columns of both, so that one set of triggers will do.
	withColumns := func(rules func(*levee.Store) []follow.Rule) func(*levee.Store) []follow.Rule {
		return func(store *levee.Store) []follow.Rule {
			none := func(follow.Row) ([]string, error) { return nil, nil }
			return append(rules(store), follow.TagsFunc(store, "product", []string{"id", "tenant_id"}, none))
		}
	}
	old, r := s.follow(withColumns(only(1))), s.reader()
	r.awaitFresh()
	s.exec("UPDATE product SET price = 1 WHERE id = 1") // which leaves a total stale
	s.catchUp(old)

	other := s.start(s.config(withColumns(only(0))))
	s.awaitProblem(other, "lacks some of this one's rules")

	// The old process must not take rows from the outbox once the new one has begun to count on it.
	both := s.start(s.config(withColumns(productRules)))
	for price := 0; both.Stats().Rows == 0; price++ {
		s.exec(fmt.Sprint("UPDATE product SET price = ", price, " WHERE id = 3"))
		time.Sleep(20 * time.Millisecond)
	}
	if old.Stats().Active {
		s.Error("the two processes follow at once")
	}
	r.followsByKey(both, "UPDATE product SET price = 3 WHERE id = 2")
	s.catchUp(other)
	s.catchUp(old)
	if got := both.Stats(); !got.Active || got.Clears != 1 || old.Stats().Active || other.Stats().Problem != nil {
		s.Errorf("the process with every rule has %+v, and the others %+v and %+v", got, old.Stats(), other.Stats())
	}
}

func testWithoutStore(s *shop) {
	r := reader{
		shop:   s,
		prices: newCache(s, levee.Config[int, int]{Name: "price", Load: s.loader(priceQuery)}),
		totals: newCache(s, levee.Config[int, int]{
			Name: "total", Load: s.loader(totalQuery), Tags: func(tenant, _ int, _ bool) []string { return []string{fmt.Sprint("tenant:", tenant)} },
		}),
	}
	r.awaitFresh()
	s.exec("UPDATE product SET price = 1 WHERE id = 1")
	cfg := follow.Config{
		Name: s.name, Source: s.source(s.url, s.admin), Logger: s.logger(),
		Rules: []follow.Rule{follow.Keys(r.prices, "product", "id"), follow.Tag(r.totals, "product", "tenant:{tenant_id}")},
	}
	s.setUp(cfg)
	r.followsByKey(s.start(cfg), "UPDATE product SET price = 3 WHERE id = 3")
}

func TestAWrongConfigIsRefused(t *testing.T) {
	ints, store := &spy[int]{}, new(levee.Store)
	_, err := follow.Start(t.Context(), follow.Config{Rules: []follow.Rule{
		follow.Keys(ints, "product", "id", "code"), follow.Keys[int](nil, "product", "id"), follow.Keys(&spy[float64]{}, "product", "id"),
		follow.Keys(ints, "", "id"), follow.KeysFunc(ints, "product", nil, nil), follow.Tag(store, "product", "tenant:{id"),
		follow.Tag(store, "product", "tenant:{id}"), {},
	}})
	wantError(t, err, "Name is required", "Source is required", "[0] names 2 columns, and the key type has 1", "[1] has no cache", "[2] float64 is not",
		"[3] names no table", "[4] has no function", "[5] has \"tenant:{id\"", "[6] is for the tags of a Store", "[7] names no table")

	for want, source := range map[string]follow.Source{
		"DB is required":       outbox.SQLite(outbox.Config{}),
		"not a PostgreSQL URL": pglog.New(pglog.Config{URL: "postgres://app:hunter2@127.0.0.1:x/shop"}),
		"does not accept":      binlog.New(binlog.Config{URL: "mysql://app:hunter2@127.0.0.1:x/shop"}),
	} {
		err := follow.Check(t.Context(), follow.Config{Name: "shop", Source: source, Rules: []follow.Rule{follow.All(ints, "product")}})
		if wantError(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error has the password: %v", err)
		}
	}
}
