package catalog

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/levee/levee/internal/feed"
)

// A PostgresTable is a table with its partitions, and any tables that inherit from it.
type PostgresTable struct {
	Table
	// Relations begins with the table itself.
	Relations []Relation
	// Generated lists the wanted columns that are.
	Generated []string
	// AnyGenerated is set if any column is.
	AnyGenerated bool
}

// A Relation is one row of pg_class.
type Relation struct {
	OID       uint32
	Name      string // qualified and quoted
	Kind      string // r for a table with rows of its own, and p for one with partitions
	File      uint32 // changes when it is truncated or rewritten
	Partition bool
	Logged    bool
	// Identity lists the columns that the log has of an old row, unless FullIdentity says that it has all.
	Identity     []string
	FullIdentity bool
}

// No function here takes a lock on the table, so a long ALTER TABLE does not hold up the follower.
const postgresTable = `
WITH RECURSIVE tree(oid, depth) AS (
	SELECT to_regclass($1)::oid, 0
	UNION SELECT inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid
)
SELECT n.nspname, c.relname, (
	SELECT json_agg(json_build_object(
		'OID', r.oid::int8, 'Name', format('%I.%I', rn.nspname, r.relname), 'Kind', r.relkind::text, 'File', r.relfilenode::int8,
		'Partition', r.relispartition AND depth > 0, 'Logged', r.relpersistence = 'p', 'FullIdentity', r.relreplident = 'f',
		'Identity', (
			SELECT json_agg(attname ORDER BY attnum) FROM pg_index i
			JOIN pg_attribute ON attrelid = r.oid AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
			WHERE i.indrelid = r.oid AND i.indimmediate AND i.indisvalid
			AND CASE r.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END)
	) ORDER BY depth, r.oid) FROM tree JOIN pg_class r USING (oid) JOIN pg_namespace rn ON rn.oid = r.relnamespace
)::text, (
	SELECT coalesce(json_agg(json_build_object(
		'Name', a.attname, 'Number', a.attnum, 'Type', coalesce(base.typname, t.typname), 'Modifier', greatest(a.atttypmod, t.typtypmod),
		'Generated', a.attgenerated <> '', 'Deterministic', coalesce(l.collisdeterministic, true),
		'Labels', (SELECT string_agg(enumlabel, ',' ORDER BY e.oid) FROM pg_enum e WHERE enumtypid = coalesce(base.oid, t.oid))
	) ORDER BY a.attnum), '[]') FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
	LEFT JOIN pg_type base ON base.oid = t.typbasetype LEFT JOIN pg_collation l ON l.oid = a.attcollation
	WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
)::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1) AND c.relkind IN ('r', 'p')`

var postgresName = regexp.MustCompile(`^(?:(?:"(?:[^"]|"")+"|[^\s".]+)\.)?(?:"(?:[^"]|"")+"|[^\s".]+)$`)

type postgresColumn struct {
	Name, Type               string
	Modifier                 int
	Generated, Deterministic bool
}

// Postgres adds the wanted tables to the description, and returns them.
func Postgres(ctx context.Context, db *sql.DB, wants []feed.Want, d *feed.Description) ([]PostgresTable, error) {
	tables := make([]PostgresTable, len(wants))
	var names []string
	for i, want := range wants {
		t := &tables[i]
		t.Table = newTable(want)
		var relations, columns string
		if !postgresName.MatchString(want.Table) {
			d.ReportRules("%s is not a table's name as a query has it; put a name with such characters in double quotes", want.Table)
			names = append(names, t.finish(d, names))
			continue
		}
		if err := Each(ctx, db, postgresTable, []any{want.Table}, func() { t.Exists = true }, &t.Schema, &t.Name, &relations, &columns); err != nil {
			return nil, fmt.Errorf("table %s: %w", want.Table, err)
		}
		if !t.Exists {
			reportMissing(d, want)
		} else if err := t.read(relations, columns); err != nil {
			return nil, fmt.Errorf("table %s: %w", want.Table, err)
		}
		// Every column counts, as a query for all of them has another result after a change to any.
		names = append(names, t.finish(d, names, relations, columns))
	}
	return tables, nil
}

func (t *PostgresTable) read(relations, columns string) error {
	var all []postgresColumn
	if err := json.Unmarshal([]byte(columns), &all); err != nil {
		return err
	}
	for _, c := range all {
		folded := func(wanted, actual string) bool { return wanted == actual || strings.ToLower(wanted) == actual }
		if t.AnyGenerated = t.AnyGenerated || c.Generated; t.offer(c.column(), folded) && c.Generated {
			t.Generated = append(t.Generated, c.Name)
		}
	}
	return json.Unmarshal([]byte(relations), &t.Relations)
}

func (c postgresColumn) column() feed.Column {
	const header = 4 // what a type's modifier has added to it
	column := feed.Column{Name: c.Name, IgnoresCase: c.Type == "citext" || !c.Deterministic}
	switch c.Type {
	case "int2", "int4", "int8", "oid":
		column.Type = feed.Integer
	case "numeric":
		if column.Type = feed.Number; c.Modifier >= header {
			column.Size = (c.Modifier - header) & 0x3ff
		}
	case "float4", "float8":
		column.Type = feed.Number
	case "bpchar":
		column.Type, column.Size = feed.Padded, max(c.Modifier-header, 0)
	case "bool":
		column.Type = feed.Bool
	case "bytea":
		column.Type = feed.Bytes
	case "uuid":
		column.Type = feed.UUID
	case "date":
		column.Type = feed.Date
	case "timestamp":
		column.Type = feed.WallClock
	case "timestamptz":
		column.Type = feed.Instant
	}
	return column
}

// PostgresLiteral returns a text as a constant, whatever standard_conforming_strings is.
func PostgresLiteral(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// DollarQuote returns a text as a constant that needs no escapes.
func DollarQuote(text string) string {
	mark := "$levee$"
	for strings.Contains(text, mark) {
		mark = "$_" + mark[1:]
	}
	return mark + text + mark
}

// PostgresBriefly returns one statement that runs all of some, or none. It gives up on a table that
// is in use, since the application's queries would queue behind it for as long as it waits.
func PostgresBriefly(statements []string) string {
	return "DO " + DollarQuote("BEGIN\n  SET LOCAL lock_timeout = '2s';\n  "+strings.Join(statements, ";\n  ")+";\nEND")
}
