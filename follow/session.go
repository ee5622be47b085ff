package follow

// This file has one stream from its opening to its end.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/feed"
)

const (
	// probeEvery is how often the tables are described and the lag is measured.
	probeEvery = time.Second
	// queryTimeout is how long the database may leave the follower without an answer.
	queryTimeout = 5 * time.Second
	// connectTimeout comes on top of that before a process that is cut off from the database gives up its turn.
	connectTimeout = 4 * time.Second
	// openTimeout outlasts the time for which a server keeps the stream of a process that has stalled.
	openTimeout = 12 * time.Second
	// maxHeads is how many measurements of the lag can be open at once.
	maxHeads = 64
)

var errRedefined = errors.New("a table or a setting has changed")

// A session is one stream in use.
type session struct {
	*Follower
	conn      feed.Conn
	described feed.Description
	stream    feed.Stream
	changes   *collector
	// worked is set once the database has answered a probe beside the stream.
	worked bool
}

// runSession follows from the checkpoint until ctx ends or something fails.
func (f *Follower) runSession(ctx context.Context, from checkpoint) (worked bool, _ error) {
	s := &session{Follower: f}
	connecting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var err error
	if s.conn, err = f.source.Connect(connecting, f.name, f.wants); err != nil {
		return false, fmt.Errorf("follow: cannot connect: %w", err)
	}
	defer s.conn.Close()
	if s.described, err = s.describe(connecting); err != nil {
		return false, err
	}
	opening, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if s.stream, err = s.conn.Open(opening, from.Position); err != nil {
		return false, fmt.Errorf("follow: cannot start to read changes: %w", err)
	}
	defer s.stream.Close()

	// The stream's start is fixed by now, so whatever commits after these invalidations is in it.
	s.changes = newCollector(f.plan, s.described.Tables, from.Position, &f.count)
	s.changes.amend(func(b *batch) { s.addUnfollowed(b, from) })

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return fmt.Errorf("follow: reading changes: %w", s.stream.Read(ctx, s.changes)) })
	group.Go(func() error { return s.applyBatches(ctx) })
	group.Go(func() error { return s.probe(ctx) })
	err = group.Wait()
	return s.worked, err
}

// addUnfollowed has everything invalidated for each rule that the checkpoint does not vouch for.
func (s *session) addUnfollowed(b *batch, from checkpoint) {
	versions := s.versions(s.described)
	for i, r := range s.rules {
		switch version, known := from.Versions[r.id]; {
		case from.Position == "":
			b.dues[i].addAll(from.whyNone())
		case !known:
			b.dues[i].addAll("the rule is new")
		case version != versions[r.id]:
			b.dues[i].addAll("the table has been changed, rewritten or set up anew")
		default:
			continue
		}
		b.hasWork = true
	}
}

func (s *session) describe(ctx context.Context) (feed.Description, error) {
	d, err := s.conn.Describe(ctx)
	if err != nil {
		return d, fmt.Errorf("follow: cannot check the database: %w", err)
	}
	// What was missed while a problem lasted is made up for when the versions change back.
	if missing := problemsOf(d, feed.Misses); missing != nil {
		for i := range d.Tables {
			d.Tables[i].Version = feed.Digest(d.Tables[i].Version, missing.Error())
		}
	}
	return d, problemsOf(d, feed.Blocks)
}

// A head is the server's latest commit at some time.
type head struct {
	at      clock.Instant
	reached func() bool
}

// probe notices changes that make no event, measures the lag, and lets the server drop its log.
func (s *session) probe(ctx context.Context) error {
	var heads []head
	for {
		h, err := s.probeOnce(ctx)
		if err != nil {
			return err
		}
		if !s.worked {
			s.log.Info("levee: this process follows the database")
		}
		s.worked = true
		if len(heads) < maxHeads {
			heads = append(heads, h)
		}
		s.release()

		next := time.After(probeEvery)
		for pause, waiting := time.Millisecond, true; waiting; pause *= 2 {
			var again <-chan time.Time
			if heads = s.passHeads(heads); len(heads) > 0 {
				again = time.After(pause)
			}
			select {
			case <-again:
			case <-next:
				waiting = false
			case <-s.probeNow:
				waiting = false
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (s *session) probeOnce(ctx context.Context) (h head, _ error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	h.at = clock.Now()
	d, err := s.describe(ctx)
	if err != nil {
		return h, err
	}
	if d.Version != s.described.Version || !maps.Equal(s.versions(d), s.versions(s.described)) {
		return h, errRedefined
	}
	if h.reached, err = s.stream.Head(ctx); err != nil {
		return h, fmt.Errorf("follow: asking for the latest commit: %w", err)
	}
	missing := problemsOf(d, feed.Misses)
	if missing != nil {
		h.at = 0 // being at the head does not make the follower current
	}
	s.state.noteProblem(inDatabase, missing)
	s.warnOfTolerated(d)
	return h, nil
}

func (s *session) warnOfTolerated(d feed.Description) {
	for _, problem := range d.Problems {
		if problem.Severity == feed.Tolerated {
			s.logTolerated.Do(func() { s.log.Warn("levee: " + problem.Text) })
		}
	}
}

// passHeads returns the heads that the stream has yet to reach.
func (s *session) passHeads(heads []head) []head {
	return slices.DeleteFunc(heads, func(h head) bool {
		reached := h.reached()
		if reached {
			s.changes.amend(func(b *batch) { b.currentAt = max(b.currentAt, h.at) })
		}
		return reached
	})
}

// release lets the server drop what is behind the stored checkpoint. If that has stood still for
// long, it lets go of all that has been read, as a full disk is worse than the InvalidateAll
// that the next session would then need.
func (s *session) release() {
	if position, age := s.state.stored(); age > s.patience {
		s.stream.Release(s.changes.position())
	} else if position != "" {
		s.stream.Release(position)
	}
}
