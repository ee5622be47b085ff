package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/probe"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

// peerBursts bounds the rounds of the peers, which no target depends on.
const peerBursts = 3

type stampedeFigures struct{ loads, p99, sent, all report.Series }

// stampede runs one contender at a time: the server cannot tell whose heartbeats
// it is counting, and the ratio is to the load, not to a peer.
func (l *Lab) stampede(ctx context.Context) error {
	title := fmt.Sprintf("%s callers of one cold key", report.Number(l.Callers))
	t := report.Table{
		Title: title,
		Note: fmt.Sprintf("The callers are spread over %d clients, and the load takes %v. Waits count from the instant at which all are released. "+
			"Commands, heartbeats included, are counted by MONITOR in bursts that are not timed.", instances, l.Load),
		Head: []string{"Contender", "Loads", "p99 wait ÷ load", "Commands sent", "With those that scripts call"},
	}
	for _, c := range l.pick(contender.Libraries...) {
		f, err := l.stampedeOf(ctx, c)
		if err != nil {
			return blame(c.Name, err)
		}
		t.Add(c.Name, f.loads.String(), f.p99.String(), f.sent.String(), f.all.String())
		if !c.Peer {
			l.judge(title, "p99 wait ÷ load", report.AtMost(1.15), f.p99)
			l.judge(title, "Redis commands sent", report.Under(50), f.sent)
			l.judge(title, "Redis commands, with those that scripts call", report.Under(50), f.all)
		}
	}
	t.Print(l.out)
	return nil
}

func (l *Lab) stampedeOf(ctx context.Context, c contender.Contender) (f stampedeFigures, _ error) {
	db := work.Slow(l.Load)
	g, err := openGroup(ctx, c, instances, l.setup(db))
	if err != nil {
		return f, err
	}
	defer g.close()
	if _, err := l.burst(ctx, g); err != nil { // opens connections and loads scripts
		return f, err
	}
	rounds := l.Rounds
	if c.Peer {
		rounds = min(rounds, peerBursts)
	}
	for range rounds {
		runtime.GC()
		before := db.Loads()
		waits, err := l.burst(ctx, g)
		if err != nil {
			return f, err
		}
		if db.Loads() == before {
			return f, errors.New("the key was not cold")
		}
		if err := g.awaitFills(ctx); err != nil { // or MONITOR would count this burst's fill with the next
			return f, err
		}
		f.loads = append(f.loads, float64(db.Loads()-before))
		f.p99 = append(f.p99, waits.Percentile(99)/l.Load.Seconds())

		count, err := probe.Monitor(ctx, l.redis.Client(), func() error {
			_, err := l.burst(ctx, g)
			err = cmp.Or(err, g.awaitFills(ctx))
			time.Sleep(10 * time.Millisecond) // for what is sent behind the answers
			return err
		})
		if err != nil {
			return f, err
		}
		f.sent, f.all = append(f.sent, float64(count.Sent)), append(f.all, float64(count.Sent+count.InScripts))
	}
	return f, nil
}

// burst has all callers read one new key, and returns how many seconds each waited.
func (l *Lab) burst(ctx context.Context, g group) (report.Series, error) {
	key, waits := l.newKey(), make(report.Series, l.Callers)
	return waits, together(l.Callers, func(i int, released time.Time) error {
		p, err := g.get(ctx, i, key)
		waits[i] = time.Since(released).Seconds()
		return key.Check(p, err)
	})
}
