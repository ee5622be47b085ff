package measure

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

func (l *Lab) coldMisses(ctx context.Context) error {
	title := fmt.Sprintf("Cold miss, %d goroutines", goroutines)
	ls, err := l.race(ctx, contender.Libraries, func(c contender.Contender) (entrant, error) {
		db := new(work.Database)
		g, err := openGroup(ctx, c, 1, l.setup(db))
		if err != nil {
			return entrant{}, err
		}
		witness, err := c.Open(ctx, contender.Setup{Addr: l.redis.Addr(), DB: db})
		if err != nil {
			return entrant{close: g.close}, err
		}
		turn := func(length time.Duration) (sample, error) { return l.coldTurn(ctx, g[0], witness, db, length) }
		return entrant{turn, append(g, witness).close}, nil
	})
	ls.table(title, "Every read is of a new key, and its load takes no time. Local tiers are on. The clock runs until Redis holds every key.", "read").Print(l.out)
	l.judgeAgainstPeers(title, ls, report.AtLeast(1.25))
	return err
}

// coldTurn has the witness, which has no local tier, show that fills reached Redis.
func (l *Lab) coldTurn(ctx context.Context, c, witness *contender.Client, db *work.Database, length time.Duration) (sample, error) {
	admin := l.redis.Client()
	stored, err := admin.DBSize(ctx).Result()
	if err != nil {
		return sample{}, err
	}
	loads, last := db.Loads(), make([]work.Key, goroutines)
	s, err := drive(goroutines, length, func(worker int, stop *atomic.Bool) (ops int64, _ error) {
		for {
			key := l.newKey()
			if err := key.Check(c.Get(ctx, key.Text)); err != nil {
				return ops, err
			}
			if ops++; stop.Load() {
				last[worker] = key
				return ops, nil
			}
		}
	})
	if err != nil {
		return s, err
	}
	// sturdyc fills Redis after it has answered. That is part of its miss, and
	// would otherwise be paid in the next contender's turn. The slack is for keys
	// that are not values and come and go, such as rueidisaside's client marker.
	const slack = 2
	answered := time.Now()
	err = await(ctx, "the fills", 200*time.Microsecond, func() bool { return admin.DBSize(ctx).Val() >= stored+s.ops-slack })
	s.elapsed += time.Since(answered)
	if err := cmp.Or(err, expect("loads", db.Loads()-loads, s.ops)); err != nil {
		return s, err
	}
	time.Sleep(10 * time.Millisecond) // for fills within the slack
	return s, cmp.Or(readAll(ctx, witness, last), expect("loads of keys that were just filled", db.Loads()-loads-s.ops, 0))
}
