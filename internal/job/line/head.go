package line

import (
	"bytes"
	"encoding/binary"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Head is the first four fields of a line, which are all that its checksum needs.
type Head struct {
	TraceID          pcommon.TraceID
	Start            int64
	SpanID, ParentID uint64
}

// Read takes them from a line that Parse has accepted, in a third of the time. It reports false if they are malformed.
func (h *Head) Read(text []byte) bool {
	var fields [4][]byte
	for i := range fields {
		at := bytes.IndexByte(text, '|')
		if at < 0 {
			return false
		}
		fields[i], text = text[:at], text[at+1:]
	}
	cut := max(len(fields[0])-16, 0)
	high, highOK := readHex(fields[0][:cut])
	low, lowOK := readHex(fields[0][cut:])
	binary.BigEndian.PutUint64(h.TraceID[:], high)
	binary.BigEndian.PutUint64(h.TraceID[8:], low)
	var startOK, spanOK, parentOK bool
	h.Start, startOK = readDigits(fields[1])
	h.SpanID, spanOK = readHex(fields[2])
	h.ParentID, parentOK = readHex(fields[3])
	return highOK && lowOK && startOK && spanOK && parentOK && len(fields[0]) > 0 && len(fields[2]) > 0
}

// eachByte repeats a byte in a word, when it is multiplied by it.
const eachByte = 0x0101010101010101

// between sets the top bit of each byte of word, which must be ASCII, that lies from least to most.
func between(word, least, most uint64) uint64 {
	return (word + (0x80-least)*eachByte) &^ (word + (0x7f-most)*eachByte) & (0x80 * eachByte)
}

// words returns 8 to 16 digits as two words, with zeros in front.
func words(digits []byte) (high, low uint64) {
	missing := uint(16-len(digits)) * 8
	return binary.BigEndian.Uint64(digits)>>missing | uint64('0'*eachByte)<<(64-missing), binary.BigEndian.Uint64(digits[len(digits)-8:])
}

// readHex reads up to 16 digits, eight at a time if there are that many.
func readHex(digits []byte) (uint64, bool) {
	if len(digits) < 8 || len(digits) > 16 {
		number, seen := parseHex64(digits)
		return number, len(digits) < 8 && seen&notHex == 0
	}
	high, low := words(digits)
	valid := func(word uint64) uint64 {
		return (between(word, '0', '9') | between(word|0x20*eachByte, 'a', 'f')) &^ word
	}
	pack := func(word uint64) uint64 {
		word = word&(0x0f*eachByte) + 9*(word>>6&eachByte)
		word = (word | word>>4) & 0x00ff00ff00ff00ff
		word = (word | word>>8) & 0x0000ffff0000ffff
		return uint64(uint32(word | word>>16))
	}
	return pack(high)<<32 | pack(low), valid(high)&valid(low) == 0x80*eachByte
}

// readDigits is the same for a decimal number.
func readDigits(digits []byte) (int64, bool) {
	if len(digits) < 8 || len(digits) > 16 {
		return parseDigits(digits)
	}
	high, low := words(digits)
	pack := func(word uint64) uint64 {
		word &= 0x0f * eachByte
		word = word>>8&0x00ff00ff00ff00ff*10 + word&0x00ff00ff00ff00ff
		word = word>>16&0x0000ffff0000ffff*100 + word&0x0000ffff0000ffff
		return word>>32*10_000 + word&0xffffffff
	}
	return int64(pack(high)*100_000_000 + pack(low)), between(high, '0', '9')&between(low, '0', '9')&^(high|low) == 0x80*eachByte
}
