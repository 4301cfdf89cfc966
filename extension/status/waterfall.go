package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/search"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	// A waterfall has at most mostRows spans, and the details of as many as have mostDetailBytes.
	mostRows, mostDetailBytes = 10_000, 8 << 20
	longestValue, deepestRow  = 4 << 10, 16
)

// waterfall is one trace, for the page.
type waterfall struct {
	ID string
	search.Coverage
	// Rows has each span after its parent, and its siblings by their start.
	Rows []*spanRow
	// Spans counts those that did not get a row too.
	Spans, Errors int64
	Start         time.Time
	Length        time.Duration
	// LogRecords counts them all. OtherLogs belong to no row.
	LogRecords, LogsLeftOut int64
	OtherLogs               []logRow
	LogGaps                 []string
}

type spanRow struct {
	ID, Service, Name, Kind string
	Failed, IsOrphan        bool
	Message                 string
	Depth                   int
	Offset, Length          time.Duration
	// Left and Width place its bar, out of plotSide.
	Left, Width float64
	// Attributes, Events and Resource are nil if it IsBare, for want of room.
	Attributes, Resource []field
	Events               []eventRow
	Links                []string
	Logs                 []logRow
	IsBare               bool

	id, parent pcommon.SpanID
	start      pcommon.Timestamp
}

type field struct{ Key, Value string }

type eventRow struct {
	Name       string
	Offset     time.Duration
	Attributes []field
}

// Indent has a wide space for each level, since the page's policy allows no style on an element.
func (r *spanRow) Indent() string { return strings.Repeat("\u2003", min(r.Depth, deepestRow)) }

// detailBudget counts down the bytes of text that a page may still have.
type detailBudget int

func (b *detailBudget) text(text string) string {
	text = status.Clip(text, longestValue)
	*b -= detailBudget(len(text) + 8)
	return text
}

func (b *detailBudget) fields(attributes pcommon.Map) (fields []field) {
	for key, value := range attributes.All() {
		if *b > 0 {
			fields = append(fields, field{b.text(key), b.text(value.AsString())})
		}
	}
	return fields
}

func newWaterfall(id pcommon.TraceID, trace, logs *search.Trace) *waterfall {
	w, budget := &waterfall{ID: id.String()}, detailBudget(mostDetailBytes)
	for td := range trace.Decoded {
		for _, rs := range td.ResourceSpans().All() {
			for _, ss := range rs.ScopeSpans().All() {
				for _, span := range ss.Spans().All() {
					w.add(rs.Resource(), span, &budget)
				}
			}
		}
	}
	w.Coverage = trace.Coverage
	w.addLogs(logs, &budget)
	w.placeBars()
	w.Rows = inTreeOrder(w.Rows)
	return w
}

func (w *waterfall) add(resource pcommon.Resource, span ptrace.Span, budget *detailBudget) {
	const longestName = 256
	failed := span.Status().Code() == ptrace.StatusCodeError
	w.Spans++
	if failed {
		w.Errors++
	}
	if len(w.Rows) == mostRows {
		return
	}
	row := &spanRow{
		ID: span.SpanID().String(), Service: otlp.NoService, Name: status.Clip(span.Name(), longestName), Kind: strings.ToLower(span.Kind().String()), Failed: failed,
		Length: (&otlp.Span{Start: uint64(span.StartTimestamp()), End: uint64(span.EndTimestamp())}).Duration(),
		id:     span.SpanID(), parent: span.ParentSpanID(), start: span.StartTimestamp(),
	}
	w.Rows = append(w.Rows, row)
	if service, found := resource.Attributes().Get("service.name"); found {
		row.Service = otlp.ServiceName(service.Str())
	}
	row.Attributes = budget.fields(span.Attributes())
	for _, event := range span.Events().All() {
		if *budget > 0 {
			row.Events = append(row.Events, eventRow{budget.text(event.Name()), time.Duration(event.Timestamp() - row.start), budget.fields(event.Attributes())})
		}
	}
	for _, link := range span.Links().All() {
		if *budget > 0 {
			row.Links = append(row.Links, budget.text(link.TraceID().String()))
		}
	}
	row.Resource, row.IsBare = budget.fields(resource.Attributes()), *budget <= 0
	row.Message = status.Clip(span.Status().Message(), longestName*2)
}

// placeBars leaves a span with no start at the left edge.
func (w *waterfall) placeBars() {
	var first pcommon.Timestamp
	for _, r := range w.Rows {
		first = min(cmp.Or(first, r.start), cmp.Or(r.start, first))
	}
	for _, r := range w.Rows {
		r.Offset = time.Duration(max(r.start, first) - first)
		w.Length = max(w.Length, r.Offset+r.Length)
	}
	w.Start = first.AsTime()
	const thinnest = 2
	for _, r := range w.Rows {
		scale := plotSide / float64(max(w.Length, 1))
		r.Left, r.Width = min(float64(r.Offset)*scale, plotSide-thinnest), max(float64(r.Length)*scale, thinnest)
	}
}

// inTreeOrder has every row once, even if ids repeat or parents form a circle.
func inTreeOrder(rows []*spanRow) (ordered []*spanRow) {
	slices.SortStableFunc(rows, func(a, b *spanRow) int { return cmp.Compare(a.start, b.start) })
	children, known, placed := map[pcommon.SpanID][]*spanRow{}, map[pcommon.SpanID]bool{}, map[*spanRow]bool{}
	for _, r := range rows {
		if !r.parent.IsEmpty() {
			children[r.parent] = append(children[r.parent], r)
		}
		known[r.id] = true
	}
	var place func(r *spanRow, depth int)
	place = func(r *spanRow, depth int) {
		if placed[r] {
			return
		}
		r.Depth, placed[r], ordered = depth, true, append(ordered, r)
		own := children[r.id]
		delete(children, r.id)
		for _, child := range own {
			place(child, depth+1)
		}
	}
	for _, r := range rows {
		r.IsOrphan = !r.parent.IsEmpty() && !known[r.parent]
		if r.IsOrphan || r.parent.IsEmpty() {
			place(r, 0)
		}
	}
	for _, r := range rows {
		place(r, 0)
	}
	return ordered
}
