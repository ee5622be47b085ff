package pglog

// This file checks the publication, and what the log has of each table. The server refuses an UPDATE
// or a DELETE of a published table unless it can log the old row's identity, so the order of the
// remedies matters, and some tables must be refused.

import (
	"context"
	"slices"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// to_jsonb reads the columns that only later versions have.
const (
	publicationQuery = `
SELECT oid::int8, xmin::text, puballtables, pubinsert AND pubupdate AND pubdelete AND pubtruncate, coalesce(to_jsonb(p) ->> 'pubgencols', '') = 's'
FROM pg_publication p WHERE pubname = $1`
	membersQuery = `
SELECT prrelid::int8, prpubid = $1, oid::text, to_jsonb(r) ->> 'prqual' IS NOT NULL, to_jsonb(r) ->> 'prattrs' IS NOT NULL
FROM pg_publication_rel r WHERE prrelid::int8 = ANY ($2)`
)

type publication struct {
	name                                string
	oid                                 int64
	changedBy                           string
	allTables, allEvents, withGenerated bool
	members                             map[uint32]member
	// listedElsewhere has the relations of which another publication has only some columns.
	listedElsewhere map[uint32]bool
}

type member struct {
	id       string // changes if the table leaves the publication and comes back
	filtered bool
}

func (c *conn) readPublication(ctx context.Context, tables []catalog.PostgresTable) (*publication, error) {
	p := &publication{name: c.name, members: map[uint32]member{}, listedElsewhere: map[uint32]bool{}}
	err := catalog.Each(ctx, c.db, publicationQuery, []any{c.name}, func() {}, &p.oid, &p.changedBy, &p.allTables, &p.allEvents, &p.withGenerated)
	if err != nil {
		return nil, err
	}
	var relation uint32
	var id string
	var ours, someRows, someColumns bool
	return p, catalog.Each(ctx, c.db, membersQuery, []any{p.oid, relationsOf(tables)}, func() {
		if ours {
			p.members[relation] = member{id, someRows || someColumns}
		} else if someColumns {
			p.listedElsewhere[relation] = true
		}
	}, &relation, &ours, &id, &someRows, &someColumns)
}

func relationsOf(tables []catalog.PostgresTable) []int64 {
	oids := []int64{}
	for _, t := range tables {
		for _, r := range t.Relations {
			oids = append(oids, int64(r.OID))
		}
	}
	return oids
}

func (c *conn) checkPublication(ctx context.Context, d *feed.Description, found *findings) error {
	p, err := c.readPublication(ctx, found.tables)
	switch {
	case err != nil:
		return err
	case p.oid == 0:
		d.Report(feed.Blocks, "there is no publication "+c.name, "CREATE PUBLICATION "+c.name)
	case !p.allEvents:
		d.Report(feed.Misses, "the publication leaves out some kinds of change",
			"ALTER PUBLICATION "+c.name+" SET (publish = 'insert, update, delete, truncate')")
	}
	for i, t := range found.tables {
		for _, column := range t.Generated {
			d.ReportRules("the column %s of %s is generated, and the log does not have it; follow its inputs, or use an outbox", column, t.Want.Table)
		}
		before := len(d.Setup)
		for _, r := range t.Relations {
			p.checkIdentity(d, t, r, found.version)
			d.Tables[i].Version = feed.Digest(d.Tables[i].Version, p.changedBy, p.members[r.OID].id)
		}
		p.checkMembers(d, t)
		if remedies := d.Setup[before:]; len(remedies) > 0 {
			d.Setup = append(d.Setup[:before], catalog.PostgresBriefly(remedies))
		}
	}
	return nil
}

// checkMembers publishes partitions through their parent, so that new ones are followed too. But
// a parent without a key would publish a new partition that has no identity, so then each is listed.
func (p *publication) checkMembers(d *feed.Description, t catalog.PostgresTable) {
	for _, r := range t.Relations {
		root := t.Relations[0]
		_, rootListed := p.members[root.OID]
		throughRoot := root.Identity != nil || rootListed
		m, listed := p.members[r.OID]
		add := "ALTER PUBLICATION " + p.name + " ADD TABLE ONLY " + r.Name
		switch {
		case m.filtered:
			d.Report(feed.Misses, "the publication has only some rows or columns of "+r.Name, "ALTER PUBLICATION "+p.name+" DROP TABLE ONLY "+r.Name, add)
		case listed, p.allTables, r.Partition && throughRoot, r.Kind == "p" && !throughRoot:
		default:
			d.Report(feed.Misses, "the publication lacks "+r.Name, add)
		}
	}
}

// checkIdentity sees to it that the log has the wanted columns of an old row.
func (p *publication) checkIdentity(d *feed.Description, t catalog.PostgresTable, r catalog.Relation, version int) {
	lacking := slices.IndexFunc(t.Want.Columns, func(name string) bool {
		column, exists := t.Columns[name]
		return exists && !slices.Contains(r.Identity, column.Name)
	})
	const instead = "; follow only columns of its replica identity, or use an outbox"
	full := "ALTER TABLE " + r.Name + " REPLICA IDENTITY FULL"
	switch {
	case r.Kind == "p":
	case r.Kind != "r" || !r.Logged:
		d.ReportRules("%s is unlogged or foreign, so the log does not have its changes; use an outbox", r.Name)
	case r.Identity != nil && lacking < 0:
	case version >= 180000 && t.AnyGenerated && !p.withGenerated:
		d.ReportRules("%s has a generated column, so its UPDATEs would fail if it were published with REPLICA IDENTITY FULL%s", r.Name, instead)
	case r.FullIdentity:
	case p.listedElsewhere[r.OID] || p.listedElsewhere[t.Relations[0].OID]:
		d.ReportRules("another publication has a column list for %s, so its UPDATEs would fail with REPLICA IDENTITY FULL%s", r.Name, instead)
	case r.Identity == nil:
		d.Report(feed.Misses, r.Name+" has no primary key, so its UPDATEs and DELETEs fail while it is published", full)
	case r.Partition: // a job may add one each night, which must not keep a service from starting
		d.Report(feed.Advice, "each UPDATE or DELETE in "+r.Name+" invalidates everything, as the log lacks its old "+t.Want.Columns[lacking], full)
	default:
		d.Report(feed.Misses, "the log does not have the old value of the column "+t.Want.Columns[lacking]+" of "+r.Name, full)
	}
}
