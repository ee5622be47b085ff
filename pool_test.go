package levee_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/scratch"
	"github.com/levee/levee/internal/testserver"
)

// A pooledFleet has a budget of all the connections that its account may hold, so one
// connection too many is a failed query.
type pooledFleet struct {
	t               *testing.T
	redisURL, dbURL string
	slowQuery       string
}

type pooledProcess struct {
	*levee.Origin
	db      *sql.DB
	queries atomic.Int64
}

const (
	poolBudget    = testserver.MaxConnections
	poolQueryTime = 20 * time.Millisecond
)

func openPool(t *testing.T, url string) *sql.DB {
	db, err := orders.Table{Source: orders.Source{URL: url}}.Open()
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db.DB
}

func (f *pooledFleet) start(n int) (processes []*pooledProcess) {
	for range n {
		p := &pooledProcess{db: openPool(f.t, f.dbURL)}
		p.Origin = newOrigin(f.t, levee.OriginConfig{
			Name: f.t.Name(), FleetMaxLoads: poolBudget, Strict: true, MaxWait: levee.Off, BreakAt: levee.Off,
			Store:  newStore(f.t, f.redisURL, levee.StoreConfig{Timeout: 5 * time.Second}),
			Logger: slog.New(slog.DiscardHandler),
		})
		p.LimitPool(p.db)
		processes = append(processes, p)
	}
	return processes
}

// keepBusy gives each process more work than the whole budget could do, until stop.
func (f *pooledFleet) keepBusy(processes ...*pooledProcess) (stop func()) {
	var stopped atomic.Bool
	var callers sync.WaitGroup
	for _, p := range processes {
		query := func(ctx context.Context) error {
			if stopped.Load() {
				return nil
			}
			// A server goes on counting a statement that its client has cancelled.
			_, err := p.db.ExecContext(context.WithoutCancel(ctx), f.slowQuery)
			p.queries.Add(1)
			return err
		}
		for range poolBudget + 1 {
			callers.Go(func() {
				for !stopped.Load() {
					if err := p.Do(context.Background(), query); err != nil {
						f.t.Error(err)
						return
					}
				}
			})
		}
	}
	stop = func() {
		stopped.Store(true)
		callers.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

func TestLimitPoolKeepsAFleetWithinTheServersConnections(t *testing.T) {
	for _, server := range []struct {
		name        string
		start       func(testing.TB, ...string) *scratch.Database
		sleep       string
		connections string
	}{
		{"MySQL", testserver.MySQL, "SELECT SLEEP(%g)", "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'app'"},
		{"PostgreSQL", testserver.Postgres, "SELECT pg_sleep(%g)", "SELECT COUNT(*) FROM pg_stat_activity WHERE usename = 'app'"},
	} {
		t.Run(server.name, func(t *testing.T) {
			db, redis := server.start(t), testserver.Redis(t)
			admin := openPool(t, db.AdminURL())
			run := func(name string, test func(*pooledFleet)) {
				eventually(t, "the account has no connection", func() bool {
					var n int
					must(t, admin.QueryRowContext(t.Context(), server.connections).Scan(&n))
					return n == 0
				})
				t.Run(name, func(t *testing.T) {
					test(&pooledFleet{t: t, redisURL: redis.URL(), dbURL: db.URL(), slowQuery: fmt.Sprintf(server.sleep, poolQueryTime.Seconds())})
				})
			}
			run("a busy process borrows from idle ones", (*pooledFleet).testBorrowing)
			run("more processes than permits take turns", (*pooledFleet).testCrowd)
		})
	}
}

func TestLimitPoolFollowsMaxLoadsUntilClose(t *testing.T) {
	db := openPool(t, "mysql://app@127.0.0.1:1/db") // it runs no query, so it never connects
	o := newOrigin(t, levee.OriginConfig{MaxLoads: 3})
	db.SetMaxOpenConns(7)
	stop := o.LimitPool(db)
	equal(t, "the limit", db.Stats().MaxOpenConnections, 3)
	must(t, o.Close())
	equal(t, "the limit after Close", db.Stats().MaxOpenConnections, 7)
	stop()
}

func (f *pooledFleet) testBorrowing() {
	processes := f.start(poolBudget)
	for _, busy := range processes[:2] {
		stop := f.keepBusy(processes...)
		eventually(f.t, "each process has one connection", func() bool {
			for _, p := range processes {
				if p.db.Stats().OpenConnections != 1 || p.Stats().Limit != 1 {
					return false
				}
			}
			return true
		})
		stop()

		// While some are idle, the ledger keeps one permit back for them.
		stop = f.keepBusy(busy)
		eventually(f.t, "the busy process has the others' connections", func() bool { return busy.db.Stats().InUse >= poolBudget-1 })
		stop()
	}

	// The permits of a process that closes go to a busy one at once.
	f.keepBusy(processes[0])
	for _, p := range processes[1:] {
		must(f.t, p.Close())
	}
	before := processes[0].queries.Load()
	eventually(f.t, "the last process uses every connection", func() bool {
		return processes[0].db.Stats().InUse == poolBudget && processes[0].queries.Load() > before+2*poolBudget
	})
}

func (f *pooledFleet) testCrowd() {
	processes := f.start(3 * poolBudget)
	f.keepBusy(processes...)
	// awaitEach returns once each process has run n more queries, with how many all have.
	awaitEach := func(n int64) (total int64) {
		before := make([]int64, len(processes))
		for i, p := range processes {
			before[i] = p.queries.Load()
		}
		for i, p := range processes {
			eventually(f.t, "each process has had its turns", func() bool { return p.queries.Load() >= before[i]+n })
		}
		for i, p := range processes {
			total += p.queries.Load() - before[i]
		}
		return total
	}
	awaitEach(1) // a new ledger grants nothing at first
	began := time.Now()
	queries := awaitEach(10)
	f.t.Logf("the server slept in queries for %.0f%% of the budget",
		100*float64(queries)*poolQueryTime.Seconds()/(poolBudget*time.Since(began).Seconds()))
}
