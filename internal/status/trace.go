package status

import "time"

// Trace is what one node knows of a trace. Leave out what is not known: the page says only what is here.
type Trace struct {
	// Tenant names it for a reader. It is empty without metadata_keys.
	Tenant string     `json:"tenant,omitempty"`
	State  TraceState `json:"state"`
	// Policies are the names of those that kept or vetoed it, or that its evidence meets so far.
	Policies []string `json:"policies,omitempty"`
	// KeptBy is "recall", or "rule" and its name, if that kept it and no policy did.
	KeptBy string `json:"kept_by,omitempty"`
	// Evidence lists the nodes whose spans made it a candidate, the first one first.
	Evidence []string `json:"evidence,omitempty"`
	// Decider is the node that wrote the verdict, and DecidedAt when this node learned of it.
	Decider   string    `json:"decider,omitempty"`
	DecidedAt time.Time `json:"decided_at,omitzero"`
	// Linked says that it is wanted because a kept trace links to it.
	Linked bool `json:"linked,omitempty"`
	// Spans counts those that this node received, and Held those of them still in its window.
	Spans int64 `json:"spans"`
	Held  int64 `json:"held"`
	// Partial says that it was kept after this node had dropped some of them.
	Partial bool `json:"partial,omitempty"`
	// Capped says that this node let it go for max_kept_spans_per_second.
	Capped bool `json:"capped,omitempty"`
	// Budget is the one that had no room for it, if it was dropped for that.
	Budget Budget `json:"budget,omitzero"`
	// Remaining is the least time until its verdict, or until its oldest spans leave the window.
	Remaining Seconds `json:"remaining_seconds,omitempty"`
}

// Budget is a limiter, one share of a composite, or the adaptive policy.
type Budget struct {
	Policy string `json:"policy"`
	// Share is the name of a composite's sub-policy.
	Share string `json:"share,omitempty"`
	// Order is its place among the budgets. Nodes with different spans of a trace can name different ones, and the first counts.
	Order int `json:"order"`
}

// TraceState is where a trace stands.
type TraceState string

const (
	// TraceKept has a verdict to keep it.
	TraceKept TraceState = "kept"
	// TraceKeptByID is kept by every node that gets a span of it, on its id alone. None may have.
	TraceKeptByID TraceState = "kept_by_id"
	// TraceVetoed matched a drop policy.
	TraceVetoed TraceState = "vetoed"
	// TracePassed was nominated, and then no policy kept it.
	TracePassed TraceState = "passed"
	// TraceNominated has evidence, and waits for its verdict.
	TraceNominated TraceState = "nominated"
	// TraceHeld has spans in this node's window, and no evidence so far.
	TraceHeld TraceState = "held"
	// TraceDropped had spans here, which left the window with no evidence. If only a filter
	// of ids says so, which can be wrong, Spans is 0.
	TraceDropped TraceState = "dropped"
)
