package filter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/remote"
)

// A Link tells a filter what it needs to know of the rest of the fleet.
type Link interface {
	// Linked reports whether this process would now hear of a write.
	Linked() bool
	// Generation is the cache's. A filter from an earlier one may lack any key.
	Generation() int64
}

const (
	// A message announces each new edition. Polling finds one that has been lost,
	// and a scan whose process has died. A filter that nobody asks can do without both,
	// and then polls only to keep the fleet's from expiring.
	pollEvery     = 5 * time.Second
	idlePollEvery = time.Hour
	waitingEvery  = time.Second
	unlinkedEvery = 100 * time.Millisecond

	// scanLease is how long a process that dies during a scan holds up the next.
	scanLease = 10 * time.Second
)

// A follower keeps one process's filter equal to the fleet's, and takes its turn at scanning.
type follower struct {
	*Filter
	store Store
	link  Link

	scanning chan struct{} // holds a token while a goroutine scans
	retry    time.Duration // belongs to that goroutine
}

// Follow is Run for a cache that shares its filter through Redis.
func (f *Filter) Follow(ctx context.Context, store Store, link Link) {
	w := &follower{Filter: f, store: store, link: link, scanning: make(chan struct{}, 1)}
	for ctx.Err() == nil {
		pause, err := w.step(ctx)
		if err != nil {
			f.report(fmt.Errorf("reading the filter from Redis: %w", err))
		}
		w.rest(ctx, pause)
	}
	w.scanning <- struct{}{} // waits for the scan to end
}

// rest returns after the pause, when the filter is woken, or when it is time to poll.
func (w *follower) rest(ctx context.Context, pause time.Duration) {
	for until := clock.Now().Add(min(pause, idlePollEvery)); ; {
		left := until.Sub(clock.Now())
		if w.sleepUntilWoken(ctx, min(left, pollEvery)) || left <= pollEvery || w.used.Swap(false) {
			return
		}
	}
}

func (w *follower) step(ctx context.Context) (pause time.Duration, _ error) {
	// The era is read first, so that whatever happens from here on outdates the download.
	era, generation, shard := w.era.Load(), w.link.Generation(), w.store.shard()
	if !w.link.Linked() || generation == 0 || shard == nil || !shard.Up() {
		return unlinkedEvery, nil
	}
	if before := w.revoked.Load(); before != 0 {
		if err := w.store.revoke(clock.Instant(before)); err != nil {
			return waitingEvery, err
		}
		w.revoked.CompareAndSwap(before, 0)
	}
	if w.inStep(w.current.Load()) {
		w.report(nil) // it may have come back into step with no download, after a short break
	}
	stored, err := w.store.look(generation)
	if err != nil {
		return waitingEvery, err
	}

	if stored.id != "" {
		if e := w.current.Load(); !w.inStep(e) || e.id != stored.id {
			err := w.replace(func() (*edition, error) {
				b, err := w.store.download(ctx, stored)
				return &edition{bloom: b, id: stored.id, began: stored.began, ended: stored.ended, era: era, link: w.link, shard: shard}, err
			})
			if err != nil {
				return waitingEvery, err
			}
		}
		if wait := w.dueAt(w.current.Load()).Sub(clock.Now()); wait > 0 {
			return wait, nil
		}
	} else if wait := w.earliestScan(stored.began, stored.ended).Sub(clock.Now()); wait > 0 {
		return wait, nil
	}
	return waitingEvery, w.volunteer(ctx, generation, stored.id)
}

// volunteer starts the scan that replaces an edition, unless any process is at it
// already. The scanner then downloads the result like everyone else.
func (w *follower) volunteer(ctx context.Context, generation int64, replaces string) error {
	select {
	case w.scanning <- struct{}{}:
	default:
		return nil
	}
	token := remote.NewToken()
	won, err := w.store.register(token, generation, replaces)
	if !won {
		<-w.scanning
		return err
	}
	go func() {
		err := w.scanAndShare(ctx, token)
		if w.retry = w.scanned(ctx, err, w.retry); err != nil {
			// The registration stays for the pause, which so holds for the whole fleet.
			_ = w.store.extend(token, w.retry) // it may be what was lost
			clock.Sleep(ctx, w.retry)
		}
		<-w.scanning
		w.Wake()
	}()
	return nil
}

func (w *follower) scanAndShare(ctx context.Context, token string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer cancel(nil)
	renewing.Go(func() {
		for clock.Sleep(ctx, scanLease/4); ctx.Err() == nil; clock.Sleep(ctx, scanLease/4) {
			if err := w.store.extend(token, scanLease); errors.Is(err, errLost) {
				cancel(err)
			}
		}
	})
	b, err := w.scan(ctx)
	if err != nil {
		return err
	}
	return w.store.upload(ctx, token, b)
}
