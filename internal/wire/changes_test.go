package wire_test

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// fitChanges brings a drawn tick's within their bounds.
func fitChanges(tick *wire.Tick) {
	has := tick.Changes != wire.Changes{}
	if r := tick.Changes.Rule; r != nil {
		r.ID, r.Name = max(r.ID, 2), r.Name[:min(len(r.Name), wire.MaxRuleName)]
		r.Remaining = time.Duration(uint64(r.Remaining)%1e7) * time.Millisecond
		nilIfEmpty(&r.Policy)
	}
	if r := tick.Changes.Recall; r != nil {
		nilIfEmpty(&r.Traces)
	}
	if r := tick.Changes.Reply; r != nil {
		nilIfEmpty(&r.Body)
	}
	if a := tick.Changes.Answer; a != nil {
		n := min(len(a.Spans), len(a.Earlier))
		a.Spans, a.Earlier = a.Spans[:n], a.Earlier[:n]
		nilIfEmpty(&a.Spans)
		nilIfEmpty(&a.Earlier)
	}
	for i := range tick.Summaries {
		var distinct evidence.Matches
		has = distinct.Merge(tick.Summaries[i].Matches) || has
		tick.Summaries[i].Matches = distinct
	}
	for _, v := range tick.Verdicts {
		has = has || v.Rule != 0
	}
	tick.Described = tick.Described || has // in version 1, the changes come after that
}

func changesSample() wire.Message {
	return wire.Message{Member: 1, Counter: 2, Tick: &wire.Tick{
		Described: true,
		Summaries: []wire.TraceSummary{{Matches: evidence.Matches{{Rule: 3, Missing: 2}}}},
		Verdicts:  []wire.TraceVerdict{{Rule: 3}},
		Changes: wire.Changes{
			Rule:   &wire.Rule{ID: 3, Name: "r", Node: "n", Policy: []byte("{}"), Remaining: time.Second, Kept: 4, Stored: 5},
			Recall: &wire.Recall{ID: 6, Traces: []pcommon.TraceID{{7}}},
			Answer: &wire.Answer{Recall: 6, Spans: []uint64{8}, Earlier: []uint64{9}, Off: true},
		},
	}}
}

func TestChangesEndATickOfEitherVersion(t *testing.T) {
	const changes = "0a1a0903000000000000001201721a016e22027b7d28e80730043805" + // the rule
		"121b090600000000000000121007000000000000000000000000000000" + // the recall
		"1a110906000000000000001201081a01092001" + // the answer
		"2201002a080300000000000000320102" + "3a010042080300000000000000"
	for _, encode := range []func(wire.Message) []byte{wire.Encode, wire.Encode2} {
		data := encode(changesSample())
		require.Contains(t, hex.EncodeToString(data), changes)
		decoded, err := wire.Decode(data)
		require.NoError(t, err)
		require.Equal(t, changesSample(), decoded)
	}
}

func TestEachBoundOfChanges(t *testing.T) {
	for name, c := range map[string]string{
		"a rule's id":       "rule {id: 1}",
		"name":              "rule {id: 2 " + filled("name", wire.MaxRuleName+1) + "}",
		"policy":            "rule {id: 2 " + filled("policy", wire.MaxPolicyBytes+1) + "}",
		"length":            "rule {id: 2 remaining: 4294967295}",
		"half an id":        "recall {" + filled("trace_ids", 8) + "}",
		"ids":               "recall {" + filled("trace_ids", 16*(wire.MaxRecallIDs+1)) + "}",
		"an answer's lists": "answer {spans: 1}",
		"a question's id":   "question {" + filled("trace_id", 15) + "}",
		"no such summary":   "matched: 0 matched_rules: 2 missing: 0",
		"no such verdict":   "ruled: 0 ruled_by: 2",
		"a match's lists":   "missing: 0",
	} {
		t.Run(name, func(t *testing.T) { requireMalformed(t, marshal2(t, ofTick("changes {"+c+"}"))) })
	}
}
