// Package pglog is a [follow.Source] that reads the write-ahead log of PostgreSQL 14 or later,
// by logical replication. It needs an account with REPLICATION, and a publication and a slot
// that are both called levee_NAME, after the follower's name.
package pglog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/feed"
	"github.com/levee/levee/internal/secreturl"
)

// Config sets up a source.
type Config struct {
	// URL is that of the primary itself and not of a pooler, as in
	// postgres://user:password@host:5432/database. The active follower has two connections to it.
	URL string
}

// New returns the source. It makes no connection.
func New(cfg Config) follow.Source { return source{cfg} }

type source struct{ Config }

// The parser's own error would quote the password.
var errURL = errors.New("pglog.Config.URL is not a PostgreSQL URL; check its port and parameters, and percent-encode its password")

type conn struct {
	config *pgx.ConnConfig
	db     *sql.DB
	name   string // of the publication and the slot, and the follower's application_name
	wants  []feed.Want
	found  atomic.Pointer[findings] // by the last Describe
}

func (s source) Connect(ctx context.Context, follower string, wants []feed.Want) (feed.Conn, error) {
	config, err := pgx.ParseConfig(s.URL)
	if s.URL == "" || err != nil || secreturl.Check(s.URL) != nil {
		return nil, errURL
	}
	c := &conn{config: config, name: "levee_" + feed.Identifier(follower), wants: wants}
	config.RuntimeParams["application_name"] = c.name
	c.db = stdlib.OpenDB(*config)
	c.db.SetMaxOpenConns(1)
	if err = c.db.PingContext(ctx); err == nil {
		err = c.tryToReplicate(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// tryToReplicate finds out whether there is a pooler in the way. Describe has the remedies for the
// server's own refusals.
func (c *conn) tryToReplicate(ctx context.Context) error {
	const notAllowed, noSender = "42501", "53300"
	replication, err := c.connectToReplicate(ctx)
	if err == nil {
		return replication.Close(ctx)
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && (e.Code == notAllowed || e.Code == noSender) {
		return nil
	}
	return fmt.Errorf("no connection for replication; if the URL is a pooler's, give the follower the server's own, as with follow_url: %w", err)
}

// skipAbove is how much log a slot may keep before Skip moves it: the size of one file.
const skipAbove = 16 << 20

func (c *conn) Skip(ctx context.Context) error {
	_, err := c.db.ExecContext(ctx, `SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) FROM pg_replication_slots
		WHERE slot_name = $1 AND database = current_database() AND NOT active AND pg_current_wal_flush_lsn() - restart_lsn > $2`, c.name, skipAbove)
	return err
}

func (c *conn) Close() { _ = c.db.Close() } // nothing was written, so nothing can be lost
