package wire

import (
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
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

// encodeChanges returns exchange.proto's Changes, which also has the matches of a tick's summaries and the rules of its verdicts.
// It returns nil if the tick has none of these.
func encodeChanges(t *Tick) []byte {
	w := new(protoWriter)
	if r := t.Changes.Rule; r != nil {
		w.nested(1, func() {
			w.number(1, fixed64, r.ID)
			w.bytes(2, []byte(r.Name))
			w.bytes(3, []byte(r.Node))
			w.bytes(4, r.Policy)
			w.number(5, varint, uint64(r.Remaining.Milliseconds()))
			w.number(6, varint, r.Kept)
			w.number(7, varint, uint64(r.Stored))
		})
	}
	if r := t.Changes.Recall; r != nil {
		var ids []byte
		for _, id := range r.Traces {
			ids = append(ids, id[:]...)
		}
		w.nested(2, func() {
			w.number(1, fixed64, r.ID)
			w.bytes(2, ids)
		})
	}
	if a := t.Changes.Answer; a != nil {
		w.nested(3, func() {
			w.number(1, fixed64, a.Recall)
			writeList(w, 2, varint, a.Spans)
			writeList(w, 3, varint, a.Earlier)
			w.bool(4, a.Off)
		})
	}
	writeRuleUses(w, t)
	if q := t.Changes.Question; q != nil {
		w.nested(9, func() {
			w.number(1, fixed64, q.ID)
			w.bytes(2, q.Trace[:])
		})
	}
	if r := t.Changes.Reply; r != nil {
		w.nested(10, func() {
			w.number(1, fixed64, r.Question)
			w.bytes(2, r.Body)
		})
	}
	return w.buf
}

// readChanges changes nothing of the tick unless all of the message is sound.
func readChanges(r protoReader, t *Tick) {
	var c Changes
	if r.has(1) {
		c.Rule = readRule(r.nested(1))
	}
	if r.has(2) {
		c.Recall = readRecall(r.nested(2))
	}
	if r.has(3) {
		c.Answer = readAnswer(r.nested(3))
	}
	if r.has(9) {
		question := r.nested(9)
		c.Question = &Question{ID: question.number(1, fixed64), Trace: readTraceID(&question, 2)}
	}
	if r.has(10) {
		reply := r.nested(10)
		c.Reply = &Reply{Question: reply.number(1, fixed64), Body: append([]byte(nil), reply.bytes(2, MaxMessage)...)}
	}
	if readRuleUses(&r, t) {
		t.Changes = c
	}
}

func readRule(r protoReader) *Rule {
	id, remaining := r.number(1, fixed64), r.number(5, varint)
	r.require(id > evidence.ByRequest && remaining <= uint64(MaxRuleLength.Milliseconds()))
	return &Rule{
		ID:        id,
		Name:      string(r.bytes(2, MaxRuleName)),
		Node:      string(r.bytes(3, math.MaxUint16)),
		Policy:    append([]byte(nil), r.bytes(4, MaxPolicyBytes)...),
		Remaining: time.Duration(remaining) * time.Millisecond,
		Kept:      r.number(6, varint),
		Stored:    int64(r.number(7, varint)),
	}
}

func readRecall(r protoReader) *Recall {
	recall, ids := &Recall{ID: r.number(1, fixed64)}, r.bytes(2, MaxRecallIDs*idBytes)
	if r.require(len(ids)%idBytes == 0) {
		for id := range slices.Chunk(ids, idBytes) {
			recall.Traces = append(recall.Traces, pcommon.TraceID(id))
		}
	}
	return recall
}

func readAnswer(r protoReader) *Answer {
	a := &Answer{
		Recall:  r.number(1, fixed64),
		Spans:   readList[uint64](&r, 2, varint, MaxRecallIDs, nil),
		Earlier: readList[uint64](&r, 3, varint, MaxRecallIDs, nil),
		Off:     r.bool(4),
	}
	r.require(len(a.Spans) == len(a.Earlier))
	return a
}

// writeRuleUses writes how far a tick's summaries meet rules, and which of its verdicts a rule gave.
func writeRuleUses(w *protoWriter, t *Tick) {
	var matched, matchedRules, missing, ruled, ruledBy []uint64
	for i := range t.Summaries {
		for _, m := range t.Summaries[i].Matches {
			matched = append(matched, uint64(i))
			matchedRules = append(matchedRules, m.Rule)
			missing = append(missing, uint64(m.Missing))
		}
	}
	for i := range t.Verdicts {
		if rule := t.Verdicts[i].Rule; rule != 0 {
			ruled = append(ruled, uint64(i))
			ruledBy = append(ruledBy, rule)
		}
	}
	writeList(w, 4, varint, matched)
	writeList(w, 5, fixed64, matchedRules)
	writeList(w, 6, varint, missing)
	writeList(w, 7, varint, ruled)
	writeList(w, 8, fixed64, ruledBy)
}

// readRuleUses reports whether the message has been sound, and only then changes the tick.
func readRuleUses(r *protoReader, t *Tick) bool {
	matched := readList[uint16](r, 4, varint, MaxRecords, nil)
	matchedRules := readList[uint64](r, 5, fixed64, MaxRecords, nil)
	missing := readList[uint8](r, 6, varint, MaxRecords, nil)
	ruled := readList[uint16](r, 7, varint, MaxRecords, nil)
	ruledBy := readList[uint64](r, 8, fixed64, MaxRecords, nil)
	within := func(indexes []uint16, n int) bool { return len(indexes) == 0 || int(slices.Max(indexes)) < n }
	r.require(len(matchedRules) == len(matched) && len(missing) == len(matched) && len(ruledBy) == len(ruled))
	if !r.require(within(matched, len(t.Summaries)) && within(ruled, len(t.Verdicts))) {
		return false
	}
	for i, summary := range matched {
		t.Summaries[summary].Matches.Merge(evidence.Matches{{Rule: matchedRules[i], Missing: missing[i]}})
	}
	for i, verdict := range ruled {
		t.Verdicts[verdict].Rule = ruledBy[i]
	}
	return true
}
