// Package search finds spans where they lie: in each node's journal, and in its memory.
//
// A [Store] answers for one node. A [Peer] carries requests and pages between nodes. A [Client] puts the nodes' replies together.
package search

import (
	"bytes"
	"cmp"
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/query"
	"github.com/tailbatch/tailbatch/internal/status"
)

// Action is what a Request asks for.
type Action string

// Find gives the Hits of a Query, Describe the Summaries of some traces, Read their spans, ReadLogs their log records, and List the Operations.
const (
	Find     Action = "find"
	Describe Action = "describe"
	Read     Action = "read"
	ReadLogs Action = "read_logs"
	List     Action = "list"
)

// Request is what one node asks of all. It travels as JSON.
type Request struct {
	Action Action            `json:"action"`
	Query  query.Query       `json:"query,omitzero"`
	Traces []pcommon.TraceID `json:"traces,omitempty"`
	// Tenant, unless it is 0, narrows it to that one's spans.
	Tenant uint64 `json:"tenant,omitempty"`
}

// deadline is how long a node works on it. A search and the description of what it found take less than the 30 s that an HTTP server gives an answer.
func (r *Request) deadline() time.Duration {
	if r.Action == Describe {
		return 5 * time.Second
	}
	return 15 * time.Second
}

// Reply is one node's. It travels as JSON, after its spans.
type Reply struct {
	Hits       []Hit            `json:"hits,omitempty"`
	Summaries  []Summary        `json:"summaries,omitempty"`
	Operations []otlp.Operation `json:"operations,omitempty"`
	// Spans are pieces of OTLP, as otlp.Compress gives them.
	Spans [][]byte `json:"-"`

	// Reach is how far back the node has every span.
	Reach status.Seconds `json:"reach"`
	// StoppedEarly says that it ran out of time or memory. Unreadable counts the parts of its journal that it could not read.
	StoppedEarly bool  `json:"stopped_early,omitempty"`
	Unreadable   int64 `json:"unreadable,omitempty"`
	// Gone names the nodes that have left it, or that it has lost touch with.
	Gone []string `json:"gone,omitempty"`

	// node is its index in the Client's Coverage.
	node int
}

// Hit is a trace, and the start of its newest span that matches.
type Hit struct {
	ID    pcommon.TraceID `json:"id"`
	Start uint64          `json:"start"`
}

func newestFirst(a, b Hit) int {
	return cmp.Or(cmp.Compare(b.Start, a.Start), bytes.Compare(a.ID[:], b.ID[:]))
}

// Summary describes some spans of a trace.
type Summary struct {
	ID pcommon.TraceID `json:"id"`
	// Start and End are in Unix nanoseconds, and leave out spans that have no start.
	Start  uint64 `json:"start"`
	End    uint64 `json:"end"`
	Spans  int64  `json:"spans"`
	Errors int64  `json:"errors"`
	// Top is the root, or while there is none, the span that started first.
	Top TopSpan `json:"top"`
	// IsWaiting says that some have no verdict yet.
	IsKept    bool `json:"kept,omitempty"`
	IsWaiting bool `json:"waiting,omitempty"`
}

// TopSpan names a trace.
type TopSpan struct {
	Service string `json:"service"`
	Name    string `json:"name"`
	Start   uint64 `json:"start"`
	IsRoot  bool   `json:"root,omitempty"`
}

func (t *TopSpan) isAbove(other *TopSpan) bool {
	if t.IsRoot != other.IsRoot {
		return t.IsRoot
	}
	return cmp.Or(cmp.Compare(t.Start, other.Start), cmp.Compare(t.Service, other.Service), cmp.Compare(t.Name, other.Name)) < 0
}

// add makes it cover other spans of the trace too. It keeps none of their text.
func (s *Summary) add(o *Summary) {
	const longestName = 256
	if o.Spans > 0 && (s.Spans == 0 || o.Top.isAbove(&s.Top)) {
		s.Top = TopSpan{status.Clip(o.Top.Service, longestName), status.Clip(o.Top.Name, longestName), o.Top.Start, o.Top.IsRoot}
	}
	if o.Start != 0 {
		s.Start, s.End = min(cmp.Or(s.Start, o.Start), o.Start), max(s.End, o.End, o.Start)
	}
	s.ID, s.Spans, s.Errors = o.ID, s.Spans+o.Spans, s.Errors+o.Errors
	s.IsKept, s.IsWaiting = s.IsKept || o.IsKept, s.IsWaiting || o.IsWaiting
}

// Duration is from the first start to the last end.
func (s *Summary) Duration() time.Duration { return time.Duration(min(s.End-s.Start, math.MaxInt64)) }
