package window_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// samplerRig is a sampler in a job of one stream. The test plays the receiver.
type samplerRig struct {
	*window.Sampler
	t      *testing.T
	log    *jobtest.Exchange
	member jobtest.Member
}

var theStream = wire.Stream{ID: 1, Name: "a.data"}

func startSampler(t *testing.T, clock wire.Clock, next consumer.Traces) samplerRig {
	r := samplerRig{t: t, log: jobtest.NewExchange(1)}
	r.member = r.log.Join(t, "reader")
	config := window.SamplerConfig{Name: "tailbatch", Policies: jobCompile(t, false, jobErrors), Clock: clock, MaxBytes: 1 << 20}
	r.Sampler = window.StartSampler(config, r.member.Job, window.Output{Next: next})
	t.Cleanup(r.Stop)
	r.member.Start()
	require.NoError(t, r.member.Claim(t.Context(), []wire.Stream{theStream}))
	return r
}

// read delivers 200 lines in small blocks, and then the stream's end. Only lines 3 and 150 share a trace, and the later is an error.
func (r samplerRig) read(d line.Delivery) error {
	var text strings.Builder
	for i := 1; i <= 200; i++ {
		trace, tags := i, ""
		if i == 150 {
			trace, tags = 3, "error=1"
		}
		fmt.Fprintf(&text, "%x|%d|%x|0|1|service|name|host|%s\n", trace, i, i, tags)
	}
	d.Stream = theStream
	d.Spans.RawLine = true
	blocks := line.NewBlockReader(strings.NewReader(text.String()), line.NewBlockPool(512), line.ContestRule(), 512)
	for {
		var err error
		d.Block, err = blocks.Next()
		if errors.Is(err, io.EOF) {
			return r.Consume(line.ContextWithDelivery(r.t.Context(), d))
		}
		require.NoError(r.t, err)
		err = r.Consume(line.ContextWithDelivery(r.t.Context(), d))
		d.Block.Release()
		if err != nil {
			return err
		}
	}
}

// keptLines returns the numbers of the lines that came.
func keptLines(sink *consumertest.TracesSink) (numbers []int64) {
	for _, td := range sink.AllTraces() {
		otlp.Walk(td, []string{line.LineKey}, func(s *otlp.Span, _ ptrace.Span) { numbers = append(numbers, s.Attributes[0].Int) })
	}
	return numbers
}

func TestSamplerKeepsWhatItsClockReaches(t *testing.T) {
	for name, c := range map[string]struct {
		clock   wire.Clock
		want    []int64
		rereads bool
	}{
		"a window that holds the trace":       {wire.Clock{Window: 147}, []int64{3, 150}, false},
		"a window one line too short":         {wire.Clock{Window: 146}, []int64{150, 3}, true},
		"a trusted window one line too short": {wire.Clock{Window: 146, Trust: true}, []int64{150}, false},
		"two passes":                          {wire.Clock{Whole: true, Window: window.End}, []int64{3, 150}, true},
	} {
		t.Run(name, func(t *testing.T) {
			sink := new(consumertest.TracesSink)
			r := startSampler(t, c.clock, sink)
			require.NoError(t, r.read(line.Delivery{}))
			rereading, err := r.Rereading(t.Context())
			require.NoError(t, err)
			require.Equal(t, c.rereads, rereading.Needed)
			// Another processor may bring a second reading to every sampler.
			require.NoError(t, r.read(line.Delivery{Reread: true}))
			require.NoError(t, r.member.Outcome(t))
			require.Equal(t, c.want, keptLines(sink))
			held, _ := r.Bytes()
			require.Zero(t, held)
		})
	}
}

func TestSamplerNeitherCountsNorFinishesWhatWasNotExported(t *testing.T) {
	r := startSampler(t, wire.Clock{Window: 200}, consumertest.NewErr(errors.New("refused")))
	require.NoError(t, r.read(line.Delivery{}))
	require.ErrorContains(t, r.member.Outcome(t), "export kept spans: refused")
	r.Stop()
	require.False(t, slices.ContainsFunc(r.log.Messages(), func(m wire.Message) bool {
		return m.Released != nil && m.Released.Kept > 0 || m.Notice != nil && m.Notice.Finished != nil
	}))
}

func TestSamplerThatIsStoppedEarlyDoesNotFinishTheJob(t *testing.T) {
	r := startSampler(t, wire.Clock{Window: 200}, consumertest.NewNop())
	r.Stop()
	require.False(t, slices.ContainsFunc(r.log.Messages(), func(m wire.Message) bool { return m.Notice != nil && m.Notice.Finished != nil }))
}

func TestSamplerChargesForOpenSources(t *testing.T) {
	r := startSampler(t, wire.Clock{Window: 200}, consumertest.NewNop())
	require.Error(t, r.read(line.Delivery{ReaderBytes: 2 << 20}))
	require.ErrorContains(t, r.member.Outcome(t), "a.data: the job needs more than max_memory_mib (1), with 2.0 MiB for open sources")
}
