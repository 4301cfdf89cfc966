package tailbatch

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/processor"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/job"
)

// tailbatch starts the shell that its coordinator calls for.
type tailbatch struct {
	config   *Config
	settings processor.Settings
	next     consumer.Traces
	shell    shell
}

// shell runs the window's state machine with goroutines and a clock.
type shell interface {
	consume(context.Context, ptrace.Traces) error
	shutdown(context.Context) error
}

func (p *tailbatch) Start(ctx context.Context, host component.Host) error {
	var found exchange.Connector
	var named *job.Job
	if id := p.config.Coordinator; id != nil {
		owner, ok := host.GetExtensions()[*id].(job.Owner)
		if !ok {
			return fmt.Errorf("coordinator: %q is not a coordinator listed in service::extensions", id)
		}
		named = owner.Job()
		found, _ = owner.(exchange.Connector)
	}
	p.config.Upstream.warn(p.settings.Logger)
	var started shell
	var err error
	switch {
	case named != job.Find(host):
		return errors.New("coordinator must name the coordinator of this collector's job")
	case named != nil:
		if err = p.config.checkForJob(); err == nil {
			started, err = startJob(p, named)
		}
	case p.config.Window != windowConfig{}:
		return fmt.Errorf("window %w", job.ErrNoJob)
	default:
		started, err = startLive(ctx, p, host, found)
	}
	if err == nil {
		p.shell = started
	}
	return err
}

func (*tailbatch) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

func (p *tailbatch) ConsumeTraces(ctx context.Context, td ptrace.Traces) error {
	return p.shell.consume(ctx, td)
}

func (p *tailbatch) Shutdown(ctx context.Context) error {
	if p.shell == nil {
		return nil
	}
	return p.shell.shutdown(ctx)
}

// nudge wakes the goroutine that waits on c, which must have room for one.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
