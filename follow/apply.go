package follow

// This file turns batches into invalidations.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/guard"
)

// batchEvery is the least time between two batches. A lone commit does not wait, and a stream of
// them costs the database and Redis a round trip for each batch and not for each commit.
const batchEvery = 2 * time.Millisecond

var (
	errInvisible = errors.New("follow: a commit is in the log and queries cannot see it yet; a synchronous standby may have stalled")
	errDeferred  = errors.New("follow: invalidations wait for Redis")
)

func (s *session) applyBatches(ctx context.Context) error {
	versions := s.versions(s.described)
	var currentAt clock.Instant
	for {
		select {
		case <-s.changes.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		b, began := s.changes.take(), clock.Now()
		if b.hasWork {
			if err := s.awaitVisible(ctx); err != nil {
				return err
			}
			if err := s.apply(ctx, b); err != nil {
				return err
			}
		}

		currentAt = max(currentAt, b.currentAt)
		servers, safe := s.fleet.haveAllWrites()
		if safe {
			s.state.advance(checkpoint{Position: b.position, Versions: versions, Servers: servers}, currentAt)
			s.state.noteProblem(inApplying, nil)
		} else {
			s.state.noteProblem(inApplying, errDeferred)
		}
		for _, answer := range b.settling {
			answer <- safe && s.state.hasLease() // after a stall, another process may need the same changes
		}
		clock.Sleep(ctx, batchEvery-clock.Now().Sub(began))
	}
}

// awaitVisible waits until a reload would see the batch's commits. Without it:
//
//  1. A commit is written to the log, and waits for a standby.
//  2. The follower reads it, and invalidates the key.
//  3. A reader loads the key, and gets the old row.
//  4. The commit becomes visible. Nothing invalidates the key again.
func (s *session) awaitVisible(ctx context.Context) error {
	const longestPause = 20 * time.Millisecond
	test, began := s.stream.Visible(), clock.Now()
	for pause := time.Millisecond / 2; ; pause = min(2*pause, longestPause) {
		asking, cancel := context.WithTimeout(ctx, queryTimeout)
		visible, err := test(asking)
		cancel()
		switch {
		case err != nil:
			return fmt.Errorf("follow: asking whether a commit is visible: %w", err)
		case visible:
			return nil
		case clock.Now().Sub(began) > queryTimeout:
			s.state.noteProblem(inApplying, errInvisible)
		}
		clock.Sleep(ctx, pause)
	}
}

// apply leaves deferred writes to the Store.
func (s *session) apply(ctx context.Context, b batch) error {
	for i, d := range b.dues {
		r := s.rules[i]
		var err error
		switch {
		case s.clearedLater(b, i):
		case d.all != "":
			s.count.clears.Add(1)
			s.logClear(r, d.all)
			err = r.clear(ctx)
		case len(d.texts) > 0:
			s.count.invalidations.Add(uint64(len(d.texts)))
			err = guard.Do("a key's UnmarshalText", func() error { return r.invalidate(ctx, slices.Collect(maps.Keys(d.texts))) })
		}
		// Package link words a deferred write of every tag in its own way.
		if deferred := errors.Is(err, levee.ErrDeferred) || d.all != "" && r.cache == ""; err != nil && !deferred {
			return fmt.Errorf("follow: invalidating for table %s: %w", r.table, err)
		}
	}
	return nil
}

// clearedLater reports whether a later rule invalidates all that rule i would. Nothing is left
// out if a rule for another cache comes between, as that cache may be built on this one.
func (s *session) clearedLater(b batch, i int) bool {
	for j := i + 1; j < len(s.rules) && s.rules[j].cache == s.rules[i].cache; j++ {
		if b.dues[j].all != "" {
			return true
		}
	}
	return false
}

func (s *session) logClear(r Rule, why string) {
	what := "cache " + r.cache
	if r.cache == "" {
		what = "every tag"
	}
	if why != byRule && s.clearLogs.Allow() {
		s.log.Warn("levee: the follower invalidates everything, as it cannot tell which rows have changed",
			"table", r.table, "invalidates", what, "reason", why)
	}
}
