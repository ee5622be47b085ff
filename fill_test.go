package levee_test

// These tests are of the time between a load's answer and Redis's acceptance of its value.

import (
	"context"
	"testing"
	"time"

	"github.com/levee/levee"
	"github.com/levee/levee/internal/testserver"
)

func TestCallerIsAnsweredBeforeTheFillAndOthersWaitForIt(t *testing.T) {
	r, d := testserver.Redis(t), fullDatabase()
	gate, held := newGate(t, r), d.hold()
	c := synced(t, newCache(t, d, gate.store))
	first := start(bg, c, "k")
	load := <-held
	warmed := make(chan error, 1)
	go func() { warmed <- c.Warm(bg, "k") }()
	eventually(t, "Warm has joined", func() bool { return c.Stats().Coalesced == 1 })

	gate.stopScriptsOn("k")
	load.finish()
	pass := <-gate.stopped
	gets(t, first, "of k")
	late := start(bg, c, "k")
	if s := c.Stats(); s.LocalEntries != 0 || s.Flights != 1 || len(warmed)+len(late) > 0 {
		t.Fatalf("the value is in use before Redis has taken it: %+v", s)
	}
	close(pass)
	must(t, <-warmed)
	equal(t, "source for the latecomer", (<-late).Source, levee.FromLocal)
}

// midFill returns a cache that has answered a read of "k", and whose fill waits until pass is closed.
func midFill(t *testing.T, d *database, changes ...func(*config)) (c *cache, pass chan<- struct{}) {
	t.Helper()
	gate, held := newGate(t, testserver.Redis(t)), d.hold()
	c = synced(t, newCache(t, d, gate.store, changes...))
	first := start(bg, c, "k")
	load := <-held
	gate.stopScriptsOn("k")
	load.finish()
	pass = <-gate.stopped
	gate.stopScriptsOn("")
	gets(t, first, "of k")
	return c, pass
}

func TestLatecomerWhoCannotWaitForTheFillTakesOnlyAFreshValue(t *testing.T) {
	for ttl, want := range map[time.Duration]error{time.Hour: nil, time.Millisecond: context.DeadlineExceeded} {
		for _, patience := range []time.Duration{0, 50 * time.Millisecond} {
			c, pass := midFill(t, fullDatabase(), func(c *config) { c.TTL = ttl })
			time.Sleep(time.Millisecond)
			_, err := c.Get(within(t, patience), "k")
			close(pass)
			equal(t, "error with a TTL of "+ttl.String(), err, want)
		}
	}
}

func TestLatecomerKeepsItsValueWhenAnotherKeyUsesUpTheTime(t *testing.T) {
	d := fullDatabase()
	c, pass := midFill(t, d)
	held, got := d.hold(), make(chan map[string]string)
	ctx, cancel := context.WithCancel(bg)
	go func() {
		values, _ := c.GetMany(ctx, []string{"k", "slow"})
		got <- values
	}()
	slow := <-held
	defer slow.finish()
	close(pass)
	eventually(t, "the fill has ended", func() bool { return c.Stats().Flights == 1 })
	time.AfterFunc(20*time.Millisecond, cancel) // the call has gone on to the slow key by then
	equal(t, "the value that was loaded before", (<-got)["k"], "of k")
}

func TestCallerWhoArrivesDuringAFillThatNobodyAwaitsIsALatecomer(t *testing.T) {
	d := newDatabase("k", "v1")
	gate, held := newGate(t, testserver.Redis(t)), d.hold()
	c := synced(t, newCache(t, d, gate.store, func(c *config) { c.TTL = time.Millisecond }))
	warmed := make(chan error)
	go func() { warmed <- c.Warm(bg, "k") }()
	load := <-held
	d.onLoad(nil)
	gate.stopScriptsOn("k")
	load.finish()
	pass := <-gate.stopped
	gate.stopScriptsOn("")

	d.put("k", "v2")
	time.Sleep(time.Millisecond)
	late := start(bg, c, "k")
	time.AfterFunc(20*time.Millisecond, func() { close(pass) }) // the read has joined by then
	gets(t, late, "v2")
	must(t, <-warmed)
}

func TestCloseWaitsForAFill(t *testing.T) {
	for _, closed := range []string{"cache", "store"} {
		r, d := testserver.Redis(t), fullDatabase()
		gate, held := newGate(t, r), d.hold()
		c := synced(t, newCache(t, d, gate.store))
		done := start(bg, c, "k")
		load := <-held
		gate.stopScriptsOn("k")
		load.finish()
		pass := <-gate.stopped
		gets(t, done, "of k")
		time.AfterFunc(50*time.Millisecond, func() { close(pass) })
		must(t, map[string]func() error{"cache": c.Close, "store": gate.store.Close}[closed]())
		equal(t, "value after closing the "+closed, r.Client().HGet(bg, recordKey("k"), "v:").Val(), "of k")
	}
}
