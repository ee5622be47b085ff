package measure

import (
	"context"
	"fmt"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

const (
	callersBudget    = 5
	noisyCallers     = 200
	checkoutDeadline = 300 * time.Millisecond
	checkoutEvery    = 30 * time.Millisecond
)

// callers measures how well WithCaller shields some reads from a flood of others.
func (l *Lab) callers(ctx context.Context) error {
	if !l.picked(contender.Levee) {
		return nil
	}
	t := report.Table{
		Title: "Reads beside a flood",
		Note: fmt.Sprintf("%d goroutines read cold keys through a budget of %d, and loads take %v. A checkout reads one every %v, with a deadline of %v.",
			noisyCallers, callersBudget, budgetLoad, checkoutEvery, checkoutDeadline),
		Head: []string{"The flood is", fmt.Sprintf("Checkouts that fail, of %d", l.Checkouts)},
	}
	for _, flood := range []struct {
		name   string
		caller levee.Caller
	}{
		{"Not marked", levee.Caller{}},
		{"Of the priority Batch", levee.Caller{Priority: levee.Batch}},
		{"Of another tenant", levee.Caller{Tenant: "noisy"}},
	} {
		failed, err := l.checkoutsBeside(ctx, flood.caller)
		if err != nil {
			return blame(flood.name, err)
		}
		t.Add(flood.name, report.Number(failed))
	}
	t.Print(l.out)
	return nil
}

func (l *Lab) checkoutsBeside(ctx context.Context, noisy levee.Caller) (failed int, _ error) {
	setup := l.setup(work.Slow(budgetLoad))
	setup.FleetMaxLoads = callersBudget
	g, err := openSettledFleet(ctx, 1, setup)
	if err != nil {
		return 0, err
	}
	defer g.close()
	flood, stop := context.WithTimeout(levee.WithCaller(ctx, noisy), time.Duration(l.Checkouts)*checkoutEvery+checkoutDeadline)
	defer stop()
	outcomes := make([]error, l.Checkouts)
	err = together(l.Checkouts+noisyCallers, func(i int, _ time.Time) error {
		if i >= l.Checkouts {
			for flood.Err() == nil {
				_, _ = g.get(flood, 0, l.newKey()) // its reads may be shed
			}
			return nil
		}
		if err := pause(ctx, time.Duration(i+1)*checkoutEvery); err != nil {
			return err
		}
		checkout, cancel := context.WithTimeout(ctx, checkoutDeadline)
		defer cancel()
		key := l.newKey()
		outcomes[i] = key.Check(g.get(checkout, 0, key))
		return nil
	})
	for _, outcome := range outcomes {
		if outcome != nil {
			failed++
		}
	}
	return failed, err
}
