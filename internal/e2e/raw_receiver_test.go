//go:build unix

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

const (
	protobufType = "application/x-protobuf"
	exportMethod = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
	asBytes      = "reach tailbatch as bytes"
)

func encode(td ptrace.Traces) []byte {
	body, _ := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	return body
}

func withGzip(body []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(body)
	_ = w.Close()
	return packed.Bytes()
}

// call is one request. For gRPC, its body has its frame.
type call struct {
	method, path string
	header       http.Header
	body         io.Reader
}

func overHTTP(media, encoding string, body []byte) call {
	return call{http.MethodPost, "/v1/traces", http.Header{"Content-Type": {media}, "Content-Encoding": {encoding}}, bytes.NewReader(body)}
}

func overGRPC(packed bool, body []byte) call {
	c := call{http.MethodPost, exportMethod, http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}, nil}
	frame := []byte{0}
	if packed {
		frame[0], body = 1, withGzip(body)
		c.header.Set("Grpc-Encoding", "gzip")
	}
	c.body = bytes.NewReader(append(binary.BigEndian.AppendUint32(frame, uint32(len(body))), body...))
	return c
}

// reply is all that a sender sees. outcome is the HTTP status, or gRPC's.
type reply struct{ outcome, all string }

// hasRetryHint looks for Retry-After, or for RetryInfo in gRPC's details.
func hasRetryHint(t *testing.T, r reply) bool {
	_, details, found := strings.Cut(r.all, "Grpc-Status-Details-Bin:[")
	if !found {
		return strings.Contains(r.all, "Retry-After:[2]")
	}
	details, _, _ = strings.Cut(details, "]")
	encoded, err := base64.RawStdEncoding.DecodeString(details)
	require.NoError(t, err)
	return bytes.Contains(encoded, []byte("google.rpc.RetryInfo"))
}

// do uses a connection of its own.
func (c call) do(n *testbed.Node) (reply, error) {
	transport, address, isGRPC := &http.Transport{Protocols: new(http.Protocols)}, n.URL, c.header.Get("Te") != ""
	transport.Protocols.SetHTTP1(!isGRPC)
	transport.Protocols.SetUnencryptedHTTP2(isGRPC)
	if isGRPC {
		address = "http://" + n.GRPC
	}
	defer transport.CloseIdleConnections()
	request, _ := http.NewRequest(c.method, address+c.path, c.body)
	request.Header = c.header
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply{}, err
	}
	body, err := io.ReadAll(response.Body)
	response.Header.Del("Date")
	// The stock receiver answers in the request's compression, and otlp_raw in identity. What they say is the same.
	if response.Header.Get("Grpc-Encoding") == "gzip" && len(body) > 5 {
		body, err = unpackedFrame(body)
	}
	response.Header.Del("Grpc-Encoding")
	r := reply{fmt.Sprint(response.StatusCode), fmt.Sprint(response.Status, response.Header, string(body), response.Trailer)}
	if isGRPC {
		r.outcome = "grpc " + response.Header.Get("Grpc-Status") + response.Trailer.Get("Grpc-Status")
	}
	return r, errors.Join(err, response.Body.Close())
}

// unpackedFrame returns a gRPC message as it would be without gzip.
func unpackedFrame(frame []byte) ([]byte, error) {
	unpacker, err := gzip.NewReader(bytes.NewReader(frame[5:]))
	if err != nil {
		return nil, err
	}
	message, err := io.ReadAll(unpacker)
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...), err
}

func (r *rig) do(n *testbed.Node, c call) reply {
	answer, err := c.do(n)
	require.NoError(r.t, err)
	return answer
}

func (r *rig) behindRaw() *rig {
	r.spec.Overlay = "preset:raw"
	return r
}

// receiverMetrics lists them, but for the receiver's name.
func receiverMetrics(t *testing.T, n *testbed.Node) (all []string) {
	metrics, err := n.Scrape(patiently(t))
	require.NoError(t, err)
	for name, family := range metrics {
		for _, series := range family.GetMetric() {
			if strings.HasPrefix(name, "otelcol_receiver_") {
				all = append(all, strings.ReplaceAll(fmt.Sprint(name, series.GetLabel(), series.GetCounter().GetValue()), "otlp_raw", "otlp"))
			}
		}
	}
	slices.Sort(all)
	return all
}

func TestRawReceiverAnswersAndKeepsAsTheStockOneDoes(t *testing.T) {
	waits(t)
	td := traces(0, 5, "e!", 300)
	for seed := range 5 {
		policytest.Traces(policytest.Small()).Example(seed).ResourceSpans().MoveAndAppendTo(td.ResourceSpans())
	}
	td.ResourceSpans().At(0).SetSchemaUrl("https://example.com/resource")
	td.ResourceSpans().At(0).ScopeSpans().At(0).SetSchemaUrl("https://example.com/scope")
	sound, large := encode(td), encode(traces(0, 1, "large", 1<<20+1))
	asJSON, err := ptraceotlp.NewExportRequestFromTraces(td).MarshalJSON()
	require.NoError(t, err)
	packer, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	deprecated := []byte{0x0a, 11, 0xc2, 0x3e, 8, 0x12, 6, 0x2a, 0, 0x7a, 2, 0x18, 2}
	calls := func() (all []call) {
		for _, body := range [][]byte{sound, nil, {0x0a, 0}, sound[:len(sound)-1], {0x0a, 7, 0x12, 5, 0x12, 3, 0x0a, 1, 9}, []byte("hello"), deprecated, large} {
			all = append(all, overHTTP(protobufType, "", body), overHTTP(protobufType, "gzip", withGzip(body)), overGRPC(false, body), overGRPC(true, body))
		}
		preflight := call{http.MethodOptions, "/v1/traces", http.Header{"Origin": {"https://shop.example"}, "Access-Control-Request-Method": {"POST"}}, nil}
		return append(all, overHTTP(protobufType+"; a=b", "zstd", packer.EncodeAll(sound, nil)), overHTTP("application/json", "", asJSON), overHTTP("application/json", "", asJSON[:99]),
			overHTTP("text/plain", "", sound), overHTTP(protobufType, "gzip", sound), overHTTP(protobufType, "gzip", withGzip(sound)[:99]), overHTTP(protobufType, "br", sound),
			call{http.MethodGet, "/v1/traces", http.Header{}, nil}, call{http.MethodPost, "/v1/logs", http.Header{}, nil}, preflight)
	}
	var replies [2][]reply
	var metrics, kept [2][]string
	for i, name := range []string{"otlp", "otlp_raw"} {
		r, exported := newRig(t), make(chan ptrace.Traces, 1000)
		r.answer = func(_ *http.Request, td ptrace.Traces) int {
			exported <- td
			return http.StatusOK
		}
		if i == 1 {
			r.behindRaw()
		}
		n := r.alone("processors::tailbatch::decision_wait: 1h",
			"receivers::"+name+"::protocols: {grpc: {max_recv_msg_size_mib: 1}, http: {max_request_body_size: 1048576, cors: {allowed_origins: ['https://shop.example']}}}")
		assert.Equal(t, i == 1, strings.Contains(n.Stderr(), asBytes))
		for _, c := range calls() {
			replies[i] = append(replies[i], r.do(n, c))
		}
		metrics[i] = receiverMetrics(t, n)
		require.NoError(t, n.Stop(patiently(t)))
		for len(exported) > 0 {
			kept[i] = append(kept[i], policytest.Flatten(nil, <-exported)...)
		}
		slices.Sort(kept[i])
	}
	// Where the stock receiver strays from OTLP, or does not name the limit, the answers differ: by what it says, this is ours.
	ours := map[string]string{
		"request body too large": "413", "larger than max": "grpc 8", "failed to unmarshal": "grpc 3", "unsupported Content-Encoding": "415",
	}
	for i, stock := range replies[0] {
		raw := replies[1][i]
		for says, outcome := range ours {
			if strings.Contains(stock.all, says) {
				stock, raw = reply{outcome: outcome}, reply{outcome: raw.outcome}
			}
		}
		assert.Equal(t, stock, raw, "call %d", i)
	}
	assert.Equal(t, metrics[0], metrics[1])
	assert.Equal(t, kept[0], kept[1])
	require.True(t, len(kept[0]) > 10 && len(metrics[0]) > 3)
}

func TestRawReceiverRefusesAsTheStockOneDoesWhenTheWindowIsFull(t *testing.T) {
	waits(t)
	var replies [2][]reply
	for i, r := range []*rig{newRig(t), newRig(t).behindRaw()} {
		n := r.alone("processors::tailbatch: {decision_wait: 1h, max_memory_mib: 2}")
		eventually(t, func() bool {
			from := r.sum(n, "spans", "outcome=received")
			return r.offer(n, traces(from, from+20, "plain", 4000)) == 0
		}, "a full window")
		body := encode(traces(0, 50, "plain", 4000))
		replies[i] = []reply{r.do(n, overHTTP(protobufType, "", body)), r.do(n, overGRPC(true, body))}
	}
	assert.Equal(t, replies[0], replies[1])
	assert.Equal(t, []string{"503", "grpc 14"}, []string{replies[1][0].outcome, replies[1][1].outcome})
	for _, answer := range replies[1] {
		assert.True(t, hasRetryHint(t, answer), answer.all)
	}
}

func TestRawReceiverDecodesForAnyOtherPipelineAndSaysWhy(t *testing.T) {
	t.Parallel()
	for because, config := range map[string][]string{
		"another processor comes before tailbatch": {"processors::memory_limiter: {check_interval: 1s, limit_mib: 9999}", "service::pipelines::traces::processors: [memory_limiter, tailbatch]"},
		"it feeds 2 pipelines":                     {"exporters::nop: {}", "service::pipelines::traces/all: {receivers: [otlp_raw], exporters: [nop]}"},
		"has no live tailbatch":                    {"service::pipelines::traces::processors: []"},
	} {
		t.Run(because, func(t *testing.T) {
			waits(t)
			r := newRig(t).behindRaw()
			n := r.alone(append(config, "exporters::nop: {}", "service::pipelines::logs: {receivers: [otlp_raw], exporters: [nop]}")...)
			assert.Contains(t, n.Stderr(), because)
			assert.Contains(t, n.Stderr(), `"pipeline": "logs", "because": "the pipeline has no live tailbatch processor"`)
			assert.NotContains(t, n.Stderr(), asBytes)
			r.send(n, traces(0, 10, "e!", 0))
			assert.Equal(t, "grpc 0", r.do(n, overGRPC(true, encode(traces(0, 10, "second!", 0)))).outcome)
			require.NoError(t, n.Stop(patiently(t)))
			assert.Equal(t, map[string]int{"e!": 10, "second!": 10}, r.counts())
		})
	}
}
