package wire

import (
	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Place is an entry's place in the log.
type Place struct{ Epoch, Sequence uint64 }

// Features is what a member can do. Each is used only while every member has it.
type Features uint32

// These are exchange.proto's Feature, which says what each means.
const (
	ReadsVersion2 Features = 1 << iota
	Presumes
	TakesBriefs
	TakesChanges
	Replies
	MixesBriefs
	// The rest are read of each member by itself.
	HoldsCap
	// PairsCalls depends on the config.
	PairsCalls
	Searches
	// AllFeatures are those that every node of this release has.
	AllFeatures = ReadsVersion2 | Presumes | TakesBriefs | TakesChanges | Replies | MixesBriefs | HoldsCap | Searches
)

// Tick is a live member's message. An empty one is the heartbeat.
type Tick struct {
	Channel, Policies uint64
	Node              string
	// Seen is the watermark: the last entry that the member had read when it
	// wrote all its evidence so far. It is zero if more evidence follows.
	Seen Place
	// Leaving says that the member will have no more evidence.
	Leaving   bool
	Features  Features
	Summaries []TraceSummary
	Verdicts  []TraceVerdict
	Load      Load
	// Keys is the traffic that the member has counted for the adaptive policy since it last told of it.
	Keys []evidence.KeyCount
	// Questions has a hash of each condition's question, for readers with other policies. Nominating are the
	// conditions for which they should nominate a trace. Described says that both are there.
	Described  bool
	Questions  []uint64
	Nominating evidence.ConditionSet
	Changes    Changes

	// Only version 2 has the rest. Demand is what has newly asked for each budget.
	Demand []int64
	// Owners is a hash of those that have all the member's briefs, up to when it had read the entry Briefed.
	Owners  uint32
	Briefed uint64
	// Calls are the hashes of traces that the member owns, and wants nominated.
	Calls []uint32
	// Names go with Questions, and have a hash of each policy's name.
	Names []uint32
	// Overlaps are the hashes of kept traces that the member has seen a second policy match.
	Overlaps []uint32
}

// Load is what the member has counted for the fleet's cap since its last message.
type Load struct {
	// Wanted counts the traces that its own spans would make it nominate or keep, but for the cap.
	Wanted uint64
	// Admitted counts those of them that the cap let through.
	Admitted uint64
	// Kept counts its spans of the traces that are kept, or look as if they will be.
	Kept uint64
}

// TraceSummary covers every span of the trace that the member has received.
type TraceSummary struct {
	Key     evidence.TraceKey
	Summary evidence.Summary
	// Linked says that a kept trace links to this one, and Lost that the member has dropped spans of it.
	Linked, Lost bool
	Matches      evidence.Matches
}

// TraceVerdict can be read under any policies, but for the verdict's indexes.
type TraceVerdict struct {
	Key evidence.TraceKey
	// Round is 1, and one more for each Pass that late evidence has reopened.
	// The first verdict of a round in the log holds.
	Round   uint16
	Verdict evidence.Verdict
	// Cause is the index of the policy to name for it, or evidence.NoPolicy.
	Cause uint16
	// Linked says that only a link kept the trace, so its own links keep nothing.
	Linked bool
	// Conditions are those that the verdict knew of. A Pass holds until another turns up.
	Conditions evidence.ConditionSet
	// Rule is the id of the one that alone kept the trace, or evidence.ByRequest, or 0.
	Rule uint64
}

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

// Receipt says that the Briefs, or the Halves, with its message's counter have been taken in.
type Receipt struct{}
