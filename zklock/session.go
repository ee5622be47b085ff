package zklock

import (
	"context"
	"log/slog"
	"sync"

	"github.com/go-zookeeper/zk"
)

// A session follows whether the client is connected, and logs each change once.
type session struct {
	log *slog.Logger

	mu        sync.Mutex
	connected bool
	changed   chan struct{} // closed and replaced when connected changes
	warned    bool
	closed    bool
}

func newSession(log *slog.Logger) *session {
	return &session{log: log, changed: make(chan struct{})}
}

// observe is the client's event callback.
func (s *session) observe(event zk.Event) {
	if event.Type != zk.EventSession {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if connected := event.State == zk.StateHasSession; connected != s.connected && !s.closed {
		s.set(connected)
		s.report()
	}
}

func (s *session) set(connected bool) {
	s.connected = connected
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *session) report() {
	switch {
	case !s.connected && !s.warned:
		s.log.Warn("zklock: ZooKeeper is unreachable, so no lock is granted")
	case s.connected && s.warned:
		s.log.Info("zklock: ZooKeeper is back")
	}
	s.warned = !s.connected
}

// reportState is for a first connection that does not come, which is no change of state.
func (s *session) reportState() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.report()
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.set(false)
}

// current returns the state, and a channel that is closed when it ends.
func (s *session) current() (ended <-chan struct{}, connected bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed, s.connected
}

// await reports whether there is a connection before ctx ends.
func (s *session) await(ctx context.Context) bool {
	for ctx.Err() == nil {
		ended, connected := s.current()
		if connected {
			return true
		}
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
	return false
}
