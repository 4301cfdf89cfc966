package wire

import (
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// Key names a trace in live work. Tenants never share a verdict.
type Key struct {
	// Tenant is a hash of the metadata_keys and their values, or 0 with none.
	Tenant uint64
	ID     pcommon.TraceID
}

// Place is an entry's place in the log.
type Place struct{ Epoch, Sequence uint64 }

// Tick is a live member's message. An empty one is the heartbeat.
type Tick struct {
	Channel, Policies uint64
	Node              string
	// Seen is the watermark: the last entry that the member had read when it
	// wrote all its evidence so far. It is zero if more evidence follows.
	Seen Place
	// Leaving says that the member will have no more evidence.
	Leaving   bool
	Summaries []TraceSummary
	Verdicts  []TraceVerdict
	Load      Load
	// Keys is the traffic that the member has counted for the adaptive policy since it last told of it.
	Keys []evidence.KeyCount
	// Questions has a hash of each leaf's question, for readers with other policies, and Anchors are the
	// leaves for which they should nominate a trace. Described says that both are there.
	Described bool
	Questions []uint64
	Anchors   evidence.Leaves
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
	Key     Key
	Summary evidence.Summary
	// Linked says that a kept trace links to this one.
	Linked bool
}

// TraceVerdict can be read under any policies, but for the verdict's indexes.
type TraceVerdict struct {
	Key Key
	// Round is 1, and one more for each Pass that late evidence has reopened.
	// The first verdict of a round in the log holds.
	Round   uint16
	Verdict evidence.Verdict
	// Cause is the index of the policy to name for it, or evidence.NoPolicy.
	Cause uint16
	// Linked says that only a link kept the trace, so its own links keep nothing.
	Linked bool
	// Leaves are those that the verdict knew of. A Pass holds until another turns up.
	Leaves evidence.Leaves
}

func (c *coder) key(k *Key) {
	c.uint(&k.Tenant)
	c.traceID(&k.ID)
}

// flag is the low bit of a varint. Readers ignore the other bits.
func (c *coder) flag(set *bool) {
	var flags uint64
	if *set {
		flags = 1
	}
	if c.uint(&flags); c.reading {
		*set = flags&1 != 0
	}
}

func (t *Tick) code(c *coder) {
	c.fixed(&t.Channel)
	c.fixed(&t.Policies)
	c.text(&t.Node)
	c.uint(&t.Seen.Epoch)
	c.uint(&t.Seen.Sequence)
	c.flag(&t.Leaving)
	list(c, &t.Summaries, MaxRecords, func(s *TraceSummary, c *coder) {
		c.key(&s.Key)
		c.summary(&s.Summary)
		c.flag(&s.Linked)
	})
	list(c, &t.Verdicts, MaxRecords, func(v *TraceVerdict, c *coder) {
		c.key(&v.Key)
		number(c, &v.Round)
		number(c, &v.Verdict.Kind)
		number(c, &v.Cause)
		c.flag(&v.Linked)
		c.uint(&v.Verdict.Threshold)
		list(c, &v.Verdict.Policies, math.MaxUint16, func(p *uint16, c *coder) { number(c, p) })
		list(c, &v.Verdict.Charges, math.MaxUint16, func(charge *evidence.Charge, c *coder) {
			number(c, &charge.Budget)
			c.uint(&charge.Cost)
		})
		c.leaves(&v.Leaves)
	})
	c.uint(&t.Load.Wanted)
	c.uint(&t.Load.Admitted)
	c.uint(&t.Load.Kept)
	list(c, &t.Keys, evidence.MaxAdaptiveKeys, func(k *evidence.KeyCount, c *coder) {
		c.fixed(&k.Key)
		c.uint(&k.Count)
	})
	t.codeDescription(c)
}

// codeDescription is optional: the first release ends a tick before it, and ignores whatever follows.
func (t *Tick) codeDescription(c *coder) {
	if c.failed || !c.reading && !t.Described {
		return
	}
	list(c, &t.Questions, evidence.MaxLeaves, func(q *uint64, c *coder) { c.fixed(q) })
	if c.leaves(&t.Anchors); c.failed {
		t.Questions, t.Anchors = nil, evidence.Leaves{}
	}
	if c.reading {
		t.Described, c.failed = !c.failed, false
	}
}
