package miss

import (
	"time"

	"github.com/levee/levee/internal/clock"
	"github.com/levee/levee/internal/flight"
	"github.com/levee/levee/internal/remote"
)

// An attempt is a flight as the one goroutine that drives it sees it.
type attempt[K comparable, V any] struct {
	flight *flight.Flight[K, V]
	record remote.Record
	state  state

	readSent bool          // the call of its Reading state has been made
	readTime time.Duration // how long Redis took over that call, until the queue has been told
	wait     *peerWait     // nil until it first waits for another attempt
	shed     error         // why the queue shed it, while it is rechecking after that
	outcome  *outcome[V]   // set on the way to Filling

	withdrawn withdrawals
}

// A peerWait is the timing of an attempt that waits for another's load.
type peerWait struct {
	giveUpAt  clock.Instant
	leaseEnd  clock.Instant // of the other's lease, unless that is renewed
	signedUp  bool          // the end of that lease will be announced
	pollAt    clock.Instant
	pollPause time.Duration
	withheld  int // loads that it has waited for in vain, as their results were not for sharing
}

// forgoesLease reports whether the attempt has stopped waiting for others. One withheld result
// may be chance. After two, the fleet would otherwise load the key one process at a time.
func (a *attempt[K, V]) forgoesLease() bool { return a.wait != nil && a.wait.withheld > 1 }

// on takes an event. It is the only way in which an attempt leaves a state.
func (a *attempt[K, V]) on(e event) { a.state = a.state.after(e) }

func (a *attempt[K, V]) fail(err error) {
	a.flight.End(flight.Answer[V]{Err: err}, flight.Leave)
	a.on(failed)
}
