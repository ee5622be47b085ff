package gateway

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/levee/levee"
)

const (
	defaultTimeout = 10 * time.Second // the library's
	// serverGrace is how long after the timeout a server may take to stop a statement.
	serverGrace = 2 * time.Second
	// hangUp is the time that a server gets to notice a connection that is closed for a scan,
	// which counts against its limit until then. Scans are rare, so it can be generous.
	hangUp = 50 * time.Millisecond
	// idleFor is shorter than the time after which servers and firewalls drop a connection.
	idleFor = time.Minute
)

// A database is an origin with its connections.
//
// A server counts connections, not queries. So the connections of a process, idle
// ones included, follow its permits: the origin limits the pool, and a load keeps its
// permit until its statement has ended on the server.
type database struct {
	origin  *levee.Origin
	dialect dialect
	timeout time.Duration // zero for none
	loads   *sql.DB
	scans   *sql.DB // without the timeout, and connected only during a scan
	inFleet bool
	strict  bool

	patience time.Duration // of the checks at start, for a permit
	noPermit error         // why one check got none, so that the others do not wait as long again
}

// openDatabase reports its errors to src, and returns nil then. It makes no connection.
func openDatabase(cfg *originConfig, dir string, src *source) *database {
	d := &database{inFleet: cfg.FleetMaxLoads > 0, strict: cfg.Strict, patience: cmp.Or(cfg.patience, permitPatience)}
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
	d.origin.LimitPool(d.loads)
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
		_ = d.origin.Close()
	}
}

// query runs one statement of a load, and has read take its rows. running ends when the
// gateway closes.
func (d *database) query(ctx, running context.Context, query string, args []any, read func(*sql.Rows) error) error {
	conn, err := d.loads.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()

	ctx, cancel := d.statementContext(ctx, running)
	defer cancel()
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return d.dialect.explain(err)
	}
	defer rows.Close()
	return d.dialect.explain(cmp.Or(read(rows), rows.Err()))
}

// statementContext returns the context under which a load's statement runs.
//
// On cancellation a driver drops the connection, and the server goes on with the statement,
// outside the budget. So a load waits for the server's own timeout, or with none for as long
// as the gateway runs. The library answers the readers on time all the same. SQLite really
// stops a statement, and has no timeout of its own.
func (d *database) statementContext(load, running context.Context) (context.Context, context.CancelFunc) {
	switch _, embedded := d.dialect.(sqliteDialect); {
	case embedded:
		return load, func() {}
	case d.timeout == 0:
		return running, func() {}
	default:
		return context.WithTimeout(context.WithoutCancel(load), d.timeout+serverGrace)
	}
}

// makeRoom frees a connection for a scan that has one of the process's own permits. The pool
// opens a connection only when none is idle, so the other permits cannot fill it up again.
func (d *database) makeRoom() {
	if limit := d.origin.Stats().Limit; d.loads.Stats().OpenConnections >= limit {
		d.loads.SetMaxIdleConns(0)
		d.loads.SetMaxIdleConns(limit)
		time.Sleep(hangUp)
	}
}

// scan runs a filter's query, and has read take its rows.
func (d *database) scan(ctx context.Context, query string, read func(*sql.Rows) error) error {
	if !d.inFleet { // in a fleet the scan is a member, for which the pools have made room
		d.makeRoom()
	}
	defer time.Sleep(hangUp)

	rows, err := d.scans.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	return cmp.Or(read(rows), rows.Err())
}
