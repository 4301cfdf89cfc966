package window

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// LiveConfig sets up a Live.
type LiveConfig struct {
	// Member is this window's id in the log. It must not be 0.
	Member uint64
	// Node is its name there.
	Node     string
	Policies *policy.Set
	// Wait is the window, and Heartbeat the longest time between messages.
	Wait, Heartbeat time.Duration
	// PeerTimeout is how far a member may lag before nothing waits for it.
	PeerTimeout time.Duration
	// Remember is how long a verdict, or a leaf, outlasts the trace's last span.
	Remember time.Duration
	MaxBytes int
	// AllSummaries nominates every trace.
	AllSummaries bool
	// ReleaseDropped lists dropped traces in releases too.
	ReleaseDropped bool
	// MaxLinks is how many linked traces one kept trace may keep.
	MaxLinks int
	// MaxKeptRate is the fleet's cap on kept spans a second. Zero is none.
	MaxKeptRate float64
	// Journal collects final verdicts for TakeJournal.
	Journal bool
	// Counter is where this member's message numbers go on from.
	Counter uint64
}

// Batch is spans of one tenant that arrived together.
type Batch[P any] struct {
	Tenant uint64
	// Traces has one element per trace. Live does not keep the slice.
	Traces []TraceSpans
	// Bytes is the memory that Payload holds.
	Bytes   int
	Payload P
	// Inherited says that an earlier run received the spans.
	Inherited bool
}

// TraceSpans is one trace's part of a batch.
type TraceSpans struct {
	ID      pcommon.TraceID
	Summary evidence.Summary
	// Omitted of the summary's spans are not in the payload, since the trace is Oversized.
	Omitted uint64
	// Links are the traces that the spans link to.
	Links []pcommon.TraceID
}

// LiveRelease is what leaves the window of one batch.
type LiveRelease[P any] struct {
	Payload P
	Traces  []Outcome
	// Spent says that the window no longer holds Payload, or counts its bytes.
	Spent bool
}

// Outcome is a trace to hand on. Verdict is nil for a dropped one.
type Outcome struct {
	ID      pcommon.TraceID
	Spans   uint32
	Verdict *evidence.Verdict
	// Cause is the index of the policy that kept it, or evidence.NoPolicy.
	Cause uint16
}

// Stats counts since the start. Every span added is held, kept or dropped.
type Stats struct {
	Held, Kept, Dropped int64
	// Late spans arrived after their trace's verdict.
	Late int64
	// These were dropped, or kept, without the full wait: for want of a silent
	// member's word, or of memory or time, or because their trace was too large.
	Unconfirmed, Early, Oversized int64
	// Partial counts kept traces of which this node had already dropped spans.
	Partial int64
	// Capped counts the traces that this node let go for the fleet's cap.
	Capped int64
	// Missed counts log entries discarded before this node read them, and
	// Ignored the nominations that it had no memory for.
	Missed, Ignored int64
}

// Live is one node's window in live work. P is whatever holds the spans.
//
// Positions are this node's own monotonic time, which every method takes as
// now. No clock is ever compared with another node's: see live_members.go.
//
// Invariants: a hold is in both its batch and its trace; a trace with a Keep
// or Veto has no holds; an open trace's holds are never dropped.
type Live[P any] struct {
	LiveConfig
	members
	Stats Stats
	// tallies has one for each policy, and a last one for the rest.
	tallies []Tally

	traces table[P]
	// fresh batches are within the window. Of those past it, pinned ones wait for a verdict.
	fresh, pinned queue[*liveBatch[P]]
	ready         []*liveBatch[P]

	// Each open round is in nominated until its cut, and then in overdue if another node should have decided it.
	nominated, overdue queue[deadline[P]]
	// proposed verdicts wait to come back from the log.
	proposed queue[deadline[P]]
	budgets  *policy.Budgets
	rates    *policy.Rates
	outbox   outbox[P]
	cap      keptCap
	journal  []wire.TraceVerdict
	// unfollowed has the links of the few traces that have any.
	unfollowed map[*trace[P]][]pcommon.TraceID
	// forgotten: the log has discarded all that this member's earlier runs wrote, and so maybe verdicts since.
	forgotten bool
	// recalling is set while an earlier run's verdicts are applied.
	recalling bool

	liveMemory[P]
}

type liveBatch[P any] struct {
	payload P
	arrived int64
	bytes   int
	// traces lists those that have, or had, a hold here; open counts the holds.
	traces             []*trace[P]
	open               int
	expired, inherited bool
	outcomes           []Outcome
	listed, spent      bool
}

// hold is a trace's spans in one batch, waiting for a verdict.
type hold[P any] struct {
	batch        *liveBatch[P]
	spans, bytes uint32
}

// trace is what this node knows of one. Most never get a dossier.
type trace[P any] struct {
	key   wire.Key
	next  *trace[P] // in the table
	local evidence.Summary
	holds []hold[P] // oldest first
	// touched is when it last had news. heldBytes is the sum over holds.
	touched   int64
	heldBytes int
	// lost: this node dropped some of its spans. idle: it is in the idle queue.
	lost, idle bool
	gate       gate
	*dossier
}

// NewLive returns an empty window.
func NewLive[P any](c LiveConfig, now time.Duration) *Live[P] {
	return &Live[P]{
		LiveConfig: c,
		members:    newMembers(c, int64(now)),
		traces:     newTable[P](),
		unfollowed: map[*trace[P]][]pcommon.TraceID{},
		tallies:    make([]Tally, len(c.Policies.Describe())+1),
		budgets:    c.Policies.NewBudgets(),
		rates:      c.Policies.NewRates(now),
		outbox:     outbox[P]{lastSent: Beginning, counter: c.Counter},
		cap:        keptCap{share: 1, aged: int64(now)},
	}
}

// Add takes a batch. It never waits and never refuses: ask MakeRoom first.
func (l *Live[P]) Add(now time.Duration, in Batch[P]) {
	l.advance(int64(now))
	b := &liveBatch[P]{payload: in.Payload, arrived: l.now, inherited: in.Inherited, traces: make([]*trace[P], 0, len(in.Traces))}
	b.bytes = in.Bytes + batchCost + holdCost*len(in.Traces)
	l.bytes += b.bytes
	l.fresh.push(b)
	var stored uint64
	for _, spans := range in.Traces {
		stored += spans.Summary.Spans - spans.Omitted
	}
	b.open++ // so that it is not spent halfway
	for _, spans := range in.Traces {
		t := l.trace(wire.Key{Tenant: in.Tenant, ID: spans.ID})
		t.local.Merge(spans.Summary)
		l.noteLinks(t, spans.Links)
		if spans.Omitted > 0 {
			t.lost = true
			l.Stats.Dropped += int64(spans.Omitted)
			l.Stats.Oversized += int64(spans.Omitted)
		}
		if n := spans.Summary.Spans - spans.Omitted; n > 0 {
			l.hold(t, hold[P]{batch: b, spans: uint32(n), bytes: uint32(uint64(in.Bytes) * n / stored)})
		}
		if t.dossier != nil && t.round > 0 {
			l.Stats.Late += int64(spans.Summary.Spans)
		}
		l.consider(t, true)
		l.retire(t)
	}
	l.close(b)
}

// trace finds or makes an entry, and notes that it has news.
func (l *Live[P]) trace(key wire.Key) *trace[P] {
	t := l.traces.get(key)
	if t == nil {
		t = &trace[P]{key: key, lost: l.dropped.has(key)}
		l.traces.add(t)
		l.bytes += traceCost
	}
	t.touched = l.now
	return t
}

func (l *Live[P]) hold(t *trace[P], h hold[P]) {
	t.holds = append(t.holds, h)
	h.batch.traces = append(h.batch.traces, t)
	h.batch.open++
	l.Stats.Held += int64(h.spans)
	l.weigh(t, int(h.bytes))
}

// letGo ends a trace's n oldest holds, as kept or, with a nil verdict, as dropped.
func (l *Live[P]) letGo(t *trace[P], n int, verdict *evidence.Verdict, cause uint16) {
	var spans int64
	for i, h := range t.holds[:n] {
		spans += int64(h.spans)
		l.weigh(t, -int(h.bytes))
		if verdict != nil || l.ReleaseDropped {
			h.batch.outcomes = append(h.batch.outcomes, Outcome{ID: t.key.ID, Spans: h.spans, Verdict: verdict, Cause: cause})
			l.list(h.batch)
		}
		if verdict == nil && (h.batch.arrived <= l.doubtUntil || h.batch.inherited && l.forgotten) {
			l.Stats.Unconfirmed += int64(h.spans)
		}
		l.close(h.batch)
		t.holds[i].batch = nil
	}
	if t.holds = t.holds[n:]; len(t.holds) == 0 {
		t.holds = nil
	}
	l.Stats.Held -= spans
	if verdict != nil {
		l.Stats.Kept += spans
		l.tally(cause).KeptSpans += spans
	} else if spans > 0 {
		l.Stats.Dropped += spans
		t.lost = true
	}
}

func (l *Live[P]) close(b *liveBatch[P]) {
	if b.open--; b.open == 0 {
		b.spent, b.traces = true, nil
		l.bytes -= b.bytes
		l.list(b)
	}
}

func (l *Live[P]) list(b *liveBatch[P]) {
	if !b.listed {
		b.listed, l.ready = true, append(l.ready, b)
	}
}

// expire drops what no open trace needs of the oldest fresh batch.
func (l *Live[P]) expire(b *liveBatch[P]) {
	b.expired = true
	for _, t := range b.traces {
		if !t.isOpen() {
			l.dropExpired(t)
			l.retire(t)
		}
	}
	if !b.spent {
		l.pinned.push(b)
	}
}

func (l *Live[P]) dropExpired(t *trace[P]) {
	n := 0
	for n < len(t.holds) && t.holds[n].batch.expired {
		n++
	}
	l.letGo(t, n, nil, evidence.NoPolicy)
}

// Tick applies the rule, and everything else that time alone brings about.
func (l *Live[P]) Tick(now time.Duration) {
	l.advance(int64(now))
	l.giveUpOnLaggards()
	l.cap.adjust(l.now, l.MaxKeptRate)
	if counts := l.rates.Adjust(time.Duration(l.now)); counts != nil {
		l.outbox.keys = counts // any that could not be sent are stale by now
	}
	l.decideDue()
	for b := range l.fresh.popWhile(func(b *liveBatch[P]) bool { return b.spent || l.rule.passed(b.arrived) }) {
		l.expire(b)
	}
	l.pinned.skipWhile(func(b *liveBatch[P]) bool { return b.spent })
	l.forgetOld()
}

// Release returns what has left the window since the last call.
func (l *Live[P]) Release() []LiveRelease[P] {
	releases := make([]LiveRelease[P], len(l.ready))
	for i, b := range l.ready {
		releases[i] = LiveRelease[P]{Payload: b.payload, Traces: b.outcomes, Spent: b.spent}
		if b.outcomes, b.listed = nil, false; b.spent {
			var none P
			b.payload = none
		}
	}
	l.ready = nil
	return releases
}
