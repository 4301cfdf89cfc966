// Package decide gives verdicts: which spans wait, which traces are candidates, and what becomes of them.
// It has no span bytes, socket, goroutine or clock, and nothing in it is safe for concurrent use.
//
// Each part uses only those that come before it in this list:
//
//   - [Window] has the spans that wait, and keeps or drops them.
//   - [Traces] has what is known of each trace, while it waits and for a while afterwards.
//   - quotas has the budgets, the adaptive policy and the cap.
//   - nominator says whether peers must hear of a trace, and capGate whether the cap lets them.
//   - rounds has the candidates that the fleet is talking about.
//   - [Logs] has the log records that wait, which follow the verdicts.
//   - judge takes one trace at a time from news to a verdict.
//   - [Decider] brings the judge spans and time. [TickReader], [TickWriter] and [Handover] turn evidence into messages, and back.
package decide

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/memory"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Decider is one node's window of traces. It takes spans' summaries and time, and tells each arrival's SpanHolder what
// becomes of them. Spans are dropped once every watermark has passed their arrival plus Wait, unless
// their trace has a round open.
//
// Invariants:
//   - Each part of an arrival is kept or dropped exactly once.
//   - A trace with a final verdict has no spans waiting.
//   - A verdict is remembered for TTL after its trace's last span, on any node. A node that has no room for
//     one takes no spans for as long as that trace's could come: see Traces.ClosedUntil.
type Decider struct {
	*environment
	Window   *Window
	Logs     *Logs
	Traces   *Traces
	Tallies  *Tallies
	Reader   *TickReader
	Writer   *TickWriter
	Handover *Handover
	Recall   Recall
	// Owners is nil unless a fleet has summaries: all.
	Owners *peers.TraceOwners
	// LeavesUndecided is for a node that stops, and that cannot recall. Spans of which nobody has said a word then stay for its next run,
	// since the rest of their trace may come only after that has started.
	LeavesUndecided bool

	judge *judge
	// roots are the root spans that have come within AfterRoot, oldest first.
	roots []rootSpan
}

type rootSpan struct {
	key     evidence.TraceKey
	arrived time.Duration
}

// New returns an empty window.
func New(c Config, fleet *peers.Fleet, account *memory.Account, now time.Duration) *Decider {
	env := &environment{Config: c, now: now, fleet: fleet, account: account, tallies: newTallies(len(c.Policies.Describe()))}
	if !c.AllSummaries {
		fleet.Features &^= wire.MixesBriefs
	}
	if c.Durable {
		env.stored = new(storedTicks)
	}
	if c.AllSummaries && !fleet.Alone {
		env.owners = peers.NewTraceOwners(c.Policies, c.Wait, fleet, account)
	}
	j := newJudge(env)
	writer := newTickWriter(j)
	reader := &TickReader{environment: env, judge: j, traces: j.traces, rounds: j.rounds, writer: writer}
	return &Decider{
		environment: env, judge: j, Window: j.window, Logs: j.logs, Traces: j.traces, Tallies: env.tallies, Owners: env.owners, Reader: reader, Writer: writer,
		Handover: &Handover{environment: env, judge: j, traces: j.traces, reader: reader, writer: writer},
		Recall:   Recall{environment: env, judge: j, traces: j.traces},
	}
}

// Add takes new spans, whose Cost the caller has reserved, and releases afterwards.
func (d *Decider) Add(now time.Duration, in Arrival) {
	d.now = now
	d.judge.quotas.restoring = in.Origin != Received
	d.judge.capGate.foresee(&in)
	held := d.Window.add(in)
	for i := range in.Parts {
		d.addPart(held, i, evidence.TraceKey{Tenant: in.Tenant, ID: in.Parts[i].ID}, &in.Parts[i])
	}
	d.judge.quotas.restoring = false
}

func (d *Decider) addPart(held *heldArrival, index int, key evidence.TraceKey, part *Part) {
	t, record := d.Traces.find(key)
	if t == nil {
		t = d.Traces.track(key, &record)
	}
	before := t.local.Spans
	t.local.Merge(part.Summary)
	d.Traces.links.note(t, part.Links)
	if !record.isFinal() && d.Traces.matches.note(t, part.Matches, true) {
		d.stored.addMatches(key, part.Matches)
	}
	if record.kind != evidence.Undecided {
		d.counts.Late += int64(part.Spans)
	}
	if record.reviseOdds(d.environment, part.ID, t.local, part.Matches) {
		d.stored.addVerdict(key, &record, d.now)
	}
	d.Window.hold(t, held, index, part)
	d.judge.takeSpans(t, &record, before)
	if d.AfterRoot > 0 && part.HasRoot && t.isWaiting() {
		d.account.Force(rootCost)
		d.roots = append(d.roots, rootSpan{key, d.now})
	}
}

// Tick does all that time alone brings about. The fleet has had its Tick.
func (d *Decider) Tick(now time.Duration) {
	d.now = now
	d.judge.quotas.adjust()
	d.Handover.retireRestored()
	d.owners.Tick(now)
	d.Writer.followFleet()
	d.Writer.followEpoch()
	d.judge.decideDue()
	d.endRooted()
	for a := d.Window.fresh.first(); a != nil && d.isPast(a.arrived) && d.hasHeardOwners(a); a = d.Window.fresh.first() {
		d.expire(a)
	}
	d.Logs.tick(false)
	d.Traces.sweep()
	d.judge.asked.forget(now - d.TTL)
}

// endRooted decides the traces whose root has had its wait, on the spans so far.
func (d *Decider) endRooted() {
	for ; len(d.roots) > 0 && d.now-d.roots[0].arrived >= d.AfterRoot; d.roots = d.roots[1:] {
		d.account.Release(rootCost)
		t := d.Traces.tracked.get(d.roots[0].key)
		if t == nil {
			continue
		}
		t.ended = true
		for t.round != nil {
			d.judge.decideAlone(t)
		}
		d.Window.dropExpired(t)
		d.Traces.retire(t)
	}
}

// hasHeardOwners reports whether no owner can still call for a trace of an arrival. If that will not be known, it nominates them all.
func (d *Decider) hasHeardOwners(a *heldArrival) bool {
	if d.owners.HasHeardCalls(a.arrived + d.Wait) {
		return true
	}
	if !d.owners.Stalled(d.now) {
		return false
	}
	for i := range a.holds {
		if t := a.holds[i].trace; t != nil && d.owners.Forget(t.key) {
			d.judge.call(t)
		}
	}
	return true
}

// expire drops the spans of an arrival that no open round needs.
func (d *Decider) expire(a *heldArrival) {
	a.expired = true
	d.Window.pinned.push(&a.place, a)
	for i := range a.holds {
		if t := a.holds[i].trace; t != nil && t.round == nil && !d.leaves(t) {
			d.Window.dropExpired(t)
			d.Traces.retire(t)
		}
	}
}

// leaves is false of a trace that the next run might judge otherwise on the same spans.
func (d *Decider) leaves(t *trace) bool {
	return d.LeavesUndecided && !t.remembered && !t.cap.isRefused() && !d.judge.quotas.canChoose() && !d.isVetoed(t.key.ID, t.local)
}

// Shed lets go of the oldest spans, to make room, and reports whether it could. Without early, it
// takes only those that have had their wait, and are held for a member that has fallen silent.
func (d *Decider) Shed(now time.Duration, early bool) bool {
	d.now = now
	unconfirmed, held := d.counts.Unconfirmed, d.Window.held
	// Each span is counted under one reason, even if a member was given up on while it waited.
	switch overdue := d.Window.overdue(); {
	case overdue != nil && d.fleet.Silent():
		d.hurry(overdue)
		d.counts.Unconfirmed = unconfirmed + held - d.Window.held
	case early && held > 0:
		d.hurry(d.Window.oldest())
		d.counts.Early += held - d.Window.held
		d.counts.Unconfirmed = unconfirmed
	default:
		return false
	}
	return true
}

// hurry expires a fresh arrival, and decides a pinned one's traces on the evidence so far.
func (d *Decider) hurry(a *heldArrival) {
	if !a.expired {
		d.expire(a)
		return
	}
	for i := range a.holds {
		// A Pass can reopen, on a condition that was met after it was proposed.
		for t := a.holds[i].trace; t != nil; t = a.holds[i].trace {
			if t.round != nil {
				d.judge.decideAlone(t)
			} else { // it was left for the next run
				d.Window.dropExpired(t)
				d.Traces.retire(t)
			}
		}
	}
}

// Drain empties the window, on the evidence so far.
func (d *Decider) Drain(now time.Duration) {
	d.judge.leaving, d.LeavesUndecided = true, false
	for more := true; more; {
		more = d.Shed(now, true)
	}
	d.Logs.tick(true)
}

// DrainKeeps is Drain for only the candidates that look kept. The other spans stay.
func (d *Decider) DrainKeeps(now time.Duration) {
	d.now, d.judge.leaving = now, true
	unconfirmed, held := d.counts.Unconfirmed, d.Window.held
	for _, t := range d.Traces.tracked.sorted() {
		if t.round != nil && t.isWaiting() && d.judge.looksKept(t) {
			d.judge.decideAlone(t)
		}
	}
	d.counts.Early += held - d.Window.held
	d.counts.Unconfirmed = unconfirmed
}

// TellVetoes is for a node that leaves. It publishes the vetoes that nobody has asked for yet, on traces of which peers may
// still hold spans. A link, a rule or new policies could come to want those, when this node is no longer there to answer.
func (d *Decider) TellVetoes() {
	if d.fleet.Size() == 1 {
		return
	}
	var vetoed []evidence.TraceKey
	for i := range d.Traces.recent.size {
		key, record := d.Traces.recent.key(i), d.Traces.recent.read(i)
		if !record.isFinal() && d.now-record.toldAt <= d.Wait+d.slack() && d.isVetoed(key.ID, evidence.Summary{Conditions: record.local}) {
			vetoed = append(vetoed, key)
		}
	}
	for _, key := range vetoed {
		t, record := d.Traces.find(key)
		if t == nil {
			t = d.Traces.track(key, &record)
		}
		d.judge.publish(t, d.judge.decisionOn(t, d.Policies.Rules.DecideEarly(key.ID, t.local), t.local, &record), false)
	}
}

// Counts returns what has become of spans so far. Every span that was added is kept, dropped or still in the Window.
func (d *Decider) Counts() status.Spans { return d.counts }
