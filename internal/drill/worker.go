package drill

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/follow"
	"github.com/levee/levee/internal/drill/orders"
)

const (
	redisTimeout   = 250 * time.Millisecond // levee's default, for every strategy
	requestTimeout = 3 * time.Second
	afterPlay      = 250 * time.Millisecond // for loads that the last reads set off in the background
)

var errWrongAnswer = errors.New("wrong answer")

// A worker is one process of the service under trial. It closes nothing, since
// its process ends with the trial.
type worker struct {
	brief
	scenario *scenario
	truth    map[string]orders.Cents
	redis    *redis.Client
	reader   *orders.Client
	scanner  *orders.Client // apart from reader, as a scan's permit is not one of its process's
	writer   *orders.Client
	cache    cache
	follower *follow.Follower // nil unless the strategy follows
	markers  *markers         // nil unless the scenario checks writes and the strategy has a local tier

	stall    atomic.Int64 // how long a load sleeps after its query, as a time.Duration
	recorder recorder

	replayer replayer // in a replay, in place of all the above
}

func (w *worker) open(ctx context.Context, b brief) error {
	sc, st, err := lookUp(b.Scenario, b.Strategy)
	if err != nil {
		return err
	}
	if b.Earlier {
		st = leaseOnly // so that every strategy inherits the same, and no share of the budget is left taken
	}
	w.brief, w.scenario, w.truth = b, sc, b.Table.Totals()
	if w.redis, err = b.Redis.connect(); err != nil {
		return err
	}
	if w.reader, err = b.Table.Open(); err != nil {
		return err
	}
	if w.scanner, err = b.Table.Open(); err != nil {
		return err
	}
	w.scanner.SetMaxIdleConns(0)
	if w.writer, err = b.AdminTable.Open(); err != nil {
		return err
	}
	w.writer.SetMaxIdleConns(0) // on the user's own server it is the readers' account
	w.sizePool()
	w.cache, err = st.open(ctx, w)
	return err
}

// sizePool sets up the pool of a process that has no budget to follow.
//
// Unless the scenario is pooled, the pool has no upper limit, which is database/sql's
// default: it is the strategy that must protect the database. Idle connections count against the
// server's limit, so the pool keeps no more than an even share of them. Nor does it
// keep fewer, as the server would count a closed one for a moment longer.
func (w *worker) sizePool() {
	share := w.Budget / w.Procs
	if w.scenario.pooled {
		w.reader.SetMaxOpenConns(max(share, 1))
	}
	w.reader.SetMaxIdleConns(share)
}

// load is the database call behind every strategy.
func (w *worker) load(ctx context.Context, user string) (orders.Cents, error) {
	ended := w.recorder.beginLoad(user)
	total, err := w.reader.Total(ctx, user, w.scenario.hold)
	ended()
	if stall := time.Duration(w.stall.Load()); stall > 0 {
		sleep(ctx, stall)
	}
	return total, err
}

// scan is the database call behind a filter. It counts as a load.
func (w *worker) scan(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		defer w.recorder.beginLoad("")()
		w.scanner.UserCodes(ctx)(yield)
	}
}

// read makes one request, and checks its answer against the true total.
func (w *worker) read(ctx context.Context, due time.Time, user string) {
	if total, exists := w.truth[user]; exists {
		w.readExpecting(ctx, due, user, total)
	} else {
		w.readExpecting(ctx, due, user)
	}
}

// readExpecting accepts any of the right totals, or not-found if there are none.
func (w *worker) readExpecting(ctx context.Context, due time.Time, user string, right ...orders.Cents) {
	ctx, cancel := context.WithDeadline(ctx, due.Add(requestTimeout))
	defer cancel()
	got, err := w.cache.get(ctx, user)
	sample := request{Key: user, Local: got.local, Stale: got.stale, Hidden: saysAbsent(err) && len(right) > 0}
	w.recorder.request(due, sample, judge(got.total, err, right))
}

func saysAbsent(err error) bool {
	return errors.Is(err, levee.ErrNotFound) || errors.Is(err, sql.ErrNoRows) || errors.Is(err, levee.ErrInvalidKey)
}

func judge(got orders.Cents, err error, right []orders.Cents) error {
	notFound := saysAbsent(err)
	switch {
	case notFound && len(right) == 0:
		return nil
	case notFound, err == nil && !slices.Contains(right, got):
		return errWrongAnswer
	}
	return err
}

// write makes one request that adds the nth extra order and then invalidates its user.
// It reports whether both succeeded.
func (w *worker) write(ctx context.Context, due time.Time, n int, user string, price orders.Cents) bool {
	ctx, cancel := context.WithDeadline(ctx, due.Add(requestTimeout))
	defer cancel()
	err := w.writer.Add(ctx, n, user, price)
	if err == nil {
		err = w.cache.invalidate(ctx, user)
	}
	w.recorder.request(due, request{Key: user}, err)
	return err == nil
}

func (w *worker) play(ctx context.Context, start time.Time) samples {
	w.recorder.begin(start)
	w.scenario.play(ctx, w, start)
	sleep(ctx, afterPlay)
	return w.recorder.end()
}

// insist reads until it gets an answer, with a total of zero for a not-found. It is
// for the steps around play, which one slow call on a busy machine should not abort.
func (w *worker) insist(ctx context.Context, user string) (got answer, err error) {
	err = retry(ctx, func() (err error) {
		if got, err = w.cache.get(ctx, user); saysAbsent(err) {
			return nil
		}
		return err
	})
	return got, err
}

// audit returns what this process now serves for the scenario's keys.
func (w *worker) audit(ctx context.Context) (map[string]orders.Cents, error) {
	if err := w.markers.awaitHeard(ctx); err != nil {
		return nil, err
	}
	served := map[string]orders.Cents{}
	for _, user := range w.scenario.audit(w.Shape) {
		got, err := w.insist(ctx, user)
		if err != nil {
			return nil, err
		}
		served[user] = got.total
	}
	return served, nil
}
