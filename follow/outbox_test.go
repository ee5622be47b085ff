package follow_test

import (
	"errors"
	"strings"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/follow/outbox"
)

func testOutboxWithoutTriggers(s *shop) {
	cfg := s.config()
	cfg.Source = map[string]func(outbox.Config) follow.Source{
		"sqlite": outbox.SQLite, "mysql": outbox.MySQL, "postgres": outbox.Postgres,
	}[s.Engine](outbox.Config{DB: s.pool(s.url), NoTriggers: true})
	if script := must(follow.Setup(s.Context(), cfg)).String(); strings.Contains(script, "TRIGGER") {
		s.Errorf("the set-up is %s", script)
	}
	s.setUp(cfg)
	f, r := s.start(cfg), s.reader()
	add := func(table, row string) string {
		return "INSERT INTO levee_outbox_" + s.name + " (table_name, new_row) VALUES ('" + table + "', " + row + ")"
	}
	r.followsByKey(f, "BEGIN", "UPDATE product SET price = 1 WHERE id = 1", add("product", `'{"id": 1, "tenant_id": "10", "more": []}'`), "COMMIT")

	for _, row := range []string{"NULL", `'{"id": 3}'`, "'3'", `'{"id": [3], "tenant_id": 20}'`} {
		if r.follows(f, "UPDATE product SET price = price + 1 WHERE id = 3", add("product", row)) == 0 {
			s.Errorf("%s was taken for a row", row)
		}
	}
	r.followsByKey(f, add("products", "NULL"))
	for _, want := range []string{"lacks the column tenant_id", `products\", which no rule names`} {
		if !strings.Contains(s.log.String(), want) {
			s.Errorf("the log lacks %q", want)
		}
	}
}

// testTriggersOfMySQL has triggers that are there under their names, and are wrong.
func testTriggersOfMySQL(s *shop) {
	keysOnly := func(store *levee.Store) []follow.Rule { return productRules(store)[1:] }
	s.setUp(s.config(keysOnly))
	wantError(s, follow.Check(s.Context(), s.config()), "triggers of product")

	s.exec("REVOKE TRIGGER ON " + s.name + ".product FROM '" + s.name + "'@'127.0.0.1'")
	check(s, follow.Check(s.Context(), s.config()))
	f, r := s.follow(), s.reader() // which sets up the triggers that it cannot read
	r.followsByKey(f, "UPDATE product SET price = 1")

	s.exec("CREATE TABLE next LIKE product", "INSERT INTO next VALUES (1, 10, 2)", "RENAME TABLE product TO last, next TO product")
	s.awaitProblem(f, "triggers of product")
	s.setUp(s.config())
	r.followsByKey(f, "UPDATE product SET price = 3")

	s.exec("CREATE TABLE plain (id integer) ENGINE = MyISAM")
	cfg := s.config()
	cfg.Rules = []follow.Rule{follow.All(&spy[int]{}, "plain")}
	_, err := follow.Setup(s.Context(), cfg)
	wantError(s, err, "plain is MyISAM")
}

// With a poll that was serializable, the server would take it for a conflict with the second transaction.
func testSerializable(s *shop) {
	s.exec("ALTER DATABASE " + s.name + " SET default_transaction_isolation = serializable")
	f := s.follow()
	db := s.pool(s.adminURL)
	long := must(db.Begin())
	defer long.Rollback() //nolint:errcheck // It has committed by then.
	must(long.Exec("SELECT price FROM product WHERE id = 1"))
	must(db.Exec("UPDATE product SET price = 1 WHERE id = 1"))
	s.catchUp(f)
	_, err := long.Exec("UPDATE product SET price = 3 WHERE id = 3")
	check(s, errors.Join(err, long.Commit()))
}

// A plan that was made for an empty outbox would read the whole backlog at each look.
func testBacklog(s *shop) {
	const rows = 10_000
	cfg, db := s.config(), s.pool(s.url)
	cfg.Source = s.source(s.url, db)
	s.setUp(cfg)
	f := s.start(cfg)
	s.catchUp(f)
	s.addProducts(5, 4+rows)
	s.catchUp(f)
	check(s, errors.Join(f.Close(), db.Close())) // the server reports a session's counts as it ends
	counted := func(column string) int {
		return s.number("SELECT " + column + " FROM pg_stat_user_tables WHERE relname = 'levee_outbox_" + s.name + "'")
	}
	eventually(s, "the counts are in", func() bool { return counted("n_tup_del") >= rows })
	if scanned := counted("seq_tup_read"); scanned != 0 {
		s.Errorf("%d rows were read without the index", scanned)
	}
}

func testWriteLockAndRestore(s *shop) {
	cfg := s.config()
	s.setUp(cfg)
	r := s.reader()
	r.awaitFresh()
	s.addProducts(7, 5000) // which is more than one look at the outbox takes
	s.exec("UPDATE product SET price = 1 WHERE id = 1")
	writing := must(s.admin.Begin())
	must(writing.Exec("UPDATE product SET price = 2 WHERE id = 2"))
	f := s.start(cfg)
	if s.catchUp(f); f.Stats().Rows != 4994+2 {
		s.Errorf("while a writer has the lock, %d rows are read", f.Stats().Rows)
	}
	check(s, writing.Commit())
	r.followsByKey(f)

	s.awaitEmptyOutbox()
	r.follows(f, "DELETE FROM sqlite_sequence", "UPDATE product SET price = 3 WHERE id = 3")
}
