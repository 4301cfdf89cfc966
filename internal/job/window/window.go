// Package window is a job's state machine. It has no goroutine, socket
// or clock: batches and evidence go in; evidence to publish and spans to
// release come out. Nothing in it is safe for concurrent use.
//
// The rule is in this file. Job puts positions and verdicts around it.
package window

import (
	"iter"
	"math"
)

// Positions before and after all others.
const (
	Beginning int64 = math.MinInt64
	End       int64 = math.MaxInt64
)

// Plus adds a width to a position, stopping at End.
func Plus(position, width int64) int64 { return min(position, End-width) + width }

// rule decides when a batch may leave: once every stream's watermark has
// reached the batch's end plus the window.
//
// Invariant: a watermark never moves back.
type rule struct {
	width int64
	marks map[uint64]int64
	// least is the lowest of marks, and End if there are none.
	least int64
}

func newRule(width int64) rule { return rule{width: width, marks: map[uint64]int64{}, least: End} }

// mark records a stream's watermark, and waits for that stream from now on.
func (r *rule) mark(stream uint64, watermark int64) {
	old, known := r.marks[stream]
	switch {
	case !known:
		r.marks[stream] = watermark
		r.least = min(r.least, watermark)
	case watermark > old:
		r.marks[stream] = watermark
		if old == r.least {
			r.findLeast()
		}
	}
}

// forget stops waiting for a stream.
func (r *rule) forget(stream uint64) {
	delete(r.marks, stream)
	r.findLeast()
}

func (r *rule) findLeast() {
	r.least = End
	for _, watermark := range r.marks {
		r.least = min(r.least, watermark)
	}
}

// passed reports whether all evidence within the window of a position is in.
func (r *rule) passed(position int64) bool { return r.least >= Plus(position, r.width) }

// queue is first in, first out.
type queue[T any] struct{ items []T }

func (q *queue[T]) push(item T) { q.items = append(q.items, item) }

func (q *queue[T]) pop() T {
	var zero T
	item := q.items[0]
	q.items[0], q.items = zero, q.items[1:]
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
