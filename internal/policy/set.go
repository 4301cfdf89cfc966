// Package policy evaluates tail_sampling's policies over spans that no single node holds.
//
// Compile splits the policies in two. Questions about one span become leaves, which Summarize
// answers where the span arrives. The rest becomes rules over a Summary, which can be merged
// across nodes. Early reads a rule as true, false or still open; Decide reads it once all is known.
//
// The package has no goroutine or socket, and only Clocks read the time.
package policy

import (
	"fmt"
	"hash/fnv"
	"slices"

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

// Set is a compiled list of policies. It is safe for concurrent use, and but for Adaptive never changes.
type Set struct {
	opts      Options
	names     []string // of the top-level policies, by index
	questions questions
	buckets   []bucketSpec
	// explicitBursts are the buckets that were given a burst_capacity.
	explicitBursts []uint16
	// shareNames are those of each composite's branches, by the index of the policy.
	shareNames map[uint16][]string

	// Each top-level policy is in one of these, in the order of the config.
	drops    []plainPolicy
	free     []plainPolicy // keep without spending a budget
	budgeted []budgetedPolicy
	// bounded are those of their rules that nominate by a lower bound.
	bounded []*rule

	// oddsSalt is the hash_salt of the draws that have record_odds, or empty if there are none.
	oddsSalt string

	needsTimes, needsBytes bool
	direct, usesID         bool
	hash                   uint64
	// rehearsing keeps spans out of the adaptive counts.
	rehearsing bool
}

type plainPolicy struct {
	index uint16
	rule  rule
}

// A budgetedPolicy gives a trace to its first branch that matches.
// Only a composite has more than one.
type budgetedPolicy struct {
	index    uint16
	branches []branch
}

type branch struct {
	rule rule
	// shares are a composite's total and, if the branch has one, its own share. A limiter has none.
	shares []limit
}

// Hash is equal for two Sets, in any processes, if their bits, policy indexes, budget indexes
// and options mean the same.
func (s *Set) Hash() uint64 { return s.hash }

// semanticsVersion must change whenever the same compiled form comes to mean something else.
const semanticsVersion = 1

// computeHash prints the compiled form, which must therefore hold no pointers, maps or functions.
func (s *Set) computeHash() uint64 {
	h, o := fnv.New64a(), s.opts
	fmt.Fprintln(h, semanticsVersion, o.TextAttributes, o.FirstMatch, o.RecordPolicies, o.Thresholds, o.AllSummaries)
	fmt.Fprintf(h, "%q %q %v %v %v %v", s.names, s.questions.texts, s.buckets, s.drops, s.free, s.budgeted)
	for _, key := range o.TenantKeys {
		fmt.Fprintf(h, " %q", key)
	}
	// Earlier releases lend shares differently, or not at all. Live, the first verdict in the log holds, but in a job each node gives its own.
	if o.TextAttributes && slices.ContainsFunc(s.budgeted, func(p budgetedPolicy) bool { return p.branches[0].shares != nil }) {
		fmt.Fprint(h, " loans 2")
	}
	return h.Sum64()
}
