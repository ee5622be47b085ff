package gateway

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/levee/levee/internal/mysqlurl"
)

type mysqlDialect struct {
	url    string
	config *mysql.Config
	utc    bool // the session's time zone, unless the URL sets another
}

func newMySQL(url string) (dialect, error) {
	config, utc, err := mysqlurl.Parse(url)
	return mysqlDialect{url, config, utc}, err
}

func (d mysqlDialect) open(timeout time.Duration) (*sql.DB, error) {
	connector, err := mysql.NewConnector(d.config)
	if err != nil {
		return nil, errURL
	}
	// Without autocommit an idle connection would keep its snapshot, and locks that hold up ALTER TABLE.
	set := "SET autocommit = 1"
	if timeout > 0 {
		// MariaDB runs only the first of these comments, and MySQL only the second.
		set += fmt.Sprintf(" /*M!100101 , max_statement_time = %.3f */ /*!50708 , max_execution_time = %d */",
			timeout.Seconds(), timeout.Milliseconds())
	}
	setUp := []string{"SET SESSION TRANSACTION READ ONLY", set}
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

func (mysqlDialect) parameters(ctx context.Context, conn *sql.Conn, query string) (n int, err error) {
	err = conn.Raw(func(raw any) error {
		stmt, err := raw.(driver.ConnPrepareContext).PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		n = stmt.NumInput()
		return stmt.Close()
	})
	return n, err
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
		case mysqlBlamesKey(e):
			return fmt.Errorf("%w: %w", errUnusable, err)
		}
	}
	return err
}

// mysqlBlamesKey reports whether a statement failed over its arguments or their rows. It goes
// mostly by number, as the states 42000 and HY000 also stand for lost privileges and full disks.
func mysqlBlamesKey(e *mysql.MySQLError) bool {
	switch e.Number {
	case 1267, 1270, 1271, 1300, 1366, 1977, 3854, 3988: // a character set cannot hold the key
	case 1411, 1525, 1919: // nor can a type
	case 1064: // a full-text search is malformed, as the query's own syntax was checked at start
	case 128, 188, 191, 209: // a full-text search is too deep or too large
	case 1139: // a regular expression is malformed
	case 1059, 1210, 1298, 1649, 3048, 4024: // a function refuses an argument, such as LIKE's escape
	case 1301, 1436, 3636: // a result is too long, or a recursion too deep
	case 1172, 1242: // a subquery has several rows
	case 1339, 1643, 1644: // a stored function has no CASE for its argument, or signals
	case 1105: // any error without a number of its own, which proxies also give for an outage
		return strings.Contains(e.Message, "XPATH")
	default:
		return string(e.SQLState[:2]) == "22" || // a data exception
			3684 <= e.Number && e.Number <= 3700 || // MySQL's errors for regular expressions
			3141 <= e.Number && e.Number <= 3158 || e.Number == 3165 || // and for JSON and its paths
			e.Number > 3000 && strings.Contains(e.Message, "JSON") // later ones, which the two servers number differently
	}
	return true
}
