package status

import (
	"fmt"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"
)

// story puts an explanation into words, and says only what that has.
type story struct {
	*explanation
	node status.Snapshot
}

func (s story) say(when bool, format string, args ...any) {
	if when {
		s.Details = append(s.Details, fmt.Sprintf(format, args...))
	}
}

func (s story) tell() {
	s.Details = []string{}
	switch s.Outcome {
	case neverReceived, tooOld, unknown:
		s.tellOfNothing()
	case kept, notDelivered:
		s.tellOfKeep()
	case waiting:
		s.tellOfWait()
	default:
		s.tellOfDrop()
	}
	s.tellOfVerdict()
	s.say(s.node.Live.Settings.DryRun && s.State != traceUnknown, "This is a dry run: every span is sent on, marked with its verdict.")
	s.say(len(s.NoAnswer) > 0, "No answer came from %s, so what is known there is missing.", series("node", s.NoAnswer))
	s.say(len(s.CannotTakePart) > 0, "An earlier release on %s cannot be asked, so what is known there is missing.", series("node", s.CannotTakePart))
	s.say(s.apart, "This node is cut off from the coordinator, or short of min_peers, so others may know more.")
}

func (s story) tellOfNothing() {
	const nothing = "No span of this trace was received"
	switch s.Outcome {
	case neverReceived:
		s.Headline = fmt.Sprintf("%s. That goes back %s, to when a node last started.", nothing, duration(s.Remembers))
		s.say(true, "Every node has answered. An earlier trace is too old to know. For a later one, look at the sender: its own sampler, its exporter's errors, and where it sends.")
	case tooOld:
		s.Headline = fmt.Sprintf("%s in the last %s. Anything earlier is too old to know.", nothing, duration(s.Remembers))
		s.say(true, "Every node has answered. The fleet remembers back to when a node last stopped, and as far as a share of max_memory_mib allows.")
	default:
		s.Headline = fmt.Sprintf("Not known: the nodes that answered received no span of this trace in the last %s.", duration(s.Remembers))
	}
	s.say(s.wanted != "", "A span that did arrive would be wanted, since %s.", s.wanted)
}

func (s story) policies() string {
	if len(s.Policies) == 0 {
		return "a policy that no node can name"
	}
	return series("policy", s.Policies)
}

func (s story) tellOfKeep() {
	s.Headline = "Kept by " + s.policies()
	switch {
	case s.KeptBy != "":
		s.Headline = "Kept by " + s.KeptBy
	case s.Linked && len(s.Policies) == 0:
		s.Headline = "Kept, because a kept trace links to it"
	}
	c := s.Fleet
	taken := c.Received - c.Held - c.Dropped + c.Recalled - c.Exporting - c.Lost
	switch {
	case c.Lost > 0:
		s.Headline += ", but not delivered"
		s.say(true, "%s of it will never arrive. The cause: %s", counted(c.Lost, "span"), s.Cause)
	case s.Outcome == notDelivered:
		s.Headline += ", but not delivered yet"
		s.say(true, "The exporter does not take it: %s", s.Cause)
	case s.unsure != "":
		s.Headline += ", but it may not have arrived"
		s.say(true, "The exporter has had trouble with spans that it had already taken, and does not say which: %s", s.unsure)
	case s.Partial:
		s.Headline += ", but only in part"
	}
	s.say(c.Exporting > 0, "%s of it will be sent until the exporter takes them.", counted(c.Exporting, "span"))
	s.say(taken > 0, "The pipeline has taken %s of it.", counted(taken, "span"))
	s.say(c == status.Counts{}, "No node that answered remembers a span of it, so whether any was delivered is not known.")
	s.say(c.Held > 0, "The verdict has yet to reach %s of it.", counted(c.Held, "span"))
	s.say(s.State == status.TraceKeptByID, "Every node keeps this id, whatever its spans, so they go on as they arrive.")
	s.say(s.Partial && !s.Capped, "Some of its spans had been dropped before the verdict. A longer decision_wait, or recall, keeps such traces whole.")
	s.say(s.Partial && s.Capped, "Some of its spans were let go, because the fleet was over max_kept_spans_per_second.")
	s.tellOfRecall()
}

func (s story) tellOfWait() {
	s.Headline = "Still waiting: its spans are in the window, and nothing has made it a candidate"
	if s.State == status.TraceNominated {
		s.Headline = "Still waiting: it is a candidate, and the fleet is gathering its evidence"
	}
	s.say(len(s.Policies) > 0, "What is known of it matches %s.", s.policies())
	s.say(s.Remaining > 0, "The window waits about %s more, unless a verdict comes first.", duration(s.Remaining))
	s.say(s.Fleet.Dropped > 0, "It has outlasted decision_wait, and lost %s.", counted(s.Fleet.Dropped, "earlier span"))
	s.tellOfRecall()
}

func (s story) tellOfDrop() {
	switch {
	case s.Outcome == vetoed:
		s.Headline = "Vetoed by " + s.policies()
	case s.Outcome == capped:
		s.Headline = "Capped: a policy matched, but the fleet was over max_kept_spans_per_second"
	case s.Budget.Share != "":
		s.Headline = fmt.Sprintf("Dropped: share %q of policy %q was over its budget", s.Budget.Share, s.Budget.Policy)
	case s.Budget.Policy != "":
		s.Headline = fmt.Sprintf("Dropped: policy %q was over its budget", s.Budget.Policy)
	case s.State == status.TracePassed:
		s.Headline = "Dropped: it was a candidate, but no policy kept the whole trace"
	default:
		s.Headline = "Dropped: its spans left the window, and no policy had kept it"
	}
	s.tellOfRecall()
}

func (s story) tellOfRecall() {
	c, named := s.Fleet, s.node.Coordinator != nil
	gone := c.Dropped - c.Recalled
	switch {
	case gone <= 0 || s.node.Live.Settings.DryRun:
		return
	case c.Recallable >= gone:
		s.say(true, "Recall still has %s of it, which is all that was dropped.", counted(c.Recallable, "span"))
	case c.Recallable > 0:
		s.say(true, "Recall still has %d of the %s that were dropped.", c.Recallable, counted(gone, "span"))
	case len(s.withoutRecall)+len(s.unread) == 0:
		s.say(true, "Recall no longer has what was dropped.")
	}
	s.say(len(s.withoutRecall) > 0 && named, "Recall is off on %s, so what was dropped there is gone.", series("node", s.withoutRecall))
	s.say(len(s.withoutRecall) > 0 && !named, "Recall is off, so what was dropped is gone.")
	s.say(len(s.unread) > 0, "Recall's disk did not answer on %s, and may have more.", series("node", s.unread))
}

func (s story) tellOfVerdict() {
	named := s.node.Coordinator != nil
	s.say(named && len(s.Evidence) > 0, "The evidence came from %s.", series("node", s.Evidence))
	if !s.DecidedAt.IsZero() {
		when := fmt.Sprintf("at %s (%s ago)", clock(s.DecidedAt), duration(status.In(time.Since(s.DecidedAt))))
		s.say(named, "Node %q decided, %s.", s.Decider, when)
		s.say(!named, "This node decided, %s.", when)
	}
}
