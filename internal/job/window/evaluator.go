package window

import (
	"context"
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// lineEvaluator applies the policies to a block, decoding as little as they allow.
type lineEvaluator struct {
	policies       *policy.Set
	direct, byTime bool
	// byStatus is set if every line's summary is either ifError or ifUnset. The scan has then already found which.
	byStatus         bool
	ifError, ifUnset evidence.Summary
}

func newLineEvaluator(policies *policy.Set, direct, byTime bool) *lineEvaluator {
	ifError, ifUnset, ok := policies.Summarizer.StatusConditions()
	return &lineEvaluator{
		policies: policies,
		direct:   direct,
		byTime:   byTime,
		byStatus: ok,
		ifError:  evidence.Summary{Conditions: ifError, Spans: 1},
		ifUnset:  evidence.Summary{Conditions: ifUnset, Spans: 1},
	}
}

func (e *lineEvaluator) evaluate(ctx context.Context, d line.Delivery) *Lines[*line.Block] {
	b := d.Block
	lines := &Lines[*line.Block]{IDs: b.IDs, Bytes: b.Size(), Payload: b}
	if e.byTime {
		lines.Starts = make([]int64, len(b.IDs))
		for i := range lines.Starts {
			lines.Starts[i] = line.StartOf(b.Text(i))
		}
		lines.Bytes += 8 * len(lines.Starts)
	}
	switch {
	case d.Reread:
	case !e.direct:
		lines.Summaries = e.summarize(ctx, d)
	case e.byStatus && e.ifUnset.Conditions.Empty():
		// The fast path: only the lines that the scan marked can matter.
		for _, i := range b.Errors {
			if e.isEvidence(b.IDs[i], e.ifError) {
				lines.Keeps = append(lines.Keeps, i)
			}
		}
	default:
		for i, summary := range e.summarize(ctx, d) {
			if e.isEvidence(b.IDs[i], summary) {
				lines.Keeps = append(lines.Keeps, uint32(i))
			}
		}
	}
	return lines
}

// isEvidence leaves out the keeps that every node can work out from the id.
func (e *lineEvaluator) isEvidence(id pcommon.TraceID, summary evidence.Summary) bool {
	return e.policies.Rules.DecideEarly(id, summary).Kind == evidence.Keep && !e.policies.Rules.KeepsByID(id)
}

func (e *lineEvaluator) summarize(ctx context.Context, d line.Delivery) []evidence.Summary {
	b := d.Block
	summaries := make([]evidence.Summary, len(b.IDs))
	if e.byStatus {
		for i := range summaries {
			summaries[i] = e.ifUnset
			if b.IsError(i) {
				summaries[i] = e.ifError
			}
			// Budgets run on span time.
			summaries[i].Start = uint64(min(line.StartOf(b.Text(i)), math.MaxInt64/1000)) * 1000
		}
		return summaries
	}
	// Policies see the tags, whatever the kept spans are to carry.
	spans := line.NewSpanBuilder(line.SpanOptions{Tags: true, DurationUnit: d.Spans.DurationUnit})
	for i := range b.IDs {
		spans.Add(b.Text(i), b.IsError(i))
	}
	order := spans.Order()
	e.policies.Summarizer.Summarize(ctx, spans.Traces(), func(_ ptrace.Span, summary evidence.Summary) {
		summaries[order[0]], order = summary, order[1:]
	})
	return summaries
}
