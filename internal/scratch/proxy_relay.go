package scratch

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

var subscribe = []byte("subscribe\r\n")

// A relay is one connection through a Proxy.
type relay struct {
	proxy  *Proxy
	client net.Conn
	ctx    context.Context
	close  context.CancelFunc

	recent []byte // the end of the requests so far, since a word can span two reads

	// Guarded by proxy.mu.
	subscribed, swallowed, lostBytes bool
}

// A chunk is what one read returned.
type chunk struct {
	data []byte
	due  time.Time
}

// hangUp closes the client's side before it returns; the rest follows.
func (r *relay) hangUp() {
	r.close()
	_ = r.client.Close()
}

func (r *relay) run() {
	defer r.hangUp()
	server, err := r.proxy.dial(r.ctx)
	if err != nil {
		return
	}
	// Reads go on while writes wait, so that delays do not add up.
	requests, replies := make(chan chunk, r.proxy.backlog), make(chan chunk, r.proxy.backlog)
	var pumps sync.WaitGroup
	pumps.Go(func() { r.read(r.client, requests, r.judgeRequest) })
	pumps.Go(func() { r.write(server, requests) })
	pumps.Go(func() { r.read(server, replies, r.judgeReply) })
	pumps.Go(func() { r.write(r.client, replies) })
	<-r.ctx.Done()
	r.hangUp()
	_ = server.Close()
	pumps.Wait()
}

func (r *relay) judgeRequest(data []byte) (delay time.Duration, deliver bool) {
	text := append(r.recent, bytes.ToLower(data)...)
	if bytes.Contains(text, subscribe) {
		r.proxy.locked(func() { r.subscribed = true })
	}
	r.recent = text[max(0, len(text)-len(subscribe)):]
	return 0, true
}

func (r *relay) judgeReply([]byte) (delay time.Duration, deliver bool) {
	p := r.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case r.swallowed:
		return 0, false
	case p.dropReplies:
		r.lostBytes = true
		return 0, false
	case r.subscribed:
		return max(p.delay, p.subscriptionDelay), true
	}
	return p.delay, true
}

func (r *relay) read(from net.Conn, out chan<- chunk, judge func([]byte) (time.Duration, bool)) {
	defer close(out)
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		delay, deliver := judge(buf[:n])
		if !deliver {
			continue
		}
		select {
		case out <- chunk{bytes.Clone(buf[:n]), time.Now().Add(delay)}:
		case <-r.ctx.Done():
			return
		}
	}
}

// write delivers what was read before its source closed, then ends the relay.
func (r *relay) write(to net.Conn, in <-chan chunk) {
	defer r.close()
	for c := range in {
		if !r.await(c.due) {
			return
		}
		if _, err := to.Write(c.data); err != nil {
			return
		}
	}
}

// await waits until due and for a thaw, and reports whether the relay is still open.
func (r *relay) await(due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-r.ctx.Done():
		}
	}
	var thawed <-chan struct{}
	r.proxy.locked(func() { thawed = r.proxy.thawed })
	select {
	case <-thawed:
	case <-r.ctx.Done():
	}
	return r.ctx.Err() == nil
}
