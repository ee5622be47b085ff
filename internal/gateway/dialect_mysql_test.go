package gateway

import (
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/levee/levee/internal/scratch"
)

func testMySQL(t *testing.T, s server, db *scratch.Database, admin *sql.DB) {
	for _, c := range []struct{ params, column, want string }{
		{"charset=utf8mb4,utf8", "@@character_set_client", `"utf8mb4"`},
		{"charset=unheard_of%2Clatin1", "@@character_set_client", `"latin1"`},
		{"readTimeout=60000000µs&loc=Etc/UTC&", "@@time_zone", `"+00:00"`},
		{"%40%40session.sql_mode='ANSI_QUOTES,NO_ZERO_DATE'", "@@sql_mode", `"ANSI_QUOTES,NO_ZERO_DATE"`},
		{"%40note='a;b/c+d%2B%26%25='", "CAST(@note AS CHAR)", `"a;b/c d+\u0026%="`},
		{"collation_connection=latin1_bin&character_set_connection=utf8mb4", "@@character_set_connection", `"utf8mb4"`},
		{"autocommit=0", "@@autocommit", "1"},
		{"time_zone='%2B03:00'", "at", `"2024-06-01T13:00:00.250"`},
		{"%40%40TIME_ZONE='-03:00'", "at", `"2024-06-01T07:00:00.250"`},
	} {
		eventually(t, "the account has no connection", func() bool { return s.connected(t, admin) == 0 })
		t.Run(c.params, func(t *testing.T) {
			g := start(t, oneCache("SELECT "+c.column+" AS v FROM kinds WHERE id > ?", "", ""), env{"DB": db.URL() + "?" + c.params})
			g.expect(t, "GET /v1/c/1", 200, `{"v":`+c.want+"}")
		})
	}
}

func TestMySQLParametersAreRefusedAndNotDropped(t *testing.T) {
	for params := range strings.FieldsSeq("tls=true;timeout=1s tls=%true strict=true") {
		if _, err := newDialect("mysql://app@127.0.0.1/shop?"+params, ""); !errors.Is(err, errURL) {
			t.Errorf("%s: got %v", params, err)
		}
	}
}
