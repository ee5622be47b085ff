package remote

import (
	"container/list"
	"sync"
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/pipe"
)

// A renewer keeps a tier's leases from running out. A renewal that fails or comes late
// does no harm: it extends only a lease that is still the attempt's.
//
// Most leases end long before their first renewal, so they share one timer.
type renewer struct {
	pipe   *pipe.Pipe
	script *pipe.BatchScript
	every  time.Duration

	mu       sync.Mutex
	leases   list.List // in the order in which they fall due
	timerSet bool
}

func (n *renewer) add(l *lease) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l.renewAt, l.place = clock.Now().Add(n.every), n.leases.PushBack(l)
	if !n.timerSet {
		n.timerSet = true
		time.AfterFunc(n.every, n.renewDue)
	}
}

func (n *renewer) remove(l *lease) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.place != nil {
		n.leases.Remove(l.place)
		l.place = nil
	}
}

func (n *renewer) renewDue() {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := clock.Now()
	var calls []*pipe.Call
	for n.timerSet = false; n.leases.Len() > 0; {
		l := n.leases.Front().Value.(*lease)
		if l.renewAt > now {
			n.timerSet = true
			time.AfterFunc(l.renewAt.Sub(now), n.renewDue)
			break
		}
		calls = append(calls, n.script.Call(l.key, l.holder).Urgent())
		l.renewAt = now.Add(n.every)
		n.leases.MoveToBack(l.place)
	}
	n.pipe.Send(calls...)
}
