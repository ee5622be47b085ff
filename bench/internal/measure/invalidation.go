package measure

import (
	"cmp"
	"context"
	"errors"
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
	open := map[string]func(context.Context) (*route, error){contender.Levee.Name: l.leveeRoute, contender.Publish.Name: l.bareRoute}
	p50, p99 := make(map[string]report.Series), make(map[string]report.Series)
	ls, err := l.race(ctx, []contender.Contender{contender.Levee, contender.Publish}, func(c contender.Contender) (entrant, error) {
		r, err := open[c.Name](ctx)
		if err != nil {
			return entrant{}, err
		}
		warm := false
		return entrant{close: r.close, turn: func(time.Duration) (_ sample, err error) {
			micros := make(report.Series, l.Invalidations)
			runtime.GC()
			for i := range micros {
				if micros[i], err = r.time(); err != nil {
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

// time sends one write. The observer sleeps until it is heard, since one that
// polled all along would take a core from the path that it times.
func (r *route) time() (micros float64, _ error) {
	if err := r.prepare(); err != nil {
		return 0, err
	}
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

// A tellingKey signals when levee decodes it, which a cache does on hearing of a
// write, just before it drops its copy. The public API has no other such hook.
type tellingKey struct{ text string }

var keyDecoded = make(chan struct{}, 1)

func (k tellingKey) MarshalText() ([]byte, error) { return []byte(k.text), nil }

func (k *tellingKey) UnmarshalText(text []byte) error {
	k.text = string(text)
	signal(keyDecoded)
	return nil
}

func (l *Lab) leveeRoute(ctx context.Context) (*route, error) {
	db, key := new(work.Database), l.newKey()
	writer, err := contender.Levee.Open(ctx, l.setup(db))
	if err != nil {
		return nil, err
	}
	store, err := levee.OpenStore(l.redis.URL(), levee.StoreConfig{Logger: contender.Quiet})
	if err != nil {
		writer.Close()
		return nil, err
	}
	reader, err := levee.New(levee.Config[tellingKey, work.Product]{
		Name: writer.Cache.Name(), TTL: contender.TTL, Store: store, Logger: contender.Quiet,
		Load: func(ctx context.Context, k tellingKey) (work.Product, error) { return db.Load(ctx, k.text) },
	})
	if err != nil {
		writer.Close()
		return nil, errors.Join(err, store.Close())
	}
	r := &route{
		prepare: func() error {
			want := work.NewProduct(key.ID, db.Revision.Load())
			_, err := reader.Get(ctx, tellingKey{key.Text})
			// The local copy may be stored only once Redis has acknowledged the fill.
			err = cmp.Or(err, await(ctx, "the reader's fill", 50*time.Microsecond, func() bool { return reader.Stats().Flights == 0 }))
			got, again := reader.Lookup(ctx, tellingKey{key.Text})
			if err = cmp.Or(err, again); err == nil && (got.Value != want || got.Source != levee.FromLocal) {
				err = fmt.Errorf("read %+v, not a local copy of revision %d", got, want.Revision)
			}
			return err
		},
		send: func() error {
			db.Revision.Add(1)
			return writer.Invalidate(ctx, key.Text)
		},
		heard:   keyDecoded,
		applied: func() bool { return reader.Stats().LocalEntries == 0 },
		close: func() {
			_, _ = reader.Close(), store.Close()
			writer.Close()
		},
	}
	synced, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := reader.WaitSynced(synced); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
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
