package traffic

import (
	"encoding/binary"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// A series' key is the values of its labels, each after its length. That of an overflow series has only the first few.

// longestValue bounds a label's value, in bytes.
const longestValue = 1024

// cleanText makes a sender's text fit for a label. It may borrow the text.
func cleanText(text string) string {
	if len(text) <= longestValue && utf8.ValidString(text) {
		return text
	}
	return strings.ToValidUTF8(text[:min(len(text), longestValue)], "\ufffd")
}

func appendValues(key []byte, values ...string) []byte {
	for _, value := range values {
		key = append(binary.AppendUvarint(key, uint64(len(value))), value...)
	}
	return key
}

// valuesOf undoes appendValues. It stops at anything else, which only a peer could have sent.
func valuesOf(key []byte) (values []string) {
	for len(key) > 0 {
		value, size := protowire.ConsumeString(key)
		if size < 0 {
			break
		}
		values, key = append(values, value), key[size:]
	}
	return values
}

// firstValues returns the key of an overflow series.
func firstValues(key []byte, count int) []byte {
	end := 0
	for range count {
		_, size := protowire.ConsumeBytes(key[end:])
		end += size
	}
	return key[:end]
}
