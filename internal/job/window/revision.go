package window

import (
	"cmp"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// decision is what a verdict was given on. A trace that is wider than the window gets one for each of its parts.
type decision struct {
	id      pcommon.TraceID
	summary evidence.Summary
}

// revision is a verdict on a whole trace, which takes the place of those on its parts. stamp is an index into the stamps of Verdicts.
type revision struct {
	kept  bool
	stamp int
}

// splitTrace is one that has had several decisions.
type splitTrace struct {
	whole   evidence.Summary
	decided bool
}

// revise gives the verdicts again, once all evidence is in, as if no trace had been split. With a budget that can change
// the verdicts of other traces too. It calls charge with the memory that it takes, of which room is what it should stay under.
func (v *Verdicts) revise(room int, charge func(bytes int) error) error {
	split, err := v.findSplit(room, charge)
	defer split.Clear()
	if err != nil || split.Len() == 0 {
		return err
	}
	err = v.decisions.each(func(d *decision) {
		if t := split.Find(d.id); t != nil {
			t.whole.Merge(d.summary)
		}
	})
	budgets := v.policies.NewBudgets()
	return cmp.Or(err, v.decisions.each(func(d *decision) {
		summary, t := d.summary, split.Find(d.id)
		if t != nil && t.decided {
			return
		}
		if t != nil {
			summary = t.whole
			t.decided = true
		}
		verdict := v.policies.Rules.Decide(d.id, summary, budgets, time.Duration(summary.Start))
		if kept := verdict.Kind == evidence.Keep; kept != (v.kept.Find(d.id) != nil) || kept && t != nil {
			at, _ := v.revised.Add(d.id)
			v.revised.At(at).Value = revision{kept, v.addStamp(verdict)}
		}
	}), charge(v.bytes()+split.Bytes()))
}

// findSplit goes through the decisions as often as it takes to look for repeats with a share of the ids in memory at a time.
func (v *Verdicts) findSplit(room int, charge func(bytes int) error) (*IDTable[splitTrace], error) {
	const bytesPerID = 16 + 1 + 4*4
	split, seen := NewIDTable[splitTrace](), NewIDTable[struct{}]()
	defer seen.Clear()
	shares := uint64(v.decisions.len()*bytesPerID/max(room/2, tempListBytes) + 1)
	for share := range shares {
		seen.Clear()
		var full error
		err := v.decisions.each(func(d *decision) {
			if full != nil || hashID(&d.id)%shares != share {
				return
			}
			if _, isFirst := seen.Add(d.id); !isFirst {
				split.Add(d.id)
				full = charge(v.bytes() + split.Bytes() + seen.Bytes())
			}
		})
		if err := cmp.Or(err, full); err != nil {
			return split, err
		}
	}
	return split, nil
}

// keepsWhole is keeps for a whole trace, after revise.
func (v *Verdicts) keepsWhole(id pcommon.TraceID) (*evidence.Verdict, bool) {
	if r := v.revised.Find(id); r != nil {
		return v.stamps[r.stamp], r.kept
	}
	return v.keeps(id, End)
}
