package otlpraw

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/direct"
)

// otlpRaw is the receiver of one signal.
type otlpRaw struct {
	*servers
	signal *signal
}

// Start opens the ports when the last signal starts, since only then is every pipeline ready.
func (r *otlpRaw) Start(ctx context.Context, h component.Host) error {
	s, whyNot := r.signal, "only traces are sampled"
	if s.name == tracesName {
		s.sampler, whyNot = direct.Find(h)
		s.asBytes = whyNot == ""
	}
	for _, pipeline := range host.Pipelines(h) {
		if s.asBytes {
			s.logger.Info("Protobuf requests reach tailbatch as bytes, since it is first in the pipeline; JSON is decoded", zap.String("pipeline", pipeline))
		} else {
			s.logger.Info("Requests are decoded, as by the otlp receiver", zap.String("pipeline", pipeline), zap.String("because", whyNot), zap.Bool("memory_reserved", s.sampler != nil))
		}
	}
	r.started++
	if r.started < len(r.signals) {
		return nil
	}
	if err := r.startGRPC(ctx, h); err != nil {
		return err
	}
	return r.startHTTP(ctx, h)
}

// servers are those of all the signals of one receiver.
type servers struct {
	config   *otlpreceiver.Config
	settings receiver.Settings
	signals  []*signal
	started  int
	forget   func()

	grpc      *grpc.Server
	http      *http.Server
	listeners []*trackingListener
	serving   sync.WaitGroup

	stopOnce sync.Once
	// cutOff ends when a stop waits no longer for senders.
	cutOff    context.Context
	cutOffNow context.CancelFunc
}

func (s *servers) report(transport string) (*receiverhelper.ObsReport, error) {
	return receiverhelper.NewObsReport(receiverhelper.ObsReportSettings{ReceiverID: s.settings.ID, Transport: transport, ReceiverCreateSettings: s.settings})
}

func (s *servers) serve(h component.Host, protocol string, listener net.Listener, serve func(net.Listener) error) {
	s.settings.Logger.Info("Starting "+protocol+" server", zap.Stringer("endpoint", listener.Addr()))
	tracking := &trackingListener{Listener: listener}
	s.listeners = append(s.listeners, tracking)
	s.serving.Go(func() {
		if err := serve(tracking); err != nil && !errors.Is(err, grpc.ErrServerStopped) && !errors.Is(err, http.ErrServerClosed) {
			componentstatus.ReportStatus(h, componentstatus.NewFatalErrorEvent(err))
		}
	})
}
