package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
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

func describeMySQL(ctx context.Context, c *conn, d *feed.Description) (l layout, _ error) {
	var schema sql.NullString
	var user string
	var readOnly bool
	err := c.DB.QueryRowContext(ctx, "SELECT DATABASE(), CURRENT_USER(), CONCAT(@@read_only) NOT IN ('0', 'OFF'), CONCAT_WS(' ', 'mysql', @@server_id, @@hostname, @@port)").
		Scan(&schema, &user, &readOnly, &l.server)
	if err != nil {
		return l, err
	}
	l.table, d.NeedsDelimiter = catalog.QuoteMySQL(schema.String)+"."+c.tableName(), true
	// A scan of the small table would wait for each row that a writer has yet to commit, and lock the gaps between them.
	l.deleteWhere = "DELETE o FROM " + l.table + " AS o FORCE INDEX (PRIMARY) WHERE"
	if readOnly {
		return l, errors.New("the server is read-only; follow the primary")
	}
	me := account{name: catalog.MySQLAccount(user)}
	if me.grants, err = catalog.ReadGrants(ctx, c.DB); err != nil {
		return l, err
	}
	if err := c.checkMySQLOutbox(ctx, d, l, me); err != nil {
		return l, err
	}

	tables, err := catalog.MySQL(ctx, c.DB, schema.String, c.wants, d)
	l.emptiable = make(map[int]string)
	for i, t := range tables {
		if err == nil && t.Exists && !c.NoTriggers {
			l.emptiable[i] = "SELECT 1 FROM " + catalog.QuoteMySQL(t.Schema) + "." + catalog.QuoteMySQL(t.Name) + " LIMIT 1"
			err = c.checkMySQLTriggers(ctx, d, t, l.table, me)
		}
	}
	return l, err
}

// hasNumber goes by the text of the error, as this package must work with any driver.
func hasNumber(err error, number string) bool {
	return err != nil && strings.Contains(err.Error(), number)
}

func (c *conn) checkMySQLOutbox(ctx context.Context, d *feed.Description, l layout, me account) error {
	const noSuchTable, denied, columnDenied = "1146", "1142", "1143"
	create := fmt.Sprintf(mysqlOutbox, l.table)
	switch _, err := c.DB.ExecContext(ctx, "EXPLAIN "+l.deleteWhere+" id = 0 AND table_name = old_row AND table_name = new_row"); {
	case hasNumber(err, noSuchTable):
		c.reportTable(d, "does not exist", create)
	case hasNumber(err, denied), hasNumber(err, columnDenied):
		c.reportTable(d, "does not exist, or this account may not read it and delete from it", create,
			"GRANT SELECT, DELETE ON "+l.table+" TO "+me.name)
	default:
		return err
	}
	return nil
}

var withoutTransactions = regexp.MustCompile(`(?m)^\) ENGINE=(MyISAM|MRG_MyISAM|Aria|MEMORY|CSV|ARCHIVE)\b`)

// An account is the follower's.
type account struct {
	name   string
	grants catalog.Grants
}

func (c *conn) checkMySQLTriggers(ctx context.Context, d *feed.Description, t catalog.MySQLTable, outbox string, me account) error {
	if m := withoutTransactions.FindStringSubmatch(t.Definition); m != nil {
		d.ReportRules("the table %s is %s, so a change and its row in the outbox would not commit together; use InnoDB, or the log", t.Want.Table, m[1])
		return nil
	}
	remedy, wrong, unreadable := []string{"SET NAMES utf8mb4, SESSION lock_wait_timeout = 2"}, false, false
	for _, trigger := range c.mysqlTriggers(t, outbox) {
		name := catalog.QuoteMySQL(trigger.schema) + "." + trigger.name
		remedy = append(remedy, "DROP TRIGGER IF EXISTS "+name, trigger.create)
		var right bool
		var err error
		if me.grants.Has("TRIGGER", trigger.schema, trigger.table) {
			right, err = c.isCurrent(ctx, trigger)
		} else {
			right, err = c.exists(ctx, name)
			unreadable = true
			grant := "GRANT TRIGGER ON " + catalog.QuoteMySQL(trigger.schema) + "." + catalog.QuoteMySQL(trigger.table) + " TO " + me.name
			if !slices.Contains(remedy, grant) {
				remedy = append(remedy, grant)
			}
		}
		if wrong = wrong || !right; err != nil {
			return err
		}
	}
	switch remedy = append(remedy, wholeTable(outbox, mysqlLiteral(t.Want.Table))); {
	case wrong:
		reportTriggers(d, t.Want.Table, remedy)
	case unreadable:
		d.Report(feed.Advice, "without the TRIGGER right, the follower cannot tell whether the triggers of "+t.Want.Table+
			" are up to date, or have gone with a renamed table"+seeSetup)
		d.Setup = append(d.Setup, remedy...)
	}
	return nil
}

// isCurrent also wants the trigger on its table. RENAME TABLE takes triggers along.
func (c *conn) isCurrent(ctx context.Context, t mysqlTriggerOn) (current bool, _ error) {
	_, want, _ := strings.Cut(t.create, "FOR EACH ROW")
	var definition string
	skip := new(sql.RawBytes)
	var there bool
	err := c.DB.QueryRowContext(ctx, `SELECT COUNT(*) FROM information_schema.triggers
		WHERE event_object_schema = ? AND event_object_table = ? AND trigger_name = ?`, t.schema, t.table, t.name).Scan(&there)
	if err == nil && there {
		err = catalog.Each(ctx, c.DB, "SHOW CREATE TRIGGER "+catalog.QuoteMySQL(t.schema)+"."+t.name, nil, func() {}, skip, skip, &definition, skip, skip, skip, skip)
	}
	return strings.HasSuffix(squeeze(definition), squeeze(want)), err
}

// exists is for an account that cannot read a trigger. Its error shows whether there is one.
func (c *conn) exists(ctx context.Context, trigger string) (bool, error) {
	const noSuchTrigger, denied = "1360", "1227"
	switch _, err := c.DB.ExecContext(ctx, "SHOW CREATE TRIGGER "+trigger); {
	case hasNumber(err, noSuchTrigger):
		return false, nil
	case hasNumber(err, denied):
		return true, nil
	default:
		return err == nil, err
	}
}
