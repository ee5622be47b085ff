package measure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
	"github.com/levee/levee/internal/scratch"
)

const budgetLoad = 20 * time.Millisecond

// A demand is a fleet in which some Stores have more cold keys to read than they have permits.
type demand struct {
	name                 string
	stores, busy, budget int
	callers              int // in each busy Store
	killRedis            bool
	leastUsed            float64 // the target, as a share of the budget
}

var demands = []demand{
	{name: "45 busy Stores", stores: 45, busy: 45, budget: 12, callers: 4, leastUsed: 0.8},
	{name: "45 busy Stores, Redis killed", stores: 45, busy: 45, budget: 12, callers: 4, killRedis: true, leastUsed: 0.55},
	{name: "One busy Store of 12", stores: 12, busy: 1, budget: 24, callers: 48, leastUsed: 0.85},
}

// A supply is what a demand got.
type supply struct {
	peak, fewest, shed int64         // fewest is the loads of the busy Store that had the least
	used               float64       // the time in loads, as a share of the budget's
	reached            time.Duration // when as many loads first ran as the target asks for
}

// budget measures how much of a budget goes where the demand is.
func (l *Lab) budget(ctx context.Context) error {
	if !l.picked(contender.Levee) {
		return nil
	}
	t := report.Table{
		Title: "The use of a budget",
		Note: fmt.Sprintf("An idle fleet gets %v of cold keys, whose loads take %v. Redis is killed just as they begin. "+
			"The share used is the time in loads ÷ the budget × that time.", l.Busy, budgetLoad),
		Head: []string{"Fleet", "Budget", "Peak loads", "Share used", "Target first reached, ms", "Fewest loads in a busy Store", "Reads shed"},
	}
	for _, d := range demands {
		s, err := l.supply(ctx, d)
		if err != nil {
			return blame(d.name, err)
		}
		if s.peak > int64(d.budget) {
			return fmt.Errorf("%s: %d loads at once, with a budget of %d", d.name, s.peak, d.budget)
		}
		t.Add(d.name, report.Number(d.budget), report.Number(s.peak), percent(s.used),
			report.Number(s.reached.Milliseconds()), report.Number(s.fewest), report.Number(s.shed))
		l.judge(d.name, "share of the budget used", report.AtLeast(d.leastUsed), report.Series{s.used})
	}
	t.Print(l.out)
	return nil
}

func (l *Lab) supply(ctx context.Context, d demand) (s supply, err error) {
	if err := l.redis.Client().FlushAll(ctx).Err(); err != nil { // the last fleet's ledger
		return s, err
	}
	db := work.Slow(budgetLoad)
	setup := l.setup(db)
	setup.FleetMaxLoads = d.budget
	cut := func() {}
	if d.killRedis {
		proxy, err := scratch.StartProxy(l.redis.Addr())
		if err != nil {
			return s, err
		}
		defer proxy.Close()
		setup.Addr, cut = proxy.Addr(), proxy.Cut
	}
	var (
		began            time.Time
		loading, reached atomic.Int64 // as a time.Duration
		shed             atomic.Int64
	)
	hold := db.Hold
	db.Hold = func(ctx context.Context) error {
		from := time.Since(began)
		if float64(db.Peak()) >= d.leastUsed*float64(d.budget) {
			reached.CompareAndSwap(0, int64(from))
		}
		defer func() { loading.Add(int64(min(time.Since(began), l.Busy) - min(from, l.Busy))) }()
		return hold(ctx)
	}
	g, err := openSettledFleet(ctx, d.stores, setup)
	if err != nil {
		return s, err
	}
	defer g.close()
	if err := pause(ctx, l.Idle); err != nil { // until every Store has its seat
		return s, err
	}

	cut()
	began = time.Now()
	busy, stop := context.WithTimeout(ctx, l.Busy)
	defer stop()
	err = together(d.busy*d.callers, func(i int, _ time.Time) error {
		for busy.Err() == nil {
			key := l.newKey()
			switch err := key.Check(g.get(busy, i%d.busy, key)); {
			case errors.Is(err, levee.ErrOverloaded):
				shed.Add(1)
			case err != nil && busy.Err() == nil:
				return err
			}
		}
		return ctx.Err()
	})
	loads := make([]int64, d.busy)
	for i := range loads {
		loads[i] = int64(g[i].Origin.Stats().Loads)
	}
	return supply{
		peak: db.Peak(), fewest: slices.Min(loads), shed: shed.Load(), reached: time.Duration(reached.Load()),
		used: float64(loading.Load()) / float64(l.Busy) / float64(d.budget),
	}, err
}
