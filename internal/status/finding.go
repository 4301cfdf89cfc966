package status

import (
	"cmp"
	"slices"
)

// TraceFindings is what one node knows of a trace id. It travels between nodes.
type TraceFindings struct {
	// Traces has one finding for each tenant, sorted by tenant.
	Traces []Finding `json:"traces,omitempty"`
	// Remembers is how far back the node would know of a span. Forgot says that the fleet had spans before that.
	Remembers Seconds `json:"remembers"`
	Forgot    bool    `json:"forgot,omitempty"`
	// Recall says that dropped spans are kept on disk, and Unread that the disk did not answer.
	Recall bool `json:"recall,omitempty"`
	Unread bool `json:"unread,omitempty"`
	// Gone names the nodes that this one has lost touch with, of which the one that asks may never have heard.
	Gone []string `json:"gone,omitempty"`
	// Unsure, if not empty, is why spans that the pipeline took may not have arrived.
	Unsure string `json:"unsure,omitempty"`
	// ByID names the policy that would keep the id, whatever its spans.
	ByID string `json:"by_id,omitempty"`
}

// Finding is what is known of one tenant's trace: by one node, or by several together.
type Finding struct {
	Trace
	Counts Counts `json:"counts"`
	// Ago is the age of the verdict, if that is Dated.
	Ago   Seconds `json:"ago,omitempty"`
	Dated bool    `json:"dated,omitempty"`
	// Cause is why spans were lost, or else why the exporter does not take those that wait.
	Cause string `json:"cause,omitempty"`
}

// Counts are of one trace's spans.
type Counts struct {
	Received int64 `json:"received"`
	// Held wait for a verdict, and Exporting for the exporter. Lost were kept, and will never arrive.
	Held      int64 `json:"held"`
	Exporting int64 `json:"exporting"`
	Lost      int64 `json:"lost"`
	// Dropped are known to have left the window unkept. Of those, recall has some, and has brought some back.
	Dropped    int64 `json:"dropped"`
	Recallable int64 `json:"recallable"`
	Recalled   int64 `json:"recalled"`
}

func (c *Counts) add(o Counts) {
	c.Received += o.Received
	c.Held += o.Held
	c.Exporting += o.Exporting
	c.Lost += o.Lost
	c.Dropped += o.Dropped
	c.Recallable += o.Recallable
	c.Recalled += o.Recalled
}

// statePrecedence lists the states so that each overrules those before it. Spans that were kept are in the backend, whatever became of others.
var statePrecedence = []TraceState{TraceDropped, TraceHeld, TracePassed, TraceNominated, TraceVetoed, TraceKeptByID, TraceKept}

// Merge adds what is known of other spans of the trace.
func (s *Finding) Merge(o Finding) {
	switch cmp.Compare(slices.Index(statePrecedence, o.State), slices.Index(statePrecedence, s.State)) {
	case 1:
		s.State, s.Policies, s.KeptBy, s.Linked = o.State, slices.Clone(o.Policies), o.KeptBy, o.Linked
		s.Evidence, s.Decider, s.Ago, s.Dated = o.Evidence, o.Decider, o.Ago, o.Dated
		s.Budget = o.Budget
	case 0:
		for _, name := range o.Policies {
			if !slices.Contains(s.Policies, name) {
				s.Policies = append(s.Policies, name)
			}
		}
		s.KeptBy = cmp.Or(s.KeptBy, o.KeptBy)
		s.Linked = s.Linked || o.Linked
		if len(o.Evidence) > len(s.Evidence) {
			s.Evidence = o.Evidence
		}
		if s.Budget == (Budget{}) || o.Budget != (Budget{}) && o.Budget.Order < s.Budget.Order {
			s.Budget = o.Budget
		}
		if o.Dated && !s.Dated {
			s.Decider, s.Ago, s.Dated = o.Decider, o.Ago, true
		}
	}
	if s.Cause == "" || o.Counts.Lost > 0 && s.Counts.Lost == 0 {
		s.Cause = o.Cause
	}
	s.Tenant = o.Tenant
	s.Partial = s.Partial || o.Partial
	s.Capped = s.Capped || o.Capped
	s.Remaining = max(s.Remaining, o.Remaining)
	s.Counts.add(o.Counts)
}

// Of returns a tenant's finding, and adds an empty one if there is none.
func (s *TraceFindings) Of(tenant string) *Finding {
	i, found := slices.BinarySearchFunc(s.Traces, tenant, func(t Finding, tenant string) int { return cmp.Compare(t.Tenant, tenant) })
	if !found {
		s.Traces = slices.Insert(s.Traces, i, Finding{Trace: Trace{Tenant: tenant}})
	}
	return &s.Traces[i]
}

// IsKept reports whether a trace in this state goes to the backend.
func (s TraceState) IsKept() bool { return s == TraceKept || s == TraceKeptByID }
