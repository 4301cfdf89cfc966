package status

import (
	"fmt"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"
)

// explanationWriter fills in the Headline and Details of an explanation, from its other fields alone.
type explanationWriter struct {
	*explanation
	node status.Snapshot
}

func (w explanationWriter) add(format string, args ...any) {
	w.Details = append(w.Details, fmt.Sprintf(format, args...))
}

func (w explanationWriter) addIf(condition bool, format string, args ...any) {
	if condition {
		w.add(format, args...)
	}
}

func (w explanationWriter) write() {
	w.Details = []string{}
	switch w.Outcome {
	case neverReceived, tooOld, unknown:
		w.writeNotReceived()
	case kept, notDelivered:
		w.writeKept()
	case waiting:
		w.writeWaiting()
	default:
		w.writeDropped()
	}
	w.writeVerdict()
	w.addIf(w.node.Live.Settings.DryRun && w.State != traceUnknown, "This is a dry run: every span is sent on, marked with its verdict.")
	w.addIf(len(w.NoAnswer) > 0, "No answer came from %s, so what is known there is missing.", quotedList("node", w.NoAnswer))
	w.addIf(w.apart, "This node is cut off from the coordinator, or short of min_peers, so others may know more.")
}

func (w explanationWriter) writeNotReceived() {
	const nothing = "No span of this trace was received"
	switch w.Outcome {
	case neverReceived:
		w.Headline = fmt.Sprintf("%s. That goes back %s, to when a node last started.", nothing, duration(w.Remembers))
		w.add("Every node has answered. An earlier trace is too old to know. For a later one, look at the sender: its own sampler, its exporter's errors, and where it sends.")
	case tooOld:
		w.Headline = fmt.Sprintf("%s in the last %s. Anything earlier is too old to know.", nothing, duration(w.Remembers))
		w.add("Every node has answered. The fleet remembers back to when a node last stopped, and as far as a share of max_memory_mib allows.")
	default:
		w.Headline = fmt.Sprintf("Not known: the nodes that answered received no span of this trace in the last %s.", duration(w.Remembers))
	}
	w.addIf(w.wanted != "", "A span that did arrive would be wanted, since %s.", w.wanted)
}

func (w explanationWriter) policies() string {
	if len(w.Policies) == 0 {
		return "a policy that no node can name"
	}
	return quotedList("policy", w.Policies)
}

func (w explanationWriter) writeKept() {
	w.Headline = "Kept by " + w.policies()
	switch {
	case w.KeptBy != "":
		w.Headline = "Kept by " + w.KeptBy
	case w.Linked && len(w.Policies) == 0:
		w.Headline = "Kept, because a kept trace links to it"
	}
	c := w.Fleet
	taken := c.Received - c.Held - c.Dropped + c.Recalled - c.Exporting - c.Lost
	switch {
	case c.Lost > 0:
		w.Headline += ", but not delivered"
		w.add("%s of it will never arrive. The cause: %s", countOf(c.Lost, "span"), w.Cause)
	case w.Outcome == notDelivered:
		w.Headline += ", but not delivered yet"
		w.add("The exporter does not take it: %s", w.Cause)
	case w.unsure != "":
		w.Headline += ", but it may not have arrived"
		w.add("The exporter has had trouble with spans that it had already taken, and does not say which: %s", w.unsure)
	case w.Partial:
		w.Headline += ", but only in part"
	}
	w.addIf(c.Exporting > 0, "%s of it will be sent until the exporter takes them.", countOf(c.Exporting, "span"))
	w.addIf(taken > 0, "The pipeline has taken %s of it.", countOf(taken, "span"))
	w.addIf(c == status.Counts{}, "No node that answered remembers a span of it, so whether any was delivered is not known.")
	w.addIf(c.Held > 0, "The verdict has yet to reach %s of it.", countOf(c.Held, "span"))
	w.addIf(w.State == status.TraceKeptByID, "Every node keeps this id, whatever its spans, so they go on as they arrive.")
	w.addIf(w.Partial && !w.Capped, "Some of its spans had been dropped before the verdict. A longer decision_wait, or recall, keeps such traces whole.")
	w.addIf(w.Partial && w.Capped, "Some of its spans were let go, because the fleet was over max_kept_spans_per_second.")
	w.writeRecall()
}

func (w explanationWriter) writeWaiting() {
	w.Headline = "Still waiting: its spans are in the window, and nothing has made it a candidate"
	if w.State == status.TraceNominated {
		w.Headline = "Still waiting: it is a candidate, and the fleet is gathering its evidence"
	}
	w.addIf(len(w.Policies) > 0, "What is known of it matches %s.", w.policies())
	w.addIf(w.Remaining > 0, "The window waits about %s more, unless a verdict comes first.", duration(w.Remaining))
	w.addIf(w.Fleet.Dropped > 0, "It has outlasted decision_wait, and lost %s.", countOf(w.Fleet.Dropped, "earlier span"))
	w.writeRecall()
}

func (w explanationWriter) writeDropped() {
	switch {
	case w.Outcome == vetoed:
		w.Headline = "Vetoed by " + w.policies()
	case w.Outcome == capped:
		w.Headline = "Capped: a policy matched, but the fleet was over max_kept_spans_per_second"
	case w.Budget.Share != "":
		w.Headline = fmt.Sprintf("Dropped: share %q of policy %q was over its budget", w.Budget.Share, w.Budget.Policy)
	case w.Budget.Policy != "":
		w.Headline = fmt.Sprintf("Dropped: policy %q was over its budget", w.Budget.Policy)
	case w.State == status.TracePassed:
		w.Headline = "Dropped: it was a candidate, but no policy kept the whole trace"
	default:
		w.Headline = "Dropped: its spans left the window, and no policy had kept it"
	}
	w.writeRecall()
}

func (w explanationWriter) writeRecall() {
	c, named := w.Fleet, w.node.Coordinator != nil
	gone := c.Dropped - c.Recalled
	switch {
	case gone <= 0 || w.node.Live.Settings.DryRun:
		return
	case c.Recallable >= gone && w.isIncomplete():
		w.add("Recall still has %s of it on the nodes that answered. Others may hold more.", countOf(c.Recallable, "span"))
	case c.Recallable >= gone:
		w.add("Recall still has %s of it, which is all that was dropped.", countOf(c.Recallable, "span"))
	case c.Recallable > 0:
		w.add("Recall still has %d of the %s that were dropped.", c.Recallable, countOf(gone, "span"))
	case len(w.withoutRecall)+len(w.unread) == 0:
		w.add("Recall no longer has what was dropped.")
	}
	w.addIf(len(w.withoutRecall) > 0 && named, "Recall is off on %s, so what was dropped there is gone.", quotedList("node", w.withoutRecall))
	w.addIf(len(w.withoutRecall) > 0 && !named, "Recall is off, so what was dropped is gone.")
	w.addIf(len(w.unread) > 0, "Recall's disk did not answer on %s, and may have more.", quotedList("node", w.unread))
}

func (w explanationWriter) writeVerdict() {
	named := w.node.Coordinator != nil
	w.addIf(named && len(w.Evidence) > 0, "The evidence came from %s.", quotedList("node", w.Evidence))
	if !w.DecidedAt.IsZero() {
		when := fmt.Sprintf("at %s (%s ago)", timeOfDay(w.DecidedAt), duration(status.In(time.Since(w.DecidedAt))))
		w.addIf(named, "Node %q decided, %s.", w.Decider, when)
		w.addIf(!named, "This node decided, %s.", when)
	}
}
