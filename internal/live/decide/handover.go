package decide

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// A window outlives a reload or a restart as its undecided spans, which the next run judges afresh by its own
// policies, and as ticks, which have what is known of the spans that are gone: final verdicts, and the leaves of
// dropped spans. Those may yet veto their traces, and keep what is left of one from being judged as if it were whole.

// The node of a stored tick says whose its verdicts are.
const (
	ownVerdicts = iota
	peersVerdicts
	verdictsByID
)

var storedNodes = [...]string{ownVerdicts: "", peersVerdicts: "peers", verdictsByID: "id"}

// journal gathers ticks for storage. A nil one gathers nothing.
type journal struct {
	full    []*wire.Tick
	filling [len(storedNodes)]*wire.Tick
}

func (j *journal) tick(whose int) *wire.Tick {
	if t := j.filling[whose]; t == nil || max(len(t.Verdicts), len(t.Summaries)) == wire.MaxRecords {
		j.close(whose)
		j.filling[whose] = &wire.Tick{Node: storedNodes[whose]}
	}
	return j.filling[whose]
}

func (j *journal) close(whose int) {
	if j.filling[whose] != nil {
		j.full, j.filling[whose] = append(j.full, j.filling[whose]), nil
	}
}

func (j *journal) addVerdict(key wire.Key, p *past) {
	whose := peersVerdicts
	switch {
	case j == nil:
		return
	case p.byID:
		whose = verdictsByID
	case p.mine:
		whose = ownVerdicts
	}
	tick := j.tick(whose)
	tick.Verdicts = append(tick.Verdicts, p.message(key))
}

func (j *journal) addDropped(key wire.Key, leaves evidence.Leaves) {
	tick := j.tick(ownVerdicts)
	tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: key, Summary: evidence.Summary{Leaves: leaves, Spans: 1}})
}

// drain gives to store the ticks that are full, or all.
func (e *Exchange) drain(j *journal, all bool, store func(*wire.Tick)) {
	for whose := 0; all && whose < len(j.filling); whose++ {
		j.close(whose)
	}
	for _, tick := range j.full {
		e.describe(tick)
		store(tick)
	}
	j.full = nil
}

// TakeJournal gives to store what has become known since the last call. It needs Config.Journal.
func (e *Exchange) TakeJournal(store func(*wire.Tick)) { e.drain(e.verdicts.journal, true, store) }

// Save gives to store all that the next run needs beside the undecided spans.
func (e *Exchange) Save(store func(*wire.Tick)) {
	v, j := e.verdicts, new(journal)
	for i := range v.memory.size {
		if key, p := v.memory.key(i), v.memory.read(i); p.isFinal() {
			j.addVerdict(key, &p)
		} else if p.lost && v.Policies.Early(key.ID, evidence.Summary{Leaves: p.own}).Kind == evidence.Veto {
			j.addDropped(key, p.own)
		}
		e.drain(j, false, store)
	}
	for _, t := range v.traces.sorted() {
		if t.lost {
			j.addDropped(t.key, t.local.Leaves)
		}
	}
	e.drain(j, true, store)
}

// Restore takes a tick that an earlier run stored. It publishes that run's own verdicts again: the log may have gone down with it.
func (e *Exchange) Restore(now time.Duration, tick *wire.Tick) {
	v, foreign := e.verdicts, e.translation(tick)
	v.now = now
	for _, s := range tick.Summaries {
		t, p := v.find(s.Key)
		if p.isFinal() {
			continue
		}
		if t == nil {
			t = v.track(s.Key, &p)
		}
		leaves := s.Summary.Leaves
		if foreign != nil {
			leaves = foreign.Read(leaves)
		}
		t.local.Leaves, t.lost = t.local.Leaves.Or(leaves), true
		if foreign == nil && v.Policies.Early(s.Key.ID, t.local).Kind != evidence.Veto {
			// It has had its window, and was not kept.
			v.conclude(t, &wire.TraceVerdict{Round: p.round, Verdict: evidence.Verdict{Kind: evidence.Pass}, Leaves: leaves.Or(p.known)}, origin{private: true})
		} else {
			v.judge(t, &p, true)
			v.retire(t)
		}
		if v.journal != nil {
			v.journal.addDropped(s.Key, leaves)
		}
	}
	byID := tick.Node == storedNodes[verdictsByID] && foreign == nil && !v.fleet.Mixed()
	for i := range tick.Verdicts {
		tick.Verdicts[i].Verdict.Charges = nil
		e.hearVerdict(&tick.Verdicts[i], foreign != nil, origin{byID: byID, untold: !byID && tick.Node != storedNodes[peersVerdicts]})
	}
}
