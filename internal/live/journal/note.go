package journal

import (
	"math"
	"slices"
)

// A note is a byte for its kind, the time at which it was posted, and its content.
const (
	// tickNote is a message of the exchange, with verdicts, rules or peers.
	tickNote = iota + 1
	fatesNote
	stateNote
)

type note struct {
	kind    byte
	posted  int64
	content []byte
}

func (n note) appendFrame(out []byte) []byte {
	return appendFrame(out, appendNumbers([]byte{n.kind}, n.posted), n.content)
}

func decodeNote(body []byte) (note, error) {
	in := fields{data: body}
	n := note{kind: in.bytes(1)[0], posted: in.number(math.MaxInt64)}
	n.content = in.data
	return n, in.err
}

// state is what a start must know beside the files. The last one counts.
type state struct {
	// needed is the time of the oldest tick that a start must read.
	needed, gap int64
	// These show whether files are missing: how many are owed, and which segments are open.
	owed int64
	open []openSegment
}

type openSegment struct{ number, size int64 }

func (s *state) encode() []byte {
	out := appendNumbers(nil, s.needed, s.gap, s.owed)
	for _, open := range s.open {
		out = appendNumbers(out, open.number, open.size)
	}
	return out
}

func decodeState(content []byte) (state, error) {
	in := fields{data: content}
	s := state{needed: in.number(math.MaxInt64), gap: in.number(math.MaxInt64), owed: in.number(math.MaxInt32)}
	for len(in.data) > 0 {
		s.open = append(s.open, openSegment{in.number(math.MaxInt64), in.number(math.MaxUint32)})
	}
	return s, in.err
}

// differs leaves out needed, which moves all the time.
func (s *state) differs(other *state) bool {
	return s.gap != other.gap || s.owed != other.owed || !slices.Equal(s.open, other.open)
}
