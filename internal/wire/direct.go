package wire

import (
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
