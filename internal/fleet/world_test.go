package fleet

// This file has a simulated fleet. Its members are real accounts, and its ledger is the
// real script on a real Redis, but time, the network and the loads are made up here. So
// a run is fixed by its seed, and takes no longer for the time that passes in it.
//
// chaos_test.go puts it through joins, exits, crashes, partitions, slow links, lost and late
// messages, evictions, restarts, overrides and drift.

import (
	"container/heap"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/origin"
	"github.com/levee/levee/internal/wire"
)

const (
	ms           = time.Millisecond
	storeTimeout = 250 * ms
	serverEpoch  = 1_800_000_000 * time.Second
)

// simulated takes the place of the prelude. It gives the script the world's time and server,
// and returns its reply, its number of calls to Redis, and the channels that it published on.
const simulated = `
local real, out = redis, {'', 0}
local function int(n) return string.format('%%.0f', n) end
local function time() return tonumber(ARGV[5]) end
local function runID() return ARGV[6] end
local redis = {error_reply = real.error_reply, call = function(command, ...)
  out[2] = out[2] + 1
  if command ~= 'PUBLISH' then return real.call(command, ...) end
  table.insert(out, (...))
  return 2
end}
local reply = (function() %s end)()
if reply.err then return reply end
out[1] = tostring(reply[1])
return out`

type world struct {
	t     *testing.T
	rand  *rand.Rand
	redis *redis.Client
	names wire.Names

	reportScript, overrideScript *redis.Script

	now    time.Duration
	events events

	limit    int
	strict   bool
	loadTime func() time.Duration
	latency  func() time.Duration // one way
	timeout  time.Duration        // of a report

	down    bool // Redis is
	server  int  // changes as it restarts
	procs   []*proc
	byName  map[string]*proc
	running int
	peak    int
	onStart func()

	busyTime                 time.Duration // the sum of the times of the loads that have ended
	reports, calls, maxCalls int
	cancelled                int
}

func newWorld(t *testing.T, client *redis.Client, seed uint64, limit int) *world {
	w := &world{
		t: t, rand: rand.New(rand.NewPCG(seed, 0)), redis: client, limit: limit, now: time.Second, timeout: storeTimeout,
		names:          wire.NewNames(fmt.Sprint(t.Name(), seed), 0),
		reportScript:   redis.NewScript(fmt.Sprintf(simulated, reportSource)),
		overrideScript: redis.NewScript(fmt.Sprintf(simulated, overrideSource)),
		byName:         map[string]*proc{},
		onStart:        func() {},
	}
	w.loadTime = func() time.Duration { return 20 * ms }
	w.latency = func() time.Duration { return w.between(ms/10, ms) }
	return w
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rand.Int64N(int64(most-least)))
}

type event struct {
	at    time.Duration
	order int
	do    func()
}

type events struct {
	list  []event
	added int
}

func (e *events) Len() int      { return len(e.list) }
func (e *events) Swap(i, j int) { e.list[i], e.list[j] = e.list[j], e.list[i] }
func (e *events) Push(x any)    { e.list = append(e.list, x.(event)) }
func (e *events) Less(i, j int) bool {
	a, b := e.list[i], e.list[j]
	return a.at < b.at || a.at == b.at && a.order < b.order
}

func (e *events) Pop() any {
	last := e.list[len(e.list)-1]
	e.list = e.list[:len(e.list)-1]
	return last
}

func (w *world) after(d time.Duration, do func()) {
	w.events.added++
	heap.Push(&w.events, event{w.now + d, w.events.added, do})
}

func (w *world) run(d time.Duration) {
	end := w.now + d
	for w.events.Len() > 0 && w.events.list[0].at <= end {
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.do()
	}
	w.now = end
}

// used runs for a time, and returns the share of the budget that loads took up in it.
func (w *world) used(d time.Duration) float64 {
	before := w.busyTime
	w.run(d)
	return float64(w.busyTime-before) / float64(d*time.Duration(w.limit))
}

func (w *world) call(script *redis.Script, args []any) (string, error) {
	args = append(args, (serverEpoch + w.now).Microseconds(), w.server)
	out, err := script.Run(context.Background(), w.redis, w.names.Ledger("db"), args...).Slice()
	if err != nil {
		if !strings.Contains(err.Error(), "overtaken") {
			w.t.Fatal(err)
		}
		return "", err
	}
	calls := int(out[1].(int64))
	w.reports, w.calls, w.maxCalls = w.reports+1, w.calls+calls, max(w.maxCalls, calls)
	for _, channel := range out[2:] {
		woken := w.procs
		if name, ok := strings.CutPrefix(channel.(string), w.names.EchoPrefix()); ok {
			woken = []*proc{w.byName[name]}
		}
		for _, p := range woken {
			w.after(w.latency(), p.wake)
		}
	}
	return out[0].(string), nil
}

func (w *world) override(loads int, lasts time.Duration) {
	_, _ = w.call(w.overrideScript, ledgerArgs(w.names, "db", override{Loads: loads, Lasts: lasts.Milliseconds()}))
}

func (w *world) evict(keys ...string) {
	if err := w.redis.Del(context.Background(), keys...).Err(); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) restartEmpty() {
	w.evict(w.names.Ledger("db")...)
	w.server, w.down = w.server+1, false
}

func (w *world) living() (procs []*proc) {
	for _, p := range w.procs {
		if !p.gone && !p.account.rights.leaving {
			procs = append(procs, p)
		}
	}
	return procs
}

// A proc is one process, with a queue that always has `demand` loads to run.
type proc struct {
	w       *world
	account *account
	rate    float64 // of its clock
	offset  time.Duration

	gone                bool
	cutOff, losesAnswer bool
	lateBy              time.Duration // its reports arrive so late that it has given up on them
	distance            time.Duration // added to its latency, each way
	sparedUntil         time.Duration // from another fault

	demand, peakDemand int
	limit              origin.Limit
	loads              []*load // the oldest first
	started            int
	steps              int // a timer that was set before the last step is stale
}

type load struct {
	start     clock.Instant
	began     time.Duration
	cancelled bool
	seatless  bool // its process was cut off, and had no seat
}

func (w *world) join() *proc { return w.joinWith(w.limit, 1<<20) }

func (w *world) joinWith(limit, most int) *proc {
	name := fmt.Sprint("P", len(w.procs))
	p := &proc{
		w: w, account: newAccount(report{ID: name + ".1", Limit: limit, Max: most, Strict: w.strict}),
		rate: 1 + drift*(2*w.rand.Float64()-1), offset: w.between(time.Hour, 1000*time.Hour),
	}
	w.procs, w.byName[name] = append(w.procs, p), p
	p.step()
	return p
}

// joinMany starts n processes within a fifth of a second.
func (w *world) joinMany(n, demand int) {
	for range n {
		w.after(w.between(0, 200*ms), func() { w.join().setDemand(demand) })
	}
	w.run(200 * ms)
}

func (p *proc) now() clock.Instant {
	return clock.Instant(p.offset + time.Duration(float64(p.w.now)*p.rate))
}

func (p *proc) Read() origin.Reading {
	r := origin.Reading{Running: len(p.loads), Demand: max(p.demand, len(p.loads))}
	if p.started > len(p.loads) {
		r.SlowLoad = 40 * ms
	}
	r.PeakDemand, p.peakDemand = max(p.peakDemand, r.Demand), r.Demand
	return r
}

func (p *proc) RunningSince(t clock.Instant) (n int) {
	for n < len(p.loads) && p.loads[n].start <= t {
		n++
	}
	return n
}

func (p *proc) setDemand(n int) {
	p.demand, p.peakDemand = n, max(p.peakDemand, n)
	if p.startLoads(); n > p.limit.Permits {
		p.step()
	}
}

func (p *proc) wake() {
	if !p.cutOff && !p.w.down {
		p.account.reportBy(p.now())
		p.step()
	}
}

func (p *proc) leave() {
	p.demand = 0
	p.account.leave(p.now())
	p.step()
}

func (p *proc) crash() {
	p.gone = true
	p.w.running -= len(p.loads)
	p.loads = nil
}

// step does what Member.run does.
func (p *proc) step() {
	if p.gone {
		return
	}
	now := p.now()
	plan := p.account.step(now, p, 0)
	p.limit = plan.limit
	p.startLoads()
	for _, l := range p.loads[min(plan.keep, len(p.loads)):] {
		if !l.cancelled {
			l.cancelled = true
			p.w.cancelled++
			p.w.after(p.w.between(0, 10*ms), func() { p.end(l) })
		}
	}
	if plan.mustReport {
		p.send(p.account.report(now, plan.limit.Permits, len(p.loads)))
	}
	p.steps++
	if steps := p.steps; plan.nextStep != clock.Never {
		p.w.after(time.Duration(float64(plan.nextStep.Sub(now))/p.rate)+time.Microsecond, func() {
			if steps == p.steps {
				p.step()
			}
		})
	}
}

func (p *proc) send(r report) {
	w, ended := p.w, false
	end := func(apply func()) func() {
		return func() {
			if !ended && !p.gone {
				ended = true
				apply()
				p.gone = r.Max == 0 && r.Running == 0
				p.step()
			}
		}
	}
	w.after(w.timeout, end(func() { p.account.failed(p.now()) }))
	w.after(w.latency()+p.distance+p.lateBy, func() {
		if w.down || p.cutOff {
			return
		}
		text, err := w.call(w.reportScript, ledgerArgs(w.names, "db", r))
		if err != nil || p.losesAnswer {
			return
		}
		a, err := parseAnswer(text)
		if err != nil {
			w.t.Fatal(err)
		}
		w.after(w.latency()+p.distance, end(func() { p.account.answered(p.now(), a) }))
	})
}

func (p *proc) startLoads() {
	w := p.w
	for !p.gone && p.now() < p.limit.Until && len(p.loads) < min(p.demand, p.limit.Permits) {
		l := &load{start: p.now(), began: w.now, seatless: p.account.failing && p.account.rights.seat == seat{}}
		p.loads = append(p.loads, l)
		p.started++
		w.running++
		w.peak = max(w.peak, w.running)
		w.onStart()
		w.after(w.loadTime(), func() { p.end(l) })
	}
}

func (p *proc) end(l *load) {
	for i, running := range p.loads {
		if running == l {
			p.loads = append(p.loads[:i], p.loads[i+1:]...)
			p.w.running--
			p.w.busyTime += p.w.now - l.began
			p.startLoads()
			return
		}
	}
}

// checkSeats wants every process to have a seat, and the seats to come to the whole budget
// at each moment of the rota.
func (w *world) checkSeats(budget int) {
	w.t.Helper()
	living, longest := w.living(), cycle
	for _, p := range living {
		s := p.account.rights.seat
		if longest = max(longest, s.Part.period()); s == (seat{}) {
			w.t.Fatalf("%s has no seat%s", p.account.last.ID, w.describe())
		}
	}
	for at := serverEpoch; at < serverEpoch+longest; at += cycle >> halvings {
		onShift := 0
		for _, p := range living {
			s := p.account.rights.seat
			if onShift += s.Whole; s.Part > 0 {
				if start, _ := s.Part.shift(at); start <= at {
					onShift++
				}
			}
		}
		if onShift != budget {
			w.t.Fatalf("seats for %d of %d permits are on shift%s", onShift, budget, w.describe())
		}
	}
}

// leaveAll ends the fleet, and wants the roster to be left with no entry and no total.
func (w *world) leaveAll() {
	w.t.Helper()
	for _, p := range w.living() {
		p.leave()
	}
	w.run(time.Second)
	roster := w.redis.HGetAll(context.Background(), w.names.Ledger("db")[1]).Val()
	var head struct {
		Total, Seats, Away, Late map[string]int
	}
	if err := json.Unmarshal([]byte(roster[".head"]), &head); err != nil || len(roster) != 1 {
		w.t.Fatalf("the roster is left with %v (%v)", roster, err)
	}
	for _, counts := range []map[string]int{head.Total, head.Seats, head.Away, head.Late} {
		for name, n := range counts {
			if n != 0 {
				w.t.Errorf("the roster is left with %s at %d", name, n)
			}
		}
	}
	for _, index := range w.names.Ledger("db")[2:] {
		if left := w.redis.ZRange(context.Background(), index, 0, -1).Val(); len(left) != 1 {
			w.t.Errorf("%s is left with %v", index, left)
		}
	}
}

// describe lists the state of a small fleet, for a test that has failed.
func (w *world) describe() string {
	roster := w.redis.HGetAll(context.Background(), w.names.Ledger("db")[1]).Val()
	text := fmt.Sprintf("\nserver time %d, down %v, head %s", (serverEpoch + w.now).Milliseconds(), w.down, roster[".head"])
	for _, p := range w.procs {
		if a := p.account; !p.gone && len(text) < 10_000 {
			text += fmt.Sprintf("\n%s runs %d of %d, seat %v, answered %v ago; entry %s",
				a.last.ID, len(p.loads), p.limit.Permits, a.rights.seat, p.now().Sub(a.answeredAt), roster[a.last.ID])
		}
	}
	return text
}
