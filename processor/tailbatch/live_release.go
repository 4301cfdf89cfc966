package tailbatch

import (
	"context"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/packed"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// requestBytes keeps what is handed on well under gRPC's 4 MiB.
const requestBytes = 1 << 20

func (s *liveShell) releaseAsMoved(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.moved:
			s.release()
		}
	}
}

// release copies kept spans out of their batches, so that an exporter that is
// behind holds on to those spans alone.
func (s *liveShell) release() {
	s.mu.Lock()
	releases := s.window.Release()
	s.mu.Unlock()
	var otlp []byte
	for i, r := range releases {
		if len(r.Traces) == 0 {
			continue
		}
		verdicts := make(map[pcommon.TraceID]*policy.Verdict, len(r.Traces))
		for _, outcome := range r.Traces {
			verdicts[outcome.ID] = outcome.Verdict
		}
		var pieces []packed.Piece
		var err error
		if otlp, err = packed.Unpack(otlp, r.Payload.packed); err == nil {
			pieces, err = packed.Select(otlp, func(id pcommon.TraceID) bool { _, ok := verdicts[id]; return ok }, requestBytes/2)
		}
		if err != nil {
			s.logger.Error("A batch of the window is damaged, and its kept spans are lost", zap.Error(err))
			for _, outcome := range r.Traces {
				s.counts.lost.Add(int64(outcome.Spans))
			}
			continue
		}
		s.exports.add(r.Payload.tenant, pieces, verdicts)
		releases[i].Payload = nil
	}
	s.exports.wake()
}

// charge counts the export queue against the window's memory.
func (s *liveShell) charge(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.Charge(bytes)
}
