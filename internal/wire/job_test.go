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

// jobGolden is version 1 of the format. Released programs read these bytes: never change them.
var jobGolden = map[string]struct {
	message   wire.Message
	hex, json string
}{
	"heartbeat": {wire.Message{Notice: &wire.Notice{}}, "01", `{}`},
	"hello": {
		wire.Message{Notice: &wire.Notice{Hello: &wire.Hello{Node: "a", Streams: 2, Hosts: true, Reports: true}}},
		"01", `{"hello":{"node":"a","streams":2,"hosts":true,"reports":true}}`,
	},
	"claim": {
		wire.Message{Notice: &wire.Notice{Claim: &wire.Claim{
			Streams:  []wire.Stream{{ID: math.MaxUint64, Name: "a.data"}},
			Channels: []wire.Channel{{Name: "tailbatch", Policies: 7, Clock: wire.Clock{ByTime: true, Window: 30, Disorder: 5}}},
		}}},
		"01", `{"claim":{"streams":[{"id":18446744073709551615,"name":"a.data"}],` +
			`"channels":[{"name":"tailbatch","policies":7,"clock":{"by_time":true,"window":30,"disorder":5}}]}}`,
	},
	"finished": {
		wire.Message{Notice: &wire.Notice{Finished: &wire.Read{Bytes: 1, Spans: 2, Skipped: 3}}},
		"01", `{"finished":{"bytes":1,"spans":2,"skipped":3}}`,
	},
	"reported": {
		wire.Message{Notice: &wire.Notice{Reported: &wire.Report{Traces: 1, NoRoot: 2, MissingParent: 3, Incomplete: 4}}},
		"01", `{"reported":{"traces":1,"no_root":2,"missing_parent":3,"incomplete":4}}`,
	},
	"failed":  {wire.Message{Notice: &wire.Notice{Failed: "why"}}, "01", `{"failed":"why"}`},
	"goodbye": {wire.Message{Notice: &wire.Notice{Goodbye: true}}, "01", `{"goodbye":true}`},
	"evidence": {
		wire.Message{Evidence: &wire.Evidence{Channel: 1, Policies: 2, Stream: 3, Watermark: math.MinInt64, Findings: []wire.Finding{{
			ID: pcommon.TraceID{0: 0xaa, 15: 0xbb}, Position: 128,
			Summary: evidence.Summary{Conditions: evidence.ConditionSet{1, 2, 3, 4}, Start: 10, End: 15, Spans: 6, Bytes: 7, Chance: 8, Passed: 9},
		}}}},
		"02 0100000000000000 0200000000000000 0300000000000000 80808080808080808001 01" +
			"aa0000000000000000000000000000bb 8001 01020304 0a 05 06 07 08 09", "",
	},
	"later evidence": {
		wire.Message{Evidence: &wire.Evidence{Channel: 1, Policies: 2, Stream: 3, Watermark: 4, Before: 5}},
		"02 0100000000000000 0200000000000000 0300000000000000 04 00 05", "",
	},
	"reread": {
		wire.Message{Released: &wire.Released{Channel: 1, Stream: 3, Line: 4, Through: 5, Kept: 9, Reread: true}},
		"03 0100000000000000 0300000000000000 04 05 09 01", "",
	},
	"wide": {
		wire.Message{Wide: &wire.Wide{Channel: 1, IDs: []pcommon.TraceID{{0: 0xaa, 15: 0xbb}}, Lost: true}},
		"05 0100000000000000 01 aa0000000000000000000000000000bb 01", "",
	},
	"checked": {wire.Message{Notice: &wire.Notice{Checked: &wire.Checked{Reports: "tailbatch", Marks: true}}}, "01", `{"checked":{"reports":"tailbatch","marks":true}}`},
	"released": {
		wire.Message{Released: &wire.Released{Channel: 1, Stream: 3, Line: 300, Through: math.MaxInt64, Kept: 9}},
		"03 0100000000000000 0300000000000000 ac02 ffffffffffffffff7f 09", "",
	},
}

// jobGoldenBytes puts the version, the kind, a member and a counter before a golden body.
func jobGoldenBytes(t testing.TB, name string) (wire.Message, []byte) {
	g := jobGolden[name]
	g.message.Member, g.message.Counter = 0x0807060504030201, 300
	data, err := hex.DecodeString("01" + g.hex[:2] + "0102030405060708" + "ac02" + strings.ReplaceAll(g.hex[2:], " ", ""))
	require.NoError(t, err)
	return g.message, append(data, g.json...)
}

func TestJobMessagesOfVersion1(t *testing.T) {
	for name := range jobGolden {
		t.Run(name, func(t *testing.T) {
			message, data := jobGoldenBytes(t, name)
			require.Equal(t, data, wire.Encode(message))
			optional := map[string]int{"later evidence": 1, "reread": 1}[name]
			for n := range len(data) - optional {
				_, err := wire.Decode(data[:n])
				require.Error(t, err, "cut to %d bytes", n)
				require.NotErrorIs(t, err, wire.ErrUnknown)
			}
			decoded, err := wire.Decode(data)
			require.NoError(t, err)
			clear(data) // the message must not point into it
			require.Equal(t, message, decoded)
		})
	}
	require.Equal(t, uint64(0xaf63dc4c8601ec8c), wire.Hash("a"), "FNV-1a")
}

func TestJobMessagesOfLaterReleases(t *testing.T) {
	message, data := jobGoldenBytes(t, "reread")
	decoded, err := wire.Decode(append(slices.Clone(data), 1, 2, 3))
	require.NoError(t, err)
	require.Equal(t, message, decoded, "a further field is ignored")
	for at := range 2 { // the version, then the kind
		later := slices.Clone(data)
		later[at] = 99
		_, err = wire.Decode(later)
		require.ErrorIs(t, err, wire.ErrUnknown)
	}

	message, data = jobGoldenBytes(t, "goodbye")
	decoded, err = wire.Decode(append(data[:len(data)-1], `,"new":[1]}`...))
	require.NoError(t, err)
	require.Equal(t, message, decoded)
}

func TestJobMessagesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := wire.Message{Member: rapid.Uint64().Draw(t, "member"), Counter: rapid.Uint64().Draw(t, "counter")}
		if rapid.Bool().Draw(t, "released") {
			m.Released = new(rapid.Make[wire.Released]().Draw(t, "count"))
		} else if m.Evidence = new(rapid.Make[wire.Evidence]().Draw(t, "evidence")); len(m.Evidence.Findings) == 0 {
			m.Evidence.Findings = nil
		}
		decoded, err := wire.Decode(wire.Encode(m))
		require.NoError(t, err)
		require.Equal(t, m, decoded)
	})
}

func TestJobEvidenceFitsInANATSMessage(t *testing.T) {
	const most = math.MaxUint64
	largest := wire.Finding{Position: -1, Summary: evidence.Summary{Conditions: evidence.ConditionSet{most, most, most, most}, Start: most, End: most - 1, Spans: most, Bytes: most}}
	e := &wire.Evidence{Findings: slices.Repeat([]wire.Finding{largest}, wire.MaxRecords)}
	data := wire.Encode(wire.Message{Evidence: e})
	require.Less(t, len(data), 1<<20)
	_, err := wire.Decode(data)
	require.NoError(t, err)

	e.Findings = append(e.Findings, largest)
	_, err = wire.Decode(wire.Encode(wire.Message{Evidence: e}))
	require.Error(t, err, "one record too many")
}
