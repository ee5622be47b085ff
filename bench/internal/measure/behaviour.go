package measure

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
	"github.com/levee/levee/internal/scratch"
)

const (
	fleetBudget = 100
	waiters     = 50
	outageKeys  = 200
)

func (l *Lab) behaviour(ctx context.Context) error {
	// A trial returns one cell for each of its rows.
	trials := []struct {
		run  func(context.Context, contender.Contender) ([]string, error)
		rows []string
	}{
		{l.oneColdKey, []string{fmt.Sprintf("Loads for %s callers of one cold key", report.Number(l.Callers))}},
		{l.manyColdKeys, []string{
			fmt.Sprintf("Peak loads for %s cold keys, %v each (levee with FleetMaxLoads %d)", report.Number(l.ColdKeys), l.Load, fleetBudget),
			"Reads shed to keep to that peak"}},
		{l.absentKeys, []string{fmt.Sprintf("Loads for %s absent keys (levee with a Filter of %s keys)", report.Number(l.AbsentKeys), report.Number(l.Keys))}},
		{l.redisKilled, []string{
			fmt.Sprintf("Reads answered with Redis killed, of %d cached keys (deadline %v)", outageKeys, l.OutageWait),
			fmt.Sprintf("The same, of %d cold keys", outageKeys)}},
		{l.slowLoad, []string{"A slow load overwrites an invalidation"}},
		{l.firstCallerCancels, []string{fmt.Sprintf("Waiters that fail when the first caller cancels, of %d", waiters)}},
	}
	field := l.pick(contender.Libraries...)
	if len(field) == 0 {
		return nil
	}
	t := report.Table{Title: "Behaviour", Head: []string{""},
		Note: fmt.Sprintf("%d clients of each contender in one process. levee has its defaults, except where a row says otherwise.", instances)}
	for _, c := range field {
		t.Head = append(t.Head, c.Name)
	}
	for _, trial := range trials {
		first := len(t.Rows)
		for _, row := range trial.rows {
			t.Add(row)
		}
		for _, c := range field {
			cells, err := trial.run(ctx, c)
			if err != nil {
				return blame(trial.rows[0], blame(c.Name, err))
			}
			for i, cell := range cells {
				t.Rows[first+i] = append(t.Rows[first+i], cell)
			}
		}
	}
	t.Print(l.out)
	return nil
}

func (l *Lab) oneColdKey(ctx context.Context, c contender.Contender) ([]string, error) {
	db := work.Slow(l.Load)
	g, err := openGroup(ctx, c, instances, l.setup(db))
	if err != nil {
		return nil, err
	}
	defer g.close()
	_, err = l.burst(ctx, g)
	return []string{report.Number(db.Loads())}, err
}

func (l *Lab) manyColdKeys(ctx context.Context, c contender.Contender) ([]string, error) {
	db, keys := work.Slow(l.Load), l.newKeys(l.ColdKeys)
	setup := l.setup(db)
	setup.FleetMaxLoads = fleetBudget
	g, err := openGroup(ctx, c, instances, setup)
	if err != nil {
		return nil, err
	}
	defer g.close()
	if err := g.awaitSeats(ctx); err != nil {
		return nil, err
	}
	var shed atomic.Int64
	err = together(len(keys), func(i int, _ time.Time) error {
		err := keys[i].Check(g.get(ctx, i, keys[i]))
		if errors.Is(err, levee.ErrOverloaded) {
			shed.Add(1)
			return nil
		}
		return err
	})
	return []string{report.Number(db.Peak()), report.Number(shed.Load())}, err
}

func (l *Lab) absentKeys(ctx context.Context, c contender.Contender) ([]string, error) {
	db := &work.Database{Empty: true}
	setup := l.setup(db)
	setup.Filter = l.newKeys(l.Keys)
	g, err := openGroup(ctx, c, instances, setup)
	if err != nil {
		return nil, err
	}
	defer g.close()
	err = each(l.newKeys(l.AbsentKeys), func(i int, key work.Key) error {
		if p, err := g.get(ctx, i, key); !errors.Is(err, sql.ErrNoRows) {
			return errors.Join(fmt.Errorf("absent %s gave %+v", key.Text, p), err)
		}
		return nil
	})
	return []string{report.Number(db.Loads())}, err
}

// redisKilled reads each key once. A loop for a fixed time would weigh the result
// towards whichever outcome is quicker.
func (l *Lab) redisKilled(ctx context.Context, c contender.Contender) ([]string, error) {
	doomed, err := scratch.StartRedis(ctx)
	if err != nil {
		return nil, err
	}
	defer doomed.Close()
	// Behind a proxy, whose port stays bound: the dead server's could be taken by
	// someone else while clients still dial it.
	proxy, err := scratch.StartProxy(doomed.Addr())
	if err != nil {
		return nil, err
	}
	defer proxy.Close()
	setup := l.setup(&work.Database{Hold: context.Context.Err})
	setup.Addr = proxy.Addr()
	g, err := openGroup(ctx, c, instances, setup)
	if err != nil {
		return nil, err
	}
	defer g.close()
	keys := l.newKeys(2 * outageKeys)
	for range 2 { // rueidis keeps a value on its second read
		if err := each(keys[:outageKeys], func(i int, key work.Key) error { return key.Check(g.get(ctx, i, key)) }); err != nil {
			return nil, err
		}
	}
	if err := g.awaitFills(ctx); err != nil {
		return nil, err
	}
	proxy.Cut()
	doomed.Kill()
	time.Sleep(100 * time.Millisecond) // for those that watch their connections to notice

	ctx, cancel := context.WithTimeout(ctx, l.OutageWait)
	defer cancel()
	var answered [2]atomic.Int64
	err = together(len(keys), func(i int, _ time.Time) error {
		p, err := g.get(ctx, i, keys[i])
		if err != nil {
			return nil
		}
		answered[i/outageKeys].Add(1)
		return keys[i].Check(p, nil)
	})
	return []string{percent(float64(answered[0].Load()) / outageKeys), percent(float64(answered[1].Load()) / outageKeys)}, err
}

// heldLoad has the first client read key, and returns once its load has read the
// row. Loads then wait for finish, which returns the read's error.
func (l *Lab) heldLoad(ctx, readCtx context.Context, c contender.Contender, db *work.Database, key work.Key) (g group, finish func() error, err error) {
	loading, release, result := make(chan struct{}, 1), make(chan struct{}), make(chan error, 1)
	db.Hold = func(ctx context.Context) error {
		signal(loading)
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if g, err = openGroup(ctx, c, instances, l.setup(db)); err != nil {
		return nil, nil, err
	}
	go func() {
		_, err := g.get(readCtx, 0, key)
		result <- err
	}()
	select {
	case <-loading:
		return g, func() error { close(release); return <-result }, nil
	case err := <-result:
		g.close()
		return nil, nil, errors.Join(errors.New("a cold read ended without a load"), err)
	}
}

// settle is the time given to what a library does out of sight: a fill behind
// the answer, a message, or a caller joining a load.
const settle = 100 * time.Millisecond

func (l *Lab) slowLoad(ctx context.Context, c contender.Contender) ([]string, error) {
	db, key := new(work.Database), l.newKey()
	g, finish, err := l.heldLoad(ctx, ctx, c, db, key)
	if err != nil {
		return nil, err
	}
	defer g.close()
	db.Revision.Add(1)
	if err := cmp.Or(g[1].Invalidate(ctx, key.Text), finish()); err != nil {
		return nil, err
	}
	time.Sleep(settle)
	for i := range g {
		p, err := g.get(ctx, i, key)
		if err != nil {
			return nil, err
		}
		if p != work.NewProduct(key.ID, 1) {
			return []string{"yes"}, key.Check(p, nil)
		}
	}
	return []string{"no"}, nil
}

func (l *Lab) firstCallerCancels(ctx context.Context, c contender.Contender) ([]string, error) {
	first, cancel := context.WithCancel(ctx)
	defer cancel()
	key := l.newKey()
	g, finish, err := l.heldLoad(ctx, first, c, new(work.Database), key)
	if err != nil {
		return nil, err
	}
	defer g.close()
	ctx, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	var (
		failed atomic.Int64
		done   sync.WaitGroup
	)
	for range waiters {
		done.Go(func() {
			if key.Check(g.get(ctx, 0, key)) != nil {
				failed.Add(1)
			}
		})
	}
	time.Sleep(settle)
	cancel()
	time.Sleep(settle)
	_ = finish() // the first caller's own cancellation
	done.Wait()
	return []string{report.Number(failed.Load())}, nil
}
