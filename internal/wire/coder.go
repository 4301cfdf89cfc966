package wire

import (
	"encoding/binary"
	"errors"
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

var errMalformed = errors.New("malformed message")

// MaxRecords is the most records of one kind in a message.
const MaxRecords = 2048

// coder reads or writes fields, so that each type states its layout once.
type coder struct {
	buf     []byte
	reading bool
	failed  bool
}

func (c *coder) fail() { c.buf, c.failed = nil, true }

func (c *coder) bytes(p []byte) {
	switch {
	case !c.reading:
		c.buf = append(c.buf, p...)
	case len(c.buf) < len(p):
		c.fail()
	default:
		c.buf = c.buf[copy(p, c.buf):]
	}
}

func (c *coder) fixed(v *uint64) {
	var p [8]byte
	binary.LittleEndian.PutUint64(p[:], *v)
	c.bytes(p[:])
	if c.reading {
		*v = binary.LittleEndian.Uint64(p[:])
	}
}

func (c *coder) uint(v *uint64) {
	if !c.reading {
		c.buf = binary.AppendUvarint(c.buf, *v)
	} else if value, n := binary.Uvarint(c.buf); n > 0 {
		*v, c.buf = value, c.buf[n:]
	} else {
		c.fail()
	}
}

// number codes any integer as the varint of its 64 bits.
func number[T ~int | ~int64 | ~uint8 | ~uint16 | ~uint32](c *coder, v *T) {
	wide := uint64(*v)
	c.uint(&wide)
	if !c.reading {
		return
	}
	*v = T(wide)
	if uint64(*v) != wide {
		c.fail()
	}
}

func list[T any](c *coder, items *[]T, most int, code func(*T, *coder)) {
	n := len(*items)
	number(c, &n)
	if c.reading {
		if n < 0 || n > min(most, len(c.buf)) {
			c.fail()
		} else if n > 0 {
			*items = make([]T, n)
		}
	}
	for i := range *items {
		code(&(*items)[i], c)
	}
}

func (c *coder) text(s *string) {
	p := []byte(*s)
	list(c, &p, math.MaxUint16, func(b *byte, c *coder) { number(c, b) })
	if c.reading {
		*s = string(p)
	}
}

func (c *coder) traceID(id *pcommon.TraceID) { c.bytes(id[:]) }

func (c *coder) leaves(l *evidence.Conditions) {
	for i := range l {
		c.uint(&l[i])
	}
}

func (c *coder) summary(s *evidence.Summary) {
	c.leaves(&s.Conditions)
	length := s.End - s.Start // wraps, and unwraps, if the times are reversed
	c.uint(&s.Start)
	c.uint(&length)
	if c.reading {
		s.End = s.Start + length
	}
	c.uint(&s.Spans)
	c.uint(&s.Bytes)
	number(c, &s.Chance)
	number(c, &s.Passed)
}
