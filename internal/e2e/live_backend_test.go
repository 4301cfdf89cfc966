//go:build unix

package e2e

import (
	"bytes"
	"encoding/binary"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	keepErrors = "{name: errors, type: status_code, status_code: {status_codes: [ERROR]}}"
	// dropHealth matches none of the traces, but makes every keep wait.
	dropHealth = "{name: health, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: url.path, values: [/health]}}]}}"
	withDrop   = "processors::tailbatch::policies: [" + keepErrors + ", " + dropHealth + "]"
)

// backend counts the spans that it accepts, by name.
type backend struct {
	// down makes it answer 503. Otherwise answer, if set, gives the status.
	down    atomic.Bool
	answer  func(*http.Request, ptrace.Traces) int
	refused atomic.Int64

	mu    sync.Mutex
	names map[string]int
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, td := http.StatusOK, ptrace.Traces{}
	var err error
	if b.down.Load() {
		status = http.StatusServiceUnavailable
		_, _ = io.Copy(io.Discard, r.Body)
	} else if td, err = replay.Decode(r); err != nil {
		panic(http.ErrAbortHandler)
	} else if b.answer != nil {
		status = b.answer(r, td)
	}
	w.WriteHeader(status)
	if status != http.StatusOK {
		b.refused.Add(1)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for span := range replay.Spans(td) {
		b.names[span.Name()]++
	}
}

func hasName(name string) func(ptrace.Traces) bool {
	return func(td ptrace.Traces) bool {
		return slices.ContainsFunc(slices.Collect(replay.Spans(td)), func(s ptrace.Span) bool { return s.Name() == name })
	}
}

// refusingName answers with a status to each request that has a span of that name.
func refusingName(name string, status int) func(*http.Request, ptrace.Traces) int {
	return func(_ *http.Request, td ptrace.Traces) int {
		return map[bool]int{false: http.StatusOK, true: status}[hasName(name)(td)]
	}
}

func (b *backend) counts() map[string]int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.names)
}

// rig is live collectors with one backend.
type rig struct {
	*testbed.Fleet
	*backend
	t    *testing.T
	spec testbed.NodeSpec
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, backend: &backend{names: map[string]int{}}}
	r.spec, r.Fleet = liveSpec(t, r.backend, "processors::tailbatch::decision_wait: 2s"), newFleet(t)
	return r
}

func (r *rig) with(config ...string) testbed.NodeSpec {
	spec := r.spec
	spec.Base, spec.Config = "preset:live-single", slices.Concat(spec.Config, config)
	return spec
}

func (r *rig) add(spec testbed.NodeSpec) *testbed.Node {
	n, err := r.Add(patiently(r.t), spec)
	require.NoError(r.t, err)
	awaitStderr(r.t, n.Process, "Everything is ready")
	return n
}

func (r *rig) alone(config ...string) *testbed.Node { return r.add(r.with(config...)) }

func (r *rig) embedded(n int, config ...string) {
	require.NoError(r.t, r.Embedded(patiently(r.t), n, r.with(config...)))
}

// traces makes one span of each of some numbered traces. A name that ends in "!" makes it an error.
func traces(from, to int, name string, padding int) ptrace.Traces {
	td, random := ptrace.NewTraces(), rand.New(rand.NewPCG(uint64(from), 0))
	spans := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for i := from; i < to; i++ {
		span := spans.AppendEmpty()
		span.SetTraceID(pcommon.TraceID(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, 1), uint64(i)*0x9e3779b97f4a7c15)))
		span.SetSpanID(pcommon.SpanID{name[0], byte(len(name))})
		span.SetName(name)
		if name[len(name)-1] == '!' {
			span.Status().SetCode(ptrace.StatusCodeError)
		}
		if padding > 0 {
			span.Attributes().PutStr("exception.stacktrace", noise(random, padding))
		}
	}
	return td
}

// noise is text that hardly compresses.
func noise(random *rand.Rand, size int) string {
	text := make([]byte, 0, size+8)
	for len(text) < size {
		// Each of the eight bytes is one of the 64 characters from '0' on.
		text = binary.LittleEndian.AppendUint64(text, random.Uint64()&0x3f3f3f3f3f3f3f3f+0x3030303030303030)
	}
	return string(text[:size])
}

// offer returns how many spans the node has acknowledged. Any refusal must be one that says to try again.
func (r *rig) offer(n *testbed.Node, td ptrace.Traces, header ...string) int {
	request, err := http.NewRequest(http.MethodPost, n.URL+"/v1/traces", bytes.NewReader(encode(td)))
	require.NoError(r.t, err)
	request.Close = true // the node may be about to reload
	request.Header.Set("Content-Type", "application/x-protobuf")
	if header != nil {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(r.t, err)
	require.NoError(r.t, response.Body.Close())
	if response.StatusCode == http.StatusServiceUnavailable {
		return 0
	}
	require.Equal(r.t, http.StatusOK, response.StatusCode)
	return td.SpanCount()
}

// offerAndYield is offer for a sender in a loop. After a refusal it pauses, as a real sender does, and leaves the CPU to the node.
func (r *rig) offerAndYield(n *testbed.Node, td ptrace.Traces) int {
	taken := r.offer(n, td)
	if taken == 0 {
		time.Sleep(50 * time.Millisecond)
	}
	return taken
}

func (r *rig) send(n *testbed.Node, td ptrace.Traces, header ...string) {
	r.t.Helper()
	require.Equal(r.t, td.SpanCount(), r.offer(n, td, header...), "refused")
}

func (r *rig) sum(n *testbed.Node, name string, labels ...string) int {
	sum, err := testbed.SumMetric(patiently(r.t), []*testbed.Node{n}, name, labels...)
	require.NoError(r.t, err)
	return int(sum)
}

func (r *rig) awaitSum(n *testbed.Node, want int, name string, labels ...string) {
	require.NoError(r.t, testbed.AwaitMetric(patiently(r.t), []*testbed.Node{n}, float64(want), name, labels...))
}

// requireExported waits for the nodes that are running to hold nothing, and for the backend to have these spans.
func (r *rig) requireExported(want map[string]int) {
	r.t.Helper()
	running := slices.DeleteFunc(slices.Clone(r.Nodes), func(n *testbed.Node) bool {
		select {
		case <-n.Done():
			return true
		default:
			return false
		}
	})
	for range 2 { // the second time, to see that no more came
		require.EventuallyWithT(r.t, func(t *assert.CollectT) { assert.Equal(t, want, r.counts()) }, patience, patience/5000)
		require.NoError(r.t, testbed.AwaitEmpty(patiently(r.t), running))
	}
	require.Equal(r.t, want, r.counts())
}

// requireBalance checks one scrape, and that no counter of harm has moved but for lost spans.
func (r *rig) requireBalance(n *testbed.Node, lost int) {
	r.t.Helper()
	metrics, err := n.Scrape(patiently(r.t))
	require.NoError(r.t, err)
	of := func(name string, labels ...string) int {
		sum, err := metrics.Sum(name, labels...)
		require.NoError(r.t, err)
		return int(sum)
	}
	assert.Zero(r.t, of("hurried_spans")+of("partial_traces")+of("exchange_faults")+of("damaged_records"), "harm")
	assert.Equal(r.t, []int{lost, lost}, []int{of("spans", "outcome=lost"), of("lost_spans", "cause=rejected")})
	assert.Equal(r.t, of("spans", "outcome=received")+of("spans", "outcome=recalled"), of("held_spans")+of("spans", "outcome=exported")+of("spans", "outcome=dropped")+lost)
}
