package decide

import (
	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// Draws is what the adaptive policy, the budgets and the cap pass on at a reload. A span is drawn for once: at another
// chance, it could keep a trace of which peers have already dropped the rest.
type Draws struct {
	rates *policy.AdaptiveRates
	// passed has the chance of each trace in the window that passed.
	passed  map[evidence.TraceKey]uint32
	thinned bool
	// capped has those that the cap refused.
	capped map[evidence.TraceKey]bool
}

// Draws is for the next run in this process.
func (d *Decider) Draws() Draws {
	draws := Draws{rates: d.quotas.rates, passed: map[evidence.TraceKey]uint32{}, thinned: d.quotas.hasThinned(d.now), capped: map[evidence.TraceKey]bool{}}
	for t := range d.traces.all() {
		if t.local.Passed > 0 {
			draws.passed[t.key] = t.local.Chance
		}
		if t.gate == refused || t.gate == refusedHealthy {
			draws.capped[t.key] = true
		}
	}
	return draws
}

// Resume goes on from an earlier run's Draws. It returns what gives that run's spans their first draw again,
// or nil if the adaptive policy is new or has other keys.
func (d *Decider) Resume(earlier Draws) func(tenant uint64, part *Part) {
	d.quotas.thinnedBefore, d.quotas.cappedBefore = earlier.thinned, earlier.capped
	if !d.quotas.rates.Resume(earlier.rates) {
		return nil
	}
	return func(tenant uint64, part *Part) {
		d.quotas.rates.SetDraw(&part.Summary, earlier.passed[evidence.TraceKey{Tenant: tenant, ID: part.ID}])
	}
}
