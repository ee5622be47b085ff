package follow_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// benchmark gives each kind servers of its own, a follower in another process, and a reader in this one.
func benchmark(b *testing.B, products int, run func(*testing.B, reader)) {
	for _, k := range kinds {
		b.Run(k.String(), func(b *testing.B) {
			s := newShop(b, k, startServer(b, k.Engine), testserver.Redis(b).URL())
			for first := 5; first <= products; first += 10_000 {
				s.addProducts(first, min(first+9_999, products))
			}
			s.setUp(s.config())
			r := s.reader()
			s.startChild()
			s.awaitCheckpoint()
			s.awaitEmptyOutbox()
			generation := s.generation()
			run(b, r)
			if s.generation() != generation {
				b.Error("the follower fell so far behind that it invalidated everything")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// delay times one update until the reader's copy is gone: from before its statement is sent, and from its return.
func (r reader) delay() (fromSending, fromCommit time.Duration) {
	old := must(r.prices.Get(r.Context(), 1))
	eventually(r, "the value is stored", func() bool { return r.prices.Stats().Flights == 0 })
	time.Sleep(rand.N(50 * time.Millisecond)) // so that commits fall anywhere between two polls
	cached, began := r.prices.With(levee.ReadOptions{NoLoad: true}), time.Now()
	r.exec("UPDATE product SET price = price + 1 WHERE id = 1")
	committed := time.Now()
	for _, err := cached.Get(r.Context(), 1); err == nil; _, err = cached.Get(r.Context(), 1) {
		if time.Sleep(100 * time.Microsecond); time.Since(began) > patience {
			r.Fatal("the copy has stayed")
		}
	}
	fromSending, fromCommit = time.Since(began), time.Since(committed)
	if got := must(r.prices.Get(r.Context(), 1)); got != old+1 {
		r.Fatalf("after %d, the price is %d", old, got)
	}
	return fromSending, fromCommit
}

func reportDelays(b *testing.B, delays []time.Duration) {
	slices.Sort(delays)
	for _, p := range []int{50, 99} {
		b.ReportMetric(delays[(len(delays)*p+99)/100-1].Seconds()*1000, fmt.Sprintf("p%d-ms", p))
	}
}

func BenchmarkLoneCommit(b *testing.B) {
	benchmark(b, 0, func(b *testing.B, r reader) {
		var delays []time.Duration
		for b.Loop() {
			delay, _ := r.delay()
			delays = append(delays, delay)
		}
		reportDelays(b, delays)
	})
}

// BenchmarkFastestStream commits single-row updates in loops on the server, which no client could
// outrun, and which wait for no disk. The rows are too many for a backlog to hide in duplicates.
func BenchmarkFastestStream(b *testing.B) {
	for _, loops := range []int{1, 2} {
		b.Run(fmt.Sprint("loops=", loops), func(b *testing.B) { benchmarkStream(b, loops) })
	}
}

func benchmarkStream(b *testing.B, loops int) {
	const products = 400_000
	benchmark(b, products, func(b *testing.B, r reader) {
		const update = "UPDATE product SET price = price + 1 WHERE id = "
		switch r.Engine {
		case "mysql":
			r.exec("CREATE PROCEDURE stream(i int, last int) WHILE i <= last DO " + update + "i; SET i = i + 1; END WHILE")
		case "postgres":
			r.exec("CREATE PROCEDURE stream(first int, last int) LANGUAGE plpgsql AS $$ BEGIN FOR i IN first..last LOOP " + update + "i; COMMIT; END LOOP; END $$")
		}
		var delays []time.Duration
		var writing time.Duration
		for b.Loop() {
			began, done := time.Now(), make(chan struct{})
			var writers sync.WaitGroup
			for n := range loops {
				first, last := 2+n*products/loops, (n+1)*products/loops
				writers.Go(func() {
					if r.Engine != "sqlite" {
						must(r.admin.Exec(fmt.Sprintf("CALL stream(%d, %d)", first, last)))
						return
					}
					prepared := must(r.admin.Prepare(update + "?"))
					defer prepared.Close()
					for id := first; id <= last; id++ {
						must(prepared.Exec(id))
					}
				})
			}
			go func() {
				writers.Wait()
				writing += time.Since(began)
				close(done)
			}()
			for streaming := true; streaming; {
				select {
				case <-done:
					streaming = false
				default:
					_, delay := r.delay() // on SQLite the statement itself waits for the loops
					delays = append(delays, delay)
				}
			}
		}
		reportDelays(b, delays)
		b.ReportMetric(float64(b.N*(products-loops))/writing.Seconds(), "commits/s")
	})
}
