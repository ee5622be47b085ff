package flight

import (
	"slices"

	"github.com/levee/levee/internal/budget"
	"github.com/levee/levee/internal/clock"
)

// An Interest is one party's wish that a flight go on.
type Interest struct {
	Class  budget.Class
	Lender *budget.Permit // of the load that is asking, if one is
	// Unattended means that the party will neither wait nor leave, as when a read
	// that has been answered sets off a refresh.
	Unattended bool
}

func (f *Flight[K, V]) add(in Interest) {
	if in.Unattended {
		if f.kept = true; in.Class > f.floor {
			f.floor = in.Class
			f.rouse()
		}
		return
	}
	if in.Lender != nil {
		f.lenders = append(f.lenders, in.Lender)
	}
	if f.callers[in.Class]++; f.callers[in.Class] == 1 || in.Lender != nil {
		f.rouse()
	}
}

// Leave withdraws an interest before the flight has ended.
func (f *Flight[K, V]) Leave(in Interest) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if f.ended {
		return
	}
	if i := slices.Index(f.lenders, in.Lender); i >= 0 {
		f.lenders = slices.Delete(f.lenders, i, i+1)
	}
	if f.callers[in.Class]--; f.callers[in.Class] == 0 || in.Lender != nil {
		f.rouse()
	}
}

// Wait returns the flight's answer, or its backup if takeOffers is set and that is
// on offer first. It reports false if cancel is closed before either. Unless the
// flight has ended, the caller then leaves it.
func (f *Flight[K, V]) Wait(cancel <-chan struct{}, in Interest, takeOffers bool) (a Answer[V], ok bool) {
	for cancelled := false; ; {
		select {
		case <-f.done:
			return f.answer, true
		default:
		}
		var offers <-chan struct{}
		if takeOffers {
			a, offers = f.offered()
		}
		if a.Entry != nil || cancelled {
			f.Leave(in)
			return a, a.Entry != nil
		}
		select {
		case <-f.done:
		case <-offers:
		case <-cancel:
			cancelled = true
		}
	}
}

// offered returns the backup if it is on offer, or else a channel to wait on.
func (f *Flight[K, V]) offered() (Answer[V], <-chan struct{}) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	if f.offerEnd != 0 && clock.Now() < f.offerEnd {
		return f.backup, nil
	}
	if f.offers == nil {
		f.offers = make(chan struct{})
	}
	return Answer[V]{}, f.offers
}

// Backup returns the best copy known, if there is one that no write has outdated.
func (f *Flight[K, V]) Backup() Answer[V] {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	return f.backup
}
