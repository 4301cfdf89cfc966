package line

import (
	"bytes"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Padding is how many bytes Scan may read, and ignore, on each side of its data.
const Padding = 128

// Extent is where a line lies in its block, without its byte-order mark, its terminator and any blanks before that.
type Extent struct{ Start, End uint32 }

// Index describes the span lines of one block.
type Index struct {
	// Extents and IDs have one element per span line.
	Extents []Extent
	IDs     []pcommon.TraceID
	// Errors lists the span lines that match the rule, in ascending order.
	Errors []uint32
	// Lines counts all lines, blank, header and malformed ones too.
	Lines int
	// Malformed counts the malformed lines, and Fault describes the first.
	Malformed int
	Fault     Fault
}

// Reset empties ix, and keeps its memory.
func (ix *Index) Reset() {
	*ix = Index{Extents: ix.Extents[:0], IDs: ix.IDs[:0], Errors: ix.Errors[:0]}
}

// Fault is a malformed line.
type Fault struct {
	// Line is the number of lines before it in the block.
	Line int
	Err  error
}

// Scanner indexes blocks of lines. It is safe for concurrent use.
type Scanner struct {
	rule   Rule
	vector *vectorScanner // nil without vector instructions
}

// NewScanner returns a Scanner for a valid rule, on the fastest code that this CPU runs.
func NewScanner(rule Rule) *Scanner {
	s := &Scanner{rule: rule}
	if all := vectorScanners(rule); len(all) > 0 {
		s.vector = all[len(all)-1]
	}
	return s
}

// Scan adds to ix the lines from one offset to another of the data at buf[Padding:]. They must end in a
// newline, and be followed by Padding more bytes. It allocates nothing once ix has grown to fit.
func (s *Scanner) Scan(buf []byte, from, to int, ix *Index) {
	data := buf[Padding : Padding+to+Padding]
	if s.vector != nil {
		s.vector.scan(data, from, to, ix)
		return
	}
	for from < to {
		end := from + bytes.IndexByte(data[from:], '\n')
		ix.addJudged(data, from, end, &s.rule)
		from = end + 1
	}
}

// addJudged is add, and lists the line if it is an error.
func (ix *Index) addJudged(data []byte, start, end int, rule *Rule) {
	if tags, ok := ix.add(data, start, end); ok && rule.Match(tags) {
		ix.Errors = append(ix.Errors, uint32(len(ix.IDs)-1))
	}
}

// add takes the line data[start:end], whatever it holds, and returns its tags if it is a span.
func (ix *Index) add(data []byte, start, end int) ([]byte, bool) {
	ix.Lines++
	saved := data[start:end]
	start, end = trim(data, start, end)
	if start == end {
		return nil, false
	}
	text := data[start:end]
	f, err := Parse(text)
	if err == nil {
		ix.Extents = append(ix.Extents, Extent{uint32(start), uint32(end)})
		ix.IDs = append(ix.IDs, f.TraceID)
		return f.Tags, true
	}
	if isFiller(text) {
		return nil, false
	}
	ix.Malformed++
	if ix.Malformed == 1 {
		if cause := Diagnose(saved); cause != nil {
			err = cause
		}
		ix.Fault = Fault{Line: ix.Lines - 1, Err: fmt.Errorf("%w (the line begins %s)", err, quote(text))}
	}
	return nil, false
}

// IsError reports whether the ith span line matches the rule.
func (ix *Index) IsError(i int) bool {
	_, found := slices.BinarySearch(ix.Errors, uint32(i))
	return found
}
