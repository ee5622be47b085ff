// Package binlog is a [follow.Source] that reads the binary log of MySQL 8 or MariaDB 10.5, or
// later. It needs an account with REPLICATION SLAVE that may read the followed tables, and it
// leaves nothing on the server.
package binlog

import (
	"context"
	"crypto/tls"
	"database/sql"
	"fmt"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"

	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/feed"
	"github.com/levee/levee/internal/mysqlurl"
	"github.com/levee/levee/internal/secreturl"
)

// Config sets up a source.
type Config struct {
	// URL is that of the primary itself and not of a proxy, as in mysql://user:password@host:3306/database,
	// with the parameters of github.com/go-sql-driver/mysql. The active follower has two connections to it.
	URL string
}

// New returns the source. It makes no connection.
func New(cfg Config) follow.Source { return source{cfg} }

type source struct{ Config }

type conn struct {
	config *mysql.Config
	db     *sql.DB
	wants  []feed.Want
	found  atomic.Pointer[findings] // by the last Describe
	// filter is read once, as only a restart changes it.
	filter filter
}

func (s source) Connect(ctx context.Context, _ string, wants []feed.Want) (feed.Conn, error) {
	config, _, err := mysqlurl.Parse(s.URL)
	if secreturl.Check(s.URL) != nil {
		err = mysqlurl.ErrURL
	}
	if err != nil {
		return nil, fmt.Errorf("binlog.Config.URL: %w", err)
	}
	config.InterpolateParams = true // which makes a query one round trip
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, fmt.Errorf("binlog.Config.URL: %w", mysqlurl.ErrURL)
	}
	c := &conn{config: config, db: sql.OpenDB(connector), wants: wants}
	c.db.SetMaxOpenConns(1)
	if err := c.db.PingContext(ctx); err != nil {
		c.Close()
		return nil, err
	}
	c.filter = readFilter(ctx, c.db)
	return c, nil
}

// Skip has nothing to do, as the server keeps its log for nobody.
func (*conn) Skip(context.Context) error { return nil }

func (c *conn) Close() { _ = c.db.Close() } // nothing was written, so nothing can be lost

// tlsConfig returns that of the URL for the stream, whose driver cannot fall back to plain text.
// With tls=preferred it therefore does as the other connection has done.
func (c *conn) tlsConfig(ctx context.Context) *tls.Config {
	var name, cipher string
	if c.config.AllowFallbackToPlaintext && c.db.QueryRowContext(ctx, "SHOW STATUS LIKE 'Ssl_cipher'").Scan(&name, &cipher) == nil && cipher == "" {
		return nil
	}
	return c.config.TLS
}
