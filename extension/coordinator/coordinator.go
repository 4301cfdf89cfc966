package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/extension/extensioncapabilities"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/exchange"
	"github.com/tailbatch/tailbatch/internal/host"
	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/status"
)

var (
	_ extensioncapabilities.PipelineWatcher       = (*coordinator)(nil)
	_ extensioncapabilities.ConfigSnapshotWatcher = (*coordinator)(nil)
	_ exchange.Connector                          = (*coordinator)(nil)
	_ job.Owner                                   = (*coordinator)(nil)
)

type coordinator struct {
	host.Readiness
	config Config
	id     component.ID
	logger *zap.Logger

	server  *exchange.Server // nil unless embedded
	options []nats.Option
	job     *job.Job // nil in live work
	host    component.Host
	hide    func() // takes the job off the status page
	// cancelStop keeps the end of the job from stopping the collector.
	cancelStop func()
}

func (c *coordinator) Start(ctx context.Context, h component.Host) error {
	if err := c.prepare(ctx); err != nil {
		return err
	}
	config := c.config.Job.Get()
	if config == nil {
		return nil
	}
	if job.Find(h) != nil {
		return fmt.Errorf("%s: a collector can take part in only one job", c.id)
	}
	log, err := c.Connect()
	if err != nil {
		return err
	}
	c.job = job.New(job.Options{Config: *config, Node: c.config.Node, Hosts: c.server != nil, Log: log, Console: os.Stderr})
	c.host = h
	c.hide = status.Show(h, c.id.String(), c.job)
	c.cancelStop = func() {}
	return nil
}

// Job implements job.Owner.
func (c *coordinator) Job() *job.Job { return c.job }

func (c *coordinator) NotifyConfigSnapshot(_ context.Context, snapshot extensioncapabilities.ConfigSnapshot) error {
	if c.job == nil {
		return nil
	}
	l, err := layoutOf(snapshot.Effective())
	if err != nil {
		return err
	}
	c.job.Components.SetChecksumOnly(l.checksumOnly())
	return l.check(c.config.networked())
}

func (c *coordinator) Ready() error {
	if c.job != nil {
		c.job.Start()
		c.cancelStop = host.StopAfter(c.job.Context(), c.host)
	}
	return c.Readiness.Ready()
}

// NotReady comes before the pipelines stop, which they can do only once the job has let go of them.
func (c *coordinator) NotReady() error {
	if c.job != nil {
		c.cancelStop()
		c.job.Interrupt()
	}
	return nil
}

// Shutdown returns a failed job's cause, which makes the collector exit with status 1. The collector
// prints that behind words of its own, so the job has printed it first.
func (c *coordinator) Shutdown(ctx context.Context) error {
	var err error
	if c.job != nil {
		c.hide()
		c.cancelStop()
		err = c.job.Leave(ctx)
		c.job.Log.Close()
	}
	if c.server != nil {
		err = errors.Join(err, c.server.Close())
	}
	return err
}
