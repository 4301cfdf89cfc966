// Package evidence has the values that policies produce and that messages carry: the keys, summaries and verdicts of traces.
package evidence

import (
	"cmp"
	"math"
	"math/bits"
	"time"
)

// MaxConditions is the number of bits in ConditionSet.
const MaxConditions = 256

// ConditionSet has a bit for each distinct "does any span ...?" question of a set of policies. The bit is set if some span does.
// Another set numbers its questions differently.
type ConditionSet [4]uint64

// Or returns the bits that are set in either.
func (c ConditionSet) Or(o ConditionSet) ConditionSet {
	return ConditionSet{c[0] | o[0], c[1] | o[1], c[2] | o[2], c[3] | o[3]}
}

// Empty reports whether no bit is set.
func (c ConditionSet) Empty() bool { return c[0]|c[1]|c[2]|c[3] == 0 }

// Without returns the bits that are not set in o.
func (c ConditionSet) Without(o ConditionSet) ConditionSet {
	return ConditionSet{c[0] &^ o[0], c[1] &^ o[1], c[2] &^ o[2], c[3] &^ o[3]}
}

// A Condition is the index of a bit in ConditionSet.
type Condition uint8

// Add sets a bit.
func (c *ConditionSet) Add(b Condition) { c[b/64] |= 1 << (b % 64) }

// Has reports whether a bit is set.
func (c *ConditionSet) Has(b Condition) bool { return c[b/64]&(1<<(b%64)) != 0 }

// HasAny reports whether some bit of o is set.
func (c *ConditionSet) HasAny(o *ConditionSet) bool {
	return c[0]&o[0]|c[1]&o[1]|c[2]&o[2]|c[3]&o[3] != 0
}

// HasAll reports whether every bit of o is set.
func (c *ConditionSet) HasAll(o *ConditionSet) bool {
	return o[0]&^c[0]|o[1]&^c[1]|o[2]&^c[2]|o[3]&^c[3] == 0
}

// Count is the number of bits that are set.
func (c *ConditionSet) Count() int {
	n := 0
	for _, word := range c {
		n += bits.OnesCount64(word)
	}
	return n
}

// Summary is all that the policies need to know about some spans of one trace.
// The zero value stands for no spans.
type Summary struct {
	Conditions ConditionSet
	// Start is the earliest start and End the latest end, in nanoseconds. Zero means none is known.
	Start, End uint64
	// Bytes is zero unless a policy needs it.
	Spans, Bytes uint64
	// Chance is the greatest that the adaptive policy gave a span, and Passed counts the spans that it passed.
	Chance, Passed uint32
}

// Merge adds spans that s does not yet cover. The order of merges does not matter.
func (s *Summary) Merge(o Summary) {
	s.Conditions = s.Conditions.Or(o.Conditions)
	if s.Start == 0 || (o.Start != 0 && o.Start < s.Start) {
		s.Start = o.Start
	}
	s.End = max(s.End, o.End)
	s.Spans = saturatingAdd(s.Spans, o.Spans)
	s.Bytes = saturatingAdd(s.Bytes, o.Bytes)
	s.Chance = max(s.Chance, o.Chance)
	s.Passed += min(o.Passed, math.MaxUint32-s.Passed)
}

// Milliseconds is the duration, rounded down. It is zero while unknown, so a Merge never lowers it.
func (s *Summary) Milliseconds() uint64 {
	if s.Start == 0 || s.End < s.Start {
		return 0
	}
	return (s.End - s.Start) / uint64(time.Millisecond)
}

func saturatingAdd(a, b uint64) uint64 {
	return a + min(b, math.MaxUint64-a)
}

// Bounds are a duration and a size, either of which makes a trace worth a nomination. Zero stands for no bound.
type Bounds struct{ Milliseconds, Spans uint64 }

// Least returns bounds that a trace reaches if it reaches b or o.
func (b Bounds) Least(o Bounds) Bounds {
	least := func(x, y uint64) uint64 { return min(cmp.Or(x, y), cmp.Or(y, x)) }
	return Bounds{Milliseconds: least(b.Milliseconds, o.Milliseconds), Spans: least(b.Spans, o.Spans)}
}

// ReachedBy reports whether a trace of that duration and size reaches either bound.
func (b Bounds) ReachedBy(milliseconds, spans uint64) bool {
	return b.Milliseconds > 0 && milliseconds >= b.Milliseconds || b.Spans > 0 && spans >= b.Spans
}
