// Package link keeps a process in step with the fleet. It hears the others'
// writes on one subscription, proves with a heartbeat that it would hear them,
// and repairs what a break may have cost: missed messages, writes that never
// reached Redis, and writes that Redis took and then lost.
package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

const (
	beatEvery  = time.Second
	retryEvery = 100 * time.Millisecond // while anything is wrong
)

var (
	// ErrClosed is returned by waits on a link that has been closed.
	ErrClosed = errors.New("the store is closed")

	errStarting = errors.New("not connected yet")
)

// A Link is one Store's tie to the fleet.
type Link struct {
	pipe  *pipe.Pipe
	names wire.Names
	log   *slog.Logger

	ctx     context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	kicks   chan struct{}
	tried   chan struct{}

	proven atomic.Pointer[subscription] // the subscription that heard the last heartbeat
	breaks atomic.Uint64

	// Only run's goroutine uses these.
	sub   *subscription
	marks map[int]*mark

	mayHaveMissed  bool // messages, since the listeners were last told
	keyspaceTested bool // since the last break

	mu       sync.Mutex
	topics   map[string]*Topic
	watchers map[*watcher]struct{}
	problem  error
	round    chan struct{} // closed and replaced as each round ends
}

// New starts a link.
func New(p *pipe.Pipe, names wire.Names, log *slog.Logger) *Link {
	l := &Link{
		pipe: p, names: names, log: log,
		stopped:  make(chan struct{}),
		kicks:    make(chan struct{}, 1),
		marks:    make(map[int]*mark),
		topics:   make(map[string]*Topic),
		watchers: make(map[*watcher]struct{}),
		problem:  errStarting,
		round:    make(chan struct{}),
	}
	l.tried = l.round
	l.ctx, l.stop = context.WithCancel(context.Background())
	go l.run()
	return l
}

// Linked reports whether this process would now hear of a write.
func (l *Link) Linked() bool {
	s := l.proven.Load()
	return s != nil && !s.dead.Load()
}

// Epoch changes each time that the link is made, or made again after a break.
func (l *Link) Epoch() uint64 { return l.breaks.Load() }

// Tried is closed when the first round ends, well or badly.
func (l *Link) Tried() <-chan struct{} { return l.tried }

// kick asks for a round now.
func (l *Link) kick() {
	select {
	case l.kicks <- struct{}{}:
	default:
	}
}

func (l *Link) run() {
	defer close(l.stopped)
	for l.ctx.Err() == nil {
		err := l.sync()
		l.testKeyspace()
		l.findFilters()
		moreToSend := l.sendDeferred()
		l.report(err)

		pause, trouble := beatEvery, l.pipe.Changes()
		switch {
		case errors.Is(err, errStarting):
		case moreToSend:
			pause = 0
		case err != nil:
			pause, trouble = retryEvery, nil // more of it is no reason to hurry
		case l.Deferred() > 0:
			pause = retryEvery
		}
		select {
		case <-time.After(pause):
		case <-l.kicks:
		case <-trouble:
		case <-l.ctx.Done():
		}
	}
	l.unsubscribe()
	l.removeMarks()
}

// sync is one round. It returns nil if every shard is up and has been heard.
func (l *Link) sync() error {
	shards, err := l.pipe.Shards()
	if len(shards) == 0 {
		return cmp.Or(err, errStarting)
	}
	if l.sub != nil && l.sub.dead.Load() {
		l.unsubscribe()
	}
	if l.sub == nil {
		// Shards come back into use first: they are worth having without a subscription.
		beats, err := l.beat(shards)
		if len(beats) == 0 {
			return err
		}
		if err := l.subscribe(beats); err != nil {
			return err
		}
	}

	beats, err := l.beat(shards)
	if len(beats) == 0 {
		l.proven.Store(nil)
		return err
	}
	if err := l.sub.hear(l.ctx, beats, l.patience()); err != nil {
		l.unsubscribe()
		return err
	}
	for _, b := range beats {
		b.mark.heard = b.sent
	}
	if l.mayHaveMissed {
		l.mayHaveMissed = false
		l.breaks.Add(1)
		for _, t := range l.allTopics() {
			t.each(Listener.Relinked)
		}
	}
	l.proven.Store(l.sub)
	return err
}

// patience is how long the subscription may lag before it counts as broken.
func (l *Link) patience() time.Duration { return max(time.Second, l.pipe.Timeout()) }

// report ends a round, and logs a change of state once.
func (l *Link) report(problem error) {
	if errors.Is(problem, errStarting) || l.ctx.Err() != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logChange(l.problem, problem)
	l.problem = problem
	for name, t := range l.topics {
		if problem != nil || t.generation.Load() != 0 {
			t.open()
		}
		if t.unused() {
			delete(l.topics, name)
		}
	}
	close(l.round)
	l.round = make(chan struct{})
}

// await runs done after each round until it reports true.
func (l *Link) await(ctx context.Context, done func(problem error) bool) error {
	for {
		l.mu.Lock()
		problem, round := l.problem, l.round
		l.mu.Unlock()
		switch {
		case l.ctx.Err() != nil:
			return ErrClosed
		case done(problem):
			return nil
		case isRefusal(problem):
			return problem
		}
		select {
		case <-round:
		case <-l.ctx.Done():
		case <-ctx.Done():
			if problem != nil {
				return fmt.Errorf("%w: %w", ctx.Err(), problem)
			}
			return ctx.Err()
		}
	}
}

// Flush waits until no write is deferred.
func (l *Link) Flush(ctx context.Context) error {
	l.kick()
	return l.await(ctx, func(error) bool { return l.Deferred() == 0 })
}

// ShortenBacklog turns each backlog that would take long to send into an invalidation
// of its whole cache. It is for a process that is about to exit.
func (l *Link) ShortenBacklog() {
	for _, t := range l.allTopics() {
		if t.pending.Len() > pending.MaxDeferred {
			t.pending.DeferAll()
		}
	}
}

// Deferred counts the writes that have yet to reach Redis.
func (l *Link) Deferred() (n int) {
	for _, t := range l.allTopics() {
		n += t.pending.Len()
	}
	return n
}

func (l *Link) allTopics() []*Topic {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.topics))
}

// Close ends the link. The pipe must outlive it.
func (l *Link) Close() {
	l.stop()
	<-l.stopped
	for _, t := range l.allTopics() {
		t.open()
	}
}
