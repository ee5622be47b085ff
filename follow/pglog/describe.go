package pglog

// This file checks the server and the slot.

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// Findings are what a stream needs of a description.
type findings struct {
	tables []catalog.PostgresTable
	// hasSlot is false if the slot is missing or of no use, as after a failover.
	hasSlot bool
	// hasStandby is set if commits wait for one.
	hasStandby bool
	version    int
}

func (c *conn) Describe(ctx context.Context) (d feed.Description, err error) {
	var found findings
	logical, err := c.checkServer(ctx, &d, &found)
	if err == nil {
		found.tables, err = catalog.Postgres(ctx, c.db, c.wants, &d)
	}
	if err == nil {
		err = c.checkPublication(ctx, &d, &found)
	}
	// The slot comes last. One that is older than its publication cannot decode what lies between them.
	if err == nil && logical {
		found.hasSlot, err = c.checkSlot(ctx, &d)
	}
	if err == nil {
		d.Version = fmt.Sprint(found.hasSlot)
		c.found.Store(&found)
	}
	return d, err
}

// Hosted services give the right to replicate through a role of their own.
const serverQuery = `
SELECT current_setting('server_version_num')::int, pg_is_in_recovery(), current_setting('wal_level'), current_setting('synchronous_standby_names'),
	current_setting('max_wal_senders')::int, current_setting('max_slot_wal_keep_size'), quote_ident(rolname),
	rolreplication OR rolsuper OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member'))
FROM pg_roles WHERE rolname = current_user`

var standbyName = regexp.MustCompile(`\*|\w+`)

func (c *conn) checkServer(ctx context.Context, d *feed.Description, found *findings) (logical bool, _ error) {
	var version, senders int
	var inRecovery, mayReplicate bool
	var level, standbys, keep, user string
	err := c.db.QueryRowContext(ctx, serverQuery).Scan(&version, &inRecovery, &level, &standbys, &senders, &keep, &user, &mayReplicate)
	switch {
	case err != nil:
		return false, err
	case version < 140000:
		return false, fmt.Errorf("the server's version is %d, and following its log takes 14 or later", version/10000)
	case inRecovery:
		return false, fmt.Errorf("%s is a standby; follow the primary", c.config.Host)
	}
	const restart = "; after the set-up, restart the server and ask for the set-up again"
	if level != "logical" {
		d.Report(feed.Blocks, "wal_level is "+level+" and must be logical"+restart, "ALTER SYSTEM SET wal_level = logical")
	}
	if senders == 0 {
		d.Report(feed.Blocks, "max_wal_senders is 0"+restart, "ALTER SYSTEM SET max_wal_senders = 10")
	}
	if !mayReplicate {
		d.Report(feed.Blocks, "the account may not replicate", "ALTER ROLE "+user+" REPLICATION")
	}
	// The follower acknowledges a commit only once that is visible, so the two would wait for each other.
	if slices.ContainsFunc(standbyName.FindAllString(standbys, -1), func(n string) bool { return n == "*" || strings.EqualFold(n, c.name) }) {
		d.Report(feed.Blocks, "synchronous_standby_names is '"+standbys+"', so the follower could become the synchronous standby "+
			"and hold up every commit; list the real standbys there by name")
	}
	if keep == "-1" {
		d.Report(feed.Advice, "max_slot_wal_keep_size is not set, so the slot fills the disk if no follower runs for long; set it, as to 10GB")
	}
	found.hasStandby, found.version = standbys != "", version
	return level == "logical", nil
}

const slotQuery = `
SELECT (SELECT count(*) FROM pg_replication_slots) < current_setting('max_replication_slots')::int,
	s.database = current_database(), s.plugin = 'pgoutput' AND s.wal_status <> 'lost' AND to_jsonb(s) ->> 'invalidation_reason' IS NULL,
	s.slot_name IS NOT NULL
FROM (SELECT) AS one LEFT JOIN pg_replication_slots s ON s.slot_name = $1`

func (c *conn) checkSlot(ctx context.Context, d *feed.Description) (usable bool, _ error) {
	var room, exists bool
	var ours, good sql.NullBool
	if err := c.db.QueryRowContext(ctx, slotQuery, c.name).Scan(&room, &ours, &good, &exists); err != nil {
		return false, err
	}
	const meanwhile = "; a running follower makes do with a temporary one, and invalidates everything each time that it connects"
	create := "SELECT pg_create_logical_replication_slot('" + c.name + "', 'pgoutput')"
	switch {
	case exists && !ours.Bool:
		d.Report(feed.Blocks, "the slot "+c.name+" belongs to another database; give this follower another name")
	case exists && !good.Bool:
		d.Report(feed.Tolerated, "the slot "+c.name+" has been invalidated, or is not for pgoutput"+meanwhile,
			"SELECT pg_drop_replication_slot('"+c.name+"')", create)
	case !exists && !room:
		d.Report(feed.Tolerated, "there is no slot "+c.name+" and no room for one; raise max_replication_slots, restart the server, and ask for the set-up again")
	case !exists:
		d.Report(feed.Tolerated, "there is no slot "+c.name+meanwhile, create)
	}
	return ours.Bool && good.Bool, nil
}
