package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/extension/xextension/storage"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/direct"
	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/recall"
	"github.com/tailbatch/tailbatch/internal/live/siblings"
	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/settings"
	"github.com/tailbatch/tailbatch/internal/status"
)

// live adapts an engine to the Collector.
type live struct {
	changer
	engine.Inquiries
	config   *settings.Config
	logger   *zap.Logger
	policies *policy.Set
	seat     siblings.Seat

	engine *engine.Engine
	// core is only for its Scanner and Gate, which need no lock.
	core     *core.Core
	clocks   *policy.Timings
	nameless sync.Once
	unwatch  func()
}

func (p *tailbatch) startLive(ctx context.Context, h component.Host, from exchange.Connector) error {
	policies, err := policy.Compile(p.config.Policies, p.config.PolicyOptions(p.settings.TelemetrySettings))
	if err != nil {
		return err
	}
	if p.config.Recall.HasValue() && p.siblings.Size.Load() > 1 {
		return errors.New("recall: this processor is in several pipelines; give each an id and a directory of its own")
	}
	l := &live{config: p.config, logger: p.settings.Logger, policies: policies, clocks: policies.NewTimings(), seat: p.siblings.Seat(p.settings.ID, host.Pipeline(h))}
	c := engine.Config{Config: p.config.Core(policies), MinPeers: p.config.MinPeers, Next: p.next, Report: func(err error) { report(h, err) }}
	c.Name, c.Logger, c.Siblings = p.settings.ID.String(), l.logger, int(p.siblings.Size.Load())-1
	if only, between := host.OnlyExporter[export.EncodedExporter](h, p); only && between == 0 {
		c.Route = export.Direct
		l.logger.Info("Kept spans reach the exporter as bytes, since otlp_raw alone follows this processor")
	} else if only {
		c.Route = export.Processed
	}
	if id := p.config.Storage; id != nil {
		extension, ok := h.GetExtensions()[*id].(storage.Extension)
		if !ok {
			return fmt.Errorf("storage: %q is not a storage extension listed in service::extensions", id)
		}
		if c.Store, err = store.Connect(ctx, extension, p.settings.ID, p.config.MaxDiskMiB<<20, l.logger); err != nil {
			return fmt.Errorf("storage: %w", err)
		}
	}
	if from != nil {
		l.node, c.Member.Node = from.Node(), from.Node()
		c.Log, err = from.Connect()
		if err != nil && c.Store != nil {
			err = errors.Join(err, c.Store.Close(ctx))
		}
		if err != nil {
			return err
		}
	}
	c.Earlier = l.seat.Take()
	c.Prepare = func(n *core.Core) {
		l.core = n
		if from != nil {
			n.Scanner.Counted = l.seat.Counted()
		}
	}
	if r := p.config.Recall.Get(); r != nil {
		c.RecallDisk = &recall.Directory{Path: r.Directory}
	}
	closeLog := func() {}
	if d := p.config.DecisionLog.Get(); d != nil {
		log := audit.NewDecisionLog(l.logger, d.MaxPerSecond)
		c.Verdicts, closeLog = log.Write, log.Close
	}
	l.engine = engine.Start(c)
	l.changes, l.Inquiries = l.engine.Changes, l.engine.Inquiries
	l.describePolicies()

	stopMetrics, err := p.startMetrics(&l.engine.Stages, func(m instruments) error { return m.registerLive(l) })
	hide, withdraw := status.Show(h, c.Name, l), direct.Offer(h, p, l, p.config.DryRun)
	l.unwatch = func() {
		withdraw()
		hide()
		stopMetrics()
		closeLog()
	}
	p.live, p.consume = l, l.consume
	p.shutdown = func(ctx context.Context) error { return l.shutdown(ctx, host.Reloading()) }
	return err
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

func (l *live) consume(ctx context.Context, td ptrace.Traces) error {
	if td.SpanCount() == 0 {
		return nil
	}
	defer l.engine.Stages.Ingest.Since(time.Now())
	l.clocks.Sample(ctx, func() ptrace.Traces { return td })
	return l.add(ctx, l.core.Scanner.Scan(ctx, td), direct.Reserved(ctx, l))
}

func (l *live) add(ctx context.Context, r *intake.Request, inFlight int) error {
	defer l.core.Scanner.Reuse(r)
	if len(l.config.MetadataKeys) > 0 && len(r.Tenant.Metadata) == 0 {
		l.nameless.Do(func() {
			l.logger.Warn("A request has none of metadata_keys, and all such are one tenant; does the receiver have include_metadata: true?")
		})
	}
	return l.engine.Consume(ctx, r, inFlight)
}

// Door implements direct.Sampler.
func (l *live) Door() *engine.Door { return l.engine.Door }

// Take implements direct.Sampler.
func (l *live) Take(ctx context.Context, t *engine.Ticket, data []byte, begin func(spans int)) error {
	defer l.engine.Stages.Ingest.Since(time.Now())
	r, err := l.core.Scanner.ScanEncoded(ctx, data, t.Grow)
	switch {
	case errors.Is(err, otlp.ErrTooHeavy):
		return t.Refuse(l.tooHeavy())
	case err != nil || len(r.Owners) == 0:
		return err
	}
	begin(len(r.Owners))
	if len(data) <= buffer.MaxBytes {
		l.clocks.Sample(ctx, func() ptrace.Traces {
			td, _ := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(r.OTLP) // it has been scanned
			return td
		})
	}
	return l.add(ctx, r, t.Bytes())
}

// ReserveDecoded implements direct.Sampler.
func (l *live) ReserveDecoded(t *engine.Ticket, weight int) error {
	if weight > l.core.Scanner.MaxWeight {
		return t.Refuse(l.tooHeavy())
	}
	return t.GrowToDecode(weight)
}

func (l *live) tooHeavy() error {
	return l.core.Admission.TooLarge(fmt.Sprintf("decoded, it would take over %d MiB", l.core.Scanner.MaxWeight>>20))
}

func (l *live) shutdown(ctx context.Context, reloading bool) error {
	defer l.unwatch()
	l.engine.Door.Close()
	if !reloading {
		return l.engine.Stop(ctx)
	}
	l.seat.Park(l.engine.HandOver(ctx), l.logger)
	return nil
}
