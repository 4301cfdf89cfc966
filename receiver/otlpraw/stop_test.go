package otlpraw

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tailbatch/tailbatch/internal/job/jobtest"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func oneSpan() ptraceotlp.ExportRequest {
	request := ptraceotlp.NewExportRequest()
	request.Traces().ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty().SetName("span")
	return request
}

func TestStopDoesNotWaitForAPipelineThatHangsAndAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	ports, err := testbed.FreePorts(1)
	require.NoError(t, err)
	factory, address := NewFactory(), testbed.Loopback(ports[0])
	entered, released := make(chan struct{}), make(chan struct{})
	hanging, _ := consumer.NewTraces(func(context.Context, ptrace.Traces) error {
		close(entered)
		<-released
		return nil
	})
	r, err := factory.CreateTraces(t.Context(), receivertest.NewNopSettings(factory.Type()), jobtest.Config(t, factory, fmt.Sprintf("protocols: {grpc: {endpoint: %q}}", address)), hanging)
	require.NoError(t, err)
	require.NoError(t, r.Start(t.Context(), componenttest.NewNopHost()))
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	answer := make(chan error)
	go func() {
		_, err := ptraceotlp.NewGRPCClient(conn).Export(t.Context(), oneSpan())
		answer <- err
	}()
	<-entered
	require.NoError(t, r.Shutdown(t.Context()))
	close(released)
	assert.Equal(t, codes.Unavailable, status.Code(<-answer))
}

func TestListenerForgetsConnectionsThatHaveBeenClosed(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &trackingListener{Listener: inner}
	defer l.Close()
	for range 100 {
		dialed, err := net.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		accepted, err := l.Accept()
		require.NoError(t, err)
		require.NoError(t, errors.Join(dialed.Close(), accepted.Close()))
	}
	assert.LessOrEqual(t, len(l.sockets), 16)
}

func TestRequestIsTakenFromAStreamThatCannotBeReadInPieces(t *testing.T) {
	s, sink := &servers{settings: receivertest.NewNopSettings(NewFactory().Type()), cutOff: t.Context()}, new(consumertest.TracesSink)
	report, err := s.report("grpc")
	require.NoError(t, err)
	body, err := oneSpan().MarshalProto()
	require.NoError(t, err)
	_, err = newGRPCService(s.newEndpoint(tracesTo(sink), report, "grpc", "", defaultMessageBytes)).export(nil, t.Context(),
		func(into any) error { return proto.Unmarshal(body, into.(proto.Message)) },
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			return handle(ctx, request)
		})
	require.NoError(t, err)
	assert.Equal(t, 1, sink.SpanCount())
}
