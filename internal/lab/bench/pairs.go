package bench

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// sample is one timed run of a job.
type sample struct {
	elapsed time.Duration
	// exits holds the processes whose resources are of interest.
	exits []testbed.Exit
	// note is printed after the time.
	note string
}

func (s sample) seconds() float64 { return s.elapsed.Seconds() }

// side is one of the two things compared.
type side struct {
	name string
	run  func(*testbed.Rig) sample
}

// compare runs the sides in pairs, and prints the second's time as a multiple of the first's.
func (j Job) compare(ctx context.Context, base, other side) {
	samples := inTurns(ctx, j.Runs, []string{base.name, other.name}, func(i, _ int) (s sample) {
		onRig(ctx, j.Timeout, func(r *testbed.Rig) { s = []side{base, other}[i].run(r) })
		return s
	})
	baseTimes, otherTimes := seriesOf(samples[0], sample.seconds), seriesOf(samples[1], sample.seconds)
	ratios := otherTimes.over(baseTimes)
	for i, ratio := range ratios {
		fmt.Fprintf(j.Out, "pair %-2d  %s %.3f s%s   %s %.3f s%s   ratio %.3f\n", i+1,
			base.name, baseTimes[i], samples[0][i].note, other.name, otherTimes[i], samples[1][i].note, ratio)
	}
	fmt.Fprintf(j.Out, "median   %s %.3f s   %s %.3f s\n", base.name, baseTimes.median(), other.name, otherTimes.median())
	fmt.Fprintf(j.Out, "%s / %s = %.3f (median of the pairs, which range from %.3f to %.3f); every answer exact\n",
		other.name, base.name, ratios.median(), slices.Min(ratios), slices.Max(ratios))
	if len(samples[1][0].exits) > 0 {
		printResources(j.Out, samples[1])
	}
}

// printResources prints a row for each process.
func printResources(out io.Writer, samples []sample) {
	table := newTable(out, "\nprocess\tpeak RSS (worst)\tCPU (median)\tGC share of CPU (median)")
	for i, process := range samples[0].exits {
		rss := seriesOf(samples, func(s sample) float64 { return float64(s.exits[i].PeakRSS) })
		cpu := seriesOf(samples, func(s sample) float64 { return max(s.exits[i].CPU, 1).Seconds() })
		gc := seriesOf(samples, func(s sample) float64 { return gcSeconds(s.exits[i].Stderr) })
		fmt.Fprintf(table, "%s\t%.0f MB\t%.2f s\t%.1f%%\n", process.Name, slices.Max(rss)/1e6, cpu.median(), 100*gc.over(cpu).median())
	}
	testbed.Check(table.Flush())
}

// gcTraceEnv makes a Go program log each garbage collection, and keeps the user's other debug settings.
func gcTraceEnv() string {
	return "GODEBUG=" + strings.TrimPrefix(os.Getenv("GODEBUG")+",gctrace=1", ",")
}

// gcPhases finds a collection's CPU times: two pauses, and assist, background and idle marking between them.
var gcPhases = regexp.MustCompile(`ms clock, ([\d.]+)\+([\d.]+)/([\d.]+)/([\d.]+)\+([\d.]+) ms cpu`)

// gcSeconds adds up the CPU time of the collections in a process's log. The runtime charges a pause to every
// CPU, and goes on counting while a worker is descheduled, but leaves sweeping out.
func gcSeconds(log string) (total float64) {
	for _, match := range gcPhases.FindAllStringSubmatch(log, -1) {
		for _, ms := range match[1:] {
			total += testbed.Must(strconv.ParseFloat(ms, 64)) / 1000
		}
	}
	return total
}
