package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/levee/levee/internal/fleet"
)

type processReport struct {
	ID string `json:"id"`
	// Answers is false for one that is known only from a ledger, which tells none of the next four.
	// That is a process of an earlier release, or one that has just died.
	Answers        bool    `json:"answers"`
	Program        string  `json:"program"`
	Host           string  `json:"host"`
	PID            int     `json:"pid"`
	ReadsPerSecond float64 `json:"reads_per_second"`

	SilentMs      int64           `json:"silent_ms"`
	PendingWrites int             `json:"pending_writes"`
	Origins       []processOrigin `json:"origins"`
	Follows       []string        `json:"follows"` // the followers in which it is the active process
}

type processOrigin struct {
	Name    string  `json:"name"`
	Permits int     `json:"permits"`
	Demand  int     `json:"demand"` // loads that run or wait
	Running int     `json:"running"`
	Busy    float64 `json:"busy"`
}

type lostProcess struct {
	ID      string  `json:"id"`
	Program string  `json:"program"`
	Host    string  `json:"host"`
	PID     int     `json:"pid"`
	HeardAt instant `json:"heard_at"`
}

// lostProcesses has the latest first.
func (c *census) lostProcesses() []lostProcess {
	all := make([]lostProcess, 0, len(c.lost))
	for _, p := range c.lost {
		all = append(all, lostProcess{p.ID, p.Program, p.Host, p.PID, p.heardAt})
	}
	slices.SortFunc(all, func(a, b lostProcess) int { return cmp.Or(cmp.Compare(b.HeardAt, a.HeardAt), cmp.Compare(a.ID, b.ID)) })
	return all
}

// processOf returns the id of a member's Store, after which it has a number of its own.
func processOf(m fleet.MemberState) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(m.ID, "+"), ".")
	return id
}

func (c *census) processReports(now instant) []processReport {
	all := make([]processReport, 0, len(c.processes))
	for _, p := range c.processes {
		r := processReport{
			ID: p.ID, Answers: true, Program: p.Program, Host: p.Host, PID: p.PID, ReadsPerSecond: p.readsPerSecond,
			SilentMs: int64(now - p.heardAt), PendingWrites: p.PendingWrites, Origins: []processOrigin{}, Follows: []string{},
		}
		for _, o := range p.Origins {
			r.Origins = append(r.Origins, processOrigin{o.Name, o.Limit, o.Running + o.Queued, o.Running, p.busy[o.Name]})
		}
		for _, f := range p.Followers {
			if f.Active {
				r.Follows = append(r.Follows, f.Name)
			}
		}
		all = append(all, r)
	}

	silent := map[string]*processReport{}
	for name, ledger := range c.stored.ledgers {
		for _, m := range ledger.Members {
			if id := processOf(m); c.processes[id] == nil && !m.Scan {
				r := sumOf(silent, id)
				r.ID, r.SilentMs, r.Follows = id, m.Silent.Milliseconds(), []string{}
				r.Origins = append(r.Origins, processOrigin{Name: name, Permits: m.Permits, Demand: m.Demand, Running: m.InUse})
			}
		}
	}
	for _, r := range silent {
		all = append(all, *r)
	}
	slices.SortFunc(all, func(a, b processReport) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID), cmp.Compare(a.ID, b.ID))
	})
	return all
}
