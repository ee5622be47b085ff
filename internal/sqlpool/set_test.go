package sqlpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A server counts its connections. The tests run on synctest's clock, so times are exact.
type server struct {
	driver.Connector
	opened, closed atomic.Int64
	stuck          chan struct{} // if it is not nil, closing waits for it
}

type connection struct {
	driver.Conn
	server *server
}

func (s *server) Connect(context.Context) (driver.Conn, error) {
	s.opened.Add(1)
	return connection{server: s}, nil
}

func (c connection) Close() error {
	if c.server.stuck != nil {
		<-c.server.stuck
	}
	c.server.closed.Add(1)
	return nil
}

func (s *server) pool(t *testing.T) *sql.DB {
	db := sql.OpenDB(s)
	t.Cleanup(func() { db.Close() })
	return db
}

// take holds n connections until release.
func take(t *testing.T, db *sql.DB, n int) (release func()) {
	t.Helper()
	var conns []*sql.Conn
	for range n {
		conn, err := db.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		conns = append(conns, conn)
	}
	return func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func timeOf(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

// heldFalls checks that Held stays at from for exactly hangUp.
func heldFalls(t *testing.T, s *Set, from, to int) {
	t.Helper()
	synctest.Wait()
	equal(t, "held at first", s.Held(), from)
	time.Sleep(hangUp - 1)
	equal(t, "held just before the server has had its time", s.Held(), from)
	time.Sleep(time.Nanosecond)
	equal(t, "held afterwards", s.Held(), to)
}

// withPool runs a test on a Set of four permits, with one pool whose former limit was 9.
func withPool(t *testing.T, test func(t *testing.T, s *Set, db *sql.DB, at *server, stop func())) {
	synctest.Test(t, func(t *testing.T) {
		s, at := NewSet(4), new(server)
		db := at.pool(t)
		db.SetMaxOpenConns(9)
		test(t, s, db, at, s.Add(db))
	})
}

func TestIdleConnectionsCloseAtOnceAndBusyOnesWhenTheyComeBack(t *testing.T) {
	withPool(t, func(t *testing.T, s *Set, db *sql.DB, at *server, _ func()) {
		release := take(t, db, 2)
		take(t, db, 2)()
		s.Resize(1)
		heldFalls(t, s, 4, 2)
		release()
		heldFalls(t, s, 2, 1)
		s.Resize(0)
		heldFalls(t, s, 1, 0)
		equal(t, "closed", at.closed.Load(), 4)
	})
}

func TestALimitThatBlinksAboveTheConnectionsCostsNothing(t *testing.T) {
	withPool(t, func(t *testing.T, s *Set, db *sql.DB, at *server, _ func()) {
		for _, permits := range []int{4, 4, 3, 8, 3, 3, 4} {
			equal(t, "the wait", timeOf(func() { s.Resize(permits) }), 0)
			synctest.Wait()
			take(t, db, 3)()
			equal(t, "held", s.Held(), 3)
		}
		equal(t, "opened", at.opened.Load(), 3)
	})
}

func TestGrowingWaitsForAConnectionThatWasJustClosed(t *testing.T) {
	withPool(t, func(t *testing.T, s *Set, db *sql.DB, _ *server, _ func()) {
		take(t, db, 1)()
		s.Resize(0)
		time.Sleep(hangUp / 4)
		equal(t, "the wait", timeOf(func() { s.Resize(2) }), hangUp*3/4)
		equal(t, "the limit", db.Stats().MaxOpenConnections, 2)
	})
}

func TestWithNoPermitsOtherQueriesGetOneConnectionThatCounts(t *testing.T) {
	withPool(t, func(t *testing.T, s *Set, db *sql.DB, _ *server, _ func()) {
		s.Resize(0)
		synctest.Wait()
		equal(t, "held with nothing closed", s.Held(), 0)
		equal(t, "the limit", db.Stats().MaxOpenConnections, 1)
		take(t, db, 1)()
		take(t, db, 1)()
		heldFalls(t, s, 1, 0)
	})
}

func TestAStuckDriverKeepsItsPermitsButNotTheMember(t *testing.T) {
	withPool(t, func(t *testing.T, s *Set, db *sql.DB, at *server, _ func()) {
		at.stuck = make(chan struct{})
		take(t, db, 4)()
		equal(t, "shrinking", timeOf(func() { s.Resize(0) }), 0)
		time.Sleep(time.Minute)
		equal(t, "growing", timeOf(func() { s.Resize(3) }), hangUp)
		equal(t, "held", s.Held(), 4)
		close(at.stuck)
		heldFalls(t, s, 4, 0)
		equal(t, "the limit", db.Stats().MaxOpenConnections, 3)
	})
}

func TestAPoolIsLimitedUntilItsLastStop(t *testing.T) {
	withPool(t, func(t *testing.T, s *Set, db *sql.DB, at *server, stop func()) {
		again := s.Add(db)
		take(t, db, 3)()
		stop()
		stop()
		equal(t, "held", s.Held(), 3)
		equal(t, "the last stop", timeOf(again), hangUp)
		equal(t, "closed", at.closed.Load(), 3)
		s.Resize(5)
		equal(t, "the limit", db.Stats().MaxOpenConnections, 9)
		take(t, db, 3)()
		equal(t, "idle", db.Stats().Idle, defaultMaxIdle)
		equal(t, "held once it has stopped", s.Held(), 0)
	})
}

func TestSeveralPoolsNilAndClosing(t *testing.T) {
	withPool(t, func(t *testing.T, s *Set, db *sql.DB, _ *server, stop func()) {
		replica := new(server).pool(t)
		s.Add(replica)
		s.Add(nil)()
		take(t, db, 2)()
		take(t, replica, 3)()
		equal(t, "held", s.Held(), 3)
		replica.Close()
		heldFalls(t, s, 3, 2)
		s.Resize(5)

		equal(t, "closing", timeOf(s.Close), hangUp)
		stop()
		s.Add(db)
		equal(t, "the limit", db.Stats().MaxOpenConnections, 9)
		equal(t, "held once it is closed", s.Held(), 0)
	})
}
