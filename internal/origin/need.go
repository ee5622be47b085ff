package origin

import "slices"

// MaxTenants is how many of the tenants that share a load are told apart. One short line
// among theirs is enough, and a hot key may have thousands of tenants.
const MaxTenants = 8

// A Need is who waits for a load.
type Need struct {
	Class Class
	// Tenants are those that wait in that class. The load stands in the shortest of their
	// lines. Nil stands for the tenant with no name.
	Tenants []string
	// Loans are from the loads that wait for this one. It may borrow the permit of one,
	// or else loads that nest would deadlock once they held every permit.
	Loans []*Loan
}

// Add makes n the need of a load that serves other too. It may keep other's slices.
func (n *Need) Add(other Need) {
	for _, loan := range other.Loans {
		if len(n.Loans) == 0 || n.Loans[len(n.Loans)-1] != loan { // the keys of one call have the same loan
			n.Loans = append(n.Loans, loan)
		}
	}
	switch {
	case other.Class > n.Class:
		n.Class, n.Tenants = other.Class, other.Tenants
	case other.Class == n.Class && !slices.Equal(n.Tenants, other.Tenants):
		all := slices.Clone(n.tenants())
		for _, tenant := range other.tenants() {
			if len(all) < MaxTenants && !slices.Contains(all, tenant) {
				all = append(all, tenant)
			}
		}
		n.Tenants = all
	}
}

// ForProbe reports whether a probe waits for the load, however deeply that is nested. The
// breaker then lets it through, or a probe could fail only because of what else is stopped.
func (n *Need) ForProbe() bool {
	return slices.ContainsFunc(n.Loans, func(l *Loan) bool { return l.load.probing })
}

var onlyUnnamed = []string{""}

func (n *Need) tenants() []string {
	if len(n.Tenants) == 0 {
		return onlyUnnamed
	}
	return n.Tenants
}
