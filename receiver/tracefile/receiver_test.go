package tracefile

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receivertest"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	shop = "sources: [testdata/shop.data]"
	good = "a1|10|1|0|5|s|n|h|\n"
)

func sourceOf(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "my spans.data")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return fmt.Sprintf("sources: [%q]", path)
}

func newReceiver(t *testing.T, yaml string, next consumer.Traces) receiver.Traces {
	config := jobtest.Config(t, NewFactory(), yaml)
	require.NoError(t, confmap.Validate(config))
	r, err := NewFactory().CreateTraces(t.Context(), receivertest.NewNopSettings(typ), config, next)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Shutdown(context.Background()) }) // some tests expect its error
	return r
}

func consume(t *testing.T, f consumer.ConsumeTracesFunc) consumer.Traces {
	next, err := consumer.NewTraces(f)
	require.NoError(t, err)
	return next
}

// run reads as the only member of a job, which is over when the receiver is.
func run(t *testing.T, yaml string, next consumer.Traces, prepare ...func(*job.Job)) (*job.Progress, error) {
	member := jobtest.NewExchange(0).Join(t, "reader")
	for _, f := range prepare {
		f(member.Job)
	}
	r := newReceiver(t, yaml, next)
	require.NoError(t, r.Start(t.Context(), member))
	member.Start()
	err := member.Outcome(t)
	require.NoError(t, r.Shutdown(t.Context()))
	return &member.Progress, err
}

func spansByID(sink *consumertest.TracesSink) map[string]ptrace.Span {
	spans := map[string]ptrace.Span{}
	for _, td := range sink.AllTraces() {
		for _, rs := range td.ResourceSpans().All() {
			for _, span := range rs.ScopeSpans().At(0).Spans().All() {
				spans[strings.TrimLeft(span.SpanID().String(), "0")] = span
			}
		}
	}
	return spans
}

func TestAttributes(t *testing.T) {
	const raw = "b2|1700000000000010|b2|0|500|Shop|GET /pay|10.0.0.1|span.kind=server&http.status_code=200"
	for setting, want := range map[string]map[string]any{
		"tags":     {"span.kind": "server", "http.status_code": "200"},
		"raw_line": {line.RawLineKey: raw},
		"both":     {"span.kind": "server", "http.status_code": "200", line.RawLineKey: raw},
	} {
		sink := new(consumertest.TracesSink)
		_, err := run(t, shop+", duration_unit: 1ms, attributes: "+setting, sink)
		require.NoError(t, err)
		require.Equal(t, 4, sink.SpanCount())
		span := spansByID(sink)["b2"]
		require.Equal(t, want, span.Attributes().AsRaw())
		require.EqualValues(t, 500e6, span.EndTimestamp()-span.StartTimestamp())
	}
}

func TestErrorRule(t *testing.T) {
	for rule, want := range map[string][]string{
		``:                                    {"c3"},
		`error_key: "", ok_values: ["204"]`:   {"a1", "b2"},
		`error_key: try, error_values: ["3"]`: nil,
	} {
		sink := new(consumertest.TracesSink)
		_, err := run(t, shop+", error_rule: {"+rule+"}", sink)
		require.NoError(t, err)
		var failed []string
		for id, span := range spansByID(sink) {
			if span.Status().Code() == ptrace.StatusCodeError {
				failed = append(failed, id)
			}
		}
		require.ElementsMatch(t, want, failed, rule)
	}
}

func TestBadInputNamesTheFileAndTheLine(t *testing.T) {
	many := strings.Repeat(good, 20_000) // more than a block
	for want, yaml := range map[string]string{
		`my spans.data: line 20002: trace id "zz"`:               sourceOf(t, many+"\nzz|10|1|0|5|s|n|h|\n") + ", emit: blocks",
		"my spans.data: line 2: only 3 of the 9 fields":          sourceOf(t, good+"a1|10|1"),
		"my spans.data: line 2: longer than max_line_bytes (18)": sourceOf(t, good+"0"+good) + ", max_line_bytes: 18, on_error: skip",
		"my spans.data: every line is malformed, from line 1":    sourceOf(t, "a\nb\n") + ", on_error: skip",
		"testdata/none.data: no such file":                       "sources: [testdata/none.data]",
		"needs the contest extension":                            `sources: ["http://127.0.0.1:{port}/a"]`,
	} {
		_, err := run(t, yaml, consumertest.NewNop())
		require.ErrorContains(t, err, want)
	}
}

func TestSkipCountsMalformedLines(t *testing.T) {
	text, sink := good+"a\n\nb\n"+good, new(consumertest.TracesSink)
	progress, err := run(t, sourceOf(t, text)+", on_error: skip", sink)
	require.NoError(t, err)
	require.Equal(t, 2, sink.SpanCount())
	size := int64(len(text))
	require.Equal(t, []int64{2, 2, size, size, 0},
		[]int64{progress.Spans.Load(), progress.Skipped.Load(), progress.Bytes.Load(), progress.TotalBytes.Load(), progress.Unsized.Load()})
}

func TestRefusedSpansAreBuiltAndSentAgain(t *testing.T) {
	const n = 5000 // two requests
	calls, spans := 0, 0
	_, err := run(t, sourceOf(t, strings.Repeat(good, n)), consume(t, func(_ context.Context, td ptrace.Traces) error {
		calls++
		if calls%2 == 1 {
			td.ResourceSpans().RemoveIf(func(ptrace.ResourceSpans) bool { return true })
			return errors.New("busy")
		}
		spans += td.SpanCount()
		return nil
	}))
	require.NoError(t, err)
	require.Equal(t, []int{4, n}, []int{calls, spans})

	_, err = run(t, shop, consumertest.NewErr(consumererror.NewPermanent(errors.New("never"))))
	require.ErrorContains(t, err, "shop.data: the pipeline refused the spans from line 1 on")
}

// deaf stands in for the tailbatch processor.
type deaf struct{}

func (deaf) Begin(job.Plan)                                   {}
func (deaf) Hear(*wire.Message)                               {}
func (deaf) HearDirectly(*wire.Evidence)                      {}
func (deaf) Checked(map[string]job.Reporters)                 {}
func (deaf) Rereading(context.Context) (job.Rereading, error) { return job.Rereading{}, nil }

func TestBothModesDeliverTheBlocksAndThenTheEnd(t *testing.T) {
	for emit, wantSpans := range map[string]int{"blocks": 0, "spans": 4} {
		var j *job.Job
		var lines []int
		spans := 0
		_, err := run(t, shop+", emit: "+emit, consume(t, func(ctx context.Context, td ptrace.Traces) error {
			spans += td.SpanCount()
			if d, ok := line.DeliveryFrom(ctx); ok && d.Block != nil {
				lines = append(lines, len(d.Block.IDs))
			} else if ok {
				lines = append(lines, 0)
				j.Finish()
			}
			return nil
		}), func(started *job.Job) {
			j = started
			j.Components.AddProcessor(wire.Channel{}, deaf{})
		})
		require.NoError(t, err)
		require.Equal(t, []int{4, 0}, lines)
		require.Equal(t, wantSpans, spans)
	}
}

func TestURLTakesTheScorersPort(t *testing.T) {
	server := httptest.NewServer(http.FileServer(http.Dir("testdata")))
	defer server.Close()
	sink := new(consumertest.TracesSink)
	_, err := run(t, `sources: ["http://127.0.0.1:{port}/shop.data"], http: {stall_timeout: 0s}`, sink, func(j *job.Job) {
		j.Port.Expect()
		require.NoError(t, j.Port.Set(server.Listener.Addr().(*net.TCPAddr).Port))
	})
	require.NoError(t, err)
	require.Equal(t, 4, sink.SpanCount())
}

// statusHost has no job, and takes status events.
type statusHost struct {
	component.Host
	events chan *componentstatus.Event
}

func (h statusHost) Report(e *componentstatus.Event) { h.events <- e }

func TestOutsideAJob(t *testing.T) {
	host := statusHost{componenttest.NewNopHost(), make(chan *componentstatus.Event, 1)}
	require.ErrorIs(t, newReceiver(t, shop+", emit: blocks", consumertest.NewNop()).Start(t.Context(), host), job.ErrNoJob)
	require.ErrorContains(t, newReceiver(t, `sources: ["testdata/*.none"]`, consumertest.NewNop()).Start(t.Context(), host), "no file matches")

	r := newReceiver(t, sourceOf(t, "broken\n"), consumertest.NewNop())
	require.NoError(t, r.Start(t.Context(), host))
	require.Equal(t, componentstatus.StatusPermanentError, jobtest.Await(t, host.events, "the status").Status())
	require.ErrorContains(t, r.Shutdown(t.Context()), "line 1")
}

func TestShutdownEndsTheWaitForAFullPipeline(t *testing.T) {
	offered := make(chan int, 1)
	r := newReceiver(t, shop, consume(t, func(_ context.Context, td ptrace.Traces) error {
		select {
		case offered <- td.SpanCount():
		default:
		}
		return errors.New("full")
	}))
	require.NoError(t, r.Start(t.Context(), componenttest.NewNopHost()))
	require.Equal(t, 4, jobtest.Await(t, offered, "spans"))
	require.NoError(t, r.Shutdown(t.Context()))
}

func TestConfigErrors(t *testing.T) {
	require.ErrorContains(t, confmap.Validate(createDefaultConfig()), "sources must list")
	for yaml, want := range map[string]string{
		"emit: lines":                    "emit must be spans or blocks",
		"attributes: none":               "attributes must be",
		"padding: hash":                  "padding must be trim or keep",
		"on_error: warn":                 "on_error must be fail or skip",
		"duration_unit: 0s":              "duration_unit must be positive",
		"max_line_bytes: 0":              "max_line_bytes must be",
		"max_line_bytes: 268435457":      "max_line_bytes must be",
		"max_expansion: -1":              "max_expansion must not be negative",
		`error_rule: {error_key: "a=b"}`: `error_key "a=b"`,
		"http: {ranges: {parallel: 0}}":  "parallel must be",
	} {
		require.ErrorContains(t, confmap.Validate(jobtest.Config(t, NewFactory(), shop+", "+yaml)), want)
	}
}
