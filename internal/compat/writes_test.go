package compat

import (
	"strings"
	"testing"

	"github.com/levee/levee/internal/testserver"
)

// writes are the ways to tell the cache that a row has changed.
var writes = []struct {
	name string
	send func(*process, row)
	// reloads is how many loads the changed key then needs, and reloadsOfOthers how
	// many any other key does.
	reloads, reloadsOfOthers int
}{
	{"Set", (*process).set, 0, 0},
	{"Invalidate", (*process).invalidate, 1, 0},
	{"InvalidateAll", (*process).invalidateAll, 1, 1},
}

func hearsTheOthersWrites(t *testing.T, a, b build) {
	for _, write := range writes {
		t.Run(write.name, func(t *testing.T) {
			f := newFleet(t)
			writer, reader := f.start(a), f.start(b)
			keys := f.db.insert("row", 2)
			changed, other := keys[0], keys[1]
			f.expectRows(reader.lookup(keys...))
			reader.awaitFills()
			equal(t, "the source before the write", reader.get(changed).Source, "local")

			updated := f.db.write(changed)
			write.send(writer, updated)
			reader.awaitRow(updated)
			f.expectRows(reader.lookup(other))
			reader.awaitFills()

			// The writer must accept what the reader has filled since, and load nothing.
			f.expectRows(writer.lookup(keys...))
			f.expectLoads(1+write.reloads, changed)
			f.expectLoads(1+write.reloadsOfOthers, other)
		})
	}
}

// A process that hears of a write may drop its outdated fill by itself. One that does
// not hear sends the fill, and then only what is in Redis can stop it.
func fencesTheOthersLoad(t *testing.T, a, b build) {
	for _, write := range writes {
		for name, hears := range map[string]bool{"heard": true, "unheard": false} {
			t.Run(write.name+" "+name, func(t *testing.T) {
				f := newFleet(t)
				proxy := testserver.Proxy(t, f.redis.Addr())
				loader, writer := f.startAt(proxy.URL(), a), f.start(b)
				keys := f.db.insert("row", 3)
				single, batch := keys[:1], keys[1:]

				release := f.db.hold()
				slow := []*read{loader.lookup(single...), loader.getMany(batch...)}
				for _, key := range keys {
					await(t, "the load of "+key+" to begin", func() int { return f.db.loadsOf(key) }, 1)
				}
				if !hears {
					proxy.SwallowSubscriptions()
				}
				changed, other := keys[:2], keys[2]
				for _, key := range changed {
					write.send(writer, f.db.write(key))
				}
				release()
				for _, r := range slow {
					r.wait() // these began before the write, and may get the old rows
				}
				loader.awaitFills()

				// A new process has no local copies, so it shows what Redis holds. The
				// fence must not cost the batch the key that nobody wrote.
				witness := f.start(b)
				f.expectRows(witness.lookup(keys...))
				f.expectLoads(1+write.reloads, changed...)
				f.expectLoads(1+write.reloadsOfOthers, other)
				if hears {
					for _, key := range changed {
						loader.awaitRow(f.db.row(key))
					}
				}
			})
		}
	}
}

// No journal has a released process's writes, so none can make up for a break.
func checksItsCopiesAfterABreak(t *testing.T, a, b build) {
	f := newFleet(t)
	proxy := testserver.Proxy(t, f.redis.Addr())
	reader := f.startAt(proxy.URL(), a)
	key := f.db.insert("row", 1)[0]
	f.expectRows(reader.lookup(key))
	reader.awaitFills()

	proxy.Cut()
	writer, updated := f.start(b), f.db.write(key)
	writer.invalidate(updated)
	writer.stop()
	proxy.Heal()
	reader.awaitRow(updated)
}

// A node of a Cluster does not know of the others' subscribers. The writer must still tell
// a process that has only just started, on whichever node that listens.
func hearsTheOthersWritesOnACluster(t *testing.T, a, b build) {
	f := &fleet{t: t, db: startDatabase(t)}
	url := "redis+cluster://" + strings.Join(testserver.Cluster(t).Addrs(), ",")
	writer := f.startAt(url, a)
	for _, key := range f.db.insert("row", 3) {
		reader := f.startAt(url, b)
		f.expectRows(reader.lookup(key))
		reader.awaitFills()
		updated := f.db.write(key)
		writer.invalidate(updated)
		reader.awaitRow(updated)
		reader.stop()
	}
}
