package gateway

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee"
)

const (
	defaultTimeout = 10 * time.Second // the library's
	// serverGrace is how long after the timeout a server may take to stop a statement.
	serverGrace = 2 * time.Second
	// fitEvery is well under the 100 ms after which a process that has given up
	// permits normally tells the fleet so.
	fitEvery = 20 * time.Millisecond
	// hangUp is the time that a server gets to notice a closed connection, which
	// counts against its limit until then.
	hangUp = 50 * time.Millisecond
	// idleFor is shorter than the time after which servers and firewalls drop a connection.
	idleFor = time.Minute
)

// A database is an origin with its connections.
//
// A server counts connections, not queries. So the connections of a process, idle
// ones included, follow its permits: fit shrinks the pool when the share shrinks, and
// a load keeps its permit until its statement has ended on the server.
type database struct {
	origin  *levee.Origin
	dialect dialect
	timeout time.Duration // zero for none
	loads   *sql.DB
	scans   *sql.DB // without the timeout, and connected only during a scan
	inFleet bool

	mu       sync.Mutex
	size     int // of loads, as last set
	scanning int // the process's own permits that scans hold
}

// openDatabase reports its errors to src, and returns nil then. It makes no connection.
func openDatabase(cfg *originConfig, dir string, src *source) *database {
	d := &database{inFleet: cfg.FleetMaxLoads > 0, size: -1}
	if cfg.Timeout != levee.Off && cfg.Timeout != levee.Forever {
		d.timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	}
	var err error
	if d.dialect, err = newDialect(cfg.url, dir); err == nil {
		d.loads, err = d.dialect.open(d.timeout)
	}
	if err == nil {
		d.scans, err = d.dialect.open(0)
	}
	if err != nil {
		src.report(cfg.path+".url", "%s", src.redact(err.Error()))
		d.close()
		return nil
	}
	cfg.IsFailure = func(err error) bool { return !errors.Is(err, errUnusable) }
	if d.origin, err = levee.NewOrigin(cfg.OriginConfig); err != nil {
		src.reportLibrary(cfg.path, err)
		d.close()
		return nil
	}
	d.loads.SetConnMaxIdleTime(idleFor)
	d.scans.SetMaxIdleConns(0)
	d.fit(0)
	return d
}

// close hangs up before it hands the permits to the fleet.
func (d *database) close() {
	for _, pool := range []*sql.DB{d.loads, d.scans} {
		if pool != nil {
			_ = pool.Close() // nothing was written, so nothing can be lost
		}
	}
	if d.origin != nil {
		if d.inFleet {
			time.Sleep(hangUp)
		}
		_ = d.origin.Close()
	}
}

// fit sizes the pool to the permits that loads may hold, after scans more have gone to scans.
func (d *database) fit(scans int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.scanning += scans
	size := max(d.origin.Stats().Limit-d.scanning, 0)
	if size == d.size {
		return
	}
	d.loads.SetMaxOpenConns(max(size, 1)) // zero would lift the limit
	if stats := d.loads.Stats(); stats.OpenConnections > size {
		// database/sql closes a busy connection over the limit when it comes back, but
		// weighs the idle ones against the limit as if none were busy.
		d.loads.SetMaxIdleConns(max(size-stats.InUse, 0))
	}
	d.loads.SetMaxIdleConns(size)
	d.size = size
}

// followShare keeps the pool fitted while no load runs, until ctx ends.
func (d *database) followShare(ctx context.Context) {
	for tick := time.Tick(fitEvery); d.inFleet; {
		select {
		case <-tick:
			d.fit(0)
		case <-ctx.Done():
			return
		}
	}
}

// load runs a cache's query, and returns the body of the answer.
func (d *database) load(ctx context.Context, query string, args []any, many bool) ([]byte, error) {
	d.fit(0)
	defer d.fit(0)
	conn, err := d.loads.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	if _, embedded := d.dialect.(sqliteDialect); !embedded && d.timeout > 0 {
		// On cancellation a driver drops the connection, and the server goes on with
		// the statement, outside the budget. So wait for the server's own timeout. The
		// library answers the readers on time all the same.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), d.timeout+serverGrace)
		defer cancel()
	}
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, d.dialect.explain(err)
	}
	defer rows.Close()
	body, err := encodeRows(rows, d.dialect, many)
	return body, d.dialect.explain(err)
}

// scan visits the keys that a filter's query lists.
func (d *database) scan(ctx context.Context, query string, visit func(key string)) error {
	own := 1
	if d.inFleet {
		own = 0 // the scan is a member of the fleet, so the shares have made room
	}
	d.fit(own)
	defer d.fit(-own)
	time.Sleep(hangUp)
	defer time.Sleep(hangUp)

	rows, err := d.scans.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	if columns, err := rows.Columns(); err == nil && len(columns) != 1 {
		return fmt.Errorf("filter.query has %d columns; it must have one, the key", len(columns))
	}
	for rows.Next() {
		var key sql.NullString
		if err := rows.Scan(&key); err != nil {
			return err
		}
		if key.Valid {
			visit(key.String)
		}
	}
	return rows.Err()
}
