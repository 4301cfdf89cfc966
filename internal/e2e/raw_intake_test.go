//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

// The rig puts otlp_raw in front of every node of a test with this in its name.
func TestBehindOTLPRaw(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"storm": TestErrorStormForgetsNoVerdict, "memory": TestMemoryIsBoundedWhileTheBackendIsDown, "full": TestFullWindowOfOneNodeOnlyRefuses,
		"outage": TestOutageLosesNothing, "rejection": TestRejectionCostsOnlyWhatTheBackendWillNotTake, "tenants": TestTenantWhoseBackendHangsHoldsUpNoOther,
		"reload": TestReloadWithAnotherThresholdLosesNoErrorTrace, "pass": TestPassOfAnotherConfigDoesNotBind, "dry run": TestDryRunWithADraftDropLeavesProductionAlone,
		"stop": TestStopBesideAReloadIsAnOrdinaryStop, "storage": TestReloadThatAddsStorageKeepsTheWindowAndOneMember, "sample": TestLiveSampleKeepsItsSpans,
		"the Go SDK": TestThreeServicesOfTheGoSDKYieldWholeErrorTraces,
	} {
		t.Run(name, test)
	}
}

var transports = map[string]func([]byte) call{
	"HTTP":           func(body []byte) call { return overHTTP(protobufType, "", body) },
	"HTTP with gzip": func(body []byte) call { return overHTTP(protobufType, "gzip", withGzip(body)) },
	"gRPC":           func(body []byte) call { return overGRPC(false, body) },
	"gRPC with gzip": func(body []byte) call { return overGRPC(true, body) },
}

// secondPipeline makes otlp_raw decode every request.
const secondPipeline = "{exporters::nop: {}, service::pipelines::traces/all: {receivers: [otlp_raw], exporters: [nop]}}"

// growth runs a node with 64 MiB, and returns by how many MiB its process grew.
func growth(t *testing.T, use func(*rig, *testbed.Node), config ...string) int64 {
	r := newRig(t).behindRaw()
	n := r.alone(append(config, limit64, "receivers::otlp_raw::protocols::grpc::max_recv_msg_size_mib: 16")...)
	idle, err := n.Usage()
	require.NoError(t, err)
	use(r, n)
	grown := (n.Kill().PeakRSS - idle.RSS) >> 20
	t.Logf("the process grew by %d MiB", grown)
	return grown
}

// atOnce makes a call from 64 senders, and counts the outcomes.
func atOnce(r *rig, n *testbed.Node, c call, times int) map[string]int {
	body, err := io.ReadAll(c.body)
	require.NoError(r.t, err)
	var sending sync.WaitGroup
	var mu sync.Mutex
	outcomes := map[string]int{}
	for range 64 {
		sending.Go(func() {
			for range times {
				answer, err := call{c.method, c.path, c.header, bytes.NewReader(body)}.do(n)
				assert.NoError(r.t, err)
				mu.Lock()
				outcomes[answer.outcome]++
				mu.Unlock()
			}
		})
	}
	sending.Wait()
	return outcomes
}

func TestManyLargeSendersAtOnceAreBounded(t *testing.T) {
	t.Parallel()
	td := traces(0, 7000, "e!", 450)
	require.InDelta(t, 3.4, float64(len(encode(td)))/(1<<20), 0.15)
	bounded := func(over func([]byte) call, config ...string) func(*testing.T) {
		return func(t *testing.T) {
			computes(t)
			assert.LessOrEqual(t, growth(t, func(r *rig, n *testbed.Node) {
				outcomes := atOnce(r, n, over(encode(td)), 2)
				taken := outcomes["200"] + outcomes["grpc 0"]
				assert.Positive(t, taken)
				assert.Equal(t, 128, taken+outcomes["503"]+outcomes["grpc 14"], "%v", outcomes)
				r.requireExported(map[string]int{"e!": 7000 * taken})
			}, config...), int64(300))
		}
	}
	for name, over := range transports {
		t.Run(name, bounded(over))
	}
	t.Run("HTTP, to two pipelines", bounded(transports["HTTP"], secondPipeline))
	t.Run("gRPC, through another processor", bounded(transports["gRPC with gzip"],
		"processors::resource::attributes: [{key: a, value: b, action: upsert}]", "service::pipelines::traces::processors: [resource, tailbatch]"))
}

// One that could never fit must not be asked to try again.
func TestDecodedRequestOfAnySizeIsTakenOrRefusedForGood(t *testing.T) {
	computes(t)
	r := newRig(t).behindRaw()
	n := r.alone(secondPipeline, "processors::tailbatch::max_memory_mib: 4")
	for media, marshaler := range map[string]ptrace.Marshaler{protobufType: new(ptrace.ProtoMarshaler), "application/json": new(ptrace.JSONMarshaler)} {
		outcomes := map[string]int{}
		for spans := 50; spans < 1000; spans += 50 {
			body, err := marshaler.MarshalTraces(edited(traces(0, spans, "e!", 2000), func(span ptrace.Span) { span.SetTraceID(pcommon.TraceID{1}) }))
			require.NoError(t, err)
			var outcome string
			eventually(t, func() bool {
				outcome = r.do(n, overHTTP(media, "", body)).outcome
				return outcome != "503"
			}, fmt.Sprintf("a final answer to %d spans in %s", spans, media))
			outcomes[outcome]++
		}
		assert.Equal(t, []string{"200", "413"}, slices.Sorted(maps.Keys(outcomes)), media)
	}
}

func TestFullWindowThatReleasesTheOldestTakesTheSameRequestsOnEitherPath(t *testing.T) {
	t.Parallel()
	// Short attributes weigh the most once they are decoded.
	heavy := func(from, to int) ptrace.Traces {
		return edited(traces(from, to, "e!", 0), func(span ptrace.Span) {
			for key := range 20 {
				span.Attributes().PutStr(fmt.Sprint("key", key), "value")
			}
		})
	}
	for path, config := range map[string][]string{"as bytes": nil, "decoded": {secondPipeline}} {
		t.Run(path, func(t *testing.T) {
			computes(t)
			r := newRig(t).behindRaw()
			n := r.alone(append(config, "processors::tailbatch: {decision_wait: 1h, max_memory_mib: 16, on_full: release_oldest}")...)
			for i := range 100 {
				r.send(n, traces(50*i, 50*i+50, "plain", 4000))
			}
			eventually(t, func() bool { return r.sum(n, "hurried_spans", "reason=early") > 0 }, "a full window")
			assert.Equal(t, 4000, r.offer(n, heavy(10_000, 14_000)))
			assert.Equal(t, 5000, r.offer(n, heavy(20_000, 25_000)))
			require.NoError(t, n.Stop(patiently(t)))
			assert.Equal(t, map[string]int{"e!": 9000}, r.counts())
		})
	}
}

func TestDryRunSetsNoLimitForAnotherPipeline(t *testing.T) {
	waits(t)
	r := newRig(t).behindRaw()
	n := r.alone("{exporters::nop: {}, processors::tailbatch/draft: {dry_run: true, decision_wait: 1s, max_memory_mib: 8}}", "service::pipelines::traces::processors: []",
		"service::pipelines::traces/draft: {receivers: [otlp_raw], processors: [tailbatch/draft], exporters: [nop]}")
	assert.Equal(t, "200", r.do(n, overHTTP(protobufType, "", encode(traces(0, 1000, "plain", 3000)))).outcome)
	r.requireExported(map[string]int{"plain": 1000})
}

func TestBombGetsAFinalRefusalThatNamesTheLimit(t *testing.T) {
	t.Parallel()
	inside := func(number protowire.Number, body []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), body)
	}
	spans := inside(1, inside(2, bytes.Repeat([]byte{0x12, 0}, 5_000_000)))
	events := inside(1, inside(2, inside(2, bytes.Repeat([]byte{0x5a, 0}, 5_000_000))))
	asJSON := `{"resourceSpans":[{"scopeSpans":[{"spans":[` + strings.Repeat("{},", 3_000_000) + `{}]}]}]}`
	require.Less(t, len(withGzip(spans)), 12_000)
	for name, c := range map[string]func() call{
		"spans":      func() call { return overHTTP(protobufType, "gzip", withGzip(spans)) },
		"events":     func() call { return overHTTP(protobufType, "gzip", withGzip(events)) },
		"deprecated": func() call { return overHTTP(protobufType, "gzip", withGzip(inside(1, inside(1000, spans[10:])))) },
		"JSON":       func() call { return overHTTP("application/json", "gzip", withGzip([]byte(asJSON))) },
		"gRPC":       func() call { return overGRPC(true, spans) },
	} {
		for path, config := range map[string][]string{"as bytes": nil, "decoded": {secondPipeline}} {
			t.Run(name+" "+path, func(t *testing.T) {
				computes(t)
				assert.LessOrEqual(t, growth(t, func(r *rig, n *testbed.Node) {
					for range 5 {
						answer := r.do(n, c())
						require.Contains(t, []string{"413", "grpc 8"}, answer.outcome)
						assert.Contains(t, answer.all, "max_memory_mib (64)")
					}
					assert.Zero(t, r.sum(n, "spans", "outcome=received"))
					r.awaitSum(n, 5, "refused_requests")
					r.awaitSum(n, 0, "window_bytes")
				}, config...), int64(160))
			})
		}
	}
}

func TestOtherEncodingsAreBoundedToo(t *testing.T) {
	t.Parallel()
	zeros := make([]byte, 19<<20)
	var streamed bytes.Buffer
	w, err := zstd.NewWriter(&streamed)
	require.NoError(t, err)
	_, err = w.Write(zeros)
	require.NoError(t, errors.Join(err, w.Close()))
	valid := encode(traces(0, 100, "e!", 450))
	for name, bodies := range map[string][2][]byte{"snappy": {snappy.Encode(nil, zeros), snappy.Encode(nil, valid)}, "zstd": {streamed.Bytes(), w.EncodeAll(valid, nil)}} {
		t.Run(name, func(t *testing.T) {
			computes(t)
			assert.LessOrEqual(t, growth(t, func(r *rig, n *testbed.Node) {
				outcomes := atOnce(r, n, overHTTP(protobufType, name, bodies[0]), 1)
				assert.Equal(t, 64, outcomes["400"]+outcomes["413"]+outcomes["503"], "%v", outcomes)
				r.awaitSum(n, 0, "window_bytes")
				assert.Equal(t, "200", r.do(n, overHTTP(protobufType, name, bodies[1])).outcome)
				r.requireExported(map[string]int{"e!": 100})
			}), int64(300))
		})
	}
}

// stalling gives the first part of a body, and then nothing until the test ends.
type stalling struct {
	t       *testing.T
	stalled *atomic.Int64
}

func (s stalling) Read([]byte) (int, error) {
	s.stalled.Add(1)
	<-s.t.Context().Done()
	return 0, io.ErrUnexpectedEOF
}

func TestSendersThatStallKeepNobodyOut(t *testing.T) {
	t.Parallel()
	large := encode(traces(0, 7000, "stalled!", 450))
	for _, name := range []string{"HTTP", "gRPC"} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r, over := newRig(t).behindRaw(), transports[name]
			n := r.alone(limit64)
			var stalled atomic.Int64
			for range 40 {
				c := over(large)
				c.body = io.MultiReader(io.LimitReader(c.body, 2<<20), stalling{t, &stalled})
				go func() { _, _ = c.do(n) }() // it is cut off, or refused
			}
			eventually(t, func() bool { return stalled.Load() > 1 && r.sum(n, "window_bytes") > 8<<20 }, "the stalled senders to hold memory")
			for _, other := range slices.Sorted(maps.Keys(transports)) {
				// A sender tries again after a retryable refusal, and need not do so often.
				tries := 0
				for outcome := ""; outcome != "200" && outcome != "grpc 0"; tries++ {
					require.Less(t, tries, 4, "%s is kept out: %s", other, outcome)
					outcome = r.do(n, transports[other](encode(traces(0, 7000, "e!", 450)))).outcome
				}
			}
			r.requireExported(map[string]int{"e!": 4 * 7000})
		})
	}
}
