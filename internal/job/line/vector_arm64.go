//go:build !purego

package line

import (
	"encoding/binary"
	"math"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// newline is a '\n', with the number of '|' that the scan has passed before it.
type newline struct{ at, pipes uint32 }

// probe recognises a likely key by its length and its outer bytes.
type probe struct {
	length      uint32
	first, last byte
}

// findNEON walks data[from:to] in steps of 64 bytes. It writes each newline to
// newlines, and the offset of each '=' that follows a probe's key to equals.
// It adds the '|' that it passes to *pipes.
//
// Preconditions: from < to; Padding bytes are readable before from and after
// to; both outputs have room for one more element than the bytes walked.
// It may report offsets up to 63 past to, which the caller must drop.
//
//go:noescape
func findNEON(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)

// heads checks the n lines that end at newlines[1..n], and writes their
// extents and ids. newlines[0] ends the line before. It stops at the first
// line that is not plainly a span, and returns how many it took. What it
// takes, Parse would take; what it leaves is for Parse to judge.
//
// Preconditions: n > 0; Padding bytes are readable around the lines; both
// outputs have room for n elements.
//
//go:noescape
func heads(data *byte, newlines *newline, n int, extents *Extent, ids *pcommon.TraceID) int

type scratch struct {
	newlines [1 + segment + 1]newline
	equals   [segment + 1]uint32
	unusual  []uint32 // the equals that the usual value does not follow
}

type vectorScanner struct {
	name string
	sieve
	probes [2]probe
	// These match the 8 bytes after an '=' that has the usual value, before '&' or a newline.
	okMask, okBeforeTag, okBeforeEnd uint64
}

// vectorScanners needs no check of the CPU: Go runs only on those that have NEON.
func vectorScanners(rule Rule) []*vectorScanner {
	// With a zero mask, nothing equals 1.
	v := &vectorScanner{name: "NEON", sieve: newSieve(rule), okBeforeTag: 1, okBeforeEnd: 1}
	for i, key := range []string{rule.ErrorKey, rule.StatusKey} {
		v.probes[i] = probe{length: 1, first: 0, last: 1} // no byte is both
		if key != "" {
			v.probes[i] = probe{length: uint32(len(key)), first: key[0], last: key[len(key)-1]}
		}
	}
	// A value that ends in a blank is not there if the newline comes next.
	if usual, ok := v.usualValue(); ok && len(usual) < 8 && len(trimEnd([]byte(usual))) == len(usual) {
		var word [8]byte
		n := copy(word[:], usual)
		value := binary.LittleEndian.Uint64(word[:])
		v.okMask = math.MaxUint64 >> (56 - 8*n)
		v.okBeforeTag, v.okBeforeEnd = value|'&'<<(8*n), value|'\n'<<(8*n)
	}
	return []*vectorScanner{v}
}

func (v *vectorScanner) scan(data []byte, from, end int, ix *Index) {
	s, first, pipes := spare.get(), len(ix.IDs), uint32(0)
	defer spare.put(s)
	s.unusual, s.newlines[0] = s.unusual[:0], newline{at: uint32(from - 1)}
	for ; from < end; from += segment {
		to := min(from+segment, end)
		lines, equals := findNEON(&data[0], from, to, &v.probes, &pipes, &s.newlines[1], &s.equals[0])
		for lines > 0 && int(s.newlines[lines].at) >= to {
			lines--
		}
		for equals > 0 && int(s.equals[equals-1]) >= to {
			equals--
		}
		index(data, s.newlines[:1+lines], ix)
		s.newlines[0] = s.newlines[lines]
		for _, at := range s.equals[:equals] {
			if word := binary.LittleEndian.Uint64(data[at+1:]) & v.okMask; min(word^v.okBeforeTag, word^v.okBeforeEnd) != 0 {
				s.unusual = append(s.unusual, at)
			}
		}
	}
	v.judge(data, s.unusual, first, ix)
}

// index adds the lines between newlines.
func index(data []byte, newlines []newline, ix *Index) {
	for len(newlines) > 1 {
		n, have := len(newlines)-1, len(ix.IDs)
		extents, ids := slices.Grow(ix.Extents, n)[:have+n], slices.Grow(ix.IDs, n)[:have+n]
		took := heads(&data[0], &newlines[0], n, &extents[have], &ids[have])
		ix.Extents, ix.IDs = extents[:have+took], ids[:have+took]
		ix.Lines += took
		if took == n {
			return
		}
		ix.add(data, int(newlines[took].at+1), int(newlines[took+1].at))
		newlines = newlines[took+1:]
	}
}

// judge lists the errors among the span lines from next on.
func (v *vectorScanner) judge(data []byte, equals []uint32, next int, ix *Index) {
	for _, at := range equals {
		for next < len(ix.Extents) && ix.Extents[next].End <= at {
			next++
		}
		if next == len(ix.Extents) || ix.Extents[next].Start > at {
			continue
		}
		if e := ix.Extents[next]; v.suspect(data[e.Start:e.End], int(at-e.Start)) {
			if v.confirm(data[e.Start:e.End]) {
				ix.Errors = append(ix.Errors, uint32(next))
			}
			next++
		}
	}
}
