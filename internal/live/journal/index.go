package journal

import (
	"hash/crc32"
	"io"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/memory"
)

// An index is a hash table, the same in memory and on disk, so a lookup reads one bucket of it. A slot has
// 32 bits of an id's hash, and the offset of a record of fates. A full bucket overflows into the next.
const (
	slotsPerBucket = 63
	bucketBytes    = 8 * (slotsPerBucket + 1)
	// usualSlots of a bucket are in use when a table is full.
	usualSlots = 54
)

type bucket struct {
	slots [slotsPerBucket]uint64
	used  uint64
}

// layout says where an id belongs. Its seed is random, since senders choose the ids.
type layout struct {
	seed    uint64
	buckets int
}

func (l layout) hash(id pcommon.TraceID) uint32 { return uint32(xxh3.HashSeed(id[:], l.seed)) }

// probe visits the buckets that may have a hash, for as long as they are full.
func (l layout) probe(hash uint32, visit func(bucket int) (isFull bool)) {
	home := int(uint64(hash) * uint64(l.buckets) >> 32)
	for i := 0; i < l.buckets && visit((home+i)%l.buckets); i++ {
		continue
	}
}

func (b *bucket) appendOffsets(offsets []int64, hash uint32) []int64 {
	for _, slot := range b.slots[:b.used] {
		if uint32(slot>>32) == hash {
			offsets = append(offsets, int64(uint32(slot)))
		}
	}
	return offsets
}

// table is an index in memory.
type table struct {
	layout
	all     *memory.Owned[bucket]
	entries int
}

func newTable() *table {
	return &table{layout: layout{seed: rand.Uint64(), buckets: 1}, all: memory.NewOwned[bucket](1)}
}

func (t *table) add(id pcommon.TraceID, offset int64) {
	if t.entries >= t.buckets*usualSlots {
		t.resize(2 * t.buckets)
	}
	t.put(uint64(t.hash(id))<<32 | uint64(offset))
}

// addFate also lists a note of a recall under recallID, so that a lookup knows what the note was even if it is damaged.
func (t *table) addFate(f *Fate, offset int64) {
	t.add(f.Key.ID, offset)
	if f.Outcome == Recalled {
		t.add(recallID(f.Key.ID), offset)
	}
}

// recallID is a trace's id with every bit flipped.
func recallID(id pcommon.TraceID) pcommon.TraceID {
	for i := range id {
		id[i] = ^id[i]
	}
	return id
}

// noteOffsets are those of the notes with a trace's fates, and of those among them that say that it was recalled.
type noteOffsets struct{ all, recalls []int64 }

func (t *table) findNotes(id pcommon.TraceID) noteOffsets {
	return noteOffsets{all: t.find(id), recalls: t.find(recallID(id))}
}

func (t *table) put(slot uint64) {
	t.probe(uint32(slot>>32), func(i int) bool {
		b := &t.all.Items[i]
		switch {
		case slices.Contains(b.slots[:b.used], slot):
		case b.used == slotsPerBucket:
			return true
		default:
			b.slots[b.used] = slot
			b.used++
			t.entries++
		}
		return false
	})
}

func (t *table) resize(buckets int) {
	old := t.all
	t.all, t.buckets, t.entries = memory.NewOwned[bucket](buckets), buckets, 0
	for i := range old.Items {
		for _, slot := range old.Items[i].slots[:old.Items[i].used] {
			t.put(slot)
		}
	}
	old.Free()
}

func (t *table) find(id pcommon.TraceID) (offsets []int64) {
	hash := t.hash(id)
	t.probe(hash, func(i int) bool {
		offsets = t.all.Items[i].appendOffsets(offsets, hash)
		return t.all.Items[i].used == slotsPerBucket
	})
	return offsets
}

// encode shrinks the table to fit, and returns its file. The first 512 bytes have the layout.
func (t *table) encode() []byte {
	if fit := t.entries/usualSlots + 1; fit < t.buckets-t.buckets/16 {
		t.resize(fit)
	}
	out := make([]byte, bucketBytes, bucketBytes*(t.buckets+1))
	copy(out, wholeFile(appendNumbers(le.AppendUint64(nil, t.seed), int64(t.buckets))))
	for i := range t.all.Items {
		for _, slot := range &t.all.Items[i].slots {
			out = le.AppendUint64(out, slot)
		}
		out = le.AppendUint32(out, uint32(t.all.Items[i].used))
		out = le.AppendUint32(out, crc32.Update(uint32(i), castagnoli, out[len(out)-bucketBytes+4:]))
	}
	return out
}

// readLayout takes the file's size.
func readLayout(file io.ReaderAt, size int64) (layout, error) {
	body, err := readFrame(file, int64(len(magic)))
	if err != nil {
		return layout{}, err
	}
	in := fields{data: body}
	l := layout{seed: in.fixed(), buckets: int(in.number(math.MaxInt32))}
	if l.buckets == 0 || int64(l.buckets+1)*bucketBytes != size {
		return layout{}, ErrDamaged
	}
	return l, nil
}

// readBuckets calls each with count of them, from first on.
func readBuckets(file io.ReaderAt, first, count int, each func(int, *bucket)) error {
	const atOnce = 128
	var b bucket
	buffer := make([]byte, min(count, atOnce)*bucketBytes)
	for i := first; i < first+count; {
		some := buffer[:min(first+count-i, atOnce)*bucketBytes]
		if _, err := file.ReadAt(some, int64(i+1)*bucketBytes); err != nil {
			return err
		}
		for data := range slices.Chunk(some, bucketBytes) {
			b.used = uint64(le.Uint32(data[bucketBytes-8:]))
			if b.used > slotsPerBucket || crc32.Update(uint32(i), castagnoli, data[:bucketBytes-4]) != le.Uint32(data[bucketBytes-4:]) {
				return ErrDamaged
			}
			for j := range b.used {
				b.slots[j] = le.Uint64(data[8*j:])
			}
			each(i, &b)
			i++
		}
	}
	return nil
}

// findOnDisk is table.find for an index file.
func (l layout) findOnDisk(file io.ReaderAt, id pcommon.TraceID) (offsets []int64, err error) {
	hash := l.hash(id)
	l.probe(hash, func(i int) (isFull bool) {
		err = readBuckets(file, i, 1, func(_ int, b *bucket) {
			offsets, isFull = b.appendOffsets(offsets, hash), b.used == slotsPerBucket
		})
		return isFull
	})
	return offsets, err
}

// filter has 16 bits of each slot of an index, and then how many are used. It is wrong about an id once in 1,200 times.
type filter = memory.Owned[[slotsPerBucket + 1]uint16]

const filterBucketBytes = bucketBytes / 4

func (l layout) readFilter(file io.ReaderAt) (*filter, error) {
	f := memory.NewOwned[[slotsPerBucket + 1]uint16](l.buckets)
	err := readBuckets(file, 0, l.buckets, func(i int, b *bucket) {
		for j, slot := range b.slots[:b.used] {
			f.Items[i][j] = uint16(slot >> 32)
		}
		f.Items[i][slotsPerBucket] = uint16(b.used)
	})
	if err != nil {
		f.Free()
		return nil, err
	}
	return f, nil
}

func (l layout) mayHave(f *filter, id pcommon.TraceID) (may bool) {
	hash := l.hash(id)
	l.probe(hash, func(i int) bool {
		used := f.Items[i][slotsPerBucket]
		may = slices.Contains(f.Items[i][:used], uint16(hash))
		return !may && used == slotsPerBucket
	})
	return may
}
