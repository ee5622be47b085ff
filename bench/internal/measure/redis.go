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

func (l *Lab) redisParallel(ctx context.Context) error {
	title := fmt.Sprintf("Redis hit, %d goroutines", goroutines)
	ls, err := l.redisHits(ctx, title, goroutines, contender.PipelinedGet, contender.PlainGet)
	l.judge(title, "speed ÷ a pipelined GET and decode", report.AtLeast(0.9), ls.speedOver(contender.PipelinedGet))
	l.judgeAgainstPeers(title, ls, report.Above(1))
	return err
}

func (l *Lab) redisSerial(ctx context.Context) error {
	const title = "Redis hit, one goroutine"
	ls, err := l.redisHits(ctx, title, 1, contender.PlainGet)
	l.judge(title, "speed ÷ a plain GET and decode", report.AtLeast(0.9), ls.speedOver(contender.PlainGet))
	return err
}

func (l *Lab) redisHits(ctx context.Context, title string, workers int, floors ...contender.Contender) (lanes, error) {
	share := max(l.Keys/workers, 1)
	ls, err := l.race(ctx, slices.Concat(contender.Libraries, floors), func(c contender.Contender) (entrant, error) {
		db, keys := new(work.Database), l.newKeys(share*workers)
		client, err := c.Open(ctx, contender.Setup{Addr: l.redis.Addr(), DB: db})
		if err != nil {
			return entrant{}, err
		}
		// Workers share no key, or coalescing would pass for speed.
		reads := readLoop(ctx, client, slices.Collect(slices.Chunk(keys, share)))
		turn := func(length time.Duration) (sample, error) {
			return l.fromRedis(ctx, client, db, 1, func() (sample, error) { return drive(workers, length, reads) })
		}
		return entrant{turn, client.Close}, fillRedis(ctx, db, func() error { return readAll(ctx, client, keys) })
	})
	ls.table(title, fmt.Sprintf("Local tiers are off. %s keys, none shared between goroutines. Times are wall time ÷ reads.",
		report.Number(share*workers)), "read").Print(l.out)
	return ls, err
}

// fillRedis repeats read, by a client with no local tier, until it loads nothing.
func fillRedis(ctx context.Context, db *work.Database, read func() error) (err error) {
	waited := await(ctx, "Redis to hold every key", 10*time.Millisecond, func() bool {
		before := db.Loads()
		err = read()
		return err != nil || db.Loads() == before
	})
	return cmp.Or(err, waited)
}

// fromRedis checks that the server answered every key that timed read.
func (l *Lab) fromRedis(ctx context.Context, c *contender.Client, db *work.Database, keysPerOp int64, timed func() (sample, error)) (s sample, err error) {
	loads, hits := db.Loads(), redisHitsOf(c)
	used, err := probe.Use(ctx, l.redis.Client(), func() (err error) {
		s, err = timed()
		return err
	})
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
