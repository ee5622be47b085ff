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

const postgresOutbox = `CREATE TABLE IF NOT EXISTS %s (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  table_name text NOT NULL,
  old_row text,
  new_row text
)`

// The function runs with its owner's rights, so a writer needs none to the outbox. If a column has
// been dropped, renamed or retyped, it asks for the whole table and lets the write go on.
const postgresBody = `
DECLARE
  before text;
  after text;
BEGIN
  BEGIN
    IF TG_OP IN ('UPDATE', 'DELETE') THEN before := %s; END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN after := %s; END IF;
  EXCEPTION WHEN OTHERS THEN
    before := NULL;
    after := NULL;
  END;
  INSERT INTO %s (table_name, old_row, new_row) VALUES (%s, before, after);
  RETURN NULL;
END
`

// The name of a WAL file begins with the timeline, which each promotion raises.
const postgresServer = `
SELECT pg_is_in_recovery(), CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
	quote_ident(current_user), quote_ident(coalesce(n.nspname, current_schema())), c.oid::int8,
	has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'DELETE')
FROM (SELECT) AS one LEFT JOIN pg_class c ON c.oid = to_regclass($1) LEFT JOIN pg_namespace n ON n.oid = c.relnamespace`

// The outbox is nearly always empty, so the server would plan to scan and sort it, and keep that
// plan. Each look at a backlog would then read the whole of it.
const postgresPreamble = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_sort', 'off', true)`

// Only a trigger that is enabled ALWAYS fires for a logical replica's writes and a restore's.
const postgresTriggers = `
SELECT t.tgrelid::int8, t.tgname, t.xmin::text, p.prosrc FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
WHERE t.tgname IN ($1, $2) AND t.tgenabled = 'A' ORDER BY 1, 2`

func describePostgres(ctx context.Context, c *conn, d *feed.Description) (l layout, _ error) {
	var standby bool
	var timeline, schema sql.NullString
	var user string
	var oid sql.NullInt64
	var allowed sql.NullBool
	if err := c.DB.QueryRowContext(ctx, postgresServer, c.tableName()).Scan(&standby, &timeline, &user, &schema, &oid, &allowed); err != nil {
		return l, err
	}
	l.table, l.preamble = schema.String+"."+c.tableName(), postgresPreamble
	l.server, l.deleteWhere = fmt.Sprintf("postgres %s %d", timeline.String, oid.Int64), "DELETE FROM "+l.table+" WHERE"

	grant := "GRANT SELECT, DELETE ON " + l.table + " TO " + user
	switch {
	case standby:
		return l, errors.New("the server is a standby; follow the primary")
	case !schema.Valid:
		return l, errors.New("this account may use no schema of its search_path; grant it USAGE on one")
	case !oid.Valid:
		c.reportTable(d, "does not exist", fmt.Sprintf(postgresOutbox, l.table), grant)
	case !allowed.Bool:
		c.reportTable(d, "may not be read or deleted from by this account", grant)
	}

	tables, err := catalog.Postgres(ctx, c.DB, c.wants, d)
	for i, t := range tables {
		if err == nil && t.Exists && !c.NoTriggers {
			err = c.checkPostgresTriggers(ctx, d, &d.Tables[i], t, schema.String)
		}
	}
	return l, err
}

func (c *conn) checkPostgresTriggers(ctx context.Context, d *feed.Description, table *feed.Table, t catalog.PostgresTable, schema string) error {
	outbox, name := schema+"."+c.tableName(), catalog.PostgresLiteral(t.Want.Table)
	object := func(row string) string {
		var pairs []string
		for _, wanted := range t.Want.Columns {
			pairs = append(pairs, catalog.PostgresLiteral(wanted)+", "+row+"."+catalog.Quote(t.Columns[wanted].Name))
		}
		return "json_build_object(" + strings.Join(pairs, ", ") + ")"
	}
	body := fmt.Sprintf(postgresBody, object("OLD"), object("NEW"), outbox, name)
	onRow, onTruncate := c.triggerName(t.Name, "row"), c.triggerName(t.Name, "clear")

	var found []string
	var relation uint32
	var trigger, changedBy, source string
	err := catalog.Each(ctx, c.DB, postgresTriggers, []any{onRow, onTruncate}, func() {
		if squeeze(source) == squeeze(body) {
			found = append(found, fmt.Sprint(relation, trigger))
			table.Version = feed.Digest(table.Version, changedBy) // it may have been off for a moment
		}
	}, &relation, &trigger, &changedBy, &source)
	lacks := func(r catalog.Relation) bool { return !slices.Contains(found, fmt.Sprint(r.OID, onRow)) }
	root := t.Relations[0]
	if err != nil || !slices.ContainsFunc(t.Relations, lacks) && slices.Contains(found, fmt.Sprint(root.OID, onTruncate)) {
		return err
	}

	function := schema + "." + c.triggerName(t.Schema+"_"+t.Name, "changed")
	remedy := []string{
		"CREATE OR REPLACE FUNCTION " + function + "() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER\n" +
			"SET search_path = pg_catalog, pg_temp SET bytea_output = hex AS " + catalog.DollarQuote(body),
		"REVOKE ALL ON FUNCTION " + function + "() FROM PUBLIC",
	}
	var locking []string
	create := func(trigger, events, on, each string) {
		locking = append(locking,
			fmt.Sprintf("CREATE OR REPLACE TRIGGER %s AFTER %s ON %s FOR EACH %s EXECUTE FUNCTION %s()", trigger, events, on, each, function),
			fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", on, trigger))
	}
	for _, r := range t.Relations {
		if !r.Partition { // which has a copy of its parent's
			create(onRow, "INSERT OR UPDATE OR DELETE", r.Name, "ROW")
		}
	}
	create(onTruncate, "TRUNCATE", root.Name, "STATEMENT")
	reportTriggers(d, t.Want.Table, append(remedy, catalog.PostgresBriefly(locking), wholeTable(outbox, name)))
	return nil
}
