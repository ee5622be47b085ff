package gateway

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/levee/levee"
)

type postgresDialect struct{ config *pgx.ConnConfig }

func newPostgres(url string) (dialect, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errURL
	}
	if config.DefaultQueryExecMode == pgx.QueryExecModeSimpleProtocol {
		return nil, errors.New("simple_protocol would put keys into the text of a query; use default_query_exec_mode=exec")
	}
	return postgresDialect{config}, nil
}

// open uses start-up parameters, not SET, which behind a transaction pooler would
// stay in sessions that other programs go on to use.
func (d postgresDialect) open(timeout time.Duration) (*sql.DB, error) {
	config := d.config.Copy()
	config.RuntimeParams["default_transaction_read_only"] = "on"
	if timeout > 0 {
		config.RuntimeParams["statement_timeout"] = strconv.FormatInt(min(timeout.Milliseconds(), math.MaxInt32), 10)
	}
	return stdlib.OpenDB(*config), nil
}

func (postgresDialect) parameters(ctx context.Context, conn *sql.Conn, query string) (int, error) {
	return preparedParameters(ctx, conn, query)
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
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch dataException := strings.HasPrefix(e.Code, "22"); {
		case e.Code == "57014":
			return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
		case dataException && strings.Contains(e.Where, "portal parameter $"):
			return levee.ErrNotFound // the key is no value of the column's type, so no row has it
		case dataException, e.Code == "21000": // a subquery with several rows
			return fmt.Errorf("%w: %w", errUnusable, err)
		}
	}
	return err
}
