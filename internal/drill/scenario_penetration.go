package drill

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/levee/levee/internal/drill/orders"
)

const (
	penetrationLength = 2 * time.Second
	penetrationKeys   = 200 // that exist and are read
	repeatedUsers     = 50
	newUsers          = 20
	newUserPrice      = orders.Cents(100)
)

// Well-formed codes of users who are not in the table, in ranges that do not meet.
const (
	firstNewUser      = 100_000
	firstRepeatedUser = 200_000
	firstDistinctUser = 1_000_000
)

var penetration = scenario{
	name: "penetration",
	story: func(s Shape, t orders.Table) string {
		return fmt.Sprintf("Absent users are read %s within %v, among %s a second and %d new users, on an indexed table of %s.",
			counted(s.Absent, "time"), penetrationLength, counted(s.Rate, "real read"), newUsers, counted(t.Rows, "order"))
	},
	fault:        func(Shape) Fault { return Fault{"Absent reads", 0, penetrationLength} },
	strategies:   []strategy{unprotected, notFoundOnly, keyRuleOnly, filterOnly, guarded},
	ttl:          time.Minute, // so that expiry neither adds loads nor uncovers a hidden row
	figures:      []figure{hiddenRows, startupCost},
	indexed:      true,
	pooled:       true,
	checksWrites: true,
	prepare:      []step{fill(penetrationKeys), warm(penetrationKeys), askForNewUsers},
	play:         playPenetration,
}

// askForNewUsers leaves a not-found for each insert to overcome, where a strategy keeps them.
func askForNewUsers(ctx context.Context, w *worker) error {
	for n := range newUsers {
		if _, err := w.insist(ctx, orders.User(firstNewUser+n)); err != nil {
			return err
		}
	}
	return nil
}

func playPenetration(ctx context.Context, w *worker, start time.Time) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { w.steady(ctx, start, penetrationLength, w.zipf(penetrationKeys)) })
	for n := range newUsers {
		due, part := start.Add(penetrationLength*time.Duration(n)/newUsers), w.checkNewUser
		if w.owns(n) {
			part = w.insertNewUser
		}
		running.Go(at(ctx, due, func() { part(ctx, due, n) }))
	}
	for n := w.Index; n < w.Absent; n += w.Procs {
		due := start.Add(penetrationLength * time.Duration(n) / time.Duration(w.Absent))
		if !sleepUntil(ctx, due) {
			return
		}
		running.Go(func() { w.read(ctx, due, absentUser(n)) })
	}
}

// absentUser deals out three kinds in turn, so that no one simple defence stops them all.
func absentUser(n int) string {
	switch nth := n / 3; n % 3 {
	case 0:
		return orders.User(firstRepeatedUser + nth%repeatedUsers)
	case 1:
		return fmt.Sprintf("guest-%d", nth)
	default:
		return orders.User(firstDistinctUser + nth)
	}
}

// doneKey is where the writer tells the other workers that the nth insert has
// reached Redis. By the clock alone, they would take a late insert for a hidden row.
func (w *worker) doneKey(n int) string { return fmt.Sprintf("%s-inserted:%d", w.Prefix, n) }

// insertNewUser reads the user at once, since a writer must see its own write.
func (w *worker) insertNewUser(ctx context.Context, due time.Time, n int) {
	user := orders.User(firstNewUser + n)
	done := w.write(ctx, due, n, user, newUserPrice)
	var telling sync.WaitGroup
	defer telling.Wait()
	telling.Go(func() {
		// If this fails, so do the others' checks, and the row shows that.
		if w.markers.awaitSent(ctx) == nil {
			_ = retry(ctx, func() error { return w.redis.Set(ctx, w.doneKey(n), done, time.Minute).Err() })
		}
	})
	if done {
		w.readExpecting(ctx, time.Now(), user, newUserPrice)
	}
}

// checkNewUser reads the user as soon as this worker has heard of another's insert.
func (w *worker) checkNewUser(ctx context.Context, due time.Time, n int) {
	user := orders.User(firstNewUser + n)
	var done bool
	err := retry(ctx, func() (err error) {
		done, err = w.redis.Get(ctx, w.doneKey(n)).Bool()
		return err
	})
	if err == nil && done {
		err = w.markers.awaitHeard(ctx)
	}
	if err != nil {
		w.recorder.request(due, request{Key: user}, fmt.Errorf("no word of an insert: %w", err))
	} else if done {
		w.readExpecting(ctx, time.Now(), user, newUserPrice)
	}
}
