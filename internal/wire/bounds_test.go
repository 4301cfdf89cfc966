package wire_test

import (
	"bytes"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// A message may cost this many times its size to decode, beside fixedCost.
	mostGrowth = 32
	// fixedCost has room for what the runtime allocates meanwhile.
	fixedCost = 16 << 10
)

// allocated is the least of a few runs, since the first may also fill caches.
func allocated(run func()) int {
	least := uint64(math.MaxUint64)
	for range 2 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		run()
		runtime.ReadMemStats(&after)
		least = min(least, after.TotalAlloc-before.TotalAlloc)
	}
	return int(least)
}

// nested puts content in fields with these numbers, the outermost first.
func nested(content []byte, numbers ...protowire.Number) []byte {
	for _, number := range slices.Backward(numbers) {
		content = protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	return content
}

func version2(fields []byte) []byte { return slices.Concat([]byte{0x08, 2}, fields) }

// These spell out messages in protobuf's text format.

func ofTick(fields string) string { return "tick {" + fields + "}" }

func ofSummary(fields string) string { return ofTick("summaries {" + fields + "}") }

func ofVerdict(fields string) string { return ofTick("verdicts {" + someID + fields + "}") }

func ofBriefs(hashes, starts, lengths, spans int) string {
	return "briefs {" + zeros("hashes", hashes) + zeros("starts", starts) + zeros("lengths", lengths) + zeros("spans", spans) + "}"
}

// zeros is a list of n values.
func zeros(field string, n int) string { return strings.Repeat(field+": 0 ", n) }

// filled is a field of n bytes.
func filled(field string, n int) string { return field + `: "` + strings.Repeat("x", n) + `" ` }

var someID = filled("trace_id", 16)

func requireMalformed(t *testing.T, data []byte) {
	m, err := wire.Decode(data)
	require.Error(t, err)
	require.NotErrorIs(t, err, wire.ErrUnknown)
	require.Zero(t, m)
}

func TestEachBoundOfVersion2(t *testing.T) {
	for name, c := range map[string]struct {
		most int
		with func(n int) string
	}{
		"summaries": {2048, func(n int) string { return ofTick(strings.Repeat("summaries {"+someID+"}", n)) }},
		"verdicts":  {2048, func(n int) string { return ofTick(strings.Repeat("verdicts {"+someID+"}", n)) }},
		"overlaps":  {2048, func(n int) string { return ofTick(zeros("overlaps", n)) }},
		"calls":     {2048, func(n int) string { return ofTick(zeros("calls", n)) }},
		"briefs":    {2048, func(n int) string { return ofBriefs(n, n, n, n) }},
		"keys":      {10_000, func(n int) string { return ofTick(zeros("keys", n) + zeros("key_counts", n)) }},
		"demand":    {64, func(n int) string { return ofTick(strings.Repeat("demand: -9223372036854775808 ", n)) }},
		"node":      {65535, func(n int) string { return ofTick(filled("node", n)) }},
		"questions": {256, func(n int) string { return ofTick("description {" + zeros("questions", n) + "}") }},
		"anchors":   {4, func(n int) string { return ofTick("description {" + zeros("anchors", n) + "}") }},
		"names":     {2048, func(n int) string { return ofTick("description {" + zeros("names", n) + "}") }},
		"trace id":  {16, func(n int) string { return ofSummary(filled("trace_id", n)) }},
		"leaves":    {4, func(n int) string { return ofSummary(someID + zeros("leaves", n)) }},
		"known":     {4, func(n int) string { return ofVerdict(zeros("leaves", n)) }},
		"policies":  {65535, func(n int) string { return ofVerdict(zeros("policies", n)) }},
		"charges":   {65535, func(n int) string { return ofVerdict(zeros("budgets", n) + zeros("costs", n)) }},
		"round":     {65535, func(n int) string { return ofVerdict(fmt.Sprint("round: ", n)) }},
		"cause":     {65535, func(n int) string { return ofVerdict(fmt.Sprint("cause: ", n)) }},
		"kind":      {255, func(n int) string { return ofVerdict(fmt.Sprint("kind: ", n)) }},
		"a policy":  {65535, func(n int) string { return ofVerdict(fmt.Sprint("policies: ", n)) }},
		"a budget":  {65535, func(n int) string { return ofVerdict(fmt.Sprint("costs: 1 budgets: ", n)) }},
		"an answer": {1000, func(n int) string {
			return ofTick("changes {answer {" + zeros("spans", n) + zeros("earlier", n) + "}}")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			data := marshal2(t, c.with(c.most))
			var err error
			require.Less(t, allocated(func() { _, err = wire.Decode(data) }), mostGrowth*len(data)+fixedCost)
			require.NoError(t, err)
			requireMalformed(t, marshal2(t, c.with(c.most+1)))
		})
	}
}

func TestFieldsThatDoNotAgreeAreRefused(t *testing.T) {
	for name, m := range map[string]string{
		"a short trace id":        ofSummary(filled("trace_id", 15) + "spans: 1"),
		"a negative kind":         ofVerdict("kind: -255"),
		"a key without a count":   ofTick("keys: 1"),
		"a count without a key":   ofTick("key_counts: 1"),
		"a budget without a cost": ofVerdict("budgets: 1"),
		"too few hashes":          ofBriefs(1, 2, 2, 2),
		"too few starts":          ofBriefs(2, 1, 2, 2),
		"too few lengths":         ofBriefs(2, 2, 1, 2),
		"too few spans":           ofBriefs(2, 2, 2, 1),
	} {
		t.Run(name, func(t *testing.T) { requireMalformed(t, marshal2(t, m)) })
	}
}

// costly are messages on which a generated decoder would spend far more than their size.
func costly(n int) map[string][]byte {
	const tick, briefs, summaries, verdicts, demand, description, policies = 4, 6, 8, 9, 15, 16, 6
	many := func(field []byte) []byte { return bytes.Repeat(field, n) }
	return map[string][]byte{
		"empty summaries":      version2(nested(bytes.Repeat(nested(nil, summaries), min(n, wire.MaxRecords)), tick)),
		"one body after other": version2(many(slices.Concat(nested(nil, tick), nested(nil, briefs)))),
		"descriptions":         version2(nested(many(nested([]byte{0}, description, 2)), tick)),
		"a long packed list":   version2(nested(many([]byte{0}), tick, demand)),
		"a long plain list":    version2(nested(many([]byte{demand << 3, 0}), tick)),
		"a list in pieces":     version2(nested(many(nested([]byte{0}, policies)), tick, verdicts)),
		"deep groups":          version2(slices.Concat(nested(nil, tick), bytes.Repeat([]byte{0x7b}, min(n, 9000)), bytes.Repeat([]byte{0x7c}, min(n, 9000)))),
	}
}

func TestCostlyMessagesAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	for name, data := range costly(30_000) {
		t.Run(name, func(t *testing.T) {
			require.Less(t, allocated(func() {
				message, _ := new(wire.Joiner).Join(data)
				_, _ = wire.Decode(message)
			}), fixedCost)
			requireMalformed(t, data)
		})
	}
}

func TestAFieldOfAnotherWireTypeIsRefused(t *testing.T) {
	for name, tick := range map[string]string{"a number": "0801", "bytes": "1801", "a list": "9801 01", "a record": "4001", "a message": "8001 01"} {
		t.Run(name, func(t *testing.T) { requireMalformed(t, version2(nested(fromHex(t, tick), 4))) })
	}
}

func TestLongestMessage(t *testing.T) {
	_, version1 := tickGolden(t)
	for _, data := range [][]byte{version1, goldens2(t)["tick"].data} {
		const unknownField, itsTagAndLength = 100, 6
		padded := func(size int) []byte {
			return slices.Concat(data, nested(make([]byte, size-len(data)-itsTagAndLength), unknownField))
		}
		require.Len(t, padded(4<<20), wire.MaxMessage)
		_, err := wire.Decode(padded(wire.MaxMessage))
		require.NoError(t, err)
		requireMalformed(t, padded(wire.MaxMessage+1))
	}
}

func TestEachBoundOfATickOfVersion1(t *testing.T) {
	for name, with := range map[string]func(over int) *wire.Tick{
		"summaries": func(over int) *wire.Tick {
			return &wire.Tick{Summaries: make([]wire.TraceSummary, wire.MaxRecords+over)}
		},
		"verdicts": func(over int) *wire.Tick {
			return &wire.Tick{Verdicts: make([]wire.TraceVerdict, wire.MaxRecords+over)}
		},
		"keys": func(over int) *wire.Tick {
			return &wire.Tick{Keys: make([]evidence.KeyCount, evidence.MaxAdaptiveKeys+over)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			data := wire.Encode(wire.Message{Tick: with(0)})
			_, err := wire.Decode(data)
			require.NoError(t, err)
			requireMalformed(t, wire.Encode(wire.Message{Tick: with(1)}))
			require.Less(t, allocated(func() { _, _ = wire.Decode(data[:64]) }), fixedCost, "a count without its records")
		})
	}
}

func TestAClaimCannotListMoreThanItsSizeHolds(t *testing.T) {
	claim := &wire.Claim{Streams: make([]wire.Stream, 30_000), Channels: make([]wire.Channel, 1)}
	_, err := wire.Decode(wire.Encode(wire.Message{Notice: &wire.Notice{Claim: claim}}))
	require.NoError(t, err)

	empty := "[" + strings.Repeat("{},", 30_000) + "{}]"
	for _, lists := range []string{`"streams":` + empty, `"channels":` + empty, `"streams":` + empty + `,"streams":[]`} {
		data := append(fromHex(t, "01 01 0102030405060708 01"), `{"claim":{`+lists+`}}`...)
		require.Less(t, allocated(func() { _, _ = wire.Decode(data) }), len(data)+fixedCost)
		requireMalformed(t, data)
	}
}
