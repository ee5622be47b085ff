package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

const mysqlOutbox = `CREATE TABLE IF NOT EXISTS %s (
  id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  table_name varchar(255) NOT NULL,
  old_row longtext,
  new_row longtext
) ENGINE = InnoDB, CHARACTER SET = utf8mb4`

// If a column has been dropped or renamed, the trigger asks for the whole table and lets the write go on.
const mysqlTrigger = `CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW BEGIN
  DECLARE EXIT HANDLER FOR 1054 %s;
  %s;
END`

func describeMySQL(ctx context.Context, c *conn, d *feed.Description) (l layout, _ error) {
	var schema sql.NullString
	var account string
	var readOnly bool
	err := c.DB.QueryRowContext(ctx, "SELECT DATABASE(), CURRENT_USER(), CONCAT(@@read_only) NOT IN ('0', 'OFF'), CONCAT_WS(' ', 'mysql', @@server_id, @@hostname, @@port)").
		Scan(&schema, &account, &readOnly, &l.server)
	if err != nil {
		return l, err
	}
	l.table, d.NeedsDelimiter = catalog.QuoteMySQL(schema.String)+"."+c.tableName(), true
	// A scan of the small table would wait for each row that a writer has yet to commit, and lock the gaps between them.
	l.deleteWhere = "DELETE o FROM " + l.table + " AS o FORCE INDEX (PRIMARY) WHERE"
	if readOnly {
		return l, errors.New("the server is read-only; follow the primary")
	}
	if err := c.checkMySQLOutbox(ctx, d, l, account); err != nil {
		return l, err
	}

	tables, err := catalog.MySQL(ctx, c.DB, schema.String, c.wants, d)
	l.emptiable = make(map[int]string)
	for i, t := range tables {
		if err == nil && t.Exists && !c.NoTriggers {
			l.emptiable[i] = "SELECT 1 FROM " + catalog.QuoteMySQL(t.Schema) + "." + catalog.QuoteMySQL(t.Name) + " LIMIT 1"
			err = c.checkMySQLTriggers(ctx, d, t, l.table)
		}
	}
	return l, err
}

// hasNumber goes by the text of the error, as this package must work with any driver.
func hasNumber(err error, number string) bool {
	return err != nil && strings.Contains(err.Error(), number)
}

func (c *conn) checkMySQLOutbox(ctx context.Context, d *feed.Description, l layout, account string) error {
	const noSuchTable, denied, columnDenied = "1146", "1142", "1143"
	create := fmt.Sprintf(mysqlOutbox, l.table)
	switch _, err := c.DB.ExecContext(ctx, "EXPLAIN "+l.deleteWhere+" id = 0 AND table_name = old_row AND table_name = new_row"); {
	case hasNumber(err, noSuchTable):
		c.reportTable(d, "does not exist", create)
	case hasNumber(err, denied), hasNumber(err, columnDenied):
		c.reportTable(d, "does not exist, or this account may not read it and delete from it", create,
			"GRANT SELECT, DELETE ON "+l.table+" TO "+catalog.MySQLAccount(account))
	default:
		return err
	}
	return nil
}

func (c *conn) checkMySQLTriggers(ctx context.Context, d *feed.Description, t catalog.MySQLTable, outbox string) error {
	const noSuchTrigger, denied = "1360", "1227"
	triggers, wrong := c.mysqlTriggers(t, outbox), false
	for _, trigger := range triggers {
		// An account without the TRIGGER right cannot read a trigger, but its error shows whether there is one.
		var definition string
		skip := new(sql.RawBytes)
		err := catalog.Each(ctx, c.DB, "SHOW CREATE TRIGGER "+trigger.name, nil, func() {}, skip, skip, &definition, skip, skip, skip, skip)
		_, body, _ := strings.Cut(trigger.create, "FOR EACH ROW")
		switch {
		case hasNumber(err, noSuchTrigger), err == nil && !strings.HasSuffix(squeeze(definition), squeeze(body)):
			wrong = true
		case err != nil && !hasNumber(err, denied):
			return err
		}
	}
	if wrong {
		remedy := []string{"SET NAMES utf8mb4"}
		for _, trigger := range triggers {
			remedy = append(remedy, "DROP TRIGGER IF EXISTS "+trigger.name, trigger.create)
		}
		reportTriggers(d, t.Want.Table, append(remedy, wholeTable(outbox, mysqlLiteral(t.Want.Table))))
	}
	return nil
}

// mysqlLiteral returns a text as a constant, whether or not sql_mode has NO_BACKSLASH_ESCAPES.
func mysqlLiteral(text string) string {
	if strings.Contains(text, `\`) {
		return fmt.Sprintf("_utf8mb4 X'%x'", text)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

func (c *conn) mysqlTriggers(t catalog.MySQLTable, outbox string) []trigger {
	name := mysqlLiteral(t.Want.Table)
	whole := wholeTable(outbox, name)
	on := func(schema, table, triggerName, event, statement string) trigger {
		schema = catalog.QuoteMySQL(schema) + "."
		return trigger{schema + triggerName, fmt.Sprintf(mysqlTrigger, schema+triggerName, event, schema+catalog.QuoteMySQL(table), whole, statement)}
	}
	add := func(event, before, after string) trigger {
		statement := fmt.Sprintf("INSERT INTO %s (table_name, old_row, new_row) VALUES (%s, %s, %s)", outbox, name, before, after)
		return on(t.Schema, t.Name, c.triggerName(t.Name, strings.ToLower(event)), event, statement)
	}
	before, after := mysqlObject(t, "OLD"), mysqlObject(t, "NEW")
	triggers := []trigger{add("INSERT", "NULL", after), add("UPDATE", before, after), add("DELETE", before, "NULL")}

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
