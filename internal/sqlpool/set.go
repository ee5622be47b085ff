// Package sqlpool makes pools of database/sql follow a process's permits.
//
// A database counts connections, idle ones included, and goes on counting one for a moment
// after its client has closed it. So a pool shrinks with the permits, and tells the fleet
// how many connections it has had lately, which keeps their permits from other processes.
package sqlpool

import (
	"database/sql"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Set is the pools of one origin. It implements fleet.Pools.
//
// Any load may use any pool, so each is sized to all the permits. They are taken to lead
// to different servers, such as a primary and its replica.
type Set struct {
	// membership is held throughout adding or removing a pool, which waits for its driver.
	// Resize and Held never take it.
	membership sync.Mutex
	users      map[*pool]int // the calls of Add that have not been stopped
	closed     bool

	mu      sync.Mutex
	permits int
	pools   map[*sql.DB]*pool // changed under both locks
}

// NewSet returns an empty Set for a process that has the given number of permits.
func NewSet(permits int) *Set {
	return &Set{permits: permits, pools: map[*sql.DB]*pool{}, users: map[*pool]int{}}
}

// Add makes db follow the permits until the Set is closed, or every Add of it has been
// stopped. It does nothing if db is nil or the Set is closed.
func (s *Set) Add(db *sql.DB) (stop func()) {
	s.membership.Lock()
	defer s.membership.Unlock()
	if db == nil || s.closed {
		return func() {}
	}
	p := s.pools[db]
	if p == nil {
		p = newPool(db)
		s.mu.Lock()
		s.pools[db] = p
		fitted := p.resize(s.permits)
		s.mu.Unlock()
		<-fitted
	}
	s.users[p]++
	return sync.OnceFunc(func() {
		s.membership.Lock()
		defer s.membership.Unlock()
		if s.users[p]--; s.users[p] == 0 && !s.closed {
			s.remove(p)
		}
	})
}

// Close stops every pool.
func (s *Set) Close() {
	s.membership.Lock()
	defer s.membership.Unlock()
	s.closed = true
	for _, p := range s.pools {
		s.remove(p)
	}
}

// remove closes the pool's idle connections while they still count, since afterwards
// nothing keeps their permits from another process.
func (s *Set) remove(p *pool) {
	<-p.retire()
	time.Sleep(p.settlesIn())
	s.mu.Lock()
	delete(s.pools, p.db)
	s.mu.Unlock()
	delete(s.users, p)
	p.restore()
}

// Resize sizes each pool to the permits. Shrinking goes on in the background, as a driver
// may be slow to close a connection.
//
// Growing returns when loads may use the new permits, and takes at most twice hangUp. It
// waits if a connection has just been closed, or the server would count it beside its successor.
func (s *Set) Resize(permits int) {
	s.mu.Lock()
	grows := permits > s.permits
	s.permits = permits
	pools := slices.Collect(maps.Values(s.pools))
	fitted := make([]<-chan struct{}, len(pools))
	for i, p := range pools {
		fitted[i] = p.resize(permits)
	}
	s.mu.Unlock()
	if !grows || len(pools) == 0 {
		return
	}

	patience := time.After(hangUp)
	var wait time.Duration
	for i, p := range pools {
		select {
		case <-fitted[i]:
		case <-patience:
			return // a driver is stuck, and its pool will grow when it returns
		}
		wait = max(wait, p.settlesIn())
	}
	time.Sleep(wait)
}

// Held is the most connections that the server of any one pool may still count.
func (s *Set) Held() (most int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pools {
		most = max(most, p.held())
	}
	return most
}

// Has reports whether db follows the permits.
func (s *Set) Has(db *sql.DB) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pools[db] != nil
}
