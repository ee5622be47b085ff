package measure

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee"
	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

// A route carries news of a write from one client to another.
type route struct {
	// prepare runs before the clock starts.
	prepare, send func() error
	// heard is signalled by the goroutine that reads the subscription, and applied
	// reports whether the news has taken effect since.
	heard   chan struct{}
	applied func() bool
	close   func()
}

func (l *Lab) invalidation(ctx context.Context) error {
	const title = "An invalidation reaching another Store"
	p50, p99 := make(map[string]report.Series), make(map[string]report.Series)
	ls, err := l.race(ctx, []contender.Contender{contender.Levee, contender.Publish}, func(c contender.Contender) (entrant, error) {
		r, err := l.openRoute(ctx, c)
		if err != nil {
			return entrant{}, err
		}
		warm := false
		return entrant{close: r.close, turn: func(time.Duration) (_ sample, err error) {
			micros := make(report.Series, l.Invalidations)
			runtime.GC()
			for i := range micros {
				if micros[i], err = r.time(0); err != nil {
					return sample{}, err
				}
			}
			if warm {
				p50[c.Name], p99[c.Name] = append(p50[c.Name], micros.Median()), append(p99[c.Name], micros.Percentile(99))
			}
			warm = true
			return sample{}, r.prepare() // checks the last write as the others were
		}}, nil
	})
	if err != nil {
		return err
	}
	t := report.Table{
		Title: title,
		Note: fmt.Sprintf("From the call of Invalidate until the other Store's local copy is gone, %s times a round. "+
			"Both Stores are in this process, as are both ends of the bare PUBLISH.", report.Number(l.Invalidations)),
		Head: []string{"Contender", "p50, µs", "p99, µs"},
	}
	for _, n := range ls {
		t.Add(n.Name, p50[n.Name].String(), p99[n.Name].String())
	}
	t.Print(l.out)
	l.judge(title, "p99 ÷ a bare publish-to-receive", report.AtMost(5), p99[contender.Levee.Name].Over(p99[contender.Publish.Name]))
	return nil
}

// time sends one write, after a gap. The observer sleeps until it is heard, since one
// that polled all along would take a core from the path that it times.
func (r *route) time(gap time.Duration) (micros float64, _ error) {
	if err := r.prepare(); err != nil {
		return 0, err
	}
	time.Sleep(gap)
	select {
	case <-r.heard: // left from prepare
	default:
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var start, end time.Time
	err := together(2, func(role int, _ time.Time) error {
		if role == 0 {
			start = time.Now()
			return r.send()
		}
		select {
		case <-r.heard:
		case <-ctx.Done():
		}
		for !r.applied() && ctx.Err() == nil {
			runtime.Gosched()
		}
		end = time.Now()
		return blame("waiting for a write to arrive", ctx.Err())
	})
	return float64(end.Sub(start)) / float64(time.Microsecond), err
}

func signal(heard chan struct{}) {
	select {
	case heard <- struct{}{}:
	default:
	}
}

func (l *Lab) openRoute(ctx context.Context, c contender.Contender) (*route, error) {
	if c.Name == contender.Publish.Name {
		return l.bareRoute(ctx)
	}
	return l.leveeRoute(ctx)
}

func (l *Lab) leveeRoute(ctx context.Context) (*route, error) {
	db, key := new(work.Database), l.newKey()
	writer, err := contender.Levee.Open(ctx, l.setup(db))
	if err != nil {
		return nil, err
	}
	p, err := l.openProcess(ctx, db, writer.Cache.Name())
	if err != nil {
		writer.Close()
		return nil, err
	}
	reader, heard := p.caches[0], make(chan struct{}, 1)
	stop := watch([]work.Key{key}, func(int) { signal(heard) })
	return &route{
		prepare: func() error {
			want := work.NewProduct(key.ID, db.Revision.Load())
			_, err := reader.Get(ctx, tellingKey{key.ID})
			// The local copy may be stored only once Redis has acknowledged the fill.
			err = cmp.Or(err, await(ctx, "the reader's fill", 50*time.Microsecond, func() bool { return reader.Stats().Flights == 0 }))
			got, again := reader.Lookup(ctx, tellingKey{key.ID})
			if err = cmp.Or(err, again); err == nil && (got.Value != want || got.Source != levee.FromLocal) {
				err = fmt.Errorf("read %+v, not a local copy of revision %d", got, want.Revision)
			}
			return err
		},
		send: func() error {
			db.Revision.Add(1)
			return writer.Invalidate(ctx, key.Text)
		},
		heard:   heard,
		applied: func() bool { return reader.Stats().LocalEntries == 0 },
		close: func() {
			stop()
			_ = p.close()
			writer.Close()
		},
	}, nil
}

func (l *Lab) bareRoute(ctx context.Context) (*route, error) {
	const channel = "bare"
	client, key := redis.NewClient(&redis.Options{Addr: l.redis.Addr()}), l.newKey()
	subscription := client.Subscribe(ctx, channel)
	r := &route{
		prepare: func() error { return nil },
		send:    func() error { return client.Publish(ctx, channel, key.Text).Err() },
		heard:   make(chan struct{}, 1),
		applied: func() bool { return true },
		close:   func() { _, _ = subscription.Close(), client.Close() },
	}
	if _, err := subscription.Receive(ctx); err != nil {
		r.close()
		return nil, err
	}
	go func() {
		for {
			if m, err := subscription.ReceiveMessage(ctx); err != nil || m.Payload != key.Text {
				return
			}
			signal(r.heard)
		}
	}()
	return r, nil
}
