package wire

import (
	"fmt"
	"math"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// The numbers of the fields are those of exchange.proto. The tests hold this code to a descriptor of that file.
//go:generate protoc --descriptor_set_out=testdata/exchange.binpb exchange.proto

// LiveVersion is the format version that Encode2 writes.
const LiveVersion = 2

const (
	// version2Mark is the tag of Message.version.
	version2Mark = 0x08
	idBytes      = len(pcommon.TraceID{})
)

// These are the fields of Message.body.
const (
	bodyTick = iota + 4
	bodyFragment
	bodyBriefs
	bodyReceipt
	bodyHalves
	bodyHalvesReceipt
	bodySearch
)

// Encode2 returns the bytes of a live message in version 2.
func Encode2(m Message) []byte {
	w := newMessage(m.Member, m.Counter)
	switch {
	case m.Tick != nil:
		w.nested(bodyTick, func() { writeTick(&w, m.Tick) })
	case m.Briefs != nil:
		w.nested(bodyBriefs, func() { writeBriefs(&w, m.Briefs) })
	case m.Receipt != nil:
		w.nested(bodyReceipt, func() {})
	case m.Halves != nil:
		w.nested(bodyHalves, func() { writeHalves(&w, m.Halves) })
	case m.HalvesReceipt != nil:
		w.nested(bodyHalvesReceipt, func() {})
	}
	return w.buf
}

// newMessage writes all of a message but its body.
func newMessage(member, counter uint64) protoWriter {
	const heartbeatBytes = 128
	w := protoWriter{buf: make([]byte, 0, heartbeatBytes)}
	w.number(1, varint, LiveVersion)
	w.number(2, fixed64, member)
	w.number(3, varint, counter)
	return w
}

// decode2 takes data that starts with version2Mark.
func decode2(data []byte) (Message, error) {
	// A later version need not keep to this one's fields or bounds.
	if version, n := protowire.ConsumeVarint(data[1:]); n > 0 && version != LiveVersion {
		return Message{}, fmt.Errorf("%w: version %d", ErrUnknown, version)
	}
	var failed bool
	r := newProtoReader(data, &failed)
	m := Message{Member: r.number(2, fixed64), Counter: r.number(3, varint)}
	switch {
	case failed, r.has(bodyFragment): // a Joiner would have taken a sound fragment
		return Message{}, errMalformed
	case r.has(bodyTick):
		m.Tick = readTick(r.nested(bodyTick))
	case r.has(bodyBriefs):
		m.Briefs = readBriefs(r.nested(bodyBriefs))
	case r.has(bodyReceipt):
		r.nested(bodyReceipt)
		m.Receipt = new(Receipt)
	case r.has(bodyHalves):
		m.Halves = readHalves(r.nested(bodyHalves))
	case r.has(bodyHalvesReceipt):
		r.nested(bodyHalvesReceipt)
		m.HalvesReceipt = new(Receipt)
	default:
		return Message{}, fmt.Errorf("%w: its kind", ErrUnknown)
	}
	if failed {
		return Message{}, errMalformed
	}
	return m, nil
}

func writeTick(w *protoWriter, t *Tick) {
	const usualRecord = 56
	w.buf = slices.Grow(w.buf, usualRecord*(len(t.Summaries)+len(t.Verdicts)))
	w.number(1, fixed64, t.Channel)
	w.number(2, fixed64, t.Policies)
	w.bytes(3, []byte(t.Node))
	w.number(4, fixed64, t.Seen.Epoch)
	w.number(5, varint, t.Seen.Sequence)
	w.bool(6, t.Leaving)
	w.number(7, varint, uint64(t.Features))
	for i := range t.Summaries {
		w.nested(8, func() { writeSummary(w, &t.Summaries[i]) })
	}
	for i := range t.Verdicts {
		w.nested(9, func() { writeVerdict(w, &t.Verdicts[i]) })
	}
	w.number(10, varint, t.Load.Wanted)
	w.number(11, varint, t.Load.Admitted)
	w.number(12, varint, t.Load.Kept)
	writeColumn(w, 13, fixed64, t.Keys, func(k evidence.KeyCount) uint64 { return k.Key })
	writeColumn(w, 14, varint, t.Keys, func(k evidence.KeyCount) uint64 { return k.Count })
	writeColumn(w, 15, varint, t.Demand, protowire.EncodeZigZag)
	if t.Described {
		w.nested(16, func() {
			writeList(w, 1, fixed64, t.Questions)
			writeConditions(w, 2, &t.Nominating)
			writeList(w, 3, fixed32, t.Names)
		})
	}
	w.number(17, fixed32, uint64(t.Owners))
	w.number(18, varint, t.Briefed)
	writeList(w, 19, fixed32, t.Calls)
	w.bytes(20, encodeChanges(t))
	writeList(w, 21, fixed32, t.Overlaps)
}

func readTick(r protoReader) *Tick {
	t := &Tick{
		Channel:   r.number(1, fixed64),
		Policies:  r.number(2, fixed64),
		Node:      string(r.bytes(3, math.MaxUint16)),
		Seen:      Place{Epoch: r.number(4, fixed64), Sequence: r.number(5, varint)},
		Leaving:   r.bool(6),
		Features:  narrow[Features](&r, r.number(7, varint)),
		Summaries: readRecords(&r, 8, readSummary),
		Verdicts:  readRecords(&r, 9, readVerdict),
		Load:      Load{Wanted: r.number(10, varint), Admitted: r.number(11, varint), Kept: r.number(12, varint)},
		Described: r.has(16),
		Owners:    uint32(r.number(17, fixed32)),
		Briefed:   r.number(18, varint),
		Calls:     readList[uint32](&r, 19, fixed32, MaxRecords, nil),
		Overlaps:  readList[uint32](&r, 21, fixed32, MaxRecords, nil),
	}
	keys := readList[uint64](&r, 13, fixed64, evidence.MaxAdaptiveKeys, nil)
	counts := readList[uint64](&r, 14, varint, len(keys), nil)
	if r.require(len(counts) == len(keys)) {
		t.Keys = slices.Grow(t.Keys, len(keys))
		for i, key := range keys {
			t.Keys = append(t.Keys, evidence.KeyCount{Key: key, Count: counts[i]})
		}
	}
	for _, demand := range readList[uint64](&r, 15, varint, evidence.MaxDemands, nil) {
		t.Demand = append(t.Demand, protowire.DecodeZigZag(demand))
	}
	if t.Described {
		description := r.nested(16)
		t.Questions = readList[uint64](&description, 1, fixed64, evidence.MaxConditions, nil)
		t.Nominating = readConditions(&description, 2)
		t.Names = readList[uint32](&description, 3, fixed32, MaxRecords, nil)
	}
	if r.has(20) {
		readChanges(r.nested(20), t)
	}
	return t
}

// readRecords allocates only once it has seen that each record is long enough to have a trace id.
func readRecords[T any](r *protoReader, field protowire.Number, read func(protoReader) T) (records []T) {
	count := 0
	r.each(field, func(f protoField) {
		count++
		r.require(count <= MaxRecords && f.kind == delimited && len(f.content) > idBytes)
	})
	if !*r.failed {
		records = slices.Grow(records, count)
	}
	r.each(field, func(f protoField) { records = append(records, read(newProtoReader(f.content, r.failed))) })
	return records
}

func writeSummary(w *protoWriter, s *TraceSummary) {
	sum := &s.Summary
	w.number(1, varint, s.Key.Tenant)
	w.bytes(2, s.Key.ID[:])
	writeConditions(w, 3, &sum.Conditions)
	w.number(4, fixed64, sum.Start)
	w.number(5, varint, sum.End-sum.Start)
	w.number(6, varint, sum.Spans)
	w.number(7, varint, sum.Bytes)
	w.number(8, varint, uint64(sum.Chance))
	w.number(9, varint, uint64(sum.Passed))
	w.bool(10, s.Linked)
	w.bool(11, s.Lost)
}

func readSummary(r protoReader) TraceSummary {
	start := r.number(4, fixed64)
	return TraceSummary{
		Key: evidence.TraceKey{Tenant: r.number(1, varint), ID: readTraceID(&r, 2)},
		Summary: evidence.Summary{
			Conditions: readConditions(&r, 3),
			Start:      start,
			End:        start + r.number(5, varint),
			Spans:      r.number(6, varint),
			Bytes:      r.number(7, varint),
			Chance:     narrow[uint32](&r, r.number(8, varint)),
			Passed:     narrow[uint32](&r, r.number(9, varint)),
		},
		Linked: r.bool(10),
		Lost:   r.bool(11),
	}
}

func writeVerdict(w *protoWriter, v *TraceVerdict) {
	w.number(1, varint, v.Key.Tenant)
	w.bytes(2, v.Key.ID[:])
	w.number(3, varint, uint64(v.Round))
	w.number(4, varint, uint64(v.Verdict.Kind))
	w.number(5, varint, uint64(v.Cause))
	writeList(w, 6, varint, v.Verdict.Policies)
	w.bool(7, v.Linked)
	w.number(8, varint, protowire.EncodeZigZag(int64(v.Verdict.Threshold)))
	writeColumn(w, 9, varint, v.Verdict.Charges, func(c evidence.Charge) uint64 { return uint64(c.Budget) })
	writeColumn(w, 10, varint, v.Verdict.Charges, func(c evidence.Charge) uint64 { return c.Cost })
	writeConditions(w, 11, &v.Conditions)
}

func readVerdict(r protoReader) TraceVerdict {
	v := TraceVerdict{
		Key:   evidence.TraceKey{Tenant: r.number(1, varint), ID: readTraceID(&r, 2)},
		Round: narrow[uint16](&r, r.number(3, varint)),
		Verdict: evidence.Verdict{
			Kind:      narrow[evidence.Kind](&r, r.number(4, varint)),
			Policies:  readList[uint16](&r, 6, varint, math.MaxUint16, nil),
			Threshold: uint64(protowire.DecodeZigZag(r.number(8, varint))),
		},
		Cause:      narrow[uint16](&r, r.number(5, varint)),
		Linked:     r.bool(7),
		Conditions: readConditions(&r, 11),
	}
	budgets := readList[uint16](&r, 9, varint, math.MaxUint16, nil)
	costs := readList[uint64](&r, 10, varint, len(budgets), nil)
	if r.require(len(costs) == len(budgets)) {
		v.Verdict.Charges = slices.Grow(v.Verdict.Charges, len(budgets))
		for i, budget := range budgets {
			v.Verdict.Charges = append(v.Verdict.Charges, evidence.Charge{Budget: budget, Cost: costs[i]})
		}
	}
	return v
}

func readTraceID(r *protoReader, field protowire.Number) (id pcommon.TraceID) {
	copied := copy(id[:], r.bytes(field, idBytes))
	r.require(copied == idBytes)
	return id
}

// writeConditions leaves out the words at the end that are zero.
func writeConditions(w *protoWriter, field protowire.Number, c *evidence.ConditionSet) {
	n := len(c)
	for n > 0 && c[n-1] == 0 {
		n--
	}
	writeList(w, field, varint, c[:n])
}

func readConditions(r *protoReader, field protowire.Number) (c evidence.ConditionSet) {
	copy(c[:], readList(r, field, varint, len(c), c[:0]))
	return c
}

func writeBriefs(w *protoWriter, briefs *Briefs) {
	const usualBrief = 8
	w.buf = slices.Grow(w.buf, usualBrief*len(briefs.List))
	writeColumn(w, 1, fixed32, briefs.List, func(b Brief) uint64 { return uint64(b.Hash) })
	var before int64
	writeColumn(w, 2, varint, briefs.List, func(b Brief) uint64 {
		step := b.Start - before
		before = b.Start
		return protowire.EncodeZigZag(step)
	})
	writeColumn(w, 3, varint, briefs.List, func(b Brief) uint64 { return protowire.EncodeZigZag(b.End - b.Start) })
	if !briefs.Uncounted {
		writeColumn(w, 4, varint, briefs.List, func(b Brief) uint64 { return uint64(b.Spans) })
	}
	w.number(5, varint, briefs.Bounds.Milliseconds)
	w.number(6, varint, briefs.Bounds.Spans)
}

func readBriefs(r protoReader) *Briefs {
	hashes := readList[uint32](&r, 1, fixed32, MaxRecords, nil)
	n := len(hashes)
	steps := readList[uint64](&r, 2, varint, n, nil)
	lengths := readList[uint64](&r, 3, varint, n, nil)
	spans := readList[uint32](&r, 4, varint, n, nil)
	briefs := &Briefs{Bounds: evidence.Bounds{Milliseconds: r.number(5, varint), Spans: r.number(6, varint)}, Uncounted: n > 0 && len(spans) == 0}
	if briefs.Uncounted {
		spans = make([]uint32, n)
	}
	if !r.require(len(steps) == n && len(lengths) == n && len(spans) == n) {
		return nil
	}
	briefs.List = slices.Grow(briefs.List, n)
	var start int64
	for i, hash := range hashes {
		start += protowire.DecodeZigZag(steps[i])
		briefs.List = append(briefs.List, Brief{Hash: hash, Spans: spans[i], Start: start, End: start + protowire.DecodeZigZag(lengths[i])})
	}
	return briefs
}
