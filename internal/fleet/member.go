package fleet

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/pipe"
	"github.com/levee/levee/internal/wire"
)

// joinPatience is how long a newcomer waits for its first connection before it counts
// as cut off. It is less than the default wait in the queue.
const joinPatience = 1500 * time.Millisecond

// A Link tells a member what it needs to know of the rest of the fleet.
type Link interface {
	// Tried is closed once the first attempt to reach Redis has ended.
	Tried() <-chan struct{}
	WatchMembers(name string) (news <-chan struct{}, stop func())
}

// Pools are the connection pools that follow a member's permits.
type Pools interface {
	// Resize is called from one goroutine, whenever the number of permits changes.
	Resize(permits int)
	// Held is how many connections the database may still count. Until they are
	// closed, their permits do not go to another process.
	Held() int
}

type noPools struct{}

func (noPools) Resize(int) {}
func (noPools) Held() int  { return 0 }

// A Fleet is one origin's budget across processes.
type Fleet struct {
	Pipe   *pipe.Pipe
	Link   Link
	Names  wire.Names
	Origin string
	Limit  int
	Strict bool
	Log    *slog.Logger
}

// A Member keeps one queue's limit at what the ledger grants it. Loads never wait for
// Redis on a permit that the member has.
type Member struct {
	fleet Fleet
	queue *origin.Queue
	pools Pools

	leave    context.CancelFunc
	told     chan struct{}      // closed once the ledger has been told that it is leaving, or could not be
	refresh  chan chan struct{} // takes a channel to close after the next report
	lastSeen atomic.Pointer[View]

	// Only run's goroutine uses these.
	account *account
	permits int
	problem string // the last one that was logged
}

// A View is what a member last saw of its fleet.
type View struct{ Processes, Limit int }

var membersJoined atomic.Uint64

// Join enters the ledger for up to most permits. The queue's limit must be zero. pools may be nil.
func (f Fleet) Join(queue *origin.Queue, most int, pools Pools) *Member {
	return f.join(queue, report{Max: most}, pools)
}

func (f Fleet) join(queue *origin.Queue, fixed report, pools Pools) *Member {
	fixed.ID = f.Names.Process + "." + strconv.FormatUint(membersJoined.Add(1), 10)
	fixed.Limit, fixed.Strict, fixed.Cluster = f.Limit, f.Strict, f.Pipe.IsCluster()
	if pools == nil {
		pools = noPools{}
	}
	m := &Member{
		fleet: f, queue: queue, pools: pools, account: newAccount(fixed),
		told: make(chan struct{}), refresh: make(chan chan struct{}),
	}
	m.lastSeen.Store(&View{Limit: f.Limit})
	var leaving context.Context
	leaving, m.leave = context.WithCancel(context.Background())
	go m.run(leaving.Done())
	return m
}

// View returns what the member last saw of its fleet.
func (m *Member) View() View { return *m.lastSeen.Load() }

// Refresh has the member report now, and waits until that has ended, or ctx has.
func (m *Member) Refresh(ctx context.Context) {
	select {
	case <-m.fleet.Link.Tried(): // an earlier report would fail, and the member count as cut off
	case <-ctx.Done():
		return
	}
	done := make(chan struct{})
	select {
	case m.refresh <- done:
	case <-m.told:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-m.told:
	case <-ctx.Done():
	}
}

// Leave gives up the member's permits. The queue must be closed. If loads are still
// running, the member goes on reporting them in the background until they end.
func (m *Member) Leave() {
	m.leave()
	<-m.told
}

// An outcome is how a report has ended.
type outcome struct {
	answer answer
	err    error
}

func (m *Member) run(leaving <-chan struct{}) {
	news, stopWatching := m.fleet.Link.WatchMembers(m.fleet.Origin)
	defer stopWatching()
	a := m.account
	a.nextReport = clock.Now().Add(joinPatience)
	tried := m.fleet.Link.Tried()

	outcomes := make(chan outcome, 1)
	var waiting, reported []chan struct{} // to close after the next report, and after the present one
	var isLast bool                       // the present report says that the member has left
	timer := time.NewTimer(clock.Forever)
	defer timer.Stop()
	for {
		p := m.step()
		if p.mustReport {
			r := a.report(clock.Now(), p.limit.Permits, max(m.queue.Usage().Running, m.pools.Held()))
			waiting, reported, isLast = nil, waiting, r.Max == 0 && r.Running == 0
			go func() { outcomes <- m.send(r) }()
		}

		timer.Reset(p.nextStep.Sub(clock.Now()))
		select {
		case <-timer.C:
		case <-m.queue.Shortage():
		case <-tried:
			tried = nil
			a.reportBy(clock.Now())
		case <-news:
			a.reportBy(clock.Now())
		case done := <-m.refresh:
			waiting = append(waiting, done)
			a.reportBy(clock.Now())
		case <-leaving:
			leaving, waiting = nil, append(waiting, m.told)
			m.pools.Resize(0)
			m.pools = noPools{} // they are the service's again, and must not keep the member alive
			a.leave(clock.Now())
		case o := <-outcomes:
			m.take(o)
			if len(reported) > 0 {
				m.step() // those who wait expect the new limit
			}
			for _, done := range reported {
				close(done)
			}
			if reported = nil; isLast {
				return // if that report was lost, the others presume the member dead in time
			}
		}
	}
}

// step applies what the account allows now.
func (m *Member) step() plan {
	p := m.account.step(clock.Now(), m.queue, m.pools.Held())
	if p.limit.Permits > m.permits {
		m.pools.Resize(p.limit.Permits)
	}
	m.queue.SetLimit(p.limit)
	m.queue.Withdraw(p.keep)
	if p.limit.Permits < m.permits {
		m.pools.Resize(p.limit.Permits)
	}
	m.permits = p.limit.Permits
	return p
}

// send gives the report a pipeline of its own. Behind a backlog of the process's writes
// it could wait until the others had presumed the member dead.
func (m *Member) send(r report) outcome {
	f := m.fleet
	reply, err := f.Pipe.DoAlone(reportScript.CallKeys(f.Names.Ledger(f.Origin), ledgerArgs(f.Names, f.Origin, r)...)).Reply(1)
	if err != nil {
		return outcome{err: err}
	}
	a, err := parseAnswer(reply.Text(0))
	return outcome{answer: a, err: err}
}

func (m *Member) take(o outcome) {
	if o.err != nil {
		m.account.failed(clock.Now())
		m.logProblem(o.err)
		return
	}
	m.account.answered(clock.Now(), o.answer)
	m.problem = ""
	seen, before := View{Processes: o.answer.Processes, Limit: o.answer.Limit}, m.View()
	if seen == before || m.account.rights.leaving {
		return
	}
	m.lastSeen.Store(&seen)
	if seen.Processes > seen.Limit && before.Processes <= before.Limit {
		m.fleet.Log.Info("levee: the fleet is larger than its budget, so its processes take turns",
			"processes", seen.Processes, "fleet_max_loads", seen.Limit)
	}
	if seen.Limit != before.Limit {
		m.fleet.Log.Info("levee: the fleet's budget changed, to an override or to the lowest that any process asks for",
			"fleet_max_loads", seen.Limit, "configured", m.fleet.Limit)
	}
}

// logProblem reports a ledger that fails on a Redis that works. The link reports the rest.
func (m *Member) logProblem(err error) {
	f := m.fleet
	if errors.Is(err, pipe.ErrDown) || !f.Pipe.Up(f.Names.Ledger(f.Origin)[0]) || err.Error() == m.problem {
		return
	}
	m.problem = err.Error()
	f.Log.Warn("levee: redis refuses the budget's ledger, so this process acts as in an outage", "error", err)
}
