package otlpraw

import (
	"cmp"
	"context"
	"slices"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/config/configgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/live/engine"
)

const (
	tracesServiceName = "opentelemetry.proto.collector.trace.v1.TraceService"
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
	var options []configgrpc.ToServerOption
	messageBytes := cmp.Or(config.MaxRecvMsgSizeMiB<<20, defaultMessageBytes)
	if slices.ContainsFunc(s.signals, func(s *signal) bool { return s.sampler != nil }) {
		for _, option := range []grpc.ServerOption{
			grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(proto.Name)}), grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connectionWindow),
			grpc.RPCDecompressor(messageUnpacker{messageBytes}), //nolint:staticcheck // what replaces it would change gzip for the whole process
		} {
			options = append(options, configgrpc.WithGrpcServerOption(option))
		}
	}
	if s.grpc, err = config.ToServer(ctx, h.GetExtensions(), s.settings.TelemetrySettings, options...); err != nil {
		return err
	}
	for _, signal := range s.signals {
		if signal.sampler == nil {
			signal.register(s.grpc, report)
			continue
		}
		raw := rawService{signal, report, messageBytes}
		s.grpc.RegisterService(&grpc.ServiceDesc{ServiceName: tracesServiceName, Methods: []grpc.MethodDesc{{MethodName: "Export", Handler: raw.export}}}, nil)
	}
	listener, err := config.NetAddr.Listen(ctx)
	if err == nil {
		s.serve(h, "GRPC", listener, s.grpc.Serve)
	}
	return err
}

// message is a request that is not decoded. Its pieces are gRPC's, and must be freed.
type message struct{ pieces mem.BufferSlice }

// join puts the pieces in one buffer, and leaves only that on the ticket. What was unpacked is in one already.
func (m *message) join(ticket *engine.Ticket) (b *body, err error) {
	defer m.pieces.Free()
	b = &body{ticket: ticket}
	var whole mem.SliceBuffer
	if len(m.pieces) == 1 {
		whole, _ = m.pieces[0].(mem.SliceBuffer)
	}
	size := cmp.Or(cap(whole), bufferSize(m.pieces.Len()))
	if err := ticket.Grow(max(size-ticket.Bytes(), 0)); err != nil {
		return b, err
	}
	if ticket.Shrink(ticket.Bytes() - size); cap(whole) > 0 {
		b.data = whole
	} else {
		b.data = newBuffer(size)[:m.pieces.Len()]
		m.pieces.CopyTo(b.data)
	}
	return b, nil
}

// answer is a response that is already encoded.
type answer []byte

// codec leaves those two as they are, and gives all other messages to pdata's.
type codec struct{ encoding.CodecV2 }

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	m, ok := into.(*message)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	data.Ref()
	m.pieces.Free() // a sender may break the rules, and send two
	m.pieces = data
	return nil
}

func (c codec) Marshal(from any) (mem.BufferSlice, error) {
	if a, ok := from.(answer); ok {
		return mem.BufferSlice{mem.SliceBuffer(a)}, nil
	}
	return c.CodecV2.Marshal(from)
}

// rawService reads traces as bytes, into memory that it has reserved.
type rawService struct {
	*signal
	report       obsReport
	messageBytes int
}

// export is a grpc.MethodHandler, which is called before the request is read.
//
//nolint:revive // gRPC sets the order of the parameters
func (s rawService) export(_ any, ctx context.Context, read func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
	aborted := make(chan struct{})
	ticket := s.sampler.Door().Enter(ctx, func() { close(aborted) })
	defer ticket.Close()
	// gRPC tells nobody a request's size until it has read it all.
	limit := s.sampler.Door().Limit()
	if err := ticket.Grow(min(s.messageBytes, max(limit/16, min(s.messageBytes, limit)/8))); err != nil {
		return nil, statusOf(err)
	}
	m, err := readUnless(aborted, read)
	if err = cmp.Or(statusOf(ticket.Read()), err); err != nil {
		return nil, err
	}
	b, err := m.join(ticket)
	defer b.free()
	if err != nil {
		return nil, statusOf(err)
	}
	handle := func(ctx context.Context, _ any) (any, error) { return s.handle(ctx, ticket, b.data) }
	if intercept == nil {
		return handle(ctx, m)
	}
	return intercept(ctx, m, &grpc.UnaryServerInfo{FullMethod: "/" + tracesServiceName + "/Export"}, handle)
}

// readUnless reads on another goroutine, since only the handler's return can end a read that stalls.
func readUnless(aborted <-chan struct{}, read func(any) error) (*message, error) {
	m, done := new(message), make(chan error, 1)
	go func() { done <- read(m) }()
	select {
	case err := <-done:
		return m, err
	case <-aborted:
		return nil, engine.ErrBusy
	}
}

func (s rawService) handle(ctx context.Context, ticket *engine.Ticket, data []byte) (answer, error) {
	malformed, refusal := s.take(ctx, s.report, ticket, data)
	if malformed != nil {
		return nil, status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", malformed)
	}
	if refusal != nil {
		return nil, refusal
	}
	return s.response.MarshalProto()
}
