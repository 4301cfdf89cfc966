package tailbatch

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	// A Shutdown this soon after a SIGHUP is a reload.
	reloadWithin = 30 * time.Second
	// parkedFor is how long a window waits for the new config to have its processor.
	parkedFor = time.Minute
)

// process is what must outlast a reload, in which the collector builds every
// component anew and offers no way to pass anything on.
var process = struct {
	sync.Mutex
	running map[component.ID][]*reloadWatch
	parked  map[component.ID]*parked
}{running: map[component.ID][]*reloadWatch{}, parked: map[component.ID]*parked{}}

// reloadWatch listens for SIGHUP, since Shutdown is not told why it is called.
type reloadWatch struct {
	id      component.ID
	signals chan os.Signal
	// These are guarded by process.
	heard time.Time
	// shared is set if the id is in several pipelines, whose windows a new run could not tell apart.
	shared bool
}

func watchReload(id component.ID) *reloadWatch {
	w := &reloadWatch{id: id, signals: make(chan os.Signal, 1)}
	signal.Notify(w.signals, syscall.SIGHUP)
	process.Lock()
	defer process.Unlock()
	for _, other := range process.running[id] {
		w.shared, other.shared = true, true
	}
	process.running[id] = append(process.running[id], w)
	return w
}

func (w *reloadWatch) poll() {
	select {
	case <-w.signals:
		process.Lock()
		defer process.Unlock()
		w.heard = time.Now()
	default:
	}
}

// stop reports whether the window can be handed to a new run in this process.
func (w *reloadWatch) stop() bool {
	signal.Stop(w.signals)
	w.poll()
	process.Lock()
	defer process.Unlock()
	process.running[w.id] = slices.DeleteFunc(process.running[w.id], func(other *reloadWatch) bool { return other == w })
	return !w.shared && time.Since(w.heard) < reloadWithin
}

// identity lets a new run carry on as the member that its peers are waiting for.
type identity struct{ member, starts uint64 }

// counter puts this run's message numbers above those of all earlier runs.
func (i identity) counter() uint64 { return (i.starts - 1) << 36 }

func (s *liveShell) identify(earlier *parked) identity {
	switch {
	case s.disk != nil:
		// With the name, two nodes started from copies of one disk are still two members.
		stored, starts := s.disk.store.Identity()
		return identity{member: wire.Hash(fmt.Sprint(stored, s.node)) | 1, starts: starts}
	case earlier != nil:
		return identity{member: earlier.identity.member, starts: earlier.identity.starts + 1}
	}
	return identity{member: rand.Uint64() | 1, starts: 1}
}

// parked is a window between two runs.
type parked struct {
	identity identity
	records  *store.Memory
	expiry   *time.Timer
}

func (s *liveShell) park(ctx context.Context, unsent []*request) error {
	p := &parked{identity: s.identity, records: new(store.Memory)}
	to, err := store.Open(ctx, p.records, math.MaxInt64)
	if err == nil {
		err = s.stash(ctx, to, unsent)
	}
	if err != nil {
		return err
	}
	spans := s.read().Held + spansOf(unsent)
	logger, id := s.logger.With(zap.Int64("spans", spans)), s.reload.id
	logger.Info("Handing the window to the new config; if that fails to load, or has no processor with this id, these spans are lost")
	process.Lock()
	defer process.Unlock()
	process.parked[id] = p
	p.expiry = time.AfterFunc(parkedFor, func() {
		if takeParked(id) != nil {
			logger.Error("The new config has no such processor, so the spans in its window are lost")
		}
	})
	return nil
}

func takeParked(id component.ID) *parked {
	process.Lock()
	defer process.Unlock()
	p := process.parked[id]
	if delete(process.parked, id); p != nil {
		p.expiry.Stop()
	}
	return p
}
