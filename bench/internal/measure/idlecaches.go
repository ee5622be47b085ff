package measure

import (
	"context"
	"fmt"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

// idleCaches measures what one idle Store costs Redis, with one cache and with many.
func (l *Lab) idleCaches(ctx context.Context) error {
	if !l.picked(contender.Levee) {
		return nil
	}
	const title = "An idle Store with many caches"
	t := report.Table{
		Title: title + ", each second",
		Note:  fmt.Sprintf("Watched for %v under MONITOR, for the commands sent, and for as long again without it.", l.Idle),
		Head:  []string{"Caches", "Commands sent", "With those that scripts call", "Bytes to Redis", "Bytes from Redis", "Redis CPU, ms"},
	}
	defer t.Print(l.out)
	var used [2]probe.Usage
	for i, n := range []int{1, l.Caches} {
		sent, u, err := l.idleWith(ctx, n)
		if err != nil {
			return blame(fmt.Sprint(n, " caches"), err)
		}
		used[i] = u
		t.Add(fleetRow(n, l.Idle.Seconds(), float64(sent), u, 1e3)...)
	}
	// The bounds leave room for one heartbeat more or less in the time watched. Bytes
	// are judged too, since one command can name every cache.
	more, per := used[1].Less(used[0], 1), l.Idle.Seconds()*float64(l.Caches-1)
	l.judge(title, "commands a second for each added cache", report.AtMost(0.01), report.Series{more.Commands / per})
	l.judge(title, "bytes a second for each added cache", report.AtMost(0.5), report.Series{(more.BytesIn + more.BytesOut) / per})
	return nil
}

func (l *Lab) idleWith(ctx context.Context, caches int) (sent int, used probe.Usage, _ error) {
	names := make([]string, caches)
	for i := range names {
		names[i] = fmt.Sprint("products-", i)
	}
	p, err := l.openProcess(ctx, new(work.Database), names...)
	if err != nil {
		return 0, used, err
	}
	defer p.close()
	if err := pause(ctx, l.Idle/3); err != nil { // the last of the work of starting
		return 0, used, err
	}
	admin, wait := l.redis.Client(), func() error { return pause(ctx, l.Idle) }
	count, err := probe.Monitor(ctx, admin, wait)
	if err != nil {
		return 0, used, err
	}
	if used, err = probe.Use(ctx, wait, admin); err != nil {
		return 0, used, err
	}
	// A Store that had lost Redis would cost it nothing.
	if s := p.store.Stats(); !s.Linked {
		return 0, used, fmt.Errorf("the Store is not linked: %+v", s)
	}
	return count.Sent, used, nil
}
