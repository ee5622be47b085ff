package origin

import "container/heap"

// A line holds the claims of one class that wait for the same thing. Each tenant has a
// lane in it, and the lanes are served in turn.
//
// A lane exists only while it has claims, so MaxQueue bounds the memory however many
// tenants there are.
type line struct {
	len      int
	unnamed  lane // apart from the map, so that callers with no tenant allocate nothing
	named    map[string]*lane
	rotation list[lane] // the front one is served next
	byLength laneHeap
}

// A lane holds one tenant's claims, oldest first.
type lane struct {
	tenant    string
	claims    list[Claim]
	place     node[lane]
	heapIndex int
}

func (l *lane) oldest() *Claim { return l.claims.front.item }
func (l *lane) newest() *Claim { return l.claims.back.item }

// laneOf returns nil if the tenant has no claim in the line.
func (l *line) laneOf(tenant string) *lane {
	switch {
	case tenant != "":
		return l.named[tenant]
	case l.unnamed.claims.len > 0:
		return &l.unnamed
	default:
		return nil
	}
}

func (l *line) lenOf(tenant string) int {
	if lane := l.laneOf(tenant); lane != nil {
		return lane.claims.len
	}
	return 0
}

// shortest returns the first of the tenants that have the fewest claims in the line.
func (l *line) shortest(tenants []string) string {
	best := tenants[0]
	for _, tenant := range tenants[1:] {
		if l.lenOf(tenant) < l.lenOf(best) {
			best = tenant
		}
	}
	return best
}

// next and longest are for a line that is not empty.
func (l *line) next() *lane    { return l.rotation.front.item }
func (l *line) longest() *lane { return l.byLength[0] }

// add puts the claim at the back of its tenant's lane. A new lane is served last.
func (l *line) add(c *Claim) {
	if c.lane = l.laneOf(c.tenant); c.lane == nil {
		c.lane = l.openLane(c.tenant)
	}
	c.lane.claims.pushBack(&c.place, c)
	heap.Fix(&l.byLength, c.lane.heapIndex)
	l.len++
}

func (l *line) openLane(tenant string) *lane {
	opened := &l.unnamed
	if tenant != "" {
		if l.named == nil {
			l.named = make(map[string]*lane)
		}
		opened = &lane{tenant: tenant}
		l.named[tenant] = opened
	}
	l.rotation.pushBack(&opened.place, opened)
	heap.Push(&l.byLength, opened)
	return opened
}

func (l *line) remove(c *Claim) {
	lane := c.lane
	c.lane = nil
	l.len--
	if lane.claims.remove(&c.place); lane.claims.len > 0 {
		heap.Fix(&l.byLength, lane.heapIndex)
		return
	}
	l.rotation.remove(&lane.place)
	heap.Remove(&l.byLength, lane.heapIndex)
	delete(l.named, lane.tenant)
}

// rotate returns the lane whose turn it is, and sends it to the back.
func (l *line) rotate() *lane {
	lane := l.next()
	l.rotation.remove(&lane.place)
	l.rotation.pushBack(&lane.place, lane)
	return lane
}

// moveToFront is for a claim that has been served in vain. Its tenant gets that turn again.
func (l *line) moveToFront(c *Claim) {
	c.lane.claims.remove(&c.place)
	c.lane.claims.pushFront(&c.place, c)
	l.rotation.remove(&c.lane.place)
	l.rotation.pushFront(&c.lane.place, c.lane)
}

// lines holds a line for each class.
type lines [Classes]line

func (l *lines) len() (n int) {
	for class := range l {
		n += l[class].len
	}
	return n
}

// A laneHeap has the longest lane first, so that a full queue need not search for it.
type laneHeap []*lane

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].claims.len > h[j].claims.len }

func (h laneHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *laneHeap) Push(x any) {
	l := x.(*lane)
	l.heapIndex = len(*h)
	*h = append(*h, l)
}

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
