//go:build unix

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
	"github.com/tailbatch/tailbatch/internal/lab/scorer"
)

func TestEveryProfileIsSolvedExactly(t *testing.T) {
	t.Parallel()
	for name, set := range map[string]func(*testing.T) data{"plain": plain, "bigtags": bigTags, "nasty": nasty} {
		for _, emit := range []string{"blocks", "spans"} {
			t.Run(name+"/"+emit, func(t *testing.T) {
				computes(t)
				solveBothWays(t, set(t), "receivers::tracefile::emit: "+emit)
			})
		}
	}
}

func TestOfficialChecksum(t *testing.T) {
	computes(t)
	corpus := os.Getenv("TAILBATCH_CORPUS")
	if corpus == "" {
		t.Skip("set TAILBATCH_CORPUS to a folder that has contest-trace.data")
	}
	want := gen.Answers{"447eb726d7d5e8c9": "3868E3714DCDA8A382075C7DF8728B2B"}
	path := filepath.Join(corpus, "contest-trace.data")
	requireReport(t, runFiles(t, []string{path}), want)

	var dealt [2]string
	for i, line := range strings.SplitAfter(readFile(t, path), "\n") {
		dealt[i%2] += line
	}
	solveBothWays(t, written(t, want, dealt[:]...))
}

func TestEveryTraceKept(t *testing.T) {
	computes(t)
	solveBothWays(t, allKept(t))
}

func TestNoTraceKept(t *testing.T) {
	computes(t)
	d := written(t, gen.Answers{}, filler(100), filler(50))
	require.Equal(t, "{}\n", runFiles(t, d.files).Stdout)
	solveBothWays(t, d)
}

func TestUnequalAndEmptyStreams(t *testing.T) {
	computes(t)
	first, second, last := root("a", 1, fine), root("a", 2, failed), root("b", 3, failed)
	long := second + filler(3*gen.Window) + last
	for name, d := range map[string]data{
		"unequal":     written(t, gen.Answers{"a": checksum(first, second), "b": checksum(last)}, first, long),
		"one empty":   written(t, gen.Answers{"a": checksum(second), "b": checksum(last)}, long, ""),
		"header only": written(t, gen.Answers{"b": checksum(last)}, header, last),
		"both empty":  written(t, gen.Answers{}, "", ""),
	} {
		t.Run(name, func(t *testing.T) { solveBothWays(t, d) })
	}
}

func TestAnyStartOrder(t *testing.T) {
	t.Parallel()
	const a, b, c = scorer.Filter1, scorer.Filter2, scorer.Backend
	for _, order := range [][]scorer.Role{{a, b, c}, {a, c, b}, {b, a, c}, {b, c, a}, {c, a, b}, {c, b, a}} {
		t.Run(fmt.Sprint(order), func(t *testing.T) {
			computes(t)
			cfg := contestOn(t, small(t))
			cfg.Order = order
			win(t, cfg)
		})
	}
}

// The fast filter's file does not fit in its memory, so it has to wait for the other.
func TestOneFilterFarSlowerThanTheOther(t *testing.T) {
	computes(t)
	first, second, last := root("a", 1, fine), root("a", 2, failed), root("b", 3, failed)
	cfg := contestOn(t, written(t, gen.Answers{"a": checksum(first, second), "b": checksum(last)},
		first+filler(15*gen.Window)+last, filler(gen.Window)+second))
	slow := newGate("/trace2.data")
	cfg.Wrap = slow.wrap
	cfg.FilterArgs = config(waitForSource, "processors::tailbatch::max_memory_mib: 12", "extensions::coordinator::job::progress_interval: 20ms")
	contest, finish := begin(t, cfg)

	fast := contest.Process(scorer.Filter1)
	eventually(t, func() bool { return strings.Count(fast.Stderr(), " left, 0 traces kept") >= 25 }, "the fast filter to stand still")
	require.NotContains(t, fast.Stderr(), "1 trace", "it read to its last line")
	close(slow.open)
	_, err := finish()
	require.NoError(t, err)
}

// A trace starts on each of the first lines of both files, so some lie on every kind of batch edge.
func TestWidestTracesWithAHeaderInOneFile(t *testing.T) {
	computes(t)
	const traces = 10_000
	want := gen.Answers{}
	var heads, tails [2]strings.Builder
	for i := range traces {
		for file, tags := range [][2]string{{failed, fine}, {fine, failed}} {
			id := fmt.Sprintf("%x", 2*i+file+1)
			first, last := root(id, 1, tags[0]), root(id, 2, tags[1])
			heads[file].WriteString(first)
			tails[1-file].WriteString(last)
			want[id] = checksum(first, last)
		}
	}
	text := func(file int) string { return heads[file].String() + filler(gen.Window-traces) + tails[file].String() }
	t.Run("first", func(t *testing.T) { solveBothWays(t, written(t, want, header+"\n"+text(0), text(1))) })
	t.Run("second", func(t *testing.T) { solveBothWays(t, written(t, want, text(0), header+"\n"+text(1))) })
}

func TestInstalledBinaryNeedsNoCheckout(t *testing.T) {
	computes(t)
	if testing.Short() {
		t.Skip("compiles this module's packages again")
	}
	// Go's cache knows a package by its folder, so a new folder would have everything compiled at each run.
	installed := filepath.Join(bin, "installed")
	clone := filepath.Join(installed, "_clone") // The underscore hides it from a ./... that runs meanwhile.
	require.NoError(t, os.RemoveAll(clone))
	for _, name := range filesIn(t, moduleRoot, ".go", ".s", ".h", ".yaml", ".html", ".css", ".js", ".svg", ".mod", ".sum") {
		writeFile(t, clone, name, readFile(t, filepath.Join(moduleRoot, name)))
	}
	install := exec.CommandContext(t.Context(), "go", "install", "-ldflags=-w", "./cmd/otelcol-tailbatch")
	install.Dir, install.Env = clone, append(os.Environ(), "GOBIN="+installed)
	output, err := install.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NoError(t, os.RemoveAll(clone))

	d := small(t)
	spec := filesSpec(d.files)
	spec.Path = filepath.Join(installed, "otelcol-tailbatch")
	requireReport(t, wait(t, start(t, spec)), d.want)
}
