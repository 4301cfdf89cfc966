package status

// Report is what a node tells its peers of itself, while someone looks at a page. Its counts go on across a reload.
type Report struct {
	// Uptime is how far back they reach.
	Uptime   Seconds   `json:"uptime_seconds"`
	Spans    Spans     `json:"spans"`
	Costs    Costs     `json:"costs"`
	Troubles []Trouble `json:"troubles"`
}

// Trouble is something that is wrong on one node, or was within the last minute.
type Trouble struct {
	Kind TroubleKind `json:"kind"`
	// Count is of whatever the kind counts, since it began. Cause is an error's text, or the name of a peer.
	Count int64  `json:"count,omitempty"`
	Cause string `json:"cause,omitempty"`
}

// TroubleKind travels between nodes, so a reader may meet one that it does not know.
type TroubleKind string

// The page says what each means.
const (
	Stalled         TroubleKind = "stalled"
	CutOff          TroubleKind = "cut_off"
	PeersMissing    TroubleKind = "peers_missing"
	PeerLost        TroubleKind = "peer_lost"
	ExportFails     TroubleKind = "export_fails"
	ExporterRetries TroubleKind = "exporter_retries"
	ExporterLost    TroubleKind = "exporter_lost"
	RecallFails     TroubleKind = "recall_fails"
	RecallHasGaps   TroubleKind = "recall_has_gaps"
	Refused         TroubleKind = "refused"
	TooLarge        TroubleKind = "too_large"
	Busy            TroubleKind = "busy"
	RefusedAtStop   TroubleKind = "refused_at_stop"
	Incomplete      TroubleKind = "incomplete"
	Malformed       TroubleKind = "malformed"
	Unauthenticated TroubleKind = "unauthenticated"
	Unsupported     TroubleKind = "unsupported"
	SpansLost       TroubleKind = "spans_lost"
	StorageDamaged  TroubleKind = "storage_damaged"
	Unconfirmed     TroubleKind = "unconfirmed"
	ReleasedEarly   TroubleKind = "released_early"
	Oversized       TroubleKind = "oversized"
	Capped          TroubleKind = "capped"
	Partial         TroubleKind = "partial"
	EvidenceMissed  TroubleKind = "evidence_missed"
)

// Roll is who has answered a question to the fleet, by the nodes' names. Those that are Unable run an earlier release.
type Roll[Answer any] struct {
	Answers        []From[Answer]
	Silent, Unable []string
	// Apart says that the node which asked may not even know of some others.
	Apart bool
}

// From is one node's answer.
type From[Answer any] struct {
	Node   string
	Self   bool
	Answer Answer
}
