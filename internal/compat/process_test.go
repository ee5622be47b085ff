package compat

import (
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/levee/levee"
)

// A process is a running service. Only the test's own goroutine may use it.
type process struct {
	t      *testing.T
	name   string
	client *rpc.Client
	// stop has the process close its cache, and waits until it has ended.
	stop func()
}

// These are the service's Answer and Stats.
type (
	answer struct {
		Row    row
		Source string
	}
	stats struct {
		Cache  levee.Stats
		Origin levee.OriginStats
	}
)

// startProcess returns once the process is linked to Redis and its filter is in use.
func startProcess(t *testing.T, b build, flags []string) *process {
	t.Helper()
	cmd := exec.Command(b.path, flags...)
	// By default the race detector delays every exit by a second.
	cmd.Env, cmd.Stderr = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0"), t.Output()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())

	p := &process{t: t, name: b.name, client: jsonrpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{stdout, stdin})}
	p.stop = sync.OnceFunc(func() {
		_ = p.client.Close() // Wait reports a process that has already died
		defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil {
			t.Errorf("the %s process ended with %v", b.name, err)
		}
	})
	t.Cleanup(p.stop)
	p.stats() // the service answers no call until it is ready
	return p
}

func (p *process) begin(method string, argument, reply any) *rpc.Call {
	return p.client.Go("Service."+method, argument, reply, nil)
}

func (p *process) finish(call *rpc.Call) {
	p.t.Helper()
	select {
	case <-call.Done:
		if call.Error != nil {
			p.t.Fatalf("%s in the %s process: %v", call.ServiceMethod, p.name, call.Error)
		}
	case <-time.After(patience):
		p.t.Fatalf("%s in the %s process did not return", call.ServiceMethod, p.name)
	}
}

// A read is a call that may still be running.
type read struct {
	process *process
	keys    []string
	call    *rpc.Call
	answers []answer
}

// lookup begins one read for each key, all at once.
func (p *process) lookup(keys ...string) *read { return p.beginRead("Lookup", keys) }

// getMany begins one read of all the keys.
func (p *process) getMany(keys ...string) *read { return p.beginRead("GetMany", keys) }

func (p *process) beginRead(method string, keys []string) *read {
	r := &read{process: p, keys: keys}
	r.call = p.begin(method, keys, &r.answers)
	return r
}

// wait returns an answer for each key, in their order.
func (r *read) wait() []answer {
	r.process.t.Helper()
	r.process.finish(r.call)
	equal(r.process.t, "answers", len(r.answers), len(r.keys))
	return r.answers
}

func (p *process) get(key string) answer {
	p.t.Helper()
	return p.lookup(key).wait()[0]
}

func (p *process) set(r row) {
	p.t.Helper()
	p.finish(p.begin("Set", r, nil))
}

func (p *process) invalidate(r row) {
	p.t.Helper()
	p.finish(p.begin("Invalidate", r.Key, nil))
}

func (p *process) invalidateAll(row) {
	p.t.Helper()
	p.finish(p.begin("InvalidateAll", struct{}{}, nil))
}

func (p *process) stats() (s stats) {
	p.t.Helper()
	p.finish(p.begin("Stats", struct{}{}, &s))
	return s
}

// awaitFills waits until Redis has answered the process's fills. A caller can have its
// value before then, so the end of a read does not show it.
func (p *process) awaitFills() {
	p.t.Helper()
	await(p.t, "the "+p.name+" process's flights to end", func() int { return p.stats().Cache.Flights }, 0)
}

// awaitRow reads a key until the process answers with want.
func (p *process) awaitRow(want row) {
	p.t.Helper()
	await(p.t, "the "+p.name+" process to see a write", func() row { return p.get(want.Key).Row }, want)
}
