package intake

import (
	"context"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// ruleScan is a second pass over a request, for the rules that operators have added. So they cost nothing while there are none.
type ruleScan struct {
	*policy.Matcher
	request *Request
	// leaves has those of each part, and next is the number of the next span.
	leaves []evidence.ConditionSet
	next   int
}

// matcher returns nil if there is no rule.
func (s *Scanner) matcher(r *Request) *ruleScan {
	if s.Rules == nil {
		return nil
	}
	m := s.Rules.Load()
	if m == nil {
		return nil
	}
	return &ruleScan{Matcher: m, request: r, leaves: make([]evidence.ConditionSet, len(r.Parts))}
}

func (m *ruleScan) add(sum evidence.Summary) {
	leaves := &m.leaves[m.request.PartOfSpan[m.next]]
	*leaves = leaves.Or(sum.Conditions)
	m.next++
}

func (m *ruleScan) finish() {
	for i := range m.leaves {
		part := &m.request.Parts[i]
		part.Matches = m.Match(part.ID, &m.leaves[i])
	}
}

// scan reports whether it could do without decoding the request.
func (m *ruleScan) scan(ctx context.Context, maxWeight int) bool {
	if m == nil {
		return true
	}
	reader := m.Summarizer.NewReader()
	_, usual, err := otlp.NewScanner(m.Summarizer.AttributeKeys()).Scan(m.request.OTLP, maxWeight, func(span *otlp.Span) error {
		m.add(reader.Read(ctx, span, nil))
		return nil
	})
	m.finish()
	return usual && err == nil
}
