package whatif

import (
	"cmp"
	"container/list"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// These index the sides of a comparison.
	proposed, current = 0, 1
	mostExamples      = 5
)

// Amount is some traces, or parts of them.
type Amount struct {
	Traces int64 `json:"traces"`
	status.Amount
}

// Difference is what one config keeps, and the other does not.
type Difference struct {
	Amount
	// ByPolicy counts, for each policy, the traces that it was the first to keep.
	ByPolicy map[string]int64 `json:"traces_by_policy"`
	Examples []string         `json:"example_trace_ids"`
}

// trace is a trace that may still get spans.
type trace struct {
	id       pcommon.TraceID
	last     time.Duration
	received status.Amount
	sides    [2]fate
}

// fate is what one config has made of a trace.
type fate struct {
	spans        int64
	policy, veto string
	services     []string
}

// counts sums up one side's kept traces.
type counts struct {
	traces int64
	// For a drop policy, byPolicy counts the traces that it vetoed.
	byPolicy, byService map[string]int64
	// only is what this side keeps and the other does not.
	only Difference
}

// traceCounter counts the traces that are received and kept. It remembers each only until it has been quiet for a while.
type traceCounter struct {
	received int64
	amount   status.Amount
	sides    [2]counts

	byID map[pcommon.TraceID]*list.Element
	// order begins with the trace that has been quiet longest.
	order list.List
}

func newTraceCounter() *traceCounter {
	t := &traceCounter{byID: map[pcommon.TraceID]*list.Element{}}
	for i := range t.sides {
		t.sides[i] = counts{byPolicy: map[string]int64{}, byService: map[string]int64{}, only: Difference{ByPolicy: map[string]int64{}, Examples: []string{}}}
	}
	return t
}

// touch makes a trace the newest, and adds it if it is not there.
func (t *traceCounter) touch(now time.Duration, id pcommon.TraceID) *trace {
	e := t.byID[id]
	if e == nil {
		e = t.order.PushBack(&trace{id: id})
		t.byID[id] = e
	}
	t.order.MoveToBack(e)
	found := e.Value.(*trace)
	found.last = now
	return found
}

func (t *traceCounter) arrived(now time.Duration, td ptrace.Traces) {
	var sizer ptrace.ProtoMarshaler
	for span := range replay.Spans(td) {
		t.touch(now, span.TraceID()).received.Add(status.Amount{Spans: 1, Bytes: int64(1 + protowire.SizeBytes(sizer.SpanSize(span)))})
	}
}

func (t *traceCounter) decided(now time.Duration, side int, id pcommon.TraceID, s status.Finding) {
	if len(s.Policies) == 0 {
		return
	}
	if f := &t.touch(now, id).sides[side]; s.State.IsKept() {
		f.policy = cmp.Or(f.policy, s.Policies[0])
	} else if s.State == status.TraceVetoed {
		f.veto = s.Policies[0]
	}
}

// exported notes kept spans. countedAs returns the name under which the node counts a service.
func (t *traceCounter) exported(now time.Duration, side int, td ptrace.Traces, countedAs func(service string) string) {
	for _, rs := range td.ResourceSpans().All() {
		service := ""
		if name, ok := rs.Resource().Attributes().Get("service.name"); ok {
			service = name.Str()
		}
		service = countedAs(otlp.ServiceName(service))
		for _, ss := range rs.ScopeSpans().All() {
			for _, span := range ss.Spans().All() {
				f := &t.touch(now, span.TraceID()).sides[side]
				f.spans++
				if !slices.Contains(f.services, service) {
					f.services = append(f.services, service)
				}
			}
		}
	}
}

// settle counts and forgets the traces that have been quiet since a time.
func (t *traceCounter) settle(since time.Duration) {
	for e := t.order.Front(); e != nil && e.Value.(*trace).last <= since; e = t.order.Front() {
		done := t.order.Remove(e).(*trace)
		delete(t.byID, done.id)
		if done.received.Spans > 0 {
			t.received++
			t.amount.Add(done.received)
		}
		for side := range t.sides {
			t.sides[side].add(done, &done.sides[side], done.sides[1-side].spans)
		}
	}
}

func (c *counts) add(t *trace, f *fate, otherSpans int64) {
	if f.spans == 0 {
		if f.veto != "" {
			c.byPolicy[f.veto]++
		}
		return
	}
	c.traces++
	c.byPolicy[f.policy]++
	for _, service := range f.services {
		c.byService[service]++
	}
	// What is exported may have been stamped, so bytes are taken as they came.
	if more := f.spans - otherSpans; more > 0 {
		c.only.Add(status.Amount{Spans: more, Bytes: t.received.Bytes * more / max(t.received.Spans, 1)})
	}
	if otherSpans > 0 {
		return
	}
	c.only.Traces++
	c.only.ByPolicy[f.policy]++
	if len(c.only.Examples) < mostExamples && !t.id.IsEmpty() {
		c.only.Examples = append(c.only.Examples, t.id.String())
	}
}
