package search

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/query"
	"github.com/tailbatch/tailbatch/internal/status"
)

// mostOperations bounds a list of them.
const mostOperations = 20_000

// Node is what a search needs of a node's memory. Its methods are safe for concurrent use, and each takes only a moment.
type Node interface {
	// Held lists the records of spans, or of logs, that are in no journal.
	Held(ofLogs bool) []HeldRecord
	// Verdict says what the node remembers of a trace.
	Verdict(evidence.TraceKey) (isKept, isWaiting bool)
	// Reach is how far back it has every span. gone names the nodes that it has lost, or that have left.
	Reach() (reach time.Duration, gone []string)
}

// HeldRecord is spans that are only in memory.
type HeldRecord struct {
	Tenant uint64
	// Copy returns them compressed, or nil if they have left.
	Copy func() []byte
}

// Store answers requests from one node's spans. It is safe for concurrent use.
type Store struct {
	Node Node
	// Journal is nil for a node that has only its memory.
	Journal    *journal.Journal
	TenantKeys []string
}

// Answer stops early when ctx ends. It gives the spans of a Read to write, in pieces, as they are found.
func (s *Store) Answer(ctx context.Context, request *Request, write func(spans []byte)) (reply Reply, err error) {
	m, err := request.Query.NewSpanMatcher()
	if err != nil {
		return reply, err
	}
	r := &reading{ctx: ctx, store: s, tenant: request.Tenant, keys: m.Keys, ofLogs: request.Action == ReadLogs}
	if s.Journal != nil {
		r.view = s.Journal.View(r.ofLogs)
	}
	workers := min(runtime.GOMAXPROCS(0), mostWorkers)
	switch {
	case len(request.Traces) > query.MaxLimit || request.Query.Limit < 0 || request.Query.Limit > query.MaxLimit:
		return reply, errors.New("it asks for too many traces")
	case request.Action == Find:
		reply.Hits = find(r, workers, m, request.Query.Limit+1)
	case request.Action == Describe:
		reply.Summaries = describe(r, workers, m, request.Traces)
	case request.Action == Read:
		r.visitTraces(request.Traces, 1, func(_ *worker, _ uint64, spans []byte) { write(spans) })
	case request.Action == ReadLogs:
		ids := request.Traces
		for _, id := range request.Traces {
			ids = append(ids, otlp.TwinID(id))
		}
		r.visitTraces(ids, 1, func(_ *worker, _ uint64, envelopes []byte) { write(otlp.UnwrapLogs(envelopes)) })
	case request.Action == List:
		reply.Operations = list(r, workers, m)
	default:
		return reply, fmt.Errorf("%q is no action", request.Action)
	}
	reach, gone := s.Node.Reach()
	reply.Reach, reply.Gone, reply.StoppedEarly, reply.Unreadable = status.In(reach), gone, ctx.Err() != nil, r.unreadable.Load()
	return reply, nil
}

// find goes from new to old, so once it has enough hits it can pass over nearly all the rest.
func find(r *reading, workers int, m *query.SpanMatcher, most int) []Hit {
	newest := newNewestHits(most)
	visit := func(w *worker, _ uint64) {
		if m.MayBeIn(w.data) {
			w.scan(w.data, func(span *otlp.Span) {
				if m.Matches(span) {
					newest.add(Hit{span.TraceID, span.Start})
				}
			})
		}
	}
	r.run(workers, func() {
		r.visitHeld(visit)
		r.visitBlocks(true, func(b *journal.Block) bool {
			return b.LastStart >= newest.floor.Load() && m.MayBeWithin(b.Extent, b.MayHave)
		}, nil, visit)
	})
	return newest.list()
}

func describe(r *reading, workers int, m *query.SpanMatcher, ids []pcommon.TraceID) (summaries []Summary) {
	var mu sync.Mutex
	found := map[evidence.TraceKey]*Summary{}
	kept := r.visitTraces(ids, workers, func(w *worker, tenant uint64, spans []byte) {
		mu.Lock()
		defer mu.Unlock()
		w.scan(spans, func(span *otlp.Span) {
			key := evidence.TraceKey{Tenant: tenant, ID: span.TraceID}
			if found[key] == nil {
				found[key] = new(Summary)
			}
			one := Summary{ID: span.TraceID, Start: span.Start, End: span.End, Spans: 1, Top: TopSpan{m.ServiceOf(span), span.Name, span.Start, span.Root}}
			if span.Status == ptrace.StatusCodeError {
				one.Errors = 1
			}
			found[key].add(&one)
		})
	})
	for key, s := range found {
		s.IsKept, s.IsWaiting = r.store.Node.Verdict(key)
		s.IsKept = s.IsKept || kept[key.ID]
		summaries = append(summaries, *s)
	}
	return summaries
}

// list has the summaries' word for most spans. That does not tell tenants apart, so for one of those it reads as much as it has time for.
func list(r *reading, workers int, m *query.SpanMatcher) []otlp.Operation {
	const longestName = 512
	var mu sync.Mutex
	found := map[otlp.Operation]bool{}
	add := func(operations ...otlp.Operation) {
		mu.Lock()
		defer mu.Unlock()
		for _, o := range operations {
			o.Hash = 0
			if !found[o] && len(found) < mostOperations && max(len(o.Service), len(o.Name)) <= longestName {
				found[otlp.Operation{Service: strings.Clone(o.Service), Name: strings.Clone(o.Name), Kind: o.Kind}] = true
			}
		}
	}
	visit := func(w *worker, _ uint64) {
		w.scan(w.data, func(span *otlp.Span) {
			add(otlp.Operation{Service: m.ServiceOf(span), Name: span.Name, Kind: span.Kind})
		})
	}
	r.run(workers, func() {
		r.visitHeld(visit)
		r.visitBlocks(true, func(*journal.Block) bool { return r.tenant != 0 }, func(operations []otlp.Operation) {
			if r.tenant == 0 {
				add(operations...)
			}
		}, visit)
	})
	return slices.Collect(maps.Keys(found))
}
