package decide

import (
	"cmp"
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Handover carries what a Decider knows from one run to the next.
//
// A window outlives a reload or a restart as its undecided spans, which the next run judges afresh by its own
// policies, and as ticks, which have what is known of the spans that are gone: final verdicts, and the conditions that
// dropped spans met. Those may yet veto their traces, and keep what is left of one from being judged as if it were whole.
type Handover struct {
	*environment
	judge  *judge
	traces *Traces
	reader *TickReader
	writer *TickWriter
	// restored have an earlier run's matches, and may get none of its spans.
	restored []*trace
}

// Draws is what the adaptive policy, the budgets and the cap pass on at a reload. A span is drawn for once: at another
// chance, it could keep a trace of which peers have already dropped the rest.
type Draws struct {
	rates *policy.AdaptiveRates
	// passed has the chance of each trace in the window that passed.
	passed  map[evidence.TraceKey]uint32
	thinned bool
	// capped has those that the cap refused.
	capped map[evidence.TraceKey]capState
}

// Draws is for the next run in this process.
func (h *Handover) Draws() Draws {
	q := h.judge.quotas
	draws := Draws{rates: q.rates, passed: map[evidence.TraceKey]uint32{}, thinned: q.hasThinned(), capped: map[evidence.TraceKey]capState{}}
	for t := range h.traces.tracked.all() {
		if t.local.Passed > 0 {
			draws.passed[t.key] = t.local.Chance
		}
		if t.cap.isRefused() {
			draws.capped[t.key] = t.cap
		}
	}
	return draws
}

// Resume goes on from an earlier run's Draws. It returns what gives that run's spans their first draw again,
// or nil if the adaptive policy is new or has other keys.
func (h *Handover) Resume(earlier Draws) func(tenant uint64, part *Part) {
	q := h.judge.quotas
	q.thinnedBefore = earlier.thinned
	h.judge.capGate.refusedBefore = earlier.capped
	if !q.rates.Resume(earlier.rates) {
		return nil
	}
	return func(tenant uint64, part *Part) {
		q.rates.SetDraw(&part.Summary, earlier.passed[evidence.TraceKey{Tenant: tenant, ID: part.ID}])
	}
}

// TakeTicks gives to store what has become known since the last call. It needs Config.Durable.
func (h *Handover) TakeTicks(store func(*wire.Tick)) { h.drain(h.stored, true, store) }

// Save gives to store all that the next run needs beside the undecided spans.
func (h *Handover) Save(store func(*wire.Tick)) {
	j, recent := new(storedTicks), &h.traces.recent
	for i := range recent.size {
		if key, record := recent.key(i), recent.read(i); record.isFinal() {
			j.addVerdict(key, &record, h.now)
		} else if record.lostSpans && h.isVetoed(key.ID, evidence.Summary{Conditions: record.local}) {
			j.addDropped(key, record.local)
		}
		h.drain(j, false, store)
	}
	for _, t := range h.traces.tracked.sorted() {
		j.addMatches(t.key, h.traces.matches.get(t).Matches)
		if t.lostSpans {
			j.addDropped(t.key, t.local.Conditions)
		}
	}
	h.drain(j, true, store)
}

// drain gives to store the ticks that are full, or all.
func (h *Handover) drain(j *storedTicks, all bool, store func(*wire.Tick)) {
	for whose := 0; all && whose < len(j.filling); whose++ {
		j.close(whose)
	}
	for _, tick := range j.full {
		h.writer.describePolicies(tick)
		tick.Seen.Epoch = cmp.Or(h.writer.storedEpoch, h.fleet.Log.Place.Epoch)
		store(tick)
	}
	j.full = nil
}

// Restore takes a tick that an earlier run stored. It publishes the verdicts that may not have reached the log.
func (h *Handover) Restore(now time.Duration, tick *wire.Tick) {
	h.now = now
	foreign := h.reader.translation(tick)
	for i := range tick.Summaries {
		h.restoreSummary(&tick.Summaries[i], foreign)
	}
	var from provenance
	switch isMixed := foreign != nil || h.fleet.Mixed(); {
	case tick.Node == storedNodes[toldVerdicts]:
		from.source = own
		h.writer.storedEpoch = tick.Seen.Epoch
	case tick.Node == storedNodes[verdictsByID] && !isMixed:
		from.source = fromID
	case tick.Node == storedNodes[silentVerdicts] && !isMixed && h.isSilenceEnough():
		from.source = fromSilence
	case tick.Node != storedNodes[peersVerdicts]:
		from = provenance{source: own, untold: true}
	}
	for i := range tick.Verdicts {
		m := &tick.Verdicts[i]
		m.Verdict.Charges = nil
		from.age = time.Duration(min(m.Conditions[0], uint64(maxAge/time.Millisecond))) * time.Millisecond
		h.reader.hearVerdict(m, tick, from)
	}
}

// restoreSummary takes a trace's matches, or else what its dropped spans met.
func (h *Handover) restoreSummary(s *wire.TraceSummary, foreign *policy.Translation) {
	t, record := h.traces.find(s.Key)
	if record.isFinal() {
		// Spans that were read back before this record have kept a trace of which others were dropped.
		if record.kind == evidence.Keep && len(s.Matches) == 0 && !record.lostSpans && h.Archive == nil {
			h.counts.Partial++
			record.lostSpans = true
			h.traces.recent.put(s.Key, &record)
		}
		return
	}
	if t == nil {
		t = h.traces.track(s.Key, &record)
	}
	if len(s.Matches) > 0 {
		h.traces.matches.note(t, s.Matches, true)
		h.stored.addMatches(s.Key, s.Matches)
		h.restored = append(h.restored, t)
		h.judge.consider(t, &record, true)
		return
	}
	met := s.Summary.Conditions
	if foreign != nil {
		met = foreign.Read(met)
	}
	t.local.Conditions = t.local.Conditions.Or(met)
	t.lostSpans = true
	if foreign == nil && !h.isVetoed(s.Key.ID, t.local) {
		// It has had its window, and was not kept.
		h.judge.conclude(t, &decision{Verdict: evidence.Verdict{Kind: evidence.Pass}, round: record.round, known: met.Or(record.known)}, provenance{})
	} else {
		h.judge.consider(t, &record, true)
		h.traces.retire(t)
	}
	h.stored.addDropped(s.Key, met)
}

// retireRestored comes once all that an earlier run left has been read.
func (h *Handover) retireRestored() {
	for _, t := range h.restored {
		h.traces.retire(t)
	}
	h.restored = nil
}
