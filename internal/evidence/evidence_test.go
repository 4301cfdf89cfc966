package evidence_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

func conditionsOf(members []evidence.Condition) (c evidence.ConditionSet) {
	for _, member := range members {
		c.Add(member)
	}
	return c
}

func TestConditionsAreASet(t *testing.T) {
	members := rapid.SliceOfDistinct(rapid.SampledFrom([]evidence.Condition{0, 1, 63, 64, 127, 128, 191, 192, 255}), rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		inA, inB := members.Draw(t, "a"), members.Draw(t, "b")
		a, b := conditionsOf(inA), conditionsOf(inB)
		onlyInB := slices.DeleteFunc(slices.Clone(inB), func(c evidence.Condition) bool { return slices.Contains(inA, c) })
		for i := range evidence.MaxConditions {
			require.Equal(t, slices.Contains(inA, evidence.Condition(i)), a.Has(evidence.Condition(i)))
		}
		require.Len(t, inA, a.Count())
		require.Equal(t, len(inA) == 0, a.Empty())
		require.Equal(t, conditionsOf(slices.Concat(inA, inB)), a.Or(b))
		require.Equal(t, conditionsOf(onlyInB), b.Without(a))
		require.Equal(t, len(onlyInB) == 0, a.HasAll(&b))
		require.Equal(t, len(onlyInB) < len(inB), a.HasAny(&b))
	})
}

func merged(sums ...evidence.Summary) (all evidence.Summary) {
	for _, sum := range sums {
		all.Merge(sum)
	}
	return all
}

func TestMerge(t *testing.T) {
	require.Equal(t,
		evidence.Summary{Conditions: evidence.ConditionSet{3}, Start: 5, End: 30, Spans: 3, Bytes: 30, Chance: 7, Passed: 2},
		merged(
			evidence.Summary{Conditions: evidence.ConditionSet{1}, Start: 10, End: 30, Spans: 1, Bytes: 10, Chance: 7, Passed: 1},
			evidence.Summary{Conditions: evidence.ConditionSet{2}, Start: 5, End: 20, Spans: 1, Bytes: 20, Chance: 4, Passed: 1},
			evidence.Summary{Spans: 1}, // a span without times
		))
	full := evidence.Summary{Spans: math.MaxUint64, Bytes: math.MaxUint64, Passed: math.MaxUint32}
	require.Equal(t, full, merged(full, evidence.Summary{Spans: 2, Bytes: 2, Passed: 2}), "counts must not wrap")
}

func TestMergeIgnoresOrderAndGroupingAndNeverShortensATrace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		summary := rapid.Make[evidence.Summary]()
		a, b, c := summary.Draw(t, "a"), summary.Draw(t, "b"), summary.Draw(t, "c")
		all := merged(a, b, c)
		require.Equal(t, all, merged(c, merged(b, a)))
		require.GreaterOrEqual(t, all.Milliseconds(), a.Milliseconds())
	})
}

func TestMilliseconds(t *testing.T) {
	const ms = uint64(time.Millisecond)
	for sum, want := range map[evidence.Summary]uint64{
		{Start: ms, End: 3*ms - 1}: 1,
		{Start: ms, End: 3 * ms}:   2,
		{End: 3 * ms}:              0,
		{Start: 3 * ms, End: ms}:   0,
	} {
		require.Equal(t, want, sum.Milliseconds(), "%+v", sum)
	}
}

func TestABoundOfZeroIsNone(t *testing.T) {
	slow, large := evidence.Bounds{Milliseconds: 100}, evidence.Bounds{Milliseconds: 200, Spans: 5}
	require.Equal(t, evidence.Bounds{Milliseconds: 100, Spans: 5}, slow.Least(large))
	require.True(t, slow.ReachedBy(100, 1))
	require.False(t, slow.ReachedBy(99, 1000))
	require.True(t, large.ReachedBy(0, 5))
	require.False(t, evidence.Bounds{}.ReachedBy(1000, 1000))
}

func TestMatchesOfSeveralNodesMeetARule(t *testing.T) {
	var all evidence.Matches
	require.True(t, all.Merge(evidence.Matches{{Rule: 7, Missing: 0b101}}))
	require.False(t, all.Nominates(), "the first leg is missing")
	require.False(t, all.Merge(evidence.Matches{{Rule: 7, Missing: 0b111}}))
	require.True(t, all.Merge(evidence.Matches{{Rule: 7, Missing: 0b110}}))
	require.True(t, all.Nominates())
	require.Zero(t, all.Met())
	require.True(t, all.Merge(evidence.Matches{{Rule: 7, Missing: 0b011}}))
	require.Equal(t, uint64(7), all.Met())
}

func TestMatchesAreBounded(t *testing.T) {
	var all evidence.Matches
	for rule := range uint64(evidence.MaxRules + 1) {
		require.Equal(t, rule < evidence.MaxRules, all.Merge(evidence.Matches{{Rule: 2 + rule, Missing: 1}}))
	}
	require.Len(t, all, evidence.MaxRules)
	require.True(t, all.Merge(evidence.Matches{{Rule: 2}}), "a rule that is known can still be met")
}

func TestGivesOdds(t *testing.T) {
	require.True(t, evidence.GivesOdds(1<<55))
	require.False(t, evidence.GivesOdds(0))
	require.False(t, evidence.GivesOdds(evidence.UnknownThreshold))
}

// Briefs and calls name traces by it, so every release must agree.
func TestHashOfAKey(t *testing.T) {
	id := pcommon.TraceID{0: 0xaa, 15: 0xbb}
	require.Equal(t, []uint32{0x211a9779, 0x50b64cbf}, []uint32{evidence.TraceKey{ID: id}.Hash(), evidence.TraceKey{Tenant: 5, ID: id}.Hash()})
}
