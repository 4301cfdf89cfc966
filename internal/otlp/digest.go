package otlp

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"time"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"
)

// Digest is what a scan finds in a request, by which a search can tell that it need not read it. It borrows the request.
//
// Its hashes are stored in the journal, so they must not change.
type Digest struct {
	// IsWhole is false until a scan has seen every span.
	IsWhole bool
	Extent
	// Hashes has one for each value of an attribute, each span's name and each trace id. Some come more than once.
	Hashes []uint64
	// Operations may have one more than once too.
	Operations []Operation

	service     string
	serviceHash uint64
	lastTrace   pcommon.TraceID
	// seen has the hashes of some of the operations so far.
	seen [64]uint64
}

// Extent bounds some spans.
type Extent struct {
	// These are the earliest and the latest start. HasSpans is false in the zero value.
	FirstStart, LastStart uint64
	Longest               time.Duration
	HasSpans, HasError    bool
}

// Add makes it cover other spans too.
func (e *Extent) Add(o Extent) {
	if !e.HasSpans {
		*e = o
	} else if o.HasSpans {
		*e = Extent{min(e.FirstStart, o.FirstStart), max(e.LastStart, o.LastStart), max(e.Longest, o.Longest), true, e.HasError || o.HasError}
	}
}

// Operation is a name that a service gives its spans of one kind.
type Operation struct {
	Service string          `json:"service"`
	Name    string          `json:"name"`
	Kind    ptrace.SpanKind `json:"kind"`
	Hash    uint64          `json:"-"`
}

// Reset empties it, and keeps its memory unless that is much.
func (d *Digest) Reset() {
	const mostReused = 64 << 10
	clear(d.Operations)
	*d = Digest{Hashes: d.Hashes[:0], Operations: d.Operations[:0]}
	if cap(d.Hashes) > mostReused {
		*d = Digest{}
	}
}

func (d *Digest) beginResource(service string) {
	d.service = cmp.Or(service, NoService)
	d.serviceHash = HashService(d.service)
	d.Hashes = append(d.Hashes, d.serviceHash)
}

func (d *Digest) addSpan(s *Span) {
	d.Add(Extent{s.Start, s.Start, s.Duration(), true, s.Status == ptrace.StatusCodeError})
	if s.TraceID != d.lastTrace {
		d.lastTrace, d.Hashes = s.TraceID, append(d.Hashes, HashTraceID(s.TraceID))
	}
	name := HashName(s.Name)
	hash := mix(d.serviceHash+uint64(s.Kind), name) | 1<<63
	if seen := &d.seen[hash%uint64(len(d.seen))]; *seen != hash {
		*seen, d.Hashes, d.Operations = hash, append(d.Hashes, name), append(d.Operations, Operation{d.service, s.Name, s.Kind, hash})
	}
}

// addAttribute takes a KeyValue that has been checked. Each item of a list counts as a value.
func (d *Digest) addAttribute(key string, m []byte) {
	v := valueOf(m)
	if v.Type != pcommon.ValueTypeSlice {
		d.Hashes = append(d.Hashes, v.Hash(key))
		return
	}
	children(m, keyValue, anyValue, func(value []byte, _ int) {
		children(value, anyValue, array, func(items []byte, _ int) {
			children(items, array, anyValue, func(fields []byte, _ int) {
				var item Value
				item.read(fields)
				d.Hashes = append(d.Hashes, item.Hash(key))
			})
		})
	})
}

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xd1b54a32d192ed03)
	high, low = bits.Mul64(high^0x9e3779b97f4a7c15, low^0xd1b54a32d192ed03)
	return high ^ low
}

// keySalt tells most keys apart, for far less than a hash of them would cost.
func keySalt(key string) uint64 {
	if key == "" {
		return 0
	}
	return (uint64(len(key))<<16 | uint64(key[0])<<8 | uint64(key[len(key)-1])) * 0x9e3779b97f4a7c15
}

// HashText is that of an attribute whose value is a string.
func HashText(key, text string) uint64 { return xxh3.HashString(text) ^ keySalt(key) }

// Hash is that of an attribute with this value. Lists, maps and bytes have one for each key.
func (v *Value) Hash(key string) uint64 {
	var number uint64
	switch v.Type {
	case pcommon.ValueTypeStr:
		return HashText(key, v.Str)
	case pcommon.ValueTypeInt:
		number = uint64(v.Int)
	case pcommon.ValueTypeDouble:
		number = math.Float64bits(cmp.Or(v.Double, 0)) // which makes one of the two zeros
	case pcommon.ValueTypeBool:
		number = protowire.EncodeBool(v.Bool)
	default:
	}
	return mix(number, keySalt(key))
}

// HashName is that of a span's name.
func HashName(name string) uint64 { return HashText("name", name) }

// HashService is that of a service's name, which is NoService for one that has none.
func HashService(name string) uint64 { return HashText("service.name", name) }

// HashTraceID takes only the lower half, since that is all that some systems log.
func HashTraceID(id pcommon.TraceID) uint64 { return mix(binary.BigEndian.Uint64(id[8:]), 1) }
