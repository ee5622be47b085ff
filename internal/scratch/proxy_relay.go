package scratch

import (
	"bytes"
	"context"
	"net"
	"slices"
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

	recent  []byte // the end of the requests so far, since a word can span two reads
	partial []byte // the start of a reply to a subscriber

	// Guarded by proxy.mu.
	subscribed, swallowed, lostBytes bool
}

// A chunk is what one read returned, or one reply to a subscriber.
type chunk struct {
	data     []byte
	due      time.Time
	event    bool            // it is a message on an events channel
	released <-chan struct{} // if not nil, it is held back until this closes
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
	requests, replies := make(chan []chunk, r.proxy.backlog), make(chan []chunk, r.proxy.backlog)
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

func (r *relay) judgeRequest(data []byte) []chunk {
	text := append(r.recent, bytes.ToLower(data)...)
	if bytes.Contains(text, subscribe) {
		r.proxy.locked(func() { r.subscribed = true })
	}
	r.recent = text[max(0, len(text)-len(subscribe)):]
	return []chunk{{data: data}}
}

func (r *relay) judgeReply(data []byte) []chunk {
	p := r.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case r.swallowed:
		return nil
	case p.dropReplies:
		r.lostBytes = true
		return nil
	case !r.subscribed:
		return []chunk{{data: data, due: time.Now().Add(p.delay)}}
	}
	// A subscriber gets whole replies, so that one can be left out at any time.
	due := time.Now().Add(max(p.delay, p.subscriptionDelay))
	var chunks []chunk
	r.partial = append(r.partial, data...)
	for {
		size, event := nextReply(r.partial)
		if size == 0 {
			return chunks
		}
		c := chunk{data: r.partial[:size:size], due: due}
		r.partial = r.partial[size:]
		switch {
		case event && p.dropMessages:
			p.dropped.Add(1)
			continue
		case event && p.released != nil:
			p.held.Add(1)
			c.released = p.released
		}
		c.event = event
		chunks = append(chunks, c)
	}
}

func (r *relay) read(from net.Conn, out chan<- []chunk, judge func([]byte) []chunk) {
	defer close(out)
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		chunks := judge(bytes.Clone(buf[:n]))
		if len(chunks) == 0 {
			continue
		}
		select {
		case out <- chunks:
		case <-r.ctx.Done():
			return
		}
	}
}

// write delivers what was read before its source closed, then ends the relay.
func (r *relay) write(to net.Conn, in <-chan []chunk) {
	defer r.close()
	var held []chunk // the first is held back, and the rest are messages that must not pass it
	for {
		var released <-chan struct{}
		if len(held) > 0 {
			released = held[0].released
		}
		var ready []chunk
		select {
		case chunks, open := <-in:
			if !open {
				return
			}
			for _, c := range chunks {
				if c.released != nil || c.event && len(held) > 0 {
					held = append(held, c)
				} else {
					ready = append(ready, c)
				}
			}
		case <-released:
			for len(held) > 0 && (held[0].released == released || held[0].released == nil) {
				ready, held = append(ready, held[0]), held[1:]
			}
		}
		if !r.deliver(to, ready) {
			return
		}
	}
}

// deliver writes chunks in one piece when the last is due, and reports whether the
// relay is still open.
func (r *relay) deliver(to net.Conn, chunks []chunk) bool {
	if len(chunks) == 0 {
		return true
	}
	data := slices.Clip(chunks[0].data)
	for _, c := range chunks[1:] {
		data = append(data, c.data...)
	}
	if !r.await(chunks[len(chunks)-1].due) {
		return false
	}
	_, err := to.Write(data)
	return err == nil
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
