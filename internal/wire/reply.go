package wire

import (
	"encoding/json"
	"errors"

	"github.com/klauspost/compress/s2"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

const (
	// ForReports is the id of the Question that asks every member how it is doing. Any other asks about a trace.
	ForReports = 0
	// MaxReplyBytes bounds a Reply's JSON.
	MaxReplyBytes = 512 << 10
)

// Question asks every member what it knows, on behalf of a status page.
type Question struct {
	ID    uint64
	Trace pcommon.TraceID
}

// Reply is one member's. Only a node that has a use for the Body unpacks it.
type Reply struct {
	Question uint64
	Body     []byte
}

// Pack makes a Body, which is compressed JSON. It returns nil if that would be too large.
func Pack[T any](value T) []byte {
	text, err := json.Marshal(value)
	if err != nil || len(text) > MaxReplyBytes {
		return nil
	}
	return s2.EncodeBetter(nil, text)
}

// Unpack undoes Pack. It ignores keys that it does not know.
func Unpack[T any](body []byte) (value T, err error) {
	if size, err := s2.DecodedLen(body); err != nil || size > MaxReplyBytes {
		return value, errors.Join(errMalformed, err)
	}
	text, err := s2.Decode(nil, body)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}
