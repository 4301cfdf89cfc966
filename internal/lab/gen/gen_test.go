package gen_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/gen"
)

// generate writes a set, and checks what holds for every set.
func generate(t *testing.T, opts gen.Options) (gen.Set, data) {
	t.Helper()
	dir := t.TempDir()
	set, err := gen.Generate(t.Context(), dir, opts)
	require.NoError(t, err)
	d := load(t, set.Files)

	require.Equal(t, d.solve(), set.Answers)
	stored, err := gen.ReadAnswers(dir)
	require.NoError(t, err)
	require.Equal(t, set.Answers, stored)
	require.Len(t, d.traces, int(set.Traces), "trace ids must not repeat")

	for id, trace := range d.traces {
		known := map[string]bool{"0": true}
		roots := map[string]bool{}
		for _, s := range trace {
			known[s.id] = true
			if s.parent == "0" {
				roots[s.text] = true
			}
		}
		require.Len(t, roots, 1, "roots of %s", id)
		require.False(t, slices.ContainsFunc(trace, func(s *span) bool { return !known[s.parent] }), "orphan in %s", id)
		if opts.Hosts == 0 {
			require.LessOrEqual(t, width(trace), gen.Window, "width of %s", id)
		}
	}
	if opts.Hosts == 0 {
		require.Len(t, d.files[1], len(d.files[0]))
	}
	if opts.Lines > 0 {
		require.Equal(t, 2*opts.Lines, set.Lines)
	}
	return set, d
}

func TestPlainIsShapedLikeTheContest(t *testing.T) {
	t.Parallel()
	set, d := generate(t, gen.Options{Lines: 50_000, Seed: 1, Keep: gen.ContestKeep})

	ok := 0
	for _, s := range slices.Concat(d.files...) {
		if len(s.text) < 128 || len(s.text) >= 344 {
			t.Fatalf("line of %d bytes: %s", len(s.text), s.text)
		}
		if slices.Contains(s.tags, "http.status_code=200") {
			ok++
		}
	}
	assert.InDelta(t, 260, float64(set.Bytes)/float64(set.Lines), 8, "bytes a line")
	assert.InDelta(t, 35, float64(set.Lines)/float64(set.Traces), 3, "spans a trace")
	assert.InDelta(t, 0.01, float64(len(set.Answers))/float64(set.Traces), 0.005, "share kept")
	assert.Greater(t, float64(ok)/float64(set.Lines), 0.75, "share with status 200")

	var widths []int
	for _, trace := range d.traces {
		widths = append(widths, width(trace))
	}
	slices.Sort(widths)
	assert.Less(t, widths[len(widths)/10], 200)
	assert.Greater(t, widths[len(widths)*19/20], 10_000)
}

func TestBigTagsAreInOneFile(t *testing.T) {
	t.Parallel()
	_, d := generate(t, gen.Options{Profile: gen.BigTags, Lines: 4000, Seed: 2, Keep: 0.5})
	var big [2]int
	for _, s := range slices.Concat(d.files...) {
		if len(s.raw) > 3000 {
			big[s.file]++
		}
	}
	assert.Equal(t, [2]int{0, 100}, big)
}

func TestKeepNoneOrAll(t *testing.T) {
	t.Parallel()
	for _, profile := range []gen.Profile{gen.Plain, gen.Nasty} {
		for _, lines := range []int64{1, 2, 3, 50, 3000} {
			t.Run(fmt.Sprint(profile, lines), func(t *testing.T) {
				none, _ := generate(t, gen.Options{Profile: profile, Lines: lines, Seed: uint64(lines)})
				assert.Empty(t, none.Answers)
				all, _ := generate(t, gen.Options{Profile: profile, Lines: lines, Seed: uint64(lines), Keep: 1})
				assert.Len(t, all.Answers, int(all.Traces))
			})
		}
	}
}

func TestSizeIsNearlyMet(t *testing.T) {
	t.Parallel()
	var fractions []float64
	set, _ := generate(t, gen.Options{Size: 1e6, Keep: 1, Progress: func(f float64) { fractions = append(fractions, f) }})
	assert.InEpsilon(t, 2e6, set.Bytes, 0.01)
	assert.Equal(t, []float64{0, 1}, fractions)
}

func TestHostsLineUpOnlyByTime(t *testing.T) {
	t.Parallel()
	_, d := generate(t, gen.Options{Profile: gen.Nasty, Lines: 25_000, Seed: 3, Keep: 0.2, Hosts: 50})
	require.Len(t, d.files, 50)
	require.NotEmpty(t, d.files[49])
	assert.Greater(t, len(d.files[0]), 100*len(d.files[49]))

	var disorder, longest int64
	for _, file := range d.files {
		var latest int64
		for _, s := range file {
			latest = max(latest, s.start)
			disorder = max(disorder, latest-s.start)
		}
	}
	byStart := func(a, b *span) int { return cmp.Compare(a.start, b.start) }
	for _, trace := range d.traces {
		longest = max(longest, slices.MaxFunc(trace, byStart).start-slices.MinFunc(trace, byStart).start)
	}
	assert.True(t, disorder > 0.5e6 && disorder < 1e6, "disorder of %d µs", disorder)
	assert.True(t, longest > 25e6 && longest < 30e6, "longest trace of %d µs", longest)
}

func TestTheSeedDecidesEveryByte(t *testing.T) {
	t.Parallel()
	contents := func(opts gen.Options) string {
		dir := t.TempDir()
		set, err := gen.Generate(t.Context(), dir, opts)
		require.NoError(t, err)
		var all strings.Builder
		for _, path := range append(set.Files, filepath.Join(dir, gen.AnswersFile)) {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			all.Write(content)
		}
		return all.String()
	}
	for _, opts := range []gen.Options{{Profile: gen.Plain}, {Profile: gen.BigTags}, {Profile: gen.Nasty}, {Hosts: 5}} {
		opts.Lines, opts.Keep = 1000, 0.3
		first := contents(opts)
		assert.True(t, first == contents(opts), "%+v differs between runs", opts)
		opts.Seed++
		assert.False(t, first == contents(opts), "%+v ignores the seed", opts)
	}
}

func TestANewSetReplacesTheOldAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	notes := filepath.Join(dir, "notes.data")
	require.NoError(t, os.WriteFile(notes, nil, 0o600))
	_, err := gen.Generate(t.Context(), dir, gen.Options{Lines: 10, Hosts: 3})
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = gen.Generate(ctx, dir, gen.Options{Lines: 10})
	require.ErrorIs(t, err, context.Canceled)
	left, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	assert.ElementsMatch(t, append(gen.ContestFiles(dir), notes), left, "an interrupted set has no answers")
}

func TestBadOptionsAreRefused(t *testing.T) {
	t.Parallel()
	for want, opts := range map[string]gen.Options{
		"unknown profile": {Profile: "odd", Lines: 1},
		"positive size":   {},
		"either":          {Lines: 1, Size: 1},
		"keep is 2":       {Lines: 1, Keep: 2},
		"keep is NaN":     {Lines: 1, Keep: math.NaN()},
		"hosts is -1":     {Lines: 1, Hosts: -1},
	} {
		_, err := gen.Generate(t.Context(), t.TempDir(), opts)
		assert.ErrorContains(t, err, want)
	}
}
