package wire

import (
	"math"

	"github.com/tailbatch/tailbatch/internal/evidence"
	pb "github.com/tailbatch/tailbatch/internal/wire/exchangepb"
)

// Place is an entry's place in the log.
type Place struct{ Epoch, Sequence uint64 }

// Features is what a member can do. Each is used only while every member has it.
type Features uint32

// The first release has none.
const (
	ReadsVersion2 = Features(pb.Feature_FEATURE_VERSION_2)
	Presumes      = Features(pb.Feature_FEATURE_PRESUMES)
	TakesBriefs   = Features(pb.Feature_FEATURE_BRIEFS)
	TakesChanges  = Features(pb.Feature_FEATURE_CHANGES)
	Replies       = Features(pb.Feature_FEATURE_REPLIES)
	MixesBriefs   = Features(pb.Feature_FEATURE_MIXED_BRIEFS)
	// HoldsCap alone is read of each member by itself.
	HoldsCap    = Features(pb.Feature_FEATURE_HOLDS_CAP)
	AllFeatures = ReadsVersion2 | Presumes | TakesBriefs | TakesChanges | Replies | MixesBriefs | HoldsCap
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
	// Questions has a hash of each leaf's question, for readers with other policies, and Anchors are the
	// leaves for which they should nominate a trace. Described says that both are there.
	Described  bool
	Questions  []uint64
	Nominating evidence.Conditions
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
	Conditions evidence.Conditions
	// Rule is the id of the one that alone kept the trace, or evidence.ByRequest, or 0.
	Rule uint64
}

func (c *coder) key(k *evidence.TraceKey) {
	c.uint(&k.Tenant)
	c.traceID(&k.ID)
}

// flags are the low bits of a varint, and rest is the others. The first release reads only the lowest.
func (c *coder) flags(rest *Features, bits ...*bool) {
	var all uint64
	if rest != nil {
		all = uint64(*rest) << len(bits)
	}
	for i, set := range bits {
		if *set {
			all |= 1 << i
		}
	}
	c.uint(&all)
	if !c.reading {
		return
	}
	for i, set := range bits {
		*set = all&(1<<i) != 0
	}
	if rest != nil {
		*rest = Features(all >> len(bits))
	}
}

func (t *Tick) code(c *coder) {
	c.fixed(&t.Channel)
	c.fixed(&t.Policies)
	c.text(&t.Node)
	c.uint(&t.Seen.Epoch)
	c.uint(&t.Seen.Sequence)
	c.flags(&t.Features, &t.Leaving)
	list(c, &t.Summaries, MaxRecords, func(s *TraceSummary, c *coder) {
		c.key(&s.Key)
		c.summary(&s.Summary)
		c.flags(nil, &s.Linked, &s.Lost)
	})
	list(c, &t.Verdicts, MaxRecords, func(v *TraceVerdict, c *coder) {
		c.key(&v.Key)
		number(c, &v.Round)
		number(c, &v.Verdict.Kind)
		number(c, &v.Cause)
		c.flags(nil, &v.Linked)
		c.uint(&v.Verdict.Threshold)
		list(c, &v.Verdict.Policies, math.MaxUint16, func(p *uint16, c *coder) { number(c, p) })
		list(c, &v.Verdict.Charges, math.MaxUint16, func(charge *evidence.Charge, c *coder) {
			number(c, &charge.Budget)
			c.uint(&charge.Cost)
		})
		c.leaves(&v.Conditions)
	})
	c.uint(&t.Load.Wanted)
	c.uint(&t.Load.Admitted)
	c.uint(&t.Load.Kept)
	list(c, &t.Keys, evidence.MaxAdaptiveKeys, func(k *evidence.KeyCount, c *coder) {
		c.fixed(&k.Key)
		c.uint(&k.Count)
	})
	t.codeEnd(c)
}

func (t *Tick) codeDescription(c *coder) {
	list(c, &t.Questions, evidence.MaxConditions, func(q *uint64, c *coder) { c.fixed(q) })
	c.leaves(&t.Nominating)
	if c.failed {
		t.Questions, t.Nominating = nil, evidence.Conditions{}
	}
	if c.reading {
		t.Described, c.failed = !c.failed, false
	}
}
