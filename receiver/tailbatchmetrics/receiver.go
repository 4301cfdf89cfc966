package tailbatchmetrics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/receiver/receiverhelper"
	"go.opentelemetry.io/collector/service/hostcapabilities"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/traffic"
)

// lastReportPatience bounds what a backend that is down adds to a stop.
const lastReportPatience = 2 * time.Second

// reporter hands the counts to its pipeline once an interval. They are cumulative, so a report that fails loses nothing.
type reporter struct {
	config *Config
	logger *zap.Logger
	report *receiverhelper.ObsReport
	next   consumer.Metrics

	// finder is nil until it has started.
	finder  engine.TrafficFinder
	stop    context.CancelFunc
	running sync.WaitGroup
}

func (r *reporter) Start(_ context.Context, h component.Host) error {
	var finder engine.TrafficFinder
	if factories, ok := h.(hostcapabilities.ComponentFactory); ok {
		finder, _ = factories.GetFactory(component.KindProcessor, r.config.Processor.Type()).(engine.TrafficFinder)
	}
	if finder == nil || !finder.CountsTraffic(r.config.Processor) {
		return fmt.Errorf("processor: %q must be a tailbatch processor in a traces pipeline, with span_metrics or service_graph", r.config.Processor)
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	r.finder = finder
	r.running.Go(func() { r.run(ctx) })
	return nil
}

// run reports as soon as the processor has started, which may be after this receiver, since a reload has emptied the exporter.
func (r *reporter) run(ctx context.Context) {
	ticker := time.NewTicker(engine.Tick / 10)
	defer ticker.Stop()
	for isFirst := true; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		inputs := r.finder.Inputs(r.config.Processor)
		if isFirst && inputs != nil {
			isFirst = false
			ticker.Reset(r.config.MetricsFlushInterval)
		}
		for _, in := range inputs {
			r.send(ctx, in.Traffic)
		}
	}
}

func (r *reporter) send(ctx context.Context, counter *traffic.Counter) {
	var failure error
	for metrics := range counter.Report(time.Now()) {
		points, op := metrics.DataPointCount(), r.report.StartMetricsOp(ctx)
		err := r.next.ConsumeMetrics(op, metrics)
		r.report.EndMetricsOp(op, "", points, err)
		failure = cmp.Or(failure, err)
	}
	if failure != nil && !errors.Is(ctx.Err(), context.Canceled) {
		r.logger.Warn("The pipeline refused span metrics; the next report has the same counts", zap.Error(failure))
	}
}

// Shutdown makes a last report at a stop. The Collector may stop this pipeline first, so the processor is told.
func (r *reporter) Shutdown(ctx context.Context) error {
	if r.finder == nil {
		return nil
	}
	r.stop()
	r.running.Wait()
	if host.Reloading() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, lastReportPatience)
	defer cancel()
	for _, in := range r.finder.Inputs(r.config.Processor) {
		in.Leave()
		if in.Traffic.HasNewSeries() {
			r.send(ctx, in.Traffic)
			time.Sleep(time.Millisecond) // Prometheus takes only one sample of a series for each
		}
		r.send(ctx, in.Traffic)
	}
	return nil
}
