package wire_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/wire"
)

// checkDecode requires that whatever decodes is of one kind, and comes back the same through its version's encoder.
func checkDecode(t *testing.T, data []byte) {
	m, err := wire.Decode(data)
	if err != nil {
		require.Zero(t, m)
		return
	}
	kinds := []bool{m.Notice != nil, m.Evidence != nil, m.Released != nil, m.Wide != nil, m.Tick != nil, m.Briefs != nil, m.Receipt != nil, m.Repeated != nil, m.Halves != nil, m.HalvesReceipt != nil}
	require.Len(t, slices.DeleteFunc(kinds, func(set bool) bool { return !set }), 1)
	encode := wire.Encode2
	if data[0] == wire.Version {
		encode = wire.Encode
	}
	again, err := wire.Decode(encode(m))
	require.NoError(t, err)
	require.Equal(t, m, again)
}

func FuzzDecode(f *testing.F) {
	for name := range jobGolden {
		_, data := jobGoldenBytes(f, name)
		f.Add(data)
	}
	_, tick := tickGolden(f)
	f.Add(tick)
	f.Add(wire.Encode(changesSample()))
	f.Fuzz(checkDecode)
}

func FuzzDecodeVersion2(f *testing.F) {
	tick := goldens2(f)["tick"].data
	f.Add(tick[2:])
	f.Add(wire.Encode2(changesSample())[2:])
	f.Add(withUnknownFields(f, tick)[2:])
	for _, data := range costly(3) {
		f.Add(data[2:])
	}
	f.Fuzz(func(t *testing.T, fields []byte) { checkDecode(t, version2(fields)) })
}

// It varies the body alone, whose length is then always right.
func FuzzDecodeDirect(f *testing.F) {
	const briefs, receipt, bodyAt = 6, 7, 16
	f.Add(goldens2(f)["briefs"].data[bodyAt:])
	f.Add(withUnknownFields(f, goldens2(f)["receipt"].data)[bodyAt:])
	f.Fuzz(func(t *testing.T, body []byte) {
		checkDecode(t, version2(nested(body, briefs)))
		checkDecode(t, version2(nested(body, receipt)))
	})
}

// The input is a log: entries, each after its length. They must not harm a message that is being joined meanwhile.
func FuzzJoiner(f *testing.F) {
	a, b, c := fragment(f, 1, 0, 4, []byte("ab")), fragment(f, 1, 2, 4, []byte("cd")), fragment(f, 2, 0, 1, []byte("e"))
	for _, entries := range [][][]byte{{a, b}, {a, c, a, b, b}, {b, goldens2(f)["receipt"].data, a}} {
		var log []byte
		for _, entry := range entries {
			log = protowire.AppendBytes(log, entry)
		}
		f.Add(log)
	}
	tick := goldens2(f)["tick"].data
	f.Fuzz(func(t *testing.T, log []byte) {
		const fewerThanItHolds = 1000
		j, bystander := new(wire.Joiner), wire.Split(tick, 100)
		require.Empty(t, join(j, bystander[0]))
		for range fewerThanItHolds {
			entry, n := protowire.ConsumeBytes(log)
			if n < 0 {
				break
			}
			log = log[n:]
			if message, whole := j.Join(entry); whole && !bytes.Equal(message, entry) {
				last := field(unmarshal2(t, entry), "fragment").Message()
				require.Len(t, message, int(field(last, "length").Uint()))
				require.Equal(t, field(last, "data").Bytes(), message[field(last, "offset").Uint():])
			}
		}
		require.Equal(t, [][]byte{tick}, join(j, bystander[1:]...))
	})
}

func FuzzDecodeSearch(f *testing.F) {
	f.Add(wire.Search{Member: 1, ID: 2, Step: wire.SearchPage, Number: 3, Body: []byte("page")}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, ok := wire.DecodeSearch(data); ok {
			again, ok := wire.DecodeSearch(s.Encode())
			require.True(t, ok)
			require.Equal(t, s.Encode(), again.Encode())
		}
	})
}
