package levee_test

import (
	"strings"
	"testing"
	"time"

	"github.com/levee/levee/internal/testserver"
)

func readsAReplica(c *config) { c.ReplicaLag = time.Minute }

// keptBriefly loads a key, and reports whether Redis keeps it only for the lag, and not for its TTL of an hour.
func keptBriefly(t *testing.T, c *cache, r *testserver.RedisServer, key string) bool {
	t.Helper()
	reads(t, c, key, "of "+key)
	left := r.Client().TTL(bg, recordKey(key)).Val()
	equal(t, "the record is there", left > 0, true)
	return left <= time.Minute+time.Second
}

func TestReadersReplicaLagAloneIsEnough(t *testing.T) {
	type write struct {
		send func(*cache) error
		all  bool
	}
	for name, w := range map[string]write{
		"Invalidate":    {func(c *cache) error { return c.Invalidate(bg, "k") }, false},
		"InvalidateAll": {func(c *cache) error { return c.InvalidateAll(bg) }, true},
	} {
		t.Run(name+" whose message is late", func(t *testing.T) {
			t.Parallel()
			d, r := fullDatabase(), testserver.Redis(t)
			proxy := testserver.Proxy(t, r.Addr())
			writer, reader := instance(t, r.URL(), d), instance(t, proxy.URL(), d, readsAReplica)
			proxy.HoldMessages()
			must(t, w.send(writer))
			equal(t, "the written key is kept briefly", keptBriefly(t, reader, r, "k"), true)
			equal(t, "another key is", keptBriefly(t, reader, r, "other"), w.all)
		})
		t.Run(name+" before the reader started", func(t *testing.T) {
			t.Parallel()
			d, r := fullDatabase(), testserver.Redis(t)
			writer := linked(t, r.URL(), d)
			must(t, w.send(writer.cache))
			must(t, writer.Invalidate(bg, numbered(strings.Repeat("x", 1000), 600)...)) // several pages of the journal
			writer.exit(t)
			evict(t, r, generationKey)
			reader := instance(t, r.URL(), d, readsAReplica)
			equal(t, "the written key is kept briefly", keptBriefly(t, reader, r, "k"), true)
			equal(t, "another key is", keptBriefly(t, reader, r, "other"), w.all)
		})
	}
}

func TestReplicaLagOutlivesEviction(t *testing.T) {
	for name, evicted := range map[string][]string{"the note": {recordKey("k")}, "the note and the journal": {recordKey("k"), journalKey}} {
		for _, readerStarts := range []string{"before", "after"} {
			t.Run(name+", reader starts "+readerStarts, func(t *testing.T) {
				t.Parallel()
				d, r := fullDatabase(), testserver.Redis(t)
				proxy, writer := testserver.Proxy(t, r.Addr()), linked(t, r.URL(), d, readsAReplica)
				var reader *cache
				if readerStarts == "before" {
					reader = instance(t, proxy.URL(), d, readsAReplica)
				}
				proxy.DropMessages()
				must(t, writer.Invalidate(bg, "k"))
				writer.exit(t)
				evict(t, r, evicted...)
				if reader == nil {
					reader = instance(t, proxy.URL(), d, readsAReplica)
				}
				equal(t, "kept briefly", keptBriefly(t, reader, r, "k"), true)
			})
		}
	}
}
