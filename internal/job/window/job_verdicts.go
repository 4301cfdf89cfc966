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

// jobVerdicts turns a job's evidence into the set of kept traces. Every node
// runs it on the same findings in the same order of positions, so all agree,
// on budgets too, with no verdict exchanged.
type jobVerdicts struct {
	width    int64
	policies *policy.Set
	// direct: each finding is a keep. byID: some traces are kept with no finding.
	direct, byID bool

	// kept lasts the whole job, so that a line beyond the window still reaches
	// the backend, which reports the breach.
	kept   map[pcommon.TraceID]keep
	filter idFilter

	// waiting holds the findings beyond settled.
	waiting []wire.Finding
	settled int64
	open    map[pcommon.TraceID]*wire.Finding
	byAge   queue[*wire.Finding]
	budgets *policy.Budgets
}

// keep applies to the lines at or after from.
type keep struct {
	from    int64
	verdict *evidence.Verdict
}

func newJobVerdicts(width int64, policies *policy.Set) *jobVerdicts {
	direct := policies.Direct() && !policies.Stamps()
	return &jobVerdicts{
		width:    width,
		policies: policies,
		direct:   direct,
		byID:     direct && policies.UsesID(),
		kept:     map[pcommon.TraceID]keep{},
		filter:   newIDFilter(0),
		settled:  Beginning,
		open:     map[pcommon.TraceID]*wire.Finding{},
		budgets:  policies.NewBudgets(),
	}
}

func (v *jobVerdicts) learn(findings []wire.Finding) {
	if !v.direct {
		v.waiting = append(v.waiting, findings...)
		return
	}
	for _, f := range findings {
		v.keep(f.ID, keep{from: f.Position - v.width})
	}
}

func (v *jobVerdicts) keep(id pcommon.TraceID, k keep) {
	if old, ok := v.kept[id]; ok && old.from <= k.from {
		return
	}
	v.kept[id] = k
	v.filter.add(id)
	if len(v.kept) > v.filter.capacity() {
		v.filter = newIDFilter(len(v.kept))
		for id := range v.kept {
			v.filter.add(id)
		}
	}
}

// settle merges the findings up to the lowest watermark, and decides each
// trace one window after its first line.
func (v *jobVerdicts) settle(least int64) {
	if v.direct || least <= v.settled {
		return
	}
	v.settled = least
	var ready []wire.Finding
	v.waiting = slices.DeleteFunc(v.waiting, func(f wire.Finding) bool {
		if f.Position <= least {
			ready = append(ready, f)
		}
		return f.Position <= least
	})
	slices.SortFunc(ready, func(a, b wire.Finding) int {
		return cmp.Or(cmp.Compare(a.Position, b.Position), bytes.Compare(a.ID[:], b.ID[:]))
	})
	for _, f := range ready {
		v.decideThrough(f.Position - 1)
		if trace := v.open[f.ID]; trace != nil {
			trace.Summary.Merge(f.Summary)
			continue
		}
		v.open[f.ID] = &f
		v.byAge.push(&f)
	}
	v.decideThrough(least)
}

func (v *jobVerdicts) decideThrough(position int64) {
	for trace := range v.byAge.popWhile(func(f *wire.Finding) bool { return Plus(f.Position, v.width) <= position }) {
		delete(v.open, trace.ID)
		verdict := v.policies.Decide(trace.ID, trace.Summary, v.budgets, time.Duration(trace.Summary.Start))
		if verdict.Kind != evidence.Keep {
			continue
		}
		k := keep{from: trace.Position}
		if v.policies.Stamps() {
			k.verdict = new(verdict)
		}
		v.keep(trace.ID, k)
	}
}

func (v *jobVerdicts) keeps(id pcommon.TraceID, position int64) (*evidence.Verdict, bool) {
	if k, ok := v.kept[id]; ok && position >= k.from {
		return k.verdict, true
	}
	return nil, v.byID && v.policies.KeepsByID(id)
}
