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

// lineJudge applies the policies to a block, decoding as little as they allow.
type lineJudge struct {
	policies       *policy.Set
	direct, byTime bool
	// byStatus is set if a line's summary is ifError or ifUnset, which the scan has settled.
	byStatus         bool
	ifError, ifUnset evidence.Summary
}

func newLineJudge(policies *policy.Set, direct, byTime bool) *lineJudge {
	ifError, ifUnset, ok := policies.Summarizer.StatusConditions()
	return &lineJudge{
		policies: policies,
		direct:   direct,
		byTime:   byTime,
		byStatus: ok,
		ifError:  evidence.Summary{Conditions: ifError, Spans: 1},
		ifUnset:  evidence.Summary{Conditions: ifUnset, Spans: 1},
	}
}

func (j *lineJudge) lines(ctx context.Context, d line.Delivery) *Lines[*line.Block] {
	b := d.Block
	lines := &Lines[*line.Block]{IDs: b.IDs, Bytes: b.Size(), Payload: b}
	if j.byTime {
		lines.Starts = make([]int64, len(b.IDs))
		for i := range lines.Starts {
			lines.Starts[i] = line.StartOf(b.Text(i))
		}
		lines.Bytes += 8 * len(lines.Starts)
	}
	switch {
	case d.Again:
	case !j.direct:
		lines.Summaries = j.summarize(ctx, d)
	case j.byStatus && j.ifUnset.Conditions.Empty():
		// The fast path: only the lines that the scan marked can matter.
		for _, i := range b.Errors {
			if j.isEvidence(b.IDs[i], j.ifError) {
				lines.Keeps = append(lines.Keeps, i)
			}
		}
	default:
		for i, summary := range j.summarize(ctx, d) {
			if j.isEvidence(b.IDs[i], summary) {
				lines.Keeps = append(lines.Keeps, uint32(i))
			}
		}
	}
	return lines
}

// isEvidence leaves out the keeps that every node can work out from the id.
func (j *lineJudge) isEvidence(id pcommon.TraceID, summary evidence.Summary) bool {
	return j.policies.Rules.DecideEarly(id, summary).Kind == evidence.Keep && !j.policies.Rules.KeepsByID(id)
}

func (j *lineJudge) summarize(ctx context.Context, d line.Delivery) []evidence.Summary {
	b := d.Block
	summaries := make([]evidence.Summary, len(b.IDs))
	if j.byStatus {
		for i := range summaries {
			summaries[i] = j.ifUnset
			if b.IsError(i) {
				summaries[i] = j.ifError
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
	j.policies.Summarizer.Summarize(ctx, spans.Traces(), func(_ ptrace.Span, summary evidence.Summary) {
		summaries[order[0]], order = summary, order[1:]
	})
	return summaries
}
