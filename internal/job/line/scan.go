package line

import (
	"bytes"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Padding is how many bytes Scan may read, and ignore, on each side of its data.
const Padding = 128

// Extent is where a line lies in its block, without terminator or byte-order mark.
type Extent struct{ Start, End uint32 }

// Index describes the span lines of one block.
type Index struct {
	// Extents and IDs have one element per span line.
	Extents []Extent
	IDs     []pcommon.TraceID
	// Errors lists the span lines that match the rule, in ascending order.
	Errors []uint32
	// Padded counts the span lines up to the first that ends in a space or a tab, or is 0.
	Padded int
	// Lines counts all lines, blank, header and malformed ones too.
	Lines int
	// Malformed counts the malformed lines, and Fault describes the first.
	Malformed int
	Fault     Fault
}

// Fault is a malformed line.
type Fault struct {
	// Line is the number of lines before it in the block.
	Line int
	Err  error
}

// Scanner indexes blocks of lines. It is not safe for concurrent use.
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

// Scan indexes the n bytes at buf[Padding:], which must end in a newline and
// be followed by Padding more. It reuses ix's memory, and allocates nothing
// once that has grown to fit.
func (s *Scanner) Scan(buf []byte, n int, ix *Index) {
	*ix = Index{Extents: ix.Extents[:0], IDs: ix.IDs[:0], Errors: ix.Errors[:0]}
	buf = buf[:Padding+n+Padding]
	if s.vector != nil {
		s.vector.scan(buf, ix)
		return
	}
	s.scanPortable(buf[Padding:Padding+n], ix)
}

func (s *Scanner) scanPortable(data []byte, ix *Index) {
	for start := 0; start < len(data); {
		end := start + bytes.IndexByte(data[start:], '\n')
		if tags, ok := ix.add(data, start, end); ok && s.rule.Match(tags) {
			ix.Errors = append(ix.Errors, uint32(len(ix.IDs)-1))
		}
		start = end + 1
	}
}

// add takes the line data[start:end], whatever it holds, and returns its tags if it is a span.
func (ix *Index) add(data []byte, start, end int) ([]byte, bool) {
	ix.Lines++
	start, end = trim(data, start, end)
	if start == end {
		return nil, false
	}
	text := data[start:end]
	f, err := Parse(text)
	if err == nil {
		ix.Extents = append(ix.Extents, Extent{uint32(start), uint32(end)})
		ix.IDs = append(ix.IDs, f.TraceID)
		if last := text[len(text)-1]; ix.Padded == 0 && (last == ' ' || last == '\t') {
			ix.Padded = len(ix.IDs)
		}
		return f.Tags, true
	}
	if isFiller(text) {
		return nil, false
	}
	if ix.Malformed++; ix.Malformed == 1 {
		if cause := Diagnose(text); cause != nil {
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
