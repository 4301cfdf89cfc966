package otlpraw

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pmetric/pmetricotlp"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
	"github.com/tailbatch/tailbatch/internal/live/intake"
)

// converse sends each signal, by each route, to a receiver whose pipelines give an answer. It returns all that either side saw.
func converse(t *testing.T, factory receiver.Factory, answer error) (seen []string) {
	ports, err := testbed.FreePorts(2)
	require.NoError(t, err)
	config := jobtest.Config(t, factory, fmt.Sprintf("protocols: {grpc: {endpoint: %q, include_metadata: true}, http: {endpoint: %q, include_metadata: true, logs_url_path: own/logs}}",
		testbed.Loopback(ports[0]), testbed.Loopback(ports[1])))
	taken := make(chan string, 100)
	take := func(ctx context.Context, body []byte, _ error) error {
		taken <- fmt.Sprint(client.FromContext(ctx).Metadata.Get("tenant"), string(body))
		return answer
	}
	traces, _ := consumer.NewTraces(func(ctx context.Context, td ptrace.Traces) error {
		body, err := new(ptrace.JSONMarshaler).MarshalTraces(td)
		return take(ctx, body, err)
	})
	metrics, _ := consumer.NewMetrics(func(ctx context.Context, md pmetric.Metrics) error {
		body, err := new(pmetric.JSONMarshaler).MarshalMetrics(md)
		return take(ctx, body, err)
	})
	logs, _ := consumer.NewLogs(func(ctx context.Context, ld plog.Logs) error {
		body, err := new(plog.JSONMarshaler).MarshalLogs(ld)
		return take(ctx, body, err)
	})
	ctx, set := t.Context(), receivertest.NewNopSettings(factory.Type())
	start := func(c component.Component, err error) component.Component {
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, c.Shutdown(context.Background())) })
		return c
	}
	for _, c := range []component.Component{
		start(factory.CreateTraces(ctx, set, config, traces)), start(factory.CreateMetrics(ctx, set, config, metrics)), start(factory.CreateLogs(ctx, set, config, logs)),
	} {
		require.NoError(t, c.Start(ctx, componenttest.NewNopHost()))
	}

	spans, points, records := ptraceotlp.NewExportRequest(), pmetricotlp.NewExportRequest(), plogotlp.NewExportRequest()
	spans.Traces().ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty().SetName("span")
	points.Metrics().ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics().AppendEmpty().SetEmptyGauge().DataPoints().AppendEmpty().SetIntValue(7)
	records.Logs().ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty().Body().SetStr("line")
	for i, r := range []response{spans, points, records} {
		asProto, _ := r.MarshalProto()
		asJSON, _ := r.MarshalJSON()
		for j, body := range [][]byte{asProto, asJSON, asProto[:len(asProto)-1], asJSON[:len(asJSON)-1], nil, []byte("{}")} {
			request, _ := http.NewRequest(http.MethodPost, "http://"+testbed.Loopback(ports[1])+[]string{"/v1/traces", "/v1/metrics", "/own/logs"}[i], bytes.NewReader(body))
			request.Close, request.Header = true, http.Header{"Content-Type": {[]string{protobufType, jsonType + "; charset=utf-8"}[j%2]}, "Tenant": {"x"}}
			response, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			text, err := io.ReadAll(response.Body)
			require.NoError(t, errors.Join(err, response.Body.Close()))
			response.Header.Del("Date")
			seen = append(seen, fmt.Sprint(response.Status, response.Header, string(text)))
		}
	}
	conn, err := grpc.NewClient(testbed.Loopback(ports[0]), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	ctx = metadata.AppendToOutgoingContext(ctx, "tenant", "y")
	_, ofSpans := ptraceotlp.NewGRPCClient(conn).Export(ctx, spans)
	_, ofPoints := pmetricotlp.NewGRPCClient(conn).Export(ctx, points)
	_, ofRecords := plogotlp.NewGRPCClient(conn).Export(ctx, records)
	for _, err := range []error{ofSpans, ofPoints, ofRecords} {
		seen = append(seen, fmt.Sprint(status.Convert(err).Proto()))
	}
	require.Len(t, taken, 9)
	for len(taken) > 0 {
		seen = append(seen, <-taken)
	}
	return seen
}

// The path for bytes needs a whole collector, and is held to the same in internal/e2e.
func TestDecodesAndAnswersAsTheStockReceiverDoes(t *testing.T) {
	answers := []error{nil, intake.ErrFull, consumererror.NewPermanent(errors.New("never"))}
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		throttled, err := status.New(code, "wait").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(7 * time.Second)})
		require.NoError(t, err)
		answers = append(answers, throttled.Err())
	}
	throttles := 0
	for _, answer := range answers {
		want := converse(t, otlpreceiver.NewFactory(), answer)
		assert.Equal(t, want, converse(t, NewFactory(), answer), "%v", answer)
		throttles += strings.Count(want[0], "Retry-After:[7]")
	}
	assert.Equal(t, 7, throttles)
}

// refusing is a host whose one extension is an authenticator that turns everyone away.
type refusing struct {
	component.StartFunc
	component.ShutdownFunc
}

func (r refusing) GetExtensions() map[component.ID]component.Component {
	return map[component.ID]component.Component{component.MustNewID("refusing"): r}
}

func (refusing) Authenticate(ctx context.Context, _ map[string][]string) (context.Context, error) {
	return ctx, errors.New("no token")
}

func TestBothReceiversAuthenticateGRPCBeforeTheyRead(t *testing.T) {
	for _, factory := range []receiver.Factory{otlpreceiver.NewFactory(), NewFactory()} {
		port, err := testbed.FreePort()
		require.NoError(t, err)
		address := testbed.Loopback(port)
		config := jobtest.Config(t, factory, fmt.Sprintf("protocols: {grpc: {endpoint: %q, auth: {authenticator: refusing}}}", address))
		r, err := factory.CreateTraces(t.Context(), receivertest.NewNopSettings(factory.Type()), config, consumertest.NewNop())
		require.NoError(t, err)
		require.NoError(t, r.Start(t.Context(), refusing{}))
		conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)

		// This stream never sends its message.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, "/opentelemetry.proto.collector.trace.v1.TraceService/Export")
		require.NoError(t, err)
		require.EqualError(t, stream.RecvMsg(new(durationpb.Duration)), status.Error(codes.Unauthenticated, "no token").Error(), factory.Type())
		cancel()
		require.NoError(t, errors.Join(conn.Close(), r.Shutdown(t.Context())))
	}
}
