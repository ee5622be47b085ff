package measure

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

const (
	batchSize = 100
	// Successive batches differ, as sturdyc would answer a repeat from the flight
	// that has just ended.
	batches = 20
)

func (l *Lab) batch(ctx context.Context, in setting) error {
	title := fmt.Sprintf("GetMany of %d Redis hits", batchSize)
	trips := make(map[string]report.Series)
	field := []contender.Contender{contender.Levee, contender.Sturdyc, contender.PipelinedGet}
	ls, err := l.race(ctx, field, func(c contender.Contender) (entrant, error) {
		db, meter, keys := new(work.Database), new(probe.Meter), l.newKeys(batches*batchSize)
		client, err := in.open(ctx, c, contender.Setup{DB: db, Meter: meter})
		if err != nil {
			return entrant{}, err
		}
		texts, next := work.Texts(keys), 0
		read := func() error {
			from := next % batches * batchSize
			next++
			found, err := client.GetMany(ctx, texts[from:from+batchSize])
			for _, key := range keys[from : from+batchSize] {
				if err := key.Check(found[key.Text], err); err != nil {
					return err
				}
			}
			return nil
		}
		turn := func(length time.Duration) (sample, error) {
			before := meter.Trips.Load()
			s, err := in.fromRedis(ctx, client, db, batchSize, func() (sample, error) { return drive(1, length, repeat(read)) })
			trips[c.Name] = append(trips[c.Name], float64(meter.Trips.Load()-before)/float64(s.ops))
			return s, err
		}
		e := entrant{turn, client.Close}
		if err := readAll(ctx, client, keys); err != nil { // the floor's batch does not load
			return e, err
		}
		return e, fillRedis(ctx, client, db, func() (err error) {
			for i := 0; i < batches && err == nil; i++ {
				err = read()
			}
			return err
		})
	})
	t := ls.table(title, "One goroutine, with local tiers off. Round trips are counted on the connections. The other peers have no batch read.", "batch")
	t.Head = append(t.Head, "Round trips a batch")
	for i, n := range ls {
		timed := trips[n.Name][1:] // the first turn warms up
		t.Rows[i] = append(t.Rows[i], timed.String())
		if n.Name == contender.Levee.Name {
			l.judge(title, "round trips", report.AtMost(1), timed)
		}
	}
	t.Print(l.out)
	l.judge(title, "speed ÷ one pipeline of GETs and decode", report.AtLeast(0.8), ls.speedOver(contender.PipelinedGet))
	return err
}

func repeat(op func() error) loop {
	return func(_ int, stop *atomic.Bool) (ops int64, _ error) {
		for {
			err := op()
			if ops++; err != nil || stop.Load() {
				return ops, err
			}
		}
	}
}
