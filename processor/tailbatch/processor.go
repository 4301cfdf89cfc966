package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/window"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// tailbatch does the work that its coordinator calls for: a job, or else live work.
type tailbatch struct {
	config    *Config
	settings  processor.Settings
	next      consumer.Traces
	instances *instances

	// These are set once it has started.
	consume  consumer.ConsumeTracesFunc
	shutdown component.ShutdownFunc
	live     atomic.Pointer[live]
}

func (p *tailbatch) Start(_ context.Context, h component.Host) error {
	var found exchange.Connector
	var named *job.Job
	if id := p.config.Coordinator; id != nil {
		owner, ok := h.GetExtensions()[*id].(job.Owner)
		if !ok {
			return fmt.Errorf("coordinator: %q is not a coordinator listed in service::extensions", id)
		}
		named = owner.Job()
		found, _ = owner.(exchange.Connector)
	}
	for _, unused := range p.config.Upstream.Unused(p.config.Coordinator == nil) {
		p.settings.Logger.Warn("This tail_sampling setting has no effect", zap.String("key", unused.Key), zap.String("instead", unused.Instead))
	}
	switch {
	case named != job.Find(h):
		return errors.New("coordinator must name the coordinator of this collector's job")
	case named != nil:
		return p.startJob(named, h)
	case p.config.Window != Window{}:
		return fmt.Errorf("window %w", job.ErrNoJob)
	}
	return p.startLive(h, found)
}

func (p *tailbatch) startJob(j *job.Job, h component.Host) error {
	if err := p.config.checkForJob(); err != nil {
		return err
	}
	options := p.config.policyOptions(p.settings.TelemetrySettings)
	options.TextAttributes = true
	options.AllSummaries = true
	policies, err := policy.Compile(p.config.Policies, options)
	if err != nil {
		return err
	}
	out, pipeline := window.Output{Next: p.next}, host.PipelineOf(p.settings.ID, h)
	out.IsOnlyReported = len(pipeline.Exporters) == 1 && pipeline.Exporters[0].Type().String() == "checksum"
	if routeFrom(p.settings.ID, pipeline) == export.Direct {
		out.Encoded = func(ctx context.Context, otlp []byte, spans int) error {
			return p.next.ConsumeTraces(export.WithDelivery(ctx, &export.Delivery{Route: export.Direct, OTLP: otlp, Spans: spans, SentOnce: true}), ptrace.NewTraces())
		}
	}
	s := window.StartSampler(window.SamplerConfig{
		Name: p.settings.ID.String(), Policies: policies, Clock: p.config.Window.clock(), MaxBytes: p.config.MaxMemoryMiB << 20,
	}, j, out)
	stopMetrics, err := p.startMetrics(&s.Stages, func(m instruments) error { return m.registerJob(s, j) })
	p.consume = func(ctx context.Context, _ ptrace.Traces) error { return s.Consume(ctx) }
	p.shutdown = func(context.Context) error {
		s.Stop()
		stopMetrics()
		return nil
	}
	return err
}

func (*tailbatch) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

func (p *tailbatch) ConsumeTraces(ctx context.Context, td ptrace.Traces) error {
	return p.consume(ctx, td)
}

func (p *tailbatch) Shutdown(ctx context.Context) error {
	p.instances.isStopped.Store(true)
	shutdown := p.shutdown
	p.shutdown = nil
	return shutdown.Shutdown(ctx)
}
