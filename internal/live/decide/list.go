package decide

// node is a place in a list, inside the item itself, so that an item that is done with leaves nothing behind.
type node[T any] struct {
	prev, next *node[T]
	item       *T
}

// list is first in, first out. The zero value is empty, and must not be copied once used.
type list[T any] struct{ root node[T] }

// push moves an item to the end, from whichever list n was in.
func (l *list[T]) push(n *node[T], item *T) {
	n.leave()
	if l.root.next == nil {
		l.root.prev, l.root.next = &l.root, &l.root
	}
	*n = node[T]{prev: l.root.prev, next: &l.root, item: item}
	n.prev.next, l.root.prev = n, n
}

// first is nil if l is empty.
func (l *list[T]) first() *T {
	if l.root.next == nil {
		return nil
	}
	return l.root.next.item
}

func (n *node[T]) leave() {
	if n.next != nil {
		n.prev.next, n.next.prev = n.next, n.prev
		*n = node[T]{}
	}
}
