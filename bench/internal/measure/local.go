package measure

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

const (
	zipfExponent = 1.01 // math/rand needs more than 1
	zipfDraws    = 1 << 16
	// Background work is in the count, so it is never exactly zero. One allocation
	// in the read itself would give 1.
	noAllocation = 0.01
)

func (l *Lab) localSerial(ctx context.Context) error {
	return l.localHits(ctx, "Local hit, serial", 1)
}

func (l *Lab) localParallel(ctx context.Context) error {
	return l.localHits(ctx, "Local hit, parallel", runtime.GOMAXPROCS(0))
}

func (l *Lab) localHits(ctx context.Context, title string, workers int) error {
	field := []contender.Contender{contender.Levee, contender.Otter, contender.OtterCoarse,
		contender.GoRedisCache, contender.Sturdyc, contender.RueidisAside}
	ls, err := l.race(ctx, field, func(c contender.Contender) (entrant, error) {
		r := &localReader{lab: l, contender: c, keys: l.newKeys(l.Keys)}
		lists := zipfLists(r.keys, workers)
		return entrant{close: r.close, turn: func(length time.Duration) (sample, error) { return r.turn(ctx, lists, length) }}, nil
	})
	if err != nil || len(ls) == 0 {
		return err
	}
	own, err := l.loopCost(ctx, workers)
	if err != nil {
		return err
	}
	ls.table(title, fmt.Sprintf("Zipf (s = %v) over %s keys; goroutines: %d. Times are wall time ÷ reads, and include %s ns of the harness's loop.",
		zipfExponent, report.Number(l.Keys), workers, report.Number(own)), "read").Print(l.out)

	levee := ls.of(contender.Levee)
	l.judge(title, "allocations a read, with background work", report.Under(noAllocation), levee.allocs)
	l.judge(title, "time ÷ otter's with its default clock", report.AtMost(1.14), levee.nanos.Over(ls.of(contender.Otter).nanos))
	l.judge(title, "time ÷ otter's with a CoarseClock", report.NoTarget, levee.nanos.Over(ls.of(contender.OtterCoarse).nanos))
	l.judgeAgainstPeers(title, ls, report.NoTarget)
	return nil
}

// zipfLists draws ahead of time, as a draw costs about as much as a hit. Every
// contender gets the same ranks.
func zipfLists(keys []work.Key, workers int) [][]work.Key {
	lists := make([][]work.Key, workers)
	for worker := range lists {
		ranks := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(worker))), zipfExponent, 1, uint64(len(keys)-1))
		lists[worker] = make([]work.Key, zipfDraws)
		for i := range zipfDraws {
			lists[worker][i] = keys[ranks.Uint64()]
		}
	}
	return lists
}

// loopCost times the loop around a read that does nothing.
func (l *Lab) loopCost(ctx context.Context, workers int) (nanos float64, _ error) {
	key := l.newKey()
	value := work.NewProduct(key.ID, 0)
	empty := &contender.Client{Get: func(context.Context, string) (work.Product, error) { return value, nil }}
	s, err := drive(workers, min(l.Length, 100*time.Millisecond), readLoop(ctx, empty, zipfLists([]work.Key{key}, workers)))
	return float64(s.elapsed) / float64(s.ops), err
}

// A localReader is a client whose local tier holds all of its keys.
type localReader struct {
	lab       *Lab
	contender contender.Contender
	keys      []work.Key
	db        work.Database
	meter     probe.Meter
	client    *contender.Client
	opened    time.Time
}

func (r *localReader) turn(ctx context.Context, lists [][]work.Key, length time.Duration) (sample, error) {
	// A long run outlives the local copies, and their renewal is not a local hit.
	if r.client == nil || time.Since(r.opened)+length > contender.LocalTTL*3/4 {
		if err := r.warm(ctx); err != nil {
			return sample{}, err
		}
	}
	loads, sent := r.db.Loads(), r.meter.Sent.Load()
	s, err := drive(len(lists), length, readLoop(ctx, r.client, lists))
	return s, cmp.Or(err, expect("loads", r.db.Loads()-loads, 0), expect("keys sent to Redis", r.meter.Sent.Load()-sent, 0))
}

func (r *localReader) warm(ctx context.Context) (err error) {
	r.close()
	setup := r.lab.setup(&r.db)
	setup.Meter, r.opened = &r.meter, time.Now()
	if r.client, err = r.contender.Open(ctx, setup); err != nil {
		return err
	}
	// One pass is not enough: sturdyc writes to Redis behind the read, and rueidis
	// keeps a value only when it has read it back.
	waited := await(ctx, "a pass over the keys that stays in the process", 20*time.Millisecond, func() bool {
		before := r.db.Loads() + r.meter.Sent.Load()
		err = cmp.Or(readAll(ctx, r.client, r.keys), group{r.client}.awaitFills(ctx))
		time.Sleep(20 * time.Millisecond)
		return err != nil || r.db.Loads()+r.meter.Sent.Load() == before
	})
	return cmp.Or(err, waited)
}

func (r *localReader) close() {
	if r.client != nil {
		r.client.Close()
		r.client = nil
	}
}
