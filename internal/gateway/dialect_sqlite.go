package gateway

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

type sqliteDialect struct{ dsn string }

func newSQLite(file, dir string) (dialect, error) {
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
	file, err := filepath.Abs(file)
	if err == nil {
		_, err = os.Stat(file) // SQLite's own error does not say which file
	}
	if err != nil {
		return nil, err
	}
	u := url.URL{
		Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(file), "/"),
		RawQuery: "mode=ro&_pragma=busy_timeout(5000)",
	}
	return sqliteDialect{u.String()}, nil
}

// open has no server to tell of the timeout. The driver stops a statement whose
// context ends, though after the first row only between rows.
func (d sqliteDialect) open(time.Duration) (*sql.DB, error) { return sql.Open("sqlite", d.dsn) }

// parameters offers ever more arguments, as the driver does not tell their number.
func (sqliteDialect) parameters(ctx context.Context, conn *sql.Conn, query string) (int, error) {
	for args := []any{}; ; args = append(args, "") {
		_, err := conn.ExecContext(ctx, "EXPLAIN "+query, args...)
		if err == nil || !strings.Contains(err.Error(), "missing argument with index") {
			return len(args), err
		}
	}
}

func (sqliteDialect) placeholder() string { return "?" }

// form has little to go by, as a SQLite value's type is its own and not its column's.
// Only a blob comes as bytes.
func (sqliteDialect) form(typeName string) form {
	if typeName == "DATE" {
		return asDate
	}
	return asBytes
}

// explain goes by the text of SQLITE_ERROR, which stands both for a function that
// cannot take a row's value and for a table that has gone. A missing column may be
// the key's doing: full-text search reads "t-shirt" as naming one. Only the start of the text
// counts, as the rest may quote the key.
func (sqliteDialect) explain(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch code := e.Code() & 0xff; {
		case code == codes.SQLITE_MISMATCH, code == codes.SQLITE_TOOBIG,
			code == codes.SQLITE_ERROR && !strings.HasPrefix(e.Error(), "SQL logic error: no such table"):
			return fmt.Errorf("%w: %w", errUnusable, err)
		}
	}
	return err
}
