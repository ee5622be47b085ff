// Package drill reproduces the ways in which caches fail, and compares
// strategies against them.
//
// Run is the director. It sets a stage (Redis and a database), and for each
// strategy of each scenario holds a trial: a new fleet of worker processes
// plays the scenario and sends back every request and database call that it
// made. All figures come from those samples, none from levee's own counters.
//
// Replay directs the same workers through a user's trace, and keeps only counts.
package drill

import (
	"context"
	"errors"
	"fmt"
)

var errInterrupted = errors.New("interrupted")

// An Observer hears how a run goes.
type Observer interface {
	Note(text string)     // a fact that the results should be read with
	Progress(text string) // what is being done now
	Finished(Result)
}

// A Result compares the strategies of one scenario.
type Result struct {
	Scenario string
	Story    string // what was done, in a sentence
	Rows     []Row

	Timelines []Timeline // one for each row
	Fault     Fault
	Budget    int
	Limited   bool // Budget is known to be the database's connection limit too
}

// Run plays the scenarios. It removes all that it made before it returns, also
// when ctx ends.
func Run(ctx context.Context, opts Options, observer Observer) (err error) {
	if err := opts.validate(); err != nil {
		return err
	}
	s := newStage(opts, observer)
	defer func() { err = s.finish(ctx, err) }()
	if err := s.open(ctx); err != nil {
		return err
	}
	for _, sc := range opts.scenarios() {
		result, err := s.compare(ctx, sc)
		if err != nil {
			return err
		}
		if len(result.Rows) > 0 {
			observer.Finished(result)
		}
	}
	return nil
}

func (s *stage) compare(ctx context.Context, sc *scenario) (Result, error) {
	result := Result{
		Scenario: sc.name,
		Story:    sc.story(s.opts.shapeOf(sc), s.tablesOf(sc).limited),
		Fault:    sc.fault(s.opts.Shape),
		Budget:   s.opts.Budget,
		Limited:  s.opts.DBURL == "",
	}
	if sc.crowded && !s.opts.fitsCrowd() {
		s.observer.Note(fmt.Sprintf("Scenario %s is left out: it needs a budget below %d.", sc.name, maxProcs))
		return result, nil
	}
	var trials []samples
	for _, st := range s.opts.strategies(sc) {
		if st.needsZooKeeper {
			err := s.openZooKeeper(ctx)
			if ctx.Err() != nil {
				return result, ctx.Err()
			}
			if err != nil {
				s.observer.Note(fmt.Sprintf("Strategy %s is left out: %v.", st.name, err))
				continue
			}
		}
		if st.follows && s.opts.DBURL != "" {
			s.observer.Note(fmt.Sprintf("Strategy %s of %s is left out: the drill sets up following only on a database that it has started.", st.name, sc.name))
			continue
		}
		if st.follows {
			if err := setUpFollowing(ctx, s.tablesOf(sc).admin); err != nil {
				return result, fmt.Errorf("setting up %s: %w", sc.name, err)
			}
		}
		s.observer.Progress(sc.name + ": " + st.name)
		row, trial, err := s.try(ctx, sc, st)
		if err != nil {
			return result, fmt.Errorf("%s with %s: %w", sc.name, st.name, err)
		}
		result.Rows, trials = append(result.Rows, row), append(trials, trial)
	}
	result.Timelines = timelines(trials, sc.pause)
	return result, nil
}
