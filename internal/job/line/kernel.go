//go:build (amd64 || arm64) && !purego

package line

import "go.opentelemetry.io/collector/pdata/pcommon"

// kernel is a finder, and the instruction set that it is written in.
type kernel struct {
	name string
	find finder
}

// newline is a '\n', with the number of '|' that come before it in the block.
type newline struct{ at, pipes uint32 }

// probe recognises a likely key by its length and its outer bytes.
type probe struct {
	length      uint32
	first, last byte
}

// finder walks data[from:to] in steps of 64 bytes. It writes each newline to
// newlines, and the offset of each '=' that follows a probe's key to equals.
// It adds the '|' that it passes to *pipes.
//
// Preconditions: from < to; Padding bytes are readable before from and after
// to; both outputs have room for one more element than the bytes walked.
// It may report offsets up to 63 past to, which the caller must drop.
type finder func(data *byte, from, to int, probes *[2]probe, pipes *uint32, newlines *newline, equals *uint32) (nNewlines, nEquals int)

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
