package levee_test

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

// The module in bench/ compares levee with its peers. These need nothing but levee.

func BenchmarkLocalHit(b *testing.B) {
	c := open(b, config{Name: "c", TTL: time.Hour, Load: fullDatabase().load})
	reads(b, c, "k", "of k")
	b.ReportAllocs()
	for b.Loop() {
		_, _ = c.Get(bg, "k")
	}
}

func BenchmarkAuditedLocalHit(b *testing.B) {
	c := open(b, config{Name: "c", TTL: time.Hour, Load: fullDatabase().load, Audit: 10})
	reads(b, c, "k", "of k")
	b.ReportAllocs()
	for b.Loop() {
		_, _ = c.Get(bg, "k")
	}
}

// BenchmarkTaggedLocalHit reads 10,000 keys with two tags each, or with none, while 200 other
// tags a second are invalidated. The two caches take turns, as the machine's speed drifts.
func BenchmarkTaggedLocalHit(b *testing.B) {
	keys, d := numbered("k", 10_000), fullDatabase()
	caches := [2]*cache{newCache(b, d, nil), newCache(b, d, nil, tagged)}
	var took [2]time.Duration
	for _, c := range caches {
		must(b, c.Warm(bg, keys...))
	}
	began, invalidated := time.Now(), 0
	for b.Loop() {
		for i, c := range caches {
			for ; invalidated < int(200*time.Since(began).Seconds()); invalidated++ {
				must(b, caches[1].InvalidateTags(bg, strconv.Itoa(invalidated)))
			}
			turn := time.Now()
			for _, key := range keys {
				_, _ = c.Get(bg, key)
			}
			took[i] += time.Since(turn)
		}
	}
	b.ReportMetric(float64(took[0].Nanoseconds())/float64(b.N*len(keys)), "ns/untagged")
	b.ReportMetric(float64(took[1])/float64(took[0]), "tagged/untagged")
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // a pool keeps its content through one
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// BenchmarkFilter shares a filter through a server that refuses any command over
// 1 MiB, and compares a refusal with a local hit over as many distinct keys.
func BenchmarkFilter(b *testing.B) {
	for _, rows := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			r := testserver.Redis(b, "--client-query-buffer-limit", "1mb")
			before := liveHeap()
			c := synced(b, open(b, config{Name: "c", TTL: time.Hour, Store: newStore(b, r.URL(), patient),
				LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
					found := make(map[string]string)
					for _, key := range keys {
						if n, _ := strconv.Atoi(key[1:]); n < rows {
							found[key] = "v"
						}
					}
					return found, nil
				},
				Filter: &levee.Filter[string]{Keys: func(context.Context) iter.Seq2[string, error] {
					return func(yield func(string, error) bool) {
						for n := 0; n < rows && yield("u"+strconv.Itoa(n), nil); n++ {
						}
					}
				}}}))
			atRest := liveHeap() - before

			const probes, distinct = 1 << 20, 1 << 16
			var present, absent []string
			for n := range probes {
				_, _ = c.Get(bg, "u"+strconv.Itoa(rows+n))
			}
			for n := range distinct {
				present, absent = append(present, "u"+strconv.Itoa(rand.N(rows))), append(absent, "u"+strconv.Itoa(rows+n))
			}
			through := 1 - float64(c.Stats().Filtered)/probes
			must(b, c.Warm(bg, present...))

			for _, work := range []struct {
				name string
				keys []string
			}{{"local hit", present}, {"refusal", absent}} {
				b.Run(work.name, func(b *testing.B) {
					b.ReportAllocs()
					for i := 0; b.Loop(); i++ {
						_, _ = c.Get(bg, work.keys[i%len(work.keys)])
					}
					b.ReportMetric(float64(atRest)/1e6, "MB-at-rest")
					b.ReportMetric(through*1e6, "false-per-million")
				})
			}
		})
	}
}
