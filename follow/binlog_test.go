package follow_test

func testBinlogEvents(s *shop) {
	s.exec("CREATE VIEW cheap AS SELECT * FROM product", "CREATE DATABASE elsewhere", "CREATE TABLE elsewhere.product (id integer PRIMARY KEY)")
	f, r := s.follow(), s.reader()
	const raise = "UPDATE product SET price = price + 1 WHERE id = 1"

	r.followsByKey(f, "BEGIN", raise, "SAVEPOINT a", "DELETE FROM product", "ROLLBACK TO a", "COMMIT", "FLUSH BINARY LOGS", raise,
		"ANALYZE TABLE product", "CREATE PROCEDURE wipe() DELETE FROM product", "CREATE VIEW dear AS SELECT * FROM product",
		"CREATE TABLE product_old (id integer)",
		"USE elsewhere", "TRUNCATE product", "SET binlog_format = STATEMENT", "INSERT INTO product VALUES (1)")
	for _, statements := range [][]string{
		{"SET binlog_format = STATEMENT", "UPDATE cheap SET price = price + 1"},
		{"SET binlog_row_image = MINIMAL", raise},
	} {
		if r.follows(f, statements...) == 0 {
			s.Errorf("%q was taken for rows", statements)
		}
	}

	// A prepared transaction is logged long before it is visible.
	db := s.pool(s.adminURL)
	db.SetMaxOpenConns(1)
	for _, statement := range []string{"XA START 'a', 'B', 7", raise, "XA END 'a', 'B', 7", "XA PREPARE 'a', 'B', 7"} {
		must(db.Exec(statement))
	}
	before := f.Stats().Clears
	r.followsByKey(f, "UPDATE product SET price = 3 WHERE id = 3")
	must(db.Exec("XA COMMIT 'a', 'B', 7"))
	r.followsByKey(f, "XA START 'b'", raise, "XA END 'b'", "XA COMMIT 'b' ONE PHASE", "XA START 'c'", raise, "XA END 'c'", "XA PREPARE 'c'", "XA ROLLBACK 'c'")
	if f.Stats().Clears != before {
		s.Error("an XA transaction had everything invalidated")
	}

	if !s.isMariaDB() {
		r.followsByKey(f, "SET binlog_transaction_compression = ON", "UPDATE product SET price = 9", "SET gtid_next = 'AUTOMATIC:tagged'", raise)
		if r.follows(f, "SET binlog_transaction_compression = ON", "CREATE TABLE large (text longtext)",
			"BEGIN", raise, "INSERT INTO large VALUES (REPEAT('x', 5000000))", "COMMIT") == 0 {
			s.Error("a large compressed transaction was unpacked")
		}
	}
	r.follows(f, "ALTER TABLE product ENGINE = MyISAM")
	r.followsByKey(f, raise)
	r.follows(f, "CREATE TABLE next LIKE product", "INSERT INTO next VALUES (2, 20, 2)", "RENAME TABLE product TO last, next TO product")
}
