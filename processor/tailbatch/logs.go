package tailbatch

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// Logs says how log records are sampled, in a logs pipeline.
type Logs struct {
	// SendFrom is the least severity that is sent whatever becomes of its trace.
	SendFrom string `mapstructure:"send_from"`
	// ErrorKeepsTrace has a record at ERROR or above keep its trace.
	ErrorKeepsTrace bool `mapstructure:"error_keeps_trace"`
}

// Validate checks the severity.
func (l *Logs) Validate() error {
	if l.rules().SendFrom == 0 {
		return fmt.Errorf("send_from must be TRACE, DEBUG, INFO, WARN, ERROR or FATAL, not %q", l.SendFrom)
	}
	return nil
}

func (l *Logs) rules() otlp.LogRules {
	return otlp.LogRules{SendFrom: otlp.ParseSeverity(l.SendFrom), ErrorKeepsTrace: l.ErrorKeepsTrace}
}

// logsProcessor gives log records to the sampler that has its id in a traces pipeline. If there is none, it starts one of its own.
type logsProcessor struct {
	settings  processor.Settings
	next      consumer.Logs
	instances *instances
	// ownsSampler says that the sampler is in no traces pipeline.
	isStarted, ownsSampler bool
}

func (p *logsProcessor) Start(ctx context.Context, h component.Host) error {
	same := p.instances
	switch {
	case job.Find(h) != nil:
		return errors.New("a job samples no logs")
	case len(same.logs) > 1:
		return errors.New("it may be in only one logs pipeline")
	case len(same.all) > 1 && same.config.Coordinator == nil:
		return errors.New("it is in several traces pipelines that do not hear each other, and logs can follow only one")
	}
	p.isStarted, p.ownsSampler = true, len(same.all) == 0
	if !p.ownsSampler {
		same.connectLogs()
		return nil
	}
	next, err := consumer.NewTraces(func(context.Context, ptrace.Traces) error {
		return errors.New("an earlier config left kept spans, and this one has no traces pipeline with this processor")
	})
	if err != nil {
		return err
	}
	same.all = append(same.all, &tailbatch{config: same.config, settings: p.settings, next: next, instances: same})
	return same.all[0].Start(ctx, h)
}

// connectLogs does so once both processors have started, and so the exporters behind them.
func (s *instances) connectLogs() {
	if l := s.all[0].live.Load(); l != nil && len(s.logs) > 0 && s.logs[0].isStarted {
		l.engine.SendLogsTo(s.logs[0].next)
	}
}

func (*logsProcessor) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

func (p *logsProcessor) ConsumeLogs(ctx context.Context, ld plog.Logs) error {
	if l := p.instances.all[0].live.Load(); l != nil {
		return l.engine.Logs.ConsumeLogs(ctx, ld)
	}
	return engine.ErrTooLate
}

// Shutdown stops the sampler, while the exporters of both signals still run. It does not if that would refuse spans which a
// processor ahead of it has acknowledged. Then the logs that are left stay in the journal.
func (p *logsProcessor) Shutdown(ctx context.Context) error {
	p.instances.isStopped.Store(true)
	if !p.isStarted || len(p.instances.all) == 0 {
		return nil
	}
	sampler := p.instances.all[0]
	if l := sampler.live.Load(); l != nil && !l.answersSenders && !p.ownsSampler {
		l.engine.SendLogsTo(nil)
		return nil
	}
	return sampler.Shutdown(ctx)
}
