// Package link keeps a process in step with the fleet. It hears the others'
// writes on one subscription, proves with a heartbeat that it would hear them,
// and repairs what a fault may have cost: missed messages, writes that never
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

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/journal"
	"github.com/levee/levee/internal/pending"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
	"github.com/levee/levee/internal/write"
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
	pipe     *pipe.Pipe
	names    wire.Names
	journals *journal.Set
	writer   write.Writer
	tagLog   *Tags
	vetting  *vetting
	log      *slog.Logger

	logLoss, logWentBack rate.Sometimes

	onRollCall atomic.Pointer[func(body string)]

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	kicks   chan struct{}
	resends chan struct{}
	tried   chan struct{}

	proven  atomic.Pointer[subscription] // the subscription that heard the last heartbeat
	servers atomic.Pointer[[]string]     // see Servers
	breaks  atomic.Uint64
	calls   atomic.Uint64 // counts the program's writes
	// losses counts the times that writes may have been missed for good, and lossesTold those
	// that the listeners know of. The time before the first link counts as one.
	losses, lossesTold atomic.Uint64
	// lossesPassedOn is like lossesTold, but also counts what was told without a subscription.
	lossesPassedOn atomic.Uint64

	// Only run's goroutine uses these.
	sub        *subscription
	broke      bool          // since the listeners were last told
	provenAt   clock.Instant // when the last heartbeat that was heard was sent
	marks      map[int]*mark
	tags       []int         // of the shards' marks
	hidden     []*mark       // of the other shards behind the one address
	surveyedAt clock.Instant // 0 after a break
	format1At  clock.Instant // the last sign of a process of format 1
	dataBegan  clock.Stamp   // on the shard of the main journal

	inUse       *journal.Journal // the first that answered, when any last did
	inUseReadAt clock.Instant

	mu       sync.Mutex
	topics   map[string]*Topic
	watchers map[*watcher]struct{}
	wentBack map[*journal.Journal]bool // until a round has repaired that
	problem  error
	changed  chan struct{} // closed and replaced after each round, and each try at the deferred writes
}

// New starts a link. maxTags is how many invalidated tags it remembers.
func New(p *pipe.Pipe, names wire.Names, maxTags int, log *slog.Logger) *Link {
	l := &Link{
		pipe: p, names: names, log: log,
		vetting:     newVetting(),
		logLoss:     rate.Sometimes{Interval: time.Minute},
		logWentBack: rate.Sometimes{Interval: time.Minute},
		kicks:       make(chan struct{}, 1),
		resends:     make(chan struct{}, 1),
		tried:       make(chan struct{}),
		marks:       make(map[int]*mark),
		topics:      make(map[string]*Topic),
		watchers:    make(map[*watcher]struct{}),
		wentBack:    make(map[*journal.Journal]bool),
		problem:     errStarting,
		changed:     make(chan struct{}),
	}
	l.journals = journal.New(p, names, follower{l})
	l.writer = write.Writer{Pipe: p, Journals: l.journals}
	l.tagLog = newTags(l, maxTags)
	l.losses.Store(1)
	l.ctx, l.stop = context.WithCancel(context.Background())
	l.workers.Go(l.run)
	l.workers.Go(l.resend)
	return l
}

// Linked reports whether this process has heard every write, and would now hear the next.
func (l *Link) Linked() bool {
	s := l.proven.Load()
	return s != nil && !s.dead.Load() && l.lossesTold.Load() == l.losses.Load()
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

// hurry starts a round unless the link is already retrying at its own pace.
func (l *Link) hurry() {
	if l.Linked() && l.pipe.AllUp() {
		l.kick()
	}
}

func (l *Link) run() {
	for l.ctx.Err() == nil {
		err := l.sync()
		l.report(err)
		l.wakeWaiters()
		l.wakeResender()

		pause, trouble := beatEvery, l.pipe.Changes()
		if err != nil && !errors.Is(err, errStarting) {
			pause, trouble = retryEvery, nil // more of it is no reason to hurry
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
		l.survey()
		if err := l.subscribe(beats); err != nil {
			return l.endUnheard(err)
		}
	}

	beats, err := l.beat(shards)
	if len(beats) == 0 {
		l.proven.Store(nil)
		return err
	}
	if err := l.sub.hear(l.ctx, beats, l.patience()); err != nil {
		l.unsubscribe()
		return l.endUnheard(err)
	}
	for _, b := range beats {
		b.noteHeard()
	}
	l.relink()
	l.provenAt = beats[0].sent
	l.proven.Store(l.sub)

	l.survey()
	l.announceGenerations()
	return cmp.Or(err, l.recall(), l.pipe.Unowned())
}

// endUnheard ends a round in which Redis answered, but the subscription failed with err.
func (l *Link) endUnheard(err error) error {
	l.passOnLosses()
	l.announceGenerations()
	return cmp.Or(err, l.recall())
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
	if errors.Is(l.problem, errStarting) {
		close(l.tried)
	}
	l.logChange(l.problem, problem)
	l.problem = problem
	for name, t := range l.topics {
		if problem != nil || t.synced() {
			t.open()
		}
		if t.unused() {
			delete(l.topics, name)
		}
	}
}

// wakeWaiters has those who wait for the link look at it again.
func (l *Link) wakeWaiters() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Link) nextChange() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

// await runs done after each change until it reports true.
func (l *Link) await(ctx context.Context, done func(problem error) bool) error {
	for {
		l.mu.Lock()
		problem, changed := l.problem, l.changed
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
		case <-changed:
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

// topic returns the topic of the cache with the given escaped name, or nil.
func (l *Link) topic(name string) *Topic {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.topics[name]
}

func (l *Link) allTopics() []*Topic {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.topics))
}

// Close ends the link. The pipe must outlive it.
func (l *Link) Close() {
	l.stop()
	l.workers.Wait()
	for _, t := range l.allTopics() {
		t.open()
	}
}
