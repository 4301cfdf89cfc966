package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/members"
	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Parked is a window between two runs in one process.
type Parked struct {
	// Spans counts those that are lost if no run takes it. It is 0 if they are in storage.
	Spans int64

	member, counter, channel, policies uint64
	node                               string
	records                            *store.Memory
	draws                              decide.Draws
	// bytes is the memory that the window had.
	bytes int
	// These are for the status page.
	history  *core.Earlier
	reporter reporter
}

// takeHistory comes after the window is saved, which counts the kept spans that still waited.
func (p *Parked) takeHistory(e *Engine) {
	p.history = e.core.Handover.Leave()
	last := e.Stats()
	last.Stats = new(*last.Stats)
	last.Costs = e.core.Stats().Costs
	p.reporter = e.reporter.next(&last, e.config.MaxServices)
}

func (p *Parked) fill(e *Engine, spans int64) error {
	p.Spans, p.records, p.bytes = spans, new(store.Memory), e.core.Account.Used()
	to, err := store.Open(context.Background(), p.records, math.MaxInt64)
	if err != nil {
		return err
	}
	return e.core.Handover.Save(context.Background(), e.now(), to)
}

// identify lets a new run carry on as the member that its peers are waiting for.
func identify(c *Config) (member, counter uint64) {
	switch {
	case c.Store != nil:
		// With the name, two nodes started from copies of one disk are still two members.
		stored, starts := c.Store.Identity()
		return wire.Hash(fmt.Sprint(stored, c.Member.Node)) | 1, (starts - 1) * members.CountersPerRun
	case c.Earlier != nil && c.Earlier.records != nil:
		return c.Earlier.member, c.Earlier.counter + members.CountersPerRun
	}
	return rand.Uint64() | 1, 0
}

// restore reads back, on a goroutine, what an earlier run left.
func (e *Engine) restore() {
	earlier, account := e.config.Earlier, e.core.Account
	if e.config.Earlier = nil; earlier == nil {
		earlier = new(Parked)
	}
	// Until it is read, the earlier window's memory is spoken for.
	spokenFor := earlier.bytes
	account.Force(spokenFor)
	e.core.Handover.Begin(earlier.draws)
	go func() {
		defer close(e.restored)
		var err error
		if e.config.Store != nil {
			err = e.restoreFrom(e.config.Store, func(store.Key, int) {})
		}
		if earlier.records != nil {
			from, openErr := store.Open(context.Background(), earlier.records, math.MaxInt64)
			if err = errors.Join(err, openErr); openErr == nil {
				err = errors.Join(err, e.restoreFrom(from, func(key store.Key, grown int) {
					_, _ = from.Swap(context.Background(), nil, []store.Key{key}) // it is in memory
					grown = min(max(grown, 0), spokenFor)
					spokenFor -= grown
					account.Release(grown)
				}))
			}
		}
		if account.Release(spokenFor); err != nil {
			e.config.Logger.Error("Could not read back the whole window; the rest stays in storage for the next start", zap.Error(err))
		}
		e.endRestoring(earlier)
	}()
}

// restoreFrom tells done of each record, and of how much the window has grown.
func (e *Engine) restoreFrom(from *store.Store, done func(key store.Key, grown int)) error {
	ctx, handover := context.Background(), e.core.Handover
	for {
		found, err := from.Recover(ctx)
		if len(found) == 0 {
			return err
		}
		for _, f := range found {
			before := e.core.Account.Used()
			r := handover.Read(ctx, f, from == e.config.Store)
			e.mu.Lock()
			handover.Restore(e.now(), r)
			e.mu.Unlock()
			done(f.Key, e.core.Account.Used()-before)
		}
	}
}

func (e *Engine) endRestoring(earlier *Parked) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.core.Handover.End()
	if spans := e.core.Stats().Inherited; spans > 0 {
		e.config.Logger.Info("Took over the window of an earlier run", zap.Int64("spans", spans))
	}
	// A reload that changes storage or dry_run makes another member of this node. Nobody should wait for the old one.
	if log := e.config.Log; log != nil && earlier.member != 0 && (earlier.member != e.config.Member.ID || earlier.channel != e.config.Channel()) {
		e.publish(true, false)
		log.Publish(wire.Encode(wire.Message{
			Member: earlier.member, Counter: earlier.counter + members.CountersPerRun - 1,
			Tick: &wire.Tick{Channel: earlier.channel, Policies: earlier.policies, Node: earlier.node, Leaving: true, Features: wire.ReadsVersion2},
		}))
	}
}
