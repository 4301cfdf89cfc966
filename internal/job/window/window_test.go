package window_test

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/job/ledger"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const jobPlenty = 1 << 30

var errJobBreach = errors.New("the ledger refused a line")

func jobRequireExact(t *rapid.T, r *jobRun) {
	require.NoError(t, r.err)
	want := r.solve()
	require.Equal(t, want, r.kept)
	sums, err := r.report(false)
	require.NoError(t, err)
	require.Equal(t, r.checksums(want), sums)
}

func TestJobAgreesWithTheOracle(t *testing.T) {
	for name, shape := range map[string]jobShape{
		"errors":     {policies: jobDirect[:1]},
		"direct":     {policies: jobDirect},
		"summarised": {policies: jobSummarised},
		"budgets":    {policies: jobBudgeted},
		"recorded":   {policies: jobAny, stamps: true},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) { jobRequireExact(t, shape.draw(t).run(t, jobPlenty)) }))
	}
}

func TestJobInTightMemoryIsExactOrRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := jobShape{policies: jobAny}.draw(t).run(t, jobLineBytes*rapid.IntRange(1, 120).Draw(t, "lines of memory"))
		if !errors.Is(r.err, window.ErrWindowTooLarge) {
			jobRequireExact(t, r)
		}
	})
}

// A stream needs a window and three blocks, and a quarter of all memory is for reading ahead.
func TestJobNeedsNoMoreThanItsStatedMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := jobShape{policies: jobAny, linesOnly: true}.draw(t)
		jobRequireExact(t, c.run(t, len(c.streams)*(int(c.clock.Window)+3*jobMaxBlock)*jobLineBytes*4/3))
	})
}

func TestJobWithBreachesDoesNotDependOnTheSchedule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := jobShape{policies: jobAny, stamps: true, breaches: true}.draw(t)
		a, b := c.run(t, jobPlenty), c.run(t, jobPlenty)
		require.Equal(t, a.kept, b.kept)

		marked, err := a.report(true)
		require.NoError(t, err)
		again, err := b.report(true)
		require.NoError(t, err)
		require.Equal(t, marked, again)

		_, err = a.report(false)
		require.Equal(t, slices.Contains(slices.Collect(maps.Values(marked)), ledger.Incomplete), err != nil, "fail and mark must see the same breaches")
	})
}

func TestJobKeepsFromOneWindowBeforeTheFirstErrorOn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := jobShape{policies: jobDirect[:1], breaches: true}.draw(t)
		want, lines := jobKept{}, c.byPosition()
		for _, l := range lines {
			if slices.ContainsFunc(lines, func(e *jobLine) bool {
				return e.isError && e.trace == l.trace && e.position <= l.position+c.clock.Window
			}) {
				want[l.ref] = nil
			}
		}
		require.Equal(t, want, c.run(t, jobPlenty).kept)
	})
}

// Two streams, whose every line is a trace of its own, but for one trace with a line in each.
func TestJobTraceOneWindowWideAtEveryBatchEdge(t *testing.T) {
	const width, block, length = 8, 4, 20
	rapid.Check(t, func(t *rapid.T) {
		clock := wire.Clock{Window: width, ByTime: rapid.Bool().Draw(t, "by time")}
		policies := jobCompile(t, rapid.Bool().Draw(t, "record"), jobErrors)
		errorLast := rapid.Bool().Draw(t, "error last")
		for first := range 2 * block {
			c := &jobCase{clock: clock, policies: policies, streams: make([][]*jobLine, 2)}
			for stream := range c.streams {
				c.blocks = append(c.blocks, slices.Repeat([]int{block}, length/block))
				for n := int64(1); n <= length; n++ {
					c.streams[stream] = append(c.streams[stream], &jobLine{ref: jobRef{stream, n}, trace: uint64(2*n) + uint64(stream), start: n, position: n})
				}
			}
			a, b := c.streams[0][first], c.streams[1][first+width]
			b.trace, a.isError, b.isError = a.trace, !errorLast, errorLast
			require.ElementsMatch(t, []jobRef{a.ref, b.ref}, slices.Collect(maps.Keys(c.run(t, jobPlenty).kept)))
		}
	})
}

func jobErrorLines(from, n int) []*jobLine {
	lines := make([]*jobLine, n)
	for i := range lines {
		lines[i] = &jobLine{trace: uint64(from + i), start: int64(from + i), isError: true}
	}
	return lines
}

func TestJobStreamsThatOpenEarlyLeaveRoomForTheRest(t *testing.T) {
	const streams, limit = 100, 4000 * jobLineBytes
	c := &jobCase{clock: wire.Clock{Window: 1}, policies: jobCompile(t, false, jobErrors)}
	j := window.New[[]*jobLine](c.clock, c.policies, limit)
	j.Admission.Claim(streams, false)
	held := 0
	for stream := range streams {
		for {
			admitted, err := j.Admission.Admit(jobStreamID(stream), jobLineBytes)
			require.NoError(t, err, "stream %d", stream)
			if !admitted {
				break
			}
			require.NoError(t, j.Add(jobStreamID(stream), c.judge(jobErrorLines(1, 1), true)))
			held += jobLineBytes
		}
	}
	require.Equal(t, limit/4+streams*jobLineBytes, held)
}

func TestJobRefusesAWindowThatCannotFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &jobCase{clock: wire.Clock{Window: 20}, policies: jobCompile(t, false, jobErrors)}
		c.streams, c.blocks = [][]*jobLine{jobErrorLines(1, 40)}, [][]int{slices.Repeat([]int{2}, 20)}
		for i, l := range c.streams[0] {
			l.ref.line, l.position = int64(i+1), int64(i+1)
		}
		require.ErrorIs(t, c.run(t, 21*jobLineBytes).err, window.ErrWindowTooLarge)
		require.NoError(t, c.run(t, 22*jobLineBytes).err)
	})
}

func TestJobRefusesALineBehindTheDisorder(t *testing.T) {
	c := &jobCase{clock: wire.Clock{ByTime: true, Window: 10, Disorder: 5}, policies: jobCompile(t, false, jobErrors)}
	j := window.New[[]*jobLine](c.clock, c.policies, jobPlenty)
	require.NoError(t, j.Add(1, c.judge([]*jobLine{{start: 100}, {start: 95}}, true)))
	err := j.Add(1, c.judge([]*jobLine{{start: 95}, {start: 94}}, true))
	require.Equal(t, &window.DisorderError{Index: 1, Behind: 6 * time.Microsecond}, err)
	require.ErrorContains(t, err, "window::disorder")
}

func TestJobSplitsEvidenceAndMovesTheWatermarkLast(t *testing.T) {
	const n = 2*wire.MaxRecords + 1
	for _, record := range []bool{false, true} {
		c := &jobCase{clock: wire.Clock{Window: 5}, policies: jobCompile(t, record, jobErrors)}
		j := window.New[[]*jobLine](c.clock, c.policies, jobPlenty)
		j.Begin([]wire.Stream{{ID: 1}})
		require.NoError(t, j.Add(1, c.judge(jobErrorLines(1, n), j.Verdicts.Direct())))
		require.Empty(t, j.Evidence(1, false), "too little has piled up")
		j.Finish(1)
		var watermarks []int64
		for _, e := range j.Evidence(1, true) {
			for _, early := range j.Release() {
				require.Zero(t, early.Line, "released before the last of the evidence")
			}
			require.LessOrEqual(t, len(e.Findings), wire.MaxRecords)
			watermarks = append(watermarks, e.Watermark)
			j.Hear(e)
		}
		require.Equal(t, []int64{window.Beginning, window.Beginning, window.End}, watermarks)
		require.Len(t, j.Release()[0].Kept, n, "the id filter has grown, and lost nothing")
		require.Equal(t, n, j.Verdicts.KeptTraces())
		require.Empty(t, j.Evidence(1, true))
	}
}
