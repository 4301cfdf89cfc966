package window

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// A stream's messages come directly, where some are lost, and again through the log, where they are joined. The two ways overtake each other.
func TestRelayPassesOnEachFindingOnceWhicheverWayItComes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var direct, logged []*wire.Evidence
		var want []wire.Finding
		findingsAt := map[int64]int{}
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, 3), 1, 20).Draw(t, "messages") {
			e := &wire.Evidence{Stream: 1, Watermark: int64(i + 1), Before: int64(len(want))}
			for range size {
				want = append(want, wire.Finding{Position: int64(len(want))})
			}
			e.Findings, findingsAt[e.Watermark] = want[e.Before:], len(want)
			if rapid.Bool().Draw(t, "arrives") {
				direct = append(direct, e)
			}
			if len(logged) == 0 || rapid.Bool().Draw(t, "new entry") {
				logged = append(logged, &wire.Evidence{Stream: 1, Before: e.Before})
			}
			last := logged[len(logged)-1]
			last.Watermark, last.Findings = e.Watermark, want[last.Before:]
		}
		r := relay{streams: map[uint64]*relayedStream{}}
		var got []wire.Finding
		var watermark int64
		for len(direct)+len(logged) > 0 {
			from := &logged
			if len(logged) == 0 || len(direct) > 0 && rapid.Bool().Draw(t, "direct") {
				from = &direct
			}
			r.hear((*from)[0], func(e *wire.Evidence) {
				got, watermark = append(got, e.Findings...), max(watermark, e.Watermark)
				require.GreaterOrEqual(t, len(got), findingsAt[watermark], "a watermark has overtaken its findings")
			})
			*from = (*from)[1:]
		}
		require.Equal(t, want, got)
		require.EqualValues(t, len(findingsAt), watermark)
		require.Empty(t, r.streams[1].early)
	})
}

func TestRelayHasNoRoomUntilItsFindingsComeBackFromTheLog(t *testing.T) {
	log := jobtest.NewExchange(2)
	r := relay{job: log.Join(t, "reader").Job, begun: true, others: []uint64{7}, streams: map[uint64]*relayedStream{}}
	for n := 0; r.hasRoom(); n++ {
		require.Less(t, n, 100)
		r.tell(&wire.Evidence{Stream: 1, Findings: make([]wire.Finding, 1000)})
	}
	heard := 0
	for _, m := range log.Messages() {
		if m.Evidence != nil {
			require.EqualValues(t, heard, m.Evidence.Before)
			heard += len(m.Evidence.Findings)
			r.hear(m.Evidence, func(*wire.Evidence) { t.Error("its own evidence was passed on") })
		}
	}
	require.GreaterOrEqual(t, heard, maxUnheard)
	require.True(t, r.hasRoom())
}
