package policy

import (
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
)

// PoliciesAttribute is the span attribute that lists the names of the policies that kept the trace.
const PoliciesAttribute = "tailbatch.policies"

// recording is what a keep records on its spans.
type recording struct {
	policies bool
	chance   chanceRecord
}

// chanceRecord is how a keep records its probability.
type chanceRecord uint8

const (
	recordNothing   chanceRecord = iota
	recordOdds                   // some draw has record_odds
	recordThreshold              // record_threshold is set, or there is an adaptive policy
)

// tracksThresholds reports whether a keep's Threshold gives its probability, and so depends on every policy that matches.
func (r recording) tracksThresholds() bool { return r.chance != recordNothing }

func (r recording) dependsOnSpans() bool { return r.policies || r.tracksThresholds() }

// Stamper writes a keep's policies and probability on its spans.
type Stamper struct {
	names   []string
	records recording
}

// DependsOnSpans reports whether what a keep writes on its spans can depend on any span of the trace.
func (s *Stamper) DependsOnSpans() bool { return s.records.dependsOnSpans() }

// Stamp is what a keep writes on its spans.
type Stamp struct {
	// Policies is the value of PoliciesAttribute. Empty means that there is no such attribute.
	Policies []string
	// Threshold is for WithThreshold if HasThreshold is set, and for WithOdds if HasOdds is.
	Threshold             uint64
	HasThreshold, HasOdds bool
}

// StampOf has as much of a verdict as the options ask for. keptBy, unless it is empty, names what gave the keep in place of the policies.
func (s *Stamper) StampOf(v evidence.Verdict, keptBy string) Stamp {
	if v.Kind != evidence.Keep {
		return Stamp{}
	}
	// Whatever the options, an earlier sampler's threshold must not stay on a span that it no longer describes.
	stamp := Stamp{Threshold: v.Threshold, HasThreshold: s.records.chance == recordThreshold || v.Threshold == evidence.UnknownThreshold}
	stamp.HasOdds = !stamp.HasThreshold && v.Threshold != 0 && s.records.tracksThresholds()
	switch {
	case !s.records.policies:
	case keptBy != "":
		stamp.Policies = []string{keptBy}
	default:
		for _, i := range v.Policies {
			if int(i) < len(s.names) {
				stamp.Policies = append(stamp.Policies, s.names[i])
			}
		}
	}
	return stamp
}

// Apply writes a verdict's Stamp on a decoded span.
func (s *Stamper) Apply(span ptrace.Span, v evidence.Verdict) {
	stamp := s.StampOf(v, "")
	if len(stamp.Policies) > 0 {
		names := span.Attributes().PutEmptySlice(PoliciesAttribute)
		for _, name := range stamp.Policies {
			names.AppendEmpty().SetStr(name)
		}
	}
	if stamp.HasThreshold {
		span.TraceState().FromRaw(WithThreshold(span.TraceState().AsRaw(), stamp.Threshold))
	}
	if stamp.HasOdds {
		span.TraceState().FromRaw(WithOdds(span.TraceState().AsRaw(), span.TraceID(), stamp.Threshold))
	}
}

// WithThreshold raises a tracestate's ot=th to threshold. An unknown threshold erases it, since an
// earlier sampler's is no longer the span's probability. A th that cannot be read is erased too.
func WithThreshold(traceState string, threshold uint64) string {
	state := splitTraceState(traceState)
	before := state.th
	if earlier, known := state.threshold(); !known {
		state.th = ""
	} else if threshold >= earlier {
		state.setThreshold(threshold)
	}
	if state.th == before {
		return traceState
	}
	return state.String()
}
