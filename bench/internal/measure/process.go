package measure

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/work"
)

// A process is a Store whose caches can be watched.
type process struct {
	store  *levee.Store
	caches []*levee.Cache[tellingKey, work.Product]
}

// openProcess returns once a cache of each name is linked to Redis.
func (l *Lab) openProcess(ctx context.Context, db *work.Database, names ...string) (_ *process, err error) {
	p := new(process)
	if p.store, err = levee.OpenStore(l.redis.URL(), levee.StoreConfig{Logger: contender.Quiet}); err != nil {
		return nil, err
	}
	for _, name := range names {
		cache, err := levee.New(levee.Config[tellingKey, work.Product]{
			Name: name, TTL: contender.TTL, Store: p.store, Logger: contender.Quiet,
			Load: func(ctx context.Context, k tellingKey) (work.Product, error) {
				return db.Load(ctx, work.NewKey(k.id).Text)
			},
		})
		if err != nil {
			return nil, errors.Join(err, p.close())
		}
		p.caches = append(p.caches, cache)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for _, cache := range p.caches {
		if err := cache.WaitSynced(ctx); err != nil {
			return nil, errors.Join(err, p.close())
		}
	}
	return p, nil
}

func (p *process) close() error {
	for _, cache := range p.caches {
		_ = cache.Close() // never fails
	}
	return p.store.Close()
}

// read checks that the first cache finds the keys at a revision, and waits for its fills.
func (p *process) read(ctx context.Context, keys []work.Key, revision int64) error {
	cache := p.caches[0]
	err := each(keys, func(_ int, key work.Key) error {
		got, err := cache.Get(ctx, tellingKey{key.ID})
		if err == nil && got != work.NewProduct(key.ID, revision) {
			err = fmt.Errorf("found %+v, not revision %d", got, revision)
		}
		return blame(key.Text, err)
	})
	if err != nil {
		return err
	}
	return await(ctx, "levee's fills", 200*time.Microsecond, func() bool { return cache.Stats().Flights == 0 })
}

// processes have one cache each.
type processes []*process

// openProcesses opens n at once, with the cache that contender.Levee has. Each has
// made a write, so its connections are open and its scripts loaded.
func (l *Lab) openProcesses(ctx context.Context, db *work.Database, n int) (processes, error) {
	ps := make(processes, n)
	err := together(n, func(i int, _ time.Time) (err error) {
		if ps[i], err = l.openProcess(ctx, db, contender.CacheName); err != nil {
			return err
		}
		return ignoreDeferred(ps[i].caches[0].Invalidate(ctx, tellingKey{l.newKey().ID}))
	})
	if err == nil {
		err = ps.sync(ctx)
	}
	if err != nil {
		ps.close()
		return nil, err
	}
	return ps, nil
}

func (ps processes) close() {
	for _, p := range ps {
		if p != nil {
			_ = p.close() // at worst a write is lost to a server that is about to be emptied
		}
	}
}

func (ps processes) relinks() (n uint64) {
	for _, p := range ps {
		n += p.store.Stats().Relinks
	}
	return n
}

// sync waits until every process is linked and has sent its deferred writes.
func (ps processes) sync(ctx context.Context) error {
	return await(ctx, "the fleet to recover", 20*time.Millisecond, func() bool {
		for _, p := range ps {
			if s := p.store.Stats(); !s.Linked || s.ShardsDown > 0 || s.PendingWrites > 0 {
				return false
			}
		}
		return true
	})
}

// read checks that every process finds the keys at a revision, and leaves each with local copies.
func (ps processes) read(ctx context.Context, keys []work.Key, revision int64) error {
	for _, p := range ps {
		if err := p.read(ctx, keys, revision); err != nil {
			return err
		}
	}
	return nil
}
