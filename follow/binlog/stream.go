package binlog

// This file has the replication connection.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/levee/levee/internal/feed"
)

// A place is how far a log has been read. MySQL and MariaDB each have their own way to say so.
type place interface {
	// start asks the server for what comes after the place.
	start(*replication.BinlogSyncer) (*replication.BinlogStreamer, error)
	// note takes each event in turn. It fails if the log is not the one that the place is in.
	note(*replication.BinlogEvent) error
	// commit moves the place past the events so far, and tells it as text. To the two methods
	// below that is one step, so neither can find the place and the sink at different commits.
	commit(tell func(position string))
	// visible and head are those of feed.Stream.
	visible() func(context.Context) (bool, error)
	head(context.Context) (reached func() bool, _ error)
}

type stream struct {
	server   string
	place    place
	syncer   *replication.BinlogSyncer
	streamer *replication.BinlogStreamer
	reader   *reader

	ready     chan struct{} // closed once the reader has its sink, or never will
	setReady  func()
	abandoned atomic.Bool
	socket    atomic.Pointer[net.Conn]
}

func (c *conn) Open(ctx context.Context, from string) (_ feed.Stream, err error) {
	found := c.found.Load()
	s := &stream{server: found.server + " ", ready: make(chan struct{})}
	s.setReady = sync.OnceFunc(func() { close(s.ready) })
	text, ours := strings.CutPrefix(from, s.server)
	flavor := gomysql.MySQLFlavor
	switch {
	case from != "" && !ours:
		return nil, fmt.Errorf("%w: the database is on another server", feed.ErrGap)
	case found.mariaDB:
		flavor = gomysql.MariaDBFlavor
		s.place, err = openOffset(ctx, c.db, text, from == "")
	default:
		s.place, err = openGTIDs(ctx, c.db, text, from == "")
	}
	if err != nil {
		return nil, err
	}
	s.reader = newReader(c.db, found, flavor, s.place, s.server)
	s.syncer = replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		// The server ends the stream of any replica with the same id. People give theirs low ones.
		ServerID: 1<<31 | rand.Uint32(), Flavor: flavor, Localhost: "levee",
		Host: c.config.Addr, User: c.config.User, Password: c.config.Passwd, TLSConfig: c.tlsConfig(ctx), Dialer: s.dialOnce,
		HeartbeatPeriod: time.Second, ReadTimeout: 6 * time.Second, DisableRetrySync: true,
		RawModeEnabled: true, DiscardGTIDSet: true, SynchronousEventHandler: s, EventCacheCount: 1,
		Logger: slog.New(slog.DiscardHandler),
	})
	defer context.AfterFunc(ctx, s.hangUp)()
	if s.streamer, err = s.place.start(s.syncer); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// dialOnce refuses the second connection that the library makes as it closes, to KILL the first.
// After a restart of the server, that id may be one of the application's connections.
func (s *stream) dialOnce(ctx context.Context, network, address string) (net.Conn, error) {
	if s.socket.Load() != nil {
		return nil, net.ErrClosed
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		s.socket.Store(&socket)
	}
	return socket, err
}

func (s *stream) hangUp() {
	if socket := s.socket.Load(); socket != nil {
		_ = (*socket).Close() // it may be closed already
	}
}

// HandleEvent is called by the library's goroutine, which reads no further meanwhile.
func (s *stream) HandleEvent(e *replication.BinlogEvent) error {
	if <-s.ready; s.abandoned.Load() {
		return net.ErrClosed
	}
	return s.reader.take(e)
}

func (s *stream) Read(ctx context.Context, sink feed.Sink) error {
	const cannotReadLog = 1236
	s.reader.ctx, s.reader.sink = ctx, sink
	s.setReady()
	_, err := s.streamer.GetEvent(ctx) // the events go to HandleEvent
	if e, ok := errors.AsType[*gomysql.MyError](err); ok && e.Code == cannotReadLog {
		return fmt.Errorf("%w: %w", feed.ErrGap, e)
	}
	return err
}

func (s *stream) Visible() func(context.Context) (bool, error) { return s.place.visible() }

func (s *stream) Head(ctx context.Context) (func() bool, error) { return s.place.head(ctx) }

func (*stream) Release(string) {}

func (s *stream) Close() {
	s.abandoned.Store(true)
	s.setReady()
	if s.hangUp(); s.streamer != nil {
		_, _ = s.streamer.GetEvent(context.Background()) // Close must not run beside the library's last read
	}
	s.syncer.Close()
}
