package origin

// A list is a doubly linked list whose nodes are fields of its items, so that joining it
// costs no allocation.
type list[T any] struct {
	front, back *node[T]
	len         int
}

type node[T any] struct {
	item       *T
	prev, next *node[T]
}

func (l *list[T]) pushBack(n *node[T], item *T)  { l.insert(n, item, l.back, nil) }
func (l *list[T]) pushFront(n *node[T], item *T) { l.insert(n, item, nil, l.front) }

func (l *list[T]) insert(n *node[T], item *T, prev, next *node[T]) {
	*n = node[T]{item, prev, next}
	*l.after(prev), *l.before(next) = n, n
	l.len++
}

func (l *list[T]) remove(n *node[T]) {
	*l.after(n.prev), *l.before(n.next) = n.next, n.prev
	*n = node[T]{}
	l.len--
}

// after returns the pointer to the node that follows n. The front follows nil.
func (l *list[T]) after(n *node[T]) **node[T] {
	if n == nil {
		return &l.front
	}
	return &n.next
}

// before returns the pointer to the node that precedes n. The back precedes nil.
func (l *list[T]) before(n *node[T]) **node[T] {
	if n == nil {
		return &l.back
	}
	return &n.prev
}
