package wire_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/wire"
)

func BenchmarkVersion2(b *testing.B) {
	goldens := goldens2(b)
	tick, briefs := goldens["tick"].message.Tick, goldens["briefs"].message.Briefs
	tick.Summaries, tick.Verdicts = slices.Repeat(tick.Summaries, 500), slices.Repeat(tick.Verdicts, 500)
	briefs.List = slices.Repeat(briefs.List, 500)
	for name, m := range map[string]wire.Message{
		"heartbeat": {Member: 1, Counter: 1, Tick: &wire.Tick{Channel: 1, Policies: 2, Node: "a", Features: wire.AllFeatures}},
		"tick":      {Tick: tick},
		"briefs":    {Briefs: briefs},
	} {
		data := wire.Encode2(m)
		b.Run("encode "+name, func(b *testing.B) {
			for b.Loop() {
				wire.Encode2(m)
			}
		})
		b.Run("decode "+name, func(b *testing.B) {
			var joiner wire.Joiner
			var err error
			for b.Loop() {
				whole, _ := joiner.Join(data)
				_, err = wire.Decode(whole)
			}
			require.NoError(b, err)
		})
	}
}
