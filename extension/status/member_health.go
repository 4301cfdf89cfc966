package status

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// A watermark lags by up to two heartbeats when all is well.
	lateAfterHeartbeats = 5
	// lateAfter keeps a short heartbeat from making an alarm of every pause.
	lateAfter = 2 * time.Second
)

// level is a class of the style sheet.
type level string

const (
	good level = "good"
	warn level = "warn"
	bad  level = "bad"
	gone level = "gone"
)

// memberHealth is how a member is doing, as this node sees it.
type memberHealth struct {
	Level level
	Text  string
	// problem is empty if there is none, or if this node reports it by itself.
	problem status.ProblemKind
}

// No node reports these problems of itself. They are found by looking at it from a peer.
const (
	peerSilent    status.ProblemKind = "peer_silent"
	peerRestarted status.ProblemKind = "peer_restarted"
	peerBehind    status.ProblemKind = "peer_behind"
	peerDiffers   status.ProblemKind = "peer_differs"
	peerIsOld     status.ProblemKind = "peer_is_old"
	peerUnheard   status.ProblemKind = "peer_unheard"
)

// Health judges one member of the report's fleet.
func (r report) Health(m status.Member) memberHealth {
	switch late := max(lateAfterHeartbeats*r.Live.Settings.Heartbeat, status.In(lateAfter)); {
	case m.Left:
		return memberHealth{gone, "left", ""}
	case m.Self && r.cutOff():
		return memberHealth{bad, "cut off from the coordinator", ""}
	case m.Self && m.Lag > late:
		return memberHealth{bad, "does not hear its own messages", status.CutOff}
	case r.cutOff():
		return memberHealth{gone, "unknown from here", ""}
	case m.Silence > late && m.Waited:
		return memberHealth{bad, "cut off or down; the window holds on for it", peerSilent}
	case m.Silence > late:
		return memberHealth{bad, "cut off or down; no longer waited for", status.PeerLost}
	case m.TooOld:
		return memberHealth{bad, "runs a release that is too old", peerIsOld}
	case m.Restarted:
		return memberHealth{warn, "restarted without a goodbye; the window holds on for its earlier run", peerRestarted}
	case m.Lag > late:
		return memberHealth{warn, "behind: it writes, but is slow to read", peerBehind}
	case !m.SamePolicies:
		return memberHealth{warn, "has other policies or metadata_keys", peerDiffers}
	}
	return memberHealth{good, "in step", ""}
}

func (r report) cutOff() bool { return r.Coordinator != nil && !r.Coordinator.Reachable }
