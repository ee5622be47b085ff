package measure

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

const largeTitle = "One large Invalidate"

// largeWrite times one Invalidate of many keys, in fleets of each size.
func (l *Lab) largeWrite(ctx context.Context) error {
	if !l.picked(contender.Levee) {
		return nil
	}
	t := report.Table{
		Title: largeTitle,
		Note: "Redis and one other Store hold every key. The keys are heard when the call has returned, " +
			"every other Store has dropped each of them, and that Store's copies are gone.",
		Head: []string{
			"Stores", "Keys", "Rounds", "Acknowledged, keys a second", "Also heard, keys a second",
			"Redis CPU for each key, µs", "Commands for each key, with those that scripts call", "With a call for each key, keys a second",
		},
	}
	defer t.Print(l.out) // if a size is too much for the machine, the smaller ones are still of use
	for _, n := range l.LargeStores {
		if err := l.largeWriteAmong(ctx, n, &t); err != nil {
			return blame(fmt.Sprint(n, " Stores"), err)
		}
	}
	return nil
}

func (l *Lab) largeWriteAmong(ctx context.Context, stores int, t *report.Table) error {
	db, keys, bystander := new(work.Database), l.newKeys(l.LargeWrite), l.newKeys(1)
	// The writer's keys are strings, so only the other Stores tell the watch.
	writer, err := contender.Levee.Open(ctx, l.setup(db))
	if err != nil {
		return err
	}
	defer writer.Close()
	others, err := l.openProcesses(ctx, db, stores-1)
	if err != nil {
		return err
	}
	defer others.close()
	reader := others[0]
	if err := writer.Invalidate(ctx, l.newKey().Text); err != nil { // loads the scripts
		return err
	}
	singles, began := l.newKeys(l.Writes), time.Now()
	for _, key := range singles {
		if err := writer.Invalidate(ctx, key.Text); err != nil {
			return err
		}
	}
	oneByOne := float64(len(singles)) / time.Since(began).Seconds()
	if err := reader.read(ctx, append(bystander, keys...), 0); err != nil {
		return err
	}

	var acknowledged, heard, cpu, commands report.Series
	cache, texts, n := reader.caches[0], work.Texts(keys), float64(len(keys))
	// Filling the keys again takes longer than the write, so time limits the rounds too.
	for end := time.Now().Add(l.Writing); len(heard) == 0 || len(heard) < l.Rounds && time.Now().Before(end); {
		if err := expect("local copies", int64(cache.Stats().LocalEntries), int64(len(keys)+1)); err != nil {
			return err
		}
		revision := db.Revision.Add(1)
		counts := make([]atomic.Int32, len(keys))
		runtime.GC()
		stop := watch(keys, func(i int) { counts[i].Add(1) })
		used, err := probe.Use(ctx, func() error {
			start := time.Now()
			if err := writer.Cache.Invalidate(ctx, texts...); err != nil {
				return err
			}
			acknowledged = append(acknowledged, n/time.Since(start).Seconds())
			next := 0 // the first key that some Store has yet to drop
			err := await(ctx, "the other Stores to drop the keys", 200*time.Microsecond, func() bool {
				for next < len(keys) && int(counts[next].Load()) >= len(others) {
					next++
				}
				return next == len(keys) && cache.Stats().LocalEntries <= 1
			})
			heard = append(heard, n/time.Since(start).Seconds())
			return err
		}, l.redis.Client())
		stop()
		if err != nil {
			return err
		}
		cpu, commands = append(cpu, 1e6*used.CPUSeconds/n), append(commands, used.Commands/n)

		// Clearing the whole cache would be quick, and is not what was asked for.
		if got, err := cache.Lookup(ctx, tellingKey{bystander[0].ID}); err != nil || got.Source != levee.FromLocal {
			return errors.Join(errors.New("a key that was not written lost its local copy"), err)
		}
		if err := reader.read(ctx, keys, revision); err != nil {
			return err
		}
	}
	t.Add(report.Number(stores), report.Number(len(keys)), report.Number(len(heard)), acknowledged.String(), heard.String(), cpu.String(), report.Number(commands.Median()), report.Number(oneByOne))
	l.judge(fmt.Sprint(largeTitle, " among ", stores), "keys a second, acknowledged and heard", report.NoTarget, heard)
	return nil
}
