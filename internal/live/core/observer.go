package core

import (
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
)

// longestCause has room for a status, a URL and a backend's message.
const longestCause = 600

// observer writes down what becomes of traces, for people: in the history, the costs, the sample of kept traces and the decision log.
// It is a decide.Observer and a spool.Observer, and changes no verdict.
type observer struct {
	history *audit.History
	costs   *audit.CostCounter
	recent  *status.Recent
	// log may be nil.
	log func(pcommon.TraceID, status.Finding)

	names []string
	rules *peers.Rules
	alone bool
	// now is the time of day, as of the last tick.
	now time.Time
}

// keptBy names a verdict's rule. It is empty if there is none.
func (o *observer) keptBy(rule uint64) string {
	switch rule {
	case 0:
		return ""
	case evidence.ByRequest:
		return "recall"
	case evidence.ByErrorLog:
		return "an error in its logs"
	}
	return strings.TrimSpace("rule " + o.rules.Name(rule))
}

// name is empty for an index that is no policy's.
func (o *observer) name(index uint16) string {
	if int(index) >= len(o.names) {
		return ""
	}
	return o.names[index]
}

// tenantName is a hash, since the values themselves may be secrets.
func tenantName(id uint64) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("%016x", id)
}

func stateOf(e *decide.Explanation) status.TraceState {
	switch {
	case e.ByID:
		return status.TraceKeptByID
	case e.Open:
		return status.TraceNominated
	case e.Kind == evidence.Keep:
		return status.TraceKept
	case e.Kind == evidence.Veto:
		return status.TraceVetoed
	case e.Kind == evidence.Pass:
		return status.TracePassed
	case e.Held > 0:
		return status.TraceHeld
	}
	return status.TraceDropped
}

func (o *observer) fateOf(e *decide.Explanation) audit.Fate {
	fate := audit.Fate{Tenant: e.Tenant, State: stateOf(e), KeptBy: o.keptBy(e.Rule), Linked: e.Linked, Capped: e.Capped, Partial: e.Lost && e.Kind == evidence.Keep}
	fate.Budget = status.Budget(e.Budget)
	for _, index := range e.Policies {
		if name := o.name(index); name != "" && fate.Policies != "" {
			fate.Policies += "\x00" + name
		} else if name != "" {
			fate.Policies = name
		}
	}
	return fate
}

func findingOf(fate *audit.Fate, spans int64) status.Finding {
	s := status.Finding{
		Trace: status.Trace{Tenant: tenantName(fate.Tenant), State: fate.State, KeptBy: fate.KeptBy, Linked: fate.Linked, Capped: fate.Capped, Partial: fate.Partial, Budget: fate.Budget},
		Cause: fate.Cause,
	}
	if fate.Policies != "" {
		s.Policies = strings.Split(fate.Policies, "\x00")
	}
	switch {
	case fate.Event == audit.Recalled:
		s.Counts.Recalled = spans
	case fate.Event == audit.Lost:
		s.Counts.Lost = spans
	case fate.State.IsKept():
		s.Counts.Received = spans
	default:
		s.Counts.Received, s.Counts.Dropped = spans, spans
	}
	return s
}

// finding has what a Fate leaves out.
func (o *observer) finding(e *decide.Explanation) status.Finding {
	s := findingOf(new(o.fateOf(e)), e.Spans)
	s.Counts.Held, s.Counts.Dropped = e.Held, max(s.Counts.Dropped-e.Held, 0)
	s.Decider, s.Ago, s.Dated, s.Remaining = e.Author, status.In(e.Age), e.Dated, status.In(e.Remaining)
	if !o.alone {
		s.Evidence = e.Witnesses
	}
	return s
}

// Logs implements decide.Observer.
func (o *observer) Logs() bool { return o.log != nil }

// Decided implements decide.Observer.
func (o *observer) Decided(id pcommon.TraceID, e decide.Explanation) { o.log(id, o.finding(&e)) }

// Forgotten implements decide.Observer.
func (o *observer) Forgotten(id pcommon.TraceID, e decide.Explanation) {
	fate := o.fateOf(&e)
	o.history.Add(o.now, id, &fate, e.Spans)
}

// Kept implements decide.Observer.
func (o *observer) Kept(key evidence.TraceKey, cause uint16, known evidence.Summary, spans, bytes int64) {
	o.costs.Kept(key, cause, &known, status.Amount{Spans: spans, Bytes: bytes})
}

// Cut implements spool.Observer.
func (o *observer) Cut(shares []otlp.Share) { o.costs.Cut(shares) }

// Recalled implements spool.Observer.
func (o *observer) Recalled(tenant uint64, why decide.Outcome, spans, bytes int64) {
	sum := status.Amount{Spans: spans, Bytes: bytes}
	o.costs.Kept(evidence.TraceKey{Tenant: tenant, ID: why.ID}, why.Cause, new(evidence.Summary), sum)
	fate := audit.Fate{Tenant: tenant, Event: audit.Recalled, State: status.TraceKept, Policies: o.name(why.Cause), KeptBy: o.keptBy(why.Rule)}
	o.history.Add(o.now, why.ID, &fate, sum.Spans)
	if o.log != nil && why.Rule == evidence.ByRequest {
		line := findingOf(&fate, 0)
		line.Counts.Received = sum.Spans
		o.log(why.ID, line)
	}
}

// Lost implements spool.Observer. It gives the spans no state, which their verdict has.
func (o *observer) Lost(loss export.Loss) {
	fate := audit.Fate{Tenant: loss.Tenant, Event: audit.Doubted, Cause: status.Clip(loss.Cause.Error(), longestCause)}
	if loss.Certain {
		fate.Event = audit.Lost
	}
	for id, spans := range otlp.Runs(loss.IDs) {
		o.history.Add(o.now, id, &fate, int64(spans))
	}
}
