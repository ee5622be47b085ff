package follow_test

import (
	"strings"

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
