package wire

import (
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tailbatch/tailbatch/internal/evidence"
	pb "github.com/tailbatch/tailbatch/internal/wire/exchangepb"
)

// The limits of what an operator may ask.
const (
	MaxRecallIDs   = 1000
	MaxRuleName    = 64
	MaxPolicyBytes = 16 << 10
	MaxRuleLength  = 24 * time.Hour
)

// Changes is what operators have asked of the fleet. Either version carries it, so that it works during an upgrade.
type Changes struct {
	Rule     *Rule
	Recall   *Recall
	Answer   *Answer
	Question *Question
	Reply    *Reply
}

// Rule is a policy that holds for a while.
type Rule struct {
	ID uint64
	// Node is where it was added.
	Name, Node string
	// Policy is JSON.
	Policy []byte
	// Remaining is counted from when the message was written. It is 0 for a rule that has ended.
	Remaining time.Duration
	// Kept counts the fleet's traces.
	Kept uint64
	// Stored is when it was written to storage, in Unix milliseconds.
	Stored int64
}

// Recall asks every member for its spans of some traces.
type Recall struct {
	ID     uint64
	Traces []pcommon.TraceID
}

// Answer is one member's to a Recall.
type Answer struct {
	Recall uint64
	// For each trace, Spans are now on their way, and Earlier had been recalled before.
	Spans, Earlier []uint64
	// Off says that the member keeps no dropped spans.
	Off bool
}

// writeChanges returns nil if a tick has none.
func writeChanges(t *Tick) *pb.Changes {
	out := new(pb.Changes)
	if r := t.Changes.Rule; r != nil {
		out.Rule = &pb.Rule{Id: r.ID, Name: []byte(r.Name), Node: []byte(r.Node), Policy: r.Policy, Remaining: uint32(r.Remaining.Milliseconds()), Kept: r.Kept, Stored: r.Stored}
	}
	if r := t.Changes.Recall; r != nil {
		out.Recall = &pb.Recall{Id: r.ID}
		for _, id := range r.Traces {
			out.Recall.TraceIds = append(out.Recall.TraceIds, id[:]...)
		}
	}
	if a := t.Changes.Answer; a != nil {
		out.Answer = &pb.Answer{Recall: a.Recall, Spans: a.Spans, Earlier: a.Earlier, Off: a.Off}
	}
	if q := t.Changes.Question; q != nil {
		out.Question = &pb.Question{Id: q.ID, TraceId: q.Trace[:]}
	}
	if r := t.Changes.Reply; r != nil {
		out.Reply = &pb.Reply{Question: r.Question, Body: r.Body}
	}
	for i := range t.Summaries {
		for _, m := range t.Summaries[i].Matches {
			out.Matched, out.MatchedRules, out.Missing = append(out.Matched, uint32(i)), append(out.MatchedRules, m.Rule), append(out.Missing, uint32(m.Missing))
		}
	}
	for i := range t.Verdicts {
		if rule := t.Verdicts[i].Rule; rule != 0 {
			out.Ruled, out.RuledBy = append(out.Ruled, uint32(i)), append(out.RuledBy, rule)
		}
	}
	if t.Changes == (Changes{}) && len(out.Matched)+len(out.Ruled) == 0 {
		return nil
	}
	return out
}

// changes changes nothing of a tick unless all of it is sound.
func (r *reader) changes(in *pb.Changes, t *Tick) {
	const idBytes = len(pcommon.TraceID{})
	reaches := func(indexes []uint32, n int) bool {
		return slices.ContainsFunc(indexes, func(i uint32) bool { return uint64(i) >= uint64(n) })
	}
	rule, ids, answer := in.GetRule(), in.GetRecall().GetTraceIds(), in.GetAnswer()
	r.require(len(rule.GetName()) <= MaxRuleName && len(rule.GetNode()) <= math.MaxUint16 && len(rule.GetPolicy()) <= MaxPolicyBytes)
	r.require(int64(rule.GetRemaining()) <= MaxRuleLength.Milliseconds() && (rule == nil || rule.Id > evidence.ByRequest))
	r.require(len(ids)%idBytes == 0 && len(ids) <= MaxRecallIDs*idBytes && len(answer.GetSpans()) == len(answer.GetEarlier()))
	r.require(in.GetQuestion() == nil || len(in.Question.TraceId) == idBytes)
	r.require(len(in.GetMatchedRules()) == len(in.GetMatched()) && len(in.GetMissing()) == len(in.GetMatched()) && len(in.GetRuledBy()) == len(in.GetRuled()))
	if !r.require(!reaches(in.GetMatched(), len(t.Summaries)) && !reaches(in.GetMissing(), math.MaxUint8+1) && !reaches(in.GetRuled(), len(t.Verdicts))) {
		return
	}
	if rule != nil {
		t.Changes.Rule = &Rule{
			ID: rule.Id, Name: string(rule.Name), Node: string(rule.Node), Policy: append([]byte(nil), rule.Policy...),
			Remaining: time.Duration(rule.Remaining) * time.Millisecond, Kept: rule.Kept, Stored: rule.Stored,
		}
	}
	if in.GetRecall() != nil {
		t.Changes.Recall = &Recall{ID: in.Recall.Id}
		for id := range slices.Chunk(ids, idBytes) {
			t.Changes.Recall.Traces = append(t.Changes.Recall.Traces, pcommon.TraceID(id))
		}
	}
	if answer != nil {
		t.Changes.Answer = &Answer{Recall: answer.Recall, Spans: append([]uint64(nil), answer.Spans...), Earlier: append([]uint64(nil), answer.Earlier...), Off: answer.Off}
	}
	if q := in.GetQuestion(); q != nil {
		t.Changes.Question = &Question{ID: q.Id, Trace: pcommon.TraceID(q.TraceId)}
	}
	if reply := in.GetReply(); reply != nil {
		t.Changes.Reply = &Reply{Question: reply.Question, Body: append([]byte(nil), reply.Body...)}
	}
	for i, summary := range in.GetMatched() {
		t.Summaries[summary].Matches.Merge(evidence.Matches{{Rule: in.MatchedRules[i], Missing: uint8(in.Missing[i])}})
	}
	for i, verdict := range in.GetRuled() {
		t.Verdicts[verdict].Rule = in.RuledBy[i]
	}
}

var changesBounds = boundsOf(new(pb.Changes).ProtoReflect().Descriptor())

// codeEnd codes what the first release ignores: the description, and after it the changes. A reader too ignores either if it is not sound.
func (t *Tick) codeEnd(c *coder) {
	if !c.reading {
		changes := writeChanges(t)
		if t.Described || changes != nil {
			t.codeDescription(c)
		}
		if changes != nil {
			data, _ := proto.Marshal(changes) // with no strings and no required fields, it cannot fail
			c.buf = protowire.AppendBytes(c.buf, data)
		}
		return
	}
	if c.failed {
		return
	}
	t.codeDescription(c)
	in := new(pb.Changes)
	if data, n := protowire.ConsumeBytes(c.buf); n > 0 && changesBounds.admit(data) && (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, in) == nil {
		new(reader).changes(in, t)
	}
}
