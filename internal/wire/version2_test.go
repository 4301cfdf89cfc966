package wire_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

type golden struct {
	message wire.Message
	data    []byte
}

// goldens2 are version 2 of the format, with every field set. Released programs read these bytes: never change them.
func goldens2(t testing.TB) map[string]golden {
	const member, counter, head = 0x0807060504030201, 300, "0802 11 0102030405060708 18 ac02"
	m, _ := tickGolden(t)
	tick := m.Tick
	tick.Features, tick.Demand, tick.Owners, tick.Briefed, tick.Calls = wire.ReadsVersion2|wire.Presumes|wire.TakesBriefs, []int64{-1, 2}, 12, 13, []uint32{14}
	tick.Described, tick.Questions, tick.Nominating = true, []uint64{9}, evidence.ConditionSet{1}
	tick.Summaries[0].Lost, tick.Verdicts[0].Linked, tick.Verdicts[0].Verdict.Threshold = true, true, evidence.UnknownThreshold
	briefs := &wire.Briefs{List: []wire.Brief{{Hash: 1, Spans: 3, Start: 100, End: 105}, {Hash: 2, Spans: 4, Start: 99, End: 99}}}
	return map[string]golden{
		"tick": {m, fromHex(t, head+`22 be01
			09 0100000000000000 11 0200000000000000 1a 01 61 21 0300000000000000 2804 3001 3807
			42 31 0805 12 10 aa0000000000000000000000000000bb 1a 04 01020304 21 0a00000000000000 2805 3006 3807 4008 4809 5001 5801
			4a 2e 0805 12 10 aa0000000000000000000000000000bb 1802 2001 2803 32 02 0304 3801 4001 4a 01 05 52 01 06 5a 04 04030201
			5007 5808 6009 6a 08 0b00000000000000 72 01 10 7a 02 0104
			8201 0d 0a 08 0900000000000000 12 01 01
			8d01 0c000000 9001 0d 9a01 04 0e000000`)},
		"briefs": {
			wire.Message{Member: member, Counter: counter, Briefs: briefs},
			fromHex(t, head+"32 17 0a 08 01000000 02000000 12 03 c801 01 1a 02 0a 00 22 02 03 04"),
		},
		"receipt": {wire.Message{Member: member, Counter: counter, Receipt: new(wire.Receipt)}, fromHex(t, head+"3a 00")},
	}
}

func TestMessagesOfVersion2(t *testing.T) {
	for name, g := range goldens2(t) {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, g.data, wire.Encode2(g.message))
			for n := range g.data {
				_, err := wire.Decode(g.data[:n])
				require.Error(t, err, "cut to %d bytes", n)
			}
			decoded, err := wire.Decode(g.data)
			require.NoError(t, err)
			clear(g.data) // the message must not point into it
			require.Equal(t, g.message, decoded)
		})
	}
}

func nilIfEmpty[T any](list *[]T) {
	if len(*list) == 0 {
		*list = nil
	}
}

// drawTick fills the fields by reflection, so one that is added to Tick but not to its coding fails a round trip.
func drawTick(t *rapid.T) *wire.Tick {
	tick := rapid.Make[wire.Tick]().Draw(t, "tick")
	if !tick.Described {
		tick.Questions, tick.Nominating, tick.Names = nil, evidence.ConditionSet{}, nil
	}
	tick.Demand = tick.Demand[:min(len(tick.Demand), evidence.MaxDemands)]
	nilIfEmpty(&tick.Summaries)
	nilIfEmpty(&tick.Verdicts)
	nilIfEmpty(&tick.Keys)
	nilIfEmpty(&tick.Questions)
	nilIfEmpty(&tick.Demand)
	nilIfEmpty(&tick.Calls)
	nilIfEmpty(&tick.Overlaps)
	nilIfEmpty(&tick.Names)
	for i := range tick.Verdicts {
		nilIfEmpty(&tick.Verdicts[i].Verdict.Policies)
		nilIfEmpty(&tick.Verdicts[i].Verdict.Charges)
	}
	fitChanges(&tick)
	return &tick
}

func TestVersion2RoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		briefs := rapid.Make[wire.Briefs]().Draw(t, "briefs")
		briefs.Uncounted = briefs.Uncounted && len(briefs.List) > 0
		for i := 0; briefs.Uncounted && i < len(briefs.List); i++ {
			briefs.List[i].Spans = 0
		}
		nilIfEmpty(&briefs.List)
		for _, m := range []wire.Message{{Tick: drawTick(t)}, {Tick: new(wire.Tick)}, {Briefs: &briefs}, {Receipt: new(wire.Receipt)}} {
			m.Member, m.Counter = rapid.Uint64().Draw(t, "member"), rapid.Uint64().Draw(t, "counter")
			decoded, err := wire.Decode(wire.Encode2(m))
			require.NoError(t, err)
			require.Equal(t, m, decoded)
		}
	})
}

// withUnknownFields adds one of each wire type to the message, and to every message inside it.
func withUnknownFields(t testing.TB, data []byte) []byte {
	unknown := fromHex(t, "f801 07  f101 0102030405060708  a206 02 ffff  ad06 01020304")
	var add func(protoreflect.Message)
	add = func(m protoreflect.Message) {
		m.SetUnknown(unknown)
		for f, v := range m.Range {
			if f.Message() != nil && f.IsList() {
				add(v.List().Get(0).Message())
			} else if f.Message() != nil {
				add(v.Message())
			}
		}
	}
	m := unmarshal2(t, data)
	add(m)
	grown := marshal(t, m)
	require.GreaterOrEqual(t, len(grown), len(data)+2*len(unknown))
	return grown
}

func TestVersion2OfLaterReleases(t *testing.T) {
	for name, g := range goldens2(t) {
		decoded, err := wire.Decode(withUnknownFields(t, g.data))
		require.NoError(t, err, name)
		require.Equal(t, g.message, decoded, name)
	}
	for name, data := range map[string][]byte{
		"a later kind":                      fromHex(t, "0802 1801 7a 00"),
		"a later version":                   slices.Concat([]byte{0x08, 3}, goldens2(t)["tick"].data[2:]),
		"a later version with other fields": fromHex(t, "0803 22 01 ff"),
	} {
		_, err := wire.Decode(data)
		require.ErrorIs(t, err, wire.ErrUnknown, name)
	}
}

// Protobuf lets a writer give each value of a list its own tag, or pack a list in pieces, with other fields between.
func TestListsNeedNotBePackedWhole(t *testing.T) {
	for _, tick := range []string{"04 7801 7804", "08 7a0101 3001 7a0104", "05 7801 7a0104"} {
		decoded, err := wire.Decode(fromHex(t, "0802 22"+tick))
		require.NoError(t, err)
		require.Equal(t, []int64{-1, 2}, decoded.Tick.Demand)
	}
}
