package measure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

func (l *Lab) coldMisses(ctx context.Context, in setting) error {
	title := fmt.Sprintf("Cold miss, %d goroutines%s", goroutines, in.suffix)
	ls, err := l.race(ctx, contender.Libraries, func(c contender.Contender) (entrant, error) {
		db := new(work.Database)
		client, err := in.open(ctx, c, l.setup(db))
		if err != nil {
			return entrant{}, err
		}
		witness, err := in.open(ctx, c, contender.Setup{DB: db})
		if err != nil {
			return entrant{close: client.Close}, err
		}
		turn := func(length time.Duration) (sample, error) {
			return l.coldTurn(ctx, in.admin, client, witness, db, length)
		}
		return entrant{turn, group{client, witness}.close}, nil
	})
	ls.table(title, "Every read is of a new key, and its load takes no time. Local tiers are on. The clock runs until Redis holds every key.", "read").Print(l.out)
	l.judgeAgainstPeers(title, ls, in.target(report.AtLeast(1.25)))
	return err
}

// coldTurn has the witness, which has no local tier, show that fills reached Redis.
func (l *Lab) coldTurn(ctx context.Context, admin redis.Cmdable, c, witness *contender.Client, db *work.Database, length time.Duration) (sample, error) {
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
	err = await(ctx, "the fills", 200*time.Microsecond, func() bool {
		return admin.DBSize(ctx).Val() >= stored+s.ops-slack && (c.Cache == nil || leveeHasFilled(ctx, admin, c, last))
	})
	s.elapsed += time.Since(answered)
	if err := cmp.Or(err, expect("loads", db.Loads()-loads, s.ops)); err != nil {
		return s, err
	}
	time.Sleep(10 * time.Millisecond) // for fills within the slack
	return s, cmp.Or(readAll(ctx, witness, last), expect("loads of keys that were just filled", db.Loads()-loads-s.ops, 0))
}

// leveeHasFilled is needed because a lease already makes levee's record, so the
// number of keys in Redis would not show a fill that follows the answer.
func leveeHasFilled(ctx context.Context, admin redis.Cmdable, c *contender.Client, last []work.Key) bool {
	if hasFlights(c) {
		return false
	}
	pipe, filled := admin.Pipeline(), make([]*redis.BoolCmd, len(last))
	for i, key := range last {
		filled[i] = pipe.HExists(ctx, contender.RecordPrefix+key.Text, contender.ValueField)
	}
	_, err := pipe.Exec(ctx)
	return err == nil && !slices.ContainsFunc(filled, func(cmd *redis.BoolCmd) bool { return !cmd.Val() })
}
