package otlpraw

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configcompression"
	"go.opentelemetry.io/collector/config/configgrpc"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/mem"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/secret"
)

type grpcClient struct {
	config            configgrpc.ClientConfig
	telemetry         component.TelemetrySettings
	method, userAgent string

	conn *grpc.ClientConn
}

func (c *grpcClient) start(ctx context.Context, host component.Host) (err error) {
	// Left alone, gRPC waits up to two minutes before it connects again.
	reconnect := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}
	reconnect.Backoff.MaxDelay = 3 * time.Second
	options := []configgrpc.ToClientConnOption{configgrpc.WithGrpcDialOption(grpc.WithConnectParams(reconnect))}
	settings := c.config
	settings.UserAgent = cmp.Or(settings.UserAgent, c.userAgent)
	if settings.Compression == configcompression.TypeGzip {
		settings.Compression = ""
		//nolint:staticcheck // what replaces it would change gzip for the whole process
		options = append(options, configgrpc.WithGrpcDialOption(grpc.WithCompressor(quickGzip{})))
	}
	c.conn, err = settings.ToClientConn(ctx, host.GetExtensions(), c.telemetry, options...)
	return err
}

func (c *grpcClient) shutdown(context.Context) error {
	if c.conn == nil {
		return nil
	}
	return c.conn.Close()
}

func (c *grpcClient) export(ctx context.Context, otlp []byte) (ptraceotlp.ExportResponse, *export.Refusal) {
	var body []byte
	if err := c.conn.Invoke(ctx, c.method, otlp, &body, grpc.ForceCodecV2(bytesCodec{})); err != nil {
		return ptraceotlp.ExportResponse{}, export.FromGRPC(secret.Error(err))
	}
	response := ptraceotlp.NewExportResponse()
	if response.UnmarshalProto(body) != nil {
		return ptraceotlp.NewExportResponse(), nil // the call succeeded all the same
	}
	return response, nil
}

// bytesCodec is an encoding.CodecV2 for messages that are already encoded.
type bytesCodec struct{}

// Name is empty, so that the content type is plain application/grpc, which every proxy knows.
func (bytesCodec) Name() string { return "" }

func (bytesCodec) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(message.([]byte))}, nil
}

func (bytesCodec) Unmarshal(data mem.BufferSlice, into any) error {
	*into.(*[]byte) = data.Materialize()
	return nil
}
