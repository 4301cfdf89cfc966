package window

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// What lies on the heap counts twice, for the garbage that Go lets grow beside it.
const (
	findingBytes = 2 * 160 // with its place in a queue and a map
	stampBytes   = 2 * 128
)

// Verdicts turns a job's evidence into the set of kept traces. Every node
// runs it on the same findings in the same order of positions, so all agree,
// on budgets too, with no verdict exchanged.
type Verdicts struct {
	clock    wire.Clock
	policies *policy.Set
	// direct is set if each finding is a keep, and byID if some traces are kept with no finding.
	direct, byID bool

	// kept lasts the whole job, so that a line which comes after the window is kept too.
	kept   *IDTable[keep]
	stamps []*evidence.Verdict
	filter idFilter

	// waiting holds the findings beyond the lowest watermark.
	waiting Heap[*wire.Finding]
	// open has the traces that are not decided yet, and byAge has the same ones, the oldest first.
	open  map[pcommon.TraceID]*wire.Finding
	byAge queue[*wire.Finding]
	// whole takes the place of waiting, open and byAge if the job is read twice.
	whole   *IDTable[evidence.Summary]
	budgets *policy.Budgets

	// decisions is empty if the window is trusted, and revised until the end.
	decisions tempList[decision]
	revised   *IDTable[revision]
}

// keep applies to the lines at or after from. stamp is an index into stamps.
type keep struct {
	from  int64
	stamp int
}

func newVerdicts(clock wire.Clock, policies *policy.Set) *Verdicts {
	direct := policies.Rules.DecidesPerSpan() && !policies.Stamper.DependsOnSpans()
	return &Verdicts{
		clock:    clock,
		policies: policies,
		direct:   direct,
		byID:     direct && policies.Rules.UsesID(),
		kept:     NewIDTable[keep](),
		stamps:   []*evidence.Verdict{nil},
		filter:   newIDFilter(0),
		open:     map[pcommon.TraceID]*wire.Finding{},
		whole:    NewIDTable[evidence.Summary](),
		revised:  NewIDTable[revision](),
		budgets:  policies.NewBudgets(),
	}
}

// Direct reports whether one line is enough to keep a trace, for good. If not, the job needs a summary of every line.
func (v *Verdicts) Direct() bool { return v.direct }

// KeptTraces is how many traces evidence has kept so far.
func (v *Verdicts) KeptTraces() int { return v.kept.Len() }

// bytes is the memory of the kept ids, and of the summaries of undecided traces.
func (v *Verdicts) bytes() int {
	return v.kept.Bytes() + v.whole.Bytes() + v.revised.Bytes() + v.decisions.bytes() + 2*8*len(v.filter) + stampBytes*len(v.stamps) + findingBytes*(v.waiting.Len()+len(v.open))
}

func (v *Verdicts) learn(findings []wire.Finding) {
	for i := range findings {
		switch f := &findings[i]; {
		case v.direct && v.clock.Whole:
			v.keep(f.ID, keep{from: Beginning})
		case v.direct:
			v.keep(f.ID, keep{from: f.Position - v.clock.Window})
		case v.clock.Whole:
			at, _ := v.whole.Add(f.ID)
			v.whole.At(at).Value.Merge(f.Summary)
		default:
			v.waiting.Push(f.Position, f)
		}
	}
}

func (v *Verdicts) keep(id pcommon.TraceID, k keep) {
	at, fresh := v.kept.Add(id)
	if old := &v.kept.At(at).Value; fresh || k.from < old.from {
		*old = k
	}
	v.filter.add(id)
	if v.kept.Len() > v.filter.capacity() {
		v.filter = filterOf(v.kept)
	}
}

// settle merges the findings up to the lowest watermark, and decides each
// trace one window after its first line.
func (v *Verdicts) settle(least int64) {
	if least == End && v.whole.Len() > 0 {
		v.decideWhole()
	}
	ready := slices.Collect(v.waiting.PopThrough(least))
	slices.SortFunc(ready, func(a, b *wire.Finding) int {
		return cmp.Or(cmp.Compare(a.Position, b.Position), bytes.Compare(a.ID[:], b.ID[:]))
	})
	for _, f := range ready {
		v.decideThrough(f.Position - 1)
		if trace := v.open[f.ID]; trace != nil {
			trace.Summary.Merge(f.Summary)
			continue
		}
		trace := new(*f) // A copy does not keep the whole message in memory.
		v.open[f.ID] = trace
		v.byAge.push(trace)
	}
	v.decideThrough(least)
}

func (v *Verdicts) decideThrough(position int64) {
	for trace := range v.byAge.popWhile(func(f *wire.Finding) bool { return Plus(f.Position, v.clock.Window) <= position }) {
		delete(v.open, trace.ID)
		v.decide(trace.ID, trace.Summary, trace.Position)
		if !v.clock.Trust {
			v.decisions.append(decision{trace.ID, trace.Summary})
		}
	}
}

// decideWhole goes by start time and then by id, so that budgets do not depend on the order of the lines.
func (v *Verdicts) decideWhole() {
	order := make([]uint32, v.whole.Len())
	for i := range order {
		order[i] = uint32(i)
	}
	slices.SortFunc(order, func(i, k uint32) int {
		a, b := v.whole.At(int(i)), v.whole.At(int(k))
		if a.Value.Start != b.Value.Start {
			return cmp.Compare(a.Value.Start, b.Value.Start)
		}
		return bytes.Compare(a.ID[:], b.ID[:])
	})
	for _, i := range order {
		trace := v.whole.At(int(i))
		v.decide(trace.ID, trace.Value, Beginning)
	}
	v.whole.Clear()
}

func (v *Verdicts) decide(id pcommon.TraceID, summary evidence.Summary, from int64) {
	verdict := v.policies.Rules.Decide(id, summary, v.budgets, time.Duration(summary.Start))
	if verdict.Kind == evidence.Keep {
		v.keep(id, keep{from, v.addStamp(verdict)})
	}
}

// addStamp returns 0, which stands for none, unless a verdict is to be written on its spans.
func (v *Verdicts) addStamp(verdict evidence.Verdict) int {
	if !v.policies.Stamper.DependsOnSpans() {
		return 0
	}
	v.stamps = append(v.stamps, new(verdict))
	return len(v.stamps) - 1
}

func (v *Verdicts) keeps(id pcommon.TraceID, position int64) (*evidence.Verdict, bool) {
	if k := v.kept.Find(id); k != nil && position >= k.from {
		return v.stamps[k.stamp], true
	}
	return nil, v.byID && v.policies.Rules.KeepsByID(id)
}
