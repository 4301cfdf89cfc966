package core

import (
	"cmp"
	"sync/atomic"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
)

var (
	// A dry run says on each span what would have become of it.
	wouldKeep   = otlp.StringAttribute("tailbatch.verdict", "keep")
	markDropped = &otlp.Mark{Attributes: []otlp.Attribute{otlp.StringAttribute("tailbatch.verdict", "drop")}}
	// wasRecalled is on a span that had been dropped, or that was asked for.
	wasRecalled = otlp.TrueAttribute("tailbatch.recalled")
)

// spanMarker says what is written on kept spans.
type spanMarker struct {
	policies *policy.Set
	observer *observer
	dryRun   bool
	// thresholds has the marks that write a threshold and nothing else, which most keeps share.
	thresholds map[uint64]*otlp.Mark
}

// keep returns nil if there is nothing to do, and otherwise a mark and the memory that it holds.
func (m *spanMarker) keep(why decide.Outcome, recalled bool) (*otlp.Mark, int) {
	o, by := m.observer, m.observer.keptBy(why.Rule)
	stamp := m.policies.Stamper.StampOf(why.Verdict, by)
	var attributes []otlp.Attribute
	if m.dryRun {
		attributes = append(attributes, wouldKeep)
	}
	if len(stamp.Policies) > 0 {
		attributes = append(attributes, otlp.ListAttribute(policy.PoliciesAttribute, stamp.Policies))
	}
	if recalled || why.Rule == evidence.ByRequest {
		attributes = append(attributes, wasRecalled)
		stamp.Threshold, stamp.HasThreshold, stamp.HasOdds = evidence.UnknownThreshold, true, false
	}
	if m.dryRun { // every span goes on, so no count needs adjusting
		stamp.HasThreshold, stamp.HasOdds = false, false
	}
	var shared *otlp.Mark
	if stamp.HasThreshold {
		shared = m.thresholdMark(stamp.Threshold)
	}
	id := why.ID
	sampled := !id.IsEmpty() && o.recent.Offer(id, cmp.Or(by, o.name(why.Cause)), o.now)
	if !sampled && attributes == nil && !stamp.HasOdds {
		return shared, 0
	}
	mark, bytes := &otlp.Mark{Attributes: attributes}, 160
	for _, a := range attributes {
		bytes += cap(a)
	}
	if shared != nil {
		mark.TraceState = shared.TraceState
	}
	if threshold := stamp.Threshold; stamp.HasOdds {
		mark.TraceState = func(old []byte) string { return policy.WithOdds(string(old), id, threshold) }
	}
	if sampled {
		mark.Describe = func(service, name string) { o.recent.Describe(id, service, name) }
	}
	return mark, bytes
}

func (m *spanMarker) recalled(why decide.Outcome) *otlp.Mark {
	mark, _ := m.keep(why, true)
	return mark
}

func (m *spanMarker) thresholdMark(threshold uint64) *otlp.Mark {
	const most = 256 // an adaptive policy has ever new ones
	if mark := m.thresholds[threshold]; mark != nil {
		return mark
	}
	if m.thresholds == nil || len(m.thresholds) == most {
		m.thresholds = map[uint64]*otlp.Mark{}
	}
	// Most spans have the tracestate of the one before, and parsing it is slow. A task may use the mark beside the core.
	type change struct{ from, to string }
	var last atomic.Pointer[change]
	m.thresholds[threshold] = &otlp.Mark{TraceState: func(old []byte) string {
		c := last.Load()
		if c == nil || c.from != string(old) {
			c = &change{string(old), policy.WithThreshold(string(old), threshold)}
			last.Store(c)
		}
		return c.to
	}}
	return m.thresholds[threshold]
}
