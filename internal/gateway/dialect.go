package gateway

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/mysqlurl"
	"github.com/levee/levee/internal/secreturl"
)

// A dialect is one kind of database at one address.
type dialect interface {
	// open returns a pool whose queries are read-only, and are stopped by the server
	// after timeout, unless that is zero. It makes no connection.
	open(timeout time.Duration) (*sql.DB, error)
	// parameters prepares a query without running it, and counts its parameters.
	parameters(ctx context.Context, conn *sql.Conn, query string) (int, error)
	// placeholder is how a query writes its parameter.
	placeholder() string
	// form says how to write the values of a column of this type.
	form(typeName string) form
	// explain wraps an error of the driver in what it means here, if anything:
	// context.DeadlineExceeded, errUnusable or levee.ErrNotFound.
	explain(err error) error
	// follow returns the source of the database's changes, and the pool that it uses, if any.
	follow(followConfig) (follow.Source, *sql.DB, error)
}

// errUnusable marks a load that failed over one key's data. The breaker does not
// count it, or a reader could shut out all others by asking for such keys.
var errUnusable = errors.New("no value can be made for this key")

// errURL is for either driver. Their own errors quote the URL with its password.
var errURL = mysqlurl.ErrURL

func newDialect(url, dir string) (dialect, error) {
	var newServer func(url string) (dialect, error)
	switch scheme, rest, _ := strings.Cut(url, ":"); scheme {
	case "mysql", "mariadb":
		newServer = newMySQL
	case "postgres", "postgresql":
		newServer = newPostgres
	case "sqlite":
		d, err := newSQLite(strings.TrimPrefix(rest, "//"), dir)
		if masked := secreturl.Hide(url, url); err != nil && masked != url {
			// The error quotes the path after cleaning it, when a password in it can no longer be found.
			return nil, fmt.Errorf("%s names no SQLite file that can be read", masked)
		}
		return d, err
	default:
		return nil, errors.New("must begin with sqlite:, mysql:// or postgres://")
	}
	if secreturl.Check(url) != nil {
		return nil, errURL
	}
	return newServer(url)
}
