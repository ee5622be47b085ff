package outbox

// This file writes the triggers for MySQL and MariaDB.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// If a column has been dropped or renamed, the trigger asks for the whole table and lets the write go on.
const mysqlTrigger = `CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW BEGIN
  DECLARE EXIT HANDLER FOR 1054 %s;
  %s;
END`

// mysqlLiteral returns a text as a constant, whether or not sql_mode has NO_BACKSLASH_ESCAPES.
func mysqlLiteral(text string) string {
	if strings.Contains(text, `\`) {
		return fmt.Sprintf("_utf8mb4 X'%x'", text)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// A mysqlTriggerOn is a trigger with its table, which is the followed one or one that cascades into it.
type mysqlTriggerOn struct {
	trigger
	schema, table string
}

func (c *conn) mysqlTriggers(t catalog.MySQLTable, outbox string) []mysqlTriggerOn {
	name := mysqlLiteral(t.Want.Table)
	whole := wholeTable(outbox, name)
	on := func(schema, table, triggerName, event, statement string) mysqlTriggerOn {
		in := catalog.QuoteMySQL(schema) + "."
		create := fmt.Sprintf(mysqlTrigger, in+triggerName, event, in+catalog.QuoteMySQL(table), whole, statement)
		return mysqlTriggerOn{trigger{triggerName, create}, schema, table}
	}
	add := func(event, before, after string) mysqlTriggerOn {
		statement := fmt.Sprintf("INSERT INTO %s (table_name, old_row, new_row) VALUES (%s, %s, %s)", outbox, name, before, after)
		return on(t.Schema, t.Name, c.triggerName(t.Name, strings.ToLower(event)), event, statement)
	}
	before, after := mysqlObject(t, "OLD"), mysqlObject(t, "NEW")
	triggers := []mysqlTriggerOn{add("INSERT", "NULL", after), add("UPDATE", before, after), add("DELETE", before, "NULL")}

	for _, cascade := range t.Cascades {
		triggerName := func(event string) string {
			return c.triggerName(t.Name, feed.Digest(slices.Concat([]string{event, t.Schema, cascade.Table}, cascade.OnUpdateOf)...)[:7])
		}
		if cascade.OnDelete {
			triggers = append(triggers, on(cascade.Schema, cascade.Table, triggerName("delete"), "DELETE", whole))
		}
		var unchanged []string
		for _, column := range cascade.OnUpdateOf {
			unchanged = append(unchanged, fmt.Sprintf("CAST(OLD.%s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY)", catalog.QuoteMySQL(column)))
		}
		if unchanged != nil {
			statement := "IF NOT (" + strings.Join(unchanged, " AND ") + ") THEN " + whole + "; END IF"
			triggers = append(triggers, on(cascade.Schema, cascade.Table, triggerName("update"), "UPDATE", statement))
		}
	}
	return triggers
}

func mysqlObject(t catalog.MySQLTable, row string) string {
	var pairs []string
	for _, wanted := range t.Want.Columns {
		column := t.Columns[wanted]
		value := row + "." + catalog.QuoteMySQL(column.Name)
		switch {
		case column.Type == feed.Bytes:
			value = "CONCAT(CHAR(92 USING ascii), 'x', HEX(" + value + "))"
		case column.Type == feed.Instant: // which would be in each writer's own time zone
			value = "TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(" + value + ") SECOND"
		case t.Native[wanted].DataType == "bit":
			value += " + 0"
		}
		pairs = append(pairs, mysqlLiteral(wanted)+", CAST("+value+" AS CHAR CHARACTER SET utf8mb4)")
	}
	return "JSON_OBJECT(" + strings.Join(pairs, ", ") + ")"
}
