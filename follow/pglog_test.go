package follow_test

import (
	"errors"
	"fmt"
	"strings"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
)

func testPartitions(s *shop) {
	s.exec("DROP TABLE product",
		"CREATE TABLE product (id integer PRIMARY KEY, tenant_id integer, price integer NOT NULL) PARTITION BY RANGE (id)",
		"CREATE TABLE low PARTITION OF product FOR VALUES FROM (0) TO (3)",
		"CREATE TABLE high (price integer NOT NULL, id integer PRIMARY KEY, tenant_id integer)",
		"ALTER TABLE product ATTACH PARTITION high FOR VALUES FROM (3) TO (6)",
		"INSERT INTO product VALUES (1, 10, 100), (2, 10, 200), (3, 20, 300)")
	f, r := s.follow(), s.reader()
	r.followsByKey(f, "UPDATE product SET id = 4, tenant_id = 30 WHERE id = 1", "UPDATE high SET tenant_id = 10 WHERE id = 3")
	r.followsByKey(f, "SET session_replication_role = replica", "UPDATE product SET price = 2 WHERE id = 2")
	r.follows(f, "TRUNCATE low")
	r.follows(f, "ALTER TABLE product DETACH PARTITION high")

	s.exec("CREATE TABLE higher PARTITION OF product FOR VALUES FROM (6) TO (9)", "INSERT INTO product VALUES (6, 10, 600)")
	if s.Source == "log" {
		check(s, follow.Check(s.Context(), s.config()))
		r.follows(f, "UPDATE product SET tenant_id = 30 WHERE id = 6")
		s.setUp(s.config())
	}
	r.followsByKey(f, "UPDATE product SET tenant_id = 20")
}

func testPublication(s *shop) {
	s.exec("CREATE TABLE keyless (id integer, code text, twice integer GENERATED ALWAYS AS (id * 2) STORED)",
		"ALTER TABLE keyless ALTER code SET STORAGE EXTERNAL",
		"INSERT INTO keyless VALUES (1, repeat('x', 9000))", "CREATE UNLOGGED TABLE fleeting (id integer PRIMARY KEY)")
	lengths := &spy[int]{}
	rules := func(store *levee.Store) []follow.Rule {
		return append(productRules(store), follow.KeysFunc(lengths, "keyless", []string{"code"}, func(row follow.Row) ([]int, error) {
			return []int{len(row["code"])}, nil
		}))
	}
	cfg := s.config(rules)
	wantError(s, follow.Check(s.Context(), cfg), "public.keyless has no primary key")
	for _, statement := range must(follow.Setup(s.Context(), cfg)).Statements {
		s.exec(statement, "UPDATE keyless SET id = 2") // no step breaks the application
	}
	f, r := s.follow(rules), s.reader()
	r.followsByKey(f, "UPDATE keyless SET id = 3") // the new row leaves out the large value
	if lengths.mu.Lock(); fmt.Sprint(lengths.keys) != "[9000]" {
		s.Errorf("the values had the lengths %v", lengths.keys)
	}
	lengths.mu.Unlock()

	cfg.Rules = []follow.Rule{follow.Keys(lengths, "keyless", "twice"), follow.All(lengths, "fleeting")}
	wantError(s, follow.Check(s.Context(), cfg), "twice of keyless is generated", "public.fleeting is unlogged")

	// Between two looks of the follower's, a table leaves the publication and comes back.
	publication := "ALTER PUBLICATION levee_" + s.name
	r.follows(f, publication+" DROP TABLE product", "UPDATE product SET price = 1", publication+" ADD TABLE product")
	r.follows(f, publication+" SET (publish = 'insert')", "UPDATE product SET price = 2", publication+" SET (publish = 'insert, update, delete, truncate')")
	r.follows(f, "ALTER TABLE product REPLICA IDENTITY DEFAULT", "UPDATE product SET tenant_id = 30 WHERE id = 1", "ALTER TABLE product REPLICA IDENTITY FULL")

	s.exec("DROP PUBLICATION levee_"+s.name, "UPDATE product SET price = 3")
	s.awaitProblem(f, "there is no publication")
	s.setUp(s.config(rules))
	r.followsByKey(f, "UPDATE product SET price = 4")
}

// testNoHarm has set-ups after which the server would refuse the application's writes.
func testNoHarm(s *shop) {
	s.exec("CREATE PUBLICATION other FOR TABLE product (id, price)")
	_, err := follow.Setup(s.Context(), s.config())
	wantError(s, err, "another publication has a column list for public.product")

	s.exec("DROP TABLE product", "CREATE TABLE product (id integer, tenant_id integer, price integer) PARTITION BY RANGE (id)",
		"CREATE TABLE low PARTITION OF product FOR VALUES FROM (0) TO (3)", "INSERT INTO product VALUES (1, 10, 100)")
	reading := must(s.admin.Begin())
	must(reading.Exec("SELECT * FROM product"))
	var refusals error
	for _, statement := range must(follow.Setup(s.Context(), s.config())).Statements { // as psql goes on after an error
		_, err := s.admin.Exec(statement)
		refusals = errors.Join(refusals, err)
	}
	wantError(s, refusals, "lock timeout")
	check(s, reading.Rollback())
	s.exec("UPDATE product SET price = 1")

	f, r := s.follow(), s.reader()
	s.exec("CREATE TABLE high PARTITION OF product FOR VALUES FROM (3) TO (6)", "INSERT INTO product VALUES (3, 20, 300)", "UPDATE product SET price = 2")
	s.awaitProblem(f, "the publication lacks public.high")
	s.setUp(s.config())
	r.followsByKey(f, "UPDATE product SET price = 3")

	cfg := s.config()
	cfg.Rules = []follow.Rule{follow.All(&spy[int]{}, "my product")}
	wantError(s, follow.Check(s.Context(), cfg), "in double quotes")
}

// slotHasPassed returns a test of whether the slot has let go of the log so far.
func (s *shop) slotHasPassed() func() bool {
	var now string
	check(s, s.admin.QueryRow("SELECT pg_current_wal_flush_lsn()::text").Scan(&now))
	return func() bool {
		return s.number("SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'levee_"+s.name+"' AND confirmed_flush_lsn >= '"+now+"'") == 1
	}
}

func testSlot(s *shop) {
	f, r := s.follow(), s.reader()
	r.awaitFresh()
	s.exec("CREATE TABLE other AS SELECT generate_series(1, 1000)")
	eventually(s, "the slot passes changes that no rule is for", s.slotHasPassed())

	slot := "FROM pg_replication_slots WHERE slot_name = 'levee_" + s.name + "'"
	isFree := func() bool { return s.number("SELECT count(*) "+slot+" AND NOT active") == 1 }
	check(s, f.Close())
	eventually(s, "the slot is free", isFree)
	s.exec("UPDATE product SET price = 1", "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) "+slot)
	f = s.start(s.config())
	r.followsByKey(f, "UPDATE product SET price = 2")
	if !strings.Contains(s.log.String(), "the slot has moved past the checkpoint") {
		s.Error("the log does not say why everything was invalidated")
	}

	// The slot is lost, as in a failover.
	eventually(s, "the slot is dropped", func() bool {
		_, err := s.admin.Exec("SELECT pg_terminate_backend(active_pid, 1000), pg_drop_replication_slot(slot_name) " + slot)
		return err == nil
	})
	s.exec("UPDATE product SET price = 3")
	r.followsByKey(f, "UPDATE product SET price = 4")
	wantError(s, follow.Check(s.Context(), s.config()), "there is no slot")
	s.setUp(s.config())
	r.followsByKey(f, "UPDATE product SET price = 5")
	eventually(s, "the new slot is in use", s.slotHasPassed())
	check(s, f.Close())
	eventually(s, "no other slot is left", func() bool {
		return s.number("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == 1
	})
}
