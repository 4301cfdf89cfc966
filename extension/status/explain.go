package status

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/status"
)

// traceUnknown is a trace of which a source knows nothing.
const traceUnknown status.TraceState = "no_evidence"

// explanation is what one processor knows of a trace, and the same in words.
type explanation struct {
	Processor string `json:"processor"`
	status.Trace
	Headline string   `json:"headline"`
	Details  []string `json:"details"`
}

// parseID takes an id as people copy it: in either case, short of its leading zeros, or inside a traceparent.
func parseID(text string) (id pcommon.TraceID, err error) {
	text = strings.Trim(text, " \t\r\n\"'")
	if fields := strings.Split(text, "-"); len(fields) == 4 {
		text = fields[1]
	}
	if digits := 2 * len(id); text != "" && len(text) <= digits {
		if _, err := hex.Decode(id[:], []byte(strings.Repeat("0", digits-len(text))+text)); err == nil {
			return id, nil
		}
	}
	return id, errors.New("a trace id is 1 to 32 hex digits")
}

func explain(processor string, t status.Trace, node status.Snapshot) explanation {
	e := explanation{Processor: processor, Trace: t, Details: []string{}}
	say := func(when bool, format string, args ...any) {
		if when {
			e.Details = append(e.Details, fmt.Sprintf(format, args...))
		}
	}
	policies := series("policy", t.Policies)
	if len(t.Policies) == 0 {
		policies = "a policy of another config"
	}
	switch t.State {
	case status.TraceKept:
		if e.Headline = "Kept by " + policies; t.Linked && len(t.Policies) == 0 {
			e.Headline = "Kept, because a kept trace links to it"
		} else if t.KeptBy != "" {
			e.Headline = "Kept by " + t.KeptBy
		}
	case status.TraceKeptByID:
		e.Headline = "Kept by " + policies
		say(true, "Its id alone decides that, so every node keeps its spans as they arrive, and tells no other.")
	case status.TraceVetoed:
		e.Headline = "Dropped by " + policies
	case status.TracePassed:
		e.Headline = "Not kept: it was a candidate, but no policy kept the whole trace"
	case status.TraceNominated:
		e.Headline = "Still waiting: it is a candidate, and the fleet is gathering its evidence"
	case status.TraceHeld:
		e.Headline = "Still waiting: its spans are in the window, and nothing has made it a candidate"
	case status.TraceDropped:
		e.Headline = "Not kept: its spans left the window, and nothing had made it a candidate"
	default:
		e.Headline = "No evidence was seen"
		say(true, "No node has reported a match, and this one holds none of its spans. Verdicts are remembered for %s, so an older trace looks the same.",
			duration(node.Live.Settings.VerdictTTL))
	}
	named := node.Coordinator != nil
	say(named && len(t.Evidence) > 0, "The evidence came from %s.", series("node", t.Evidence))
	if !t.DecidedAt.IsZero() {
		when := fmt.Sprintf("at %s (%s ago)", clock(t.DecidedAt), duration(status.In(time.Since(t.DecidedAt))))
		say(named, "Node %q decided, %s.", t.Decider, when)
		say(!named, "This node decided, %s.", when)
	}
	undated := t.DecidedAt.IsZero()
	say(undated && t.State == status.TraceKept, "The verdict is from before this node's last start or reload.")
	say(undated && t.State != status.TraceKeptByID && t.State != status.TraceKept && t.State != status.TraceVetoed && len(t.Policies) > 0, "What is known of it matches %s.", policies)
	say(t.Capped, "This node let it go, because the fleet was over max_kept_spans_per_second.")
	say(t.Spans > 0, "This node received %s of it, and holds %d.", english.Plural(int(t.Spans), "span", ""), t.Held)
	say(t.Remaining > 0, "The window waits at least %s more, unless a verdict comes first.", duration(t.Remaining))
	say(t.Partial, "It is partial: this node had dropped some of its spans before the verdict.")
	say(named && !node.Coordinator.Reachable, "This node is cut off from the coordinator, so others may know more.")
	return e
}

// series is, say: policies "a" and "b".
func series(noun string, names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	return english.PluralWord(len(names), noun, "") + " " + english.WordSeries(quoted, "and")
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05 UTC") }

func duration(s status.Seconds) string {
	if s < 10 {
		return fmt.Sprintf("%.1fs", s)
	}
	return s.Duration().Round(time.Second).String()
}
