// Package decide gives verdicts: which spans wait, which traces are candidates, and what becomes of them.
// It has no span bytes, socket, goroutine or clock, and nothing in it is safe for concurrent use.
package decide

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Config sets up a Decider.
type Config struct {
	Policies *policy.Set
	// Wait is decision_wait, and TTL is verdict_ttl.
	Wait, TTL time.Duration
	// AfterRoot, if not zero, ends the wait that long after a trace's root span. It is for a node that has every span.
	AfterRoot time.Duration
	// AllSummaries has some node add up every trace's duration and size.
	AllSummaries bool
	// DryRun drops no span for its trace's size.
	DryRun bool
	// MaxLinks is how many linked traces one kept trace may keep.
	MaxLinks int
	// MaxKeptRate is the fleet's cap on kept spans a second. Zero is none.
	MaxKeptRate float64
	// Journal gathers what storage must have before it lets go of any span.
	Journal bool
	// Archive is nil unless dropped spans can be recalled.
	Archive  Archive
	Observer Observer
}

// opensRounds is false where one span settles every keep.
func (c *Config) opensRounds() bool {
	return !c.Policies.Rules.DecidesPerSpan() || c.AllSummaries || c.MaxLinks > 0
}

// costs are of a trace, and of its round. Where rounds are usual, each trace pays for one in advance,
// so that a full node can still answer for the spans that it holds.
func (c *Config) costs() (ofTrace, ofRound int) {
	if c.opensRounds() {
		return traceCost + roundCost, 0
	}
	return traceCost, roundCost
}

// Cost is the most memory that Add takes for these parts.
func (c *Config) Cost(parts []Part) int {
	ofTrace, _ := c.costs()
	cost := batchCost + (holdCost+ofTrace)*len(parts)
	for i := range parts {
		cost += linkCost*len(parts[i].Links) + matchCost*len(parts[i].Matches)
		if c.AfterRoot > 0 && parts[i].HasRoot {
			cost += rootCost
		}
	}
	return cost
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
	// Capped counts the traces of which this node dropped spans for the fleet's cap.
	Capped int64
	// Ignored counts the evidence that it had no memory for.
	Ignored int64
}

// Decider is one node's window of traces. It takes spans' summaries and time, and tells each batch's Owner what
// becomes of them. The rule: spans are dropped once every watermark has passed their arrival plus Wait, unless
// their trace has a round open.
//
// Invariants:
//   - Each part of a batch is kept or dropped exactly once.
//   - A trace with a final verdict has no spans waiting.
//   - A verdict is remembered for TTL after its trace's last span, on any node. A node that has no room for
//     one takes no spans for as long as that trace's could come: see ClosedUntil.
type Decider struct {
	*verdicts
	// Exchange writes and reads messages for it.
	Exchange *Exchange
	// Recall takes what operators ask for, and what the Archive has found.
	Recall Recall
	// Owners is nil unless a fleet has summaries: all.
	Owners *peers.Owners
	swept  time.Duration
	// roots are those that have come within AfterRoot, oldest first.
	roots []root
}

type root struct {
	key     evidence.TraceKey
	arrived time.Duration
}

// New returns an empty window.
func New(c Config, fleet *peers.Fleet, account *memory.Account, now time.Duration) *Decider {
	v := &verdicts{quotas: newQuotas(&c, fleet.Alone, account, now), tallies: make(tallies, len(c.Policies.Describe())+1)}
	v.holdings = holdings{
		Config: c, fleet: fleet, account: account, now: now,
		window: window{account: account}, traces: newTable(), recent: newRecentVerdicts(account), dropped: dropped{account: account},
		links:   links{account: account, most: c.MaxLinks, from: map[*trace][]pcommon.TraceID{}},
		matches: matches{account: account, of: map[*trace]*matched{}, kept: map[uint64]RuleTally{}},
	}
	if !c.AllSummaries {
		fleet.Features &^= wire.MixesBriefs
	}
	if c.Journal {
		v.journal = new(journal)
	}
	if c.AllSummaries && !fleet.Alone {
		v.owners = peers.NewOwners(c.Policies, c.Wait, fleet, account)
	}
	e := &Exchange{verdicts: v, questions: c.Policies.Summarizer.QuestionHashes(), names: c.Policies.NameHashes(), silence: v.isSilenceEnough(), briefs: v.owners.On()}
	return &Decider{verdicts: v, Exchange: e, Recall: Recall{v}, Owners: v.owners, swept: now}
}

// Add takes a batch, whose Cost the caller has reserved, and releases afterwards.
func (d *Decider) Add(now time.Duration, in Batch) {
	d.now, d.quotas.restoring = now, in.Restored
	defer func() { d.quotas.restoring = false }()
	d.foreseeCap(&in)
	b := d.window.add(now, in)
	for i := range in.Parts {
		part := &in.Parts[i]
		key := evidence.TraceKey{Tenant: in.Tenant, ID: part.ID}
		t, p := d.find(key)
		if t == nil {
			t = d.track(key, &p)
		}
		before := t.local.Spans
		t.local.Merge(part.Summary)
		d.links.note(t, part.Links)
		if !p.isFinal() && d.matches.note(t, part.Matches, true) {
			d.journal.addMatches(key, part.Matches)
		}
		if p.kind != evidence.Undecided {
			d.stats.Late += int64(part.Spans)
		}
		if d.reviseOdds(part.ID, &p, t.local, part.Matches) {
			d.journal.addVerdict(key, &p, now)
		}
		if d.isOversized(t, part) {
			// Its evidence still counts. A trace of its own lets the hold end out of turn.
			apart := &trace{key: key}
			d.window.hold(apart, b, i, part)
			d.stats.Oversized += d.window.end(apart, new(d.withoutVerdict(t)))
			d.stats.Dropped, t.lost = d.stats.Dropped+int64(part.Spans), true
		} else {
			d.window.hold(t, b, i, part)
		}
		d.takeSpans(t, &p, before)
		if d.AfterRoot > 0 && part.HasRoot && t.first != nil {
			d.account.Force(rootCost)
			d.roots = append(d.roots, root{key, now})
		}
	}
}

// isOversized holds a trace to a quarter of the memory, but for the spans that matter most.
func (d *Decider) isOversized(t *trace, part *Part) bool {
	return t.heldBytes > d.account.Limit()/4 && !d.DryRun && !part.HasError && d.Policies.Rules.DecideEarly(part.ID, part.Summary).Kind != evidence.Keep
}

// Tick applies the rule, and everything else that time alone brings about. The fleet has had its Tick.
func (d *Decider) Tick(now time.Duration) {
	d.now = now
	if counts := d.quotas.adjust(now, d.fleet); counts != nil {
		d.Exchange.keys = counts // any that could not be sent are stale by now
	}
	for ; len(d.matches.restored) > 0; d.matches.restored = d.matches.restored[1:] {
		d.retire(d.matches.restored[0])
	}
	d.owners.Tick(now)
	d.Exchange.noteFleet()
	d.Exchange.noteEpoch()
	d.decideDue()
	d.endRooted()
	for b := d.window.fresh.first(); b != nil && d.isPast(b.arrived) && d.isVouchedFor(b); b = d.window.fresh.first() {
		d.expire(b)
	}
	d.recent.sweep(4*float64(now-d.swept)/float64(d.Wait), func(key evidence.TraceKey, told time.Duration, byID bool) bool {
		if !byID {
			told += d.TTL + d.slack()
		}
		over := d.isPast(told) && d.traces.get(key) == nil
		if over {
			p := d.recent.get(key)
			d.forget(key, nil, &p)
		}
		return over
	})
	d.dropped.forget(now - d.TTL)
	d.swept = now
}

// endRooted decides the traces whose root has had its wait, on the spans so far.
func (d *Decider) endRooted() {
	for ; len(d.roots) > 0 && d.now-d.roots[0].arrived >= d.AfterRoot; d.roots = d.roots[1:] {
		d.account.Release(rootCost)
		if t := d.traces.get(d.roots[0].key); t != nil {
			t.ended = true
			for t.round != nil {
				d.decideAlone(t)
			}
			d.dropExpired(t)
			d.retire(t)
		}
	}
}

// isVouchedFor reports whether no owner can still call for a trace of a batch. If that will not be known, it nominates them all.
func (d *Decider) isVouchedFor(b *batch) bool {
	if d.owners.Vouches(b.arrived + d.Wait) {
		return true
	}
	stalled := d.owners.Stalled(d.now)
	for i := 0; stalled && i < len(b.holds); i++ {
		if t := b.holds[i].trace; t != nil && d.owners.Forget(t.key) {
			d.call(t)
		}
	}
	return stalled
}

// expire drops what no open round needs of a batch.
func (d *Decider) expire(b *batch) {
	b.expired = true
	d.window.pinned.push(&b.place, b)
	for i := range b.holds {
		if t := b.holds[i].trace; t != nil && t.round == nil {
			d.dropExpired(t)
			d.retire(t)
		}
	}
}

// Shed lets go of the oldest spans, to make room, and reports whether it could. Without early, it
// takes only those that have had their wait, and are held for a member that has fallen silent.
func (d *Decider) Shed(now time.Duration, early bool) bool {
	d.now = now
	pinned, fresh := d.window.pinned.first(), d.window.fresh.first()
	// After two windows, a pinned batch's rounds have had their wait too.
	pinnedIsOld, freshIsOld := pinned != nil && now-pinned.arrived >= 2*d.Wait, fresh != nil && now-fresh.arrived >= d.Wait
	unconfirmed, held, b := d.stats.Unconfirmed, d.window.held, fresh
	switch {
	case (pinnedIsOld || freshIsOld) && d.fleet.Silent():
		if pinnedIsOld {
			b = pinned
		}
		d.hurry(b)
		d.stats.Unconfirmed = unconfirmed + held - d.window.held
	case early && d.window.held > 0:
		d.hurry(d.window.oldest())
		// Each span is counted under one reason, even if a member was given up on while it waited.
		d.stats.Early, d.stats.Unconfirmed = d.stats.Early+held-d.window.held, unconfirmed
	default:
		return false
	}
	return true
}

// hurry expires a fresh batch, and decides a pinned one's traces on the evidence so far.
func (d *Decider) hurry(b *batch) {
	if !b.expired {
		d.expire(b)
		return
	}
	for i := range b.holds {
		// A Pass can reopen, on a leaf that came after it was proposed.
		for h := &b.holds[i]; h.trace != nil; {
			d.decideAlone(h.trace)
		}
	}
}

// Drain empties the window, on the evidence so far.
func (d *Decider) Drain(now time.Duration) {
	d.leaving = true
	for more := true; more; {
		more = d.Shed(now, true)
	}
}

// Free gives back the memory outside the heap, and forgets every verdict.
func (d *Decider) Free() { d.recent.free() }

// ClosedUntil is when this node may take spans again, after evidence that it had no room for.
func (d *Decider) ClosedUntil() time.Duration { return d.closedUntil }

// Stats returns the counts so far.
func (d *Decider) Stats() Stats {
	stats := d.stats
	stats.Held = d.window.held
	return stats
}

// Tallies has one for each policy, and a last one for what none of them caused.
func (d *Decider) Tallies() []Tally { return slices.Clone(d.tallies) }

// TakeRuleTallies gives count what each rule has kept since the last call.
func (d *Decider) TakeRuleTallies(count func(rule uint64, kept RuleTally)) {
	for rule, kept := range d.matches.kept {
		count(rule, kept)
	}
	clear(d.matches.kept)
}

// Traces counts those that wait or are remembered.
func (d *Decider) Traces() int { return d.traces.size + d.recent.size }

// Length is the age of the oldest spans that are held.
func (d *Decider) Length() time.Duration {
	if b := d.window.oldest(); b != nil {
		return d.now - b.arrived
	}
	return 0
}
