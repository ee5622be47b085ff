package binlog

// This file tells which events make up a transaction.

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/levee/levee/internal/catalog"
	"github.com/levee/levee/internal/feed"
)

// A reader passes the events of one stream to its sink.
type reader struct {
	ctx    context.Context // that of Read
	sink   feed.Sink
	db     *sql.DB
	tables []catalog.MySQLTable
	place  place
	server string
	parser *replication.BinlogParser

	// inGroup is set from a GTID until the end of its transaction. Unless that has a BEGIN or
	// the like, it is one statement.
	inGroup, begun bool
	xa             xaState
}

func newReader(db *sql.DB, found *findings, flavor string, p place, server string) *reader {
	r := &reader{db: db, tables: found.tables, place: p, server: server, parser: replication.NewBinlogParser()}
	r.xa.mustAsk = found.mariaDB
	r.parser.SetFlavor(flavor)
	r.parser.SetTimestampStringLocation(time.UTC)
	r.parser.SetPayloadDecoderConcurrency(1)
	r.parser.SetRowsEventDecodeFunc(func(e *replication.RowsEvent, data []byte) error {
		start, err := e.DecodeHeader(data)
		if err != nil || !r.concerns(e.Table) {
			return err
		}
		return e.DecodeData(start, data)
	})
	return r
}

// take is given an event that has not been parsed.
func (r *reader) take(raw *replication.BinlogEvent) error {
	switch raw.Header.EventType {
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		return nil
	case replication.TRANSACTION_PAYLOAD_EVENT:
		if uncompressedSize(raw.RawData[replication.EventHeaderSize:]) > maxPayload {
			r.out().Unknown(feed.AllTables, "a compressed transaction is too large to unpack")
			r.commit()
			return nil
		}
	}
	e, err := r.parse(raw)
	if err == nil {
		err = r.place.note(e)
	}
	if err != nil {
		return err
	}
	return r.apply(e)
}

// parse makes a gap of a failure, which would come again at the same place. The library's
// own error quotes the event, and so the rows' values.
func (r *reader) parse(raw *replication.BinlogEvent) (e *replication.BinlogEvent, err error) {
	if _, isRotate := raw.Event.(*replication.RotateEvent); isRotate {
		return raw, nil // the one that begins a stream comes before the description of the format
	}
	defer func() {
		if recover() != nil || err != nil {
			err = fmt.Errorf("%w: a %s cannot be decoded", feed.ErrGap, raw.Header.EventType)
		}
	}()
	return r.parser.Parse(raw.RawData)
}

// maxPayload bounds a compressed transaction, which the library unpacks and decodes all at once.
const maxPayload = 4 << 20

// uncompressedSize reads the fields before a compressed transaction: each a type, a length and a value.
func uncompressedSize(fields []byte) uint64 {
	for len(fields) > 2 && fields[0] != replication.OTW_PAYLOAD_HEADER_END_MARK && len(fields) > 2+int(fields[1]) {
		if fields[0] == replication.OTW_PAYLOAD_UNCOMPRESSED_SIZE_FIELD {
			size, _, _ := gomysql.LengthEncodedInt(fields[2:])
			return size
		}
		fields = fields[2+int(fields[1]):]
	}
	return 0
}

// mariaDBPreparedXA is the flag of a GTID whose transaction ends with XA PREPARE.
const mariaDBPreparedXA = 64

func (r *reader) apply(e *replication.BinlogEvent) (err error) {
	switch event := e.Event.(type) {
	case *replication.RotateEvent: // the place is of use only once it has the new file's first event
	case *replication.GTIDEvent, *replication.GtidTaggedLogEvent:
		r.inGroup, r.begun = true, false
	case *replication.MariadbGTIDEvent:
		if r.inGroup, r.begun = true, !event.IsStandalone(); event.Flags&mariaDBPreparedXA != 0 {
			r.xa.begin()
		}
	case *replication.RowsEvent:
		r.rows(event)
	case *replication.QueryEvent:
		return r.statement(event)
	case *replication.ExecuteLoadQueryEvent:
		r.out().Unknown(feed.AllTables, asText)
	case *replication.XIDEvent:
		r.commit()
	case *replication.TransactionPayloadEvent:
		for _, inner := range event.Events {
			err = errors.Join(err, r.apply(inner))
		}
	default:
		r.other(e)
	}
	return err
}

func (r *reader) other(e *replication.BinlogEvent) {
	switch e.Header.EventType {
	case replication.XA_PREPARE_LOG_EVENT:
		onePhase := e.RawData[replication.EventHeaderSize] != 0
		r.xa.prepare(r.sink, onePhase)
		r.commit()
	case replication.INCIDENT_EVENT:
		r.sink.Unknown(feed.AllTables, "the server could not log some changes")
		r.commit()
	default:
		if !r.inGroup {
			r.commit()
		}
	}
}

func (r *reader) commit() {
	r.inGroup, r.begun = false, false
	r.place.commit(func(position string) { r.sink.Commit(r.server + position) })
}

// changes is the part of a sink that takes them.
type changes interface {
	Row(table int, row feed.Row)
	Unknown(table int, why string)
}

// out returns where the changes of the open transaction go.
func (r *reader) out() changes {
	if r.xa.open != nil {
		return r.xa.open
	}
	return r.sink
}
