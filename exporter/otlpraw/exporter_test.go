package otlpraw

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.opentelemetry.io/collector/exporter/exportertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tailbatch/tailbatch/internal/live/export"
)

type settings = map[string]any

func load(s settings) (*Config, error) {
	config := createDefaultConfig().(*Config)
	if err := confmap.NewFromStringMap(s).Unmarshal(config); err != nil {
		return nil, err
	}
	return config, confmap.Validate(config)
}

func started(t *testing.T, s settings) exporter.Traces {
	config, err := load(s)
	require.NoError(t, err)
	e, err := NewFactory().CreateTraces(t.Context(), exportertest.NewNopSettings(NewFactory().Type()), config)
	require.NoError(t, err)
	require.NoError(t, e.Start(t.Context(), componenttest.NewNopHost()))
	t.Cleanup(func() { require.NoError(t, e.Shutdown(context.Background())) })
	return e
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func oneSpan(t *testing.T) (ptrace.Traces, []byte) {
	td := ptrace.NewTraces()
	td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty().SetName("pay")
	data, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	require.NoError(t, err)
	return td, data
}

// deliver sends as a sampler does.
func deliver(t *testing.T, e exporter.Traces, otlp []byte) (*export.PartialSuccess, error) {
	d := &export.Delivery{Route: export.Direct, OTLP: otlp, Spans: 1}
	err := e.ConsumeTraces(export.WithDelivery(t.Context(), d), ptrace.NewTraces())
	return d.Partial, err
}

func TestBytesAndPdataArriveAsTheyAre(t *testing.T) {
	td, data := oneSpan(t)
	for _, compression := range []settings{{}, {"compression": "none"}, {"compression_params::level": 9}} {
		bodies := make(chan []byte, 2)
		compression["headers::x-key"], compression["endpoint"] = "007", serve(t, func(_ http.ResponseWriter, r *http.Request) {
			assert.Equal(t, []string{"/v1/traces", "application/x-protobuf", "007"}, []string{r.URL.Path, r.Header.Get("Content-Type"), r.Header.Get("X-Key")})
			body, err := io.Reader(r.Body), error(nil)
			if compression["compression"] == nil {
				assert.Equal(t, []string{"gzip"}, r.Header.Values("Content-Encoding"))
				body, err = gzip.NewReader(body)
				assert.NoError(t, err)
			}
			got, _ := io.ReadAll(body)
			bodies <- got
		})
		e := started(t, compression)
		require.NoError(t, e.ConsumeTraces(t.Context(), td))
		assert.Equal(t, data, <-bodies)
		withUnknownField := append(bytes.Clone(data), 0xf8, 0x01, 1)
		_, err := deliver(t, e, withUnknownField)
		require.NoError(t, err)
		assert.Equal(t, withUnknownField, <-bodies)
	}
}

func TestAnswersOverHTTP(t *testing.T) {
	partial := ptraceotlp.NewExportResponse()
	partial.PartialSuccess().SetRejectedSpans(1)
	partial.PartialSuccess().SetErrorMessage("too old")
	inProtobuf, err := partial.MarshalProto()
	require.NoError(t, err)
	complaint, err := proto.Marshal(status.New(codes.InvalidArgument, "no\nsuch tenant").Proto())
	require.NoError(t, err)
	const date = "Wed, 21 Oct 2015 07:28:00 GMT"
	for name, c := range map[string]struct {
		code    int
		header  http.Header
		body    string
		want    export.Refusal
		says    string
		partial bool
	}{
		"empty":             {code: 200},
		"no content":        {code: 204},
		"empty HTML":        {code: 200, header: http.Header{"Content-Type": {"text/html"}}},
		"OK, called HTML":   {code: 200, header: http.Header{"Content-Type": {"text/html; charset=utf-8"}}, body: "OK"},
		"other JSON":        {code: 202, header: http.Header{"Content-Type": {"application/json"}}, body: `"OK"`},
		"a warning":         {code: 200, header: http.Header{"Content-Type": {"application/json"}}, body: `{"partialSuccess": {"errorMessage": "deprecated"}}`},
		"in part":           {code: 200, header: http.Header{"Content-Type": {"application/x-protobuf"}}, body: string(inProtobuf), partial: true},
		"in part, untyped":  {code: 200, body: string(inProtobuf), partial: true},
		"in part, in JSON":  {code: 200, header: http.Header{"Content-Type": {"application/json; charset=utf-8"}}, body: `{"partialSuccess": {"rejectedSpans": "1", "errorMessage": "too old"}}`, partial: true},
		"a page":            {code: 200, header: http.Header{"Content-Type": {"application/xhtml+xml"}}, body: "<?xml?><html/>", want: export.Refusal{Status: export.WebPage}},
		"a mislabelled one": {code: 200, header: http.Header{"Content-Type": {"text/plain"}}, body: "\ufeff\n<!doctype html>", want: export.Refusal{Status: export.WebPage}},
		"a redirect":        {code: 307, header: http.Header{"Location": {"/login?token=abc"}}, want: export.Refusal{Status: "307"}, says: "Temporary Redirect, pointing to /login"},
		"a status":          {code: 400, header: http.Header{"Content-Type": {"application/x-protobuf"}}, body: string(complaint), want: export.Refusal{Status: "400"}, says: "Bad Request: no such tenant"},
		"a long complaint":  {code: 500, body: strings.Repeat("x", 1<<20), want: export.Refusal{Status: "500"}, says: "x…"},
		"an error page":     {code: 502, body: "<html>nginx</html>", want: export.Refusal{Status: "502", Retryable: true}, says: "502 Bad Gateway"},
		"seconds":           {code: 429, header: http.Header{"Retry-After": {"7"}}, want: export.Refusal{Status: "429", Retryable: true, RetryAfter: 7 * time.Second}},
		"nonsense":          {code: 429, header: http.Header{"Retry-After": {"-7"}}, want: export.Refusal{Status: "429", Retryable: true}},
		"a date":            {code: 503, header: http.Header{"Date": {date}, "Retry-After": {strings.Replace(date, ":28:", ":30:", 1)}}, want: export.Refusal{Status: "503", Retryable: true, RetryAfter: 2 * time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			_, data := oneSpan(t)
			partial, err := deliver(t, started(t, settings{"endpoint": serve(t, func(w http.ResponseWriter, _ *http.Request) {
				for key, values := range c.header {
					w.Header()[key] = values
				}
				w.WriteHeader(c.code)
				_, _ = io.WriteString(w, c.body)
			})}), data)
			if c.partial {
				assert.Equal(t, &export.PartialSuccess{Rejected: 1, Message: "too old", Items: "spans"}, partial)
			} else {
				assert.Nil(t, partial)
			}
			requireRefusal(t, c.want, c.says, err)
		})
	}
}

// requireRefusal takes the zero Refusal for a success.
func requireRefusal(t *testing.T, want export.Refusal, endsWith string, err error) {
	t.Helper()
	if want.Status == "" {
		require.NoError(t, err)
		return
	}
	require.Error(t, err)
	got := *export.RefusalOf(err)
	assert.True(t, strings.HasSuffix(got.Error(), endsWith) && len(got.Error()) < 600, got.Error())
	got.Detail = nil
	assert.Equal(t, want, got)
	assert.Equal(t, !want.Retryable, consumererror.IsPermanent(err))
}

func TestNoAnswerIsRetryableAndShowsNoSecret(t *testing.T) {
	_, data := oneSpan(t)
	hangs := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	_, err := deliver(t, started(t, settings{"traces_endpoint": hangs + "/otlp?key=hunter2", "timeout": "50ms"}), data)
	requireRefusal(t, export.Refusal{Status: export.Timeout, Retryable: true}, "", err)
	assert.NotContains(t, err.Error(), "hunter2")
	_, err = deliver(t, started(t, settings{"endpoint": serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })}), data)
	requireRefusal(t, export.Refusal{Status: export.Unreachable, Retryable: true}, "", err)
}

func TestItRetriesByItselfOnlyIfNoSamplerWill(t *testing.T) {
	var attempts atomic.Int64
	e := started(t, settings{"retry_on_failure::initial_interval": "1ms", "endpoint": serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if attempts.Add(1) < 4 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})})
	td, data := oneSpan(t)
	_, err := deliver(t, e, data)
	require.Error(t, err)
	assert.EqualValues(t, 1, attempts.Load())
	require.NoError(t, e.ConsumeTraces(t.Context(), td))
	assert.EqualValues(t, 4, attempts.Load())
}

// throttling refuses the first request for a minute, and notes when each came.
type throttling struct {
	client
	attempts []time.Time
}

func (c *throttling) export(context.Context, []byte) (ptraceotlp.ExportResponse, *export.Refusal) {
	c.attempts = append(c.attempts, time.Now())
	if len(c.attempts) == 1 {
		return ptraceotlp.ExportResponse{}, export.FromHTTP(http.StatusTooManyRequests, time.Minute, assert.AnError)
	}
	return ptraceotlp.NewExportResponse(), nil
}

func TestItsOwnRetriesWaitOutARetryAfterThatIsOverMaxInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, set := new(throttling), exportertest.NewNopSettings(NewFactory().Type())
		e, err := xexporterhelper.NewTracesRequest(t.Context(), set, newTracesRequest, sender{backend, traces, set.Logger}.send, exporterhelper.WithRetry(defaultRetry()))
		require.NoError(t, err)
		td, _ := oneSpan(t)
		require.NoError(t, e.ConsumeTraces(t.Context(), td))
		require.Len(t, backend.attempts, 2)
		assert.WithinRange(t, backend.attempts[1], backend.attempts[0].Add(time.Minute), backend.attempts[0].Add(time.Minute+5*time.Second))
	})
}

type grpcServer struct {
	ptraceotlp.UnimplementedGRPCServer
	answer func(context.Context, ptrace.Traces) (ptraceotlp.ExportResponse, error)
}

func (s *grpcServer) Export(ctx context.Context, request ptraceotlp.ExportRequest) (ptraceotlp.ExportResponse, error) {
	return s.answer(ctx, request.Traces())
}

func TestAnswersOverGRPC(t *testing.T) {
	hinted, err := status.New(codes.ResourceExhausted, "slow down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(7 * time.Second)})
	require.NoError(t, err)
	for name, c := range map[string]struct {
		err      error
		rejected int64
		want     export.Refusal
	}{
		"taken":           {},
		"in part":         {rejected: 1},
		"unauthenticated": {err: status.Error(codes.Unauthenticated, "no"), want: export.Refusal{Status: "Unauthenticated"}},
		"unavailable":     {err: status.Error(codes.Unavailable, "no"), want: export.Refusal{Status: "Unavailable", Retryable: true}},
		"throttled":       {err: hinted.Err(), want: export.Refusal{Status: "ResourceExhausted", Retryable: true, RetryAfter: 7 * time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			td, data := oneSpan(t)
			server := grpc.NewServer()
			ptraceotlp.RegisterGRPCServer(server, &grpcServer{answer: func(ctx context.Context, got ptrace.Traces) (ptraceotlp.ExportResponse, error) {
				assert.Equal(t, td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Name(), got.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).Name())
				assert.Equal(t, []string{"007"}, metadata.ValueFromIncomingContext(ctx, "x-key"))
				assert.Equal(t, []string{"application/grpc"}, metadata.ValueFromIncomingContext(ctx, "content-type"))
				response := ptraceotlp.NewExportResponse()
				response.PartialSuccess().SetRejectedSpans(c.rejected)
				return response, c.err
			}})
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			go func() { _ = server.Serve(listener) }()
			t.Cleanup(server.Stop)
			partial, err := deliver(t, started(t, settings{"protocol": "grpc", "endpoint": "http://" + listener.Addr().String(), "headers::X-Key": "007"}), data)
			requireRefusal(t, c.want, "", err)
			assert.Equal(t, c.rejected > 0, partial != nil)
		})
	}
}

func TestBothProtocolsCheckTheBackendsCertificate(t *testing.T) {
	overGRPC := grpc.NewServer()
	ptraceotlp.RegisterGRPCServer(overGRPC, &grpcServer{answer: func(context.Context, ptrace.Traces) (ptraceotlp.ExportResponse, error) {
		return ptraceotlp.NewExportResponse(), nil
	}})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/traces" {
			overGRPC.ServeHTTP(w, r)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	_, data := oneSpan(t)
	for _, protocol := range []string{protocolHTTP, protocolGRPC} {
		_, err := deliver(t, started(t, settings{"protocol": protocol, "endpoint": server.URL}), data)
		require.ErrorContains(t, err, "certificate")
		_, err = deliver(t, started(t, settings{"protocol": protocol, "endpoint": server.URL, "tls::ca_pem": ca}), data)
		require.NoError(t, err)
	}
}

func TestEndpoints(t *testing.T) {
	for endpoint, want := range map[string]string{
		"http://a:1":                 "http://a:1/v1/traces",
		"https://a/otlp/":            "https://a/otlp/v1/traces",
		"https://a/otlp/v1/traces/":  "https://a/otlp/v1/traces",
		"https://u:p@a/otlp?key=%2F": "https://u:p@a/otlp/v1/traces?key=%2F",
	} {
		config, err := load(settings{"endpoint": endpoint})
		require.NoError(t, err)
		got, _ := config.http.url(traces)
		assert.Equal(t, want, got)
	}
	for endpoint, want := range map[string]string{"https://a/": "https://a:443", "http://[::1]": "http://[::1]:80", "a:4317": "a:4317", "dns:///a:4317": "dns:///a:4317"} {
		config, err := load(settings{"protocol": "grpc", "endpoint": endpoint})
		require.NoError(t, err)
		assert.Equal(t, want, config.grpc.Client.Endpoint)
		assert.Equal(t, strings.HasPrefix(endpoint, "http:"), config.grpc.Client.TLS.Insecure)
	}
	for want, s := range map[string]settings{
		"endpoint: must be a URL":        {},
		"traces_endpoint: must be a URL": {"traces_endpoint": "secret:4318"},
		"no path":                        {"protocol": "grpc", "endpoint": "https://a/secret"},
		"neither http nor grpc":          {"protocol": "http/json", "endpoint": "https://a"},
		"invalid keys: encoding":         {"encoding": "json", "endpoint": "https://a"},
	} {
		_, err := load(s)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestPrintedConfigLoadsAgain(t *testing.T) {
	for _, protocol := range []string{protocolHTTP, protocolGRPC} {
		config, err := load(settings{"protocol": protocol, "endpoint": "https://a:1", "headers::x-key": "hunter2"})
		require.NoError(t, err)
		printed := confmap.New()
		require.NoError(t, printed.Marshal(config))
		assert.Equal(t, []any{protocol, "https://a:1"}, []any{printed.Get("protocol"), printed.Get("endpoint")})
		again, err := load(printed.ToStringMap())
		require.NoError(t, err)
		assert.Equal(t, config.grpc != nil, again.grpc != nil)
	}
}
