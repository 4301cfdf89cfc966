package window_test

import (
	"bytes"
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"pgregory.net/rapid"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// This file draws jobs, and solves them with all the data in hand.

// jobLineBytes is the memory that every line takes.
const jobLineBytes = 100

type jobLine struct {
	ref      jobRef
	trace    uint64
	start    int64
	position int64
	isError  bool
}

// jobRef is a stream's index, and a line's number in it.
type jobRef struct {
	stream int
	line   int64
}

func (l *jobLine) id() (id pcommon.TraceID) {
	binary.BigEndian.PutUint64(id[8:], l.trace)
	return id
}

// text is the same for some lines, and spells an id in two ways.
func (l *jobLine) text() string {
	return fmt.Sprintf("%0*x|%d|%x|0|1|s|n|h|error=%t", 16+l.ref.stream%2, l.trace, l.start, 1+l.ref.line%2, l.isError)
}

type jobCase struct {
	clock    wire.Clock
	policies *policy.Set
	streams  [][]*jobLine
	// blocks has the number of lines in each block of each stream.
	blocks [][]int
}

var (
	jobErrors = policy.Config{Name: "errors", Type: "status_code", StatusCode: policy.StatusCodeConfig{StatusCodes: []string{"ERROR"}}}
	jobShare  = policy.Config{Name: "share", Type: "probabilistic", Probabilistic: policy.ProbabilisticConfig{SamplingPercentage: 30}}
	jobLong   = policy.Config{Name: "long", Type: "span_count", SpanCount: policy.SpanCountConfig{MinSpans: 3}}
	jobBudget = policy.Config{Name: "budget", Type: "rate_limiting", RateLimiting: policy.RateLimitingConfig{SpansPerSecond: 3}}

	jobDirect     = [][]policy.Config{{jobErrors}, {jobErrors, jobShare}, {{Name: "all", Type: "always_sample"}}}
	jobSummarised = [][]policy.Config{
		{jobLong, jobShare},
		{{Name: "both", Type: "and", And: &policy.AndConfig{SubPolicies: []policy.Config{jobErrors, jobLong}}}},
		{{Name: "clean", Type: "not", Not: policy.NotConfig{SubPolicy: &jobErrors}}},
		{jobErrors, {Name: "veto", Type: "drop", Drop: &policy.DropConfig{SubPolicies: []policy.Config{jobLong}}}},
	}
	jobBudgeted = [][]policy.Config{{jobBudget}, {jobErrors, jobBudget}}
	jobAny      = slices.Concat(jobDirect, jobSummarised, jobBudgeted)
)

func jobCompile(t require.TestingT, record bool, configs ...policy.Config) *policy.Set {
	set, err := policy.Compile(configs, policy.Options{TextAttributes: true, AllSummaries: true, RecordPolicies: record})
	require.NoError(t, err)
	return set
}

// jobShape says what kind of job to draw.
type jobShape struct {
	policies [][]policy.Config
	// stamps lets the policies be recorded on spans.
	stamps bool
	// breaches lets traces be wider than the window.
	breaches  bool
	linesOnly bool
}

const jobMaxBlock = 8

func (s jobShape) draw(t *rapid.T) *jobCase {
	c := &jobCase{clock: wire.Clock{Window: rapid.Int64Range(1, 12).Draw(t, "window"), Trust: true}}
	if !s.linesOnly && rapid.Bool().Draw(t, "by time") {
		c.clock.ByTime, c.clock.Disorder = true, rapid.Int64Range(0, 6).Draw(t, "disorder")
	}
	c.policies = jobCompile(t, s.stamps && rapid.Bool().Draw(t, "record"), rapid.SampledFrom(s.policies).Draw(t, "policies")...)
	for range rapid.IntRange(1, 6).Draw(t, "streams") {
		c.drawStream(t)
	}
	c.drawTraces(t, s.breaches)
	return c
}

func (c *jobCase) drawStream(t *rapid.T) {
	blocks := rapid.SliceOfN(rapid.IntRange(1, jobMaxBlock), 0, 12).Draw(t, "blocks")
	var lines []*jobLine
	greatest := int64(100)
	for _, size := range blocks {
		for range size {
			greatest += rapid.SampledFrom([]int64{0, 1, 1, 1, 2, 15}).Draw(t, "step")
			l := &jobLine{ref: jobRef{len(c.streams), int64(len(lines) + 1)}, start: greatest - rapid.Int64Range(0, c.clock.Disorder).Draw(t, "behind")}
			l.position = l.ref.line
			if c.clock.ByTime {
				l.position = l.start
			}
			lines = append(lines, l)
		}
	}
	c.streams, c.blocks = append(c.streams, lines), append(c.blocks, blocks)
}

// drawTraces favours the oldest trace that a line may join, so that many are exactly one window wide.
func (c *jobCase) drawTraces(t *rapid.T, breaches bool) {
	reach := c.clock.Window
	if breaches {
		reach *= 3
	}
	var open []*jobLine // the first line of each trace
	for n, l := range c.byPosition() {
		open = slices.DeleteFunc(open, func(first *jobLine) bool { return first.position+reach < l.position })
		l.isError = rapid.IntRange(0, 5).Draw(t, "error") == 3
		switch k := rapid.IntRange(0, 2*len(open)).Draw(t, "trace"); {
		case len(open) > 0 && open[0].position+reach == l.position && k%2 == 0:
			l.trace = open[0].trace
		case k < len(open):
			l.trace = open[k].trace
		default:
			l.trace = uint64(n+1) * 0x9e3779b97f4a7c15 // ids in no order
			open = append(open, l)
		}
	}
}

func (c *jobCase) byPosition() []*jobLine {
	lines := slices.Concat(c.streams...)
	slices.SortStableFunc(lines, func(a, b *jobLine) int { return cmp.Compare(a.position, b.position) })
	return lines
}

func (c *jobCase) summary(l *jobLine) evidence.Summary {
	ifError, leaves, _ := c.policies.Summarizer.StatusConditions()
	if l.isError {
		leaves = ifError
	}
	return evidence.Summary{Conditions: leaves, Spans: 1, Start: uint64(l.start) * uint64(100*time.Millisecond)}
}

// jobKept has the policies recorded on each kept line.
type jobKept map[jobRef][]uint16

// solve decides whole traces, in the order of their first positions and then of their ids.
func (c *jobCase) solve() jobKept {
	traces := map[uint64][]*jobLine{}
	for _, l := range c.byPosition() {
		traces[l.trace] = append(traces[l.trace], l)
	}
	kept, budgets := jobKept{}, c.policies.NewBudgets()
	for _, lines := range slices.SortedFunc(maps.Values(traces), func(a, b []*jobLine) int {
		return cmp.Or(cmp.Compare(a[0].position, b[0].position), cmp.Compare(a[0].trace, b[0].trace))
	}) {
		var whole evidence.Summary
		for _, l := range lines {
			whole.Merge(c.summary(l))
		}
		if verdict := c.policies.Rules.Decide(lines[0].id(), whole, budgets, time.Duration(whole.Start)); verdict.Kind == evidence.Keep {
			for _, l := range lines {
				kept[l.ref] = verdict.Policies
			}
		}
	}
	return kept
}

// checksums is the report for the kept lines, if no trace is wider than the window.
func (c *jobCase) checksums(kept jobKept) map[string]string {
	lines := slices.Concat(c.streams...)
	slices.SortFunc(lines, func(a, b *jobLine) int {
		return cmp.Or(cmp.Compare(a.start, b.start), strings.Compare(a.text(), b.text()))
	})
	texts := map[uint64][]byte{}
	for _, l := range lines {
		text := []byte(l.text() + "\n")
		if _, ok := kept[l.ref]; ok && !slices.ContainsFunc(bytes.SplitAfter(texts[l.trace], []byte("\n")), func(old []byte) bool { return bytes.Equal(old, text) }) {
			texts[l.trace] = append(texts[l.trace], text...)
		}
	}
	sums := map[string]string{}
	for _, text := range texts {
		sums[string(text[:bytes.IndexByte(text, '|')])] = fmt.Sprintf("%X", md5.Sum(text))
	}
	return sums
}
