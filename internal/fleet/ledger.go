// Package fleet splits one origin's permits between processes, through a ledger in Redis.
package fleet

import (
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

//go:embed ledger.lua
var ledgerLua string

var ledgerScript = pipe.NewScript(ledgerLua)

const (
	turnEvery      = time.Second
	unsettledEvery = 100 * time.Millisecond // while permits are changing hands, or Redis is down

	// A newcomer that cannot reach the ledger runs one load after this long, which is
	// less than the default wait in the queue.
	joinPatience = 1500 * time.Millisecond
)

// A Link tells a member what it needs to know of the rest of the fleet.
type Link interface {
	// Tried is closed once the first attempt to reach Redis has ended.
	Tried() <-chan struct{}
	WatchMembers(name string) (news <-chan struct{}, stop func())
}

// A Fleet is one origin's budget across processes.
type Fleet struct {
	Pipe   *pipe.Pipe
	Link   Link
	Names  wire.Names
	Origin string
	Limit  int
	// Patience is how long a member goes without a permit while the others' loads
	// hold them all. Past their timeout, those loads may never end.
	Patience time.Duration
	Log      *slog.Logger
}

// A Member keeps one queue's limit at its share of the fleet's permits.
// Loads never wait for it: while Redis is away, the share stays what it was.
type Member struct {
	fleet Fleet
	queue *origin.Queue
	id    string
	want  int
	least int // that it takes if the ledger cannot give it

	stop    context.CancelFunc
	stopped chan struct{}

	members, limit atomic.Int64

	// Only run's goroutine uses these.
	seq      uint64
	share    int
	reported int    // loads running, as the ledger was last told
	acked    uint64 // the seq of the last turn that succeeded
}

// Join enters the ledger for up to want permits. The queue's limit must be zero.
func (f Fleet) Join(queue *origin.Queue, want int) *Member { return f.join("", queue, want, 1) }

func (f Fleet) join(idPrefix string, queue *origin.Queue, want, least int) *Member {
	ctx, stop := context.WithCancel(context.Background())
	m := &Member{fleet: f, queue: queue, id: idPrefix + rand.Text()[:16], want: want, least: least, stop: stop, stopped: make(chan struct{})}
	m.limit.Store(int64(f.Limit))
	go m.run(ctx)
	return m
}

// Fleet returns the number of members and the lowest of their limits, as last seen.
func (m *Member) Fleet() (members, limit int) { return int(m.members.Load()), int(m.limit.Load()) }

// Leave gives up the share, bar what is still running. The queue must be closed.
func (m *Member) Leave() {
	m.stop()
	<-m.stopped
}

func (m *Member) run(ctx context.Context) {
	defer close(m.stopped)
	news, stopWatching := m.fleet.Link.WatchMembers(m.fleet.Origin)
	defer stopWatching()
	select {
	case <-m.fleet.Link.Tried():
	case <-time.After(joinPatience):
		m.setShare(m.least)
	case <-ctx.Done():
		return
	}

	patienceOver := time.After(m.fleet.Patience)
	for {
		pause := unsettledEvery
		if m.turn() {
			pause = turnEvery
		}
		select {
		case <-time.After(pause):
		case <-news:
		case <-patienceOver:
			if m.share < m.least {
				m.fleet.Log.Warn("levee: hung loads in other processes hold the whole budget; this process runs one beyond it")
				m.setShare(m.least)
			}
		case <-ctx.Done():
			m.call(0).Wait(nil) // if it is lost, the others presume us dead in time
			return
		}
	}
}

// turn reports to the ledger and takes the share that it gives. It reports
// whether the member has its due and no more.
func (m *Member) turn() (settled bool) {
	reply, err := m.call(m.want).Reply(4)
	if err != nil {
		m.setShare(max(m.share, m.least))
		return false
	}
	before, target := m.share, int(reply.Int(1))
	m.acked = m.seq
	m.setShare(int(reply.Int(0)))
	m.note(reply.Int(2), reply.Int(3))
	return m.share == target && before <= target && m.reported <= target
}

func (m *Member) call(want int) *pipe.Call {
	f := m.fleet
	m.seq++
	m.reported = m.queue.Usage().Running
	news := wire.Message{Kind: wire.Members, Sender: f.Names.Process, Name: wire.Escape(f.Origin)}
	return f.Pipe.Do(ledgerScript.Call(f.Names.Ledger(f.Origin),
		m.id, m.seq, f.Limit, want, m.share, m.reported, m.acked, f.Names.Channel, news.String()).Urgent())
}

func (m *Member) setShare(share int) {
	m.share = share
	m.queue.SetLimit(origin.Limit{Permits: share, After: share})
}

func (m *Member) note(members, limit int64) {
	wasMembers, wasLimit := m.members.Swap(members), m.limit.Swap(limit)
	if members > limit && wasMembers <= wasLimit {
		m.fleet.Log.Warn("levee: the fleet is larger than its budget, so each process runs one load and the budget is exceeded",
			"processes", members, "fleet_max_loads", limit)
	}
	if limit != wasLimit {
		m.fleet.Log.Info("levee: the fleet's budget changed to the lowest that any process asks for",
			"fleet_max_loads", limit, "configured", m.fleet.Limit)
	}
}
