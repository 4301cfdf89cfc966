package search

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/query"
	"github.com/tailbatch/tailbatch/internal/status"
)

// Fleet is a live processor, which can ask every member of its fleet.
type Fleet interface {
	// Search narrows the request to one tenant if the context's client has any of the processor's metadata_keys.
	Search(context.Context, Request) (status.FleetAnswers[Reply], error)
}

// Client asks one processor's fleets: one, or without a coordinator, one for each of its pipelines.
type Client []Fleet

// Coverage says what an answer may lack.
type Coverage struct {
	// Nodes are those that answered.
	Nodes []NodeCoverage `json:"nodes"`
	// NoAnswer names the nodes that are silent, or gone, or that run a release which cannot search.
	NoAnswer []string `json:"no_answer"`
	// CutOff says that the node which asked may not even know of some others.
	CutOff bool `json:"cut_off"`
	// StoppedEarly says that some node ran out of time or memory.
	StoppedEarly bool `json:"stopped_early"`
}

// NodeCoverage is what one node has searched.
type NodeCoverage struct {
	Node string `json:"node"`
	// Reach is how far back it has every span.
	Reach        status.Seconds `json:"reach_seconds"`
	StoppedEarly bool           `json:"stopped_early"`
	Unreadable   int64          `json:"unreadable_parts"`
}

func (c *Coverage) add(answers status.FleetAnswers[Reply]) {
	silent := slices.Concat([]string{}, c.NoAnswer, answers.Silent)
	for j, a := range answers.Answers {
		name := cmp.Or(a.Node, "this node")
		i := slices.IndexFunc(c.Nodes, func(n NodeCoverage) bool { return n.Node == name })
		if i < 0 {
			i, c.Nodes = len(c.Nodes), append(c.Nodes, NodeCoverage{Node: name, Reach: a.Answer.Reach})
		}
		answers.Answers[j].Answer.node = i
		n := &c.Nodes[i]
		n.StoppedEarly, n.Unreadable = n.StoppedEarly || a.Answer.StoppedEarly, max(n.Unreadable, a.Answer.Unreadable)
		c.StoppedEarly = c.StoppedEarly || n.StoppedEarly
		for _, gone := range a.Answer.Gone {
			if !slices.ContainsFunc(answers.Answers, func(other status.NodeAnswer[Reply]) bool { return other.Node == gone }) {
				silent = append(silent, gone)
			}
		}
	}
	for i := range silent {
		silent[i] = cmp.Or(silent[i], "this node")
	}
	slices.Sort(silent)
	c.Nodes, c.NoAnswer, c.CutOff = append([]NodeCoverage{}, c.Nodes...), append([]string{}, slices.Compact(silent)...), c.CutOff || answers.Apart
}

// Gaps says in sentences what is missing, other than spans from before a node's reach.
func (c *Coverage) Gaps() (gaps []string) {
	for _, node := range c.NoAnswer {
		gaps = append(gaps, fmt.Sprintf("Node %q is silent or gone, so its spans are missing.", node))
	}
	if c.CutOff {
		gaps = append(gaps, "This node is cut off from the coordinator, or short of min_peers, so other nodes may have more.")
	}
	for _, n := range c.Nodes {
		if n.StoppedEarly {
			gaps = append(gaps, fmt.Sprintf("Node %q stopped early, for want of time or memory, so some of its spans are missing.", n.Node))
		}
		if n.Unreadable > 0 {
			gaps = append(gaps, fmt.Sprintf("Node %q could not read all of its journal.", n.Node))
		}
	}
	return gaps
}

// Reach is how far back every node that answered has every span.
func (c *Coverage) Reach() status.Seconds {
	if len(c.Nodes) == 0 {
		return 0
	}
	return slices.MinFunc(c.Nodes, func(a, b NodeCoverage) int { return cmp.Compare(a.Reach, b.Reach) }).Reach
}

func (c Client) ask(ctx context.Context, request Request, coverage *Coverage) (replies []Reply, err error) {
	for _, fleet := range c {
		answers, err := fleet.Search(ctx, request)
		if err != nil {
			return nil, err
		}
		coverage.add(answers)
		for _, a := range answers.Answers {
			replies = append(replies, a.Answer)
		}
	}
	return replies, ctx.Err()
}

// Found is the traces whose matching spans are newest.
type Found struct {
	Coverage
	Hits []Hit
	// More says that the limit has left some out.
	More bool
}

// Find has a hit for each trace that has a span which meets the query.
func (c Client) Find(ctx context.Context, q query.Query) (found Found, err error) {
	replies, err := c.ask(ctx, Request{Action: Find, Query: q}, &found.Coverage)
	newest := newNewestHits(q.Limit + 1)
	for _, reply := range replies {
		for _, hit := range reply.Hits {
			newest.add(hit)
		}
	}
	hits := newest.list()
	found.Hits, found.More = hits[:min(len(hits), q.Limit)], len(hits) > q.Limit
	return found, err
}

// Describe sums up the traces that were found, over all nodes, with the one that started last first. It adds to what the answer lacks.
func (c Client) Describe(ctx context.Context, found *Found) (summaries []Summary, err error) {
	if len(found.Hits) == 0 {
		return nil, nil
	}
	request, index := Request{Action: Describe}, map[pcommon.TraceID]int{}
	for i, hit := range found.Hits {
		request.Traces, index[hit.ID] = append(request.Traces, hit.ID), i
		summaries = append(summaries, Summary{ID: hit.ID, Start: hit.Start, End: hit.Start})
	}
	replies, err := c.ask(ctx, request, &found.Coverage)
	for _, reply := range replies {
		for _, s := range reply.Summaries {
			if i, isAsked := index[s.ID]; isAsked {
				summaries[i].add(&s)
			}
		}
	}
	slices.SortFunc(summaries, func(a, b Summary) int { return newestFirst(Hit{a.ID, a.Start}, Hit{b.ID, b.Start}) })
	return summaries, err
}

// Trace is the spans of one, from all nodes.
type Trace struct {
	Coverage
	pieces []piece
}

type piece struct {
	// node is an index of the Nodes.
	node   int
	packed []byte
}

// IsEmpty reports whether no node had a span.
func (t *Trace) IsEmpty() bool { return len(t.pieces) == 0 }

// Pieces yields the spans as OTLP, in pieces that are about as large as the requests that brought them, at most.
func (t *Trace) Pieces(yield func([]byte, error) bool) {
	for _, p := range t.pieces {
		if !yield(otlp.Decompress(nil, p.packed)) {
			return
		}
	}
}

// Decoded yields the same pieces. One that is no OTLP is counted as unreadable.
func (t *Trace) Decoded(yield func(ptrace.Traces) bool) {
	for _, p := range t.pieces {
		data, err := otlp.Decompress(nil, p.packed)
		td, bad := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data)
		if err != nil || bad != nil || td.SpanCount() == 0 {
			t.Nodes[p.node].Unreadable++
		} else if !yield(td) {
			return
		}
	}
}

// LogRecords is Decoded for the answer of ReadLogs.
func (t *Trace) LogRecords(yield func(plog.LogRecord) bool) {
	for _, p := range t.pieces {
		data, err := otlp.Decompress(nil, p.packed)
		ld, bad := new(plog.ProtoUnmarshaler).UnmarshalLogs(data)
		if err != nil || bad != nil {
			t.Nodes[p.node].Unreadable++
			continue
		}
		for record := range otlp.LogRecords(ld) {
			if !yield(record) {
				return
			}
		}
	}
}

// Read exports nothing.
func (c Client) Read(ctx context.Context, id pcommon.TraceID) (Trace, error) {
	return c.read(ctx, Read, id)
}

// ReadLogs is Read for the trace's LogRecords.
func (c Client) ReadLogs(ctx context.Context, id pcommon.TraceID) (Trace, error) {
	return c.read(ctx, ReadLogs, id)
}

func (c Client) read(ctx context.Context, action Action, id pcommon.TraceID) (trace Trace, err error) {
	replies, err := c.ask(ctx, Request{Action: action, Traces: []pcommon.TraceID{id}}, &trace.Coverage)
	for _, reply := range replies {
		for _, packed := range reply.Spans {
			trace.pieces = append(trace.pieces, piece{reply.node, packed})
		}
	}
	return trace, err
}

// Operations has the names of all the spans that there are, in order.
func (c Client) Operations(ctx context.Context) (operations []otlp.Operation, err error) {
	replies, err := c.ask(ctx, Request{Action: List}, new(Coverage))
	for _, reply := range replies {
		operations = append(operations, reply.Operations...)
	}
	slices.SortFunc(operations, func(a, b otlp.Operation) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return slices.Compact(operations), err
}
