package status

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"
)

// traceUnknown is the state of a trace of which no node knows anything.
const traceUnknown status.TraceState = "no_evidence"

// outcome answers the question of why a trace is, or is not, in the backend.
type outcome string

const (
	neverReceived outcome = "never_received"
	tooOld        outcome = "too_old"
	unknown       outcome = "unknown"
	waiting       outcome = "waiting"
	dropped       outcome = "dropped"
	vetoed        outcome = "vetoed"
	capped        outcome = "capped"
	kept          outcome = "kept"
	notDelivered  outcome = "not_delivered"
)

// explanation is what one processor's fleet knows of a tenant's trace, and the same in words.
type explanation struct {
	Processor string  `json:"processor"`
	TraceID   string  `json:"trace_id"`
	Outcome   outcome `json:"outcome"`
	// Trace is the fleet's, but for Spans and Held, which are this node's.
	status.Trace
	Fleet status.Counts `json:"fleet"`
	// Nodes are those that had spans.
	Nodes []nodeCounts `json:"nodes"`
	// Cause is why spans are not delivered.
	Cause    string   `json:"cause,omitempty"`
	NoAnswer []string `json:"no_answer"`
	// CannotTakePart is always an empty list.
	CannotTakePart [0]string `json:"cannot_take_part"`
	// Remembers is how far back every node that answered would know of a span.
	Remembers status.Seconds `json:"remembers_seconds"`
	URL       string         `json:"url,omitempty"`
	Headline  string         `json:"headline"`
	Details   []string       `json:"details"`

	// forgot says that the fleet had spans before Remembers, and apart that this node may not know all of it.
	forgot, apart bool
	// unsure is the first status.TraceFindings.Unsure of a node that had spans.
	unsure string
	// wanted says why a span would be kept, were one to come.
	wanted string
	// These name the nodes that dropped spans, and either have no recall or could not read its disk.
	withoutRecall, unread []string
}

type nodeCounts struct {
	Node string `json:"node"`
	status.Counts
}

// explainTrace asks each fleet about a trace.
func explainTrace(ctx context.Context, c *Config, reports []report, id parsedID) ([]explanation, error) {
	found, err := inParallel(oneOfEachFleet(reports), func(r report) ([]explanation, error) {
		answers, err := r.source.Explain(ctx, id.TraceID)
		if err != nil {
			return nil, err
		}
		all := explain(answers)
		for i := range all {
			e := &all[i]
			e.Processor = r.ID
			e.TraceID = id.String()
			if e.State.IsKept() {
				e.URL = c.linkTo(e.TraceID)
			}
			w := explanationWriter{e, r.Snapshot}
			w.write()
			w.addIf(id.note() != "", "%s", id.note())
		}
		return all, nil
	})
	return append([]explanation{}, slices.Concat(found...)...), err
}

// explain puts the nodes' answers together, in one explanation for each tenant.
func explain(answers status.FleetAnswers[status.TraceFindings]) (all []explanation) {
	base := explanation{
		Trace: status.Trace{State: traceUnknown}, Nodes: []nodeCounts{}, Remembers: math.MaxInt32,
		NoAnswer: nodeNames(answers.Silent), apart: answers.Apart,
	}
	var merged status.TraceFindings
	for _, from := range answers.Answers {
		a := from.Answer
		base.Remembers = min(base.Remembers, a.Remembers)
		base.forgot = base.forgot || a.Forgot
		if a.ByID != "" && base.wanted == "" {
			base.wanted = quotedList("policy", []string{a.ByID}) + " keeps this id"
		}
		for _, node := range a.Gone {
			if !slices.ContainsFunc(answers.Answers, func(other status.NodeAnswer[status.TraceFindings]) bool { return other.Node == node }) {
				base.NoAnswer = nodeNames(append(base.NoAnswer, node))
			}
		}
		for _, t := range a.Traces {
			merged.Of(t.Tenant).Merge(t)
		}
	}
	if len(answers.Answers) == 0 {
		base.Remembers = 0
	}
	for _, t := range merged.Traces {
		// Only a policy's verdict, or a candidate's evidence, shows that there were spans.
		switch proof := len(t.Policies) > 0 && t.State != status.TraceKeptByID; {
		case t.Counts != status.Counts{} || proof || !t.Linked && t.State != status.TraceKeptByID:
			all = append(all, base.withTrace(t, answers))
		case t.Linked:
			base.wanted = "a kept trace links to it"
		}
	}
	if all != nil {
		return all
	}
	base.Outcome = neverReceived
	switch {
	case base.isIncomplete():
		base.Outcome = unknown
	case base.forgot:
		base.Outcome = tooOld
	}
	return []explanation{base}
}

func (e explanation) isIncomplete() bool { return e.apart || len(e.NoAnswer) > 0 }

// withTrace returns e with a tenant's trace filled in.
func (e explanation) withTrace(t status.Finding, answers status.FleetAnswers[status.TraceFindings]) explanation {
	e.Trace, e.Fleet, e.Cause = t.Trace, t.Counts, t.Cause
	e.wanted = ""
	if t.Dated {
		e.DecidedAt = time.Now().Add(-t.Ago.Duration())
	}
	for _, from := range answers.Answers {
		i := slices.IndexFunc(from.Answer.Traces, func(own status.Finding) bool { return own.Tenant == t.Tenant })
		if i < 0 || from.Answer.Traces[i].Counts == (status.Counts{}) {
			continue
		}
		node, counts := nodeName(from.Node), from.Answer.Traces[i].Counts
		e.Nodes = append(e.Nodes, nodeCounts{node, counts})
		if from.Self {
			e.Spans, e.Held = counts.Received, counts.Held
		}
		e.unsure = cmp.Or(e.unsure, from.Answer.Unsure)
		if gone := counts.Dropped > counts.Recalled; gone && !from.Answer.Recall {
			e.withoutRecall = append(e.withoutRecall, node)
		} else if gone && from.Answer.Unread {
			e.unread = append(e.unread, node)
		}
	}
	// Spans reach the exporter only by a keep, which may be forgotten by now.
	e.State = cmp.Or(e.State, status.TraceKept)
	switch c := e.Fleet; {
	case e.State.IsKept():
		e.Outcome = kept
		e.Partial = e.Partial || c.Dropped > c.Recalled
		if c.Lost > 0 || c.Exporting > 0 && e.Cause != "" {
			e.Outcome = notDelivered
		}
	case e.State == status.TraceVetoed:
		e.Outcome = vetoed
	case e.Capped:
		e.Outcome = capped
	case c.Held > 0 || e.State == status.TraceNominated:
		e.Outcome = waiting
	default:
		e.Outcome = dropped
	}
	if e.Outcome != dropped {
		e.Budget = status.Budget{}
	}
	return e
}

// IsInDoubt reports whether a kept trace may not be whole in the backend.
func (e explanation) IsInDoubt() bool {
	return e.Outcome == kept && (e.Partial || e.unsure != "" || e.isIncomplete() && e.Fleet.Recalled > 0)
}

// CanRecall reports whether asking for the trace could bring anything.
func (e explanation) CanRecall() bool {
	return e.Fleet.Recallable > 0 || e.Fleet.Held > 0 || len(e.unread) > 0 || e.isIncomplete()
}
