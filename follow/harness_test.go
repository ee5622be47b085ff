package follow_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	_ "modernc.org/sqlite"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/follow/binlog"
	"github.com/levee/levee/follow/outbox"
	"github.com/levee/levee/follow/pglog"
	"github.com/levee/levee/internal/mysqlurl"
	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		runChild()
	}
	logging.Disable()
	testserver.Main(m)
}

// patience is far more than anything here takes, also on a busy machine.
const patience = 40 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// together runs subtests at once. They mostly wait, so the limit of t.Parallel would waste minutes.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// A kind is a database and a way to follow it.
type kind struct{ Engine, Source string }

var (
	sqliteOutbox   = kind{"sqlite", "outbox"}
	mysqlOutbox    = kind{"mysql", "outbox"}
	mysqlLog       = kind{"mysql", "log"}
	postgresOutbox = kind{"postgres", "outbox"}
	postgresLog    = kind{"postgres", "log"}
	kinds          = []kind{sqliteOutbox, mysqlOutbox, mysqlLog, postgresOutbox, postgresLog}
)

func (k kind) String() string { return k.Engine + "-" + k.Source }

func open(rawURL string) *sql.DB {
	switch scheme, _, _ := strings.Cut(rawURL, ":"); scheme {
	case "mysql":
		config, _, err := mysqlurl.Parse(rawURL)
		return sql.OpenDB(must(mysql.NewConnector(must(config, err))))
	case "postgres":
		return must(sql.Open("pgx", rawURL))
	}
	return must(sql.Open("sqlite", rawURL))
}

func (k kind) source(rawURL string, db *sql.DB) follow.Source {
	switch cfg := (outbox.Config{DB: db}); k {
	case mysqlLog:
		return binlog.New(binlog.Config{URL: rawURL})
	case postgresLog:
		return pglog.New(pglog.Config{URL: rawURL})
	case mysqlOutbox:
		return outbox.MySQL(cfg)
	case postgresOutbox:
		return outbox.Postgres(cfg)
	default:
		return outbox.SQLite(cfg)
	}
}

var (
	postgresArgs = []string{"-c", "wal_level=logical", "-c", "max_replication_slots=40", "-c", "max_wal_senders=40", "-c", "max_connections=300"}
	mysqlArgs    = append(scratch.WithBinlog(), "--max-connections=400")
)

// startServer returns nil for SQLite.
func startServer(t testing.TB, engine string) *scratch.Database {
	switch engine {
	case "mysql":
		return testserver.MySQL(t, mysqlArgs...)
	case "postgres":
		return testserver.Postgres(t, postgresArgs...)
	}
	return nil
}

// A shop is a database of its own on a server, with a table of products, and a fleet on a Redis.
type shop struct {
	testing.TB
	kind
	server   *scratch.Database
	name     string // of the database, its account, the follower and the prefix in Redis
	redisURL string
	adminURL string
	url      string // for an account that may only read, until the set-up gives it more
	admin    *sql.DB
	log      logBuffer
	stores   []*levee.Store
}

var shops atomic.Int64

func newShop(t testing.TB, k kind, server *scratch.Database, redisURL string) *shop {
	s := &shop{TB: t, kind: k, server: server, name: fmt.Sprint("shop", shops.Add(1)), redisURL: redisURL}
	if server == nil {
		s.url = "file:" + filepath.Join(t.TempDir(), "shop.db") + "?_pragma=busy_timeout(20000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)&_pragma=foreign_keys(1)"
		s.adminURL = s.url
	} else {
		s.admin = open(server.AdminURL())
		s.exec("CREATE DATABASE " + s.name)
		check(t, s.admin.Close())
		u := must(url.Parse(server.AdminURL()))
		u.Path = s.name
		s.adminURL, u.User = u.String(), url.UserPassword(s.name, "secret-password")
		s.url = u.String()
	}
	s.admin = s.pool(s.adminURL)
	switch k.Engine {
	case "mysql":
		account := "'" + s.name + "'@'127.0.0.1'"
		s.exec("CREATE USER "+account+" IDENTIFIED BY 'secret-password'", "GRANT SELECT ON "+s.name+".* TO "+account)
	case "postgres":
		s.exec("CREATE ROLE " + s.name + " LOGIN PASSWORD 'secret-password'")
	}
	s.exec("CREATE TABLE product (id integer PRIMARY KEY, tenant_id integer, price integer NOT NULL)",
		"INSERT INTO product VALUES (1, 10, 100), (2, 10, 200), (3, 20, 300), (4, NULL, 400)")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.log.String())
		}
	})
	return s
}

func (s *shop) pool(rawURL string) *sql.DB {
	db := open(rawURL)
	s.Cleanup(func() { _ = db.Close() })
	return db
}

func (s *shop) exec(statements ...string) {
	s.Helper()
	for _, statement := range statements {
		if _, err := s.admin.Exec(statement); err != nil {
			s.Fatalf("%s: %v", statement, err)
		}
	}
}

// session runs statements on one connection, which it then closes.
func (s *shop) session(statements ...string) {
	s.Helper()
	db := open(s.adminURL)
	defer db.Close()
	conn := must(db.Conn(s.Context()))
	defer conn.Close()
	for _, statement := range statements {
		if _, err := conn.ExecContext(s.Context(), statement); err != nil {
			s.Fatalf("%s: %v", statement, err)
		}
	}
}

func (s *shop) number(query string) (n int) {
	s.Helper()
	check(s, s.admin.QueryRow(query).Scan(&n))
	return n
}

// addProducts inserts those with ids from first to last, in one statement.
func (s *shop) addProducts(first, last int) {
	s.Helper()
	var values []string
	for id := first; id <= last; id++ {
		values = append(values, fmt.Sprintf("(%d, 30, 0)", id))
	}
	s.exec("INSERT INTO product VALUES " + strings.Join(values, ","))
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (s *shop) logger() *slog.Logger { return slog.New(slog.NewTextHandler(&s.log, nil)) }

func openStore(redisURL, prefix string, log *slog.Logger) *levee.Store {
	return must(levee.OpenStore(redisURL, levee.StoreConfig{Prefix: prefix, Timeout: 2 * time.Second, Logger: log}))
}

func (s *shop) store() *levee.Store {
	store := openStore(s.redisURL, s.name, s.logger())
	s.Cleanup(func() { _ = store.Close() })
	s.stores = append(s.stores, store)
	return store
}

func (s *shop) closeStores() {
	for _, store := range s.stores {
		_ = store.Close()
	}
}

func productRules(store *levee.Store) []follow.Rule {
	return []follow.Rule{
		follow.Tag(store, "product", "tenant:{tenant_id}"),
		follow.Keys(must(levee.NewWriter[int](store, "price")), "product", "id"),
	}
}

// config is that of a follower in a process of its own, with the rules for products unless others are given.
func (s *shop) config(rules ...func(*levee.Store) []follow.Rule) follow.Config {
	store := s.store()
	return follow.Config{
		Name: s.name, Store: store, Source: s.source(s.url, s.pool(s.url)), Logger: s.logger(),
		Rules: append(rules, productRules)[0](store),
	}
}

func (s *shop) setUp(cfg follow.Config) {
	s.Helper()
	script, err := follow.Setup(s.Context(), cfg)
	check(s, err)
	s.exec(script.Statements...)
}

func (s *shop) start(cfg follow.Config) *follow.Follower {
	s.Helper()
	f, err := follow.Start(s.Context(), cfg)
	check(s, err)
	s.Cleanup(func() { _ = f.Close() })
	return f
}

// follow sets up and starts a follower, and waits until it has caught up.
func (s *shop) follow(rules ...func(*levee.Store) []follow.Rule) *follow.Follower {
	s.Helper()
	cfg := s.config(rules...)
	s.setUp(cfg)
	f := s.start(cfg)
	s.catchUp(f)
	return f
}

func (s *shop) catchUp(f *follow.Follower) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	check(s, f.WaitCaughtUp(ctx))
}

func (s *shop) awaitProblem(f *follow.Follower, want string) {
	s.Helper()
	eventually(s, "the follower has the problem "+want, func() bool { return strings.Contains(fmt.Sprint(f.Stats().Problem), want) })
}

// A reader is a process that caches prices by key, and tenants' totals under a tag.
type reader struct {
	*shop
	prices, totals *levee.Cache[int, int]
}

const absent = -1

const (
	priceQuery = "SELECT price FROM product WHERE id = %d"
	totalQuery = "SELECT COALESCE(SUM(price), 0) FROM product WHERE tenant_id = %d"
)

func (s *shop) loader(query string) func(context.Context, int) (int, error) {
	return func(ctx context.Context, key int) (n int, err error) {
		err = s.admin.QueryRowContext(ctx, fmt.Sprintf(query, key)).Scan(&n)
		return n, err
	}
}

func newCache[K comparable](s *shop, cfg levee.Config[K, int]) *levee.Cache[K, int] {
	s.Helper()
	cfg.TTL, cfg.NotFoundTTL, cfg.LocalTTL, cfg.Logger = time.Hour, time.Hour, levee.Off, s.logger()
	c := must(levee.New(cfg))
	s.Cleanup(func() { _ = c.Close() })
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	check(s, c.WaitSynced(ctx))
	return c
}

func (s *shop) reader() reader {
	store := s.store()
	return reader{
		shop:   s,
		prices: newCache(s, levee.Config[int, int]{Name: "price", Store: store, Load: s.loader(priceQuery)}),
		totals: newCache(s, levee.Config[int, int]{
			Name: "total", Store: store, Load: s.loader(totalQuery),
			Tags: func(tenant, _ int, _ bool) []string { return []string{fmt.Sprint("tenant:", tenant)} },
		}),
	}
}

func orAbsent(n int, err error) int {
	if errors.Is(err, levee.ErrNotFound) || errors.Is(err, sql.ErrNoRows) {
		return absent
	} else if err != nil {
		return -2 // as while a server restarts
	}
	return n
}

func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 1; i <= n && yield(i); i++ {
		}
	}
}

// stale reads the first products and every tenant, and lists those that differ from the database.
func (r reader) stale(products int) (wrong []string) {
	compare := func(c *levee.Cache[int, int], query string, key int) {
		if got, want := orAbsent(c.Get(r.Context(), key)), orAbsent(r.loader(query)(r.Context(), key)); got != want || got < absent {
			wrong = append(wrong, fmt.Sprintf("%s %d is %d for %d", c.Name(), key, got, want))
		}
	}
	for id := range upTo(products) {
		compare(r.prices, priceQuery, id)
	}
	for _, tenant := range []int{10, 20, 30} {
		compare(r.totals, totalQuery, tenant)
	}
	return wrong
}

// awaitFresh waits until the reader has the database's values, which it then holds.
func (r reader) awaitFresh() {
	r.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if wrong := r.stale(6); wrong == nil {
			return
		} else if time.Now().After(deadline) {
			r.Fatalf("stale: %v", wrong)
		}
	}
}

// followsByKey runs statements, and wants them followed with no InvalidateAll.
func (r reader) followsByKey(f *follow.Follower, statements ...string) {
	r.Helper()
	if n := r.follows(f, statements...); n != 0 {
		r.Fatalf("%q: everything was invalidated %d times", statements, n)
	}
}

// follows runs statements in one session, waits for their effect, and counts the times that everything was invalidated.
func (r reader) follows(f *follow.Follower, statements ...string) (clears uint64) {
	r.Helper()
	r.catchUp(f)
	r.awaitFresh()
	before := f.Stats().Clears
	r.session(statements...)
	r.catchUp(f)
	r.awaitFresh()
	return f.Stats().Clears - before
}

func (s *shop) awaitEmptyOutbox() {
	s.Helper()
	eventually(s, "the outbox is empty", func() bool { return s.Source != "outbox" || s.number("SELECT COUNT(*) FROM levee_outbox_"+s.name) == 0 })
}

// redis sends one command to the shop's Redis.
func (s *shop) redis(args ...any) any {
	s.Helper()
	client := redis.NewClient(must(redis.ParseURL(s.redisURL)))
	defer client.Close()
	reply, err := client.Do(s.Context(), args...).Result()
	check(s, err)
	return reply
}
