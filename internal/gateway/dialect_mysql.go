package gateway

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

type mysqlDialect struct {
	config *mysql.Config
	utc    bool // the session's time zone, unless the URL sets another
}

func newMySQL(rawURL string) (dialect, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, errURL
	}
	params := u.Query()
	utc := !params.Has("time_zone")
	if utc {
		params.Set("time_zone", "'+00:00'")
	}
	config, err := mysql.ParseDSN("tcp(" + u.Host + ")/?" + params.Encode())
	if err != nil {
		return nil, errURL
	}
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" || u.Host == "" {
		return nil, errors.New("must name a host and a database, as in mysql://user:password@host:3306/database")
	}
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	// Whatever the URL says, keys are bound by the server, and times come as text,
	// which also holds a zero date.
	config.InterpolateParams, config.MultiStatements, config.ParseTime = false, false, false
	config.Logger = &mysql.NopLogger{}
	return mysqlDialect{config, utc}, nil
}

func (d mysqlDialect) open(timeout time.Duration) (*sql.DB, error) {
	connector, err := mysql.NewConnector(d.config)
	if err != nil {
		return nil, errURL
	}
	setUp := []string{"SET SESSION TRANSACTION READ ONLY"}
	if timeout > 0 {
		// MariaDB runs only the first of these comments, and MySQL only the second.
		setUp = append(setUp, fmt.Sprintf("SET /*M!100101 max_statement_time = %.3f */ /*!50708 max_execution_time = %d */",
			timeout.Seconds(), timeout.Milliseconds()))
	}
	return sql.OpenDB(sessionConnector{connector, setUp}), nil
}

// A sessionConnector runs statements on each new connection.
type sessionConnector struct {
	driver.Connector
	setUp []string
}

func (c sessionConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	for _, statement := range c.setUp {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, statement, nil); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

func (mysqlDialect) parameters(ctx context.Context, conn *sql.Conn, query string) (int, error) {
	return preparedParameters(ctx, conn, query)
}

func (mysqlDialect) placeholder() string { return "?" }

func (d mysqlDialect) form(typeName string) form {
	switch typeName {
	case "DECIMAL", "UNSIGNED BIGINT":
		return asNumber
	case "JSON":
		return asJSON
	case "BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "BIT", "GEOMETRY", "VECTOR":
		return asBytes
	case "DATETIME":
		return asWallClock
	case "TIMESTAMP":
		if d.utc {
			return asInstant
		}
		return asWallClock
	}
	return asText
}

func (mysqlDialect) explain(err error) error {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		switch {
		case e.Number == 1969, e.Number == 3024: // the statement timeouts of MariaDB and MySQL
			return fmt.Errorf("%w: %w", context.DeadlineExceeded, err)
		case e.Number == 1267, e.Number == 1270, e.Number == 1271, e.Number == 3988, // the column's character set cannot hold the key
			e.Number == 1525,                                 // nor its type
			e.Number == 1242, string(e.SQLState[:2]) == "22": // a subquery with several rows, or a data exception
			return fmt.Errorf("%w: %w", errUnusable, err)
		}
	}
	return err
}
