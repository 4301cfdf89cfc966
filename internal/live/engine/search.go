package engine

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/live/search"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// The spans of one answer may take, compressed, a share of max_memory_mib on top of it.
const answerShare, leastAnswerBytes = 16, 4 << 20

// Search implements search.Fleet.
func (q Queries) Search(ctx context.Context, request search.Request) (found status.FleetAnswers[search.Reply], err error) {
	e, s := q.engine, q.engine.Stats()
	if s.Stalled {
		return found, errStalled
	}
	if tenant := otlp.TenantOf(ctx, e.config.TenantKeys); len(tenant.Metadata) > 0 {
		request.Tenant = tenant.ID
	}
	var room atomic.Int64
	room.Store(int64(max(e.config.MaxBytes/answerShare, leastAnswerBytes)))
	var replies sync.Map
	var asking sync.WaitGroup
	for _, m := range s.Members {
		if m.Self || isDue(m) && s.LogErr == nil && m.Features&wire.Searches != 0 {
			asking.Go(func() {
				if reply, answered := e.searches.Ask(ctx, m.ID, &request, &room); answered {
					replies.Store(m.ID, reply)
				}
			})
		}
	}
	asking.Wait()
	found = peers.SortAnswers(slices.Concat(s.Members, s.LostNodes), func(m peers.Member) (search.Reply, bool) {
		stored, _ := replies.Load(m.ID)
		reply, answered := stored.(search.Reply)
		return reply, answered
	})
	found.Apart = s.LogErr != nil || s.MissingPeers > 0 || !s.Met
	return found, nil
}

// searchedNode is the engine's search.Node.
type searchedNode struct{ engine *Engine }

// locked does nothing once the run has freed its window.
func (n searchedNode) locked(do func(*core.Core)) {
	e := n.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.run.State() != core.Ended {
		do(e.core)
	}
}

func (n searchedNode) Held(ofLogs bool) (records []search.HeldRecord) {
	n.locked(func(c *core.Core) {
		if n.engine.run.IsMember() {
			n.engine.collect()
		}
		for held, tenant := range c.Spool.Held(ofLogs) {
			records = append(records, search.HeldRecord{Tenant: tenant, Copy: func() (packed []byte) {
				n.locked(func(*core.Core) { packed = bytes.Clone(held.Packed.Items) })
				return packed
			}})
		}
	})
	return records
}

func (n searchedNode) Verdict(key evidence.TraceKey) (isKept, isWaiting bool) {
	n.locked(func(c *core.Core) {
		if e, known := c.Decider.Traces.Explain(key); known {
			isKept, isWaiting = e.Kind == evidence.Keep, e.Held > 0
		}
	})
	return isKept, isWaiting
}

func (n searchedNode) Reach() (time.Duration, []string) {
	s := n.engine.Stats()
	return s.Journal.Reach, peers.Gone(slices.Concat(s.Members, s.LostNodes))
}
