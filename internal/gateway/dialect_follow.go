package gateway

// This file has each dialect's sources of changes. An outbox has a pool of its own, as it is written to.

import (
	"database/sql"
	"errors"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/levee/levee/follow"
	"github.com/levee/levee/follow/binlog"
	"github.com/levee/levee/follow/outbox"
	"github.com/levee/levee/follow/pglog"
)

func (f followConfig) outbox(db *sql.DB) outbox.Config {
	return outbox.Config{DB: db, PollEvery: f.pollEvery, NoTriggers: f.noTriggers}
}

func (d sqliteDialect) follow(f followConfig) (follow.Source, *sql.DB, error) {
	if f.fromLog {
		return nil, nil, errors.New("cannot be log, as SQLite has none to read; use outbox")
	}
	db, err := sql.Open("sqlite", strings.Replace(d.dsn, "?mode=ro&", "?mode=rw&", 1))
	return outbox.SQLite(f.outbox(db)), db, err
}

func (d mysqlDialect) follow(f followConfig) (follow.Source, *sql.DB, error) {
	if f.fromLog {
		return binlog.New(binlog.Config{URL: d.url}), nil, nil
	}
	connector, err := mysql.NewConnector(d.config)
	if err != nil {
		return nil, nil, errURL
	}
	db := sql.OpenDB(sessionConnector{connector, []string{"SET autocommit = 1"}})
	db.SetMaxOpenConns(1)
	return outbox.MySQL(f.outbox(db)), db, nil
}

func (d postgresDialect) follow(f followConfig) (follow.Source, *sql.DB, error) {
	if f.fromLog {
		return pglog.New(pglog.Config{URL: d.config.ConnString()}), nil, nil
	}
	config := d.config.Copy()
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // which keeps nothing on the server, so a pooler may stand between
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(1)
	return outbox.Postgres(f.outbox(db)), db, nil
}
