package otlpraw

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"
	"go.opentelemetry.io/collector/service/hostcapabilities"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/live/engine"
)

// otlpRaw is the receiver of one of the signals.
type otlpRaw struct {
	*servers
}

// Start opens the ports when the last signal starts, since only then is every pipeline ready.
func (r *otlpRaw) Start(ctx context.Context, h component.Host) error {
	r.started++
	if r.started < len(r.signals) {
		return nil
	}
	for _, s := range r.signals {
		s.findWay(h, host.PipelinesFedBy(r.settings.ID, s.name))
		if s.name == tracesName {
			r.counter = s.sampler
		}
	}
	if err := r.startGRPC(ctx, h); err != nil {
		return err
	}
	return r.startHTTP(ctx, h)
}

// findWay works out, and logs, how requests reach their pipelines.
func (s *signal) findWay(h component.Host, pipelines []host.Pipeline) {
	var whyNot string
	s.sampler, whyNot = findSampler(h, pipelines)
	s.asBytes = whyNot == ""
	if s.name == tracesName {
		s.reporter = findReporter(h, pipelines)
	} else {
		s.passesBy = passesBy(pipelines)
	}
	for _, p := range pipelines {
		switch name := zap.String("pipeline", p.Name); {
		case s.asBytes:
			s.logger.Info("Protobuf requests reach tailbatch as bytes, since it is first in the pipeline; JSON is decoded", name)
		case s.passesBy:
			s.logger.Info("Requests are passed on as they come, and the sender gets the backend's answer", name)
		case s.reporter == nil:
			s.logger.Info("Requests are decoded, as by the otlp receiver", name, zap.String("because", whyNot), zap.Bool("memory_reserved", s.sampler != nil))
		}
	}
}

// findSampler returns the sampler that reserves the memory of requests, or nil. Unless that can also take them as bytes, it says why.
func findSampler(h component.Host, pipelines []host.Pipeline) (roomiest *engine.Input, whyDecoded string) {
	whyDecoded = "the pipeline has no live tailbatch processor"
	for _, p := range pipelines {
		for i, id := range p.Processors {
			input := inputOf(h, id, p.Name)
			if input == nil {
				continue
			}
			if i == 0 && len(pipelines) == 1 {
				return input, ""
			}
			whyDecoded = "another processor comes before tailbatch"
			// A trial must set no limit for the pipelines beside it.
			if !input.DryRun && (roomiest == nil || input.Memory.Limit() > roomiest.Memory.Limit()) {
				roomiest = input
			}
			break
		}
	}
	if len(pipelines) > 1 {
		whyDecoded = fmt.Sprintf("it feeds %d pipelines", len(pipelines))
	}
	return roomiest, whyDecoded
}

func findReporter(h component.Host, pipelines []host.Pipeline) job.Reporter {
	j := job.Find(h)
	if j == nil || len(pipelines) != 1 || len(pipelines[0].Processors) > 0 || len(pipelines[0].Exporters) != 1 || pipelines[0].Exporters[0].Type().String() != "checksum" {
		return nil
	}
	return j.Components.Reporter
}

func inputOf(h component.Host, processor component.ID, pipeline string) *engine.Input {
	if factories, ok := h.(hostcapabilities.ComponentFactory); ok {
		if finder, ok := factories.GetFactory(component.KindProcessor, processor.Type()).(engine.InputFinder); ok {
			return finder.Input(processor, pipeline)
		}
	}
	return nil
}

// servers are those of all the signals of one receiver.
type servers struct {
	config   *otlpreceiver.Config
	settings receiver.Settings
	signals  []*signal
	started  int
	forget   func()
	// counter is the sampler of traces, or nil. It counts the refusals of every signal.
	counter *engine.Input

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
