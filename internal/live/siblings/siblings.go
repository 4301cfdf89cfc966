// Package siblings is what processors with one id share in one process: those that a
// reload makes one after another, and those that several pipelines have side by side.
package siblings

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/engine"
)

const (
	// parkedFor is how long a window waits for the new config to have its processor, and heldUpAfter when that is worth a word.
	parkedFor, heldUpAfter = time.Minute, 10 * time.Second
	// spansSeen is how many spans a pipeline may be behind another with the same ones.
	spansSeen = 1 << 17
)

// parked must outlast a reload, in which the Collector builds every factory anew and offers no way to pass anything on.
var parked = struct {
	sync.Mutex
	windows map[place]*waiting
}{windows: map[place]*waiting{}}

type waiting struct {
	*engine.Parked
	logger *zap.Logger
	timer  *time.Timer
}

type place struct {
	id       component.ID
	pipeline string
}

// Group is the processors of one config, of which each pipeline that lists its id has one.
type Group struct {
	// Size is final before any starts.
	Size atomic.Int32

	mu    sync.Mutex
	seats uint8
	// seen has the seat that first had each span, the newer ones first.
	seen [2]map[uint64]uint8
}

// Seat is one processor's.
type Seat struct {
	place
	group  *Group
	number uint8
}

// Seat adds a processor as it starts.
func (g *Group) Seat(id component.ID, pipeline string) Seat {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.seats++
	return Seat{place: place{id, pipeline}, group: g, number: g.seats}
}

// Park leaves a window for the next run.
func (s Seat) Park(window *engine.Parked, logger *zap.Logger) {
	logger = logger.With(zap.Int64("spans", window.Spans))
	if window.Spans > 0 {
		logger.Info("Handing the window to the new config; if that fails to load, or has no processor with this id, these spans are lost")
	}
	parked.Lock()
	defer parked.Unlock()
	parked.windows[s.place] = &waiting{Parked: window, logger: logger, timer: time.AfterFunc(heldUpAfter, func() {
		logger.Warn("The reload is held up, and the window waits for it; a batch processor after the sampler does not stop until its backend is back")
	})}
}

// Loading says that a new config is being loaded. A window that no processor of it takes is then let go.
func Loading() {
	parked.Lock()
	defer parked.Unlock()
	for at, w := range parked.windows {
		w.timer.Stop()
		w.timer = time.AfterFunc(parkedFor, func() {
			parked.Lock()
			defer parked.Unlock()
			if parked.windows[at] != w {
				return
			}
			delete(parked.windows, at)
			if w.Spans > 0 {
				w.logger.Error("The new config has no such processor, so the spans in its window are lost")
			}
		})
	}
}

// Take returns the window that was left in this pipeline or, if the id was and is in only one, in that. It is nil if there is none.
func (s Seat) Take() *engine.Parked {
	parked.Lock()
	defer parked.Unlock()
	from, candidates := s.place, 0
	for at := range parked.windows {
		if at.id == s.id {
			from, candidates = at, candidates+1
		}
	}
	if candidates != 1 || s.group.Size.Load() != 1 {
		from = s.place
	}
	w := parked.windows[from]
	if w == nil {
		return nil
	}
	delete(parked.windows, from)
	w.timer.Stop()
	return w.Parked
}

var seed = maphash.MakeSeed()

// Counted returns nil if the id is in one pipeline. Otherwise each is a member of the same fleet, and
// the result reports whether another has had a span, so that the fleet counts it once.
func (s Seat) Counted() func(pcommon.TraceID, pcommon.SpanID) bool {
	g := s.group
	if g.Size.Load() < 2 {
		return nil
	}
	return func(trace pcommon.TraceID, span pcommon.SpanID) bool {
		hash := maphash.Comparable(seed, struct {
			pcommon.TraceID
			pcommon.SpanID
		}{trace, span})
		g.mu.Lock()
		defer g.mu.Unlock()
		if first := max(g.seen[0][hash], g.seen[1][hash]); first != 0 {
			return first != s.number
		}
		if g.seen[0] == nil || len(g.seen[0]) == spansSeen {
			g.seen = [2]map[uint64]uint8{{}, g.seen[0]}
		}
		g.seen[0][hash] = s.number
		return false
	}
}
