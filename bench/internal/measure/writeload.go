package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

const (
	// heldKeys is how many of the written keys every Store has a local copy of.
	// Copies of all of them, in every Store, would take minutes to make.
	heldKeys = 16
	// keptRate is the least share of the rate asked for at which a fleet has kept up.
	keptRate = 0.95
	// drainLimit is how long a write may take to arrive once the last has returned.
	drainLimit = 5 * time.Second
)

type loadFigures struct {
	rate             float64       // writes a second, until the last call had returned
	late             report.Series // how many milliseconds after its time each write began
	deferred         int
	relinks          uint64
	missing, repeats int
	delays, longest  report.Series
	gross, net       probe.Usage // for all writes, with and without the idle traffic
}

// writeLoad measures what a steady stream of writes costs Redis, and how soon each
// is heard, as the fleet grows.
func (l *Lab) writeLoad(ctx context.Context) error {
	if !l.picked(contender.Levee) {
		return nil
	}
	title := report.Number(l.WriteRate) + " writes a second"
	cost := report.Table{
		Title: title + ": the cost of each",
		Note: fmt.Sprintf("For %v the Stores take turns to call Invalidate, on a schedule that waits for no call. "+
			"The rate runs until the last call has returned. Costs run until the last write is heard, and are less the idle traffic of that time.", l.Writing),
		Head: []string{
			"Stores", "Writes a second reached", "Deferred", "Commands, with those that scripts call", "Bytes from Redis",
			"Redis CPU, µs", "Redis CPU with the idle traffic, µs",
		},
	}
	delay := report.Table{
		Title: title + ": the delay",
		Note: "From the call of Invalidate until a Store drops the key, over every write and every other Store. " +
			"A start is late when this process is short of CPU. Repeats are writes that a Store applied again. One can stand in for a missed or later delivery, so the figures are exact only with none.",
		Head: []string{"Stores", "Heard", "Repeats", "Relinks", "p50, ms", "p99, ms", "p99 at the last Store, ms", "p99 of a late start, ms"},
	}
	// If a size is too much for the machine, the smaller ones are still of use.
	defer delay.Print(l.out)
	defer cost.Print(l.out)

	writes := max(int(float64(l.WriteRate)*l.Writing.Seconds()), 1)
	per := func(total float64) string { return report.Number(total / float64(writes)) }
	var first loadFigures
	for i, n := range l.WriteStores {
		f, err := l.writeLoadOf(ctx, n, writes)
		if err != nil {
			return blame(fmt.Sprint(n, " Stores"), err)
		}
		cost.Add(report.Number(n), report.Number(f.rate), report.Number(f.deferred),
			per(f.net.Commands), per(f.net.BytesOut), per(1e6*f.net.CPUSeconds), per(1e6*f.gross.CPUSeconds))
		delay.Add(report.Number(n), report.Number(writes*(n-1)-f.missing)+" of "+report.Number(writes*(n-1)), report.Number(f.repeats), fmt.Sprint(f.relinks),
			report.Number(f.delays.Median()), report.Number(f.delays.Percentile(99)), report.Number(f.longest.Percentile(99)), report.Number(f.late.Percentile(99)))

		// A cost or a delay means little unless the fleet kept up, so that is judged too.
		among := fmt.Sprintf("%s among %d", title, n)
		l.judge(among, "rate reached ÷ rate asked for", report.AtLeast(keptRate), report.Series{f.rate / float64(l.WriteRate)})
		l.judge(among, "deliveries missed", report.AtMost(0), report.Series{float64(f.missing)})
		if i == 0 {
			first = f
		}
		if i == len(l.WriteStores)-1 {
			l.judge(among, "p99 of the delay, ms", report.AtMost(25), report.Series{f.delays.Percentile(99)})
			if i > 0 {
				l.judgeGrowth(among, first, f)
			}
		}
	}
	return nil
}

// judgeGrowth compares the cost of a write in the largest fleet and the smallest. In
// a fleet that falls behind, writes pile up and share system calls, so they look cheap.
func (l *Lab) judgeGrowth(among string, small, large loadFigures) {
	figure, target := fmt.Sprint("Redis CPU ÷ that among ", l.WriteStores[0]), report.AtMost(3)
	ratio := report.Series{large.net.CPUSeconds / small.net.CPUSeconds}
	for _, f := range []loadFigures{small, large} {
		if f.rate < keptRate*float64(l.WriteRate) || f.deferred > 0 || f.missing > 0 || f.relinks > 0 {
			l.Targets.Add(among, figure, target.String(), ratio.String()+", but a fleet fell behind", "**missed**")
			return
		}
	}
	l.judge(among, figure, target, ratio)
}

func (l *Lab) writeLoadOf(ctx context.Context, n, writes int) (f loadFigures, err error) {
	admin, db := l.redis.Client(), new(work.Database)
	if err := admin.FlushAll(ctx).Err(); err != nil { // what the last fleet left
		return f, err
	}
	own, err := l.ownDecodings(ctx)
	if err != nil {
		return f, err
	}
	fleet, err := l.openProcesses(ctx, db, n)
	if err != nil {
		return f, err
	}
	defer fleet.close()
	keys := l.newKeys(writes)
	var held []work.Key
	for i := writes - 1; i >= 0; i -= max(writes/heldKeys, 1) {
		held = append(held, keys[i])
	}
	if err := fleet.read(ctx, held, 0); err != nil {
		return f, err
	}
	heard := newArrivals(writes, n, own)
	runtime.GC()
	idleFrom := time.Now()
	idle, err := probe.Use(ctx, func() error { return pause(ctx, l.Idle) }, admin)
	if err != nil {
		return f, err
	}
	idleFor := time.Since(idleFrom)

	db.Revision.Add(1)
	stop := watch(keys, heard.arrive)
	relinks, start := fleet.relinks(), time.Now()
	f.gross, err = probe.Use(ctx, func() error {
		if err := l.writeOnSchedule(ctx, fleet, keys, heard, &f); err != nil {
			return err
		}
		for end := time.Now().Add(drainLimit); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if missing, _ := heard.tally(); missing == 0 || time.Now().After(end) {
				break
			}
		}
		return ctx.Err()
	}, admin)
	stop()
	if err != nil {
		return f, err
	}
	f.net = f.gross.Less(idle, float64(time.Since(start))/float64(idleFor))
	f.missing, f.repeats = heard.tally()
	if err := fleet.sync(ctx); err != nil {
		return f, err
	}
	// A Store whose link broke may miss writes, as it then checks its copies.
	if f.relinks = fleet.relinks() - relinks; f.missing > 0 && f.relinks == 0 && f.deferred == 0 {
		return f, fmt.Errorf("%d deliveries were missed, though no link broke and no write was deferred", f.missing)
	}
	if f.delays, f.longest = heard.delays(); len(f.delays) == 0 {
		return f, errors.New("no write was heard")
	}
	return f, fleet.read(ctx, held, 1)
}

// ownDecodings finds how often a writer decodes the key that it writes, which it
// does to check the key's text as well as to drop its own copy.
func (l *Lab) ownDecodings(ctx context.Context) (int, error) {
	alone, err := l.openProcesses(ctx, new(work.Database), 1)
	if err != nil {
		return 0, err
	}
	defer alone.close()
	var count atomic.Int32
	keys := l.newKeys(1)
	defer watch(keys, func(int) { count.Add(1) })()
	err = alone[0].caches[0].Invalidate(ctx, tellingKey{keys[0].ID})
	return int(count.Load()), err
}

// writeOnSchedule starts each write at its time, in a goroutine of its own, so a
// slow Redis cannot lower the load that is offered to it.
func (l *Lab) writeOnSchedule(ctx context.Context, fleet processes, keys []work.Key, heard *arrivals, f *loadFigures) error {
	ctx, cancel := context.WithTimeout(ctx, l.Writing+drainLimit)
	defer cancel()
	var calls sync.WaitGroup
	errs := make([]error, len(keys))
	f.late = make(report.Series, len(keys))
	start, every := time.Now(), time.Second/time.Duration(l.WriteRate)
	for i := 0; i < len(keys) && ctx.Err() == nil; i++ {
		due := start.Add(time.Duration(i+1) * every)
		time.Sleep(time.Until(due))
		calls.Go(func() {
			f.late[i] = time.Since(due).Seconds() * 1e3
			heard.begin(i)
			errs[i] = fleet[i%len(fleet)].caches[0].Invalidate(ctx, tellingKey{keys[i].ID})
		})
	}
	unfinished := blame("starting the writes", ctx.Err())
	calls.Wait()
	f.rate = float64(len(keys)) / time.Since(start).Seconds()
	for i, err := range errs {
		if errs[i] = ignoreDeferred(err); err != nil {
			f.deferred++
		}
	}
	return cmp.Or(unfinished, cmp.Or(errs...))
}

func ignoreDeferred(err error) error {
	if errors.Is(err, levee.ErrDeferred) {
		return nil
	}
	return err
}
