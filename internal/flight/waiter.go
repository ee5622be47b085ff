package flight

import (
	"slices"

	"github.com/levee/levee/internal/origin"
)

// An Interest is one party's wish that a flight go on.
type Interest struct {
	Class  origin.Class
	Tenant string
	Keys   int          // how many its call asks for at once; see headroom
	Loan   *origin.Loan // from the load that is asking, if one is
	// Unattended means that the party will neither wait nor leave, as when a read
	// that has been answered sets off a refresh.
	Unattended bool
	Demand
}

func (f *Flight[K, V]) add(in Interest) {
	if in.Unattended {
		if f.unattended = true; in.Class > f.minClass {
			f.minClass = in.Class
			f.wakeDriver()
		}
		return
	}
	if in.Loan != nil {
		f.loans = append(f.loans, in.Loan)
	}
	f.callers[in.Class]++
	if f.tenants.add(in) || in.Loan != nil || f.tenants.unnamed(in.Class, f.callers[in.Class]) == 1 {
		f.wakeDriver()
	}
}

func (f *Flight[K, V]) remove(in Interest) {
	if i := slices.Index(f.loans, in.Loan); i >= 0 {
		f.loans = slices.Delete(f.loans, i, i+1)
	}
	f.callers[in.Class]--
	if f.tenants.remove(in) || in.Loan != nil || f.tenants.unnamed(in.Class, f.callers[in.Class]) <= 0 {
		f.wakeDriver()
	}
}

// Wait returns the flight's answer, or its copy if the flight allows that first. If
// cancel is closed before either, it reports false. The caller has then left the flight.
//
// With untilEnd it takes neither the copy nor an early answer. A reader who is
// cancelled still takes the early answer, as that is better than an error. Only the
// flight's last answer, and that early one, may fail to suit the caller's demand.
func (f *Flight[K, V]) Wait(cancel <-chan struct{}, in Interest, untilEnd bool) (a Answer[V], ok bool) {
	for cancelled := false; !f.ended.Load(); {
		a, changed := f.answerOrChanged(in, untilEnd, cancelled)
		switch {
		case changed == nil:
			return a, a.Entry != nil || a.Err != nil
		case cancel == nil:
			<-changed
		default:
			select {
			case <-changed:
			case <-cancel:
				cancelled = true
			}
		}
	}
	return f.answer, true
}

// answerOrChanged returns what the caller leaves with, or else a channel to wait on.
func (f *Flight[K, V]) answerOrChanged(in Interest, untilEnd, cancelled bool) (a Answer[V], changed <-chan struct{}) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	switch {
	case f.ended.Load(), f.answered && !untilEnd && Suits(in.Demand, f.answer):
		a = f.answer
	case f.answered && cancelled && !in.Class.IsBackground():
		a = f.answer
	case !untilEnd && f.offersCopy(in.Demand):
		a = f.staleCopy()
	case !cancelled:
		if f.changed == nil {
			f.changed = make(chan struct{})
		}
		return a, f.changed
	}
	f.remove(in)
	return a, nil
}

// Copy returns the best copy known, if there is one that no write has outdated.
func (f *Flight[K, V]) Copy() Answer[V] {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	return f.staleCopy()
}
