package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// Without AUTOINCREMENT an id would be used again, and a follower would pass over a row that it has not read.
const sqliteOutbox = `CREATE TABLE IF NOT EXISTS %s (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  table_name TEXT NOT NULL,
  old_row TEXT,
  new_row TEXT
)`

func describeSQLite(ctx context.Context, c *conn, d *feed.Description) (layout, error) {
	l := layout{table: c.tableName(), server: "sqlite", ordered: true, deleteWhere: "DELETE FROM " + c.tableName() + " WHERE"}
	tables, err := catalog.SQLite(ctx, c.DB, c.wants, d)
	if err != nil {
		return l, err
	}
	existing := make(map[string]string)
	var name, definition string
	err = catalog.Each(ctx, c.DB, "SELECT name, sql FROM sqlite_master WHERE name LIKE 'levee%' AND type IN ('table', 'trigger')", nil,
		func() { existing[name] = definition }, &name, &definition)
	if existing[l.table] == "" {
		c.reportTable(d, "does not exist", fmt.Sprintf(sqliteOutbox, l.table))
	}
	for _, t := range tables {
		if c.NoTriggers || !t.Exists {
			continue
		}
		if t.OtherUnique {
			d.Report(feed.Advice, "the table "+t.Name+" has a unique index that is partial or has an expression; a row that REPLACE removes for it is not followed")
		}
		triggers := c.sqliteTriggers(t)
		if slices.ContainsFunc(triggers, func(t trigger) bool { return squeeze(existing[t.name]) != squeeze(t.create) }) {
			var remedy []string
			for _, trigger := range triggers {
				remedy = append(remedy, "DROP TRIGGER IF EXISTS "+trigger.name, trigger.create)
			}
			reportTriggers(d, t.Want.Table, append(remedy, wholeTable(l.table, sqliteLiteral(t.Want.Table))))
		}
	}
	return l, err
}

type trigger struct{ name, create string }

// squeeze removes what an editor or another system's line ends may have changed in a statement.
func squeeze(statement string) string { return strings.Join(strings.Fields(statement), " ") }

// wholeTable is the statement that has all of a table invalidated. A set-up ends with it, to
// make up for the changes that no trigger saw.
func wholeTable(outbox, table string) string {
	return "INSERT INTO " + outbox + " (table_name) VALUES (" + table + ")"
}

func sqliteLiteral(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func (c *conn) sqliteTriggers(t catalog.SQLiteTable) []trigger {
	table, name := catalog.Quote(t.Name), sqliteLiteral(t.Want.Table)
	object := func(row string) string { return sqliteObject(t, row) }
	add := func(event, when string, rows ...string) trigger {
		var body strings.Builder
		for _, r := range rows {
			fmt.Fprintf(&body, "  INSERT INTO %s (table_name, old_row, new_row) SELECT %s, %s;\n", c.tableName(), name, r)
		}
		n := c.triggerName(t.Name, event)
		return trigger{n, fmt.Sprintf("CREATE TRIGGER %s %s ON %s BEGIN\n%sEND", n, when, table, &body)}
	}
	triggers := []trigger{
		add("insert", "AFTER INSERT", "NULL, "+object("NEW")),
		add("update", "AFTER UPDATE", object("OLD")+", "+object("NEW")),
		add("delete", "AFTER DELETE", object("OLD")+", NULL"),
	}

	// REPLACE removes the rows in its way without firing a trigger, so they are noted beforehand.
	var onInsert, onUpdate []string
	for _, index := range t.Unique {
		var same, unchanged []string
		for _, column := range index {
			n := catalog.Quote(column.Name)
			same = append(same, fmt.Sprintf("other.%s = NEW.%[1]s COLLATE %s", n, catalog.Quote(column.Collation)))
			unchanged = append(unchanged, fmt.Sprintf("OLD.%s IS NEW.%[1]s", n))
		}
		inTheWay := fmt.Sprintf("%s, NULL FROM %s AS other WHERE %s", object("other"), table, strings.Join(same, " AND "))
		onInsert, onUpdate = append(onInsert, inTheWay), append(onUpdate, inTheWay+" AND NOT ("+strings.Join(unchanged, " AND ")+")")
	}
	if onInsert != nil {
		triggers = append(triggers, add("replace", "BEFORE INSERT", onInsert...), add("collide", "BEFORE UPDATE", onUpdate...))
	}
	return triggers
}

// sqliteValue is a value as JSON. json_object would make the application's write fail, for a blob, which
// any column may hold, and in some versions under trusted_schema = OFF. A text with another control
// character than these does not parse, and so has the whole table invalidated.
const sqliteValue = `CASE typeof(%s) WHEN 'null' THEN 'null' WHEN 'blob' THEN '"\\x' || hex(%[1]s) || '"' ` +
	`ELSE '"' || replace(replace(replace(replace(%[1]s, '\', '\\'), '"', '\"'), char(9), '\t'), char(10), '\n') || '"' END`

func sqliteObject(t catalog.SQLiteTable, row string) string {
	parts, separator := []string{"'{'"}, ""
	for _, wanted := range t.Want.Columns {
		name, _ := json.Marshal(wanted) // it is a string
		parts = append(parts, sqliteLiteral(separator+string(name)+":"), fmt.Sprintf(sqliteValue, row+"."+catalog.Quote(t.Columns[wanted].Name)))
		separator = ","
	}
	return strings.Join(parts, " || ") + " || '}'"
}
