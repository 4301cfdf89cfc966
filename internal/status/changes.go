package status

import "errors"

// ErrLater marks a change that may be tried again. Any other error of a change to a Fleet is the request's fault.
var ErrLater = errors.New("not now")

// Rule is a policy that an operator has added, and that still holds.
type Rule struct {
	Name string `json:"name"`
	// Policy is JSON.
	Policy    []byte  `json:"-"`
	AddedOn   string  `json:"added_on"`
	Remaining Seconds `json:"remaining_seconds"`
	// These count what no policy of the config kept: traces in the whole fleet, and spans on this node since its start or reload.
	KeptTraces int64 `json:"kept_traces"`
	KeptSpans  int64 `json:"kept_spans"`
}

// Recall is this node's dropped spans on disk.
type Recall struct {
	// Reach is how far back every dropped span is there.
	Reach    Seconds `json:"reach_seconds"`
	KeepFor  Seconds `json:"keep_for_seconds"`
	Spans    int64   `json:"spans"`
	Bytes    int64   `json:"bytes"`
	MaxBytes int64   `json:"max_bytes"`
	// Recalled, Skipped and Missed count spans since the start: brought back, never written, and not to be read.
	Recalled int64 `json:"recalled"`
	Skipped  int64 `json:"skipped"`
	Missed   int64 `json:"missed"`
	// Damaged counts the times that a file could not be read.
	Damaged int64 `json:"damaged"`
	// Error is why the last write failed, until one succeeds.
	Error string `json:"error,omitempty"`
}
