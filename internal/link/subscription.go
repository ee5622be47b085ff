package link

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// A subscription is one connection's worth of messages. go-redis would
// resubscribe in silence, hiding a gap; here the first error is the end.
type subscription struct {
	confirmed chan struct{}
	echoes    chan string
	cancel    context.CancelFunc

	dead  atomic.Bool
	ended chan struct{}
	err   error // set before ended is closed
}

// setupRoundTrips is the most that a new connection needs before it is subscribed: TCP,
// TLS, HELLO, and the commands that go-redis sends to set it up.
const setupRoundTrips = 8

// subscribe opens the subscription on one of the shards that have just answered.
func (l *Link) subscribe(answered []beat) error {
	ctx, cancel := context.WithCancel(l.ctx)
	s := &subscription{
		confirmed: make(chan struct{}),
		echoes:    make(chan string, 1024), // room for a heartbeat of every shard
		cancel:    cancel,
		ended:     make(chan struct{}),
	}
	l.sub = s
	shard := answered[rand.N(len(answered))].shard
	go func() {
		s.err = l.listen(ctx, s, shard)
		s.dead.Store(true)
		close(s.ended)
		if l.proven.Load() == s {
			l.kick()
		}
	}()

	var err error
	select {
	case <-s.confirmed:
		return nil
	case <-s.ended:
		err = s.err
	case <-time.After(l.patience() + setupRoundTrips*shard.RoundTrip()):
		err = errors.New("no confirmation")
	case <-l.ctx.Done():
		err = ErrClosed
	}
	l.unsubscribe()
	return fmt.Errorf("subscribing to channel %s: %w", l.names.Channel, l.explainSubscription(err))
}

func (l *Link) unsubscribe() {
	if l.sub == nil {
		return
	}
	l.proven.Store(nil)
	l.sub.cancel()
	select {
	case <-l.sub.confirmed:
		// The subscription may have ended because its server was replaced, by one that
		// lacks the last writes.
		for _, m := range l.marks {
			m.serverMayHaveChanged = true
		}
	default:
	}
	l.sub, l.broke = nil, true
}

func (l *Link) listen(ctx context.Context, s *subscription, shard *pipe.Shard) error {
	// One command subscribes to all, so that no count of subscribers takes this process for one of format 1.
	channels := []string{l.names.Channel, l.names.JournalChannel(), l.names.Echo()}
	if l.names.FormerChannel != "" {
		channels = append(channels, l.names.FormerChannel)
	}
	pubsub := shard.Subscribe(ctx, channels...)
	closePubSub := sync.OnceValue(pubsub.Close)
	defer closePubSub() //nolint:errcheck // The connection is of no more use.
	defer context.AfterFunc(ctx, func() { _ = closePubSub() })()

	for confirmations := 0; ; {
		received, err := pubsub.Receive(ctx)
		if err != nil {
			return err
		}
		switch m := received.(type) {
		case *redis.Subscription:
			if confirmations++; confirmations == len(channels) {
				close(s.confirmed)
			} else if confirmations > len(channels) {
				return errors.New("the client resubscribed")
			}
		case *redis.Message:
			switch {
			case m.Channel == channels[1]:
				l.journals.Hear(m.Payload)
			case m.Channel == l.names.Channel || isMessage(m.Payload):
				l.deliver(m.Payload)
			default:
				select {
				case s.echoes <- m.Payload:
				default: // nobody is waiting for these
				}
			}
		}
	}
}

// isMessage tells a message to this process alone from the echo of a heartbeat.
func isMessage(text string) bool {
	_, ok := wire.Parse(text)
	return ok
}

// hear waits for the echo of each beat, which shows that the subscription is alive. It does
// not show that every earlier message has arrived: a Cluster's bus can drop some.
//
// An echo is published through the command connection, so it proves the whole way. A ping
// would not: a subscriber that is left on a demoted master still gets its pings answered.
func (s *subscription) hear(ctx context.Context, beats []beat, patience time.Duration) error {
	missing := make(map[string]bool, len(beats))
	for _, b := range beats {
		missing[b.echo] = true
	}
	for timeout := time.After(patience); len(missing) > 0; {
		select {
		case echo := <-s.echoes:
			delete(missing, echo)
		case <-s.ended:
			return fmt.Errorf("the subscription ended: %w", s.err)
		case <-timeout:
			return fmt.Errorf("the subscription did not hear a heartbeat within %v", patience)
		case <-ctx.Done():
			return ErrClosed
		}
	}
	return nil
}

func (l *Link) deliver(text string) {
	m, ok := wire.Parse(text)
	if !ok || m.Sender == wire.FromJournal {
		return
	}
	if answer := l.onRollCall.Load(); m.Kind == wire.RollCall && answer != nil {
		(*answer)(m.Body)
		return
	}
	l.mu.Lock()
	t := l.topics[m.Name]
	if m.Kind == wire.Members {
		t = nil
		for w := range l.watchers {
			w.notify(m)
		}
	}
	l.mu.Unlock()
	if t != nil {
		t.deliver(m)
	}
}

// OnRollCall has the body of each roll call passed to answer, which must not block.
func (l *Link) OnRollCall(answer func(body string)) { l.onRollCall.Store(&answer) }

// A watcher is an origin that waits for news of its ledger.
type watcher struct {
	name string
	news chan struct{}
}

func (w *watcher) notify(m wire.Message) {
	if m.Name == w.name {
		select {
		case w.news <- struct{}{}:
		default:
		}
	}
}

// WatchMembers returns a channel that receives whenever the origin's ledger asks this
// process to report, until stop is called.
func (l *Link) WatchMembers(origin string) (news <-chan struct{}, stop func()) {
	w := &watcher{name: wire.Escape(origin), news: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchers[w] = struct{}{}
	return w.news, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, w)
	}
}
