package compat

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// These follow docs/formats.md, for the service's cache.
const (
	recordPrefix  = "levee:record:shop+rows:"
	eventsChannel = "levee:events:0"
)

func waitsForTheOthersLoad(t *testing.T, a, b build) {
	f := newFleet(t)
	holder, waiter := f.start(a), f.start(b)
	key := f.db.insert("hot", 1)
	callers := slices.Repeat(key, 100)

	release := f.db.hold()
	first := holder.lookup(callers...)
	await(t, "the load to begin", f.db.running, 1)
	second := waiter.lookup(callers...)
	f.endAwaitedLeases(release, key)

	f.expectRows(first)
	f.expectRows(second)
	f.expectLoads(1, key...)
}

// The batches overlap, so the second must load its own keys and wait for the rest.
func waitsForTheOthersBatch(t *testing.T, a, b build) {
	f := newFleet(t)
	holder, waiter := f.start(a), f.start(b)
	shared := slices.Concat(f.db.insert("shared", 20), newKeys("absent", 5))
	holders, waiters := f.db.insert("holder's", 10), f.db.insert("waiter's", 10)

	release := f.db.hold()
	first := holder.getMany(slices.Concat(holders, shared)...)
	for _, key := range shared {
		await(t, "the load of "+key+" to begin", func() int { return f.db.loadsOf(key) }, 1)
	}
	second := waiter.getMany(slices.Concat(shared, waiters)...)
	f.endAwaitedLeases(release, shared)

	f.expectRows(first)
	f.expectRows(second)
	f.expectLoads(1, slices.Concat(holders, shared, waiters)...)
}

// endAwaitedLeases calls release once a process waits for the lease of each key, and
// checks that the holder announces the end of each. A waiter also polls, so a lost
// announcement would only make it slow, and no count of loads would show that.
func (f *fleet) endAwaitedLeases(release func(), keys []string) {
	t, ctx, admin := f.t, f.t.Context(), f.redis.Client()
	t.Helper()
	unannounced := make(map[string]bool)
	for _, key := range keys {
		await(t, "a waiter for "+key, func() bool { return admin.HExists(ctx, recordPrefix+key, "waited").Val() }, true)
		unannounced[key] = true
	}
	events := admin.Subscribe(ctx, eventsChannel)
	defer events.Close()
	_, err := events.ReceiveTimeout(ctx, patience) // Redis confirms the subscription
	must(t, err)

	release()
	for deadline := time.Now().Add(patience); len(unannounced) > 0; {
		event, err := events.ReceiveTimeout(ctx, max(time.Until(deadline), time.Millisecond))
		if err != nil {
			t.Fatalf("the end of %d leases was not announced: %v", len(unannounced), err)
		}
		if message, ok := event.(*redis.Message); ok {
			// The fields are the version, the kind, the sender, the cache and the key.
			if fields := strings.SplitN(message.Payload, " ", 5); len(fields) == 5 && fields[1] == "r" {
				delete(unannounced, fields[4])
			}
		}
	}
}
