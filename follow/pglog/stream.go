package pglog

// This file has the replication connection.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/feed"
)

// streamSettings fix the text of values, and have the server free the slot of a process that
// has stalled in time for another to take over.
var streamSettings = map[string]string{
	"replication": "database", "wal_sender_timeout": "8s",
	"client_encoding": "UTF8", "datestyle": "ISO", "timezone": "UTC", "bytea_output": "hex", "extra_float_digits": "1",
}

type stream struct {
	*conn
	replication *pgconn.PgConn
	slot        string
	// server begins each position. A promotion changes it, and the log after that is another one.
	server  string
	decoder decoder
	unseen  unseen

	read     atomic.Uint64 // the sink has had every commit up to this LSN
	released atomic.Uint64
	sending  sync.Mutex // of the reports to the server
}

func (c *conn) connectToReplicate(ctx context.Context) (*pgconn.PgConn, error) {
	config := c.config.Config.Copy()
	maps.DeleteFunc(config.RuntimeParams, func(name, _ string) bool { return streamSettings[strings.ToLower(name)] != "" })
	maps.Copy(config.RuntimeParams, streamSettings)
	return pgconn.ConnectConfig(ctx, config)
}

func (c *conn) Open(ctx context.Context, from string) (feed.Stream, error) {
	replication, err := c.connectToReplicate(ctx)
	if err != nil {
		return nil, err
	}
	found := c.found.Load()
	s := &stream{conn: c, replication: replication, slot: c.name, decoder: newDecoder(found.tables), unseen: unseen{db: c.db}}
	if err := s.start(ctx, from, found); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *stream) start(ctx context.Context, from string, found *findings) error {
	system, err := pglogrepl.IdentifySystem(ctx, s.replication)
	if err != nil {
		return err
	}
	s.server = fmt.Sprintf("%s %d ", system.SystemID, system.Timeline)
	lsn, ours := s.parse(from)
	switch {
	case from == "":
		lsn = system.XLogPos
	case !ours || lsn > system.XLogPos:
		return fmt.Errorf("%w: the database is on another server", feed.ErrGap)
	case !found.hasSlot:
		return fmt.Errorf("%w: the slot has been lost", feed.ErrGap)
	}
	if !found.hasSlot { // it goes with the connection, so it leaves nothing behind
		s.slot += "_" + strings.ToLower(rand.Text()[:8])
		options := pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "NOEXPORT_SNAPSHOT"}
		if _, err := pglogrepl.CreateReplicationSlot(ctx, s.replication, s.slot, "pgoutput", options); err != nil {
			return err
		}
	}
	if err := s.startReplication(ctx, lsn); err != nil {
		return err
	}

	// The server would begin at the slot's position without a word. That is read only now that
	// nobody else can move it.
	var confirmed pglogrepl.LSN
	if err := s.db.QueryRowContext(ctx, "SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = $1", s.slot).Scan(&confirmed); err != nil {
		return err
	}
	if from != "" && lsn < confirmed {
		return fmt.Errorf("%w: the slot has moved past the checkpoint", feed.ErrGap)
	}
	s.read.Store(uint64(max(lsn, confirmed)))
	if from == "" {
		return s.unseen.addRunningWriters(ctx, found)
	}
	return nil
}

// startReplication waits for a slot that the server has yet to take from the last active process.
func (s *stream) startReplication(ctx context.Context, from pglogrepl.LSN) error {
	const inUse = "55006"
	options := pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names '" + s.name + "'"}}
	for {
		err := pglogrepl.StartReplication(ctx, s.replication, s.slot, from, options)
		if e, ok := errors.AsType[*pgconn.PgError](err); !ok || e.Code != inUse {
			return err
		}
		clock.Sleep(ctx, 100*time.Millisecond)
		if _, ready := s.replication.ReceiveMessage(ctx); ready != nil { // the one that follows an error
			return err
		}
	}
}

func (s *stream) parse(position string) (_ pglogrepl.LSN, ours bool) {
	text, ours := strings.CutPrefix(position, s.server)
	lsn, err := pglogrepl.ParseLSN(text)
	return lsn, ours && err == nil
}

func (s *stream) Read(ctx context.Context, sink feed.Sink) error {
	// A context for each message would cost more than decoding it.
	defer context.AfterFunc(ctx, func() { _ = s.replication.Conn().SetDeadline(time.Now()) })()
	s.advance(sink, pglogrepl.LSN(s.read.Load()))
	for {
		message, err := s.replication.ReceiveMessage(context.Background())
		if e, ok := errors.AsType[*pgconn.PgError](err); ok {
			err = explain(e)
		}
		switch m := message.(type) {
		case *pgproto3.CopyData:
			err = s.take(sink, m.Data)
		case *pgproto3.ErrorResponse:
			err = explain(pgconn.ErrorResponseToPgError(m))
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server has ended the stream")
		}
		if err != nil {
			return err
		}
	}
}

// explain makes a gap of an error that would come again at the same place in the log.
func explain(e *pgconn.PgError) error {
	if e.SeverityUnlocalized == "ERROR" && !strings.HasPrefix(e.Code, "57") && !strings.HasPrefix(e.Code, "53") { // cancelled, or out of resources
		return fmt.Errorf("%w: %w", feed.ErrGap, e)
	}
	return e
}

func (s *stream) take(sink feed.Sink, data []byte) error {
	switch data[0] {
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		// These tell of the log that has no followed change, which the slot would otherwise keep.
		m, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err == nil && !s.decoder.inTransaction {
			s.advance(sink, m.ServerWALEnd)
		}
		if err == nil && m.ReplyRequested {
			err = s.report(false)
		}
		return err
	case pglogrepl.XLogDataByteID:
		logged, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		m, err := pglogrepl.Parse(logged.WALData)
		if err != nil {
			return fmt.Errorf("%w: %w", feed.ErrGap, err)
		}
		s.decoder.decode(sink, m)
		if commit, ok := m.(*pglogrepl.CommitMessage); ok {
			if s.decoder.changed {
				s.unseen.add(s.decoder.xid) // before the sink has the commit
			}
			s.advance(sink, commit.TransactionEndLSN)
		}
	}
	return nil
}

func (s *stream) advance(sink feed.Sink, to pglogrepl.LSN) {
	to = max(to, pglogrepl.LSN(s.read.Load()))
	sink.Commit(s.server + to.String())
	s.read.Store(uint64(to))
}

// report tells the server what it may drop, and that this process lives. It only writes to
// the connection, so it may run beside Read.
func (s *stream) report(askForPosition bool) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return pglogrepl.SendStandbyStatusUpdate(context.Background(), s.replication,
		pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(s.released.Load()), ReplyRequested: askForPosition})
}

func (s *stream) Visible() func(context.Context) (bool, error) { return s.unseen.test() }

func (s *stream) Head(ctx context.Context) (func() bool, error) {
	var head pglogrepl.LSN
	var connected bool
	err := s.db.QueryRowContext(ctx, `SELECT pg_current_wal_flush_lsn()::text, EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND active_pid = $2)`,
		s.slot, int64(s.replication.PID())).Scan(&head, &connected)
	switch {
	case err != nil:
		return nil, err
	case !connected:
		return nil, errors.New("the server no longer has this stream")
	}
	return func() bool { return s.read.Load() >= uint64(head) }, s.report(true)
}

func (s *stream) Release(position string) {
	if lsn, ours := s.parse(position); ours && uint64(lsn) > s.released.Load() {
		s.released.Store(uint64(lsn))
		_ = s.report(false) // Read finds a broken connection too
	}
}

func (s *stream) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.replication.Close(ctx) // the server also ends a stream whose connection breaks
	<-s.replication.CleanupDone()
}
