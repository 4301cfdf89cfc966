package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.opentelemetry.io/collector/processor/processortest"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const jobErrorPolicy = `policies: [{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}]`

func jobConfig(t *testing.T, yaml string) *Config {
	return jobtest.Config(t, NewFactory(), "coordinator: coordinator, "+yaml).(*Config)
}

// jobFilter is a member with the processor, for which the test plays the receiver.
type jobFilter struct {
	jobtest.Member
	processor processor.Traces
	stream    wire.Stream
}

func startJobFilter(t *testing.T, log *jobtest.Exchange, name, yaml string, next consumer.Traces) *jobFilter {
	f := &jobFilter{Member: log.Join(t, name), stream: wire.Stream{ID: wire.Hash(name), Name: name}}
	factory := NewFactory()
	set := processortest.NewNopSettings(factory.Type())
	set.ID = component.NewID(factory.Type()) // the same in all members
	var err error
	f.processor, err = factory.CreateTraces(t.Context(), set, jobConfig(t, yaml), next)
	require.NoError(t, err)
	require.NoError(t, f.processor.Start(t.Context(), f))
	t.Cleanup(func() { require.NoError(t, f.processor.Shutdown(context.Background())) })
	f.Start()
	require.NoError(t, f.Claim(t.Context(), []wire.Stream{f.stream}))
	return f
}

// read delivers text in small blocks, and then gives the first error, or nil.
func (f *jobFilter) read(text string) <-chan error {
	done := make(chan error, 1)
	go func() {
		blocks := line.NewBlockReader(strings.NewReader(text), line.NewBlockPool(1024), line.ContestRule(), 1<<20)
		for {
			b, err := blocks.Next()
			if err == nil || errors.Is(err, io.EOF) {
				d := line.Delivery{Stream: f.stream, Block: b, Spans: line.SpanOptions{RawLine: true, DurationUnit: time.Microsecond}}
				err = f.processor.ConsumeTraces(line.ContextWithDelivery(context.Background(), d), ptrace.NewTraces())
			}
			if b != nil {
				b.Release()
			}
			if b == nil || err != nil {
				done <- err
				return
			}
		}
	}()
	return done
}

// jobText has lines 1 to n, a microsecond apart. Line i is of trace i/5, and has the tags that tags gives it.
func jobText(n int, tags func(i int) string) string {
	var text strings.Builder
	for i := 1; i <= n; i++ {
		fmt.Fprintf(&text, "%x|%d|%x|0|1|service%d|name|host|%s\n", 1+i/5, i, i, i%3, tags(i))
	}
	return text.String()
}

func jobTagAt(at int, tag string) func(int) string {
	return func(i int) string { return map[int]string{at: tag}[i] }
}

// jobKeptLines checks that each span carries the line that its number names, and returns the numbers.
func jobKeptLines(t *testing.T, sink *consumertest.TracesSink, stream wire.Stream, text string) (numbers []int64) {
	lines := strings.Split(text, "\n")
	for _, td := range sink.AllTraces() {
		for _, span := range td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
			attrs := span.Attributes().AsRaw()
			number := attrs[line.LineKey].(int64)
			require.Equal(t, lines[number-1], attrs[line.RawLineKey])
			require.Equal(t, int64(stream.ID), attrs[line.StreamKey])
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func TestJobKeepsATraceOnEvidenceFromTheOtherMember(t *testing.T) {
	for name, c := range map[string]struct{ policies, tag string }{
		"scan alone":    {jobErrorPolicy, "error=1"},
		"decoded":       {`policies: [{name: a, type: numeric_attribute, numeric_attribute: {key: retries, min_value: 3}}]`, "retries=4"},
		"scan summary":  {`policies: [{name: a, type: and, and: {and_sub_policy: [{type: status_code, status_code: {status_codes: [ERROR]}}, {type: span_count, span_count: {min_spans: 10}}]}}]`, "error=1"},
		"whole summary": {`policies: [{name: a, type: and, and: {and_sub_policy: [{type: string_attribute, string_attribute: {key: k, values: [v]}}, {type: span_count, span_count: {min_spans: 10}}]}}]`, "k=v"},
	} {
		for _, clock := range []string{"lines: 4", "span_time: 4us"} {
			t.Run(name+", "+clock, func(t *testing.T) {
				log, yaml := jobtest.NewExchange(2), c.policies+", window: {"+clock+"}"
				texts := []string{jobText(300, jobTagAt(104, c.tag)), jobText(500, jobTagAt(0, ""))}
				var sinks [2]consumertest.TracesSink
				filters := []*jobFilter{startJobFilter(t, log, "a", yaml, &sinks[0]), startJobFilter(t, log, "b", yaml, &sinks[1])}
				for _, done := range []<-chan error{filters[0].read(texts[0]), filters[1].read(texts[1])} {
					require.NoError(t, jobtest.Await(t, done, "the reader"))
				}
				for i, f := range filters {
					require.NoError(t, f.Outcome(t))
					require.Equal(t, []int64{100, 101, 102, 103, 104}, jobKeptLines(t, &sinks[i], f.stream, texts[i]))
				}
			})
		}
	}
}

func TestJobCountsEveryKeptLineOfManyRequests(t *testing.T) {
	const n = 1500
	log, sink, text := jobtest.NewExchange(1), new(consumertest.TracesSink), jobText(n, func(int) string { return "error=1&k=" + strings.Repeat("x", 900) })
	f := startJobFilter(t, log, "a", jobErrorPolicy+", max_memory_mib: 1, window: {lines: 10}", sink)
	require.NoError(t, jobtest.Await(t, f.read(text), "the reader"))
	require.NoError(t, f.Outcome(t))
	numbers := jobKeptLines(t, sink, f.stream, text)
	require.Len(t, slices.Compact(numbers), n)
	require.Greater(t, len(sink.AllTraces()), 2)

	var last wire.Released
	for _, m := range log.Messages() {
		if m.Released != nil {
			require.Equal(t, m.Released.Line-last.Line, m.Released.Kept)
			last = *m.Released
		}
	}
	require.Equal(t, [2]int64{n, window.End}, [2]int64{last.Line, last.Through})
}

func TestJobAnnouncesAnEmptyStreamOnlyOnceAllAreClaimed(t *testing.T) {
	log := jobtest.NewExchange(2)
	early := startJobFilter(t, log, "early", jobErrorPolicy, consumertest.NewNop())
	require.NoError(t, jobtest.Await(t, early.read(""), "the reader"))
	late := startJobFilter(t, log, "late", jobErrorPolicy, consumertest.NewNop())
	require.NoError(t, jobtest.Await(t, late.read(""), "the reader"))
	require.NoError(t, early.Outcome(t))
	var order []string
	for _, m := range log.Messages() {
		if m.Released != nil {
			order = append(order, "end")
		} else if m.Notice != nil && m.Notice.Claim != nil {
			order = append(order, "claim")
		}
	}
	require.Equal(t, []string{"claim", "claim", "end", "end"}, order)
}

func TestJobFails(t *testing.T) {
	plain := jobTagAt(1, "error=1")
	for want, c := range map[string]struct {
		yaml, text string
		next       consumer.Traces
	}{
		"export kept spans: refused":                      {"", jobText(9, plain), consumertest.NewErr(errors.New("refused"))},
		"a: the window does not fit in max_memory_mib":    {"max_memory_mib: 1, window: {lines: 100000}", jobText(40_000, plain), consumertest.NewNop()},
		"a: line 102: starts 99µs before an earlier line": {"window: {span_time: 1s, disorder: 98us}", jobText(100, plain) + "\n" + jobText(1, plain), consumertest.NewNop()},
	} {
		f := startJobFilter(t, jobtest.NewExchange(1), "a", jobErrorPolicy+", "+c.yaml, c.next)
		_ = jobtest.Await(t, f.read(c.text), "the reader") // it may end before the job fails
		require.ErrorContains(t, f.Outcome(t), want)
	}
}

func TestJobFailureFreesAReaderThatWaitsForAPeer(t *testing.T) {
	log, yaml := jobtest.NewExchange(2), jobErrorPolicy+", max_memory_mib: 1"
	fast, stuck := startJobFilter(t, log, "fast", yaml, consumertest.NewNop()), startJobFilter(t, log, "stuck", yaml, consumertest.NewNop())
	done := fast.read(jobText(15_000, jobTagAt(0, ""))) // more than it may read ahead
	require.Eventually(t, func() bool {
		return slices.ContainsFunc(log.Messages(), func(m wire.Message) bool { return m.Evidence != nil })
	}, jobtest.Patience, time.Millisecond)
	stuck.Fail(errors.New("disk gone"))
	require.ErrorContains(t, jobtest.Await(t, done, "the reader"), `member "stuck" failed: disk gone`)
}

func TestJobWindowSettings(t *testing.T) {
	for yaml, want := range map[string]wire.Clock{
		"":                            {Window: 20_000},
		"span_time: 0s":               {Window: 20_000},
		"span_time: 2s":               {ByTime: true, Window: 2e6, Disorder: 2e6},
		"trust: true":                 {Window: 20_000, Trust: true},
		"lines: 5, whole: true":       {Whole: true, Window: window.End},
		"span_time: 2s, disorder: 0s": {ByTime: true, Window: 2e6},
	} {
		config := jobConfig(t, jobErrorPolicy+", window: {"+yaml+"}")
		require.NoError(t, confmap.Validate(config))
		require.Equal(t, want, config.Window.clock(), yaml)
	}
	for yaml, want := range map[string]string{
		"lines: -1":                    "lines must be",
		"span_time: 1ns":               "span_time must be",
		"lines: 1, span_time: 1s":      "not both",
		"disorder: 1s":                 "disorder goes with span_time",
		"span_time: 1s, disorder: -1s": "must not be negative",
	} {
		require.ErrorContains(t, confmap.Validate(jobConfig(t, jobErrorPolicy+", window: {"+yaml+"}")), want)
	}
}
