package gateway

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/levee/levee"
)

type postgresDialect struct{ config *pgx.ConnConfig }

// newPostgres accepts the parameters that say how pgx runs and caches statements, such as
// default_query_exec_mode. They have no effect, as a postgresConn does that itself.
func newPostgres(url string) (dialect, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errURL
	}
	return postgresDialect{config}, nil
}

func (d postgresDialect) open(timeout time.Duration) (*sql.DB, error) {
	return sql.OpenDB(postgresConnector{stdlib.GetConnector(*d.config), timeout}), nil
}

func (postgresDialect) parameters(ctx context.Context, conn *sql.Conn, query string) (n int, err error) {
	err = conn.Raw(func(raw any) error {
		n, err = raw.(*postgresConn).parameters(ctx, query)
		return err
	})
	return n, err
}

func (postgresDialect) placeholder() string { return "$1" }

func (postgresDialect) form(typeName string) form {
	switch typeName {
	case "NUMERIC":
		return asNumber
	case "FLOAT4":
		return asFloat32
	case "JSON", "JSONB":
		return asJSON
	case "BYTEA":
		return asBytes
	case "DATE":
		return asDate
	case "TIMESTAMP":
		return asWallClock
	}
	return asText
}

func (postgresDialect) explain(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	_, unprepared := errors.AsType[unpreparedError](err)
	switch {
	case e.Code == "57014":
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
	case unprepared:
		return err
	case strings.HasPrefix(e.Code, "22") && inParameter(e):
		return levee.ErrNotFound // the key is no value of the column's type, so no row has it
	case postgresBlamesKey(e):
		return fmt.Errorf("%w: %w", errUnusable, err)
	}
	return err
}

// inParameter reports whether the server was converting an argument to its parameter's type.
func inParameter(e *pgconn.PgError) bool { return strings.Contains(e.Where, "portal parameter $") }

// postgresBlamesKey reports whether a statement that has just been prepared failed over its
// arguments or their rows. Its own syntax and names are right, so such an error is about text
// that it parses as it runs: a tsquery, a jsonpath, or the name in a cast to regclass.
func postgresBlamesKey(e *pgconn.PgError) bool {
	switch e.Code {
	case "42601": // a syntax error
		return true
	case "42501": // a privilege on a table is checked only when the statement runs
		return inParameter(e)
	case "XX000": // an error without a code, which is how hstore, PostGIS and tsquery refuse some text
		return e.SeverityUnlocalized == "ERROR"
	}
	switch e.Code[:min(2, len(e.Code))] {
	case "21", "22", "23", // a subquery with several rows, a data exception, or a domain's constraint
		"0A", "54", // something that the server does not support, or that is too long or deep for it
		"P0": // an exception that a function raises
		return true
	case "42", "3D", "3F": // a name that stands for nothing
		// The statements in a function are prepared only when it runs, and may name a table that has gone.
		return e.InternalQuery == ""
	}
	return false
}
