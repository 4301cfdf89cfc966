// Package policy evaluates tail_sampling's policies over spans that no single node holds.
//
// Compile turns the policies into a Set, which has a part for each job:
//
//   - The Summarizer asks each span the policies' questions, such as "is its status ERROR?", where that span arrives.
//     Each question is one evidence.Condition of the span's Summary, and summaries can be merged across nodes.
//   - The Rules give the verdict on a summary: early, if no further span could change it, or else once all is known.
//   - The Nominator says what a node must tell its peers of its own spans.
//   - The Stamper writes a keep's policies and probability on its spans.
//   - The Explainer says which policy or budget accounts for a verdict.
//
// What changes as traces are decided belongs to the caller: Budgets, Demand and AdaptiveRates.
//
// The package has no goroutine or socket, and only Clocks read the time.
package policy

import (
	"go.opentelemetry.io/collector/component"
)

// Options are the processor's settings that change what policies mean.
type Options struct {
	// Telemetry is given to OTTL. The zero value logs nothing.
	Telemetry component.TelemetrySettings
	// TextAttributes says that spans come from text files, where every value is a string:
	// numeric_attribute and boolean_attribute then parse strings.
	TextAttributes bool
	// FirstMatch lists and charges only the first policy that matches.
	FirstMatch bool
	// RecordPolicies fills Verdict.Policies, so a keep is early only once that list cannot change.
	RecordPolicies bool
	// Thresholds works out each Verdict.Threshold, so a keep is early only once that cannot change.
	// It makes probabilistic use the trace's W3C randomness instead of a salted hash.
	Thresholds bool
	// AllSummaries says that some node sees the duration and size of every whole trace. It makes every Description exact.
	AllSummaries bool
	// TenantKeys goes into the Hash, so that nodes which tell tenants apart differently see that they differ.
	TenantKeys []string
}

// Set is a compiled list of policies. It is safe for concurrent use, and only the adaptive policy's chances ever change.
type Set struct {
	Summarizer *Summarizer
	Rules      *Rules
	Nominator  *Nominator
	Stamper    *Stamper
	Explainer  *Explainer

	names   []string // of the top-level policies, by index
	budgets budgetPlan
	hash    uint64
}

// Hash is equal for two Sets, in any processes, if their conditions, policy indexes, budget indexes
// and options mean the same.
func (s *Set) Hash() uint64 { return s.hash }

// NewBudgets returns the buckets that Rules.Decide needs, where the clock is that of the spans themselves, as in a job.
func (s *Set) NewBudgets() *Budgets { return s.budgets.forJob() }

// NewLiveBudgets is NewBudgets where the clock is that of arrival. Every bucket without a burst_capacity is a NewLiveBucket.
func (s *Set) NewLiveBudgets() *Budgets { return s.budgets.forLive() }

// Uncounted returns a copy of s for spans that the adaptive policy has counted before.
func (s *Set) Uncounted() *Set {
	summarizer := *s.Summarizer
	summarizer.uncounted = true
	same := *s
	same.Summarizer = &summarizer
	return &same
}
