package wire

import (
	"bytes"
	"math/rand/v2"
	"slices"
)

const (
	// MaxMessage is the longest message that is read.
	MaxMessage = 4 << 20
	// fragmentOverhead is the most that a fragment has beside its data.
	fragmentOverhead = 32
	// maxPartial bounds the messages that a Joiner has only part of, in number and in bytes.
	maxPartial, maxPartialBytes = 1024, 4 * MaxMessage
)

// Split returns data if it has at most limit bytes, and otherwise fragments that have.
func Split(data []byte, limit int) [][]byte {
	if len(data) <= limit {
		return [][]byte{data}
	}
	var fragments [][]byte
	id, offset := rand.Uint64(), 0
	for part := range slices.Chunk(data, max(limit-fragmentOverhead, 1)) {
		w := newMessage(id, 0)
		w.nested(bodyFragment, func() {
			w.number(1, varint, uint64(offset))
			w.number(2, varint, uint64(len(data)))
			w.bytes(3, part)
		})
		fragments = append(fragments, w.buf)
		offset += len(part)
	}
	return fragments
}

// Joiner puts fragments together again. The zero value is ready for use.
type Joiner struct {
	// partial is oldest first.
	partial []partial
	bytes   int
}

type partial struct {
	id     uint64
	length int
	data   []byte
}

// Join takes the log's entries in order. It returns a message at its last fragment. It returns
// as it is an entry that is no fragment, or a malformed one, which Decode then refuses.
func (j *Joiner) Join(entry []byte) (message []byte, whole bool) {
	f, ok := readFragment(entry)
	if !ok {
		return entry, true
	}
	i := slices.IndexFunc(j.partial, func(p partial) bool { return p.id == f.id && p.length == f.length })
	if i < 0 && f.offset == 0 {
		i = len(j.partial)
		j.partial = append(j.partial, partial{id: f.id, length: f.length})
	}
	if i < 0 || f.offset != len(j.partial[i].data) {
		return nil, false // a repeat, or the log has discarded the start
	}
	j.partial[i].data = append(j.partial[i].data, f.data...)
	j.bytes += len(f.data)
	if data := j.partial[i].data; len(data) == f.length {
		j.remove(i)
		return data, true
	}
	for len(j.partial) > maxPartial || j.bytes > maxPartialBytes {
		j.remove(0)
	}
	return nil, false
}

func (j *Joiner) remove(i int) {
	j.bytes -= len(j.partial[i].data)
	j.partial = slices.Delete(j.partial, i, i+1)
}

type fragment struct {
	id             uint64
	offset, length int
	data           []byte
}

// readFragment reports whether entry is a fragment whose data lies within its message.
func readFragment(entry []byte) (fragment, bool) {
	if len(entry) > MaxMessage || !bytes.HasPrefix(entry, []byte{version2Mark, LiveVersion}) {
		return fragment{}, false
	}
	var failed bool
	message := newProtoReader(entry, &failed)
	if !message.has(bodyFragment) {
		return fragment{}, false
	}
	r := message.nested(bodyFragment)
	offset, length, data := r.number(1, varint), r.number(2, varint), r.bytes(3, MaxMessage)
	r.require(length <= MaxMessage && offset < length && len(data) > 0 && uint64(len(data)) <= length-offset)
	f := fragment{id: message.number(2, fixed64), offset: int(offset), length: int(length), data: data}
	return f, !failed
}
