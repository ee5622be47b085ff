package checker

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"time"
)

// auditRate is Config.Audit in every cache. It adds about a tenth to the loads of a run.
const auditRate = 1

// subjectKey is the context key of the entry that an audit's load is to be compared with.
type subjectKey struct{}

// name is the load that l's values name. An audit's load borrows the name in the entry that it
// is compared with, so that the two are equal if their versions are.
func (l *load) name() int {
	if l.audits != nil {
		return l.audits.Value.Load
	}
	return l.id
}

// An alarmLog is the log of one cache. It records the audit's mismatches, and drops all else.
type alarmLog struct {
	run     *run
	process *process
	cache   *setup
}

func (alarmLog) Enabled(context.Context, slog.Level) bool { return true }
func (l alarmLog) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l alarmLog) WithGroup(string) slog.Handler          { return l }

func (l alarmLog) Handle(_ context.Context, record slog.Record) error {
	attrs := map[string]string{}
	for attr := range record.Attrs {
		attrs[attr.Key] = attr.Value.String()
	}
	if attrs["origin_found"] == "" {
		return nil
	}
	key, err := strconv.Atoi(attrs["key"])
	if err == nil {
		l.run.mu.Lock()
		defer l.run.mu.Unlock()
		l.run.history.alarms = append(l.run.history.alarms, alarm{cell{l.cache, key}, l.run.now(), l.process.id})
	}
	return err
}

// matchAlarms fails if p, which is closed, has counted a mismatch that the rules would not see.
func (r *run) matchAlarms(p *process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s, c := range p.caches {
		logged := slices.ContainsFunc(r.history.alarms, func(a alarm) bool { return a.process == p.id && a.cache == s })
		if counted := c.Stats().AuditMismatches; counted > 0 && !logged {
			r.t.Errorf("process %d has counted %d mismatches in %s, and logged none", p.id, counted, s.name)
		}
	}
}

// commitUnannounced changes a row of which a process holds a copy. The function that it returns
// makes the write, once the audit has seen the difference twice. Random traffic seldom leaves
// that much time between a commit and its write, so only this case tests the grace.
// That the audit finds a forgotten write is tested in package levee.
func (r *run) commitUnannounced() (writeLate func()) {
	p, at := r.fleet[0], cell{edges, 1}
	r.await("a copy to audit", func() bool { return r.answered(p, at, time.Second) })
	w := &write{cache: at.cache}
	var committed instant
	r.db.locked(func() {
		r.db.addVersion(at, w, nil)
		// The row must differ from the copy, which may be a not-found.
		latest := &r.db.versions[at][len(r.db.versions[at])-1]
		latest.exists, committed = true, latest.committed
	})
	r.answered(p, at, time.Second)

	return func() {
		for seen := 0; seen < 2 && r.now() < committed+auditGrace; time.Sleep(100 * ms) {
			r.answered(p, at, time.Second) // a load of the audit may fail, and it then needs another hit
			r.db.locked(func() {
				seen = count(r.db.loads, func(l *load) bool { return l.audits != nil && l.cache == at.cache && l.end != 0 && !l.failed })
			})
		}
		ctx, c, done := r.begin(p, time.Second, false)
		defer done()
		w.call = *c
		w.err = p.caches[at.cache].Invalidate(ctx, at.key)
		r.endWrite(ctx, w, "Invalidate")
	}
}
