package core

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/audit"
	"github.com/tailbatch/tailbatch/internal/live/buffer"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Handover writes a window as records, and reads an earlier run's back. docs/formats.md describes them.
type Handover struct {
	// Restoring holds back the watermark and every verdict, until all records are read.
	Restoring bool

	core *Core
	// spans counts those that were read back, and kept those of them that had their verdict, or that are lost.
	spans, kept, lost int64
	redraw            func(tenant uint64, part *decide.Part)
	// nextDoubt is the earliest that storage is told again that the window is in doubt.
	nextDoubt time.Duration
}

// doubtNode is the node of a stored tick which says that the spans beside it waited for a member that was silent.
const doubtNode = "doubt"

// Begin comes before the first record is read. draws are those of the run before a reload, if there was one.
func (h *Handover) Begin(draws decide.Draws) {
	h.Restoring, h.redraw = true, h.core.Decider.Handover.Resume(draws)
}

// EarlierAudit is what a run leaves for people to read after a reload.
type EarlierAudit struct {
	History *audit.History
	Recent  *status.Recent
}

// Leave comes after Save, and before Free.
func (h *Handover) Leave() *EarlierAudit {
	h.core.Decider.Traces.ForgetAll()
	h.core.Costs.Overlaps.Finish()
	return &EarlierAudit{History: h.core.observer.history, Recent: h.core.Recent}
}

// End comes after the last.
func (h *Handover) End() { h.Restoring, h.redraw = false, nil }

// storedChannel keeps a dry run's verdicts from the run after it, which would publish them.
func (h *Handover) storedChannel() uint64 {
	if h.core.config.DryRun {
		return 1
	}
	return 0
}

func (h *Handover) record(member, policies uint64, tick *wire.Tick) store.Record {
	tick.Channel, tick.Policies = h.storedChannel(), policies
	return store.Record{Verdicts: wire.Encode(wire.Message{Member: member, Tick: tick})}
}

// commit brings storage up to date.
func (h *Handover) commit(ctx context.Context, now time.Duration) {
	n, mirror := h.core, h.core.Batches.mirror
	if mirror == nil {
		return
	}
	n.Decider.Handover.TakeJournal(func(tick *wire.Tick) { mirror.Journal(h.record(0, n.Fleet.Policies, tick)) })
	n.Rules.Store(now, false, func(rule wire.Changes) { mirror.Journal(h.record(0, n.Fleet.Policies, &wire.Tick{Changes: rule})) })
	// After a crash, the next run may not wait for a member that is silent by now.
	if now >= h.nextDoubt && (n.Decider.Window.IsInDoubt() || n.Fleet.Met() && n.Fleet.Silent() && n.Decider.Window.Spans() > 0) {
		h.nextDoubt = now + n.config.Wait
		mirror.Journal(h.record(0, n.Fleet.Policies, &wire.Tick{Node: doubtNode}))
	}
	if err := mirror.Commit(ctx, now, n.config.TTL); err != nil {
		n.config.Logger.Warn("Could not update storage; trying again", zap.Error(err))
	}
}

// Save leaves in a store the verdicts, and exactly the spans that are not yet dropped or exported, so that
// the next run repeats none. No request may be out. The node is of no use afterwards.
func (h *Handover) Save(ctx context.Context, now time.Duration, to *store.Store) (err error) {
	n := h.core
	// An old record is given up only once its replacement is written.
	defer func() { h.commit(ctx, now) }()
	put := func(r store.Record) bool {
		if err == nil {
			_, err = to.Swap(ctx, []store.Record{r}, nil)
		}
		return err == nil
	}
	h.nextDoubt = math.MaxInt64
	if n.Decider.Window.IsInDoubt() {
		put(h.record(0, n.Fleet.Policies, &wire.Tick{Node: doubtNode}))
	}
	n.Decider.Tallies.TakeByRule(n.Rules.Count)
	n.Rules.Store(now, true, func(rule wire.Changes) { put(h.record(0, n.Fleet.Policies, &wire.Tick{Changes: rule})) })
	for _, peer := range n.Fleet.List() {
		if peer.IsPeer() {
			lag := wire.Place{Sequence: uint64(peer.Lag.Milliseconds())}
			put(h.record(peer.ID, peer.Policies, &wire.Tick{Node: peer.Node, Features: peer.Features, Seen: lag}))
		}
	}
	n.Decider.Handover.Save(func(tick *wire.Tick) { put(h.record(0, n.Fleet.Policies, tick)) })
	if err != nil {
		return err
	}
	if mirror := n.Batches.mirror; mirror != nil {
		n.Decider.Handover.TakeJournal(func(*wire.Tick) {})
		mirror.DropJournals()
	}
	if !n.Exports.Save(func(who otlp.Tenant, packed []byte) bool {
		return put(store.Record{Metadata: who.Metadata, Spans: packed, Kept: true})
	}) {
		return err
	}
	for _, b := range n.Batches.inOrder() {
		if unread := saveWaiting(b, put); unread != nil || err != nil {
			return errors.Join(unread, err)
		}
	}
	return err
}

// saveWaiting leaves a batch's record as it is if all its spans still wait, or if some that are kept could not be read.
func saveWaiting(b *windowBatch, put func(store.Record) bool) error {
	whole := b.Spans.Spans(buffer.Waiting) == b.total
	switch {
	case whole && b.record != nil, b.Spans.Spans(buffer.Kept) > 0:
		return nil
	case whole:
		put(store.Record{Metadata: b.Tenant.Metadata, Spans: b.Spans.Packed()})
		b.Spans.Unload()
		return nil
	}
	var load export.Payload
	damaged, err := b.cut(buffer.Waiting, &load)
	if err == nil && (damaged > 0 || put(store.Record{Metadata: b.Tenant.Metadata, Spans: buffer.Compress(load.OTLP)})) {
		for _, done := range load.Done {
			done()
		}
	}
	return err
}

// Restored is a record that has been read.
type Restored struct {
	// Key is 0 unless the record is in this node's storage.
	Key     store.Key
	message wire.Message
	batch   *intake.ScannedBatch
	// kept has the trace of each span, if they have had their verdict.
	kept []pcommon.TraceID
	// lost counts the spans of a sound record that do not decode.
	lost   int64
	damage error
}

// Read does the slow part of restoring a record, and is safe for concurrent use. It judges spans afresh, since
// the policies may have changed, and asks for no room: they were acknowledged, and fitted before.
func (h *Handover) Read(ctx context.Context, f store.Found, stored bool) Restored {
	r := Restored{damage: f.Err}
	if stored {
		r.Key = f.Key
	}
	switch {
	case f.Err != nil:
	case f.Verdicts != nil:
		r.message, r.damage = wire.Decode(f.Verdicts)
		if r.damage == nil && r.message.Tick == nil {
			r.damage = errors.New("it has no verdicts")
		}
	default:
		r.batch, r.lost, r.damage = h.readSpans(ctx, f.Record, r.Key)
		if f.Kept && r.batch != nil {
			data, _ := buffer.Decompress(r.batch.Spans.Packed()) // these bytes have never left memory
			r.kept = otlp.TraceIDs(data)
		}
	}
	if r.damage != nil {
		r.damage = fmt.Errorf("record %d: %w", f.Key, r.damage)
	}
	return r
}

// readSpans returns nil for a record with no span.
func (h *Handover) readSpans(ctx context.Context, r store.Record, key store.Key) (_ *intake.ScannedBatch, lost int64, _ error) {
	gate, usual := h.core.Admission, h.core.Scanner
	scanner := &intake.Scanner{Policies: usual.Policies.Uncounted(), MaxLinks: usual.MaxLinks, TenantKeys: usual.TenantKeys, Counted: usual.Counted}
	data, err := buffer.Decompress(r.Spans)
	if err != nil {
		return nil, 0, err
	}
	td, lost, err := salvage(data)
	if td.SpanCount() == 0 {
		return nil, lost, err
	}
	if err != nil {
		data, _ = new(ptrace.ProtoMarshaler).MarshalTraces(td) // it has no way to fail
		key = 0                                                // so that it gets a new record
	}
	ctx = otlp.Tenant{Metadata: r.Metadata}.Context(ctx)
	request := &intake.Request{Tenant: otlp.TenantOf(ctx, scanner.TenantKeys), OTLP: data, Parts: make([]decide.Part, 1), PartOfSpan: make([]uint32, td.SpanCount())}
	if !r.Kept {
		request = scanner.Scan(ctx, td)
		for i := 0; h.redraw != nil && i < len(request.Parts); i++ {
			h.redraw(request.Tenant.ID, &request.Parts[i])
		}
	}
	batches := gate.Seal(request, false)
	batches[0].Record = key
	if key == 0 && gate.Store != nil {
		// A reload has added storage. If that does not take the batch, it is in memory all the same.
		r.Spans = batches[0].Spans.Packed()
		if keys, err := gate.Store.Put(ctx, r); err == nil {
			batches[0].Record = keys[0]
		}
	}
	return batches[0], lost, err
}

// salvage decodes what it can. OTLP in JSON can nest deeper than pdata will read in protobuf, and such a span must not cost its neighbours.
func salvage(data []byte) (td ptrace.Traces, lost int64, err error) {
	if td, err = new(ptrace.ProtoUnmarshaler).UnmarshalTraces(data); err == nil {
		return td, 0, nil
	}
	td, spans := ptrace.NewTraces(), 0
	buffer.Cut(nil, data, func(span int) bool {
		spans = span + 1
		return false
	})
	if spans < 2 {
		return td, int64(spans), err
	}
	for _, first := range []bool{true, false} {
		half, bad, _ := salvage(buffer.Cut(nil, data, func(span int) bool { return span < spans/2 == first }))
		half.ResourceSpans().MoveAndAppendTo(td.ResourceSpans())
		lost += bad
	}
	return td, lost, err
}

// Restore puts a record in the window.
func (h *Handover) Restore(now time.Duration, r Restored) {
	n, tick := h.core, r.message.Tick
	if r.Key != 0 && (r.batch == nil || r.batch.Record != r.Key) {
		defer n.Batches.mirror.Use(now, r.Key).Release()
	}
	if r.damage != nil {
		n.Batches.noteDamage(r.damage)
		h.spans, h.kept, h.lost = h.spans+r.lost, h.kept+r.lost, h.lost+r.lost
	}
	switch {
	case r.batch != nil:
		spans := int64(r.batch.Spans.Spans(buffer.Waiting))
		h.spans += spans
		if r.kept == nil {
			origin := decide.FromReload
			if r.Key != 0 {
				origin = decide.FromStorage
			}
			n.add(now, r.batch, origin)
			return
		}
		h.kept += spans
		b := n.Batches.add(now, r.batch)
		b.keepAgain(r.kept)
		b.entered()
	case tick == nil || tick.Channel != h.storedChannel():
	case tick.Changes.Rule != nil:
		n.Rules.Restore(now, tick.Changes.Rule)
	case r.message.Member == 0 && tick.Node == doubtNode:
		n.Decider.Window.RestoredInDoubt = true
	case r.message.Member == 0:
		n.Decider.Handover.Restore(now, tick)
	case !n.Fleet.Alone:
		n.Fleet.Expect(r.message.Member, tick, time.Duration(min(tick.Seen.Sequence, math.MaxInt32))*time.Millisecond)
	}
}
