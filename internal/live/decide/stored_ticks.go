package decide

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// The node of a stored tick says whose its verdicts are.
const (
	untoldVerdicts = iota
	toldVerdicts
	peersVerdicts
	verdictsByID
	silentVerdicts
)

var storedNodes = [...]string{untoldVerdicts: "", toldVerdicts: "told", peersVerdicts: "peers", verdictsByID: "id", silentVerdicts: "silent"}

// storedTicks gathers them for the journal. A nil one gathers nothing.
type storedTicks struct {
	full    []*wire.Tick
	filling [len(storedNodes)]*wire.Tick
	// matches is at least how many the filling ticks have.
	matches int
}

func (j *storedTicks) tick(whose int) *wire.Tick {
	if t := j.filling[whose]; t == nil || max(len(t.Verdicts), len(t.Summaries)) == wire.MaxRecords {
		j.close(whose)
		j.filling[whose] = &wire.Tick{Node: storedNodes[whose]}
	}
	return j.filling[whose]
}

func (j *storedTicks) close(whose int) {
	if j.filling[whose] != nil {
		j.full = append(j.full, j.filling[whose])
		j.filling[whose] = nil
	}
}

func (j *storedTicks) addVerdict(key evidence.TraceKey, record *verdictRecord, now time.Duration) {
	whose := peersVerdicts
	switch {
	case j == nil:
		return
	case record.source == fromID:
		whose = verdictsByID
	case record.state == recordUntold || record.source == ownUnconfirmed:
		whose = untoldVerdicts
	case record.source == fromSilence:
		whose = silentVerdicts
	case record.source == own:
		whose = toldVerdicts
	}
	// A final verdict has no use for its conditions, so their first word holds its age.
	tick, d := j.tick(whose), record.decision()
	d.known = evidence.ConditionSet{uint64(max(now-record.toldAt, 0) / time.Millisecond)}
	tick.Verdicts = append(tick.Verdicts, d.message(key))
}

func (j *storedTicks) addDropped(key evidence.TraceKey, met evidence.ConditionSet) {
	if j != nil {
		tick := j.tick(untoldVerdicts)
		tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: key, Summary: evidence.Summary{Conditions: met, Spans: 1}})
	}
}

// addMatches uses a summary with no spans.
func (j *storedTicks) addMatches(key evidence.TraceKey, matches evidence.Matches) {
	if j == nil || len(matches) == 0 {
		return
	}
	j.matches += len(matches)
	if j.matches > wire.MaxRecords {
		j.close(untoldVerdicts)
		j.matches = len(matches)
	}
	tick := j.tick(untoldVerdicts)
	tick.Summaries = append(tick.Summaries, wire.TraceSummary{Key: key, Matches: matches})
}
