package status

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/status"
)

var _ status.Page = (*page)(nil)

type page struct {
	config    *Config
	telemetry component.TelemetrySettings
	server    *http.Server
	stop      context.CancelFunc
	running   sync.WaitGroup

	// mu is held while a source is called, so that hiding it waits for the call.
	mu    sync.Mutex
	shown []*shown
}

type shown struct {
	id      string
	source  status.Source
	history history
}

// Show implements status.Page.
func (p *page) Show(id string, source status.Source) (hide func()) {
	s := &shown{id: id, source: source, history: history{lastAt: time.Now()}}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shown = append(p.shown, s)
	slices.SortStableFunc(p.shown, func(a, b *shown) int { return cmp.Compare(a.id, b.id) })
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.shown = slices.DeleteFunc(p.shown, func(other *shown) bool { return other == s })
	}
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
	ctx, p.stop = context.WithCancel(context.Background())
	p.running.Go(func() { p.keepHistory(ctx) })
	return nil
}

func (p *page) Shutdown(context.Context) error {
	if p.server == nil {
		return nil
	}
	p.stop()
	defer p.running.Wait()
	return p.server.Close()
}

func (p *page) keepHistory(ctx context.Context) {
	ticker := time.NewTicker(p.config.History / historyPoints)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		p.mu.Lock()
		for _, s := range p.shown {
			s.history.add(time.Now(), s.source.Snapshot())
		}
		p.mu.Unlock()
	}
}

// report is one source, as the page and its JSON have it.
type report struct {
	ID string `json:"id"`
	// Problems is empty if all is well.
	Problems []string `json:"problems"`
	status.Snapshot
	// History is oldest first.
	History []point `json:"history"`
	latest  point
}

func (p *page) reports() []report {
	p.mu.Lock()
	defer p.mu.Unlock()
	reports := []report{}
	for _, s := range p.shown {
		r := report{ID: s.id, Snapshot: s.source.Snapshot(), History: append([]point{}, s.history.points...)}
		if r.Live != nil {
			slices.SortFunc(r.Live.Members, func(a, b status.Member) int {
				return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Silence, b.Silence))
			})
		} else {
			slices.SortFunc(r.Job.Members, func(a, b status.JobMember) int { return cmp.Compare(a.Node, b.Node) })
		}
		r.latest = s.history.latest(time.Now(), r.Snapshot)
		r.Problems = problems(r)
		reports = append(reports, r)
	}
	return reports
}

// changers leaves out the further pipelines of a processor that has a coordinator, since the first one's fleet has them.
func (p *page) changers() (changers []status.Changer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range p.shown {
		if c, ok := s.source.(status.Changer); ok && (i == 0 || p.shown[i-1].id != s.id || c.Snapshot().Coordinator == nil) {
			changers = append(changers, c)
		}
	}
	return changers
}

func (p *page) explain(id pcommon.TraceID) []explanation {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := []explanation{}
	for _, s := range p.shown {
		source, ok := s.source.(status.Explainer)
		if !ok {
			continue
		}
		traces := source.Explain(id)
		if len(traces) == 0 {
			traces = []status.Trace{{State: traceUnknown}}
		}
		snapshot := s.source.Snapshot()
		for _, t := range traces {
			all = append(all, explain(s.id, t, snapshot))
		}
	}
	return all
}
