package drill

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

const (
	outsideUpdates = 20
	outsideInserts = 20
	outsidePrice   = orders.Cents(100)

	// The writes come first, and then each changed user is read so many times in each process.
	outsideWriting = time.Second
	outsideRounds  = 5
	outsideEvery   = 200 * time.Millisecond
)

var outsideWrites = scenario{
	name: "outside-writes",
	story: func(Shape, orders.Table) string {
		return fmt.Sprintf("Plain SQL changes %d cached users and adds %d, and a writer is killed between its commit and its Invalidate. "+
			"Each process then reads them all %d times.", outsideUpdates, outsideInserts, outsideRounds)
	},
	fault:        func(Shape) Fault { return Fault{"Outside writes", 0, outsideWriting} },
	strategies:   []strategy{unfollowed, followed},
	ttl:          time.Minute, // so that expiry repairs nothing
	figures:      []figure{hiddenRows, outdatedReads},
	indexed:      true,
	pooled:       true,
	followed:     true,
	checksWrites: true,
	prepare:      []step{addEmptyOrders, readChangedUsers},
	direct:       writeOutside,
	play:         playOutside,
	audit:        changedUsers,
}

// changedUsers ends with the user of the writer that is killed.
func changedUsers(s Shape) []string { return users(min(outsideUpdates+1, s.Rows)) }

// addEmptyOrders gives the updates rows that the end of the trial removes.
func addEmptyOrders(ctx context.Context, w *worker) error {
	for n, user := range changedUsers(w.Shape) {
		if w.owns(n) {
			if err := w.writer.Add(ctx, n, user, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func readChangedUsers(ctx context.Context, w *worker) error {
	if err := w.catchUp(ctx); err != nil {
		return err
	}
	for _, user := range changedUsers(w.Shape) {
		if _, err := w.insist(ctx, user); err != nil {
			return err
		}
	}
	return nil
}

func (b brief) writtenKey() string { return b.Prefix + "-written" }

// writeOutside is the director's part. It has no cache to tell.
func writeOutside(ctx context.Context, s *stage, b brief, start time.Time) error {
	last := len(changedUsers(b.Shape)) - 1
	err := asAdmin(ctx, b.AdminTable, func(admin *orders.Client) (err error) {
		for n := 0; n < last+outsideInserts && err == nil; n++ {
			if sleepUntil(ctx, start.Add(outsideWriting*time.Duration(n)/(outsideUpdates+outsideInserts))); n < last {
				err = admin.Reprice(ctx, n, outsidePrice)
			} else {
				err = admin.Add(ctx, n+1, orders.User(firstNewUser+n-last), outsidePrice)
			}
		}
		return err
	})
	if err != nil {
		return err
	}

	writer, err := startFleet(s.opts.Worker, 1)
	if err != nil {
		return err
	}
	_, err = writer.ask(ctx, command{Action: actionCommit, Brief: b, Step: last})
	if writer.kill(); err != nil {
		return err
	}
	client, err := b.Redis.connect()
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Set(ctx, b.writtenKey(), true, time.Minute).Err()
}

// commit is the first half of a write. The process does not live to see the second.
func commit(ctx context.Context, b brief, n int) error {
	return asAdmin(ctx, b.AdminTable, func(admin *orders.Client) error { return admin.Reprice(ctx, n, outsidePrice) })
}

// playOutside reads only once a follower says that it has caught up and its invalidations have
// been heard, so that a busy machine does not pass for a missed change.
func playOutside(ctx context.Context, w *worker, _ time.Time) {
	err := retry(ctx, func() error { return w.redis.Get(ctx, w.writtenKey()).Err() })
	if err == nil {
		err = w.catchUp(ctx)
	}
	if err == nil {
		err = w.markers.awaitHeard(ctx)
	}
	if err != nil {
		w.recorder.request(time.Now(), request{}, fmt.Errorf("no word of the writes: %w", err))
		return
	}

	var running sync.WaitGroup
	defer running.Wait()
	began, changed := time.Now(), changedUsers(w.Shape)
	keys := len(changed) + outsideInserts
	for i := range outsideRounds * keys {
		due, n := began.Add(outsideEvery*time.Duration(i)/time.Duration(keys)), i%keys
		running.Go(at(ctx, due, func() {
			if n < len(changed) {
				w.readChanged(ctx, due, changed[n])
			} else {
				w.readExpecting(ctx, due, orders.User(firstNewUser+n-len(changed)), outsidePrice)
			}
		}))
	}
}

// readChanged counts a total from before the change as a stale read, though the cache takes it for fresh.
func (w *worker) readChanged(ctx context.Context, due time.Time, user string) {
	ctx, cancel := context.WithDeadline(ctx, due.Add(requestTimeout))
	defer cancel()
	before := w.truth[user]
	got, err := w.cache.get(ctx, user)
	outdated := got.total == before
	sample := request{Key: user, Local: got.local, Stale: got.stale || outdated, Outdated: outdated, Hidden: saysAbsent(err)}
	w.recorder.request(due, sample, judge(got.total, err, []orders.Cents{before, before + outsidePrice}))
}
