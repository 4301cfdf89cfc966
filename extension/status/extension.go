package status

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"

	"github.com/tailbatch/tailbatch/internal/status"
)

// shutdownGrace is the longest that stopping waits for open pages to be told how a job ended.
const shutdownGrace = time.Second

var _ status.Page = (*page)(nil)

type page struct {
	sources
	searches  searchHandler
	telemetry component.TelemetrySettings
	server    *http.Server
	running   sync.WaitGroup

	// stopping ends at Shutdown. watchers counts the requests that wait for that.
	stopping context.Context
	stop     context.CancelFunc
	watchers atomic.Int64
}

func newPage(c *Config, telemetry component.TelemetrySettings) *page {
	p := &page{sources: sources{config: c}, telemetry: telemetry}
	p.searches = searchHandler{sources: &p.sources, turns: make(chan struct{}, mostSearches)}
	p.stopping, p.stop = context.WithCancel(context.Background())
	return p
}

func (p *page) Start(ctx context.Context, host component.Host) error {
	server, err := p.config.ToServer(ctx, host.GetExtensions(), p.telemetry, p.routes())
	if err != nil {
		return err
	}
	listener, err := p.config.ToListener(ctx)
	if err != nil {
		return err
	}
	p.server = server
	p.running.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			componentstatus.ReportStatus(host, componentstatus.NewPermanentErrorEvent(err))
		}
	})
	p.running.Go(p.keepHistory)
	return p.startQueryServer(ctx, host)
}

func (p *page) Shutdown(ctx context.Context) error {
	watched := p.watchers.Load() > 0
	p.stop()
	if p.server == nil {
		return nil
	}
	defer p.running.Wait()
	if watched {
		ctx, cancel := context.WithTimeout(ctx, shutdownGrace)
		defer cancel()
		_ = p.server.Shutdown(ctx) // Close ends whatever is left
	}
	return p.server.Close()
}

func (p *page) keepHistory() {
	ticker := time.NewTicker(min(p.config.History/historyPoints, sampleEvery))
	defer ticker.Stop()
	for {
		select {
		case <-p.stopping.Done():
			return
		case <-ticker.C:
			p.sample()
		}
	}
}
