package levee_test

// The simulations in internal/fleet check the protocol exactly. These tests check that real
// Origins carry it out, on real servers.

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func strict(c *levee.OriginConfig) { c.Strict = true }

func patientQueue(c *levee.OriginConfig) { c.MaxWait, c.Timeout = levee.Off, levee.Off }

func nothing(context.Context) error { return nil }

// occupy starts n calls of Do that run until they are cancelled or release is called.
// release returns how many were refused or cancelled.
func occupy(t *testing.T, m member, n int) (release func() (failed int64)) {
	done := make(chan struct{})
	var calls sync.WaitGroup
	var failures atomic.Int64
	for range n {
		calls.Go(func() {
			err := m.Do(bg, func(ctx context.Context) error {
				select {
				case <-done:
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
			if errors.Is(err, levee.ErrOverloaded) || errors.Is(err, context.Canceled) {
				failures.Add(1)
			} else if err != nil && !errors.Is(err, levee.ErrClosed) {
				t.Error(err)
			}
		})
	}
	release = sync.OnceValue(func() int64 {
		close(done)
		calls.Wait()
		return failures.Load()
	})
	t.Cleanup(func() { release() })
	return release
}

func comesToRun(t *testing.T, m member, n int) {
	t.Helper()
	eventually(t, fmt.Sprint("it runs ", n), func() bool { return m.Stats().Running == n })
}

// eachIsServed waits until each of the members has started more loads.
func eachIsServed(t *testing.T, members ...member) {
	t.Helper()
	for i, before := range loadsOfEach(members) {
		eventually(t, "each process has run more loads", func() bool { return members[i].Stats().Loads > before+3 })
	}
}

func loadsOfEach(members []member) (loads []uint64) {
	for _, m := range members {
		loads = append(loads, m.Stats().Loads)
	}
	return loads
}

func TestFleetLargerThanItsBudgetTakesTurns(t *testing.T) {
	const limit = 3
	d, r, log := fullDatabase(), testserver.Redis(t), new(logbook)
	d.takes(20*time.Millisecond, nil)
	members := []member{join(t, r.URL(), limit, patientQueue, func(c *levee.OriginConfig) { c.Logger = log.logger() })}
	for range 9 {
		members = append(members, join(t, r.URL(), limit, patientQueue))
	}
	eventually(t, "all have seats", func() bool {
		roster := fmt.Sprint(r.Client().HVals(bg, rosterKey).Val())
		return strings.Count(roster, `"seatShort":0`) >= len(members) && !strings.Contains(roster, `"parts":[0,0]`)
	})
	var stops []func()
	for _, m := range members {
		stops = append(stops, press(t, m, d))
	}
	eachIsServed(t, members...)
	equal(t, "peak", d.peakLoads(), limit)
	equal(t, "log lines", log.count("larger than its budget"), 1)

	// A stall of the machine can make a load outlast its shift, so without Redis it is the
	// permits that are counted, in readings that were too quick to span two shifts.
	r.Kill()
	most, before := 0, loadsOfEach(members)
	eventually(t, "each process has had two shifts", func() bool {
		began, permits, served := time.Now(), 0, true
		for i, m := range members {
			stats := m.Stats()
			permits, served = permits+stats.Limit, served && stats.Loads > before[i]+20
		}
		if time.Since(began) < 20*time.Millisecond {
			most = max(most, permits)
		}
		return served
	})
	equal(t, "the most permits without Redis", most, limit)
	r.Restart()
	for _, stop := range stops {
		stop()
	}
}

func TestBusyProcessBorrowsUntilRedisDies(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	busy, a, b := join(t, r.URL(), 9, patientQueue), join(t, r.URL(), 9, patientQueue), join(t, r.URL(), 9, patientQueue)
	sharesBecome(t, "[3 3 3]", busy, a, b)
	release := occupy(t, busy, 8)
	comesToRun(t, busy, 8)

	r.Kill()
	occupy(t, a, 5)
	occupy(t, b, 5)
	comesToRun(t, a, 3)
	comesToRun(t, b, 3)
	equal(t, "the borrower's loads", busy.Stats().Running, 3)
	equal(t, "calls that were cancelled", release(), 5)
	equal(t, "failures", busy.Stats().Failures, 0)
}

func TestBudgetIsLentOnACluster(t *testing.T) {
	url := "redis+cluster://" + strings.Join(testserver.Cluster(t).Addrs(), ",")
	d := fullDatabase()
	d.takes(5*time.Millisecond, nil)
	busy, idle := join(t, url, 8), join(t, url, 8)
	sharesBecome(t, "[4 4]", busy, idle)
	press(t, busy, d)
	sharesBecome(t, "[1 7]", busy, idle)
	must(t, idle.Override(bg, 2, time.Minute))
	sharesBecome(t, "[1 1]", busy, idle)
}

func TestClosedOriginKeepsThePermitsOfItsRunningLoads(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	closed := join(t, r.URL(), 4, patientQueue)
	sharesBecome(t, "[4]", closed)
	release := occupy(t, closed, 3)
	comesToRun(t, closed, 3)
	other := join(t, r.URL(), 4, patientQueue)
	occupy(t, other, 4)
	must(t, closed.Close())
	comesToRun(t, other, 1)

	// A process that is killed now is forgotten when the closed one would be, if it were silent.
	processesBecome := func(n int) {
		eventually(t, fmt.Sprint("the fleet has ", n), func() bool { return other.Stats().Processes == n })
	}
	processesBecome(1)
	kill := startChild(t, r.URL())
	processesBecome(2)
	kill()
	processesBecome(1)
	equal(t, "peak of the other", other.Stats().PeakRunning, 1)
	equal(t, "calls that were cancelled", release(), 0)
	comesToRun(t, other, 4)
}

func TestStrictProcessRunsNothingWithoutAPermit(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	r.Kill()
	m := join(t, r.URL(), 6, strict)
	wantErr(t, m.Do(bg, nothing), levee.ErrOverloaded)
	equal(t, "loads", m.Stats().Loads, 0)
	r.Restart()
	sharesBecome(t, "[6]", m)
	must(t, m.Do(bg, nothing))
}

func TestOverrideSteersTheWholeFleet(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	a, b := join(t, r.URL(), 6), join(t, r.URL(), 6)
	sharesBecome(t, "[3 3]", a, b)

	must(t, a.Override(bg, 2, time.Hour))
	equal(t, "limit", a.Stats().FleetLimit, 2)
	sharesBecome(t, "[1 1]", a, b)
	eventually(t, "both carry it", func() bool { return b.Stats().FleetLimit == 2 })
	must(t, a.Close())
	r.Restart()
	c := join(t, r.URL(), 6)
	eventually(t, "a newcomer has learned of it", func() bool { return c.Stats().FleetLimit == 2 })

	must(t, c.Override(bg, 20, time.Hour))
	sharesBecome(t, "[10 10]", b, c)
	must(t, b.Override(bg, 0, 0))
	sharesBecome(t, "[3 3]", b, c)

	must(t, b.Override(bg, 4, 300*time.Millisecond))
	eventually(t, "it has ended", func() bool { return b.Stats().FleetLimit == 6 })
	sharesBecome(t, "[3 3]", b, c)
}

func TestScanGoesByTheBudgetInForce(t *testing.T) {
	for _, c := range []struct{ configured, override, leftForLoads int }{{6, 1, 1}, {1, 3, 2}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			d, m := newDatabase("k", "v"), join(t, testserver.Redis(t).URL(), c.configured)
			must(t, m.Override(bg, c.override, time.Hour))
			held := d.holdScans()
			newCache(t, d, m.store, filtered(d), under(m.Origin))
			scan := <-held
			defer scan.finish()
			occupy(t, m, 5)
			comesToRun(t, m, c.leftForLoads)
			equal(t, "permits for loads", m.Stats().Limit, c.leftForLoads)
		})
	}
}

func TestOverrideSaysWhyItCannot(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t)
	m := join(t, r.URL(), 6)
	wantText(t, m.Override(bg, -1, time.Minute), "-1 loads")
	wantText(t, m.Override(bg, 3, 0), "lasts 0s")
	wantText(t, m.Override(bg, 3, 25*time.Hour), "24h")
	wantText(t, newOrigin(t, levee.OriginConfig{}).Override(bg, 3, time.Minute), "FleetMaxLoads")
	ended, cancel := context.WithCancel(bg)
	cancel()
	wantErr(t, m.Override(ended, 3, time.Minute), context.Canceled)
	sharesBecome(t, "[6]", m)
	r.Kill()
	wantText(t, m.Override(bg, 3, time.Minute), "overriding the budget")
	must(t, m.Close())
	wantErr(t, m.Override(bg, 3, time.Minute), levee.ErrClosed)
}

func TestLedgerThatRedisRefusesIsLogged(t *testing.T) {
	t.Parallel()
	r, log := testserver.Redis(t), new(logbook)
	must(t, r.Client().Set(bg, rosterKey, "not a hash", 0).Err())
	m := join(t, r.URL(), 6, func(c *levee.OriginConfig) { c.Logger = log.logger() })
	must(t, m.Do(bg, nothing))
	equal(t, "warnings", log.count("WRONGTYPE"), 1)
	must(t, r.Client().Del(bg, rosterKey).Err())
	sharesBecome(t, "[6]", m)
}

func TestBudgetWorksOnAFullRedis(t *testing.T) {
	t.Parallel()
	r := testserver.Redis(t, "--maxmemory", "1", "--maxmemory-policy", "noeviction")
	a, b := join(t, r.URL(), 6), join(t, r.URL(), 6)
	sharesBecome(t, "[3 3]", a, b)
	must(t, a.Override(bg, 2, time.Minute))
	sharesBecome(t, "[1 1]", a, b)
}
