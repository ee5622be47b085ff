package embedded

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A Memory is miniredis with no socket, and so works under testing/synctest.
type Memory struct {
	redis *miniredis.Miniredis

	mu  sync.Mutex
	now time.Time // as far as the keys' expiry knows
}

// StartMemory returns an empty server.
func StartMemory() (*Memory, error) {
	m := &Memory{redis: miniredis.NewMiniRedis(), now: time.Now()}
	first, err := m.redis.Dial() // until the first connection, there is no server to hook
	if err != nil {
		return nil, err
	}
	m.redis.Server().SetPreHook(answerInfo)
	return m, first.Close()
}

// Close ends every connection.
func (m *Memory) Close() { m.redis.Close() }

// Dial returns a connection that has no buffer. A client that sends a pipeline needs one
// in between, such as a scratch.Proxy.
func (m *Memory) Dial(context.Context) (net.Conn, error) {
	conn, err := m.redis.Dial()
	if err != nil {
		return nil, err
	}
	return timedConn{conn, m}, nil
}

// A timedConn has keys expire before each request. A ticker would do so too, but at a
// cost for each tick of the hours that a test may sleep through.
type timedConn struct {
	net.Conn
	server *Memory
}

func (c timedConn) Write(request []byte) (int, error) {
	c.server.expireKeys()
	return c.Conn.Write(request)
}

func (m *Memory) expireKeys() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if passed := time.Since(m.now); passed >= expiryStep {
		m.redis.FastForward(passed)
		m.now = m.now.Add(passed)
	}
}

// Client returns a client that connects with dial, and has the settings that OpenStore would give it.
func Client(dial func(context.Context) (net.Conn, error)) *redis.Client {
	return redis.NewClient(&redis.Options{
		// Nothing connects to this address. A name would be looked up, outside a test's bubble.
		Addr:       "127.0.0.1:1",
		Dialer:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}
