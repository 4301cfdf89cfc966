package window

import "iter"

// Heap is a priority queue with integer keys. Unlike container/heap, it allocates nothing for an item. Its zero value is empty.
type Heap[T any] struct{ items []heapItem[T] }

type heapItem[T any] struct {
	key   int64
	value T
}

// Len is the number of values.
func (h *Heap[T]) Len() int { return len(h.items) }

// Push adds a value.
func (h *Heap[T]) Push(key int64, value T) {
	h.items = append(h.items, heapItem[T]{key, value})
	for i := len(h.items) - 1; i > 0 && h.items[(i-1)/2].key > key; i = (i - 1) / 2 {
		h.items[i], h.items[(i-1)/2] = h.items[(i-1)/2], h.items[i]
	}
}

// Least returns a value with the least key. There must be one.
func (h *Heap[T]) Least() (int64, T) { return h.items[0].key, h.items[0].value }

// Pop removes what Least returns.
func (h *Heap[T]) Pop() T {
	value, last := h.items[0].value, len(h.items)-1
	h.items[0], h.items[last] = h.items[last], heapItem[T]{}
	h.items = h.items[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && h.items[child+1].key < h.items[child].key {
			child++
		}
		if h.items[i].key <= h.items[child].key {
			break
		}
		h.items[i], h.items[child] = h.items[child], h.items[i]
	}
	return value
}

// PopThrough removes and yields the values whose keys are at most key, the least first. The loop may push more.
func (h *Heap[T]) PopThrough(key int64) iter.Seq[T] {
	return func(yield func(T) bool) {
		for len(h.items) > 0 && h.items[0].key <= key {
			if !yield(h.Pop()) {
				return
			}
		}
	}
}

// queue is a first-in, first-out list.
type queue[T any] struct{ items []T }

func (q *queue[T]) push(item T) { q.items = append(q.items, item) }

func (q *queue[T]) pop() T {
	item := q.items[0]
	clear(q.items[:1])
	q.items = q.items[1:]
	return item
}

// popWhile removes and yields items for as long as the oldest is ready.
func (q *queue[T]) popWhile(ready func(T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		for len(q.items) > 0 && ready(q.items[0]) {
			if !yield(q.pop()) {
				return
			}
		}
	}
}
