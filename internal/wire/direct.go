package wire

import (
	"github.com/zeebo/xxh3"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Brief is a short summary, for the trace's owner.
type Brief struct {
	Hash uint32
	// Spans counts those since the last brief of the trace.
	Spans uint32
	// Start and End are in milliseconds, rounded outwards. Zero means none is known.
	Start, End int64
}

// Briefs go to one owner, outside the log, which answers with a Receipt.
type Briefs struct {
	List []Brief
	// Bounds are those of the writer's policies, which the owner may not share.
	Bounds evidence.Bounds
	// Uncounted leaves out every Brief's Spans.
	Uncounted bool
}

// Receipt says that the Briefs with its message's counter have been taken in.
type Receipt struct{}

// Hash stands for the trace in a Brief. Traces that share one are only nominated more often.
func (k Key) Hash() uint32 { return uint32(xxh3.HashSeed(k.ID[:], k.Tenant)) }
