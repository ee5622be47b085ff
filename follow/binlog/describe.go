package binlog

// This file checks the server's settings and the account's rights.

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// Findings are what a stream needs of a description.
type findings struct {
	mariaDB bool
	server  string // changes with a failover
	tables  []catalog.MySQLTable
}

const settingsQuery = `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', 'hostname', 'port', 'read_only',
	'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'gtid_mode', 'enforce_gtid_consistency',
	'wsrep_on', 'log_slave_updates')`

func (c *conn) Describe(ctx context.Context) (d feed.Description, err error) {
	settings := make(map[string]string)
	var name, value string
	if err := catalog.Each(ctx, c.db, settingsQuery, nil, func() { settings[name] = value }, &name, &value); err != nil {
		return d, err
	}
	found := findings{mariaDB: strings.Contains(settings["version"], "MariaDB"), server: settings["server_uuid"]}
	switch {
	case settings["binlog_row_metadata"] == "":
		return d, errors.New("the server's version is " + settings["version"] + ", and following its log takes MySQL 8 or MariaDB 10.5")
	case settings["read_only"] != "OFF":
		return d, errors.New(c.config.Addr + " is read-only; follow the primary")
	case found.mariaDB:
		found.server = feed.Digest(settings["server_id"], settings["hostname"], settings["port"])
	}
	checkSettings(&d, settings, found.mariaDB)
	if err := c.checkRights(ctx, &d); err != nil {
		return d, err
	}
	if found.tables, err = catalog.MySQL(ctx, c.db, c.config.DBName, c.wants, &d); err != nil {
		return d, err
	}
	for _, t := range found.tables {
		c.checkTable(&d, t)
	}
	d.Version = found.server
	c.found.Store(&found)
	return d, nil
}

func checkSettings(d *feed.Description, settings map[string]string, mariaDB bool) {
	set, lasting := "SET PERSIST ", ""
	if mariaDB {
		set, lasting = "SET GLOBAL ", ", also in the server's option file"
	}
	if settings["log_bin"] != "ON" {
		d.Report(feed.Blocks, "log_bin is off; put log_bin in the server's option file, and restart it")
	}
	if settings["wsrep_on"] == "ON" && settings["log_slave_updates"] != "ON" {
		d.Report(feed.Misses, "log_slave_updates is off, so the log lacks the other nodes' writes; put it in the server's option file, and restart it")
	}
	// A running follower gets by without these, as it invalidates everything for an event that it cannot read.
	for _, s := range []struct{ name, want, hint string }{
		{"binlog_format", "ROW", "; a connection keeps the format that it began with"},
		{"binlog_row_image", "FULL", ""},
		{"binlog_row_metadata", "FULL", ""},
	} {
		if has := settings[s.name]; has != s.want {
			d.Report(feed.Tolerated, s.name+" is "+has+" and must be "+s.want+lasting+s.hint, set+s.name+" = '"+s.want+"'")
		}
	}

	// Only its GTID shows when a commit of MySQL's has become visible.
	modes := []string{"OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"}
	if at := slices.Index(modes, settings["gtid_mode"]); !mariaDB && at < len(modes)-1 {
		steps := []string{set + "enforce_gtid_consistency = ON"}
		for _, mode := range modes[at+1:] {
			steps = append(steps, set+"gtid_mode = "+mode)
		}
		d.Report(feed.Blocks, "gtid_mode is "+settings["gtid_mode"]+" and must be ON; the server then refuses a transaction that changes both "+
			"InnoDB and MyISAM tables, and with replicas each step must be taken on all servers before the next", steps...)
	}
}

func (c *conn) checkRights(ctx context.Context, d *feed.Description) error {
	grants, err := catalog.ReadGrants(ctx, c.db)
	if err != nil || grants.Has("REPLICATION SLAVE", "", "") || grants.Has("REPLICATION REPLICA", "", "") {
		return err
	}
	var account string
	err = c.db.QueryRowContext(ctx, "SELECT CURRENT_USER()").Scan(&account)
	d.Report(feed.Blocks, "the account may not read the log", "GRANT REPLICATION SLAVE ON *.* TO "+catalog.MySQLAccount(account))
	return err
}

func (c *conn) checkTable(d *feed.Description, t catalog.MySQLTable) {
	if t.Exists && !c.filter.logs(t.Schema) {
		d.Report(feed.Misses, "binlog_do_db or binlog_ignore_db keeps "+t.Schema+" out of the log; change the server's option file, and restart it")
	}
	if strings.Contains(t.Definition, " COMPRESSED*/") {
		d.ReportRules("the table %s has a COMPRESSED column, so its rows cannot be read from the log; use an outbox", t.Want.Table)
	}
	for _, name := range t.Want.Columns {
		column := t.Native[name]
		if column.Virtual {
			d.ReportRules("the column %s of %s is virtual, and the log may not have it; follow its inputs, or use an outbox", name, t.Want.Table)
		}
		if _, known := charsets[column.Charset]; !known {
			d.ReportRules("the column %s of %s has the character set %s, which cannot be read from the log; use an outbox", name, t.Want.Table, column.Charset)
		}
	}
}

// A filter is the server's binlog_do_db and binlog_ignore_db.
type filter struct{ only, ignored string }

// readFilter finds none if the account lacks REPLICATION CLIENT.
func readFilter(ctx context.Context, db *sql.DB) (f filter) {
	skip := new(sql.RawBytes)
	for _, try := range []struct {
		query   string
		targets []any
	}{
		{"SHOW MASTER STATUS", []any{skip, skip, &f.only, &f.ignored}},           // MariaDB
		{"SHOW BINARY LOG STATUS", []any{skip, skip, &f.only, &f.ignored, skip}}, // MySQL 8.4
		{"SHOW MASTER STATUS", []any{skip, skip, &f.only, &f.ignored, skip}},     // MySQL 8.0
	} {
		if catalog.Each(ctx, db, try.query, nil, func() {}, try.targets...) == nil {
			break
		}
	}
	return f
}

func (f filter) logs(schema string) bool {
	if f.only != "" {
		return slices.Contains(strings.Split(f.only, ","), schema)
	}
	return !slices.Contains(strings.Split(f.ignored, ","), schema)
}
