package measure

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

const replaceEvery = 500 * time.Millisecond // in a deploy

// ledger measures what it costs Redis to keep a budget, as the fleet grows.
func (l *Lab) ledger(ctx context.Context) error {
	if !l.picked(contender.Levee) {
		return nil
	}
	t := report.Table{
		Title: "The cost of the ledger",
		Note: fmt.Sprintf("Each Store has one cache and one Origin. The fleet is idle for %v, and then a Store is replaced every %v for as long again. "+
			"Meanwhile one more Store reads a key from Redis every millisecond. Commands include those that scripts call, and the link's heartbeats.",
			l.Idle, replaceEvery),
		Head: []string{
			"Stores", "Budget", "Idle: commands a second for each Store", "Idle: Redis CPU a second for each Store, µs",
			"Deploy: Redis CPU", "Deploy: p99 of a read, ms", "Deploy: slowest read, ms",
		},
	}
	defer t.Print(l.out) // if a size is too much for the machine, the smaller ones are still of use
	for _, crowded := range []bool{false, true} {
		for _, n := range l.LedgerStores {
			budget := n * loadsPerStore
			if crowded {
				budget = max(n/loadsPerStore, 1)
			}
			cells, err := l.ledgerOf(ctx, n, budget)
			if err != nil {
				return blame(fmt.Sprint(n, " Stores with a budget of ", budget), err)
			}
			t.Add(append([]string{report.Number(n), report.Number(budget)}, cells...)...)
		}
	}
	return nil
}

func (l *Lab) ledgerOf(ctx context.Context, n, budget int) ([]string, error) {
	admin := l.redis.Client()
	if err := admin.FlushAll(ctx).Err(); err != nil { // the last fleet's ledger
		return nil, err
	}
	setup := l.setup(new(work.Database))
	setup.FleetMaxLoads = budget
	g, err := openSettledFleet(ctx, n, setup)
	if err != nil {
		return nil, err
	}
	defer g.close()
	if err := pause(ctx, l.Idle/3); err != nil { // the last quick reports
		return nil, err
	}
	idle, err := probe.Use(ctx, func() error { return pause(ctx, l.Idle) }, admin)
	if err != nil {
		return nil, err
	}

	var reads report.Series
	began := time.Now()
	deploy, err := probe.Use(ctx, func() (err error) {
		reads, err = l.readDuring(ctx, func() error { return l.deploy(ctx, g, setup) })
		return err
	}, admin)
	if err != nil {
		return nil, err
	}
	storeSeconds := float64(n) * l.Idle.Seconds()
	return []string{
		report.Number(idle.Commands / storeSeconds), report.Number(1e6 * idle.CPUSeconds / storeSeconds),
		percent(deploy.CPUSeconds / time.Since(began).Seconds()), report.Number(reads.Percentile(99)), report.Number(slices.Max(reads)),
	}, nil
}

// deploy replaces the group's Stores one by one, starting each before it stops another.
func (l *Lab) deploy(ctx context.Context, g group, setup contender.Setup) error {
	for i, end := 0, time.Now().Add(l.Idle); time.Now().Before(end); i = (i + 1) % len(g) {
		began := time.Now()
		newcomer, err := contender.Levee.Open(ctx, setup)
		if err != nil {
			return err
		}
		g[i].Close()
		g[i] = newcomer
		if err := pause(ctx, min(replaceEvery-time.Since(began), time.Until(end))); err != nil {
			return err
		}
	}
	return nil
}

// readDuring returns how many milliseconds each Redis hit took while fn ran.
func (l *Lab) readDuring(ctx context.Context, fn func() error) (took report.Series, _ error) {
	reader, err := contender.Levee.Open(ctx, contender.Setup{Addr: l.redis.Addr(), DB: new(work.Database)})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	key, done := l.newKey(), make(chan struct{})
	err = together(2, func(i int, _ time.Time) error {
		if i == 0 {
			defer close(done)
			return fn()
		}
		for {
			began := time.Now()
			if err := key.Check(reader.Get(ctx, key.Text)); err != nil {
				return err
			}
			took = append(took, time.Since(began).Seconds()*1e3)
			select {
			case <-done:
				return nil
			case <-time.After(time.Millisecond):
			}
		}
	})
	return took, err
}
