package bench

import (
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// sample is one timed run.
type sample struct {
	elapsed time.Duration
	// exits holds the processes whose resources are of interest.
	exits []testbed.Exit
	// note is printed after the time.
	note string
}

// side is one of the two things compared.
type side struct {
	name string
	run  func(context.Context) (sample, error)
}

// compare runs the sides in turn, and prints the second's time as a multiple of the first's.
func compare(ctx context.Context, cfg Config, base, other side) error {
	sides := [2]side{base, other}
	var (
		seconds [2][]float64
		ratios  []float64
		exits   [][]testbed.Exit
	)
	for pair := range cfg.Runs {
		var samples [2]sample
		// The sides take turns to go first, in case that matters.
		for _, i := range []int{pair % 2, 1 - pair%2} {
			runCtx, cancel := context.WithTimeoutCause(ctx, cfg.Timeout, fmt.Errorf("timed out after %s", cfg.Timeout))
			s, err := sides[i].run(runCtx)
			cancel()
			if err != nil {
				return fmt.Errorf("pair %d, %s: %w", pair+1, sides[i].name, err)
			}
			samples[i], seconds[i] = s, append(seconds[i], s.elapsed.Seconds())
		}
		ratios = append(ratios, seconds[1][pair]/seconds[0][pair])
		exits = append(exits, samples[1].exits)
		fmt.Fprintf(cfg.Out, "pair %-2d  %s %.3f s%s   %s %.3f s%s   ratio %.3f\n", pair+1,
			base.name, seconds[0][pair], samples[0].note, other.name, seconds[1][pair], samples[1].note, ratios[pair])
	}
	fmt.Fprintf(cfg.Out, "median   %s %.3f s   %s %.3f s\n", base.name, Median(seconds[0]), other.name, Median(seconds[1]))
	fmt.Fprintf(cfg.Out, "%s / %s = %.3f (median of the pairs, which range from %.3f to %.3f); every answer exact\n",
		other.name, base.name, Median(ratios), slices.Min(ratios), slices.Max(ratios))
	return printResources(cfg.Out, exits)
}

// printResources prints a row for each process, given each run's exits.
func printResources(out io.Writer, runs [][]testbed.Exit) error {
	if len(runs[0]) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nprocess\tpeak RSS (worst)\tCPU (median)\tGC share of CPU (median)")
	for i, first := range runs[0] {
		var (
			peak         int64
			cpu, gcShare []float64
		)
		for _, exits := range runs {
			exit := exits[i]
			peak = max(peak, exit.PeakRSS)
			cpu = append(cpu, exit.CPU.Seconds())
			gcShare = append(gcShare, float64(gcCPU(exit.Stderr))/float64(max(exit.CPU, 1)))
		}
		fmt.Fprintf(table, "%s\t%.0f MB\t%.2f s\t%.1f%%\n", first.Name, float64(peak)/1e6, Median(cpu), 100*Median(gcShare))
	}
	return table.Flush()
}

// Median takes at least one value.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
