package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"

	"github.com/levee/levee/internal/feed"
)

// A SQLiteTable is a table of SQLite.
type SQLiteTable struct {
	Table
	// Unique has each set of columns in which no two rows agree.
	Unique [][]UniqueColumn
	// OtherUnique is set if there is also a unique index that is partial, or has an expression.
	OtherUnique bool
}

// A UniqueColumn is one column of a unique index.
type UniqueColumn struct{ Name, Collation string }

// SQLite adds the wanted tables to the description, and returns them.
func SQLite(ctx context.Context, db *sql.DB, wants []feed.Want, d *feed.Description) ([]SQLiteTable, error) {
	tables := make([]SQLiteTable, len(wants))
	var names []string
	for i, want := range wants {
		t := &tables[i]
		t.Table = newTable(want)
		var definition string
		err := Each(ctx, db, "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE AND rootpage > 0",
			[]any{want.Table}, func() { t.Exists = true }, &t.Name, &definition)
		if err == nil && t.Exists {
			err = t.read(ctx, db, definition)
		}
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", want.Table, err)
		}
		if !t.Exists {
			reportMissing(d, want)
		}
		names = append(names, t.finish(d, names, definition))
	}
	return tables, nil
}

func (t *SQLiteTable) read(ctx context.Context, db *sql.DB, definition string) error {
	var name, declared string
	var inKey int
	var primary []UniqueColumn
	err := Each(ctx, db, "SELECT name, upper(type), pk FROM pragma_table_xinfo(?)", []any{t.Name}, func() {
		// No pragma tells a column's collation.
		noCase := regexp.MustCompile(`(?i)[(,]\s*\W?` + regexp.QuoteMeta(name) + `\b[^,]*COLLATE\s+\W?NOCASE`).MatchString(definition)
		t.offer(feed.Column{Name: name, Type: sqliteType(declared), IgnoresCase: noCase}, strings.EqualFold)
		if inKey > 0 {
			primary = append(primary, UniqueColumn{name, "BINARY"})
		}
	}, &name, &declared, &inKey)
	if err != nil {
		return err
	}

	var index, previous, source string
	var column sql.NullString
	var collation string
	var other bool
	err = Each(ctx, db, `SELECT l.name, l.origin, l.partial OR EXISTS (SELECT 1 FROM pragma_index_xinfo(l.name) WHERE cid = -2), c.name, c.coll
		FROM pragma_index_list(?) l, pragma_index_xinfo(l.name) c WHERE l."unique" AND c.key ORDER BY l.name, c.seqno`, []any{t.Name}, func() {
		if t.OtherUnique = t.OtherUnique || other; other {
			return
		}
		if index != previous {
			t.Unique, previous = append(t.Unique, nil), index
		}
		if source == "pk" {
			primary = nil // it is not the rowid, so its index stands for it
		}
		last := &t.Unique[len(t.Unique)-1]
		*last = append(*last, UniqueColumn{column.String, collation})
	}, &index, &source, &other, &column, &collation)
	if primary != nil {
		t.Unique = append(t.Unique, primary)
	}
	return err
}

// sqliteType goes by the rules with which SQLite gives a column its affinity.
func sqliteType(declared string) feed.Type {
	switch {
	case strings.Contains(declared, "INT"):
		return feed.Integer
	case strings.Contains(declared, "BLOB"), declared == "":
		return feed.Bytes
	case strings.Contains(declared, "DATE"), strings.Contains(declared, "TIMESTAMP"):
		return feed.StoredTime
	case strings.Contains(declared, "REAL"), strings.Contains(declared, "FLOAT"), strings.Contains(declared, "DOUBLE"),
		strings.HasPrefix(declared, "NUMERIC"), strings.HasPrefix(declared, "DECIMAL"):
		return feed.Number
	}
	return feed.Text
}
