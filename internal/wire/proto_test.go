package wire_test

import (
	_ "embed"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

//go:embed testdata/exchange.binpb
var descriptorSet []byte

// exchangeProto lets protobuf's own library read and write the messages, as any other program would.
var exchangeProto = sync.OnceValues(func() (protoreflect.FileDescriptor, error) {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(descriptorSet, &set); err != nil {
		return nil, err
	}
	return protodesc.NewFile(set.GetFile()[0], nil)
})

func newMessage2(t require.TestingT) *dynamicpb.Message {
	file, err := exchangeProto()
	require.NoError(t, err)
	return dynamicpb.NewMessage(file.Messages().ByName("Message"))
}

// parse2 takes a message's fields, but for its version, in protobuf's text format.
func parse2(t require.TestingT, text string) *dynamicpb.Message {
	m := newMessage2(t)
	require.NoError(t, prototext.Unmarshal([]byte("version: 2 "+text), m))
	return m
}

func unmarshal2(t require.TestingT, data []byte) *dynamicpb.Message {
	m := newMessage2(t)
	require.NoError(t, proto.Unmarshal(data, m))
	return m
}

func marshal(t require.TestingT, m proto.Message) []byte {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	require.NoError(t, err)
	return data
}

func marshal2(t require.TestingT, text string) []byte { return marshal(t, parse2(t, text)) }

func field(m protoreflect.Message, name protoreflect.Name) protoreflect.Value {
	return m.Get(m.Descriptor().Fields().ByName(name))
}

func TestEveryFieldIsWhereExchangeProtoHasIt(t *testing.T) {
	id := pcommon.TraceID([]byte("0123456789abcdef"))
	key := evidence.TraceKey{Tenant: 20, ID: id}
	used := map[protoreflect.FullName]bool{}
	for text, m := range map[string]wire.Message{
		`member: 1 counter: 2 receipt {}`: {Member: 1, Counter: 2, Receipt: new(wire.Receipt)},
		`halves {dimensions: 1 texts: ["shop", "db"] groups: [1, 2, 0, 4, 2, 1, 0, 0, 1, 1] keys: "\1\0\0\0\0\0\2\0\0\0\0\0\3\0\0\0\0\1" durations: [5, 2, 3]}`: {Halves: &wire.Halves{
			Dimensions: 1, Groups: []wire.HalfGroup{
				{Side: wire.CallSide{Service: "shop", Peer: "db", Failed: true}, List: []wire.Half{{Key: 1, Duration: 5}, {Key: 2, Duration: 7}}},
				{Side: wire.CallSide{Service: "shop", IsServer: true}, List: []wire.Half{{Key: 1<<40 + 3, Duration: 3}}},
			},
		}},
		`halves_receipt {}`: {HalvesReceipt: new(wire.Receipt)},
		`briefs {hashes: [1, 2] starts: [3, -1] lengths: [4, 5] spans: [6, 7] least_milliseconds: 8 least_spans: 9}`: {Briefs: &wire.Briefs{
			List: []wire.Brief{{Hash: 1, Start: 3, End: 7, Spans: 6}, {Hash: 2, Start: 2, End: 7, Spans: 7}}, Bounds: evidence.Bounds{Milliseconds: 8, Spans: 9},
		}},
		`tick {channel: 1 policies: 2 node: "n" epoch: 3 sequence: 4 leaving: true features: 5 wanted: 6 admitted: 7 kept: 8 keys: 9 key_counts: 10
			demand: -11 description {questions: 12 anchors: 13 names: 14} owners: 15 briefed: 16 calls: 17 overlaps: 18}`: {Tick: &wire.Tick{
			Channel: 1, Policies: 2, Node: "n", Seen: wire.Place{Epoch: 3, Sequence: 4}, Leaving: true, Features: 5, Load: wire.Load{Wanted: 6, Admitted: 7, Kept: 8},
			Keys: []evidence.KeyCount{{Key: 9, Count: 10}}, Demand: []int64{-11}, Described: true, Questions: []uint64{12}, Nominating: evidence.ConditionSet{13},
			Names: []uint32{14}, Owners: 15, Briefed: 16, Calls: []uint32{17}, Overlaps: []uint32{18},
		}},
		`tick {summaries {tenant: 20 trace_id: ID leaves: [0, 1] start: 2 length: 3 spans: 4 bytes: 6 chance: 7 passed: 8 linked: true} summaries {tenant: 20 trace_id: ID lost: true}
			changes {matched: 1 matched_rules: 9 missing: 10}}`: {Tick: &wire.Tick{Summaries: []wire.TraceSummary{
			{Key: key, Linked: true, Summary: evidence.Summary{Conditions: evidence.ConditionSet{0, 1}, Start: 2, End: 5, Spans: 4, Bytes: 6, Chance: 7, Passed: 8}},
			{Key: key, Lost: true, Matches: evidence.Matches{{Rule: 9, Missing: 10}}},
		}}},
		`tick {verdicts {tenant: 20 trace_id: ID round: 1 kind: KIND_VETO cause: 2 policies: 4 linked: true threshold: -1 budgets: 5 costs: 6 leaves: 7}
			changes {ruled: 0 ruled_by: 8}}`: {Tick: &wire.Tick{Verdicts: []wire.TraceVerdict{{
			Key: key, Round: 1, Cause: 2, Linked: true, Conditions: evidence.ConditionSet{7}, Rule: 8,
			Verdict: evidence.Verdict{Kind: evidence.Veto, Policies: []uint16{4}, Threshold: evidence.UnknownThreshold, Charges: []evidence.Charge{{Budget: 5, Cost: 6}}},
		}}}},
		`tick {changes {rule {id: 2 name: "r" node: "n" policy: "p" remaining: 3 kept: 4 stored: -5} recall {id: 6 trace_ids: ID}
			answer {recall: 7 spans: 8 earlier: 9 off: true} question {id: 10 trace_id: ID} reply {question: 11 body: "b"}}}`: {Tick: &wire.Tick{Changes: wire.Changes{
			Rule:     &wire.Rule{ID: 2, Name: "r", Node: "n", Policy: []byte("p"), Remaining: 3 * time.Millisecond, Kept: 4, Stored: -5},
			Recall:   &wire.Recall{ID: 6, Traces: []pcommon.TraceID{id}},
			Answer:   &wire.Answer{Recall: 7, Spans: []uint64{8}, Earlier: []uint64{9}, Off: true},
			Question: &wire.Question{ID: 10, Trace: id},
			Reply:    &wire.Reply{Question: 11, Body: []byte("b")},
		}}},
	} {
		want := parse2(t, strings.ReplaceAll(text, "ID", `"0123456789abcdef"`))
		noteFields(want, used)
		require.Equal(t, marshal(t, want), wire.Encode2(m), text)
		decoded, err := wire.Decode(marshal(t, want))
		require.NoError(t, err, text)
		require.Equal(t, m, decoded, text)
	}
	search := parse2(t, `member: 1 counter: 2 search {step: STEP_LAST_PAGE number: 3 body: "b"}`)
	noteFields(search, used)
	require.Equal(t, marshal(t, search), wire.Search{Member: 1, ID: 2, Step: wire.SearchLastPage, Number: 3, Body: []byte("b")}.Encode())
	noteFields(unmarshal2(t, wire.Split(make([]byte, 100), 64)[1]), used)

	file, err := exchangeProto()
	require.NoError(t, err)
	for i := range file.Messages().Len() {
		fields := file.Messages().Get(i).Fields()
		for j := range fields.Len() {
			require.Contains(t, used, fields.Get(j).FullName(), "no case has this field")
		}
	}
}

func noteFields(m protoreflect.Message, used map[protoreflect.FullName]bool) {
	for f, v := range m.Range {
		used[f.FullName()] = true
		switch {
		case f.Message() == nil:
		case f.IsList():
			for i := range v.List().Len() {
				noteFields(v.List().Get(i).Message(), used)
			}
		default:
			noteFields(v.Message(), used)
		}
	}
}

func TestFeaturesAreThoseOfExchangeProto(t *testing.T) {
	file, err := exchangeProto()
	require.NoError(t, err)
	values, got := file.Enums().ByName("Feature").Values(), map[protoreflect.Name]wire.Features{}
	for i := range values.Len() {
		got[values.Get(i).Name()] = wire.Features(values.Get(i).Number())
	}
	require.Equal(t, map[protoreflect.Name]wire.Features{
		"FEATURE_UNSPECIFIED": 0, "FEATURE_VERSION_2": wire.ReadsVersion2, "FEATURE_PRESUMES": wire.Presumes, "FEATURE_BRIEFS": wire.TakesBriefs,
		"FEATURE_CHANGES": wire.TakesChanges, "FEATURE_REPLIES": wire.Replies, "FEATURE_MIXED_BRIEFS": wire.MixesBriefs, "FEATURE_HOLDS_CAP": wire.HoldsCap,
		"FEATURE_PAIRS_CALLS": wire.PairsCalls, "FEATURE_SEARCHES": wire.Searches,
	}, got)
}

// Earlier releases use protobuf's library, so it must understand every byte of a tick, and write the same ones.
func TestProtobufWritesTheSameBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data, m := wire.Encode2(wire.Message{Tick: drawTick(t)}), newMessage2(t)
		require.NoError(t, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, m))
		require.Equal(t, data, marshal(t, m))
	})
}
