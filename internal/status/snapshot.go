package status

import (
	"time"

	"github.com/tailbatch/tailbatch/internal/secret"
)

// Snapshot is a source at one moment. It has either Live or Job.
type Snapshot struct {
	// Node is empty without a coordinator.
	Node string `json:"node"`
	// Coordinator is nil for a node that samples alone.
	Coordinator *Coordinator `json:"coordinator,omitempty"`
	Live        *Live        `json:"live,omitempty"`
	Job         *Job         `json:"job,omitempty"`
}

// Coordinator is this node's connection to the exchange.
type Coordinator struct {
	Reachable bool   `json:"reachable"`
	Error     string `json:"error,omitempty"`
}

// CoordinatorOf takes why the log is out of reach, or nil.
func CoordinatorOf(err error) *Coordinator {
	if err != nil {
		return &Coordinator{Error: secret.Hide(err.Error())}
	}
	return &Coordinator{Reachable: true}
}

// Live is a processor in live work.
type Live struct {
	Settings Settings `json:"settings"`
	// Since is when the counts began. Own is as peers are told.
	Since time.Time `json:"since"`
	Own   Report    `json:"-"`
	// Members includes this node, and those that have left or are no longer waited for. A node that has restarted is there once.
	Members []Member `json:"members"`
	// MissingPeers is how many short of min_peers this node is.
	MissingPeers int      `json:"missing_peers"`
	Spans        Spans    `json:"spans"`
	Window       Window   `json:"window"`
	Export       Export   `json:"export"`
	Policies     []Policy `json:"policies"`
	// Journal is nil for a node that has only its memory.
	Journal *Journal `json:"journal,omitempty"`
	// Recall is nil unless dropped spans are kept. Rules have a route of their own.
	Recall *Recall `json:"recall,omitempty"`
	Rules  []Rule  `json:"-"`
	// Recent is newest first.
	Recent []Kept `json:"recent"`
}

// Settings are the processor's, with their defaults worked out.
type Settings struct {
	DecisionWait Seconds `json:"decision_wait_seconds"`
	Heartbeat    Seconds `json:"heartbeat_seconds"`
	PeerTimeout  Seconds `json:"peer_timeout_seconds"`
	VerdictTTL   Seconds `json:"verdict_ttl_seconds"`
	DryRun       bool    `json:"dry_run"`
	MinPeers     int     `json:"min_peers"`
}

// Member is one node of the fleet, as this one sees it.
type Member struct {
	Node string `json:"node"`
	Self bool   `json:"self"`
	// Lag is how far its watermark is behind, and Silence how long ago its last message was read.
	Lag     Seconds `json:"lag_seconds"`
	Silence Seconds `json:"silence_seconds"`
	// Waited says that the window still waits for it, and Left that it said goodbye.
	Waited       bool `json:"waited"`
	Left         bool `json:"left"`
	SamePolicies bool `json:"same_policies"`
	// Restarted says that the window also waits for an earlier run of it, which said no goodbye.
	Restarted bool `json:"restarted"`
	// TakesChanges says that it heeds rules and answers recalls, which the first release does not.
	TakesChanges bool `json:"takes_changes"`
	// TooOld says that it cannot read what this node writes.
	TooOld bool `json:"-"`
}

// Spans is what has become of a live node's spans. In a Report it goes back to the collector's start, across reloads, unlike the metrics.
type Spans struct {
	Received int64 `json:"received"`
	Refused  int64 `json:"refused"`
	Kept     int64 `json:"kept"`
	Dropped  int64 `json:"dropped"`
	Lost     int64 `json:"lost"`
	Late     int64 `json:"late"`
	// These left the window without the full wait: for want of a silent member's word, or of memory or time, or because their trace was too large.
	Unconfirmed int64 `json:"unconfirmed"`
	Early       int64 `json:"early"`
	Oversized   int64 `json:"oversized"`
	// RefusedRequests were turned away before their spans could be counted.
	RefusedRequests int64 `json:"refused_requests"`
	// Partial counts kept traces of which the node had already dropped spans, and Capped those of which it dropped spans for the cap.
	Partial int64 `json:"-"`
	Capped  int64 `json:"-"`
	// Ignored counts the evidence that it had no memory for.
	Ignored int64 `json:"-"`
}

// Plus returns the sum.
func (s Spans) Plus(o Spans) Spans {
	return Spans{
		Received: s.Received + o.Received, Refused: s.Refused + o.Refused, Kept: s.Kept + o.Kept, Dropped: s.Dropped + o.Dropped, Lost: s.Lost + o.Lost, Late: s.Late + o.Late,
		Unconfirmed: s.Unconfirmed + o.Unconfirmed, Early: s.Early + o.Early, Oversized: s.Oversized + o.Oversized, RefusedRequests: s.RefusedRequests + o.RefusedRequests,
		Partial: s.Partial + o.Partial, Capped: s.Capped + o.Capped, Ignored: s.Ignored + o.Ignored,
	}
}

// Window is what the processor holds now.
type Window struct {
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
	Spans    int64 `json:"spans"`
	Traces   int64 `json:"traces"`
	// Length is the age of the oldest spans.
	Length Seconds `json:"length_seconds"`
}

// Export is the kept spans that the pipeline has yet to take.
type Export struct {
	Bytes int64 `json:"bytes"`
	// Error is why the last attempt failed, until one succeeds.
	Error string `json:"error,omitempty"`
}

// Policy is a top-level policy.
type Policy struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Exact says that it gives the answer that one node with all the spans
	// would. If it does not always, Condition says when it does.
	Exact     bool   `json:"exact"`
	Condition string `json:"condition,omitempty"`
	// KeptSpans counts this node's spans of the traces that it was the first to keep.
	KeptSpans int64 `json:"kept_spans"`
	// Verdicts counts the keeps, or for a drop policy the vetoes, that this node wrote in its name.
	Verdicts int64 `json:"verdicts"`
}

// Job is one collector's part in a job.
type Job struct {
	ID    string   `json:"id"`
	State JobState `json:"state"`
	// Error is why it failed.
	Error   string      `json:"error,omitempty"`
	Elapsed Seconds     `json:"elapsed_seconds"`
	Members []JobMember `json:"members"`
	// Bytes and TotalBytes measure this node's sources as stored. TotalBytes is 0 while it is not known.
	Bytes      int64 `json:"bytes"`
	TotalBytes int64 `json:"total_bytes"`
	Spans      int64 `json:"spans"`
	// Skipped counts malformed lines.
	Skipped    int64 `json:"skipped"`
	KeptTraces int64 `json:"kept_traces"`
	// Remaining is how long this node will go on reading, or 0 if that is not known.
	Remaining Seconds         `json:"remaining_seconds,omitempty"`
	Stalled   []StalledSource `json:"stalled_sources,omitempty"`
}

// StalledSource is a source that has given nothing for a while.
type StalledSource struct {
	Name string  `json:"name"`
	For  Seconds `json:"seconds"`
}

// JobState is how far a job is.
type JobState string

// A job is joining until every stream is claimed.
const (
	JobJoining JobState = "joining"
	JobRunning JobState = "running"
	JobDone    JobState = "done"
	JobFailed  JobState = "failed"
)

// JobMember is one collector of a job.
type JobMember struct {
	Node    string  `json:"node"`
	Self    bool    `json:"self"`
	Silence Seconds `json:"silence_seconds"`
	// Reading and Reporting are work that the job still needs of it.
	Reading   bool `json:"reading"`
	Reporting bool `json:"reporting"`
	Left      bool `json:"left"`
}

// Journal is a node's spans on disk.
type Journal struct {
	// Directory is left out of a page that anyone on the network can read.
	Directory string `json:"directory,omitempty"`
	// OwedBytes of the Bytes are kept spans that have been waiting for the backend.
	Bytes     int64 `json:"bytes"`
	OwedBytes int64 `json:"owed_bytes"`
	MaxBytes  int64 `json:"max_bytes"`
	// RoomBytes is how many more could be undecided or owed, before senders are refused.
	RoomBytes int64 `json:"room_bytes"`
	// Durable is false while the disk fails, and new spans are only in memory.
	Durable bool `json:"durable"`
}
