package flight

import (
	"slices"

	"github.com/levee/levee/internal/origin"
)

// tenants counts a flight's callers by tenant and class, for up to [origin.MaxTenants] pairs.
// Callers who are not counted here pass for the tenant that has no name.
type tenants struct {
	counts []tenantCount
	first  [1]tenantCount // saves an allocation while the flight has one tenant
}

type tenantCount struct {
	name    string
	class   origin.Class
	callers int32
}

func (t *tenants) index(in Interest) int {
	return slices.IndexFunc(t.counts, func(c tenantCount) bool { return c.name == in.Tenant && c.class == in.Class })
}

// add reports whether the caller is its tenant's first.
func (t *tenants) add(in Interest) bool {
	if in.Tenant == "" {
		return false
	}
	if i := t.index(in); i >= 0 {
		t.counts[i].callers++
		return false
	}
	if t.counts == nil {
		t.counts = t.first[:0]
	}
	if len(t.counts) == origin.MaxTenants {
		return false
	}
	t.counts = append(t.counts, tenantCount{in.Tenant, in.Class, 1})
	return true
}

// remove reports whether the caller was its tenant's last.
func (t *tenants) remove(in Interest) bool {
	i := t.index(in)
	if i < 0 {
		return false
	}
	if t.counts[i].callers--; t.counts[i].callers > 0 {
		return false
	}
	t.counts = slices.Delete(t.counts, i, i+1)
	return true
}

// unnamed returns how many of the callers in a class pass for the tenant that has no name.
func (t *tenants) unnamed(class origin.Class, callers int32) int32 {
	for _, c := range t.counts {
		if c.class == class {
			callers -= c.callers
		}
	}
	return callers
}

// names returns the tenants of the callers in a class, as [origin.Need] has them.
func (t *tenants) names(class origin.Class, callers int32) (names []string) {
	for _, c := range t.counts {
		if c.class == class {
			names = append(names, c.name)
		}
	}
	if names != nil && t.unnamed(class, callers) > 0 {
		names = append(names, "")
	}
	return names
}
