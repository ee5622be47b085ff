package drill

import (
	"context"
	"math/rand/v2"
	"sync"

	"github.com/levee/levee/internal/drill/orders"
)

// aside is cache-aside as a careful person writes it by hand: calls to Redis
// have a timeout, and a Redis that fails counts as a miss, not as an error.
type aside struct {
	lock   bool // one load of a key at a time in each process
	jitter bool // TTLs from half to one and a half times the scenario's

	w     *worker
	locks *sync.Map // user → *sync.Mutex
}

func asideWith(a aside) func(context.Context, *worker) (cache, error) {
	return func(ctx context.Context, w *worker) (cache, error) {
		a.w, a.locks = w, new(sync.Map)
		return a, w.redis.Ping(ctx).Err()
	}
}

func (a aside) key(user string) string { return a.w.Prefix + ":" + user }

func (a aside) get(ctx context.Context, user string) (answer, error) {
	if cached, ok := a.look(ctx, user); ok {
		return cached, nil
	}
	if a.lock {
		entry, _ := a.locks.LoadOrStore(user, new(sync.Mutex))
		mu := entry.(*sync.Mutex)
		mu.Lock()
		defer mu.Unlock()
		// Whoever held the lock before has probably filled the key.
		if cached, ok := a.look(ctx, user); ok {
			return cached, nil
		}
	}
	total, err := a.w.load(ctx, user)
	if err == nil {
		_ = a.set(ctx, user, total) // the caller has its answer either way
	}
	return answer{total: total}, err
}

func (a aside) look(ctx context.Context, user string) (answer, bool) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	total, err := a.w.redis.Get(ctx, a.key(user)).Int64()
	return answer{total: orders.Cents(total)}, err == nil
}

func (a aside) set(ctx context.Context, user string, total orders.Cents) error {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	ttl := a.w.scenario.ttl
	if a.jitter {
		ttl = ttl/2 + rand.N(ttl)
	}
	return a.w.redis.Set(ctx, a.key(user), int64(total), ttl).Err()
}

func (a aside) invalidate(ctx context.Context, user string) error {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	return a.w.redis.Del(ctx, a.key(user)).Err()
}
