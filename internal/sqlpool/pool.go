package sqlpool

import (
	"database/sql"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
)

// defaultMaxIdle is the default of database/sql, which has no way to read the setting.
const defaultMaxIdle = 2

// A pool keeps one sql.DB at a size.
type pool struct {
	db            *sql.DB
	formerMaxOpen int

	// mu is never held while a driver is called.
	mu      sync.Mutex
	size    int
	retired bool          // its size stays zero
	fitted  chan struct{} // nil unless fit is running, which closes it
	tally   tally
}

func newPool(db *sql.DB) *pool {
	stats := db.Stats()
	return &pool{db: db, formerMaxOpen: stats.MaxOpenConnections, tally: tally{last: stats}}
}

// resize returns at once. The channel is closed when the sql.DB has the latest size.
func (p *pool) resize(size int) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.size = size; p.retired {
		p.size = 0
	}
	if p.fitted == nil {
		p.fitted = make(chan struct{})
		go p.fit()
	}
	return p.fitted
}

// retire is a resize to zero that no later one undoes.
func (p *pool) retire() <-chan struct{} {
	p.mu.Lock()
	p.retired = true
	p.mu.Unlock()
	return p.resize(0)
}

// restore gives the sql.DB back to its owner, once no Set can resize it any more.
func (p *pool) restore() {
	<-p.resize(0) // one may still be under way
	p.db.SetMaxOpenConns(p.formerMaxOpen)
	p.db.SetMaxIdleConns(defaultMaxIdle)
}

// fit applies the size until it stays the same. It looks at the connections before and
// after, so that the tally has those that it closes and knows when it did.
func (p *pool) fit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for applied := -1; applied != p.size; {
		applied = p.size
		p.look()
		p.mu.Unlock()
		setSize(p.db, applied)
		p.mu.Lock()
	}
	p.look()
	close(p.fitted)
	p.fitted = nil
}

// setSize closes the idle connections beyond size. Busy ones are closed as they come back.
func setSize(db *sql.DB, size int) {
	// Zero would lift the limit. With no permits, the pool opens one connection at a time
	// for whoever asks, and keeps none.
	db.SetMaxOpenConns(max(size, 1))
	if stats := db.Stats(); stats.OpenConnections > size {
		// database/sql weighs the idle connections against the limit as if none were busy.
		db.SetMaxIdleConns(max(size-stats.InUse, 0))
	}
	db.SetMaxIdleConns(size)
}

// look brings the tally up to date. The caller holds mu.
func (p *pool) look() clock.Instant {
	stats := p.db.Stats()
	now := clock.Now() // read last, so that it is never before a closing that stats shows
	p.tally.note(stats, now)
	return now
}

func (p *pool) held() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.look()
	return p.tally.held()
}

// settlesIn is how much longer the server may count a connection that has been closed.
func (p *pool) settlesIn() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tally.settlesIn(p.look())
}
