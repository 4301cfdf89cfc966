package recall

import (
	"cmp"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// hashOf leaves out the tenant, since a request names none.
func hashOf(id pcommon.TraceID) uint64 { return xxh3.Hash(id[:]) }

// entry says that the record at an offset has dropped spans of a trace.
type entry struct {
	hash   uint64
	offset uint32
	// earlier is one more than the index of the last entry before it whose hash has the same low half.
	earlier uint32
}

// table is the index of a segment that is being written.
type table struct {
	entries []entry
	last    map[uint32]uint32
}

func newTable() *table { return &table{last: map[uint32]uint32{}} }

func (t *table) add(traces []Dropped, offset int64) {
	for i := range traces {
		hash := hashOf(traces[i].ID)
		t.entries = append(t.entries, entry{hash: hash, offset: uint32(offset), earlier: t.last[uint32(hash)]})
		t.last[uint32(hash)] = uint32(len(t.entries))
	}
}

func (t *table) find(hash uint64) (offsets []uint32) {
	for i := t.last[uint32(hash)]; i != 0; i = t.entries[i-1].earlier {
		if e := &t.entries[i-1]; e.hash == hash {
			offsets = append(offsets, e.offset)
		}
	}
	slices.Reverse(offsets)
	return offsets
}

// bytes allows for the map's free slots.
func (t *table) bytes() int { return 16*cap(t.entries) + 18*len(t.last) }

const (
	indexMagic = "TBRI\x01"
	// indexStart is past the magic, the time of the last record, and the count of spans.
	indexStart = len(indexMagic) + 16
	entryBytes = 12
)

func indexSize(entries int) int64 { return int64(indexStart + entries*entryBytes + crc32.Size) }

// encode returns the index file. It leaves the table of no use.
func (t *table) encode(last, spans int64) []byte {
	slices.SortFunc(t.entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.offset, b.offset)) })
	out := le.AppendUint64(le.AppendUint64(append(make([]byte, 0, indexSize(len(t.entries))), indexMagic...), uint64(last)), uint64(spans))
	for _, e := range t.entries {
		out = le.AppendUint32(le.AppendUint64(out, e.hash), e.offset)
	}
	return le.AppendUint32(out, crc32.Checksum(out, castagnoli))
}

// filter is all that a sealed segment has in memory: under 2.5 bytes for each entry of its index, in the same order.
// It is wrong about an id less than once in 4,000 times.
type filter struct {
	// The top bits of a hash choose a bucket, and the next 16 are its fingerprint.
	bits         int
	starts       []uint32
	fingerprints []uint16
}

func decodeIndex(data []byte) (f *filter, last, spans int64, err error) {
	end := len(data) - crc32.Size
	if end < indexStart || string(data[:len(indexMagic)]) != indexMagic || (end-indexStart)%entryBytes != 0 || crc32.Checksum(data[:end], castagnoli) != le.Uint32(data[end:]) {
		return nil, 0, 0, errDamaged
	}
	n := (end - indexStart) / entryBytes
	f = &filter{bits: bits.Len(uint(n / 16)), fingerprints: make([]uint16, n)}
	f.starts = make([]uint32, 1<<f.bits+1)
	for i := range n {
		bucket, fingerprint := f.split(le.Uint64(data[indexStart+i*entryBytes:]))
		f.fingerprints[i] = fingerprint
		f.starts[bucket+1]++
	}
	for i := 1; i < len(f.starts); i++ {
		f.starts[i] += f.starts[i-1]
	}
	return f, int64(le.Uint64(data[indexStart-16:])), int64(le.Uint64(data[indexStart-8:])), nil
}

func (f *filter) split(hash uint64) (bucket uint64, fingerprint uint16) {
	return hash >> (64 - f.bits), uint16(hash >> (48 - f.bits))
}

// find returns the range of the index's entries that may have a hash.
func (f *filter) find(hash uint64) (from, to int) {
	bucket, fingerprint := f.split(hash)
	from, end := int(f.starts[bucket]), int(f.starts[bucket+1])
	for from < end && f.fingerprints[from] < fingerprint {
		from++
	}
	to = from
	for to < end && f.fingerprints[to] == fingerprint {
		to++
	}
	return from, to
}

func (f *filter) bytes() int { return 4*len(f.starts) + 2*len(f.fingerprints) }
