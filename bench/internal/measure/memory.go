package measure

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"time"

	"github.com/levee/levee/bench/internal/contender"
	"github.com/levee/levee/bench/internal/report"
	"github.com/levee/levee/bench/internal/work"
)

// sameWithin is how far apart two sizes may be and count as the same. Hash tables
// double, so the share of one that stands empty depends on the number of entries.
const sameWithin = 1.1

func (l *Lab) memory(ctx context.Context) error {
	const title = "Memory"
	valueSize := float64(reflect.TypeFor[work.Product]().Size())
	t := report.Table{
		Title: title,
		Note: fmt.Sprintf("Growth of the live heap ÷ entries, less the value's %.0f bytes. The keys' text is allocated beforehand; "+
			"the string header that points to it counts as overhead. Redis is left out unless stated, as filling it would take most of the run.", valueSize),
		Head: []string{"Contender", "Entries", "Bytes an entry beyond key and value"},
	}
	var levee report.Series
	for i, n := range l.Entries {
		for _, c := range l.pick(contender.Levee, contender.Otter, contender.Sturdyc) {
			isLevee, addrs := c.Name == contender.Levee.Name, []string{""}
			if !isLevee && i > 0 {
				continue // they are only for scale, and large fills are slow
			}
			if isLevee && i == 0 {
				addrs = append(addrs, l.redis.Addr())
			}
			for _, addr := range addrs {
				var atFull func() error
				if isLevee && addr == "" && i == len(l.Entries)-1 {
					atFull = l.AtFullTier
				}
				grown, err := l.heapOf(ctx, c, addr, n, atFull)
				if err != nil {
					return blame(c.Name, err)
				}
				name, overhead := c.Name, grown/float64(n)-valueSize
				if addr != "" {
					name += " with a Store"
				} else if isLevee {
					levee = append(levee, overhead)
				}
				t.Add(name, report.Number(n), report.Number(overhead))
				if isLevee {
					l.judge(title, fmt.Sprintf("bytes an entry at %s (%s)", report.Number(n), name), report.AtMost(150), report.Series{overhead})
				}
			}
		}
	}
	t.Print(l.out)
	if len(levee) > 1 {
		l.judge(title, "most ÷ least of those without a Store", report.AtMost(sameWithin), report.Series{slices.Max(levee) / slices.Min(levee)})
	}
	return nil
}

// heapOf returns the bytes that a client with n entries keeps alive.
func (l *Lab) heapOf(ctx context.Context, c contender.Contender, addr string, n int, atFull func() error) (float64, error) {
	db, keys, size := new(work.Database), l.newKeys(n), n
	if c.Name == contender.Sturdyc.Name {
		size *= 2 // its bound is per shard, and reserves nothing
	}
	before := liveHeap()
	client, err := c.Open(ctx, contender.Setup{Addr: addr, DB: db, LocalSize: size})
	if err != nil {
		return 0, err
	}
	defer client.Close()
	// The second pass shows that every entry is still held.
	if err := cmp.Or(readAll(ctx, client, keys), group{client}.awaitFills(ctx), readAll(ctx, client, keys)); err != nil {
		return 0, err
	}
	if err := cmp.Or(expect("loads", db.Loads(), int64(n)), expect("Redis hits", redisHitsOf(client), 0)); err != nil {
		return 0, err
	}
	grown := liveHeap() - before
	if atFull != nil {
		err = atFull()
	}
	runtime.KeepAlive(keys)
	runtime.KeepAlive(client) // its Close need not refer to the cache
	return grown, err
}

// liveHeap collects until the heap stops shrinking: pools and cleanups each keep
// a closed cache alive for another cycle.
func liveHeap() float64 {
	var m runtime.MemStats
	for steady := 0; steady < 2; steady++ {
		last := m.HeapAlloc
		time.Sleep(10 * time.Millisecond)
		runtime.GC()
		if runtime.ReadMemStats(&m); last == 0 || m.HeapAlloc+16<<10 < last {
			steady = -1
		}
	}
	return float64(m.HeapAlloc)
}
