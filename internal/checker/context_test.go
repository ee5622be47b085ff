package checker

import (
	"context"
	"sync/atomic"
	"time"
)

// A pooledContext is a caller's context as a web framework gives it. Once the call has
// returned it would belong to another request, so it records any use from then on.
type pooledContext struct {
	context.Context
	run      *run
	call     *call
	returned atomic.Bool
}

func (p *pooledContext) use(method string) {
	if p.returned.Load() {
		use := lateUse{p.run.now(), p.call, method}
		p.run.mu.Lock()
		defer p.run.mu.Unlock()
		p.run.history.lateUses = append(p.run.history.lateUses, use)
	}
}

func (p *pooledContext) Value(key any) any {
	p.use("Value")
	return p.Context.Value(key)
}

func (p *pooledContext) Deadline() (time.Time, bool) {
	p.use("Deadline")
	return p.Context.Deadline()
}

func (p *pooledContext) Done() <-chan struct{} {
	p.use("Done")
	return p.Context.Done()
}

func (p *pooledContext) Err() error {
	p.use("Err")
	return p.Context.Err()
}
