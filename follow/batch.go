package follow

// This file gathers changes into batches. Reading never waits for Redis or for a commit to
// become visible, so a server is never held up, and memory is bounded by forgetting keys.

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/feed"
	"github.com/levee/levee/internal/guard"
)

// A rule may have this many keys or tags waiting, of this size in all. Past that, its whole cache is invalidated.
const (
	maxTexts     = 1 << 16
	maxTextBytes = 16 << 20
)

// A due is what one rule has to invalidate.
type due struct {
	texts map[string]struct{}
	bytes int
	all   string // if not empty, why it is everything
}

func (d *due) add(text string) {
	if _, has := d.texts[text]; has || d.all != "" {
		return
	}
	if d.bytes += len(text); len(d.texts) == maxTexts || d.bytes > maxTextBytes {
		d.addAll("too many rows have changed at once")
		return
	}
	if d.texts == nil {
		d.texts = make(map[string]struct{})
	}
	d.texts[text] = struct{}{}
}

func (d *due) addAll(why string) {
	if d.all == "" {
		*d = due{all: why}
	}
}

// A batch is the work of some committed transactions.
type batch struct {
	dues     []due // one for each rule
	hasWork  bool
	position string
	// currentAt is a time before which every commit is in this batch or an earlier one, or 0.
	currentAt clock.Instant
	settling  []chan<- bool // each is told whether Redis has taken the batch
}

// A collector is the feed.Sink of one stream.
type collector struct {
	*plan
	tables []feed.Table
	count  *counters
	wake   chan struct{} // holds a token while there is a batch to take

	logIgnored rate.Sometimes

	open    []due // of the transaction that is being read
	changed bool  // it has changed a followed table

	mu   sync.Mutex
	next batch
}

func newCollector(p *plan, tables []feed.Table, position string, count *counters) *collector {
	return &collector{
		plan: p, tables: tables, count: count, wake: make(chan struct{}, 1), logIgnored: rate.Sometimes{Interval: time.Minute},
		open: make([]due, len(p.rules)), next: batch{dues: make([]due, len(p.rules)), position: position},
	}
}

func (c *collector) Row(table int, row feed.Row) {
	c.count.rows.Add(1)
	c.changed = true
	for _, i := range c.rulesOf[table] {
		if c.open[i].all != "" {
			continue
		}
		texts, err := guard.Call("a rule", func() ([]string, error) { return c.rules[i].texts(row, c.tables[table]) })
		if err != nil {
			c.open[i].addAll("a rule has failed: " + err.Error())
			if err == errWholeCache { //nolint:errorlint // A user's error is never this one.
				c.open[i].all = byRule
			}
		}
		for _, text := range texts {
			c.open[i].add(text)
		}
	}
}

// byRule is the one reason to invalidate everything that is not worth a warning.
const byRule = "the rule says so"

func (c *collector) Unknown(table int, why string) {
	c.changed = true
	for t, rules := range c.rulesOf {
		for _, i := range rules {
			if t == table || table == feed.AllTables {
				c.open[i].addAll(why)
			}
		}
	}
}

func (c *collector) Ignored(why string) {
	c.logIgnored.Do(func() { c.log.Warn("levee: " + why) })
}

func (c *collector) Commit(position string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next.position = position; !c.changed {
		return
	}
	for i, d := range c.open {
		if d.all != "" {
			c.next.dues[i].addAll(d.all)
		}
		for text := range d.texts {
			c.next.dues[i].add(text)
		}
	}
	clear(c.open)
	c.changed, c.next.hasWork = false, true
	c.signal()
}

func (c *collector) Settle(ctx context.Context) (safe bool, _ error) {
	answer := make(chan bool, 1)
	c.amend(func(b *batch) { b.settling = append(b.settling, answer) })
	select {
	case safe = <-answer:
		return safe, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// amend changes the next batch, and has it taken.
func (c *collector) amend(change func(*batch)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.next)
	c.signal()
}

func (c *collector) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *collector) take() batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.next
	c.next = batch{dues: make([]due, len(c.rules)), position: b.position}
	return b
}

// position returns how far the stream has been read.
func (c *collector) position() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.next.position
}
