package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"math"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/packed"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// stash leaves in a store exactly the spans that are not yet dropped or
// exported, so that the next run repeats none. Everything else has stopped.
func (s *liveShell) stash(ctx context.Context, to *store.Store, unsent []*request) error {
	var records []store.Record
	if s.disk == nil { // which has them already
		records = s.verdictRecords(s.window.Verdicts())
	}
	for _, m := range s.window.Testament() {
		records = append(records, store.Record{Verdicts: wire.Encode(m)})
	}
	if _, err := to.Swap(ctx, records, nil); err != nil {
		return fmt.Errorf("storage: the next run may repeat spans: %w", err)
	}
	// An old record is given up only once its replacement is written.
	var buf []byte
	for b, held := range s.window.Held() {
		if b.record != nil && len(held) == b.traces {
			continue
		}
		spans, err := s.only(b, held, &buf)
		if err == nil {
			_, err = to.Swap(ctx, []store.Record{{Metadata: b.tenant.metadata, Spans: spans}}, nil)
		}
		if errors.Is(err, store.ErrDamaged) {
			s.damaged(err)
		} else if err != nil {
			return fmt.Errorf("storage: the next run may repeat spans: %w", err)
		}
		b.record.release()
	}
	for _, r := range unsent {
		td, err := s.exports.decode(r)
		if err == nil {
			buf, err = new(ptrace.ProtoMarshaler).MarshalTraces(td)
		}
		if err == nil {
			_, err = to.Swap(ctx, []store.Record{{Metadata: r.tenant.metadata, Spans: packed.Pack(buf), Kept: true}}, nil)
		}
		if err != nil {
			return fmt.Errorf("storage: the next run may repeat spans: %w", err)
		}
		r.release()
	}
	return nil
}

// only packs the spans of some of a batch's traces.
func (s *liveShell) only(b *liveBatch, ids []pcommon.TraceID, buf *[]byte) ([]byte, error) {
	if len(ids) == b.traces {
		return b.packed.Copy(), nil
	}
	wanted := make(outcomes, len(ids))
	for _, id := range ids {
		wanted[id] = window.Outcome{}
	}
	pieces, err := s.extract(b, wanted, buf)
	*buf = (*buf)[:0]
	for _, piece := range pieces {
		*buf = append(*buf, piece.OTLP...)
	}
	return packed.Pack(*buf), err
}

// restore reads back, beside new traffic, what an earlier run left.
func (s *liveShell) restore(earlier *parked) {
	s.restored = make(chan struct{})
	s.restoring.Store(true)
	go func() {
		defer close(s.restored)
		defer s.restoring.Store(false)
		ctx := context.Background()
		var err error
		if s.disk != nil {
			err = s.restoreFrom(ctx, s.disk.store)
		}
		if earlier != nil {
			from, openErr := store.Open(ctx, earlier.records, math.MaxInt64)
			if err = errors.Join(err, openErr); openErr == nil {
				err = errors.Join(err, s.restoreFrom(ctx, from))
			}
		}
		if err != nil {
			s.logger.Error("Could not read back the whole window; the rest stays in storage for the next start", zap.Error(err))
		}
	}()
}

func (s *liveShell) restoreFrom(ctx context.Context, from *store.Store) error {
	spans := 0
	for {
		found, err := from.Recover(ctx)
		if len(found) == 0 {
			if spans > 0 {
				s.logger.Info("Took over the window of an earlier run", zap.Int("spans", spans))
			}
			return err
		}
		for _, f := range found {
			var stored *record
			if s.disk != nil && from == s.disk.store {
				stored = s.disk.track(f.Key)
				stored.inherited = true
			}
			n, err := s.restoreRecord(ctx, f, stored)
			if err != nil {
				s.damaged(fmt.Errorf("record %d: %w", f.Key, err))
			}
			spans += n
			stored.release()
		}
	}
}

// restoreRecord judges a batch afresh, since the policies may have changed. It
// asks for no room: the spans were acknowledged, and fitted before.
func (s *liveShell) restoreRecord(ctx context.Context, f store.Found, stored *record) (spans int, err error) {
	switch {
	case f.Err != nil:
		return 0, f.Err
	case f.Verdicts != nil:
		return 0, s.recall(f.Verdicts)
	}
	otlp, err := packed.Unpack(nil, f.Spans)
	if err != nil {
		return 0, err
	}
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(otlp)
	if err != nil {
		return 0, err
	}
	who := tenantOf(tenant{metadata: f.Metadata}.context(ctx), s.tenantKeys)
	if f.Kept {
		s.exports.add(who, []packed.Piece{{OTLP: otlp, Spans: td.SpanCount()}}, nil, stored)
		s.exports.wake()
		return td.SpanCount(), nil
	}
	traces := traceList{index: map[pcommon.TraceID]int{}}
	s.policies.Summarize(ctx, td, func(span ptrace.Span, summary evidence.Summary) {
		traces.add(s.evidenceOf(span, summary))
	})
	s.counts.received.Add(int64(td.SpanCount()))
	// A reload may have added storage. If that takes the batch, it is in the window too.
	if stored.retain(); stored != nil || s.disk == nil || s.addStored(ctx, who, f.Spans, traces.items) != nil {
		s.add(who, f.Spans, stored, traces.items)
	}
	return td.SpanCount(), nil
}

func (s *liveShell) recall(verdicts []byte) error {
	m, err := wire.Decode(verdicts)
	if err != nil || m.Tick == nil {
		return errors.Join(store.ErrDamaged, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.Recall(s.now(), m)
	return nil
}
