package wire

import (
	"math/rand/v2"
	"slices"

	pb "github.com/tailbatch/tailbatch/internal/wire/exchangepb"
)

const (
	// MaxMessage is the longest message that is read.
	MaxMessage = 4 << 20
	// fragmentOverhead is the most that a fragment has beside its data.
	fragmentOverhead = 32
	// fieldFragment is the number of Message.fragment.
	fieldFragment = 5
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
		fragment := &pb.Fragment{Offset: uint32(offset), Length: uint32(len(data)), Data: part}
		fragments, offset = append(fragments, marshal(&pb.Message{Member: id, Body: &pb.Message_Fragment{Fragment: fragment}})), offset+len(part)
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
	length uint32
	data   []byte
}

// Join takes the log's entries in order. It returns a message at its last fragment. It returns
// as it is an entry that is no fragment, or a malformed one, which Decode then refuses.
func (j *Joiner) Join(entry []byte) (message []byte, whole bool) {
	id, f := readFragment(entry)
	if f == nil {
		return entry, true
	}
	i := slices.IndexFunc(j.partial, func(p partial) bool { return p.id == id && p.length == f.GetLength() })
	if i < 0 && f.GetOffset() == 0 {
		i, j.partial = len(j.partial), append(j.partial, partial{id: id, length: f.GetLength()})
	}
	if i < 0 || int(f.GetOffset()) != len(j.partial[i].data) {
		return nil, false // a repeat, or the log has discarded the start
	}
	data := append(j.partial[i].data, f.GetData()...) //nolint:gocritic // it is put back below
	j.partial[i].data, j.bytes = data, j.bytes+len(f.GetData())
	if len(data) == int(f.GetLength()) {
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

// readFragment returns nil unless entry is a fragment whose data lies within its message.
func readFragment(entry []byte) (id uint64, f *pb.Fragment) {
	if !hasFragment(entry) {
		return 0, nil
	}
	m, err := unmarshal(entry)
	f = m.GetFragment()
	if size := uint64(len(f.GetData())); err != nil || size == 0 || uint64(f.GetOffset())+size > uint64(f.GetLength()) || f.GetLength() > MaxMessage {
		return 0, nil
	}
	return m.GetMember(), f
}

// hasFragment spares other messages from being decoded twice.
func hasFragment(data []byte) bool {
	if len(data) == 0 || data[0] != version2Mark {
		return false
	}
	for {
		if f, ok := cutField(&data); !ok || f.number == fieldFragment {
			return ok
		}
	}
}
