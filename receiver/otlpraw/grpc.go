package otlpraw

import (
	"cmp"
	"context"
	"runtime"

	"go.opentelemetry.io/collector/client"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	exportMethod = "Export"
	// defaultMessageBytes is gRPC's.
	defaultMessageBytes = 4 << 20
	// streamWindow is what a sender may have sent of a request that is not yet being read. Left alone, gRPC lets that grow to 16 MiB.
	streamWindow, connectionWindow = 256 << 10, 8 << 20
)

func (s *servers) startGRPC(ctx context.Context, h component.Host) error {
	config := s.config.Protocols.GRPC.Get()
	if config == nil {
		return nil
	}
	report, err := s.report("grpc")
	if err != nil {
		return err
	}
	var services []*grpcService
	// A worker keeps its stack, which a new goroutine would have to grow for each request. If all are busy, gRPC starts one.
	options := []configgrpc.ToServerOption{configgrpc.WithGrpcServerOption(grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))))}
	for _, signal := range s.signals {
		service := newGRPCService(s.newEndpoint(signal, report, "grpc", "max_recv_msg_size_mib", cmp.Or(config.MaxRecvMsgSizeMiB<<20, defaultMessageBytes)))
		services = append(services, service)
		if s.counter != nil {
			options = append(options, configgrpc.WithGrpcServerOption(grpc.StatsHandler(encodingCounter{service})))
		}
	}
	if s.counter != nil {
		options = append(options, configgrpc.WithGrpcServerOption(grpc.StaticStreamWindowSize(streamWindow)), configgrpc.WithGrpcServerOption(grpc.StaticConnWindowSize(connectionWindow)))
	}
	s.grpc, err = config.ToServer(ctx, h.GetExtensions(), s.settings.TelemetrySettings, options...)
	if err != nil {
		return err
	}
	for _, service := range services {
		s.grpc.RegisterService(&grpc.ServiceDesc{ServiceName: service.service, Methods: []grpc.MethodDesc{{MethodName: exportMethod, Handler: service.export}}}, nil)
	}
	listener, err := config.NetAddr.Listen(ctx)
	if err == nil {
		s.serve(h, "GRPC", listener, s.grpc.Serve)
	}
	return err
}

// grpcService is a signal's service, whose one method is Export.
type grpcService struct {
	*endpoint
	info grpc.UnaryServerInfo
}

func newGRPCService(e *endpoint) *grpcService {
	return &grpcService{endpoint: e, info: grpc.UnaryServerInfo{FullMethod: "/" + e.service + "/" + exportMethod}}
}

// export is a grpc.MethodHandler, which is called before the request is read. Unlike a generated one it reads
// inside the interceptors, so a sender that they turn away costs no memory. They are given an empty message.
//
//nolint:revive // gRPC sets the order of the parameters
func (s *grpcService) export(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
	stream, canRead := grpc.ServerTransportStreamFromContext(ctx).(messageStream)
	r := s.begin(ctx, func(why error) {
		if canRead {
			_ = stream.WriteStatus(grpcStatus(why)) // it fails only if the stream has ended
		}
	})
	defer r.close()
	admitted := false
	handle := func(ctx context.Context, _ any) (any, error) {
		admitted = true
		var err error
		if canRead {
			err = r.readMessage(stream)
		} else {
			err = r.readWhole(decode)
		}
		err = r.endReading(ctx, err)
		if err == nil {
			err = r.deliver(ctx, false)
		}
		if err != nil {
			return nil, grpcStatus(err).Err()
		}
		// gRPC would answer in the request's compression, and to set gzip up costs more than to scan a small request.
		_ = grpc.SetSendCompressor(ctx, encoding.Identity) // if it fails, the answer is only compressed
		// A message writes the fields that it does not know as they are.
		answer, response := new(emptypb.Empty), r.response()
		encoded, _ := response.MarshalProto() // it has no way to fail
		answer.ProtoReflect().SetUnknown(encoded)
		return answer, nil
	}
	// configgrpc always sets an interceptor.
	answer, err := intercept(ctx, new(emptypb.Empty), &s.info, handle)
	if code := status.Code(err); !admitted && (code == codes.Unauthenticated || code == codes.PermissionDenied) {
		_ = r.endReading(withSender(ctx), unauthenticated(""))
	}
	return answer, err
}

func grpcStatus(err error) *status.Status {
	_, s := answerTo(err)
	return s
}

// withSender does for a refused request what configgrpc's interceptor does for the others.
func withSender(ctx context.Context) context.Context {
	if sender, ok := peer.FromContext(ctx); ok {
		return client.NewContext(ctx, client.Info{Addr: sender.Addr})
	}
	return ctx
}

// encodingCounter is a stats.Handler that counts the requests with an unknown compression, which gRPC refuses before any handler runs.
type encodingCounter struct{ service *grpcService }

func (c encodingCounter) HandleRPC(ctx context.Context, event stats.RPCStats) {
	header, ok := event.(*stats.InHeader)
	if !ok || header.FullMethod != c.service.info.FullMethod || isPlain(header.Compression) || encoding.GetCompressor(header.Compression) != nil {
		return
	}
	r := c.service.begin(ctx, nil)
	defer r.close()
	_ = r.refuse(withSender(ctx), errEncoding)
}

func (encodingCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }

func (encodingCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

func (encodingCounter) HandleConn(context.Context, stats.ConnStats) {}
