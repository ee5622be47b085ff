// Package catalog reads the definitions of the tables that a follower wants, from MySQL,
// MariaDB, PostgreSQL or SQLite. It needs no right but to read those tables, and imports no driver.
package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/levee/levee/internal/feed"
)

// A Table is what every database says of a wanted table.
type Table struct {
	feed.Table
	Want         feed.Want
	Exists       bool
	Schema, Name string // as the database spells them
}

// A Querier is a *sql.DB or a *sql.Tx.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Each runs a query, and scans each row into targets before it calls visit.
func Each(ctx context.Context, db Querier, query string, args []any, visit func(), targets ...any) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit()
	}
	return cmp.Or(rows.Err(), rows.Close())
}

func newTable(want feed.Want) Table {
	return Table{Want: want, Table: feed.Table{Columns: make(map[string]feed.Column)}}
}

// offer keeps a column if it is wanted, and reports whether it is.
func (t *Table) offer(c feed.Column, sameName func(wanted, actual string) bool) (wanted bool) {
	for _, name := range t.Want.Columns {
		if had, has := t.Columns[name]; sameName(name, c.Name) && (!has || had.Name != name) {
			t.Columns[name], wanted = c, true
		}
	}
	return wanted
}

// finish reports what the table lacks, and adds it to the description. Its version is a digest
// of its wanted columns and the given parts.
func (t *Table) finish(d *feed.Description, earlier []string, version ...string) (name string) {
	name = t.Schema + "." + t.Name
	for _, other := range earlier {
		if t.Exists && other == name {
			d.ReportRules("two rules name the table %s in different ways; choose one", t.Name)
		}
	}
	for _, column := range t.Want.Columns {
		if _, has := t.Columns[column]; t.Exists && !has {
			d.ReportRules("the table %s has no column %s", t.Want.Table, column)
		}
	}
	t.Version = feed.Digest(append(version, name, fmt.Sprint(t.Columns))...)
	d.Tables = append(d.Tables, t.Table)
	return name
}

func reportMissing(d *feed.Description, want feed.Want) {
	d.ReportRules("there is no table %s, or this account may not read it", want.Table)
}

// Quote returns a name as PostgreSQL and SQLite take it, whatever is in it.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// QuoteMySQL is Quote for MySQL and MariaDB.
func QuoteMySQL(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
