package checker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	miniserver "github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/embedded"
	"github.com/levee/levee/internal/scratch"
)

// expiryTick is how often miniredis is told that time has passed, and so how early
// or late a key can expire. Each tick visits every key.
const expiryTick = 50 * ms

// A virtualServer is miniredis inside a synctest bubble, reached with no socket.
type virtualServer struct {
	t     *testing.T
	front *scratch.Proxy // every connection passes it, so it can freeze or cut them all

	mu       sync.Mutex
	client   *redis.Client
	redis    *miniredis.Miniredis
	starts   int
	snapshot []savedKey
}

// A savedKey has a value in one of text, fields, items and scores.
type savedKey struct {
	name, text string
	fields     []string // names and values in turn
	items      []string
	scores     map[string]float64
	expires    time.Time // zero for never
}

// inVirtualTime runs test in a bubble, with a server of its own.
//
// The bubble's clock stops while a goroutine waits for a sync.Mutex. If the holder is waiting
// for Redis or a timer, the test hangs until -timeout, and the dump shows the waiter as
// [sync.Mutex.Lock, synctest bubble].
func inVirtualTime(t *testing.T, test func(*testing.T, *virtualServer)) {
	synctest.Test(t, func(t *testing.T) {
		s := &virtualServer{t: t}
		s.front = scratch.NewMemoryProxy(func(context.Context) (net.Conn, error) { return s.current().Dial() })
		t.Cleanup(func() {
			_ = s.front.Close() // only a listener can fail to close
			s.current().Close()
			// The clock stops when the test returns, so goroutines that notice a Close
			// only after a sleep must be given their time. The bubble fails any that is left.
			time.Sleep(patience)
		})
		must(t, s.start())
		go func() {
			for sleep(t.Context(), expiryTick) {
				s.current().FastForward(expiryTick)
			}
		}()
		test(t, s)
	})
}

func (s *virtualServer) current() *miniredis.Miniredis {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.redis
}

// start puts a new miniredis in place. Like a real server after a restart, it has a
// new run_id, no scripts, and the keys of the snapshot that have not expired.
func (s *virtualServer) start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starts++
	s.client = s.newClient(s.front) // go-redis cannot tell that an idle net.Pipe has been closed
	s.redis = miniredis.NewMiniRedis()
	conn, err := s.redis.Dial() // until the first connection, there is no server to hook
	if err != nil {
		return err
	}
	info := fmt.Sprintf("run_id:%040x\r\n", s.starts)
	s.redis.Server().SetPreHook(func(peer *miniserver.Peer, command string, _ ...string) (answered bool) {
		if command == "INFO" {
			peer.WriteBulk(info)
		}
		return command == "INFO"
	})
	for _, key := range s.snapshot {
		err = errors.Join(err, key.restore(s.redis))
	}
	s.snapshot = nil
	return errors.Join(err, conn.Close())
}

func (s *virtualServer) newProxy() *scratch.Proxy {
	proxy := scratch.NewMemoryProxy(s.front.Dial)
	s.t.Cleanup(func() { _ = proxy.Close() })
	return proxy
}

func (s *virtualServer) newClient(proxy *scratch.Proxy) *redis.Client {
	client := embedded.Client(proxy.Dial)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *virtualServer) openStore(proxy *scratch.Proxy, cfg levee.StoreConfig) (*levee.Store, error) {
	return levee.NewStore(s.newClient(proxy), cfg)
}

func (s *virtualServer) connect(cfg levee.StoreConfig) (links, *levee.Store, error) {
	proxy := s.newProxy()
	store, err := s.openStore(proxy, cfg)
	return links{proxy}, store, err
}

func (s *virtualServer) masters() []*redis.Client { return []*redis.Client{s.Client()} }

func (s *virtualServer) Client() *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.client
}

func (s *virtualServer) Freeze() error {
	s.front.Freeze()
	return nil
}

func (s *virtualServer) Thaw() error {
	s.front.Heal()
	return nil
}

func (s *virtualServer) restart() error {
	s.front.Cut()
	defer s.front.Heal()
	time.Sleep(20 * ms)
	s.current().Close()
	return s.start()
}

func (s *virtualServer) save() error {
	// With the server frozen and idle, the keys are all of one moment.
	s.front.Freeze()
	defer s.front.Heal()
	synctest.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range s.redis.Keys() {
		key, err := saveKey(s.redis, name)
		if err != nil {
			return err
		}
		s.snapshot = append(s.snapshot, key)
	}
	return nil
}

func saveKey(m *miniredis.Miniredis, name string) (key savedKey, err error) {
	key.name = name
	if ttl := m.TTL(name); ttl > 0 {
		key.expires = time.Now().Add(ttl)
	}
	switch kind := m.Type(name); kind {
	case "string":
		key.text, err = m.Get(name)
	case "list":
		key.items, err = m.List(name)
	case "zset":
		key.scores, err = m.SortedSet(name)
	case "hash":
		var fields []string
		fields, err = m.HKeys(name)
		for _, field := range fields {
			key.fields = append(key.fields, field, m.HGet(name, field))
		}
	default:
		err = fmt.Errorf("a snapshot cannot hold %s, which is a %s", name, kind)
	}
	return key, err
}

func (k savedKey) restore(m *miniredis.Miniredis) (err error) {
	switch {
	case !k.expires.IsZero() && !k.expires.After(time.Now()):
		return nil
	case k.fields != nil:
		m.HSet(k.name, k.fields...)
	case k.scores != nil:
		for member, score := range k.scores {
			_, added := m.ZAdd(k.name, score, member)
			err = errors.Join(err, added)
		}
	case k.items != nil:
		_, err = m.Push(k.name, k.items...)
	default:
		err = m.Set(k.name, k.text)
	}
	if !k.expires.IsZero() {
		m.SetTTL(k.name, time.Until(k.expires))
	}
	return err
}
