package scratch

import (
	"bufio"
	"context"
	"net"
	"slices"
	"strings"
	"sync/atomic"
)

// A session is one client's connection to a Hosted. One goroutine passes the requests on
// without waiting, and another collects the replies in the same order.
type session struct {
	hosted   *Hosted
	ctx      context.Context
	backends map[string]*backend
	setup    [][]byte   // requests that set up the connection, which each shard must get
	owed     chan reply // what the client is waiting for
}

// A reply is a text of the proxy's own, or else the next one from a backend.
type reply struct {
	text    []byte
	from    *backend
	forever bool // it is all that the backend sends from now on
}

// A backend is a session's connection to one shard.
type backend struct {
	conn    net.Conn
	replies chan []byte // closed when the connection ends
	ended   atomic.Bool
	applied int // how many of the session's setup requests it has had
}

// maxOwed is far more than a pipeline holds. A client may read nothing until it has sent all of one.
const maxOwed = 1 << 14

var shardDown = respError("ERR the shard is unavailable")

func (h *Hosted) serve(client net.Conn) {
	ctx, hangUp := context.WithCancel(h.ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	s := &session{hosted: h, ctx: ctx, backends: map[string]*backend{}, owed: make(chan reply, maxOwed)}
	defer close(s.owed)
	h.running.Go(func() {
		s.answer(client)
		hangUp()
		for range s.owed { // so that the loop below cannot block
		}
	})

	var subscribed *backend
	for r := bufio.NewReader(client); ; {
		var request respValue
		if request.read(r) != nil || len(request.words) == 0 {
			return
		}
		request.words[0] = strings.ToLower(request.words[0])
		switch {
		case slices.Contains(h.limits.HangsUpOn, request.words[0]):
			return
		case subscribed != nil:
			subscribed.send(request.raw)
		default:
			next := s.forward(request.words)
			if s.owed <- next; next.forever {
				subscribed = next.from
			}
		}
	}
}

func (s *session) forward(words []string) reply {
	if refusal := s.hosted.apply(words); refusal != "" {
		return reply{text: respError(refusal)}
	}
	b, err := s.backend(s.hosted.shardOf(firstKey(words)))
	if err != nil {
		return reply{text: shardDown}
	}
	request := respRequest(words)
	b.send(request)
	if words[0] == "hello" || words[0] == "auth" || words[0] == "select" {
		s.setup = append(s.setup, request)
		b.applied++
	}
	return reply{from: b, forever: words[0] == "subscribe" || words[0] == "psubscribe"}
}

// backend returns a live connection to the shard, set up as the client's is.
func (s *session) backend(addr string) (*backend, error) {
	b := s.backends[addr]
	if b == nil || b.ended.Load() {
		conn, err := new(net.Dialer).DialContext(s.ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(s.ctx, func() { _ = conn.Close() })
		b = &backend{conn: conn, replies: make(chan []byte, maxOwed)}
		s.backends[addr] = b
		s.hosted.running.Go(func() { b.receive(s.ctx) })
	}
	for ; b.applied < len(s.setup); b.applied++ {
		b.send(s.setup[b.applied])
		s.owed <- reply{from: b, text: []byte{}} // the client has had its answer
	}
	return b, nil
}

func (s *session) answer(client net.Conn) {
	for next := range s.owed {
		if next.forever {
			for text := range next.from.replies {
				_, _ = client.Write(text) // a client that has gone ends the session
			}
			return
		}
		if next.from != nil {
			text, ok := <-next.from.replies
			if !ok {
				text = shardDown
			}
			if next.text == nil {
				next.text = text
			}
		}
		if _, err := client.Write(next.text); err != nil {
			return
		}
	}
}

// send needs no result: after a failure, receive ends too.
func (b *backend) send(request []byte) { _, _ = b.conn.Write(request) }

func (b *backend) receive(ctx context.Context) {
	defer close(b.replies)
	defer b.ended.Store(true)
	for r := bufio.NewReader(b.conn); ; {
		var v respValue
		if v.read(r) != nil {
			return
		}
		select {
		case b.replies <- v.raw:
		case <-ctx.Done():
			return
		}
	}
}
