package engine

import (
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
)

// journalLog tells the log of the journal's troubles.
type journalLog struct {
	isFailing bool
	damaged   int64
	// quietUntil keeps a disk that fails now and then from filling the log.
	quietUntil time.Time
}

func (l *journalLog) check(logger *zap.Logger, s *core.Stats, now time.Time) {
	switch failure := s.Journal.Failure; {
	case l.isFailing && failure == nil:
		logger.Info("The journal's disk works again")
		l.isFailing = false
		return
	case now.Before(l.quietUntil):
		return
	case failure != nil:
		logger.Error("The journal cannot be written, so new spans are only in memory: a crash would lose them, and they cannot be recalled", zap.Error(failure))
		l.isFailing = true
	case s.Journal.Damaged > l.damaged:
		logger.Error("Part of the journal cannot be read, and the node goes on without it", zap.Int64("records", s.Journal.Damaged-l.damaged), zap.Error(s.Journal.Damage))
		l.damaged = s.Journal.Damaged
	default:
		return
	}
	l.quietUntil = now.Add(time.Minute)
}
