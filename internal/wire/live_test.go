package wire_test

import (
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

func fromHex(t testing.TB, text string) []byte {
	data, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	require.NoError(t, err)
	return data
}

// tickGolden is version 1 of the format. Released programs read these bytes: never change them.
func tickGolden(t testing.TB) (wire.Message, []byte) {
	key := evidence.TraceKey{Tenant: 5, ID: pcommon.TraceID{0: 0xaa, 15: 0xbb}}
	data := fromHex(t, `
		01 04 0102030405060708 ac02
		0100000000000000 0200000000000000 01 61 03 04 01
		01 05 aa0000000000000000000000000000bb 01020304 0a 05 06 07 08 09 01
		01 05 aa0000000000000000000000000000bb 02 01 03 00 8001 02 0304 01 05 06 04030201
		07 08 09
		01 0b00000000000000 10`)
	return wire.Message{Member: 0x0807060504030201, Counter: 300, Tick: &wire.Tick{
		Channel: 1, Policies: 2, Node: "a", Seen: wire.Place{Epoch: 3, Sequence: 4}, Leaving: true,
		Summaries: []wire.TraceSummary{{Key: key, Linked: true, Summary: evidence.Summary{
			Conditions: evidence.ConditionSet{1, 2, 3, 4}, Start: 10, End: 15, Spans: 6, Bytes: 7, Chance: 8, Passed: 9,
		}}},
		Verdicts: []wire.TraceVerdict{{Key: key, Round: 2, Cause: 3, Conditions: evidence.ConditionSet{4, 3, 2, 1}, Verdict: evidence.Verdict{
			Kind: evidence.Keep, Threshold: 128, Policies: []uint16{3, 4}, Charges: []evidence.Charge{{Budget: 5, Cost: 6}},
		}}},
		Load: wire.Load{Wanted: 7, Admitted: 8, Kept: 9},
		Keys: []evidence.KeyCount{{Key: 11, Count: 16}},
	}}, data
}

func TestTickOfVersion1(t *testing.T) {
	message, data := tickGolden(t)
	require.Equal(t, data, wire.Encode(message))
	for n := range data {
		_, err := wire.Decode(data[:n])
		require.Error(t, err, "cut to %d bytes", n)
	}
	decoded, err := wire.Decode(append(data, 1, 2, 3))
	require.NoError(t, err, "a further field is ignored")
	require.Equal(t, message, decoded)
}

func TestDescriptionFollowsATickOfVersion1(t *testing.T) {
	message, plain := tickGolden(t)
	message.Tick.Described, message.Tick.Questions, message.Tick.Nominating = true, []uint64{9}, evidence.ConditionSet{1}
	data := slices.Concat(plain, []byte{1, 9, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0})
	require.Equal(t, data, wire.Encode(message))
	decoded, err := wire.Decode(append(data, 1, 2, 3))
	require.NoError(t, err)
	require.Equal(t, message, decoded)
}

func TestFlagsOfVersion1(t *testing.T) {
	const leavingAt, linkedAt = 32, 61
	for _, lowest := range []byte{0, 1} {
		message, want := tickGolden(t)
		tick := message.Tick
		tick.Leaving, tick.Features = lowest == 1, wire.ReadsVersion2|wire.Presumes|wire.TakesBriefs
		tick.Summaries[0].Linked, tick.Summaries[0].Lost = lowest == 1, true
		want[leavingAt], want[linkedAt] = 0b1110|lowest, 0b10|lowest
		require.Equal(t, want, wire.Encode(message))
		decoded, err := wire.Decode(want)
		require.NoError(t, err)
		require.Equal(t, message, decoded)
	}
}

func TestVersion1CarriesAllButTheFieldsOfVersion2(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tick := drawTick(t)
		decoded, err := wire.Decode(wire.Encode(wire.Message{Tick: tick}))
		require.NoError(t, err)
		tick.Demand, tick.Owners, tick.Briefed, tick.Calls, tick.Overlaps, tick.Names = nil, 0, 0, nil, nil, nil
		require.Equal(t, tick, decoded.Tick)
	})
}

// decide.Exchange fills a tick by these sizes, so that it needs no fragments.
func TestLargestPartsOfATick(t *testing.T) {
	const most, perKey, perRecord, perLeaves = math.MaxUint64, 18, 96, 40
	key, leaves := evidence.TraceKey{Tenant: most}, evidence.ConditionSet{most, most, most, most}
	summary := wire.TraceSummary{Key: key, Linked: true, Lost: true, Summary: evidence.Summary{
		Conditions: leaves, Start: most, End: most - 1, Spans: most, Bytes: most, Chance: math.MaxUint32, Passed: math.MaxUint32,
	}}
	verdict := wire.TraceVerdict{Key: key, Round: math.MaxUint16, Cause: evidence.NoPolicy, Linked: true, Conditions: leaves, Verdict: evidence.Verdict{
		Kind: evidence.Veto, Threshold: 1 << 63, Policies: []uint16{math.MaxUint16}, Charges: []evidence.Charge{{Budget: math.MaxUint16, Cost: most}},
	}}
	for _, encode := range []func(wire.Message) []byte{wire.Encode, wire.Encode2} {
		const n = 1000
		each := func(tick *wire.Tick) int { return len(encode(wire.Message{Tick: tick})) / n }
		require.LessOrEqual(t, each(&wire.Tick{Keys: slices.Repeat([]evidence.KeyCount{{Key: most, Count: most}}, n)}), perKey)
		require.LessOrEqual(t, each(&wire.Tick{Summaries: slices.Repeat([]wire.TraceSummary{summary}, n)}), perRecord+perLeaves)
		require.LessOrEqual(t, each(&wire.Tick{Verdicts: slices.Repeat([]wire.TraceVerdict{verdict}, n)}), perRecord+perLeaves+3+13)
	}
}
