package status

// Report is what a node tells its peers of itself, while someone looks at a page. Its counts go on across a reload.
type Report struct {
	// Uptime is how far back they reach.
	Uptime   Seconds   `json:"uptime_seconds"`
	Spans    Spans     `json:"spans"`
	Costs    Costs     `json:"costs"`
	Logs     Logs      `json:"logs,omitzero"`
	Problems []Problem `json:"troubles"`
}

// Problem is something that is wrong on one node, or was within the last minute.
type Problem struct {
	Kind ProblemKind `json:"kind"`
	// Count is of whatever the kind counts, since it began. Cause is an error's text, or the name of a peer.
	Count int64  `json:"count,omitempty"`
	Cause string `json:"cause,omitempty"`
	// Ago is how long it has not happened, in whole seconds.
	Ago Seconds `json:"ago_seconds,omitempty"`
}

// ProblemKind travels between nodes, so a reader may meet one that it does not know.
type ProblemKind string

// The page says what each means.
const (
	Stalled         ProblemKind = "stalled"
	CutOff          ProblemKind = "cut_off"
	PeersMissing    ProblemKind = "peers_missing"
	PeerLost        ProblemKind = "peer_lost"
	ExportFails     ProblemKind = "export_fails"
	ExporterRetries ProblemKind = "exporter_retries"
	ExporterLost    ProblemKind = "exporter_lost"
	NotDurable      ProblemKind = "not_durable"
	Unwritten       ProblemKind = "unwritten"
	RecallFails     ProblemKind = "recall_fails"
	RecallHasGaps   ProblemKind = "recall_has_gaps"
	Refused         ProblemKind = "refused"
	TooLarge        ProblemKind = "too_large"
	Busy            ProblemKind = "busy"
	RefusedAtStop   ProblemKind = "refused_at_stop"
	Incomplete      ProblemKind = "incomplete"
	Malformed       ProblemKind = "malformed"
	Unauthenticated ProblemKind = "unauthenticated"
	Unsupported     ProblemKind = "unsupported"
	SpansLost       ProblemKind = "spans_lost"
	StorageDamaged  ProblemKind = "storage_damaged"
	Unconfirmed     ProblemKind = "unconfirmed"
	ReleasedEarly   ProblemKind = "released_early"
	Oversized       ProblemKind = "oversized"
	Capped          ProblemKind = "capped"
	Partial         ProblemKind = "partial"
	EvidenceMissed  ProblemKind = "evidence_missed"
	LogsRefused     ProblemKind = "logs_refused"
	LogExportFails  ProblemKind = "log_export_fails"
	LogsLost        ProblemKind = "logs_lost"
	SignalNotTaken  ProblemKind = "signal_not_taken"
	SignalFails     ProblemKind = "signal_fails"
	SeriesOverflow  ProblemKind = "series_overflow"
	CallsOverflow   ProblemKind = "calls_overflow"
)

// FleetAnswers is who has answered a question to the fleet, by the nodes' names.
type FleetAnswers[Answer any] struct {
	Answers []NodeAnswer[Answer]
	Silent  []string
	// Apart says that the node which asked may not even know of some others.
	Apart bool
}

// NodeAnswer is one node's answer.
type NodeAnswer[Answer any] struct {
	Node   string
	Self   bool
	Answer Answer
}
