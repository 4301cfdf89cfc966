//go:build !purego

package line

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"golang.org/x/sys/cpu"
)

const (
	// markStep is how many bytes a marker walks at a time.
	markStep  = 128
	shapeBits = 9
)

// hexDigits has each hex digit at its low six bits, and hexValues its value. No other byte finds itself there.
//
//nolint:unused // the assembly reads them
var hexDigits, hexValues = func() (digits, values [64]byte) {
	for i := range digits {
		digits[i] = byte(i + 1)
	}
	for _, c := range []byte("0123456789abcdefABCDEF") {
		digits[c%64], values[c%64] = c, nibbles[c]
	}
	return digits, values
}()

// scratch has a bit for each byte of a segment, and room for a taker to look 64 bytes past any of them.
type scratch struct {
	// ends marks LF and CR, and keys each '=' that passes the probe.
	ends, keys [segment/8 + 128]byte
	// doubts lists lines that a taker took, but whose keys it could not clear.
	doubts [segment / 8]uint32
	// shapes is a cache of sound ways to place the four separators after a trace id, as bits. decimals has the bytes that must then be digits.
	shapes, decimals [1 << shapeBits]uint64 //nolint:unused // only the assembly touches them
}

// probe recognises the likely tags. An '=' passes if table, at the low four bits of the byte that lies near
// before it, has the byte that lies far before it. So one look-up serves both keys.
type probe struct {
	table     [16]byte
	near, far int
	// usual is "=", the usual value and "&". beforeTag masks all of those, and beforeEnd all but the last,
	// for an '=' that lies fromEnd from its line's end.
	usual, beforeTag, beforeEnd uint64
	fromEnd                     int
}

// marker fills in ends and keys for the n bytes at data, and on to the next markStep.
//
// Preconditions: 0 < n <= segment; Padding bytes are readable on each side.
type marker func(data *byte, n int, p *probe, s *scratch)

// taker checks the lines from data[from] on, and writes their extents and ids. It stops after room lines,
// and at the first that does not end before to or is not plainly a span. What it takes, Parse would take.
//
// Preconditions: s marks data[base:to], and eight bytes of ones follow in its ends; base is a multiple of 8;
// base <= from < to; room > 0; Padding bytes are readable on each side.
type taker func(data *byte, base, from, to int, p *probe, s *scratch, extents *Extent, ids *pcommon.TraceID, room int) (next, took, doubts int)

//go:noescape
func markAVX2(data *byte, n int, p *probe, s *scratch)

//go:noescape
func markAVX512(data *byte, n int, p *probe, s *scratch)

//go:noescape
func takeAVX2(data *byte, base, from, to int, p *probe, s *scratch, extents *Extent, ids *pcommon.TraceID, room int) (next, took, doubts int)

//go:noescape
func takeAVX512(data *byte, base, from, to int, p *probe, s *scratch, extents *Extent, ids *pcommon.TraceID, room int) (next, took, doubts int)

type vectorScanner struct {
	name string
	mark marker
	take taker
	sieve
	probe probe
}

// vectorScanners returns a scanner for each set of kernels that this CPU runs, the fastest last.
func vectorScanners(rule Rule) []*vectorScanner {
	s := newSieve(rule)
	p := newProbe(&s)
	all := []*vectorScanner{{"AVX2", markAVX2, takeAVX2, s, p}, {"AVX-512", markAVX512, takeAVX512, s, p}}
	switch x := cpu.X86; {
	case !x.HasAVX2 || !x.HasBMI1 || !x.HasBMI2 || !x.HasPOPCNT:
		return nil
	case !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512VL || !x.HasAVX512VBMI || !x.HasAVX512VBMI2: // CPUs from before VBMI2 slow their clock for AVX-512
		return all[:1]
	}
	return all
}

func newProbe(s *sieve) probe {
	p := probe{beforeTag: 0xff, beforeEnd: 0xff} // no '=' is a zero
	if usual, ok := s.usualValue(); ok && len(usual) <= 6 {
		var word [8]byte
		n := copy(word[:], "="+usual+"&")
		p.usual, p.beforeTag, p.fromEnd = binary.LittleEndian.Uint64(word[:]), math.MaxUint64>>(64-8*n), 1-n
		p.beforeEnd = p.beforeTag >> 8
	}
	keys := slices.DeleteFunc([]string{s.rule.ErrorKey, s.rule.StatusKey}, func(key string) bool { return key == "" })
	reach := maxKeyLen
	for _, key := range keys {
		reach = min(reach, len(key))
	}
	for p.far = reach; p.far >= 0; p.far-- {
		for p.near = 1; p.near <= reach; p.near++ {
			if p.fill(keys) {
				return p
			}
		}
	}
	p.near, p.far = 0, 0 // every '=' passes
	p.fill(keys)
	return p
}

// fill reports whether the table can hold the keys, at the probe's distances.
func (p *probe) fill(keys []string) bool {
	const unused = 0xff
	copy(p.table[:], bytes.Repeat([]byte{unused}, len(p.table)))
	for _, key := range keys {
		near, far := (key + "=")[len(key)-p.near], (key + "=")[len(key)-p.far]
		slot := &p.table[near%16]
		if near >= 0x80 || far == unused || *slot != unused && *slot != far { // the look-up gives 0 for a high byte
			return false
		}
		*slot = far
	}
	return true
}

func (v *vectorScanner) scan(data []byte, from, end int, ix *Index) {
	s := spare.get()
	defer spare.put(s)
	for from < end {
		from = v.scanSegment(data, from, end, s, ix)
	}
}

// scanSegment adds the lines that end within a segment of from, or else the one line, and returns where the next starts.
func (v *vectorScanner) scanSegment(data []byte, from, end int, s *scratch, ix *Index) int {
	first, base := from, from&^63
	to := min(base+segment, end)
	v.mark(&data[base], to-base, &v.probe, s)
	binary.LittleEndian.PutUint64(s.ends[(to-base+markStep-1)/markStep*markStep/8:], math.MaxUint64)
	for from < to {
		ix.Extents, ix.IDs = slices.Grow(ix.Extents, 1), slices.Grow(ix.IDs, 1)
		have := len(ix.IDs)
		room := min(cap(ix.Extents), cap(ix.IDs)) - have
		next, took, doubts := v.take(&data[0], base, from, to, &v.probe, s, &ix.Extents[:have+1][have], &ix.IDs[:have+1][have], room)
		from, ix.Extents, ix.IDs, ix.Lines = next, ix.Extents[:have+took], ix.IDs[:have+took], ix.Lines+took
		for _, i := range s.doubts[:doubts] {
			i += uint32(have)
			if v.isError(data, ix.Extents[i], base, s) {
				ix.Errors = append(ix.Errors, i)
			}
		}
		if from >= to || took == room {
			continue
		}
		lineEnd := from + bytes.IndexByte(data[from:], '\n')
		if lineEnd >= to && from > first {
			break
		}
		ix.addJudged(data, from, lineEnd, &v.rule)
		from = lineEnd + 1
	}
	return from
}

// isError judges a span line by the keys that are marked in it.
func (v *vectorScanner) isError(data []byte, e Extent, base int, s *scratch) bool {
	text, start := data[e.Start:e.End], int(e.Start)-base
	for word := start / 64; word*64 < start+len(text); word++ {
		for keys := binary.LittleEndian.Uint64(s.keys[word*8:]); keys != 0; keys &= keys - 1 {
			if at := word*64 + bits.TrailingZeros64(keys) - start; at >= 0 && at < len(text) && v.suspect(text, at) {
				return v.confirm(text)
			}
		}
	}
	return false
}
