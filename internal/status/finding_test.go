package status

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFindingsMergeTheSameInEitherOrder(t *testing.T) {
	parts := []Finding{
		{Trace: Trace{State: TraceDropped, Partial: true}, Counts: Counts{Received: 3, Dropped: 3, Recallable: 2, Recalled: 1}},
		{Trace: Trace{State: TraceVetoed, Policies: []string{"health"}}, Counts: Counts{Received: 1, Held: 1}},
		{Trace: Trace{State: TraceKept, Policies: []string{"errors"}, Decider: "b"}, Ago: 5, Dated: true, Counts: Counts{Received: 2, Exporting: 2}, Cause: "a 503"},
		{Trace: Trace{State: TraceKept, Evidence: []string{"b"}}, Counts: Counts{Received: 1, Lost: 1}, Cause: "a 400"},
	}
	want := Finding{
		Trace:  Trace{State: TraceKept, Policies: []string{"errors"}, Evidence: []string{"b"}, Decider: "b", Partial: true},
		Counts: Counts{Received: 7, Held: 1, Exporting: 2, Lost: 1, Dropped: 3, Recallable: 2, Recalled: 1},
		Ago:    5, Dated: true, Cause: "a 400",
	}
	for range 2 {
		var merged Finding
		for _, part := range parts {
			merged.Merge(part)
		}
		assert.Equal(t, want, merged)
		slices.Reverse(parts)
	}
}
