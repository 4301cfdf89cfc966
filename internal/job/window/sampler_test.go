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

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/window"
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

func startSampler(t *testing.T, clock wire.Clock, next consumer.Traces, checksumOnly ...string) samplerRig {
	r := samplerRig{t: t, log: jobtest.NewExchange(1)}
	r.member = r.log.Join(t, "reader")
	r.member.Components.SetChecksumOnly(checksumOnly)
	config := window.SamplerConfig{Name: "tailbatch", Policies: jobCompile(t, false, jobErrors), Clock: clock, MaxBytes: 1 << 20}
	r.Sampler = window.StartSampler(config, r.member.Job, next)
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

// keptLines returns the numbers of the lines that came as spans of their own, and of those that came in bundles.
func keptLines(t *testing.T, sink *consumertest.TracesSink) (alone, bundled []int64) {
	for _, td := range sink.AllTraces() {
		for _, span := range td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().All() {
			if number, ok := span.Attributes().Get(line.LineKey); ok {
				alone = append(alone, number.Int())
				continue
			}
			bundle, _ := span.Attributes().Get(line.BundleKey)
			require.NoError(t, line.Unbundle(bundle.Bytes().AsRaw(), func(number int64, _ []byte) error {
				bundled = append(bundled, number)
				return nil
			}))
		}
	}
	return alone, bundled
}

func TestSamplerKeepsWhatItsClockReaches(t *testing.T) {
	for name, c := range map[string]struct {
		clock wire.Clock
		want  []int64
	}{
		"a window that holds the trace": {wire.Clock{Window: 147}, []int64{3, 150}},
		"a window one line too short":   {wire.Clock{Window: 146}, []int64{150}},
		"two passes":                    {wire.Clock{Whole: true, Window: window.End}, []int64{3, 150}},
	} {
		t.Run(name, func(t *testing.T) {
			sink := new(consumertest.TracesSink)
			r := startSampler(t, c.clock, sink)
			require.NoError(t, r.read(line.Delivery{}))
			// Another processor's window::whole brings a second pass to every sampler.
			require.NoError(t, r.read(line.Delivery{SecondPass: true}))
			require.NoError(t, r.member.Outcome(t))
			alone, bundled := keptLines(t, sink)
			require.Equal(t, c.want, alone)
			require.Empty(t, bundled)
			held, _ := r.Bytes()
			require.Zero(t, held)
		})
	}
}

func TestSamplerBundlesLinesThatOnlyAChecksumExporterGets(t *testing.T) {
	sink := new(consumertest.TracesSink)
	r := startSampler(t, wire.Clock{Window: 200}, sink, "tailbatch")
	require.NoError(t, r.read(line.Delivery{}))
	require.NoError(t, r.member.Outcome(t))
	alone, bundled := keptLines(t, sink)
	require.Empty(t, alone)
	require.Equal(t, []int64{3, 150}, bundled)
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
