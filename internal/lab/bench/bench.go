// Package bench times the collector, in jobs and live, beside a baseline. The sides of a comparison take turns, so that
// a machine whose speed drifts slows both sides of each ratio. Every run's answer is checked.
package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/status/progress"
)

// Programs are the paths of what a benchmark starts.
type Programs struct {
	// Collector is the one under test, Baseline is upstream's, and NATS is the server.
	Collector, Baseline, NATS string
}

// inTurns measures each side once a turn, and starts each turn with another side. The results are indexed by side, and then by turn.
func inTurns[T any](ctx context.Context, turns int, sides []string, measure func(side, turn int) T) [][]T {
	results := make([][]T, len(sides))
	for turn := range turns {
		for i := range sides {
			side := (i + turn) % len(sides)
			progress.Steps(ctx, turn*len(sides)+i, turns*len(sides), "runs")
			within(sides[side], func() { results[side] = append(results[side], measure(side, turn)) })
		}
	}
	return results
}

// within runs a part of a script, and puts its name before any error.
func within(name string, part func()) {
	err := testbed.Try(part)
	testbed.Require(err == nil, "%s: %w", name, err)
}

// onRig runs a part of a script on a rig of its own.
func onRig(ctx context.Context, timeout time.Duration, part func(*testbed.Rig)) {
	ctx, cancel := testbed.WithTimeout(ctx, timeout)
	defer cancel()
	testbed.Check(testbed.Run(ctx, part))
}

// series has one figure for each turn.
type series []float64

func seriesOf[T any](results []T, figure func(T) float64) (s series) {
	for _, result := range results {
		s = append(s, figure(result))
	}
	return s
}

// over returns each turn's ratio to the base.
func (s series) over(base series) (ratios series) {
	for turn := range s {
		ratios = append(ratios, s[turn]/base[turn])
	}
	return ratios
}

// minus returns each turn's figure, less a multiple of the base's.
func (s series) minus(times float64, base series) (differences series) {
	for turn := range s {
		differences = append(differences, s[turn]-times*base[turn])
	}
	return differences
}

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// newTable starts a table whose cells have tabs between them. The caller must flush it.
func newTable(out io.Writer, heading string) *tabwriter.Writer {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, heading)
	return table
}
