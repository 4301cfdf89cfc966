package wire_test

import (
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// tickGolden is version 1 of the format. Released programs read these bytes: never change them.
func tickGolden(t testing.TB) (wire.Message, []byte) {
	key := wire.Key{Tenant: 5, ID: pcommon.TraceID{0: 0xaa, 15: 0xbb}}
	data, err := hex.DecodeString(strings.Join(strings.Fields(`
		01 04 0102030405060708 ac02
		0100000000000000 0200000000000000 01 61 03 04 01
		01 05 aa0000000000000000000000000000bb 01020304 0a 05 06 07 08 09 01
		01 05 aa0000000000000000000000000000bb 02 01 03 00 8001 02 0304 01 05 06 04030201
		07 08 09
		01 0b00000000000000 10`), ""))
	require.NoError(t, err)
	return wire.Message{Member: 0x0807060504030201, Counter: 300, Tick: &wire.Tick{
		Channel: 1, Policies: 2, Node: "a", Seen: wire.Place{Epoch: 3, Sequence: 4}, Leaving: true,
		Summaries: []wire.TraceSummary{{Key: key, Linked: true, Summary: evidence.Summary{
			Leaves: evidence.Leaves{1, 2, 3, 4}, Start: 10, End: 15, Spans: 6, Bytes: 7, Chance: 8, Passed: 9,
		}}},
		Verdicts: []wire.TraceVerdict{{Key: key, Round: 2, Cause: 3, Leaves: evidence.Leaves{4, 3, 2, 1}, Verdict: evidence.Verdict{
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
	message.Tick.Described, message.Tick.Questions, message.Tick.Anchors = true, []uint64{9}, evidence.Leaves{1}
	data := slices.Concat(plain, []byte{1, 9, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0})
	require.Equal(t, data, wire.Encode(message))
	decoded, err := wire.Decode(append(data, 1, 2, 3))
	require.NoError(t, err)
	require.Equal(t, message, decoded)
}

// The window fills a message with up to 768 KiB of records, and then adds the keys.
func TestAdaptiveKeysFitBesideAFullTick(t *testing.T) {
	keys := slices.Repeat([]evidence.KeyCount{{Count: math.MaxUint64}}, evidence.MaxAdaptiveKeys)
	require.Less(t, len(wire.Encode(wire.Message{Tick: &wire.Tick{Node: strings.Repeat("\xff", 255), Keys: keys}})), 256<<10)
}
