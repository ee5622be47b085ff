// Package measure holds the measurements, one kind to a file.
package measure

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
	"github.com/levee/levee/internal/scratch"
)

// Config sizes a run.
type Config struct {
	// Contenders names those to run. Empty means all.
	Contenders []string
	Rounds     int
	// Length is how long each contender is timed in a round.
	Length time.Duration

	Keys          int           // read in the measurements of hits
	Callers       int           // of one cold key
	Load          time.Duration // of a slow load
	ColdKeys      int           // read at once, to find the peak of loads
	AbsentKeys    int           // read once each
	OutageWait    time.Duration // the deadline of a read while Redis is dead
	RoundTrip     time.Duration // to Redis, while a lone miss is timed
	Invalidations int           // in a round
	Entries       []int         // the sizes at which memory is measured, rising
	Stores        []int         // the sizes of the fleet
	Idle          time.Duration // for which an idle fleet is watched
	Writes        int           // sent to each fleet
	LoneWrites    int           // timed for each contender
	WriteStores   []int         // the sizes of the fleet under a load of writes, rising
	WriteRate     int           // of that load, a second
	Writing       time.Duration // for which that load lasts
	LargeWrite    int           // keys in one Invalidate
	LargeStores   []int         // the sizes of the fleet that hears it
	Caches        int           // of an idle Store
	LedgerStores  []int         // the sizes of the fleet at which the ledger's cost is measured
	Busy          time.Duration // for which a fleet has more demand than budget
	Checkouts     int           // read beside a flood

	// AtFullTier is called while levee holds the most Entries.
	AtFullTier func() error
}

// Defaults are the sizes at which the targets are set.
func Defaults() Config {
	return Config{
		Rounds: 7, Length: 200 * time.Millisecond,
		Keys: 10_000, Callers: 3000, Load: 200 * time.Millisecond,
		ColdKeys: 2000, AbsentKeys: 20_000, OutageWait: 4 * time.Second,
		RoundTrip: 20 * time.Millisecond, Invalidations: 1000, Entries: []int{100_000, 1_000_000},
		Stores: []int{4, 40, 200}, Idle: 3 * time.Second, Writes: 500,
		LoneWrites: 300, WriteStores: []int{8, 200}, WriteRate: 2000, Writing: 4 * time.Second,
		LargeWrite: 20_000, LargeStores: []int{2, 200}, Caches: 2000,
		LedgerStores: []int{30, 300, 1000}, Busy: 6 * time.Second, Checkouts: 90,
	}
}

// MaxLength leaves a client time to be warmed and timed within contender.LocalTTL.
const MaxLength = 30 * time.Second

const (
	goroutines = 64 // in the measurements of throughput
	instances  = 4  // that stand for a fleet
)

// A Measurement prints its tables and adds its targets to the lab's.
type Measurement struct {
	Name string
	run  func(*Lab, context.Context) error
}

// All are the measurements, in the order in which they run.
var All = []Measurement{
	{"local-serial", (*Lab).localSerial},
	{"local-parallel", (*Lab).localParallel},
	{"redis-64", plain((*Lab).redisParallel)},
	{"redis-64-deadline", withDeadline((*Lab).redisParallel)},
	{"redis-64-cluster", onCluster((*Lab).redisParallel)},
	{"redis-1", plain((*Lab).redisSerial)},
	{"redis-1-deadline", withDeadline((*Lab).redisSerial)},
	{"redis-1-cluster", onCluster((*Lab).redisSerial)},
	{"allocations", plain((*Lab).ownAllocations)},
	{"cold", plain((*Lab).coldMisses)},
	{"cold-deadline", withDeadline((*Lab).coldMisses)},
	{"cold-cluster", onCluster((*Lab).coldMisses)},
	{"lone-miss", (*Lab).loneMiss},
	{"batch", plain((*Lab).batch)},
	{"stampede", (*Lab).stampede},
	{"invalidation", (*Lab).invalidation},
	{"memory", (*Lab).memory},
	{"behaviour", (*Lab).behaviour},
	{"fleet", (*Lab).fleet},
	{"lone-write", (*Lab).loneWrite},
	{"write-load", (*Lab).writeLoad},
	{"large-write", (*Lab).largeWrite},
	{"idle-caches", (*Lab).idleCaches},
	{"ledger", (*Lab).ledger},
	{"budget", (*Lab).budget},
	{"callers", (*Lab).callers},
}

// A Lab runs measurements against one Redis, which it empties before each.
type Lab struct {
	Config
	// Targets has a row for each figure, with a target or none, whose contenders ran.
	Targets report.Table

	redis *scratch.Redis
	out   io.Writer
}

// NewLab returns a lab that prints to out.
func NewLab(cfg Config, redis *scratch.Redis, out io.Writer) *Lab {
	return &Lab{Config: cfg, redis: redis, out: out, Targets: report.Table{
		Title: "Targets",
		Note:  "A ratio is taken in each round. The verdict is on the median, and the range is in brackets.",
		Head:  []string{"Work", "Figure for levee", "Target", "Measured", "Verdict"},
	}}
}

// Run runs one measurement.
func (l *Lab) Run(ctx context.Context, m Measurement) error {
	err := l.redis.Client().FlushAll(ctx).Err()
	if err == nil {
		err = m.run(l, ctx)
	}
	if err != nil {
		l.Targets.Add(m.Name, "", "", "", "**failed**")
	}
	return blame(m.Name, err)
}

func blame(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

func (l *Lab) judge(work, figure string, target report.Bound, s report.Series) {
	if len(s) > 0 {
		l.Targets.Add(work, figure, target.String(), s.String(), target.Verdict(s))
	}
}

func (l *Lab) picked(c contender.Contender) bool {
	return len(l.Contenders) == 0 || slices.Contains(l.Contenders, c.Name)
}

func (l *Lab) pick(from ...contender.Contender) []contender.Contender {
	return slices.DeleteFunc(slices.Clone(from), func(c contender.Contender) bool { return !l.picked(c) })
}

// ids is shared by all labs, since watches tell keys apart by id alone.
var ids atomic.Int64

// newKey was never used before, so no contender meets another's data.
func (l *Lab) newKey() work.Key { return work.NewKey(work.FirstID + ids.Add(1)) }

// newKeys have consecutive ids.
func (l *Lab) newKeys(n int) []work.Key {
	keys, first := make([]work.Key, n), work.FirstID+ids.Add(int64(n))-int64(n)+1
	for i := range keys {
		keys[i] = work.NewKey(first + int64(i))
	}
	return keys
}

// setup has the local tier on.
func (l *Lab) setup(db *work.Database) contender.Setup {
	return contender.Setup{Addr: l.redis.Addr(), DB: db, LocalSize: contender.LocalSize}
}

// A group is several clients of one contender, each standing for a process.
type group []*contender.Client

func openGroup(ctx context.Context, c contender.Contender, n int, s contender.Setup) (group, error) {
	g := make(group, n)
	// All at once: one by one, each would wait behind the fleet's answer to the last.
	err := together(n, func(i int, _ time.Time) error {
		client, err := c.Open(ctx, s)
		if err == nil {
			g[i] = client
		}
		return err
	})
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (g group) close() {
	for _, client := range g {
		if client != nil {
			client.Close()
		}
	}
}

func (g group) get(ctx context.Context, caller int, key work.Key) (work.Product, error) {
	return g[caller%len(g)].Get(ctx, key.Text)
}

// openSettledFleet opens n of levee's clients, and waits for their seats.
func openSettledFleet(ctx context.Context, n int, s contender.Setup) (group, error) {
	g, err := openGroup(ctx, contender.Levee, n, s)
	if err != nil {
		return nil, err
	}
	if err := g.awaitSeats(ctx); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

// awaitSeats waits until levee's origins have divided their budget evenly.
func (g group) awaitSeats(ctx context.Context) error {
	return await(ctx, "the fleet to divide its budget", 20*time.Millisecond, func() bool {
		return !slices.ContainsFunc(g, func(c *contender.Client) bool {
			if c.Origin == nil {
				return false
			}
			s := c.Origin.Stats()
			return s.Processes != len(g) || s.Limit < s.FleetLimit/len(g)
		})
	})
}

// awaitFills waits until Redis has acknowledged the fills of levee's clients. A
// caller can have its value before then, so the end of a read does not show it.
func (g group) awaitFills(ctx context.Context) error {
	return await(ctx, "levee's fills", 200*time.Microsecond, func() bool { return !slices.ContainsFunc(g, hasFlights) })
}

func hasFlights(c *contender.Client) bool { return c.Cache != nil && c.Cache.Stats().Flights > 0 }

func await(ctx context.Context, what string, every time.Duration, done func() bool) error {
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(every) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("gave up waiting for %s", what), ctx.Err())
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func percent(share float64) string { return report.Number(100*share) + "%" }

func expect[N int64 | uint64](what string, got, want N) error {
	if got != want {
		return fmt.Errorf("%d %s, where there must be %d", got, what, want)
	}
	return nil
}
