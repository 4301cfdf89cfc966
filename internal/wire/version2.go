package wire

import (
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tailbatch/tailbatch/internal/evidence"
	pb "github.com/tailbatch/tailbatch/internal/wire/exchangepb"
)

// LiveVersion is the format version that Encode2 writes.
const LiveVersion = 2

// version2Mark is the tag of Message.version.
const version2Mark = 0x08

// Encode2 returns the bytes of a live message in version 2.
func Encode2(m Message) []byte {
	out := &pb.Message{Member: m.Member, Counter: m.Counter}
	switch {
	case m.Tick != nil:
		out.Body = &pb.Message_Tick{Tick: writeTick(m.Tick)}
	case m.Briefs != nil:
		out.Body = &pb.Message_Briefs{Briefs: writeBriefs(m.Briefs)}
	case m.Receipt != nil:
		out.Body = &pb.Message_Receipt{Receipt: new(pb.Receipt)}
	}
	return marshal(out)
}

func marshal(m *pb.Message) []byte {
	m.Version = LiveVersion
	data, _ := proto.Marshal(m) // with no strings and no required fields, it cannot fail
	return data
}

func writeTick(t *Tick) *pb.Tick {
	out := &pb.Tick{
		Channel: t.Channel, Policies: t.Policies, Node: []byte(t.Node), Epoch: t.Seen.Epoch, Sequence: t.Seen.Sequence, Leaving: t.Leaving,
		Features: uint32(t.Features), Wanted: t.Load.Wanted, Admitted: t.Load.Admitted, Kept: t.Load.Kept, Demand: t.Demand,
		Owners: t.Owners, Briefed: t.Briefed, Calls: t.Calls, Overlaps: t.Overlaps, Changes: writeChanges(t),
	}
	for i := range t.Summaries {
		s, sum := &t.Summaries[i], &t.Summaries[i].Summary
		out.Summaries = append(out.Summaries, &pb.Summary{
			Tenant: s.Key.Tenant, TraceId: s.Key.ID[:], Leaves: words(sum.Conditions), Start: sum.Start, Length: sum.End - sum.Start,
			Spans: sum.Spans, Bytes: sum.Bytes, Chance: sum.Chance, Passed: sum.Passed, Linked: s.Linked, Lost: s.Lost,
		})
	}
	for i := range t.Verdicts {
		out.Verdicts = append(out.Verdicts, writeVerdict(&t.Verdicts[i]))
	}
	for _, k := range t.Keys {
		out.Keys, out.KeyCounts = append(out.Keys, k.Key), append(out.KeyCounts, k.Count)
	}
	if t.Described {
		out.Description = &pb.Description{Questions: t.Questions, Anchors: words(t.Nominating), Names: t.Names}
	}
	return out
}

func writeVerdict(v *TraceVerdict) *pb.Verdict {
	out := &pb.Verdict{
		Tenant: v.Key.Tenant, TraceId: v.Key.ID[:], Round: uint32(v.Round), Kind: pb.Verdict_Kind(v.Verdict.Kind), Cause: uint32(v.Cause),
		Linked: v.Linked, Threshold: int64(v.Verdict.Threshold), Leaves: words(v.Conditions),
	}
	for _, index := range v.Verdict.Policies {
		out.Policies = append(out.Policies, uint32(index))
	}
	for _, c := range v.Verdict.Charges {
		out.Budgets, out.Costs = append(out.Budgets, uint32(c.Budget)), append(out.Costs, c.Cost)
	}
	return out
}

func writeBriefs(briefs *Briefs) *pb.Briefs {
	out, before := &pb.Briefs{LeastMilliseconds: briefs.Bounds.Milliseconds, LeastSpans: briefs.Bounds.Spans}, int64(0)
	for _, b := range briefs.List {
		out.Hashes, out.Spans = append(out.Hashes, b.Hash), append(out.Spans, b.Spans)
		out.Starts, out.Lengths, before = append(out.Starts, b.Start-before), append(out.Lengths, b.End-b.Start), b.Start
	}
	if briefs.Uncounted {
		out.Spans = nil
	}
	return out
}

// words leaves out the zeros at the end.
func words(l evidence.Conditions) []uint64 {
	n := len(l)
	for n > 0 && l[n-1] == 0 {
		n--
	}
	return l[:n]
}

// unmarshal takes data that starts with version2Mark.
func unmarshal(data []byte) (*pb.Message, error) {
	// A later version need not keep to this one's fields or bounds.
	if version, n := protowire.ConsumeVarint(data[1:]); n > 0 && version != LiveVersion {
		return nil, fmt.Errorf("%w: version %d", ErrUnknown, version)
	}
	m := new(pb.Message)
	if len(data) > MaxMessage || !messageBounds.admit(data) || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, m) != nil {
		return nil, errMalformed
	}
	return m, nil
}

func decode2(data []byte) (Message, error) {
	in, err := unmarshal(data)
	if err != nil {
		return Message{}, err
	}
	m, r := Message{Member: in.GetMember(), Counter: in.GetCounter()}, new(reader)
	switch {
	case in.GetFragment() != nil:
		return Message{}, errMalformed // a Joiner would have taken a sound one
	case in.GetTick() != nil:
		m.Tick = r.tick(in.GetTick())
	case in.GetBriefs() != nil:
		m.Briefs = r.briefs(in.GetBriefs())
	case in.GetReceipt() != nil:
		m.Receipt = new(Receipt)
	default:
		return Message{}, fmt.Errorf("%w: its kind", ErrUnknown)
	}
	if r.failed {
		return Message{}, errMalformed
	}
	return m, nil
}

// reader checks what bounds do not: that values fit their types, and that lists which go together are of one length.
type reader struct{ failed bool }

func (r *reader) require(holds bool) bool {
	r.failed = r.failed || !holds
	return !r.failed
}

func (r *reader) short(n uint32) uint16 {
	r.require(n <= math.MaxUint16)
	return uint16(n)
}

func (r *reader) key(tenant uint64, id []byte) evidence.TraceKey {
	k := evidence.TraceKey{Tenant: tenant}
	r.require(len(id) == len(k.ID))
	copy(k.ID[:], id)
	return k
}

func leavesOf(words []uint64) (l evidence.Conditions) {
	copy(l[:], words)
	return l
}

func (r *reader) tick(in *pb.Tick) *Tick {
	t := &Tick{
		Channel: in.Channel, Policies: in.Policies, Node: string(in.Node), Seen: Place{Epoch: in.Epoch, Sequence: in.Sequence}, Leaving: in.Leaving,
		Features: Features(in.Features), Load: Load{Wanted: in.Wanted, Admitted: in.Admitted, Kept: in.Kept}, Owners: in.Owners, Briefed: in.Briefed,
		Demand: append([]int64(nil), in.Demand...), Calls: append([]uint32(nil), in.Calls...), Overlaps: append([]uint32(nil), in.Overlaps...),
	}
	if !r.require(len(in.Node) <= math.MaxUint16 && len(in.Keys) == len(in.KeyCounts)) {
		return t
	}
	t.Summaries, t.Verdicts, t.Keys = slices.Grow(t.Summaries, len(in.Summaries)), slices.Grow(t.Verdicts, len(in.Verdicts)), slices.Grow(t.Keys, len(in.Keys))
	for _, s := range in.Summaries {
		t.Summaries = append(t.Summaries, TraceSummary{Key: r.key(s.Tenant, s.TraceId), Linked: s.Linked, Lost: s.Lost, Summary: evidence.Summary{
			Conditions: leavesOf(s.Leaves), Start: s.Start, End: s.Start + s.Length, Spans: s.Spans, Bytes: s.Bytes, Chance: s.Chance, Passed: s.Passed,
		}})
	}
	for _, v := range in.Verdicts {
		t.Verdicts = append(t.Verdicts, r.verdict(v))
	}
	for i, key := range in.Keys {
		t.Keys = append(t.Keys, evidence.KeyCount{Key: key, Count: in.KeyCounts[i]})
	}
	if d := in.Description; d != nil {
		t.Described, t.Questions, t.Nominating = true, append([]uint64(nil), d.Questions...), leavesOf(d.Anchors)
		t.Names = append([]uint32(nil), d.Names...)
	}
	r.changes(in.Changes, t)
	return t
}

func (r *reader) verdict(in *pb.Verdict) TraceVerdict {
	v := TraceVerdict{
		Key: r.key(in.Tenant, in.TraceId), Round: r.short(in.Round), Cause: r.short(in.Cause), Linked: in.Linked, Conditions: leavesOf(in.Leaves),
		Verdict: evidence.Verdict{Kind: evidence.Kind(in.Kind), Threshold: uint64(in.Threshold)},
	}
	if !r.require(uint32(in.Kind) <= math.MaxUint8 && len(in.Budgets) == len(in.Costs)) {
		return v
	}
	v.Verdict.Policies, v.Verdict.Charges = slices.Grow(v.Verdict.Policies, len(in.Policies)), slices.Grow(v.Verdict.Charges, len(in.Budgets))
	for _, index := range in.Policies {
		v.Verdict.Policies = append(v.Verdict.Policies, r.short(index))
	}
	for i, budget := range in.Budgets {
		v.Verdict.Charges = append(v.Verdict.Charges, evidence.Charge{Budget: r.short(budget), Cost: in.Costs[i]})
	}
	return v
}

func (r *reader) briefs(in *pb.Briefs) *Briefs {
	out := &Briefs{Bounds: evidence.Bounds{Milliseconds: in.LeastMilliseconds, Spans: in.LeastSpans}}
	n, start := len(in.Hashes), int64(0)
	spans := in.Spans
	if len(spans) == 0 && n > 0 {
		out.Uncounted, spans = true, make([]uint32, n)
	}
	if !r.require(len(in.Starts) == n && len(in.Lengths) == n && len(spans) == n) {
		return out
	}
	out.List = slices.Grow(out.List, n)
	for i := range n {
		start += in.Starts[i]
		out.List = append(out.List, Brief{Hash: in.Hashes[i], Spans: spans[i], Start: start, End: start + in.Lengths[i]})
	}
	return out
}
