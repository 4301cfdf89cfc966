package gen

import (
	"fmt"
	"math/rand/v2"
	"strconv"
)

// spanWriter makes up the lines of traces, and writes them.
type spanWriter struct {
	profile Profile
	rng     *rand.Rand
	layout  *layout
	out     *output

	clean, marked []operation
	// oddClean and oddMarked are empty except in the nasty profile.
	oddClean, oddMarked []operation
	addresses           []string

	bigTag       string
	bigFileLines int64
	// ordinaryBytes counts what is written, less the big tags.
	ordinaryBytes int64
}

func newSpanWriter(profile Profile, rng *rand.Rand, layout *layout, out *output) *spanWriter {
	w := &spanWriter{
		profile: profile,
		rng:     rng,
		layout:  layout,
		out:     out,
		clean:   plainOperations(rng, false),
		marked:  plainOperations(rng, true),
		bigTag:  bigTag(rng),
	}
	if profile == Nasty {
		w.oddClean = append(oddOperations(rng, nearMisses), misplacedOperations(rng)...)
		w.oddMarked = oddOperations(rng, oddMarkers)
	}
	for i := range maxHosts {
		w.addresses = append(w.addresses, fmt.Sprintf("10.240.%d.%d", 10+i/90, 10+i%90))
	}
	return w
}

// write adds a new span to t. The first is the root, and each other is the child of an earlier one.
func (w *spanWriter) write(t *trace, slot int64, file int, last bool) {
	index := len(t.spanIDs)
	start := w.startTime(t, slot)
	span, parent := t.id, uint64(0)
	if index == 0 {
		t.rootStart = start
	} else {
		span = max(w.rng.Uint64(), minLongID)
		parent = pick(w.rng, t.spanIDs)
	}
	op := w.operation(index == t.marker || last && index < t.marker)

	line := append(appendHex(t.lastLine[:0], t.id), '|')
	line = append(strconv.AppendInt(line, start, 10), '|')
	line = append(appendHex(line, span), '|')
	line = append(appendHex(line, parent), '|')
	line = append(strconv.AppendInt(line, 10+w.rng.Int64N(20_000), 10), '|')
	line = append(append(line, op.service...), '|')
	line = append(append(line, op.name...), '|')
	line = append(append(line, w.host(op, file)...), '|')
	w.ordinaryBytes += int64(len(line) + len(op.tags) + 1)
	line = w.appendTags(line, op.tags, file)

	t.spanIDs = append(t.spanIDs, span)
	t.lastStart = start
	t.lastLine = line
	if t.kept() {
		t.lines = append(t.lines, plantedLine{start: start, text: string(line)})
	}
	w.out.writeLine(file, line)
}

// wantsRepeat decides whether slot gets a copy of the last line of t.
func (w *spanWriter) wantsRepeat(t *trace, slot int64) bool {
	return w.profile == Nasty && len(t.spanIDs) > 0 && !t.lopsided &&
		w.rng.IntN(25) == 0 && w.layout.allows(t.lastStart, slot)
}

func (w *spanWriter) repeat(t *trace, file int) {
	w.ordinaryBytes += int64(len(t.lastLine) + 1)
	w.out.writeLine(file, t.lastLine)
}

func (w *spanWriter) startTime(t *trace, slot int64) int64 {
	if w.profile == Nasty && len(t.spanIDs) > 0 && w.rng.IntN(6) == 0 && w.layout.allows(t.lastStart, slot) {
		return t.lastStart
	}
	if t.powerOfTen != 0 {
		return t.powerOfTen - 500 + w.rng.Int64N(1000)
	}
	return max(w.layout.now(slot)-w.rng.Int64N(w.layout.disorder), t.rootStart+1)
}

func (w *spanWriter) operation(marked bool) *operation {
	from := w.clean
	switch nasty := w.profile == Nasty; {
	case marked && nasty && w.rng.IntN(8) != 0:
		from = w.oddMarked
	case marked:
		from = w.marked
	case nasty && w.rng.IntN(4) == 0:
		from = w.oddClean
	}
	return &from[w.rng.IntN(len(from))]
}

func (w *spanWriter) host(op *operation, file int) string {
	switch {
	case op.host != "":
		return op.host
	case len(w.layout.shares) > 0:
		return w.addresses[file]
	default:
		return pick(w.rng, w.addresses[:64])
	}
}

// appendTags adds tags, and on every 40th line of the second file the big tag before or after them.
func (w *spanWriter) appendTags(line []byte, tags string, file int) []byte {
	if w.profile != BigTags || file != min(1, len(w.out.files)-1) {
		return append(line, tags...)
	}
	w.bigFileLines++
	if w.bigFileLines%40 != 0 {
		return append(line, tags...)
	}
	first, second := tags, w.bigTag
	if w.rng.IntN(2) == 0 {
		first, second = second, first
	}
	return append(append(append(line, first...), '&'), second...)
}

func appendHex(dst []byte, id uint64) []byte { return strconv.AppendUint(dst, id, 16) }
