package wire

import (
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tailbatch/tailbatch/internal/evidence"
	pb "github.com/tailbatch/tailbatch/internal/wire/exchangepb"
)

// Protobuf's decoder can make hundreds of bytes of two, and copies a packed list anew for each
// further piece of it. So a message is held to its bounds before the decoder sees it.

const (
	leafWords = len(evidence.Conditions{})
	// leastRecord is a trace id with its tag and length.
	leastRecord = len(pcommon.TraceID{}) + 2
	// fieldNumbers is above every number in exchange.proto.
	fieldNumbers = 32
)

// longest has each list of exchange.proto, by name. One that is missing here must be empty.
var longest = map[protoreflect.Name]int{
	"summaries": MaxRecords, "verdicts": MaxRecords, "calls": MaxRecords, "overlaps": MaxRecords, "names": MaxRecords,
	"keys": evidence.MaxAdaptiveKeys, "key_counts": evidence.MaxAdaptiveKeys, "demand": evidence.MaxDemands,
	"leaves": leafWords, "anchors": leafWords, "questions": evidence.MaxConditions,
	"policies": math.MaxUint16, "budgets": math.MaxUint16, "costs": math.MaxUint16,
	"hashes": MaxRecords, "starts": MaxRecords, "lengths": MaxRecords, "spans": MaxRecords,
	"matched": MaxRecords, "matched_rules": MaxRecords, "missing": MaxRecords, "ruled": MaxRecords, "ruled_by": MaxRecords, "earlier": MaxRecallIDs,
}

var messageBounds = boundsOf(new(pb.Message).ProtoReflect().Descriptor())

// bounds has those of a message's lists and inner messages, by field number.
type bounds [fieldNumbers]*bound

type bound struct {
	kind protoreflect.Kind
	most int
	// These are for a message.
	leastBytes int
	inner      *bounds
}

func boundsOf(message protoreflect.MessageDescriptor) *bounds {
	all := new(bounds)
	for i := range message.Fields().Len() {
		switch f := message.Fields().Get(i); {
		case f.IsList() && f.Message() != nil:
			all[f.Number()] = &bound{most: longest[f.Name()], leastBytes: leastRecord, inner: boundsOf(f.Message())}
		case f.IsList():
			all[f.Number()] = &bound{most: longest[f.Name()], kind: f.Kind()}
		case f.Message() != nil:
			all[f.Number()] = &bound{most: 1, inner: boundsOf(f.Message())}
		}
	}
	return all
}

// admit reports whether data is well formed and within the bounds. It allocates nothing.
func (all *bounds) admit(data []byte) bool {
	var counts [fieldNumbers]int
	for len(data) > 0 {
		f, ok := cutField(&data)
		if !ok {
			return false
		}
		if f.number >= fieldNumbers || all[f.number] == nil {
			continue
		}
		b, count := all[f.number], &counts[f.number]
		switch {
		case b.inner != nil:
			*count++
			ok = len(f.content) >= b.leastBytes && b.inner.admit(f.content)
		case len(f.content) > 0:
			ok = *count == 0
			*count = packedValues(b.kind, f.content)
		default:
			*count++
		}
		if !ok || *count > b.most {
			return false
		}
	}
	return true
}

func packedValues(kind protoreflect.Kind, packed []byte) (n int) {
	if kind == protoreflect.Fixed32Kind {
		return len(packed) / 4
	}
	if kind == protoreflect.Fixed64Kind {
		return len(packed) / 8
	}
	for _, b := range packed {
		if b < 0x80 { // the last byte of a varint
			n++
		}
	}
	return n
}

type field struct {
	number protowire.Number
	// content is empty unless the field has a length. It points into the message.
	content []byte
}

// cutField takes the first field off data. It refuses a group, which proto3 lacks, and whose depth would cost stack.
func cutField(data *[]byte) (f field, ok bool) {
	number, kind, tag := protowire.ConsumeTag(*data)
	if tag < 0 || kind == protowire.StartGroupType {
		return f, false
	}
	f.number = number
	var n int
	if rest := (*data)[tag:]; kind == protowire.BytesType {
		f.content, n = protowire.ConsumeBytes(rest)
	} else {
		n = protowire.ConsumeFieldValue(number, kind, rest)
	}
	if n < 0 {
		return f, false
	}
	*data = (*data)[tag+n:]
	return f, true
}
