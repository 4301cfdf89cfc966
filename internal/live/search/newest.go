package search

import (
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// newestHits keeps so many traces, by the start of their newest match. It is safe for concurrent use.
type newestHits struct {
	most int
	// floor is the start below which no hit can get in.
	floor atomic.Uint64

	mu     sync.Mutex
	starts map[pcommon.TraceID]uint64
}

func newNewestHits(most int) *newestHits {
	return &newestHits{most: most, starts: map[pcommon.TraceID]uint64{}}
}

func (n *newestHits) add(h Hit) {
	if h.Start < n.floor.Load() {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.starts[h.ID] = max(n.starts[h.ID], h.Start)
	if len(n.starts) >= 2*n.most {
		n.trim()
	}
}

// trim is called with the lock held.
func (n *newestHits) trim() []Hit {
	hits := make([]Hit, 0, len(n.starts))
	for id, start := range n.starts {
		hits = append(hits, Hit{id, start})
	}
	slices.SortFunc(hits, newestFirst)
	if len(hits) < n.most {
		return hits
	}
	for _, h := range hits[n.most:] {
		delete(n.starts, h.ID)
	}
	n.floor.Store(hits[n.most-1].Start)
	return hits[:n.most]
}

func (n *newestHits) list() []Hit {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.trim()
}
