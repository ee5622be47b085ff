package pglog

// This file turns the messages of pgoutput into rows.

import (
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

type decoder struct {
	tables []catalog.PostgresTable
	// layouts has, for each relation in the stream, the wanted tables that it is a part of.
	layouts map[uint32][]layout

	inTransaction bool
	xid           uint32
	changed       bool // the transaction has changed a wanted table
}

// A layout says where the wanted columns of one table are in a relation's rows.
type layout struct {
	table   int
	places  []int
	inKey   bool   // the replica identity has them all
	missing string // a column that the relation lacks, if any
}

func newDecoder(tables []catalog.PostgresTable) decoder {
	return decoder{tables: tables, layouts: make(map[uint32][]layout)}
}

func (d *decoder) decode(sink feed.Sink, message pglogrepl.Message) {
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		d.inTransaction, d.xid, d.changed = true, m.Xid, false
	case *pglogrepl.CommitMessage:
		d.inTransaction = false
	case *pglogrepl.RelationMessage:
		d.layouts[m.RelationID] = d.layoutsOf(m)
	case *pglogrepl.InsertMessage:
		d.change(sink, m.RelationID, nil, m.Tuple, true)
	case *pglogrepl.UpdateMessage:
		d.change(sink, m.RelationID, m.OldTuple, m.NewTuple, m.OldTupleType == pglogrepl.UpdateMessageTupleTypeOld)
	case *pglogrepl.DeleteMessage:
		d.change(sink, m.RelationID, m.OldTuple, nil, m.OldTupleType == pglogrepl.DeleteMessageTupleTypeOld)
	case *pglogrepl.TruncateMessage:
		for _, relation := range m.RelationIDs {
			for _, l := range d.layouts[relation] {
				d.changed = true
				sink.Unknown(l.table, "the table has been truncated")
			}
		}
	}
}

// layoutsOf has none for a partition that is newer than the description. The next description
// has another version, and so everything is invalidated then.
func (d *decoder) layoutsOf(m *pglogrepl.RelationMessage) (layouts []layout) {
	for i, t := range d.tables {
		if !slices.ContainsFunc(t.Relations, func(r catalog.Relation) bool { return r.OID == m.RelationID }) {
			continue
		}
		l := layout{table: i, inKey: true}
		for _, wanted := range t.Want.Columns {
			place := slices.IndexFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == t.Columns[wanted].Name })
			if place < 0 {
				l.missing = wanted
				break
			}
			l.places, l.inKey = append(l.places, place), l.inKey && m.Columns[place].Flags&1 != 0
		}
		layouts = append(layouts, l)
	}
	return layouts
}

// change takes the two rows of a change, of which either may be nil. Unless the old one is whole, it
// has only the replica identity, and an update that leaves that as it was has none at all.
func (d *decoder) change(sink feed.Sink, relation uint32, before, after *pglogrepl.TupleData, whole bool) {
	for _, l := range d.layouts[relation] {
		d.changed = true
		switch {
		case l.missing != "":
			sink.Unknown(l.table, "the log has no column "+l.missing)
		case !whole && !l.inKey:
			sink.Unknown(l.table, "the log lacks a column of the old row, as the table's replica identity was not FULL")
		default:
			d.pass(sink, l, before, nil)
			d.pass(sink, l, after, before)
		}
	}
}

// pass gives the sink a row. A large value that an update has left alone is only in the row before it.
func (d *decoder) pass(sink feed.Sink, l layout, tuple, before *pglogrepl.TupleData) {
	if tuple == nil {
		return
	}
	t := d.tables[l.table]
	row := make(feed.Row, len(l.places))
	for i, place := range l.places {
		name, value := t.Want.Columns[i], tuple.Columns[place]
		if value.DataType == pglogrepl.TupleDataTypeToast && before != nil {
			value = before.Columns[place]
		}
		switch value.DataType {
		case pglogrepl.TupleDataTypeNull:
		case pglogrepl.TupleDataTypeText:
			row[name] = t.Columns[name].Text(string(value.Data))
		default:
			sink.Unknown(l.table, "the log leaves out a large value of the column "+name)
			return
		}
	}
	sink.Row(l.table, row)
}
