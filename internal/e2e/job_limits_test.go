//go:build unix

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// memoryCap is what a member may take at its peak.
const memoryCap = int64(200 << 20)

func TestLongestLine(t *testing.T) {
	t.Parallel()
	ofLength := func(start, length int) string {
		tags := failed + "&pad="
		return root("a", start, tags+strings.Repeat("x", length+1-len(root("a", start, tags))))
	}
	// Together these are more than one request holds.
	var lines []string
	for start := range 5 {
		lines = append(lines, ofLength(start, 1<<20))
	}
	solveBothWays(t, written(t, gen.Answers{"a": checksum(lines...)}, strings.Join(lines, ""), ""))

	over := ofLength(1, 1<<20+1)
	d := written(t, gen.Answers{"a": checksum(over)}, filler(2)+over)
	requireFailure(t, runFiles(t, d.files), d.files[0]+": line 3: longer than max_line_bytes (1048576)")
	requireReport(t, runFiles(t, d.files, "receivers::tracefile::max_line_bytes: 2000000"), d.want)
}

func TestEndlessLineIsRefusedEarly(t *testing.T) {
	t.Parallel()
	read, write := pipe(t)
	spec := filesSpec([]string{"-"}, skipMalformed)
	spec.Stdin = read
	process := start(t, spec)
	read.Close()

	chunk, taken := strings.Repeat("x", 64<<10), 0
	for {
		n, err := write.WriteString(chunk)
		if taken += n; err != nil {
			break
		}
		require.Less(t, taken, 16<<20, "it reads on")
	}
	exit := wait(t, process)
	requireFailure(t, exit, "line 1: longer than max_line_bytes")
	require.Less(t, exit.PeakRSS, memoryCap)
}

// Each bomb unpacks to 10 GiB of lines that are fine by themselves.
func TestCompressionBombIsRefused(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{"blank lines": "\n", "spans": root("a", 1, fine)} {
		mib := strings.Repeat(text, 1<<20/len(text))
		for extension, member := range map[string]string{".gz": gzipped(t, mib), ".zst": zstded(t, mib)} {
			t.Run(name+extension, func(t *testing.T) {
				path := writeFile(t, t.TempDir(), "bomb"+extension, strings.Repeat(member, 10<<10))
				exit := runFiles(t, []string{path})
				requireFailure(t, exit, path, "compression bomb", "max_expansion")
				require.Less(t, exit.PeakRSS, memoryCap)
			})
		}
	}
}

func TestWindowThatCannotFitIsAnError(t *testing.T) {
	t.Parallel()
	const tooLittle, cause = "processors::tailbatch::max_memory_mib: 2", "the window does not fit in max_memory_mib"
	d := plain(t)
	requireFailure(t, runFiles(t, d.files, tooLittle), cause)
	cfg := contestOn(t, d)
	cfg.FilterArgs = config(tooLittle)
	lose(t, cfg, cause)
}

func TestWindowThatBarelyFitsIsEnough(t *testing.T) {
	t.Parallel()
	d := plain(t)
	requireReport(t, runFiles(t, d.files, "processors::tailbatch::max_memory_mib: 14"), d.want)
}
