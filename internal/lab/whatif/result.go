package whatif

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/status"
)

// Result is the answer, and its JSON. Bytes are those of the spans in OTLP's protobuf, uncompressed.
type Result struct {
	Files    int            `json:"files"`
	Length   status.Seconds `json:"length_seconds"`
	Received Amount         `json:"received"`
	Config   *Outcome       `json:"config"`
	// These are nil without a second config.
	Against *Outcome    `json:"against,omitempty"`
	Adds    *Difference `json:"adds,omitempty"`
	Removes *Difference `json:"removes,omitempty"`
	Notes   []string    `json:"notes"`
}

// Outcome is what one config does.
type Outcome struct {
	Source    string    `json:"source"`
	Processor string    `json:"processor"`
	Kept      Amount    `json:"kept"`
	Rate      Rate      `json:"kept_spans_per_second"`
	Policies  []Policy  `json:"policies"`
	Services  []Service `json:"services"`
	// Memory is the peak of a node that has all the traffic.
	Memory int64    `json:"memory_bytes"`
	Fleet  *Fleet   `json:"fleet,omitempty"`
	Notes  []string `json:"notes"`
}

// Policy is what one policy was the first to keep. A Policy with no name stands for the traces that links kept.
type Policy struct {
	Name string        `json:"name"`
	Kept Amount        `json:"kept"`
	Only status.Amount `json:"only"`
	// Vetoes is nil unless it is a drop.
	Vetoes *int64 `json:"vetoed_traces,omitempty"`
}

// Service is one service's spans, and the kept traces that have any.
type Service struct {
	Name     string        `json:"name"`
	Received status.Amount `json:"received"`
	Kept     Amount        `json:"kept"`
}

// Fleet is several nodes that share the traffic.
type Fleet struct {
	Nodes  int   `json:"nodes"`
	Memory int64 `json:"memory_bytes_per_node"`
	// ExchangeBytes is what they write, without NATS's own framing. Each node reads about as much.
	ExchangeBytes int64 `json:"exchange_bytes"`
	KeptSpans     int64 `json:"kept_spans"`
}

func (r *run) result(files int, empty []string) *Result {
	r.traces.settle(math.MaxInt64)
	result := &Result{Files: files, Length: status.In(max(r.last-r.first, 0)), Config: r.outcome(proposed), Notes: []string{}}
	result.Received = Amount{r.traces.received, r.traces.amount}
	if len(r.sides) > 1 {
		result.Against = r.outcome(current)
		result.Adds = &r.traces.sides[proposed].only
		result.Removes = &r.traces.sides[current].only
	}
	for _, path := range empty {
		result.Notes = append(result.Notes, path+" has no span.")
	}
	if r.behind > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf(
			"Spans whose own times are over decision_wait behind their neighbours': %s. They are taken to arrive with those, so the answer holds only if the file is in the order of arrival.", humanize.Comma(r.behind)))
	}
	if r.setBack > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf(
			"Times that a file goes back by over decision_wait, and stays there: %d. Traces around each may be split. If it joins the files of several nodes, give those one by one.", r.setBack))
	}
	if r.last-r.first < r.wait {
		result.Notes = append(result.Notes, "The traffic is shorter than decision_wait, so no window filled. Expect more memory than this.")
	}
	return result
}

func (r *run) outcome(i int) *Outcome {
	s, counts := r.sides[i], &r.traces.sides[i]
	node := s.alone.Nodes[0]
	node.Costs.Overlaps.Finish()
	stats := node.Stats()
	o := &Outcome{Source: s.Source, Processor: s.ID, Kept: Amount{counts.traces, stats.Costs.Kept}, Memory: int64(s.alone.peak), Policies: []Policy{}, Notes: []string{}}
	for j, p := range stats.Costs.Policies {
		row := Policy{Name: p.Name, Kept: Amount{counts.byPolicy[p.Name], p.Kept}, Only: p.Only}
		if j < len(s.settings.Policies) && s.settings.Policies[j].Type == "drop" {
			row.Vetoes = new(row.Kept.Traces)
			row.Kept.Traces = 0
		}
		if j < len(s.settings.Policies) || p.Kept.Spans > 0 {
			o.Policies = append(o.Policies, row)
		}
	}
	for _, service := range stats.Costs.Within(math.MaxInt32).Services {
		o.Services = append(o.Services, Service{service.Name, service.Received, Amount{counts.byService[service.Name], service.Kept}})
	}
	if f := s.fleet; f != nil {
		o.Fleet = &Fleet{Nodes: len(f.Nodes), Memory: int64(f.peak), ExchangeBytes: int64(f.Published.Bytes + f.Sent.Bytes)}
		for _, n := range f.Nodes {
			o.Fleet.KeptSpans += n.Delivered
		}
	}
	s.addNotes(o)
	length := max(r.last-r.first, 0)
	o.Rate = s.exports.rate(length, s.settings.DecisionWait)
	if !isLongEnough(length, s.settings.DecisionWait) {
		o.Notes = append(o.Notes, "The traffic is too short to settle, so its steady rate is a mean that includes the budgets' first bursts. Give it over twice decision_wait.")
	}
	return o
}

func (s side) addNotes(o *Outcome) {
	note := func(when bool, format string, args ...any) {
		if when {
			o.Notes = append(o.Notes, fmt.Sprintf(format, args...))
		}
	}
	node := s.alone.Nodes[0]
	stats := node.Stats()
	note(len(s.before) > 0, "The processors ahead of it were not run: %s. The answer holds for traffic that was recorded after them.", strings.Join(s.before, ", "))
	note(s.alone.wasFull || stats.Early > 0, "One node fills max_memory_mib (%d), and would refuse spans or decide early, so this answer is rough. Raise it to see what the traffic needs.", s.settings.MaxMemoryMiB)
	note(s.alone.tooLarge > 0, "Spans that are refused, in requests too large for max_memory_mib: %s.", humanize.Comma(s.alone.tooLarge))
	note(stats.Oversized > 0, "Spans that are let go, of traces that take over a quarter of max_memory_mib: %s.", humanize.Comma(stats.Oversized))
	note(stats.Partial > 0, "Kept traces that outlast decision_wait, and so are partial: %s.", humanize.Comma(stats.Partial))
	note(stats.Capped > 0, "Traces that max_kept_spans_per_second lets go of: %s.", humanize.Comma(stats.Capped))
	note(stats.Costs.Estimated, "What only one policy keeps is estimated from a sample of the traces.")
	note(s.settings.DryRun, "dry_run was taken as off.")
	note(s.settings.Storage != nil, "Memory is as without storage.")
	for _, d := range node.Config.Policies.Describe() {
		note(!d.Exact && o.Fleet != nil && o.Fleet.KeptSpans != o.Kept.Spans, "On several nodes, policy %q is exact only if %s.", d.Name, d.Condition)
	}
	for _, unused := range s.settings.Upstream.Unused(s.settings.Coordinator == nil) {
		note(true, "%s has no effect. Instead, %s.", unused.Key, unused.Instead)
	}
}
