//go:build (amd64 || arm64) && !purego

package line

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
)

// segment is how much find walks before heads revisits it, still in L1.
const segment = 16 << 10

// vectorScanner drives the kernels. They only find the easy cases and the
// candidates: every other line goes to Parse, and every candidate to the Rule.
type vectorScanner struct {
	kernel
	rule   Rule
	probes [2]probe
	// Nearly every line has the status key with its first OK value. These
	// match the 8 bytes after the '=' of that tag, before '&' or a newline.
	okMask, okBeforeTag, okBeforeEnd uint64

	pipes    uint32
	newlines [1 + segment + 1]newline
	equals   [segment + 1]uint32
	suspects []uint32 // offsets inside lines that may be errors
}

// vectorScanners returns a scanner for each set of kernels that this CPU runs, the fastest last.
func vectorScanners(rule Rule) []*vectorScanner {
	var all []*vectorScanner
	for _, k := range kernels() {
		all = append(all, newVectorScanner(rule, k))
	}
	return all
}

func newVectorScanner(rule Rule, k kernel) *vectorScanner {
	// With a zero mask, nothing equals 1.
	v := &vectorScanner{kernel: k, rule: rule, okBeforeTag: 1, okBeforeEnd: 1}
	for i, key := range []string{rule.ErrorKey, rule.StatusKey} {
		v.probes[i] = probe{length: 1, first: 0, last: 1} // no byte is both
		if key != "" {
			v.probes[i] = probe{length: uint32(len(key)), first: key[0], last: key[len(key)-1]}
		}
	}
	if len(rule.OKValues) > 0 && len(rule.OKValues[0]) < 8 && !slices.Contains(rule.ErrorValues, rule.OKValues[0]) {
		var word [8]byte
		n := copy(word[:], rule.OKValues[0])
		value := binary.LittleEndian.Uint64(word[:])
		v.okMask = math.MaxUint64 >> (56 - 8*n)
		v.okBeforeTag, v.okBeforeEnd = value|'&'<<(8*n), value|'\n'<<(8*n)
	}
	return v
}

func (v *vectorScanner) scan(buf []byte, ix *Index) {
	data, n := buf[Padding:], len(buf)-2*Padding
	v.suspects = v.suspects[:0]
	v.newlines[0] = newline{at: math.MaxUint32, pipes: 0} // so that the first line starts at 0
	v.pipes = 0
	for from := 0; from < n; from += segment {
		to := min(from+segment, n)
		lines, equals := v.find(&data[0], from, to, &v.probes, &v.pipes, &v.newlines[1], &v.equals[0])
		for lines > 0 && int(v.newlines[lines].at) >= to {
			lines--
		}
		for equals > 0 && int(v.equals[equals-1]) >= to {
			equals--
		}
		v.index(data, v.newlines[:1+lines], ix)
		v.newlines[0] = v.newlines[lines]
		v.sift(data, v.equals[:equals])
	}
	v.confirm(data, ix)
}

// index adds the lines between newlines.
func (v *vectorScanner) index(data []byte, newlines []newline, ix *Index) {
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

// sift keeps the candidates whose key and value would be an error, if they are a whole tag.
func (v *vectorScanner) sift(data []byte, equals []uint32) {
	mask, beforeTag, beforeEnd := v.okMask, v.okBeforeTag, v.okBeforeEnd
	for _, at := range equals {
		word := binary.LittleEndian.Uint64(data[at+1:]) & mask
		if min(word^beforeTag, word^beforeEnd) == 0 {
			continue
		}
		end := at + 1
		for data[end] != '&' && data[end] != '\n' && data[end] != '\r' && data[end] != '=' {
			end++
		}
		before, value := data[:at], data[at+1:end]
		// Where the value may go on, leave the judgement to confirm. Stopping at
		// '=' also keeps this loop linear in a line made of keys.
		unsure := data[end] == '=' || data[end] == '\r' && data[end+1] != '\n'
		if endsWith(before, v.rule.ErrorKey) && (unsure || oneOf(value, v.rule.ErrorValues)) ||
			endsWith(before, v.rule.StatusKey) && (unsure || !oneOf(value, v.rule.OKValues)) {
			v.suspects = append(v.suspects, at)
		}
	}
}

func endsWith(text []byte, key string) bool {
	return len(text) >= len(key) && string(text[len(text)-len(key):]) == key
}

// confirm applies the rule to the tags of each span line that holds a suspect.
func (v *vectorScanner) confirm(data []byte, ix *Index) {
	next := 0
	for _, at := range v.suspects {
		for next < len(ix.Extents) && ix.Extents[next].End <= at {
			next++
		}
		if next == len(ix.Extents) || ix.Extents[next].Start > at {
			continue
		}
		tags := data[ix.Extents[next].Start:ix.Extents[next].End]
		for range fieldCount - 1 {
			tags = tags[bytes.IndexByte(tags, '|')+1:]
		}
		if v.rule.Match(tags) {
			ix.Errors = append(ix.Errors, uint32(next))
		}
		next++
	}
}
