package status

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/config/configgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/extension/status/internal/jaeger"
	"github.com/tailbatch/tailbatch/internal/live/search"
)

const longestQuery = 30 * time.Second

// startQueryServer serves Jaeger's storage API, if the config asks for that, behind the same guards as the page's searches.
func (p *page) startQueryServer(ctx context.Context, host component.Host) error {
	config := p.config.queryServer()
	if config == nil {
		return nil
	}
	guard := func(ctx context.Context, handle func() error) error {
		if authority := metadata.ValueFromIncomingContext(ctx, ":authority"); !config.Auth.HasValue() && (len(authority) != 1 || !isAddressedToLoopback(authority[0])) {
			return grpcstatus.Error(codes.PermissionDenied, errNotAddressedHere.Error())
		}
		// A client that stops reading holds its handler up until the call ends, which it does when this returns.
		ctx, cancel := context.WithTimeout(ctx, longestQuery)
		defer cancel()
		done := make(chan error, 1)
		go func() { done <- p.searches.inTurn(ctx, handle) }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return grpcstatus.FromContextError(ctx.Err()).Err()
		}
	}
	server, err := config.ToServer(ctx, host.GetExtensions(), p.telemetry,
		configgrpc.WithGrpcServerOption(grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			var answer any
			if err := guard(ctx, func() (err error) {
				answer, err = next(ctx, request)
				return err
			}); err != nil {
				return nil, err
			}
			return answer, nil
		})),
		configgrpc.WithGrpcServerOption(grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return guard(stream.Context(), func() error { return next(service, stream) })
		})))
	if err != nil {
		return err
	}
	(&jaeger.Reader{Client: func() (search.Client, error) {
		client, err := searchClient(p.reports(), "")
		if err != nil {
			return nil, grpcstatus.Error(codes.Unavailable, err.Error())
		}
		return client, nil
	}}).Register(server)
	listener, err := config.NetAddr.Listen(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(p.stopping, server.Stop)
	p.running.Go(func() {
		if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			componentstatus.ReportStatus(host, componentstatus.NewPermanentErrorEvent(err))
		}
	})
	return nil
}
