package host

import (
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/journal"
)

// A reload shuts every component down and makes new ones. It does not tell Shutdown why it was called, and passes nothing on.
// Signals cannot tell either: a provider's watcher reloads with none, and of SIGHUP and SIGTERM together either may win.
// But at a stop the Collector shuts its config providers down before its components, and at a reload it keeps them.

// heldUpAfter is how long a window may wait for the new config before that is worth a warning.
const heldUpAfter = 10 * time.Second

// SetProviderOpen is for the preset provider, which the Collector makes and shuts down whether or not a config uses it.
func SetProviderOpen(open bool) {
	process.Lock()
	defer process.Unlock()
	process.providerOpen = open
}

// Reloading reports, during a component's Shutdown, whether the collector is not stopping.
// That is also so after a failed start, which the caller can rule out with WasReady.
func Reloading() bool { return IsComplete() }

// Readiness makes the extension that embeds it an extensioncapabilities.PipelineWatcher, which WasReady can ask.
type Readiness struct{ ready atomic.Bool }

// Ready is called once every component has started.
func (r *Readiness) Ready() error {
	r.ready.Store(true)
	return nil
}

// NotReady is called after a failed start too, so it tells nothing.
func (*Readiness) NotReady() error { return nil }

func (r *Readiness) wasReady() bool { return r.ready.Load() }

// WasReady reports whether every component of h has started. Only extensions are told, so without one of ours it returns guess.
func WasReady(h component.Host, guess bool) bool {
	for _, extension := range h.GetExtensions() {
		if watcher, ok := extension.(interface{ wasReady() bool }); ok {
			return watcher.wasReady()
		}
	}
	return guess
}

type parkedWindow struct {
	*engine.Parked
	logger *zap.Logger
	heldUp *time.Timer
}

// ParkWindow leaves a processor's window for the next config.
func ParkWindow(processor component.ID, pipeline string, window *engine.Parked, logger *zap.Logger) {
	logger = logger.With(zap.Int64("spans", window.Spans))
	if window.Spans > 0 {
		logger.Info("Handing the window to the new config; if that fails to load, or has no processor with this id, these spans are lost")
	}
	process.Lock()
	defer process.Unlock()
	if process.parked == nil {
		process.parked = map[place]parkedWindow{}
	}
	process.parked[place{processor, pipeline}] = parkedWindow{window, logger, time.AfterFunc(heldUpAfter, func() {
		logger.Warn("The reload is held up, and the window waits for it; a batch processor after the sampler does not stop until its backend is back")
	})}
}

// placeWindows gives each window to its processor in the same pipeline of a new config or,
// if the processor was and is in only one, in that one. It is called with the lock held.
func placeWindows(c *config) {
	windowsOf := map[component.ID]int{}
	for at := range process.parked {
		windowsOf[at.processor]++
	}
	placed := map[place]parkedWindow{}
	for at, w := range process.parked {
		w.heldUp.Stop()
		switch pipelines := c.pipelinesWith(at.processor); {
		case slices.ContainsFunc(pipelines, func(p Pipeline) bool { return p.Name == at.pipeline }):
			placed[at] = w
		case len(pipelines) == 1 && windowsOf[at.processor] == 1:
			placed[place{at.processor, pipelines[0].Name}] = w
		default:
			w.abandon()
		}
	}
	process.parked = placed
}

func (w parkedWindow) abandon() {
	if w.Spans > 0 {
		w.logger.Error("The new config has no such processor, so the spans in its window are lost")
	}
	if w.Journal != nil {
		w.logger.Warn("The new config has no such processor; the spans in its journal stay there for one that has", zap.Error(w.Journal.Close(journal.Patience)))
	}
}

// TakeWindow returns the window that was left for a processor, or nil.
func TakeWindow(processor component.ID, pipeline string) *engine.Parked {
	process.Lock()
	defer process.Unlock()
	at := place{processor, pipeline}
	defer delete(process.parked, at)
	return process.parked[at].Parked
}
