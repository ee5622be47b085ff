package measure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

func (l *Lab) redisParallel(ctx context.Context, in setting) error {
	title := fmt.Sprintf("Redis hit, %d goroutines%s", goroutines, in.suffix)
	ls, err := l.redisHits(ctx, in, title, goroutines, librariesAnd(contender.PipelinedGet, contender.PlainGet))
	l.judge(title, "speed ÷ a pipelined GET and decode", in.target(report.AtLeast(0.85)), ls.speedOver(contender.PipelinedGet))
	l.judgeAgainstPeers(title, ls, in.target(report.Above(1)))
	return err
}

func (l *Lab) redisSerial(ctx context.Context, in setting) error {
	title := "Redis hit, one goroutine" + in.suffix
	ls, err := l.redisHits(ctx, in, title, 1, librariesAnd(contender.PlainGet))
	l.judge(title, "speed ÷ a plain GET and decode", in.target(report.AtLeast(0.85)), ls.speedOver(contender.PlainGet))
	return err
}

// ownAllocations leaves out what go-redis and encoding/json allocate for a read of
// levee's record, by subtracting a floor that does nothing else.
func (l *Lab) ownAllocations(ctx context.Context, in setting) error {
	const title = "Allocations in a Redis hit, one goroutine"
	ls, err := l.redisHits(ctx, in, title, 1, []contender.Contender{contender.Levee, contender.HMGet})
	l.judge(title, "allocations a read, less those of a bare HMGET and decode", report.AtMost(5),
		ls.of(contender.Levee).allocs.Less(ls.of(contender.HMGet).allocs))
	return err
}

func librariesAnd(floors ...contender.Contender) []contender.Contender {
	return slices.Concat(contender.Libraries, floors)
}

func (l *Lab) redisHits(ctx context.Context, in setting, title string, workers int, field []contender.Contender) (lanes, error) {
	share := max(l.Keys/workers, 1)
	ls, err := l.race(ctx, field, func(c contender.Contender) (entrant, error) {
		db, keys := new(work.Database), l.newKeys(share*workers)
		client, err := in.open(ctx, c, contender.Setup{DB: db})
		if err != nil {
			return entrant{}, err
		}
		// Workers share no key, or coalescing would pass for speed.
		reads := readLoop(ctx, client, slices.Collect(slices.Chunk(keys, share)))
		turn := func(length time.Duration) (sample, error) {
			return in.fromRedis(ctx, client, db, 1, func() (sample, error) { return drive(workers, length, reads) })
		}
		return entrant{turn, client.Close}, fillRedis(ctx, client, db, func() error { return readAll(ctx, client, keys) })
	})
	ls.table(title, fmt.Sprintf("Local tiers are off. %s keys, none shared between goroutines. Times are wall time ÷ reads.",
		report.Number(share*workers)), "read").Print(l.out)
	return ls, err
}

// fillRedis repeats read, by a client with no local tier, until it loads nothing.
func fillRedis(ctx context.Context, c *contender.Client, db *work.Database, read func() error) (err error) {
	waited := await(ctx, "Redis to hold every key", 10*time.Millisecond, func() bool {
		before := db.Loads()
		err = cmp.Or(read(), group{c}.awaitFills(ctx))
		return err != nil || db.Loads() == before
	})
	return cmp.Or(err, waited)
}

// fromRedis checks that the server answered every key that timed read.
func (in setting) fromRedis(ctx context.Context, c *contender.Client, db *work.Database, keysPerOp int64, timed func() (sample, error)) (s sample, err error) {
	loads, hits := db.Loads(), redisHitsOf(c)
	used, err := probe.Use(ctx, func() (err error) {
		s, err = timed()
		return err
	}, in.servers...)
	if err := cmp.Or(err, expect("loads", db.Loads()-loads, 0)); err != nil {
		return s, err
	}
	reads := s.ops * keysPerOp
	if int64(used.Hits) < reads { // heartbeats can add a few
		return s, fmt.Errorf("the server found %.0f keys for %d reads", used.Hits, reads)
	}
	if c.Cache != nil {
		err = expect("Redis hits in Stats", redisHitsOf(c)-hits, uint64(reads))
	}
	return s, err
}

func redisHitsOf(c *contender.Client) uint64 {
	if c.Cache == nil {
		return 0
	}
	return c.Cache.Stats().RedisHits
}
