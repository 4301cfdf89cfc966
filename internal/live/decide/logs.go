package decide

import (
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// LogCost is what a part of logs takes while it waits. The caller of Add reserves it.
const LogCost = 192

// Logs has the log records that wait for their traces' verdicts. It only listens: it gives no evidence, opens no round and
// remembers nothing. So logs change no span's verdict, and add nothing to the exchange.
//
// Invariant: each part is kept or dropped exactly once.
type Logs struct {
	// These count records.
	Held, Kept, Dropped int64

	*environment
	traces *Traces
	asked  *askedIDs
	// fresh has the parts within decision_wait, oldest first. pinned are past it, and their trace has a round open. Both have some that have ended.
	fresh, pinned []*logHold
	// newest has each trace's last part.
	newest map[evidence.TraceKey]*logHold
	// most is how many it has had, since a map never shrinks.
	most int
}

// logHold is a trace's records in one arrival. holder is nil once it has ended.
type logHold struct {
	holder SpanHolder
	before *logHold
	key    evidence.TraceKey
	// waitsFrom is its arrival, or when its round was given up on.
	waitsFrom time.Duration
	arrived   time.Duration
	part      HeldPart
}

func keptWithoutVerdict(id pcommon.TraceID, rule uint64) Outcome {
	return Outcome{ID: id, Verdict: evidence.Verdict{Kind: evidence.Keep}, Cause: evidence.NoPolicy, Rule: rule}
}

// Add takes new records. Those that need not wait leave at once.
func (l *Logs) Add(now time.Duration, in Arrival) {
	for i := range in.Parts {
		part := &in.Parts[i]
		h := &logHold{holder: in.Holder, key: evidence.TraceKey{Tenant: in.Tenant, ID: part.ID}, arrived: now, waitsFrom: now, part: HeldPart{uint32(i), part.Spans, part.Size}}
		l.Held += int64(part.Spans)
		switch _, record := l.traces.find(h.key); {
		case part.IsSentAnyway:
			l.end(h, keptWithoutVerdict(part.ID, 0))
		case record.kind != evidence.Keep && l.asked.has(part.ID):
			l.end(h, keptWithoutVerdict(part.ID, evidence.ByRequest))
		case record.isFinal():
			l.end(h, record.outcome(part.ID))
		case !l.fleet.Mixed() && l.Policies.Rules.KeepsByID(part.ID):
			l.end(h, keptWithoutVerdict(part.ID, 0))
		default:
			h.before, l.newest[h.key], l.fresh = l.newest[h.key], h, append(l.fresh, h)
		}
	}
}

func (l *Logs) end(h *logHold, why Outcome) {
	holder, records := h.holder, int64(h.part.Spans)
	h.holder, h.before, l.Held = nil, nil, l.Held-records
	if why.Verdict.Kind == evidence.Keep {
		l.Kept += records
		holder.Keep(h.part, why)
	} else {
		l.Dropped += records
		holder.Drop(h.part, why)
	}
}

// follow gives a final verdict to all of a trace's records that wait, oldest first.
func (l *Logs) follow(key evidence.TraceKey, why Outcome) {
	var holds []*logHold
	for h := l.newest[key]; h != nil && h.holder != nil; h = h.before {
		holds = append(holds, h)
	}
	delete(l.newest, key)
	for _, h := range slices.Backward(holds) {
		l.end(h, why)
	}
}

// waitLonger is for a round that has ended here with no verdict. A node that has restarted gives one a window later.
func (l *Logs) waitLonger(key evidence.TraceKey) {
	for h := l.newest[key]; h != nil; h = h.before {
		h.waitsFrom = l.now + l.slack()
	}
}

// keepAsked keeps the records of the traces that operators have asked for.
func (l *Logs) keepAsked() {
	for _, h := range slices.Concat(l.pinned, l.fresh) {
		if h.holder != nil && l.asked.has(h.key.ID) {
			l.follow(h.key, keptWithoutVerdict(h.key.ID, evidence.ByRequest))
		}
	}
}

// tick lets go of the parts that have had their wait. With all set, it waits for nothing.
func (l *Logs) tick(all bool) {
	hasWaited := func(h *logHold) bool {
		return l.isPast(h.arrived) && (l.owners.HasHeardCalls(h.arrived+l.Wait) || l.owners.Stalled(l.now))
	}
	for ; len(l.fresh) > 0 && (all || l.fresh[0].holder == nil || hasWaited(l.fresh[0])); l.fresh = l.fresh[1:] {
		l.pinned, l.fresh[0] = append(l.pinned, l.fresh[0]), nil
	}
	l.pinned = slices.DeleteFunc(l.pinned, func(h *logHold) bool { return h.holder == nil || l.expire(h, all) })
	if l.Held == 0 && l.most > 0 {
		l.newest, l.fresh, l.pinned, l.most = map[evidence.TraceKey]*logHold{}, nil, nil, 0
	}
	l.most = max(l.most, len(l.newest))
}

// expire reports whether a part has ended. Nodes keep some traces without a word, unless one objects, and so it does the same.
func (l *Logs) expire(h *logHold, waitsForNothing bool) bool {
	t, record := l.traces.find(h.key)
	if !waitsForNothing && (t != nil && t.round != nil || record.kind == evidence.Undecided && !l.isPast(h.waitsFrom)) {
		return false
	}
	if l.newest[h.key] == h {
		delete(l.newest, h.key)
	}
	id := h.key.ID
	if l.Policies.Rules.KeepsByID(id) || record.kind == evidence.Undecided && !l.fleet.Alone && l.isSilenceEnough() && l.Policies.Nominator.PresumesKeep(id) {
		l.end(h, keptWithoutVerdict(id, 0))
	} else {
		l.end(h, Outcome{ID: id, Cause: evidence.NoPolicy})
	}
	return true
}

// Length is about the age of the oldest records that wait.
func (l *Logs) Length() time.Duration {
	for _, holds := range [][]*logHold{l.pinned, l.fresh} {
		if len(holds) > 0 {
			return l.now - holds[0].arrived
		}
	}
	return 0
}

// Waiting calls each with every part that waits, oldest first.
func (l *Logs) Waiting(each func(SpanHolder, HeldPart, pcommon.TraceID)) {
	for _, h := range slices.Concat(l.pinned, l.fresh) {
		if h.holder != nil {
			each(h.holder, h.part, h.key.ID)
		}
	}
}

// noSpans is the SpanHolder of evidence that comes with none.
type noSpans struct{}

func (noSpans) Keep(HeldPart, Outcome) {}
func (noSpans) Drop(HeldPart, Outcome) {}

// AddErrorLog has a trace kept as a rule would: unless a drop or the cap is against it. It returns the most memory that this takes, until the verdict is forgotten.
func (d *Decider) AddErrorLog(now time.Duration, key evidence.TraceKey, origin Origin) (bytes int) {
	if _, record := d.Traces.find(key); record.isFinal() {
		return 0
	}
	parts := []Part{{ID: key.ID, Matches: evidence.Matches{{Rule: evidence.ByErrorLog}}}}
	d.Add(now, Arrival{Tenant: key.Tenant, Parts: parts, Holder: noSpans{}, Origin: origin})
	if t, _ := d.Traces.find(key); t != nil {
		return recordCost + d.Cost(parts)
	}
	return recordCost
}
