package decide

import (
	"encoding/binary"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// These are the most bytes that each part of a tick takes, in either version, beside lists and conditions.
const mostPerTick, mostPerRecord, mostPerKey, mostPerMatch = 160, 96, 18, 32

// TickWriter turns a node's evidence into ticks. A summary is read when it is written, and a verdict
// from its record, so nothing piles up however long the log is away.
type TickWriter struct {
	*environment
	judge  *judge
	traces *Traces
	rounds *rounds
	quotas *quotas

	// questions and names have a hash of each condition and each policy, for nodes with other policies.
	questions []uint64
	names     []uint32
	// mode is the fleet's when it was last looked at. hasChanged is set until a change has been told.
	mode       fleetMode
	hasChanged bool
	// storedEpoch is that of the log which had an earlier run's verdicts, until this run knows its own.
	storedEpoch uint64
}

// fleetMode is what the members can leave unsaid.
type fleetMode struct{ mixed, silenceIsEnough, usesBriefs, lacksBriefs bool }

func newTickWriter(j *judge) *TickWriter {
	return &TickWriter{
		environment: j.environment, judge: j, traces: j.traces, rounds: j.rounds, quotas: j.quotas,
		questions: j.Policies.Summarizer.QuestionHashes(), names: j.Policies.NameHashes(),
		mode: fleetMode{silenceIsEnough: j.isSilenceEnough(), usesBriefs: j.owners.On()},
	}
}

func (d *decision) message(key evidence.TraceKey) wire.TraceVerdict {
	return wire.TraceVerdict{Key: key, Round: d.round, Verdict: d.Verdict, Cause: d.cause, Linked: d.linked, Conditions: d.known, Rule: d.rule}
}

// Pending reports whether there is anything to tell.
func (w *TickWriter) Pending() bool {
	return w.hasChanged || len(w.quotas.unsentKeys) > 0 || w.quotas.cap.unsent != capLoad{} ||
		w.rounds.outbox.first() != nil || w.traces.recent.hasUntold() || w.owners.Pending()
}

// Next returns as much evidence as fits in limit bytes, but at least one piece.
func (w *TickWriter) Next(limit int) *wire.Tick {
	tick := &wire.Tick{Load: wire.Load(w.quotas.cap.unsent), Demand: w.quotas.demand.TakeCounts()}
	w.quotas.cap.unsent = capLoad{}
	w.hasChanged = false
	// Until it has a watermark, a node cannot know whether others have its policies.
	if w.fleet.Mixed() || w.fleet.Watermark() < 0 {
		w.describePolicies(tick)
	}
	conditions := binary.MaxVarintLen64 * ((len(w.questions) + 63) / 64)
	room := limit - mostPerTick - 2*len(w.fleet.Node) - 8*len(tick.Questions) - 4*len(tick.Names) - conditions - binary.MaxVarintLen64*len(tick.Demand)
	tick.Keys = w.quotas.takeKeys(max(room/mostPerKey, 1))
	room -= mostPerKey * len(tick.Keys)
	w.owners.Tell(tick, min(max(room/8, 1), wire.MaxRecords))
	room -= 4 * len(tick.Calls)

	matches := 0
	fits := func(d *decision, moreMatches int) bool {
		records := len(tick.Verdicts) + len(tick.Summaries)
		matches += moreMatches
		room -= mostPerRecord + conditions + 3*len(d.Policies) + 13*len(d.Charges) + mostPerMatch*(moreMatches+int(min(d.rule, 1)))
		return records < wire.MaxRecords && matches <= wire.MaxRecords && (room >= 0 || records+len(tick.Keys)+len(tick.Calls) == 0)
	}
	for recent := &w.traces.recent; recent.hasUntold(); recent.told++ {
		d := new(recent.read(recent.told)).decision()
		if !fits(&d, 0) {
			return tick
		}
		tick.Verdicts = append(tick.Verdicts, d.message(recent.key(recent.told)))
	}
	for t := w.rounds.outbox.first(); t != nil; t = w.rounds.outbox.first() {
		switch r, known := t.round, w.traces.matches.get(t).Matches; {
		case r.phase == proposed && fits(r.proposal, 0):
			tick.Verdicts = append(tick.Verdicts, r.proposal.message(t.key))
		case r.phase != proposed && fits(new(decision), len(known)):
			tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: t.key, Summary: w.summaryOf(t), Linked: r.linked, Lost: r.quotas.incomplete, Matches: known})
			w.traces.matches.told(t)
		default:
			return tick
		}
		w.rounds.markSent(t)
	}
	return tick
}

// summaryOf is empty for a trace of which the cap has dropped spans here, since their evidence must not keep the rest. Only a veto still counts.
func (w *TickWriter) summaryOf(t *trace) evidence.Summary {
	if t.cap.isRefused() && t.lostSpans && !w.isVetoed(t.key.ID, t.local) {
		return evidence.Summary{}
	}
	return t.local
}

func (w *TickWriter) describePolicies(tick *wire.Tick) {
	tick.Described = true
	tick.Questions = w.questions
	tick.Nominating = w.Policies.Nominator.NominatingConditions()
	tick.Names = w.names
}

// followFleet tells a member that has turned up what it could not work out or read so far: one with other policies, or without a feature.
func (w *TickWriter) followFleet() {
	was := w.mode
	w.mode = fleetMode{mixed: w.fleet.Mixed(), silenceIsEnough: w.isSilenceEnough(), usesBriefs: w.owners.On(), lacksBriefs: w.owners.Lacking()}
	if w.mode.mixed != was.mixed {
		w.judge.nominator.forOthers = evidence.ConditionSet{}
	}
	becameMixed := w.mode.mixed && !was.mixed
	if becameMixed || was.silenceIsEnough && !w.mode.silenceIsEnough {
		w.repeat(false)
	}
	switch {
	case w.mode.lacksBriefs && (!was.lacksBriefs || becameMixed):
		for _, t := range w.traces.tracked.sorted() {
			w.judge.call(t)
		}
	case w.mode.usesBriefs && (!was.usesBriefs || becameMixed):
		w.judge.reconsiderAll()
	}
}

// followEpoch repeats an earlier run's verdicts if the log went down with it.
func (w *TickWriter) followEpoch() {
	if epoch := w.fleet.Log.Place.Epoch; w.storedEpoch != 0 && epoch != 0 {
		if epoch != w.storedEpoch {
			w.Repeat()
		}
		w.storedEpoch = 0
	}
}

// Repeat tells again what peers may have missed when the log was lost.
func (w *TickWriter) Repeat() { w.repeat(true) }

// repeat tells of every round, of the verdicts that a member cannot work out for itself, and maybe of all this node's own.
func (w *TickWriter) repeat(ownToo bool) {
	w.hasChanged = true
	w.traces.recent.retell(func(s source) bool {
		return s.isOwn() && ownToo || s == fromID && w.mode.mixed || s == fromSilence && !w.mode.silenceIsEnough
	})
	for _, t := range w.traces.tracked.sorted() {
		if t.round != nil && (t.round.phase != presumed || !w.mode.silenceIsEnough) {
			w.rounds.speak(t)
		}
	}
}
