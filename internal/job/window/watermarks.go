package window

import "math"

// Positions before and after all others.
const (
	Beginning int64 = math.MinInt64
	End       int64 = math.MaxInt64
)

// Plus adds a width to a position, stopping at End.
func Plus(position, width int64) int64 { return min(position, End-width) + width }

// Watermarks has one position for each stream, which never moves back. Its zero value is empty.
type Watermarks struct {
	marks map[uint64]int64
	// order has each stream once, under its watermark or an earlier one.
	order Heap[uint64]
}

// Raise records a stream's watermark, and waits for that stream from now on.
func (w *Watermarks) Raise(stream uint64, watermark int64) {
	if w.marks == nil {
		w.marks = map[uint64]int64{}
	}
	old, known := w.marks[stream]
	if !known {
		w.order.Push(watermark, stream)
	}
	if !known || watermark > old {
		w.marks[stream] = watermark
	}
	for key, first := w.order.Least(); key != w.marks[first]; key, first = w.order.Least() {
		w.order.Push(w.marks[first], w.order.Pop())
	}
}

// Least is the lowest watermark, and End if there are none.
func (w *Watermarks) Least() int64 {
	if w.order.Len() == 0 {
		return End
	}
	least, _ := w.order.Least()
	return least
}
