package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/levee/levee/internal/feed"
)

// A MySQLTable is a table of MySQL or MariaDB.
type MySQLTable struct {
	Table
	// Native has more of each wanted column, by the want's spelling.
	Native map[string]MySQLColumn
	// Cascades are the changes of other rows by which a foreign key can change this table.
	// The server neither logs what it does then, nor fires a trigger.
	Cascades []Cascade
	// Definition is the result of SHOW CREATE TABLE.
	Definition string
}

// A MySQLColumn is a column in the server's own terms.
type MySQLColumn struct {
	DataType, Charset string
	Virtual           bool
}

// A Cascade starts at a table.
type Cascade struct {
	Schema, Table string
	OnDelete      bool
	OnUpdateOf    []string
	// RowEnd is the column that a delete sets, in a table of MariaDB that keeps its history.
	RowEnd string
}

const mysqlColumns = `
SELECT table_schema, table_name, column_name, data_type, COALESCE(character_set_name, ''), COALESCE(collation_name, ''), extra,
	COALESCE(datetime_precision, numeric_scale, character_maximum_length, 0)
FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`

var mysqlTypes = map[string]feed.Type{
	"tinyint": feed.Integer, "smallint": feed.Integer, "mediumint": feed.Integer, "int": feed.Integer, "bigint": feed.Integer,
	"year": feed.Integer, "bit": feed.Integer,
	"decimal": feed.Number, "float": feed.Number, "double": feed.Number,
	"char": feed.Text, "varchar": feed.Text, "tinytext": feed.Text, "text": feed.Text, "mediumtext": feed.Text, "longtext": feed.Text,
	"enum": feed.Text, "set": feed.Text, "time": feed.Text,
	"binary": feed.Bytes, "varbinary": feed.Bytes, "tinyblob": feed.Bytes, "blob": feed.Bytes, "mediumblob": feed.Bytes, "longblob": feed.Bytes,
	"uuid": feed.UUID, "date": feed.Date, "datetime": feed.WallClock, "timestamp": feed.Instant,
}

// MySQL adds the wanted tables to the description, and returns them. A name without a schema is in the given one.
func MySQL(ctx context.Context, db *sql.DB, schema string, wants []feed.Want, d *feed.Description) ([]MySQLTable, error) {
	tables := make([]MySQLTable, len(wants))
	var names []string
	for i, want := range wants {
		t := &tables[i]
		t.Table, t.Native = newTable(want), make(map[string]MySQLColumn)
		if err := t.readColumns(ctx, db, schema, d); err != nil {
			return nil, fmt.Errorf("table %s: %w", want.Table, err)
		}
		if t.Exists {
			if err := t.readCascades(ctx, db, d); err != nil {
				return nil, fmt.Errorf("table %s: %w", want.Table, err)
			}
		}
		if !t.Exists {
			reportMissing(d, want)
		}
		names = append(names, t.finish(d, names, t.Definition, fmt.Sprint(t.Cascades)))
	}
	return tables, nil
}

func (t *MySQLTable) readColumns(ctx context.Context, db *sql.DB, schema string, d *feed.Description) error {
	name := strings.ReplaceAll(t.Want.Table, "`", "")
	if before, after, qualified := strings.Cut(name, "."); qualified {
		schema, name = before, after
	}
	var c feed.Column
	var native MySQLColumn
	var collation, extra string
	return Each(ctx, db, mysqlColumns, []any{schema, name}, func() {
		t.Exists = true
		var known bool
		c.Type, known = mysqlTypes[native.DataType]
		c.IgnoresCase, native.Virtual = strings.HasSuffix(collation, "_ci"), strings.Contains(extra, "VIRTUAL")
		if t.offer(c, strings.EqualFold) && !known {
			d.ReportRules("the column %s of %s has the type %s, which cannot be followed", c.Name, t.Want.Table, native.DataType)
		}
		for wanted, column := range t.Columns {
			if column.Name == c.Name {
				t.Native[wanted] = native
			}
		}
	}, &t.Schema, &t.Name, &c.Name, &native.DataType, &native.Charset, &collation, &extra, &c.Size)
}

// An account that may only read sees no foreign key's actions in information_schema, so they
// come from SHOW CREATE TABLE.
const mysqlName = "(?:`(?:[^`]|``)+`|\"(?:[^\"]|\"\")+\"|[\\w$]+)"

var (
	anyName       = regexp.MustCompile(mysqlName)
	foreignKey    = regexp.MustCompile(`(?m)^ *CONSTRAINT .* FOREIGN KEY \(.*\) REFERENCES (` + mysqlName + `(?:\.` + mysqlName + `)?) \((.*)\)([A-Z ]*),?$`)
	systemTime    = regexp.MustCompile(`PERIOD FOR SYSTEM_TIME \(.*, (` + mysqlName + `)\)`)
	autoIncrement = regexp.MustCompile(` AUTO_INCREMENT=\d+`)
)

func namesIn(text string) []string {
	names := anyName.FindAllString(text, -1)
	for i, name := range names {
		if quote := name[:1]; quote == "`" || quote == `"` {
			names[i] = strings.ReplaceAll(name[1:len(name)-1], quote+quote, quote)
		}
	}
	return names
}

// readCascades follows the foreign keys upwards, as a cascade can set off another.
func (t *MySQLTable) readCascades(ctx context.Context, db *sql.DB, d *feed.Description) error {
	tables := [][2]string{{t.Schema, t.Name}}
	for i := 0; i < len(tables); i++ {
		name := QuoteMySQL(tables[i][0]) + "." + QuoteMySQL(tables[i][1])
		text, err := showCreate(ctx, db, name)
		switch {
		case err != nil && strings.Contains(err.Error(), "1142"): // the account has no right to the whole table
			d.ReportRules("this account may not read the definition of %s, whose foreign keys could change %s; grant it SELECT on that table", name, t.Want.Table)
		case err != nil && i > 0 && strings.Contains(err.Error(), "1146"): // a parent may be dropped while foreign keys are off
		case err != nil:
			return err
		case i == 0:
			t.Definition = autoIncrement.ReplaceAllString(text, "")
			t.Exists = strings.HasPrefix(text, "CREATE TABLE") // and it is no view
		}
		for _, c := range cascadesIn(text, tables[i][0]) {
			if t.Cascades = append(t.Cascades, c); !slices.Contains(tables, [2]string{c.Schema, c.Table}) {
				tables = append(tables, [2]string{c.Schema, c.Table})
			}
		}
		for j, c := range t.Cascades {
			if [2]string{c.Schema, c.Table} == tables[i] {
				t.Cascades[j].RowEnd = rowEndIn(text)
			}
		}
	}
	return nil
}

func rowEndIn(definition string) string {
	if m := systemTime.FindStringSubmatch(definition); m != nil {
		return namesIn(m[1])[0]
	}
	if strings.Contains(definition, " WITH SYSTEM VERSIONING") {
		return "row_end"
	}
	return ""
}

func showCreate(ctx context.Context, db *sql.DB, table string) (definition string, _ error) {
	rows, err := db.QueryContext(ctx, "SHOW CREATE TABLE "+table)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	if columns, _ := rows.Columns(); len(columns) == 2 && rows.Next() { // a view has more
		if err := rows.Scan(new(string), &definition); err != nil {
			return "", err
		}
	}
	return definition, rows.Err()
}

func cascadesIn(definition, schema string) (cascades []Cascade) {
	for _, m := range foreignKey.FindAllStringSubmatch(definition, -1) {
		acts := func(on string) bool {
			return strings.Contains(m[3], on+" CASCADE") || strings.Contains(m[3], on+" SET ")
		}
		parent := append([]string{schema}, namesIn(m[1])...)
		c := Cascade{Schema: parent[len(parent)-2], Table: parent[len(parent)-1], OnDelete: acts("ON DELETE")}
		if acts("ON UPDATE") {
			c.OnUpdateOf = namesIn(m[2])
		}
		if c.OnDelete || c.OnUpdateOf != nil {
			cascades = append(cascades, c)
		}
	}
	return cascades
}

// MySQLAccount returns the result of CURRENT_USER() as GRANT takes it.
func MySQLAccount(current string) string {
	at := strings.LastIndex(current, "@")
	return QuoteMySQL(current[:max(at, 0)]) + "@" + QuoteMySQL(current[at+1:])
}

// Grants is the result of SHOW GRANTS, which has those of the account's active roles too.
type Grants []string

// ReadGrants reads those of the current account.
func ReadGrants(ctx context.Context, db *sql.DB) (all Grants, _ error) {
	var grant string
	err := Each(ctx, db, "SHOW GRANTS", nil, func() { all = append(all, grant) }, &grant)
	return all, err
}

var grantOn = regexp.MustCompile(`^GRANT (.*) ON (\S.*?) TO `)

// Has reports whether the account has a right to a table. With no names, it must have it everywhere.
func (all Grants) Has(right, schema, table string) bool {
	return slices.ContainsFunc(all, func(grant string) bool {
		m := grantOn.FindStringSubmatch(grant)
		if m == nil || !strings.Contains(m[1], right) && m[1] != "ALL PRIVILEGES" {
			return false
		}
		names := namesIn(strings.ReplaceAll(m[2], `\_`, "_"))
		return len(names) == 0 || names[0] == schema && (len(names) == 1 || names[1] == table)
	})
}
