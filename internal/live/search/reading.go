package search

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// mostWorkers bounds the memory of one request: each has one record at a time.
const mostWorkers = 4

// reading is one request's pass over a node's records, on several cores.
type reading struct {
	ctx    context.Context
	store  *Store
	view   *journal.View
	tenant uint64
	ofLogs bool
	// keys are the attributes that scans find.
	keys       []string
	work       chan func(*worker)
	unreadable atomic.Int64
}

// worker has the buffers of one goroutine.
type worker struct {
	*reading
	scanner *otlp.Scanner
	// data is the record that it is at.
	data []byte
}

// run does the work that choose sends, and returns when all is done.
func (r *reading) run(workers int, choose func()) {
	var running sync.WaitGroup
	r.work = make(chan func(*worker))
	for range workers {
		running.Go(func() {
			w := &worker{reading: r, scanner: otlp.NewScanner(r.keys)}
			for task := range r.work {
				if r.ctx.Err() == nil {
					task(w)
				}
			}
		})
	}
	choose()
	close(r.work)
	running.Wait()
}

// A visitor is shown a record's OTLP in the worker's data, with its tenant.
type visitor func(w *worker, tenant uint64)

func (r *reading) visitHeld(visit visitor) {
	for _, h := range r.store.Node.Held(r.ofLogs) {
		r.work <- func(w *worker) {
			if packed := h.Copy(); packed != nil {
				w.visit(h.Tenant, packed, visit)
			}
		}
	}
}

// visitBlocks takes those of which nothing is known, and those that are wanted. list, if set, is given the operations of each summary.
func (r *reading) visitBlocks(settledToo bool, isWanted func(*journal.Block) bool, list func([]otlp.Operation), visit visitor) {
	if r.view == nil {
		return
	}
	for operations, blocks := range r.view.Summaries(settledToo) {
		if r.ctx.Err() != nil {
			return
		}
		if list != nil {
			list(operations)
		}
		for i := range blocks {
			if b := &blocks[i]; !b.IsSummarized || isWanted(b) {
				r.work <- func(w *worker) { w.visitBlock(b, visit) }
			}
		}
	}
}

func (w *worker) visitBlock(b *journal.Block, visit visitor) {
	for record, err := range w.view.Records(*b) {
		if w.ctx.Err() != nil {
			return
		}
		w.visitRecord(record, err, visit)
	}
}

func (w *worker) visitRecord(record journal.Record, err error, visit visitor) {
	if err != nil {
		w.unreadable.Add(1)
		return
	}
	w.visit(otlp.TenantOf(otlp.Tenant{Metadata: record.Metadata}.Context(w.ctx), w.store.TenantKeys).ID, record.Packed, visit)
}

func (w *worker) visit(tenant uint64, packed []byte, visit visitor) {
	if w.tenant != 0 && tenant != w.tenant {
		return
	}
	var err error
	if w.data, err = otlp.Decompress(w.data[:cap(w.data)], packed); err != nil {
		w.unreadable.Add(1)
		return
	}
	visit(w, tenant)
	runtime.Gosched() // so that a request which is ready to run never waits for more than a record
}

// scan shows each span of OTLP.
func (w *worker) scan(data []byte, each func(*otlp.Span)) {
	if _, usual, err := w.scanner.Scan(data, math.MaxInt, func(span *otlp.Span) error {
		each(span)
		return nil
	}); err != nil || !usual {
		w.unreadable.Add(1)
	}
}

// visitTraces shows each the spans of some traces, a record at a time. It returns those that the journal says were kept.
func (r *reading) visitTraces(ids []pcommon.TraceID, workers int, each func(w *worker, tenant uint64, spans []byte)) (kept map[pcommon.TraceID]bool) {
	wanted, hashes := map[pcommon.TraceID]bool{}, []uint64{}
	for _, id := range ids {
		wanted[id], hashes = true, append(hashes, otlp.HashTraceID(id))
	}
	visit := func(w *worker, tenant uint64) {
		if len(ids) == 1 && !bytes.Contains(w.data, ids[0][:]) {
			return
		}
		if spans := otlp.CutTraces(nil, w.data, func(id pcommon.TraceID) bool { return wanted[id] }); len(spans) > 0 {
			each(w, tenant, spans)
		}
	}
	r.run(workers, func() {
		var positions []journal.Position
		positions, kept = r.lookUp(ids)
		for _, at := range positions {
			r.work <- func(w *worker) {
				if record, err := r.store.Journal.Read(at); r.store.Journal.Has(at) {
					w.visitRecord(record, err, visit)
				}
			}
		}
		r.visitBlocks(false, func(b *journal.Block) bool { return slices.ContainsFunc(hashes, b.MayHave) }, nil, visit)
		r.visitHeld(visit)
	})
	return kept
}

// lookUp returns, in order, the records of settled segments that have spans of some traces.
func (r *reading) lookUp(ids []pcommon.TraceID) (positions []journal.Position, kept map[pcommon.TraceID]bool) {
	kept = map[pcommon.TraceID]bool{}
	for i := 0; r.view != nil && i < len(ids) && r.ctx.Err() == nil; i++ {
		fates, err := r.store.Journal.Notes.Find(ids[i], true)
		if err != nil {
			r.unreadable.Add(1)
		}
		for _, f := range fates {
			if r.tenant != 0 && f.Key.Tenant != r.tenant || f.IsLogs != r.ofLogs {
				continue
			}
			kept[ids[i]] = kept[ids[i]] || !f.IsDropped()
			if r.view.IsSettled(f.At) {
				positions = append(positions, f.At)
			}
		}
	}
	slices.SortFunc(positions, func(a, b journal.Position) int {
		return cmp.Or(cmp.Compare(a.Segment, b.Segment), cmp.Compare(a.Offset, b.Offset))
	})
	return slices.Compact(positions), kept
}
