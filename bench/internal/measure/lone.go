package measure

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
	"github.com/levee/levee/internal/scratch"
)

// loneMiss counts the round trips that a caller waits for. It makes each one so
// long that the rest of a read is small beside it, and so needs no help from the library.
func (l *Lab) loneMiss(ctx context.Context) error {
	const title = "Lone miss"
	ls, err := l.race(ctx, contender.Libraries, func(c contender.Contender) (entrant, error) { return l.distantReader(ctx, c) })
	t := report.Table{
		Title: title,
		Note: fmt.Sprintf("An idle client reads one new key in each round, and its load takes no time. A proxy delays each reply from Redis by %v. "+
			"Round trips are the time ÷ that delay, rounded down, so a fill that follows the answer is not among them.", l.RoundTrip),
		Head: []string{"Contender", "ms a read", "Round trips waited for"},
	}
	for _, n := range ls {
		var trips report.Series
		for _, nanos := range n.nanos {
			trips = append(trips, math.Floor(nanos/float64(l.RoundTrip)))
		}
		t.Add(n.Name, report.Number(n.nanos.Median()/float64(time.Millisecond)), trips.String())
		if !n.Peer {
			l.judge(title, "round trips waited for", report.AtMost(2), trips)
		}
	}
	t.Print(l.out)
	return err
}

// distantReader returns an entrant whose turn is one cold read through a slow proxy.
func (l *Lab) distantReader(ctx context.Context, c contender.Contender) (entrant, error) {
	proxy, err := scratch.StartProxy(l.redis.Addr())
	if err != nil {
		return entrant{}, err
	}
	var reader, witness *contender.Client
	e := entrant{close: func() {
		proxy.Delay(0)
		group{reader, witness}.close()
		_ = proxy.Close() // nothing uses it again
	}}
	db := new(work.Database)
	setup := l.setup(db)
	setup.Addr = proxy.Addr()
	if reader, err = c.Open(ctx, setup); err != nil {
		return e, err
	}
	if witness, err = c.Open(ctx, contender.Setup{Addr: l.redis.Addr(), DB: db}); err != nil {
		return e, err
	}
	// This opens the client's connections, whose handshakes are no part of a miss.
	if err := cmp.Or(readAll(ctx, reader, l.newKeys(goroutines)), group{reader}.awaitFills(ctx)); err != nil {
		return e, err
	}
	// After so many misses in a row levee would skip its first read of Redis. A Redis
	// hit ends that, so that the measurement is of the slower, usual case.
	shared := l.newKeys(1)
	if err := cmp.Or(readAll(ctx, witness, shared), group{witness}.awaitFills(ctx), readAll(ctx, reader, shared)); err != nil {
		return e, err
	}
	proxy.Delay(l.RoundTrip)

	e.turn = func(time.Duration) (sample, error) {
		key, loads, start := l.newKey(), db.Loads(), time.Now()
		p, err := reader.Get(ctx, key.Text)
		s := sample{ops: 1, elapsed: time.Since(start)}
		// What follows the answer must end before the client is idle again. The witness
		// then shows that the read did not save time by leaving Redis out.
		// Only levee can say when that is, so the peers are given time for it.
		time.Sleep(2 * l.RoundTrip)
		err = cmp.Or(key.Check(p, err), group{reader}.awaitFills(ctx))
		return s, cmp.Or(err, key.Check(witness.Get(ctx, key.Text)), expect("loads of one key", db.Loads()-loads, 1))
	}
	return e, nil
}
