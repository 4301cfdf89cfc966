package decide

// listNode is a place in a list, inside the item itself, so that an item that is done with leaves nothing behind.
type listNode[T any] struct {
	prev, next *listNode[T]
	item       *T
}

// list is first in, first out. The zero value is empty, and must not be copied once used.
type list[T any] struct{ root listNode[T] }

// push moves an item to the end, from whichever list n was in.
func (l *list[T]) push(n *listNode[T], item *T) {
	n.leave()
	if l.root.next == nil {
		l.root.prev, l.root.next = &l.root, &l.root
	}
	*n = listNode[T]{prev: l.root.prev, next: &l.root, item: item}
	n.prev.next, l.root.prev = n, n
}

// first is nil if l is empty.
func (l *list[T]) first() *T {
	if l.root.next == nil {
		return nil
	}
	return l.root.next.item
}

// all yields the items in order. The loop must not move any.
func (l *list[T]) all(yield func(*T) bool) {
	for n := l.root.next; n != nil && n.item != nil && yield(n.item); n = n.next {
		continue
	}
}

func (n *listNode[T]) leave() {
	if n.next != nil {
		n.prev.next, n.next.prev = n.next, n.prev
		*n = listNode[T]{}
	}
}
