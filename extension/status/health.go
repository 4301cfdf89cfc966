package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// A watermark lags by up to two heartbeats when all is well.
	lateAfterHeartbeats = 5
	// lateAfter keeps a short heartbeat from making an alarm of every pause.
	lateAfter = 2 * time.Second
	// troubleLasts is how long a refusal or a loss stays among the problems.
	troubleLasts = time.Minute
)

// standing is how a member is doing. Level is a class of the style sheet: good, warn, bad or gone.
type standing struct{ Level, Text string }

// Standing judges one member of the report's fleet.
func (r report) Standing(m status.Member) standing {
	late := max(lateAfterHeartbeats*r.Live.Settings.Heartbeat, status.In(lateAfter))
	restarted := slices.ContainsFunc(r.Live.Members, func(other status.Member) bool {
		return other.Node == m.Node && other.Silence < m.Silence && !m.Self && m.Silence > late
	})
	switch {
	case m.Left:
		return standing{"gone", "left"}
	case restarted && m.Waited:
		return standing{"bad", "down, or an earlier run that did not say goodbye; the window holds on for it"}
	case restarted:
		return standing{"gone", "an earlier run, which did not say goodbye"}
	case m.Self && (m.Lag > late || r.cutOff()):
		return standing{"bad", "cut off from the coordinator"}
	case r.cutOff():
		return standing{"gone", "unknown from here"}
	case m.Silence > late && m.Waited:
		return standing{"bad", "cut off or down; the window holds on for it"}
	case m.Silence > late:
		return standing{"bad", "cut off or down; no longer waited for"}
	case m.Lag > late:
		return standing{"warn", "behind: it writes, but is slow to read"}
	case !m.SamePolicies:
		return standing{"warn", "has other policies or metadata_keys"}
	}
	return standing{"good", "in step"}
}

func (r report) cutOff() bool { return r.Coordinator != nil && !r.Coordinator.Reachable }

func problems(r report) []string {
	found := []string{}
	if r.cutOff() {
		found = append(found, "This node is cut off from the coordinator: "+r.Coordinator.Error)
	}
	if r.Job != nil {
		if r.Job.State == status.JobFailed {
			found = append(found, "The job failed: "+r.Job.Error)
		}
		return found
	}
	if least := r.Live.Settings.MinPeers; r.Live.MissingPeers > 0 && !r.cutOff() {
		found = append(found, fmt.Sprintf("This node has %d of the %d peers that min_peers asks for, so traces may be split. Compare the nodes' fleet, urls and processor id.", least-r.Live.MissingPeers, least))
	}
	for _, m := range r.Live.Members {
		if s := r.Standing(m); !r.cutOff() && (s.Level == "bad" || s.Level == "warn") {
			found = append(found, fmt.Sprintf("Node %s: %s.", m.Node, s.Text))
		}
	}
	if export := r.Live.Export; export.Error != "" {
		found = append(found, fmt.Sprintf("%s of kept spans wait for the exporter, which fails: %s", humanize.IBytes(uint64(export.Bytes)), export.Error))
	}
	if recall := r.Live.Recall; recall != nil && recall.Error != "" {
		found = append(found, "Recall cannot write dropped spans, so they cannot be brought back. Sampling goes on. The cause: "+recall.Error)
	}
	for _, trouble := range []struct {
		rate func(point) float64
		text string
	}{
		{func(p point) float64 { return p.Refused + p.RefusedRequests }, "Spans were refused lately: the window, or its storage, is full."},
		{func(p point) float64 { return p.Lost }, "Kept spans were lost lately: the pipeline rejected them for good."},
		{func(p point) float64 { return p.Hurried }, "Spans left the window without the full wait lately, so traces may be partial."},
	} {
		if slices.ContainsFunc(append(slices.Clip(r.History), r.latest), func(p point) bool { return time.Since(p.At) < troubleLasts && trouble.rate(p) > 0 }) {
			found = append(found, trouble.text)
		}
	}
	return found
}
