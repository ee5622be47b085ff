package drill_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/levee/levee/internal/drill"
	"github.com/levee/levee/internal/drill/orders"
	"github.com/levee/levee/internal/testserver"
)

const workerArg = "work"

// TestMain lets the test binary be its own worker.
func TestMain(m *testing.M) {
	logging.Disable()
	if slices.Equal(os.Args[1:], []string{workerArg}) {
		if err := drill.Work(context.Background(), os.Stdin, os.Stdout); err != nil {
			log.Fatal(err)
		}
		return
	}
	// Workers are killed, so a race in one would otherwise go unheard.
	if err := os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0"); err != nil {
		log.Fatal(err)
	}
	testserver.Main(m)
}

// small is light enough for the race detector on two cores.
func small(scenario string, strategies ...string) drill.Options {
	return drill.Options{
		Scenarios:  []string{scenario},
		Strategies: strategies,
		Shape:      drill.Shape{Rows: 200, Procs: 4, Callers: 202, Absent: 600, Rate: 100, Budget: testserver.MaxConnections},
		Worker:     []string{os.Args[0], workerArg},
	}
}

// onRealServers asks for servers that the drill starts itself.
func onRealServers(t *testing.T, opts drill.Options) drill.Options {
	t.Helper()
	if testing.Short() {
		t.Skip("needs real servers")
	}
	opts.Real = true
	return opts
}

// rows is an Observer that keeps the rows by strategy.
type rows map[string]drill.Row

func (rows) Note(string)     {}
func (rows) Progress(string) {}

func (r rows) Finished(result drill.Result) {
	for _, row := range result.Rows {
		r[row.Strategy] = row
	}
}

func run(t *testing.T, opts drill.Options) rows {
	t.Helper()
	got := rows{}
	if err := drill.Run(t.Context(), opts, got); err != nil {
		t.Fatal(err)
	}
	return got
}

func (r rows) expect(t *testing.T, strategy, what string, holds func(drill.Row) bool) {
	t.Helper()
	if row, ok := r[strategy]; !ok || !holds(row) {
		t.Errorf("%s: want %s, got %+v", strategy, what, row)
	}
}

func (r rows) expectProtected(t *testing.T, requests int) {
	t.Helper()
	r.expect(t, "levee", fmt.Sprint(requests, " answers, and loads within the budget"), func(row drill.Row) bool {
		return row.Requests == requests && row.Errors == 0 && row.OriginLoads > 0 && row.PeakLoads <= testserver.MaxConnections
	})
}

func TestStampede(t *testing.T) {
	opts := onRealServers(t, small("stampede", "none", "local-lock", "lease", "stale", "zookeeper", "levee"))
	opts.Rows = 200_000 // so that the callers arrive within one load
	got := run(t, opts)
	got.expect(t, "none", "the server's refusal", func(row drill.Row) bool {
		return row.PeakLoads > opts.Budget && strings.Contains(row.TopError, "connections")
	})
	got.expect(t, "local-lock", "at most one load a process", func(row drill.Row) bool {
		return row.Errors == 0 && row.OriginLoads >= 1 && row.OriginLoads <= opts.Procs
	})
	for _, strategy := range []string{"lease", "stale", "zookeeper", "levee"} {
		got.expect(t, strategy, "every caller answered by one load", func(row drill.Row) bool {
			return row.Requests == opts.Callers && row.Errors == 0 && row.OriginLoads == 1
		})
	}
	got.expect(t, "stale", "stale reads", func(row drill.Row) bool { return row.StaleReads > 0 })
	got.expect(t, "lease", "waiting, and no stale reads", func(row drill.Row) bool { return row.StaleReads == 0 && *row.Waited > 0 })
}

func TestStampedeOnAKeyThatIsKeptFresh(t *testing.T) {
	// The table is small, so that a reload ends long before the callers come.
	opts := small("stampede", "refresh-ahead", "pinned")
	opts.RedisURL = testserver.Redis(t).URL()
	got := run(t, opts)
	for _, strategy := range []string{"refresh-ahead", "pinned"} {
		got.expect(t, strategy, "a reload that no caller waits for", func(row drill.Row) bool {
			return row.Requests == 202 && row.Errors == 0 && row.StaleReads == 0 && row.OriginLoads > 0 && *row.Waited == 0
		})
	}
}

func TestAvalanche(t *testing.T) {
	t.Parallel()
	got := run(t, onRealServers(t, small("avalanche", "jitter", "budget", "levee")))
	got.expectProtected(t, 300)
	for _, strategy := range []string{"jitter", "budget"} {
		got.expect(t, strategy, "reloads", func(row drill.Row) bool { return row.Requests == 300 && row.OriginLoads > 0 })
	}
}

func TestOutageOfAKilledRedis(t *testing.T) {
	t.Parallel()
	got := run(t, onRealServers(t, small("outage")))
	got.expectProtected(t, 900)
	got.expect(t, "none", "a load for each read in the outage", func(row drill.Row) bool { return row.OriginLoads > 400 })
}

func TestOutageOfASlowRedis(t *testing.T) {
	t.Parallel()
	opts := onRealServers(t, small("outage"))
	// No call outlasts this delay, so the counts show that it was inflicted, and that it ended.
	opts.Slow = new(500 * time.Millisecond)
	got := run(t, opts)
	got.expectProtected(t, 900)
	got.expect(t, "none", "a load for each read in the outage, and hits around it", func(row drill.Row) bool {
		return row.Fault == "slow" && row.OriginLoads > 400 && row.OriginLoads < 800
	})
}

// How many reads are shed is what the drill measures, so that is left open here.
func TestOutageOfARedisThatAnswersJustInTime(t *testing.T) {
	t.Parallel()
	opts := small("outage", "levee")
	opts.Slow = new(drill.DefaultSlow)
	run(t, opts).expect(t, "levee", "every read made, and loads within the budget", func(row drill.Row) bool {
		return row.RoundTrip == 135 && row.Requests == 900 && row.OriginLoads > 0 && row.PeakLoads <= opts.Budget
	})
}

func TestOutageLeavesTheUsersRedisAlone(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--requirepass", "secret")
	client := server.Client()
	if err := client.Set(t.Context(), "levee:theirs", 1, 0).Err(); err != nil {
		t.Fatal(err)
	}
	opts := small("outage", "none")
	opts.RedisURL, opts.Freeze = "redis://:secret@"+server.Addr(), true
	run(t, opts).expect(t, "none", "a load for each read in the outage", func(row drill.Row) bool { return row.OriginLoads > 400 })
	if keys, err := client.Keys(t.Context(), "*").Result(); !slices.Equal(keys, []string{"levee:theirs"}) {
		t.Errorf("keys afterwards: %v, %v", keys, err)
	}
}

func TestRaceOnPostgres(t *testing.T) {
	t.Parallel()
	opts := small("race")
	opts.RedisURL, opts.DBURL = testserver.Redis(t).URL(), testserver.Postgres(t).AdminURL()
	got := run(t, opts)
	got.expectProtected(t, 128)
	got.expect(t, "none", "stale keys", func(row drill.Row) bool { return *row.StaleKeys > 0 })
	got.expect(t, "levee", "no stale key", func(row drill.Row) bool { return *row.StaleKeys == 0 })
}

func TestWorkerThatDiesIsReportedWithItsLastWords(t *testing.T) {
	opts := small("stampede", "none")
	opts.Worker = []string{os.Args[0], "-no-such-flag"}
	err := drill.Run(t.Context(), opts, rows{})
	if err == nil || !strings.Contains(err.Error(), "no-such-flag") {
		t.Errorf("got %v", err)
	}
}

const (
	penetrationInserts  = 20
	penetrationReads    = 200 // of real users
	penetrationRepeated = 50
)

func (r rows) expectRightAnswers(t *testing.T, opts drill.Options, strategy string, leastLoads, mostLoads int) {
	t.Helper()
	r.expect(t, strategy, fmt.Sprintf("every answer right, with %d to %d loads", leastLoads, mostLoads), func(row drill.Row) bool {
		return row.Requests == opts.Absent+penetrationReads+penetrationInserts*(1+opts.Procs) && row.Errors == 0 && *row.HiddenRows == 0 &&
			row.OriginLoads >= leastLoads && row.OriginLoads <= mostLoads
	})
}

func TestPenetration(t *testing.T) {
	t.Parallel()
	opts := onRealServers(t, small("penetration", "none", "key-rule", "filter", "levee"))
	opts.Procs = 2
	got, third := run(t, opts), opts.Absent/3
	got.expectRightAnswers(t, opts, "none", opts.Absent, opts.Absent+penetrationReads+penetrationInserts*opts.Procs)
	got.expectRightAnswers(t, opts, "key-rule", third+penetrationRepeated, opts.Absent-1)
	got.expectRightAnswers(t, opts, "filter", penetrationInserts, third/2)
	got.expectRightAnswers(t, opts, "levee", penetrationInserts, third/2)
	got.expect(t, "levee", "one scan for the fleet", func(row drill.Row) bool { return *row.StartupLoads == 1 })
}

func TestCachedNotFoundHidesNoRowThoughMessagesAreLate(t *testing.T) {
	t.Parallel()
	proxy := testserver.Proxy(t, testserver.Redis(t).Addr())
	proxy.DelaySubscriptions(300 * time.Millisecond) // well short of the second after which a link counts as broken
	opts := small("penetration", "not-found")
	opts.Procs, opts.RedisURL = 2, proxy.URL()
	run(t, opts).expectRightAnswers(t, opts, "not-found", 2*opts.Absent/3+penetrationRepeated, opts.Absent-1)
}

func TestPenetrationOnPostgresLeavesNoTable(t *testing.T) {
	t.Parallel()
	opts := small("penetration", "filter")
	opts.Procs, opts.RedisURL, opts.DBURL = 2, testserver.Redis(t).URL(), testserver.Postgres(t).AdminURL()
	run(t, opts).expect(t, "filter", "every answer right", func(row drill.Row) bool { return row.Errors == 0 })

	db, err := orders.Table{Source: orders.Source{URL: opts.DBURL}}.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	var left int
	err = db.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM pg_tables WHERE tablename LIKE 'levee%'").Scan(&left)
	if left != 0 || err != nil {
		t.Errorf("%d tables are left: %v", left, err)
	}
}

func TestColdStart(t *testing.T) {
	t.Parallel()
	opts := small("cold-start")
	opts.Rows, opts.Procs = 5, 2 // so few users that both fleets read them all
	opts.RedisURL = testserver.Redis(t).URL()
	got := run(t, opts)
	got.expectProtected(t, 200)
	got.expect(t, "levee", "each key loaded while a caller waits", func(row drill.Row) bool {
		return *row.StartupLoads == 0 && row.OriginLoads >= opts.Rows && *row.Waited >= opts.Rows
	})
	got.expect(t, "warm-hot", "each key loaded before the first caller", func(row drill.Row) bool {
		return *row.StartupLoads >= opts.Rows && row.OriginLoads == 0 && *row.Waited == 0 && row.Requests == 200 && row.Errors == 0
	})
}

func TestCrowdOnTheEmbeddedParts(t *testing.T) {
	opts := small("crowd")
	opts.Procs = 8
	got := run(t, opts)
	got.expect(t, "none", "the database's refusal", func(row drill.Row) bool {
		return row.PeakLoads > opts.Budget && strings.Contains(row.TopError, "connections")
	})
	got.expectProtected(t, got["none"].Requests)
	got.expect(t, "levee", "borrowed permits for the lone process", func(row drill.Row) bool { return *row.LonePeakLoads > 1 })
}

func TestOutsideWrites(t *testing.T) {
	t.Parallel()
	opts := small("outside-writes")
	opts.Procs = 2
	const reads = 2 * 5 * 41
	for name, opts := range map[string]func(*testing.T) drill.Options{
		"the outbox": func(*testing.T) drill.Options { return opts },
		"the binlog": func(t *testing.T) drill.Options {
			real := onRealServers(t, opts)
			real.Strategies = []string{"levee"}
			return real
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opts := opts(t)
			got := run(t, opts)
			got.expect(t, "levee", "every change seen", func(row drill.Row) bool {
				return row.Requests == reads && row.Errors+row.StaleReads+*row.StaleKeys+*row.HiddenRows == 0
			})
			if !opts.Real {
				got.expect(t, "unfollowed", "every change missed", func(row drill.Row) bool {
					return row.Requests == reads && row.StaleReads == 2*5*21 && *row.OutdatedReads == row.StaleReads &&
						*row.StaleKeys == 21 && *row.HiddenRows > 10
				})
			}
		})
	}
}
