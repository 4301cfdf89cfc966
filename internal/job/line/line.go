// Package line knows the pipe-delimited span format:
//
//	traceId|startTime|spanId|parentSpanId|duration|serviceName|spanName|host|tags
//
// Parse and Rule define it one line at a time. Scanner gives the same answers
// for a block of lines, much faster.
//
// BlockReader cuts a stream into scanned blocks of pooled memory, and a Delivery carries each from the
// tracefile receiver to the tailbatch processor. SpanBuilder copies lines into pdata, and Bundler into encoded OTLP.
package line

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

const fieldCount = 9

// Fields is one parsed line. Its slices borrow from the line.
type Fields struct {
	TraceID pcommon.TraceID
	// Spelling is the trace id as the line writes it.
	Spelling []byte
	// Start is in microseconds since the epoch.
	Start    int64
	SpanID   pcommon.SpanID
	ParentID pcommon.SpanID
	// Duration has no unit of its own.
	Duration float64
	Service  []byte
	Name     []byte
	Host     []byte
	Tags     []byte
}

// Parse checks and splits a span line that has lost its terminator. Blanks at its end are no part of its tags.
func Parse(text []byte) (Fields, error) {
	var part [fieldCount][]byte
	rest := text
	for i := range fieldCount - 1 {
		at := bytes.IndexByte(rest, '|')
		if at < 0 {
			return Fields{}, fmt.Errorf("only %d of the %d fields that \"|\" should separate", i+1, fieldCount)
		}
		part[i], rest = rest[:at], rest[at+1:]
	}
	f := Fields{Spelling: part[0], Service: part[5], Name: part[6], Host: part[7], Tags: trimEnd(rest)}
	var ok bool
	if len(part[0]) == 0 || !parseHex(f.TraceID[:], part[0]) {
		return Fields{}, fmt.Errorf("trace id %s is not 1 to 32 hex digits", quote(part[0]))
	}
	f.Start, ok = parseDigits(part[1])
	if !ok {
		return Fields{}, fmt.Errorf("start time %s is not a whole number of microseconds", quote(part[1]))
	}
	if len(part[2]) == 0 || !parseHex(f.SpanID[:], part[2]) {
		return Fields{}, fmt.Errorf("span id %s is not 1 to 16 hex digits", quote(part[2]))
	}
	if !parseHex(f.ParentID[:], part[3]) {
		return Fields{}, fmt.Errorf("parent span id %s is not up to 16 hex digits", quote(part[3]))
	}
	f.Duration, ok = parseNumber(part[4])
	if !ok {
		return Fields{}, fmt.Errorf("duration %s is not a number", quote(part[4]))
	}
	if joinedByCR(rest) {
		return Fields{}, errBareCR
	}
	return f, nil
}

// StartOf returns the start time of a line that Parse or Scanner has accepted.
func StartOf(text []byte) int64 {
	var start int64
	for _, c := range text[bytes.IndexByte(text, '|')+1:] {
		if c == '|' {
			break
		}
		start = start*10 + int64(c-'0')
	}
	return start
}

var errBareCR = errors.New("lines end in a bare CR; save the file with LF or CRLF")

// joinedByCR reports whether tags run on into further span lines, as they do
// in a file whose lines end in CR alone.
func joinedByCR(tags []byte) bool {
	_, next, found := bytes.Cut(tags, []byte{'\r'})
	return found && bytes.Count(next, []byte{'|'}) >= fieldCount-1
}

// nibbles has the value of each hex digit, and notHex for other bytes. A table
// beats comparisons here, since ids are random and defeat branch prediction.
var nibbles = func() (table [256]byte) {
	for c := range table {
		n, err := strconv.ParseUint(string(rune(c)), 16, 4)
		table[c] = byte(n)
		if err != nil {
			table[c] = notHex
		}
	}
	return table
}()

const notHex = 0xf0

// parseHex writes the number that digits spell into dst, which must be 8 or 16 bytes.
func parseHex(dst, digits []byte) bool {
	if len(digits) > 2*len(dst) {
		return false
	}
	cut := max(len(digits)-16, 0)
	high, seenHigh := parseHex64(digits[:cut])
	low, seenLow := parseHex64(digits[cut:])
	binary.BigEndian.PutUint64(dst, high)
	binary.BigEndian.PutUint64(dst[len(dst)-8:], low)
	return (seenHigh|seenLow)&notHex == 0
}

// parseHex64 also returns all the digits' nibbles, ORed.
func parseHex64(digits []byte) (number uint64, seen byte) {
	for ; len(digits) >= 4; digits = digits[4:] {
		a, b, c, d := nibbles[digits[0]], nibbles[digits[1]], nibbles[digits[2]], nibbles[digits[3]]
		number, seen = number<<16|uint64(a<<4|b)<<8|uint64(c<<4|d), seen|a|b|c|d
	}
	for _, c := range digits {
		number, seen = number<<4|uint64(nibbles[c]), seen|nibbles[c]
	}
	return number, seen
}

func parseDigits(digits []byte) (int64, bool) {
	var n int64
	for _, c := range digits {
		d := int64(c - '0')
		if d > 9 || n >= math.MaxInt64/10 && n > (math.MaxInt64-d)/10 {
			return 0, false
		}
		n = n*10 + d
	}
	return n, len(digits) > 0
}

func parseNumber(text []byte) (float64, bool) {
	if n, ok := parseDigits(text); ok {
		return float64(n), true
	}
	f, err := strconv.ParseFloat(string(text), 64)
	return f, err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
}

// quote makes users' bytes safe and short enough for a message.
func quote(text []byte) string {
	const most = 48
	if len(text) > most {
		return strconv.Quote(string(text[:most])) + "..."
	}
	return strconv.Quote(string(text))
}
