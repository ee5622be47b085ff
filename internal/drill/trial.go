package drill

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/levee/levee/internal/drill/orders"
)

// cueTime lets every worker get its command and line its callers up before play starts.
const cueTime = 100 * time.Millisecond

// A recording is all that a fleet did in one trial.
type recording struct {
	samples
	budget  int
	startup []load                    // while the strategy was opened
	served  []map[string]orders.Cents // by each worker in the audit
}

// try holds the trial of one strategy in one scenario. New processes, a new key
// prefix and a table that is reset keep it apart from the other trials.
func (s *stage) try(ctx context.Context, sc *scenario, st strategy) (Row, samples, error) {
	rec, err := s.record(ctx, sc, st)
	if err != nil {
		return Row{}, samples{}, err
	}
	row := summarize(rec.samples)
	row.Scenario, row.Strategy, row.About = sc.name, st.name, st.about
	if sc.redisDown != nil {
		row.Fault = outageKind(s.opts.Shape)
		if s.opts.Slow != nil {
			row.RoundTrip = milliseconds(*s.opts.Slow)
		}
	}
	for _, add := range sc.figures {
		add(&row, rec)
	}
	err = asAdmin(ctx, s.tablesOf(sc).admin, func(admin *orders.Client) error {
		if sc.audit != nil {
			truth, err := admin.Totals(ctx)
			if err != nil {
				return err
			}
			rec.staleKeys = findStale(rec.served, truth)
			row.StaleKeys = new(len(rec.staleKeys))
		}
		return admin.Reset(ctx)
	})
	return row, rec.samples, err
}

func (s *stage) record(ctx context.Context, sc *scenario, st strategy) (rec recording, err error) {
	b := s.brief(sc, st)
	rec.budget = b.Budget
	var fault redisFault
	if sc.redisDown != nil {
		if fault, err = s.redisFault(&b.Redis); err != nil {
			return rec, err
		}
		defer func() { err = errors.Join(err, fault.Close()) }()
	}
	if sc.history != nil {
		if err := s.runHistory(ctx, sc, b); err != nil {
			return rec, fmt.Errorf("the earlier fleet: %w", err)
		}
	}
	f, err := startFleet(s.opts.Worker, b.Procs)
	if err != nil {
		return rec, err
	}
	defer f.kill()
	if rec.startup, err = f.prepare(ctx, sc, b); err != nil {
		return rec, err
	}
	if rec.samples, err = s.play(ctx, f, sc, b, fault); err != nil || sc.audit == nil {
		return rec, err
	}
	rec.served, err = f.audit(ctx)
	return rec, err
}

func (s *stage) runHistory(ctx context.Context, sc *scenario, b brief) error {
	f, err := startFleet(s.opts.Worker, b.Procs)
	if err != nil {
		return err
	}
	defer f.kill()
	b.Earlier = true
	_, err = f.prepare(ctx, sc, b)
	return err
}

func (s *stage) brief(sc *scenario, st strategy) brief {
	return brief{
		Shape:      s.opts.shapeOf(sc),
		Scenario:   sc.name,
		Strategy:   st.name,
		Prefix:     fmt.Sprintf("%s-%s-%s", s.prefix, sc.name, st.name),
		Redis:      s.redis,
		Table:      s.tablesOf(sc).limited,
		AdminTable: s.tablesOf(sc).admin,
		ZooKeeper:  s.zooKeeper,
	}
}

func (f fleet) prepare(ctx context.Context, sc *scenario, b brief) (startup []load, err error) {
	replies, err := f.ask(ctx, command{Action: actionOpen, Brief: b, Start: time.Now()})
	for _, r := range replies {
		startup = append(startup, r.Samples.Loads...)
	}
	for step := 0; err == nil && step < len(sc.steps(b.Earlier)); step++ {
		_, err = f.ask(ctx, command{Action: actionPrepare, Step: step})
	}
	return startup, err
}

func (s *stage) play(ctx context.Context, f fleet, sc *scenario, b brief, fault redisFault) (all samples, err error) {
	start := time.Now().Add(max(sc.pause, cueTime))
	group, ctx := errgroup.WithContext(ctx)
	if sc.redisDown != nil {
		group.Go(func() error { return inflict(ctx, fault, start, *sc.redisDown) })
	}
	if sc.direct != nil {
		group.Go(func() error { return sc.direct(ctx, s, b, start) })
	}
	group.Go(func() error {
		replies, err := f.ask(ctx, command{Action: actionPlay, Start: start})
		for _, r := range replies {
			all.Requests = append(all.Requests, r.Samples.Requests...)
			all.Loads = append(all.Loads, r.Samples.Loads...)
		}
		return err
	})
	err = group.Wait()
	return all, err
}

func (f fleet) audit(ctx context.Context) (served []map[string]orders.Cents, err error) {
	replies, err := f.ask(ctx, command{Action: actionAudit})
	for _, r := range replies {
		served = append(served, r.Served)
	}
	return served, err
}
