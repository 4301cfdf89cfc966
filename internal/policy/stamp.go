package policy

import (
	"strings"

	"github.com/open-telemetry/opentelemetry-collector-contrib/pkg/sampling"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// PoliciesAttribute is the span attribute that lists the names of the policies that kept the trace.
const PoliciesAttribute = "tailbatch.policies"

// Stamps reports whether Stamp can change a span.
func (s *Set) Stamps() bool { return s.opts.RecordPolicies || s.opts.Thresholds }

// Stamp writes a keep's policies and threshold on a span, as far as the options ask for them.
func (s *Set) Stamp(span ptrace.Span, v evidence.Verdict) {
	if v.Kind != evidence.Keep {
		return
	}
	if s.opts.RecordPolicies {
		s.stampPolicies(span, v.Policies)
	}
	if s.opts.Thresholds {
		stampThreshold(span, v.Threshold)
	}
}

// StampName is for a keep that none of the policies gave.
func (s *Set) StampName(span ptrace.Span, name string) {
	if s.opts.RecordPolicies {
		span.Attributes().PutEmptySlice(PoliciesAttribute).AppendEmpty().SetStr(name)
	}
}

func (s *Set) stampPolicies(span ptrace.Span, policies []uint16) {
	for len(policies) > 0 && int(policies[0]) >= len(s.names) {
		policies = policies[1:]
	}
	if len(policies) == 0 {
		return
	}
	names := span.Attributes().PutEmptySlice(PoliciesAttribute)
	names.EnsureCapacity(len(policies))
	for _, i := range policies {
		if int(i) < len(s.names) {
			names.AppendEmpty().SetStr(s.names[i])
		}
	}
}

// EraseThreshold removes a span's ot=th, whatever the options.
func EraseThreshold(span ptrace.Span) { stampThreshold(span, evidence.UnknownThreshold) }

// stampThreshold raises the span's ot=th to threshold. An unknown threshold erases it, since an
// earlier sampler's is no longer the span's probability. A tracestate that does not parse is left alone.
func stampThreshold(span ptrace.Span, threshold uint64) {
	state, err := sampling.NewW3CTraceState(span.TraceState().AsRaw())
	if err != nil {
		return
	}
	ot := state.OTelValue()
	before := ot.TValue()
	if th, err := sampling.UnsignedToThreshold(threshold); err != nil {
		ot.ClearTValue()
	} else if ot.UpdateTValueWithSampling(th) != nil {
		return // an earlier sampler was stricter
	}
	var raw strings.Builder
	if ot.TValue() != before && state.Serialize(&raw) == nil {
		span.TraceState().FromRaw(raw.String())
	}
}
