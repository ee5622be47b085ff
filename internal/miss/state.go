// Package miss answers the reads that the local tier cannot.
//
// The callers of one key share a flight, and each flight is driven by one attempt. An
// attempt is a state machine. This file has its states and transitions, and no I/O.
// The step of each state does the I/O and reports an event; batch.go runs the steps. They are
// in cold.go, read.go, wait.go, queue.go and load.go, in the order of the states.
//
// A miss that meets no other load of its key goes straight through:
//
//	Reading → Queued → Leasing → AwaitingPermit → Loading → Filling → Done
//
// docs/architecture.md has the whole diagram, which a test compares with this file.
//
// Who owns what: a flight has the callers and the local fence. An attempt has the lease
// and the deadlines of its key. A batch, which is the attempts that one goroutine
// drives, has the claim on a permit and the Locker's locks.
package miss

import "fmt"

type state uint8

// The states. When the attempts of a batch part ways, those in the latest of these
// states stay in it, along with all that the batch owns.
const (
	// done: the flight has ended.
	done state = iota
	// leasingFirst: the key probably has no record, so its lease is being asked for at once.
	// That takes a turn.
	leasingFirst
	// reading: Redis is being asked for the record, for the first time, in the caller's
	// goroutine. A Redis hit ends here.
	reading
	// awaitingPeer: another attempt, usually in another process, holds the lease.
	awaitingPeer
	// awaitingSlot: two other flights of the key are loading in this process.
	awaitingSlot
	// rechecking: Redis is being asked again, and will announce the end of any lease.
	rechecking
	// queued: the batch waits for its turn at the origin. It holds no lease. It holds locks
	// only briefly, if it lost its turn while it waited for them.
	queued
	// leasing: it is the batch's turn, and it is taking its locks and leases.
	leasing
	// awaitingPermit: the attempt has a turn, a load slot, and the lease unless Redis failed.
	awaitingPermit
	// loading: the loader runs, on the batch's permit. The attempt keeps its lease.
	loading
	// filling: the lease is being given back, with the value if there is one.
	filling

	stateCount
)

var stateNames = [stateCount]string{
	"Done", "LeasingFirst", "Reading", "AwaitingPeer", "AwaitingSlot", "Rechecking", "Queued", "Leasing", "AwaitingPermit", "Loading", "Filling",
}

func (s state) String() string { return stateNames[s] }

// An event is what a step has found out about one attempt.
type event string

const (
	answered        event = "answered"          // the callers have a value that needed no load
	failed          event = "failed"            // they have an error
	abandoned       event = "abandoned"         // they have all left
	mustRead        event = "must read"         // the key has a record after all, or the origin is busy
	missing         event = "missing"           // there is no fresh value, and nobody is loading one
	leaseHeld       event = "lease held"        // by another attempt
	slotsTaken      event = "slots taken"       // by other flights of the key
	recheckDue      event = "recheck due"       // a message came, a load ended, or it is time to poll
	waitedTooLong   event = "waited too long"   // MaxWait has passed in the queue
	turnCame        event = "turn came"         // a permit will be free about when the leases are in
	turnLost        event = "turn lost"         // it has its locks, but let others pass while it waited for them
	leaseWon        event = "lease won"         // so the value may be stored in Redis
	valueUnusable   event = "value unusable"    // one was filled meanwhile, but is outdated or does not decode
	redisFailed     event = "no Redis"          // or the lease is forgone: the load goes ahead, and its value stays in this process
	permitGranted   event = "permit granted"    // to the whole batch
	noPermitInTime  event = "no permit in time" // the lease has been given back, for others to take
	permitRefused   event = "permit refused"    // the queue is full, or the cache or its origin is closing
	loadEnded       event = "load ended"        // with a value, a not-found or an error
	permitWithdrawn event = "permit withdrawn"  // the load was cancelled for it, and the lease has been given back
	leaseEnded      event = "lease ended"       // and the flight with it
)

// transitions is the whole state machine.
var transitions = [stateCount]map[event]state{
	leasingFirst: {
		mustRead: reading,
		leaseWon: awaitingPermit,
	},
	reading: {
		answered: done, failed: done,
		missing:   queued,
		leaseHeld: awaitingPeer,
	},
	awaitingPeer: {
		failed: done, abandoned: done,
		recheckDue: rechecking,
	},
	awaitingSlot: {
		failed: done, abandoned: done,
		recheckDue: rechecking,
	},
	rechecking: {
		answered: done, failed: done,
		missing:    queued,
		leaseHeld:  awaitingPeer,
		slotsTaken: awaitingSlot,
	},
	queued: {
		failed: done, abandoned: done,
		turnCame:      leasing,
		waitedTooLong: rechecking, // in all that time, another process may have loaded the key
	},
	leasing: {
		answered: done, failed: done,
		turnLost:      queued,
		leaseHeld:     awaitingPeer,
		slotsTaken:    awaitingSlot,
		valueUnusable: queued,
		leaseWon:      awaitingPermit,
		redisFailed:   awaitingPermit,
	},
	awaitingPermit: {
		permitGranted:  loading,
		noPermitInTime: queued,
		permitRefused:  filling,
	},
	loading: {
		loadEnded:       filling,
		permitWithdrawn: queued,
	},
	filling: {
		leaseEnded: done,
	},
}

// after returns the state that follows s. A step that reports an event which its state
// cannot have is a bug in this package.
func (s state) after(e event) state {
	next, ok := transitions[s][e]
	if !ok {
		panic(fmt.Sprintf("levee: an attempt in state %v cannot take the event %q", s, e))
	}
	return next
}
