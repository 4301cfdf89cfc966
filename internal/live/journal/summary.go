package journal

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/otlp"
)

const (
	// blockBytes of records share a filter. It takes at most a sixteenth of that, however many values they have.
	blockBytes, filterWords = 256 << 10, 2048
	// A filter is halved for as long as this many of its bits in a hundred, at most, are then set. It is wrong about one value in a hundred or so.
	fullestFilter = 28
	// A summary lists at most mostOperations, and none with a name over longestName.
	mostOperations, longestName = 4096, 512
)

// Block is some records in a row.
type Block struct {
	Segment  int64
	From, To int64
	// IsSummarized is false for records of which nothing is known. Then the Extent is empty.
	IsSummarized bool
	otlp.Extent
	// filter is a Bloom filter of the digests' hashes. Each sets four bits of one word.
	filter []byte
}

func filterBits(hash uint64) uint64 {
	return 1<<(hash>>40&63) | 1<<(hash>>46&63) | 1<<(hash>>52&63) | 1<<(hash>>58)
}

// MayHave is false only if no record's digest had a hash.
func (b *Block) MayHave(hash uint64) bool {
	return !b.IsSummarized || le.Uint64(b.filter[8*(hash&uint64(len(b.filter)/8-1)):])&filterBits(hash) == filterBits(hash)
}

// summary is what is known of a segment. Its blocks are in order, and need not cover all of it.
type summary struct {
	operations []otlp.Operation
	blocks     []Block
}

// summaryBuilder makes that of a growing segment. The folder's lock guards it. Its lists are only appended to.
type summaryBuilder struct {
	summary
	listed map[uint64]struct{}
	// open is the block that takes more records, and words is its filter.
	open  Block
	words [filterWords]uint64
}

func (b *summaryBuilder) add(at Position, bytes int, digests []*otlp.Digest) {
	if slices.ContainsFunc(digests, func(d *otlp.Digest) bool { return d == nil || !d.IsWhole }) {
		b.endBlock()
		return
	}
	if b.open.To != int64(at.Offset) {
		b.endBlock()
		b.open = Block{Segment: at.Segment, From: int64(at.Offset), IsSummarized: true}
	}
	b.open.To = int64(at.Offset) + int64(bytes)
	for _, d := range digests {
		b.open.Add(d.Extent)
		for _, hash := range d.Hashes {
			b.words[hash%filterWords] |= filterBits(hash)
		}
		for _, o := range d.Operations {
			b.list(o)
		}
	}
	if b.open.To-b.open.From >= blockBytes {
		b.endBlock()
	}
}

func (b *summaryBuilder) list(o otlp.Operation) {
	if _, isListed := b.listed[o.Hash]; isListed || len(b.listed) >= mostOperations || max(len(o.Service), len(o.Name)) > longestName {
		return
	}
	if b.listed == nil {
		b.listed = map[uint64]struct{}{}
	}
	o.Service, o.Name = strings.Clone(o.Service), strings.Clone(o.Name)
	b.listed[o.Hash], b.operations = struct{}{}, append(b.operations, o)
}

func (b *summaryBuilder) endBlock() {
	if !b.open.IsSummarized {
		return
	}
	words := b.words[:]
	for half := len(words) / 2; half > 0; half /= 2 {
		set := 0
		for i := range half {
			set += bits.OnesCount64(words[i] | words[half+i])
		}
		if set*100 > 64*half*fullestFilter {
			break
		}
		for i := range half {
			words[i] |= words[half+i]
		}
		words = words[:half]
	}
	b.open.filter, _ = binary.Append(nil, le, words) // they are numbers
	b.blocks, b.open, b.words = append(b.blocks, b.open), Block{}, [filterWords]uint64{}
}

func (s *summary) encode() []byte {
	out := appendNumbers(nil, int64(len(s.operations)))
	for _, o := range s.operations {
		out = appendNumbers(protowire.AppendString(protowire.AppendString(out, o.Service), o.Name), int64(uint32(o.Kind)))
	}
	for _, b := range s.blocks {
		out = le.AppendUint64(le.AppendUint64(out, b.FirstStart), b.LastStart)
		out = protowire.AppendBytes(appendNumbers(out, b.From, b.To, int64(b.Longest), int64(protowire.EncodeBool(b.HasError))), b.filter)
	}
	return wholeFile(out)
}

// decodeSummary borrows the body.
func decodeSummary(segment int64, body []byte) (s summary, err error) {
	in := fields{data: body}
	for range in.number(mostOperations) {
		service := string(in.bytes(int(in.number(longestName))))
		name := string(in.bytes(int(in.number(longestName))))
		s.operations = append(s.operations, otlp.Operation{Service: service, Name: name, Kind: ptrace.SpanKind(in.number(math.MaxUint32))})
	}
	for end := int64(0); len(in.data) > 0; {
		b := Block{Segment: segment, IsSummarized: true, Extent: otlp.Extent{HasSpans: true, FirstStart: in.fixed(), LastStart: in.fixed()}}
		b.From, b.To = in.number(math.MaxUint32), in.number(math.MaxInt64)
		b.Longest, b.HasError = time.Duration(in.number(math.MaxInt64)), in.number(1) == 1
		b.filter = in.bytes(int(in.number(8 * filterWords)))
		if b.From < end || b.To <= b.From || len(b.filter) < 8 || bits.OnesCount(uint(len(b.filter))) != 1 {
			return summary{}, ErrDamaged
		}
		s.blocks, end = append(s.blocks, b), b.To
	}
	return s, in.err
}

// summarize takes a write that has been made. It is called with the lock held.
func (ss *segments) summarize(at Position, bytes int, digests []*otlp.Digest) {
	if s := ss.get(at.Segment); s != nil && s.summary != nil {
		s.summary.add(at, bytes, digests)
	}
}

// writeSummaries is for the segments that take no more records, or with all set for every one. It neither syncs nor
// tries again, since without its summary a segment only takes longer to search.
func (ss *segments) writeSummaries(all bool) {
	var due []*segment
	ss.locked(func() {
		for _, s := range ss.unsettled {
			if s.summary != nil && (all || s.state != growing && s.size == s.written) {
				s.summary.endBlock()
				due = append(due, s)
			}
		}
	})
	for _, s := range due {
		var known summary
		ss.locked(func() { known = s.summary.summary })
		var bytes int64
		if data := known.encode(); len(known.blocks) > 0 && ss.writeWhole(fileName(summarySuffix, s.number), data, false) == nil {
			bytes = int64(len(data))
		}
		ss.locked(func() {
			s.summary, s.summaryBytes = nil, bytes
			ss.settled += bytes
		})
	}
}
