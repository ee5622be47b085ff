package gateway

// This file drops the clients that have stopped reading. net/http's WriteTimeout would bound a
// whole answer, and so also cut off a slow client of a large one, or a read that waits for a permit.

import (
	"errors"
	"net"
	"os"
	"time"
)

// stallTimeout is how long a client may take nothing of an answer.
const stallTimeout = 20 * time.Second

// A stallListener gives each connection a deadline for its writes, which progress renews.
type stallListener struct{ *net.TCPListener }

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &stallConn{halfCloser: conn}, nil
}

// A halfCloser is what net/http wants of a *net.TCPConn, but for ReadFrom, which would go around Write.
type halfCloser interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

type stallConn struct {
	halfCloser
	// A deadline is left in place until it has passed, which spares most writes the cost of setting
	// one. net/http and crypto/tls each let only one goroutine write at a time.
	hasDeadline bool
}

// SetWriteDeadline does nothing, as Write keeps its own. net/http would clear it after each request.
func (c *stallConn) SetWriteDeadline(time.Time) error { return nil }

func (c *stallConn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// Write tries again several times within the timeout. The kernel wakes a writer only once much
// of its buffer is free, so a slow client's progress shows only to a new try.
func (c *stallConn) Write(p []byte) (written int, err error) {
	var stalledSince time.Time
	for {
		if !c.hasDeadline {
			if err := c.halfCloser.SetWriteDeadline(time.Now().Add(stallTimeout / 8)); err != nil {
				return written, err
			}
			c.hasDeadline = true
		}
		n, err := c.halfCloser.Write(p[written:])
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if c.hasDeadline = false; n > 0 || stalledSince.IsZero() {
			stalledSince = time.Now()
		} else if time.Since(stalledSince) >= stallTimeout {
			// Without a linger the kernel frees what it holds for the client at once.
			return written, errors.Join(err, c.SetLinger(0), c.Close())
		}
	}
}
