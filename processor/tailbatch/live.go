package tailbatch

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
)

// live adapts an engine to the Collector.
type live struct {
	engine.Commands
	engine.Queries
	engine *engine.Engine

	id             component.ID
	pipeline, node string
	// logsPipeline is empty unless it samples logs.
	logsPipeline   string
	answersSenders bool
	config         *Config
	logger         *zap.Logger
	policies       *policy.Set
	// directory is that of the journal, if there is one.
	directory string
	unwatch   func()
}

func (p *tailbatch) startLive(h component.Host, from exchange.Connector) error {
	policies, err := policy.Compile(p.config.Policies, p.config.policyOptions(p.settings.TelemetrySettings))
	if err != nil {
		return err
	}
	pipeline := host.PipelineOf(p.settings.ID, h)
	l := &live{id: p.settings.ID, pipeline: pipeline.Name, config: p.config, logger: p.settings.Logger, policies: policies}
	if !host.IsComplete() {
		l.logger.Warn("This distribution lacks the pipelinecheck converter or the preset provider, and the sampler needs both for its speed, its memory limit and its reloads",
			zap.String("fix", "add them to the builder config"))
	}
	c := engine.Config{Config: p.config.Core(policies), MinPeers: p.config.MinPeers, Next: p.next, Report: func(err error) { report(h, err) }}
	c.Name = l.id.String()
	c.Logger = l.logger
	c.Siblings = len(p.instances.all) - 1
	c.AnswersSenders = slices.Index(pipeline.Processors, l.id) == 0 && !slices.ContainsFunc(pipeline.Receivers, func(id component.ID) bool {
		return id.Type().String() != "otlp" && id.Type().String() != "otlp_raw"
	})
	l.answersSenders = c.AnswersSenders
	if c.HasLogs = len(p.instances.logs) > 0 && p == p.instances.all[0]; c.HasLogs {
		logs := host.LogsPipelineOf(l.id)
		l.logsPipeline, c.LogRoute = logs.Name, routeFrom(l.id, logs)
	}
	c.Route = routeFrom(l.id, pipeline)
	if c.Route == export.Direct {
		l.logger.Info("Kept spans reach the exporter as bytes, since otlp_raw alone follows this processor")
	}
	place, err := p.findJournal(h, pipeline)
	if err != nil {
		return err
	}
	var wasOpen *journal.Journal
	if c.Earlier = host.TakeWindow(l.id, l.pipeline); c.Earlier != nil {
		wasOpen = c.Earlier.Journal
	}
	moveBack := notePlace(wasOpen, l.logger)
	if c.Journal, err = openJournal(place, &c.Config, wasOpen); err != nil {
		return err
	}
	if place != nil {
		l.directory = place.path
	}
	if from != nil {
		l.node = from.Node()
		c.Member.Node = l.node
		c.Counted = p.instances.countedElsewhere(p)
		c.Log, err = from.Connect()
		if err != nil && c.Journal != nil {
			moveBack()
			err = errors.Join(err, c.Journal.Close(journal.Patience))
		}
		if err != nil {
			return err
		}
	}
	closeLog := func() {}
	if d := p.config.DecisionLog.Get(); d != nil {
		log := audit.NewDecisionLog(l.logger, d.MaxPerSecond)
		c.Verdicts = log.Write
		closeLog = log.Close
	}
	l.engine = engine.Start(c)
	l.Commands = l.engine.Commands
	l.Queries = l.engine.Queries
	l.describePolicies()

	stopMetrics, err := p.startMetrics(&l.engine.Stages, func(m instruments) error { return m.registerLive(l) })
	hide := status.Show(h, c.Name, l)
	stopLimiting := host.LimitGarbage(l.engine.IsNearlyFull)
	l.unwatch = func() {
		stopLimiting()
		hide()
		stopMetrics()
		closeLog()
	}
	p.live.Store(l)
	p.instances.connectLogs()
	p.consume = l.engine.Input.ConsumeTraces
	p.shutdown = func(ctx context.Context) error {
		if host.Reloading() && !host.WasReady(h, true) {
			moveBack()
		}
		// After a failed start the process ends, so the window must not be parked. Spans that have come show that the receivers did start.
		return l.shutdown(ctx, host.Reloading() && host.WasReady(h, l.engine.Input.WasUsed()))
	}
	return err
}

// routeFrom says what lies between a sampler and an otlp_raw exporter.
func routeFrom(sampler component.ID, p host.Pipeline) export.Route {
	switch {
	case len(p.Exporters) != 1 || p.Exporters[0].Type().String() != "otlp_raw":
		return export.Shared
	case p.Processors[len(p.Processors)-1] != sampler:
		return export.Processed
	}
	return export.Direct
}

func report(h component.Host, err error) {
	event := componentstatus.NewEvent(componentstatus.StatusOK)
	if err != nil {
		event = componentstatus.NewRecoverableErrorEvent(err)
	}
	componentstatus.ReportStatus(h, event)
}

func (l *live) describePolicies() {
	if len(l.config.Policies) == 0 {
		l.logger.Warn("There are no policies, so no trace is kept")
	}
	for _, d := range l.policies.Describe() {
		name := zap.String("policy", d.Name)
		if d.Exact {
			l.logger.Info("Policy is exact", name)
		} else {
			l.logger.Info("Policy is exact under a condition", name, zap.String("condition", d.Condition))
		}
		if d.NominatesAll {
			l.logger.Info("Policy nominates nearly every trace, so the exchange grows with the traffic", name)
		}
	}
}

func (l *live) shutdown(ctx context.Context, reloading bool) error {
	defer l.unwatch()
	if !reloading {
		return l.engine.Stop(ctx)
	}
	host.ParkWindow(l.id, l.pipeline, l.engine.HandOver(ctx), l.logger)
	return nil
}
