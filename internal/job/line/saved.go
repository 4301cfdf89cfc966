package line

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// This file holds what editors and exporters add around span lines.

var byteOrderMark = []byte("\xef\xbb\xbf")

// trim returns the bounds of data[start:end] without byte-order marks in front
// and blanks behind. A mark may open any line, since files get concatenated.
func trim(data []byte, start, end int) (int, int) {
	end = start + len(trimEnd(data[start:end]))
	for bytes.HasPrefix(data[start:end], byteOrderMark) {
		start += len(byteOrderMark)
	}
	return start, end
}

// trimEnd takes spaces, tabs and CRs off the end of a line.
func trimEnd(text []byte) []byte {
	end := len(text)
	for end > 0 && (text[end-1] == ' ' || text[end-1] == '\t' || text[end-1] == '\r') {
		end--
	}
	return text[:end]
}

const header = "traceid|starttime|spanid|parentspanid|duration|servicename|spanname|host|tags"

var withoutWordBreaks = strings.NewReplacer(" ", "", "_", "", "\t", "")

// isFiller reports whether text is a blank line, a row of empty fields or the
// column names.
func isFiller(text []byte) bool {
	if len(bytes.Trim(text, " \t|")) == 0 {
		return true
	}
	return len(text) < 2*len(header) && strings.EqualFold(withoutWordBreaks.Replace(string(text)), header)
}

// Diagnose names the way of saving that would explain why text is no span
// line, or returns nil.
func Diagnose(text []byte) error {
	text = text[:min(len(text), 4096)]
	first := text[:min(len(text), 4)]
	switch {
	case bytes.HasPrefix(text, []byte("\x1f\x8b")), bytes.HasPrefix(text, []byte("\x28\xb5\x2f\xfd")):
		return errors.New("the data is compressed; give the file its extension (.gz, .zst or .tar.gz)")
	case bytes.HasPrefix(text, []byte("\xff\xfe")), bytes.HasPrefix(text, []byte("\xfe\xff")),
		len(first) == 4 && bytes.Count(first, []byte{0}) == 2:
		return errors.New("the text is UTF-16; save it as UTF-8")
	case joinedByCR(text):
		return errBareCR
	case bytes.Count(text, []byte{'|'}) < fieldCount-1:
		for _, separator := range []byte("\t;,") {
			if bytes.Count(text, []byte{separator}) >= fieldCount-1 {
				return fmt.Errorf("the separator seems to be %q; it must be \"|\"", string(separator))
			}
		}
	}
	return nil
}
