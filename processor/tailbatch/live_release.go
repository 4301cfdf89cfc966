package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/store"
	"github.com/tailbatch/tailbatch/internal/packed"
	"github.com/tailbatch/tailbatch/internal/window"
)

// requestBytes keeps what is handed on well under gRPC's 4 MiB.
const requestBytes = 1 << 20

type outcomes map[pcommon.TraceID]window.Outcome

func (s *liveShell) releaseAsMoved(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.moved:
			s.release()
			s.disk.commit(ctx)
		}
	}
}

// release copies kept spans out of their batches, so that an exporter that is
// behind holds on to those spans alone.
func (s *liveShell) release() {
	defer s.counts.selecting.Since(time.Now())
	s.mu.Lock()
	fresh := s.window.Release()
	s.mu.Unlock()
	for _, r := range fresh {
		if !r.Spent { // if it is, the window's own use passes to the release
			r.Payload.record.retain()
		}
	}
	releases := slices.Concat(s.unread, fresh)
	s.unread = nil
	for _, r := range releases {
		verdicts := make(outcomes, len(r.Traces))
		for _, outcome := range r.Traces {
			verdicts[outcome.ID] = outcome
		}
		switch pieces, err := s.extract(r.Payload, verdicts, &s.unpacked); {
		case err == nil:
			s.exports.add(r.Payload.tenant, pieces, verdicts, r.Payload.record)
		case errors.Is(err, store.ErrDamaged):
			s.damaged(err)
			for _, outcome := range r.Traces {
				s.counts.lost.Add(int64(outcome.Spans))
			}
		default:
			s.logger.Warn("Could not read kept spans from storage; trying again", zap.Error(err))
			s.unread = append(s.unread, r)
			continue
		}
		r.Payload.record.release()
	}
	s.exports.wake()
}

// extract returns the spans of the traces that are keys of wanted. It reuses buf.
func (s *liveShell) extract(b *liveBatch, wanted outcomes, buf *[]byte) (pieces []packed.Piece, err error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	held := b.packed
	if held == nil {
		stored, err := s.disk.store.Get(context.Background(), b.record.key)
		if err != nil {
			return nil, err
		}
		held = packed.Hold(stored.Spans)
	}
	if *buf, err = held.Unpack(*buf); err == nil {
		pieces, err = packed.Select(*buf, func(id pcommon.TraceID) bool { _, ok := wanted[id]; return ok }, requestBytes/2)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrDamaged, err)
	}
	return pieces, nil
}

func (s *liveShell) damaged(err error) {
	s.counts.damaged.Add(1)
	s.logger.Error("A record of the window cannot be read, and its spans are lost", zap.Error(err))
}

// charge counts the export queue against the window's memory.
func (s *liveShell) charge(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.Charge(bytes)
}
