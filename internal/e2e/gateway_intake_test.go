//go:build linux

package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/corpus"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func (r reply) isSuccess() bool { return r.outcome == "200" || r.outcome == "grpc 0" }

// halfSent makes a call stall halfway through its body.
func halfSent(t *testing.T, c call, stalled *atomic.Int64) call {
	body, err := io.ReadAll(c.body)
	require.NoError(t, err)
	c.body = io.MultiReader(bytes.NewReader(body[:len(body)/2]), stalling{t, stalled})
	return c
}

// packedGRPC is a call whose message has been compressed already.
func packedGRPC(encoding string, packed []byte) call {
	c := overGRPC(false, nil)
	c.header.Set("Grpc-Encoding", encoding)
	c.body = bytes.NewReader(append(binary.BigEndian.AppendUint32([]byte{1}, uint32(len(packed))), packed...))
	return c
}

func dial(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(address, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestStopAndReloadEndWhateverSendersDoAndDeliverWhatWasAcknowledged(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, *testbed.Node) error{
		"stop":   func(t *testing.T, n *testbed.Node) error { return n.Stop(patiently(t)) },
		"reload": func(t *testing.T, n *testbed.Node) error { return n.Reload(patiently(t), "{}") },
	} {
		t.Run(name, func(t *testing.T) {
			waits(t)
			r := newRig(t)
			n := r.add(asGateway(r.spec, ""))
			// These never say a word, or never end their headers.
			dial(t, n.GRPC)
			dial(t, n.URL)
			_, err := io.WriteString(dial(t, n.URL), "POST /v1/traces HTTP/1.1\r\nHost: a\r\n")
			require.NoError(t, err)
			var stalled, acknowledged, next atomic.Int64
			var senders sync.WaitGroup
			answers := make(chan reply, len(transports))
			for _, over := range transports {
				c := halfSent(t, over(encode(traces(0, 1000, "half!", 450))), &stalled)
				go func() {
					answer, _ := c.do(n) // without one, the outcome is empty
					answers <- answer
				}()
			}
			var ended atomic.Bool
			for _, over := range transports {
				senders.Go(func() {
					for !ended.Load() {
						i := int(next.Add(1))
						if answer, _ := over(encode(traces(i, i+1, "e!", 0))).do(n); answer.isSuccess() {
							acknowledged.Add(1)
						}
						_ = testbed.Sleep(t.Context(), patience/10_000)
					}
				})
			}
			eventually(t, func() bool { return int(stalled.Load()) == len(transports) && acknowledged.Load() > 20 }, "senders that stall, beside others")

			err = end(t, n)
			ended.Store(true)
			require.NoError(t, err)
			senders.Wait()
			for range transports {
				answer := <-answers
				assert.Contains(t, []string{"503", "grpc 14"}, answer.outcome)
				assert.Contains(t, answer.all, "stopping or reloading")
				assert.True(t, hasRetryHint(t, answer), answer.all)
			}
			r.requireExported(map[string]int{"e!": int(acknowledged.Load())})
			if name == "reload" {
				r.awaitProblem(n, "a stop or a reload cut off")
			}
		})
	}
}

func TestStopEndsBesideAStalledSenderOfHTTP2(t *testing.T) {
	waits(t)
	server, certFile, keyFile := selfSigned(t)
	roots := x509.NewCertPool()
	roots.AddCert(server.Leaf)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "preset:tls", "TLS_CERT_FILE="+certFile, "TLS_KEY_FILE="+keyFile))
	dial(t, n.URL)
	dial(t, n.GRPC)
	var stalled atomic.Int64
	c := halfSent(t, overHTTP(protobufType, "", encode(traces(0, 1000, "half!", 450))), &stalled)
	request, err := http.NewRequest(c.method, strings.Replace(n.URL, "http", "https", 1)+c.path, c.body)
	require.NoError(t, err)
	request.Header = c.header
	answered := make(chan string, 1)
	go func() {
		response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}).RoundTrip(request)
		if err != nil {
			answered <- err.Error()
			return
		}
		defer response.Body.Close()
		answered <- fmt.Sprint(response.Proto, " ", response.StatusCode, " ", response.Header.Get("Retry-After"))
	}()
	eventually(t, func() bool { return stalled.Load() > 0 && r.sum(n, "window_bytes") > 200_000 }, "half a request")
	require.NoError(t, n.Stop(patiently(t)))
	assert.Equal(t, "HTTP/2.0 503 2", <-answered)
}

// ofSize makes error spans that take nearly that many bytes.
func ofSize(bytes, padding int) (body []byte, spans int) {
	spans = bytes / (len(encode(traces(0, 100, "e!", padding))) / 100)
	spans -= spans / 200
	return encode(traces(0, spans, "e!", padding)), spans
}

func TestGatewayTakesRequestsUpToItsLimitAndNamesTheVariable(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		env                     string
		taken, padding, refused int
		logged, answered        string
	}{
		{"MAX_REQUEST_MIB=", 20 << 20, 8000, 21_000_000, `"mib": 20,`, "over 20 MiB"},
		{"MAX_REQUEST_MIB=5", 5 << 20, 8000, 5<<20 + 1, `"mib": 5,`, "over 5 MiB"},
		{"MEMORY_LIMIT_MIB=256", 63 << 20 / 10, 450, 20_000_000, `"mib": 6.3, "limited_by": "max_memory_mib"`, "max_memory_mib (38)"},
	} {
		fits, spans := ofSize(c.taken, c.padding)
		require.LessOrEqual(t, len(fits), c.taken)
		for name, over := range transports {
			t.Run(c.env+" "+name, func(t *testing.T) {
				computes(t)
				r := newRig(t)
				n := r.add(asGateway(r.spec, "", c.env))
				answer := r.do(n, over(fits))
				require.True(t, answer.isSuccess(), answer.all)
				assert.Equal(t, 2, strings.Count(n.Stderr(), c.logged))
				r.requireExported(map[string]int{"e!": spans})

				// Zeros are quick to compress, and the size is refused before the content is looked at.
				answer = r.do(n, over(make([]byte, c.refused)))
				assert.Contains(t, []string{"413", "grpc 8"}, answer.outcome)
				assert.Contains(t, answer.all, c.answered)
				assert.False(t, hasRetryHint(t, answer))
				require.Equal(t, 1, r.sum(n, "refusals", "refusal=too_large"))
				r.awaitProblem(n, "1 oversized request.*MAX_REQUEST_MIB.*"+regexp.QuoteMeta(c.answered))
			})
		}
	}
}

func TestGatewayTakesRealSpansUpToTheSizeThatItLogs(t *testing.T) {
	t.Parallel()
	demo := corpus.Demo(t)
	for _, memory := range []int{256, 283, 460} {
		t.Run(strconv.Itoa(memory), func(t *testing.T) {
			computes(t)
			r := newRig(t)
			n := r.add(asGateway(r.spec, "", fmt.Sprint("MEMORY_LIMIT_MIB=", memory)))
			logged := regexp.MustCompile(`"mib": ([\d.]+)`).FindStringSubmatch(n.Stderr())
			require.NotNil(t, logged)
			mib, err := strconv.ParseFloat(logged[1], 64)
			require.NoError(t, err)
			// Encoded requests, one after another, are one request.
			var body []byte
			for i := 0; ; i++ {
				one := ptrace.NewTraces()
				demo.ResourceSpans().At(i % demo.ResourceSpans().Len()).CopyTo(one.ResourceSpans().AppendEmpty())
				more := encode(one)
				if float64(len(body)+len(more)) > mib*(1<<20) {
					break
				}
				body = append(body, more...)
			}
			for _, name := range []string{"HTTP", "gRPC with gzip"} {
				answer := r.do(n, transports[name](body))
				assert.True(t, answer.isSuccess(), "%s: %s", name, answer.all)
				require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
			}
		})
	}
}

// Python's sender, for one, reads no answer until it has written the whole request.
func TestSenderThatWritesAllBeforeItReadsSeesTheRefusal(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, ""))
	conn := dial(t, n.URL)
	for _, size := range []int{30 << 20, 0} {
		_, err := fmt.Fprintf(conn, "POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", protobufType, size, make([]byte, size))
		require.NoError(t, err)
	}
	_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
	require.NoError(t, err)
	answers, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^HTTP/1.1 413 .*HTTP/1.1 200 `, string(answers))
}

func TestEachRefusalHasItsStatusItsCounterAndItsProblem(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "MAX_REQUEST_MIB=1"))
	sound, large := encode(traces(0, 10, "e!", 0)), make([]byte, 2<<20)
	packer, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	cutShort, twice := overGRPC(false, sound), overGRPC(false, sound)
	cutShort.body = io.LimitReader(cutShort.body, 50)
	twice.body = io.MultiReader(twice.body, overGRPC(false, sound).body)
	counts := map[string]int{}
	for i, c := range []struct {
		call
		outcome, refusal string
	}{
		{overHTTP(protobufType, "", sound[:50]), "400", "malformed"},
		{overHTTP("application/json", "", []byte(`{"resourceSpans": hunter2`+"\xff")), "400", "malformed"},
		{overHTTP(protobufType, "gzip", sound), "400", "malformed"},
		{overHTTP(protobufType, "gzip", withGzip(sound)[:50]), "400", "malformed"},
		{overGRPC(true, sound[:50]), "grpc 3", "malformed"},
		{packedGRPC("gzip", sound), "grpc 3", "malformed"},
		{packedGRPC("", sound), "grpc 3", "malformed"},
		{twice, "grpc 3", "malformed"},
		{overHTTP("text/plain", "", sound), "415", "unsupported"},
		{overHTTP(protobufType, "br", sound), "415", "unsupported"},
		{packedGRPC("br", sound), "grpc 12", "unsupported"},
		{overHTTP(protobufType, "snappy", snappy.Encode(nil, large)), "413", "too_large"},
		{overHTTP(protobufType, "zstd", packer.EncodeAll(large, nil)), "413", "too_large"},
		{packedGRPC("zstd", packer.EncodeAll(large, nil)), "grpc 8", "too_large"},
		{cutShort, "grpc 14", "incomplete"},
	} {
		answer := r.do(n, c.call)
		assert.Equal(t, c.outcome, answer.outcome, "call %d: %s", i, answer.all)
		assert.Equal(t, c.refusal == "incomplete", hasRetryHint(t, answer), "call %d", i)
		counts[c.refusal]++
		require.Equal(t, counts[c.refusal], r.sum(n, "refusals", "refusal="+c.refusal), "call %d", i)
		if i == 1 {
			r.awaitProblem(n, `not valid OTLP JSON \(from 127\.0\.0\.1\)`)
			assert.NotContains(t, r.call(n, http.MethodGet, "/status.json", ""), "hunter2")
		}
	}
	for _, problem := range []string{"8 requests could not be decoded", "3 requests had an unsupported", "3 oversized requests", "1 request broke off"} {
		r.awaitProblem(n, problem)
	}
	assert.Equal(t, 14, r.sum(n, "refused_requests"))
	r.awaitSum(n, 0, "window_bytes")
	assert.True(t, r.do(n, packedGRPC("zstd", packer.EncodeAll(sound, nil))).isSuccess())
	r.requireExported(map[string]int{"e!": 10})
}

func TestRefusalsOfMetricsAndLogsAreCountedToo(t *testing.T) {
	waits(t)
	r := newRig(t)
	spec := asGateway(r.spec, "")
	spec.Config = []string{"exporters::nop: {}", "service::pipelines::logs: {receivers: [otlp_raw], exporters: [nop]}", "service::pipelines::metrics: {receivers: [otlp_raw], exporters: [nop]}"}
	n := r.add(spec)
	for i, signal := range []string{"logs", "metrics"} {
		response, err := http.Post(n.URL+"/v1/"+signal, protobufType, strings.NewReader("\xff"))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusBadRequest, response.StatusCode)
		assert.Equal(t, i+1, r.sum(n, "refusals", "refusal=malformed"))
		r.awaitProblem(n, signal+": the request is not valid OTLP protobuf")
	}
}

func TestSendersWithoutTheTokenAreRefusedBeforeTheyAreRead(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "preset:token", "OTLP_TOKEN=right"))
	body := encode(traces(0, 100, "e!", 450))
	calls := []call{overHTTP(protobufType, "zstd", body)}
	for _, over := range transports {
		calls = append(calls, over(body))
	}
	// None of the bodies ever ends, so an answer shows that the node did not wait to read it.
	var answers atomic.Int64
	for _, c := range calls {
		c = halfSent(t, c, new(atomic.Int64))
		c.header.Set("Authorization", "Bearer hunter2")
		go func() {
			if answer, _ := c.do(n); answer.outcome == "401" || answer.outcome == "grpc 16" {
				answers.Add(1)
			}
		}()
	}
	eventually(t, func() bool { return int(answers.Load()) == len(calls) }, "each to be refused")
	assert.Zero(t, r.sum(n, "window_bytes"))
	assert.Equal(t, len(calls), r.sum(n, "refusals", "refusal=unauthenticated"))
	r.awaitProblem(n, "5 requests failed authentication")
	page := r.call(n, http.MethodGet, "/", "")
	assert.Contains(t, page, "OTLP_TOKEN")
	assert.NotContains(t, page, "hunter2")
}

func TestSmallGRPCRequestsReserveLittleWhateverTheLimit(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, "", "MAX_REQUEST_MIB=64"))
	const senders = 100
	var stalled atomic.Int64
	for range senders {
		c := halfSent(t, overGRPC(false, encode(traces(0, 100, "half!", 450))), &stalled)
		go func() { _, _ = c.do(n) }() // it ends with the test
	}
	// Each has the first buffer, so all are being read at once.
	eventually(t, func() bool { return stalled.Load() == senders }, "the senders")
	r.awaitSum(n, senders*64<<10, "window_bytes")
	assert.Zero(t, r.sum(n, "refused_requests"))
}

func TestGatewayTakesJSONWithInstrumentationLibrarySpans(t *testing.T) {
	waits(t)
	r := newRig(t)
	n := r.add(asGateway(r.spec, ""))
	text, err := new(ptrace.JSONMarshaler).MarshalTraces(traces(0, 3, "e!", 0))
	require.NoError(t, err)
	old := strings.NewReplacer(`"scopeSpans"`, `"instrumentationLibrarySpans"`, `"scope"`, `"instrumentationLibrary"`).Replace(string(text))
	require.Contains(t, old, "instrumentationLibrarySpans")
	assert.Equal(t, "200", r.do(n, overHTTP("application/json", "", []byte(old))).outcome)
	require.Equal(t, 3, r.sum(n, "spans", "outcome=received"))
	r.requireExported(map[string]int{"e!": 3})
}
