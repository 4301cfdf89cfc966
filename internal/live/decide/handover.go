package decide

import (
	"cmp"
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
	toldVerdicts
	peersVerdicts
	verdictsByID
	silentVerdicts
)

var storedNodes = [...]string{ownVerdicts: "", toldVerdicts: "told", peersVerdicts: "peers", verdictsByID: "id", silentVerdicts: "silent"}

// journal gathers ticks for storage. A nil one gathers nothing.
type journal struct {
	full    []*wire.Tick
	filling [len(storedNodes)]*wire.Tick
	// matches is at least how many the filling ticks have.
	matches int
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

func (j *journal) addVerdict(key evidence.TraceKey, p *verdictRecord, now time.Duration) {
	whose := peersVerdicts
	switch {
	case j == nil:
		return
	case p.byID:
		whose = verdictsByID
	case p.untold || p.unheard:
		whose = ownVerdicts
	case p.silent:
		whose = silentVerdicts
	case p.mine:
		whose = toldVerdicts
	}
	// A final verdict has no use for its leaves, so the first holds its age.
	tick, m := j.tick(whose), p.message(key)
	m.Conditions = evidence.Conditions{uint64(max(now-p.told, 0) / time.Millisecond)}
	tick.Verdicts = append(tick.Verdicts, m)
}

func (j *journal) addDropped(key evidence.TraceKey, leaves evidence.Conditions) {
	tick := j.tick(ownVerdicts)
	tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: key, Summary: evidence.Summary{Conditions: leaves, Spans: 1}})
}

// addMatches uses a summary with no spans.
func (j *journal) addMatches(key evidence.TraceKey, matches evidence.Matches) {
	if j == nil || len(matches) == 0 {
		return
	}
	j.matches += len(matches)
	if j.matches > wire.MaxRecords {
		j.close(ownVerdicts)
		j.matches = len(matches)
	}
	tick := j.tick(ownVerdicts)
	tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: key, Matches: matches})
}

// drain gives to store the ticks that are full, or all.
func (e *Exchange) drain(j *journal, all bool, store func(*wire.Tick)) {
	for whose := 0; all && whose < len(j.filling); whose++ {
		j.close(whose)
	}
	for _, tick := range j.full {
		e.describe(tick)
		tick.Seen.Epoch = cmp.Or(e.storedEpoch, e.verdicts.fleet.Log.Place.Epoch)
		store(tick)
	}
	j.full = nil
}

// TakeJournal gives to store what has become known since the last call. It needs Config.Journal.
func (e *Exchange) TakeJournal(store func(*wire.Tick)) { e.drain(e.verdicts.journal, true, store) }

// Save gives to store all that the next run needs beside the undecided spans.
func (e *Exchange) Save(store func(*wire.Tick)) {
	v, j := e.verdicts, new(journal)
	for i := range v.recent.size {
		if key, p := v.recent.key(i), v.recent.read(i); p.isFinal() {
			j.addVerdict(key, &p, v.now)
		} else if p.lost && v.Policies.Rules.DecideEarly(key.ID, evidence.Summary{Conditions: p.own}).Kind == evidence.Veto {
			j.addDropped(key, p.own)
		}
		e.drain(j, false, store)
	}
	for _, t := range v.traces.sorted() {
		j.addMatches(t.key, v.matches.get(t).Matches)
		if t.lost {
			j.addDropped(t.key, t.local.Conditions)
		}
	}
	e.drain(j, true, store)
}

// Restore takes a tick that an earlier run stored. It publishes the verdicts that may not have reached the log.
func (e *Exchange) Restore(now time.Duration, tick *wire.Tick) {
	v, foreign := e.verdicts, e.translation(tick)
	v.now = now
	for _, s := range tick.Summaries {
		t, p := v.find(s.Key)
		if p.isFinal() {
			// Spans that were read back before this record have kept a trace of which others were dropped.
			if p.kind == evidence.Keep && len(s.Matches) == 0 && !p.lost && v.Archive == nil {
				v.stats.Partial++
				p.lost = true
				v.recent.put(s.Key, &p)
			}
			continue
		}
		if t == nil {
			t = v.track(s.Key, &p)
		}
		if len(s.Matches) > 0 {
			v.matches.note(t, s.Matches, true)
			v.journal.addMatches(s.Key, s.Matches)
			v.matches.restored = append(v.matches.restored, t)
			v.judge(t, &p, true)
			continue
		}
		leaves := s.Summary.Conditions
		if foreign != nil {
			leaves = foreign.Read(leaves)
		}
		t.local.Conditions, t.lost = t.local.Conditions.Or(leaves), true
		if foreign == nil && v.Policies.Rules.DecideEarly(s.Key.ID, t.local).Kind != evidence.Veto {
			// It has had its window, and was not kept.
			v.conclude(t, &wire.TraceVerdict{Round: p.round, Verdict: evidence.Verdict{Kind: evidence.Pass}, Conditions: leaves.Or(p.known)}, origin{private: true})
		} else {
			v.judge(t, &p, true)
			v.retire(t)
		}
		if v.journal != nil {
			v.journal.addDropped(s.Key, leaves)
		}
	}
	from := origin{byID: tick.Node == storedNodes[verdictsByID], mine: tick.Node == storedNodes[toldVerdicts], untold: tick.Node == storedNodes[ownVerdicts]}
	from.silent = tick.Node == storedNodes[silentVerdicts]
	if (from.byID || from.silent) && (foreign != nil || v.fleet.Mixed()) || from.silent && !v.isSilenceEnough() {
		from = origin{untold: true}
	}
	if from.mine {
		e.storedEpoch = tick.Seen.Epoch
	}
	for i := range tick.Verdicts {
		m := &tick.Verdicts[i]
		from.age, m.Verdict.Charges = time.Duration(min(m.Conditions[0], uint64(maxAge/time.Millisecond)))*time.Millisecond, nil
		e.hearVerdict(m, tick, from)
	}
}
