package wire

import (
	"encoding/binary"
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// coder reads or writes the fields of version 1, so that each type states its layout once.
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
		*v = value
		c.buf = c.buf[n:]
	} else {
		c.fail()
	}
}

// isPresent reports whether to code an optional field at the end of a message, which a writer leaves out unless it is set.
func (c *coder) isPresent(isSet bool) bool {
	if c.reading {
		return len(c.buf) > 0
	}
	return isSet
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

func (c *coder) conditions(l *evidence.ConditionSet) {
	for i := range l {
		c.uint(&l[i])
	}
}

func (c *coder) summary(s *evidence.Summary) {
	c.conditions(&s.Conditions)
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

func (c *coder) key(k *evidence.TraceKey) {
	c.uint(&k.Tenant)
	c.traceID(&k.ID)
}

// flags are the low bits of a varint, and rest is the others.
func (c *coder) flags(rest *Features, bits ...*bool) {
	var all uint64
	if rest != nil {
		all = uint64(*rest) << len(bits)
	}
	for i, set := range bits {
		if *set {
			all |= 1 << i
		}
	}
	c.uint(&all)
	if !c.reading {
		return
	}
	for i, set := range bits {
		*set = all&(1<<i) != 0
	}
	if rest != nil {
		*rest = Features(all >> len(bits))
	}
}

func (t *Tick) code(c *coder) {
	c.fixed(&t.Channel)
	c.fixed(&t.Policies)
	c.text(&t.Node)
	c.uint(&t.Seen.Epoch)
	c.uint(&t.Seen.Sequence)
	c.flags(&t.Features, &t.Leaving)
	list(c, &t.Summaries, MaxRecords, func(s *TraceSummary, c *coder) {
		c.key(&s.Key)
		c.summary(&s.Summary)
		c.flags(nil, &s.Linked, &s.Lost)
	})
	list(c, &t.Verdicts, MaxRecords, func(v *TraceVerdict, c *coder) {
		c.key(&v.Key)
		number(c, &v.Round)
		number(c, &v.Verdict.Kind)
		number(c, &v.Cause)
		c.flags(nil, &v.Linked)
		c.uint(&v.Verdict.Threshold)
		list(c, &v.Verdict.Policies, math.MaxUint16, func(p *uint16, c *coder) { number(c, p) })
		list(c, &v.Verdict.Charges, math.MaxUint16, func(charge *evidence.Charge, c *coder) {
			number(c, &charge.Budget)
			c.uint(&charge.Cost)
		})
		c.conditions(&v.Conditions)
	})
	c.uint(&t.Load.Wanted)
	c.uint(&t.Load.Admitted)
	c.uint(&t.Load.Kept)
	list(c, &t.Keys, evidence.MaxAdaptiveKeys, func(k *evidence.KeyCount, c *coder) {
		c.fixed(&k.Key)
		c.uint(&k.Count)
	})
	switch {
	case !c.reading:
		t.writeEnd(c)
	case !c.failed:
		t.readEnd(*c)
	}
}

func (t *Tick) codeDescription(c *coder) {
	list(c, &t.Questions, evidence.MaxConditions, func(q *uint64, c *coder) { c.fixed(q) })
	c.conditions(&t.Nominating)
}

// writeEnd writes the optional parts: the description, and after it the changes.
func (t *Tick) writeEnd(c *coder) {
	changes := encodeChanges(t)
	if t.Described || changes != nil {
		t.codeDescription(c)
	}
	if changes != nil {
		c.buf = protowire.AppendBytes(c.buf, changes)
	}
}

// readEnd ignores a part that is not sound, as it does any bytes after the last field. So it works on a copy of the coder.
func (t *Tick) readEnd(c coder) {
	t.codeDescription(&c)
	if c.failed {
		t.Questions, t.Nominating = nil, evidence.ConditionSet{}
		return
	}
	t.Described = true
	if changes, n := protowire.ConsumeBytes(c.buf); n > 0 {
		readChanges(newProtoReader(changes, &c.failed), t)
	}
}
