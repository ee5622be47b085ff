package scratch

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Proxy relays connections to one target and spoils them on demand. Its methods
// may be called concurrently.
type Proxy struct {
	dial     func(context.Context) (net.Conn, error) // connects to the target
	backlog  int                                     // how many reads may wait in each direction of a connection
	listener net.Listener                            // nil if the proxy is in memory
	running  sync.WaitGroup

	dropped, held atomic.Int64 // counts of messages

	mu                sync.Mutex
	relays            map[*relay]struct{}
	cut               bool
	thawed            chan struct{} // closed except while frozen
	dropReplies       bool
	dropMessages      bool
	released          chan struct{} // nil except while messages are held; Heal closes it
	delay             time.Duration
	subscriptionDelay time.Duration
}

// StartProxy listens on a free loopback port.
func StartProxy(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", addr(0))
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: 5 * time.Second}
	p := newProxy(func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", target) }, 1024)
	p.listener = listener
	p.running.Go(p.accept)
	return p, nil
}

// NewMemoryProxy returns a proxy that uses no socket, and so works under
// testing/synctest. It reaches its target with dial, and is reached with Dial.
func NewMemoryProxy(dial func(context.Context) (net.Conn, error)) *Proxy {
	// A net.Pipe has no buffer, so a longer backlog stands in for those of the sockets.
	return newProxy(dial, 4096)
}

func newProxy(dial func(context.Context) (net.Conn, error), backlog int) *Proxy {
	p := &Proxy{dial: dial, backlog: backlog, relays: map[*relay]struct{}{}, thawed: make(chan struct{})}
	close(p.thawed)
	return p
}

// Dial returns an in-memory connection through the proxy. As with one to its port,
// the connection is made even during a Cut, and is then closed at once.
func (p *Proxy) Dial(context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	p.serve(far)
	return near, nil
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.serve(client)
	}
}

func (p *Proxy) serve(client net.Conn) {
	r := &relay{proxy: p, client: client}
	r.ctx, r.close = context.WithCancel(context.Background())
	p.locked(func() {
		if p.cut {
			r.hangUp()
			return
		}
		p.relays[r] = struct{}{}
		p.running.Go(func() {
			r.run()
			p.locked(func() { delete(p.relays, r) })
		})
	})
}

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *Proxy) frozen() bool {
	select {
	case <-p.thawed:
		return false
	default:
		return true
	}
}

// Addr returns the host and port to connect to. A proxy in memory has none.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// URL returns Addr as a Redis URL.
func (p *Proxy) URL() string { return "redis://" + p.Addr() }

// Cut closes every connection, and until Heal closes new ones as they arrive.
// The port stays bound, so that nobody else can take it meanwhile.
func (p *Proxy) Cut() {
	p.locked(func() {
		p.cut = true
		for r := range p.relays {
			r.hangUp()
		}
	})
}

// Freeze holds all traffic until Heal, leaving the sockets open.
func (p *Proxy) Freeze() {
	p.locked(func() {
		if !p.frozen() {
			p.thawed = make(chan struct{})
		}
	})
}

// DropReplies lets requests through and throws replies away until Heal.
func (p *Proxy) DropReplies() { p.locked(func() { p.dropReplies = true }) }

// Heal ends Cut, Freeze, DropReplies, DropMessages and HoldMessages. It closes the
// connections that lost replies, whose later ones would no longer match their requests.
func (p *Proxy) Heal() {
	p.locked(func() {
		p.cut, p.dropReplies, p.dropMessages = false, false, false
		if p.released != nil {
			close(p.released)
			p.released = nil
		}
		for r := range p.relays {
			if r.lostBytes {
				r.hangUp()
			}
		}
		if p.frozen() {
			close(p.thawed)
		}
	})
}

// Delay holds each later reply back for d, keeping their order. Zero ends it.
func (p *Proxy) Delay(d time.Duration) { p.locked(func() { p.delay = d }) }

// DelaySubscriptions is Delay for the connections that have sent SUBSCRIBE.
func (p *Proxy) DelaySubscriptions(d time.Duration) { p.locked(func() { p.subscriptionDelay = d }) }

// SwallowSubscriptions silences for good the connections that have sent
// SUBSCRIBE so far, and leaves them open. Later ones work.
func (p *Proxy) SwallowSubscriptions() {
	p.locked(func() {
		for r := range p.relays {
			r.swallowed = r.subscribed
		}
	})
}

// Close ends all connections and waits for the proxy's goroutines.
func (p *Proxy) Close() (err error) {
	if p.listener != nil {
		err = p.listener.Close()
	}
	p.Cut()
	p.running.Wait()
	return err
}
