// Package probe observes Redis traffic from outside the library that causes it:
// on the connection, and at the server.
package probe

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"

	"github.com/levee/levee/bench/internal/work"
)

// A Meter counts the cache keys that cross the connections it dials. Going by
// keys leaves out heartbeats and handshakes.
type Meter struct {
	// Sent and Received count mentions of a key.
	Sent, Received atomic.Int64
	// Trips counts the runs of writes that name a key, with no reply in between.
	Trips atomic.Int64
}

// Dial returns a metered TCP connection.
func (m *Meter) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return &conn{Conn: c, meter: m}, nil
}

type conn struct {
	net.Conn
	meter    *Meter
	in, out  mentions
	awaiting atomic.Bool
}

func (c *conn) Write(p []byte) (int, error) {
	if n := c.out.count(p); n > 0 {
		c.meter.Sent.Add(n)
		if !c.awaiting.Swap(true) {
			c.meter.Trips.Add(1)
		}
	}
	return c.Conn.Write(p)
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.awaiting.Store(false)
		c.meter.Received.Add(c.in.count(p[:n]))
	}
	return n, err
}

// mentions keeps the end of each chunk, as a key may be split between two.
type mentions struct{ tail []byte }

var marker = []byte(work.KeyPrefix)

func (m *mentions) count(chunk []byte) int64 {
	keep := len(marker) - 1
	seam := append(m.tail, chunk[:min(keep, len(chunk))]...)
	n := bytes.Count(seam, marker) + bytes.Count(chunk, marker)
	if len(chunk) < keep {
		chunk = seam
	}
	m.tail = append(seam[:0], chunk[max(len(chunk)-keep, 0):]...)
	return int64(n)
}
