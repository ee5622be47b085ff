package drill

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/levee/levee/internal/drill/orders"
)

// fillLanes is how many writes a worker overlaps: enough to fill n keys at about one
// time, and no more, since on a busy machine a deep queue at Redis times them all out.
func fillLanes(n int) int { return max(n/125, 1) }

func users(n int) []string {
	codes := make([]string, n)
	for i := range codes {
		codes[i] = orders.User(i)
	}
	return codes
}

// owns deals the fleet's work out to the workers in turn.
func (w *worker) owns(n int) bool { return n%w.Procs == w.Index }

// fill writes the true totals of the first n users to the cache, as a warm-up job would.
func fill(n int) step {
	return func(ctx context.Context, w *worker) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(fillLanes(n))
		for i, user := range users(min(n, w.Table.Users())) {
			if w.owns(i) {
				group.Go(func() error {
					return retry(ctx, func() error { return w.cache.set(ctx, user, w.truth[user]) })
				})
			}
		}
		return group.Wait()
	}
}

// warm has every worker read the first n users, as one that has run for a while has.
func warm(n int) step {
	return func(ctx context.Context, w *worker) error {
		for _, user := range users(min(n, w.Table.Users())) {
			if _, err := w.insist(ctx, user); err != nil {
				return err
			}
		}
		return nil
	}
}

// burst releases this worker's share of the callers at start.
func (w *worker) burst(ctx context.Context, start time.Time, callers int, user string) {
	release := make(chan struct{})
	var running sync.WaitGroup
	for n := w.Index; n < callers; n += w.Procs {
		running.Go(func() {
			<-release
			w.read(ctx, start, user)
		})
	}
	sleepUntil(ctx, start)
	close(release)
	running.Wait()
}

// steady sends this worker's share of Rate. It is open-loop: like real users, a
// read does not wait for the one before, so a slow cache gets no less traffic.
func (w *worker) steady(ctx context.Context, start time.Time, length time.Duration, next func() string) {
	var running sync.WaitGroup
	defer running.Wait()
	for n := w.Index; ; n += w.Procs {
		offset := time.Duration(n) * time.Second / time.Duration(w.Rate)
		due, user := start.Add(offset), next()
		if offset >= length || !sleepUntil(ctx, due) {
			return
		}
		running.Go(func() { w.read(ctx, due, user) })
	}
}

// random is seeded by the worker's index, so every strategy meets the same reads.
// An earlier fleet meets others, or it would know the future.
func (w *worker) random() *rand.Rand {
	var era uint64
	if w.Earlier {
		era = 1
	}
	return rand.New(rand.NewPCG(uint64(w.Index), era))
}

// uniform picks evenly among the first n users.
func (w *worker) uniform(n int) func() string {
	random := w.random()
	return func() string { return orders.User(random.IntN(min(n, w.Table.Users()))) }
}

// zipf picks among the first n users, mostly the first few.
func (w *worker) zipf(n int) func() string {
	zipf := rand.NewZipf(w.random(), 1.1, 1, uint64(min(n, w.Table.Users())-1))
	return func() string { return orders.User(int(zipf.Uint64())) }
}

// at returns a function that calls f when it is due, unless ctx ends first.
func at(ctx context.Context, due time.Time, f func()) func() {
	return func() {
		if sleepUntil(ctx, due) {
			f()
		}
	}
}

// sleepUntil reports whether t came before the end of ctx.
func sleepUntil(ctx context.Context, t time.Time) bool {
	select {
	case <-time.After(time.Until(t)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) bool { return sleepUntil(ctx, time.Now().Add(d)) }
