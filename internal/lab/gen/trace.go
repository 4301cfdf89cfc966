package gen

// noMarker is the marker of a trace that is not kept.
const noMarker = -1

// trace is the plan of one trace, and what has been written of it.
type trace struct {
	id uint64
	// spans is how many distinct lines are planned. A deadline or the end of the set may cut it short.
	spans int
	// marker is the index of the span that keeps the trace. If the trace is cut short, its last span does.
	marker int

	// widest holds the last span back until exactly Window lines after the first.
	widest bool
	// lopsided puts the marker in markerFile, and every other line in the other file.
	lopsided   bool
	markerFile int
	// powerOfTen, unless zero, is a time that the start times lie on both sides of.
	powerOfTen int64

	// index and deadline are the trace's places in the schedule's active and deadlines.
	index, deadline int

	spanIDs              []uint64
	rootStart, lastStart int64
	lastLine             []byte
	// lines is filled only if the trace is kept.
	lines []plantedLine
}

func (t *trace) kept() bool { return t.marker != noMarker }

// fits reports whether the trace's next span may go in file.
func (t *trace) fits(file int) bool {
	return !t.lopsided || (file == t.markerFile) == (len(t.spanIDs) == t.marker)
}
