// Package outbox is a [follow.Source] that reads changes from a table, on SQLite, MySQL,
// MariaDB or PostgreSQL. Triggers add to that table, or the application does, inside the
// transaction that makes the change. The follower needs no right but to read it and delete from it.
//
// The table is levee_outbox_NAME, after the follower's name. An application adds to it so:
//
//	INSERT INTO levee_outbox_shop (table_name, old_row, new_row)
//	VALUES ('product', '{"id": 7, "tenant_id": 1}', '{"id": 7, "tenant_id": 2}')
//
// The table is named as in the rules. Each row has every column that the rules use, and may be
// NULL. If both are, everything that depends on the table is invalidated.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/feed"
)

// Config sets up a source.
type Config struct {
	// DB is a pool on the primary. The active follower runs up to two queries on it at a time, or three on SQLite, outside
	// any budget. So it should not be one that [levee.Origin.LimitPool] limits.
	DB *sql.DB
	// PollEvery is the time between two looks at an empty outbox. The default is 50 ms.
	PollEvery time.Duration
	// NoTriggers says that the application adds to the outbox itself. A change that is made
	// in any other way is then not followed.
	NoTriggers bool
}

// SQLite returns the source for a database of SQLite.
func SQLite(cfg Config) follow.Source { return source{cfg, describeSQLite} }

// MySQL returns the source for a database of MySQL or MariaDB.
func MySQL(cfg Config) follow.Source { return source{cfg, describeMySQL} }

// Postgres returns the source for a database of PostgreSQL.
func Postgres(cfg Config) follow.Source { return source{cfg, describePostgres} }

type source struct {
	Config
	describe func(context.Context, *conn, *feed.Description) (layout, error)
}

// A layout is what a stream needs to know of one database.
type layout struct {
	table string // the outbox, quoted
	// server changes with a failover, after which the caches may hold rows that have been lost.
	server string
	// deleteWhere is a statement that lacks only its condition.
	deleteWhere string
	// ordered is set if ids are in the order of the commits.
	ordered bool
	// preamble, if there is one, runs before each statement on the outbox, in one transaction with it.
	preamble string
	// emptiable has a query for a row of each table whose TRUNCATE no trigger sees.
	emptiable map[int]string

	tables []feed.Table
}

type conn struct {
	source
	follower string // as an identifier
	wants    []feed.Want
	layout   atomic.Pointer[layout]
}

func (s source) Connect(ctx context.Context, follower string, wants []feed.Want) (feed.Conn, error) {
	switch {
	case s.DB == nil:
		return nil, errors.New("outbox.Config.DB is required")
	case s.PollEvery != 0 && (s.PollEvery < time.Millisecond || s.PollEvery > time.Second):
		return nil, fmt.Errorf("outbox.Config.PollEvery is %v; it must be from 1ms to 1s", s.PollEvery)
	}
	s.PollEvery = cmp.Or(s.PollEvery, 50*time.Millisecond)
	return &conn{source: s, follower: feed.Identifier(follower), wants: wants}, s.DB.PingContext(ctx)
}

func (c *conn) tableName() string { return "levee_outbox_" + c.follower }

// triggerName has at most 63 characters, if event has at most 7.
func (c *conn) triggerName(table, event string) string {
	return "levee_" + c.follower + "_" + feed.Identifier(table) + "_" + event
}

func (c *conn) Describe(ctx context.Context) (d feed.Description, _ error) {
	l, err := c.describe(ctx, c, &d)
	if err == nil {
		d.Version, l.tables = l.server, d.Tables
		c.layout.Store(&l)
	}
	return d, err
}

func (c *conn) Open(_ context.Context, from string) (feed.Stream, error) {
	l := c.layout.Load()
	if from != "" && from != l.server {
		return nil, fmt.Errorf("%w: the database is on another server", feed.ErrGap)
	}
	return newStream(c, l), nil
}

// Skip keeps the rows, which are all that a later follower has to go by.
func (*conn) Skip(context.Context) error { return nil }

func (*conn) Close() {}

// reportTable is for an outbox that is missing or cannot be used.
func (c *conn) reportTable(d *feed.Description, problem string, remedy ...string) {
	d.Report(feed.Blocks, "the outbox table "+c.tableName()+" "+problem+seeSetup)
	d.Setup = append(d.Setup, remedy...)
}

// reportTriggers is for a table whose triggers are missing or out of date.
func reportTriggers(d *feed.Description, table string, remedy []string) {
	d.Report(feed.Misses, "the triggers of "+table+" are missing, switched off or out of date"+seeSetup)
	d.Setup = append(d.Setup, remedy...)
}

const seeSetup = "; run the SQL that levee follow --print-setup or follow.Setup gives"
