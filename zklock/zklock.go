// Package zklock is a blocking lock in ZooKeeper, for levee's Config.Locker.
//
// With it, processes load a key one at a time also while Redis is down. It only
// spares the database: a holder whose session expires loses the lock unawares,
// and it is levee's fence that keeps old values out. So when ZooKeeper is down,
// Lock fails at once and levee loads without it.
package zklock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

// ErrUnavailable is the error of Lock while there is no connection to ZooKeeper, and after Close.
var ErrUnavailable = errors.New("zklock: not connected to ZooKeeper")

// connectPatience is how long Open waits for its first session.
const connectPatience = time.Second

// Config describes a ZooKeeper ensemble. A zero field means its default.
type Config struct {
	// Servers are the members, each as host:port or as a host with port 2181. Required.
	Servers []string
	// Root is the node under which locks are kept, the same in every process.
	// It is created if missing. The default is "/levee".
	Root string
	// SessionTimeout is how long a dead process keeps its locks. The server
	// moves it into the range that it allows. The default is 5 s.
	SessionTimeout time.Duration
	// Logger hears when the connection is lost and regained. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) withDefaults() Config {
	c.Root = cmp.Or(c.Root, "/levee")
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 5*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) validate() error {
	switch {
	case len(c.Servers) == 0 || slices.Contains(c.Servers, ""):
		return errors.New("zklock: Servers must hold at least one address, and no empty one")
	case !path.IsAbs(c.Root) || path.Clean(c.Root) != c.Root:
		return fmt.Errorf("zklock: Root must be a path like /levee, not %q", c.Root)
	case c.SessionTimeout < 100*time.Millisecond || c.SessionTimeout > time.Hour:
		return fmt.Errorf("zklock: SessionTimeout must be from 100ms to 1h, not %v", c.SessionTimeout)
	}
	return nil
}

// A Locker is one ZooKeeper session. It is safe for concurrent use, and any
// number of caches may share it.
type Locker struct {
	root    string
	conn    *zk.Conn
	session *session

	alive context.Context // ends with Close
	close context.CancelFunc

	mu     sync.Mutex // so that no claim is added once Close waits for them
	claims sync.WaitGroup
}

// Open connects to ZooKeeper. If that takes over a second, it returns a Locker
// that goes on trying: it fails only for a wrong Config.
func Open(cfg Config) (*Locker, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	l := &Locker{root: cfg.Root, session: newSession(cfg.Logger)}
	var err error
	l.conn, _, err = zk.Connect(cfg.Servers, cfg.SessionTimeout,
		zk.WithHostProvider(&hosts{}),
		zk.WithEventCallback(l.session.observe),
		zk.WithLogger(slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug)))
	if err != nil {
		return nil, fmt.Errorf("zklock: %w", err)
	}
	l.alive, l.close = context.WithCancel(context.Background())

	ctx, cancel := context.WithTimeout(l.alive, connectPatience)
	defer cancel()
	if !l.session.await(ctx) {
		l.session.reportState()
	}
	return l, nil
}

// Lock waits its turn for name, which may be any text. It gives up when ctx ends
// or the connection is lost. Once it has returned, ctx no longer matters.
//
// unlock does not block, and may be called more than once.
func (l *Locker) Lock(ctx context.Context, name string) (unlock func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	lost, connected := l.session.current()
	if !connected {
		return nil, ErrUnavailable
	}
	granted, unlock := l.startClaim(name)
	select {
	case err = <-granted:
	case <-lost:
		err = ErrUnavailable
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// startClaim gives the claim a goroutine for its whole life, because the
// client's calls take no context, and its node must go even if the caller has.
func (l *Locker) startClaim(name string) (granted <-chan error, withdraw func()) {
	result := make(chan error, 1)
	wanted, withdraw := context.WithCancel(l.alive)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.alive.Err() != nil {
		result <- ErrUnavailable
		return result, withdraw
	}
	l.claims.Go(func() {
		c := newClaim(l.conn, l.root, name)
		result <- explain(c.acquire(wanted))
		<-wanted.Done()
		// A session outlives a short loss of its connection, and so would the node.
		for l.session.await(l.alive) {
			if !disconnected(c.remove()) {
				return
			}
		}
	})
	return result, withdraw
}

func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case disconnected(err), errors.Is(err, context.Canceled): // only Close cancels a claim that is still awaited
		return ErrUnavailable
	}
	return fmt.Errorf("zklock: %w", err)
}

// Close ends the session, which releases its locks. It may be called more than once.
func (l *Locker) Close() error {
	l.mu.Lock()
	l.close()
	l.mu.Unlock()
	l.session.close()
	l.conn.Close()
	l.claims.Wait()
	return nil
}
