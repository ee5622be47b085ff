package orders

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"sync"

	"modernc.org/sqlite"
)

const admitted, refused = 'y', 'n'

var errTooManyConnections = errors.New("too many connections")

// A Gate gives a SQLite file what it lacks, a connection limit that all
// processes share. Each database connection holds a TCP connection to the
// gate. So, as with a server, an idle one counts and a crashed process's do not.
type Gate struct {
	listener net.Listener
	slots    chan struct{}
	closed   context.Context
	close    context.CancelFunc
	running  sync.WaitGroup
}

// StartGate listens on a free loopback port.
func StartGate(maxConnections int) (*Gate, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	g := &Gate{listener: listener, slots: make(chan struct{}, maxConnections)}
	g.closed, g.close = context.WithCancel(context.Background())
	g.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			g.running.Go(func() { g.serve(conn) })
		}
	})
	return g, nil
}

func (g *Gate) serve(conn net.Conn) {
	defer conn.Close()
	stop := context.AfterFunc(g.closed, func() { _ = conn.Close() })
	defer stop()
	select {
	case g.slots <- struct{}{}:
		_, _ = conn.Write([]byte{admitted})
		_, _ = io.Copy(io.Discard, conn) // until the client has gone, in whatever way
		<-g.slots
	default:
		_, _ = conn.Write([]byte{refused})
	}
}

// Addr is the value for Source.Gate.
func (g *Gate) Addr() string { return g.listener.Addr().String() }

// Close waits for the gate's goroutines.
func (g *Gate) Close() error {
	err := g.listener.Close()
	g.close()
	g.running.Wait()
	return err
}

func passGate(ctx context.Context, addr string) (io.Closer, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var verdict [1]byte
	_, err = conn.Read(verdict[:])
	switch {
	case !stop():
		err = ctx.Err()
	case err == nil && verdict[0] == refused:
		err = errTooManyConnections
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

type sqliteConnector struct{ Source }

func (sqliteConnector) Driver() driver.Driver { return &sqlite.Driver{} }

func (c sqliteConnector) Connect(ctx context.Context) (driver.Conn, error) {
	// In WAL mode a writer need not wait for the readers.
	dsn := "file:" + url.PathEscape(filepath.ToSlash(c.File)) +
		"?_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"
	if c.Gate == "" {
		return c.Driver().Open(dsn)
	}
	pass, err := passGate(ctx, c.Gate)
	if err != nil {
		return nil, err
	}
	conn, err := c.Driver().Open(dsn)
	if err != nil {
		return nil, errors.Join(err, pass.Close())
	}
	return gatedConn{conn, pass}, nil
}

type gatedConn struct {
	driver.Conn
	pass io.Closer
}

func (c gatedConn) Close() error { return errors.Join(c.Conn.Close(), c.pass.Close()) }
