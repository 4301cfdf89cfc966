package tailbatch

import (
	"context"
	"time"

	"go.uber.org/zap"
)

const (
	// lingerGrace is for the last watermarks and verdicts to arrive.
	lingerGrace = 3 * time.Second
	// farewellTimeout bounds the wait for the log, and drainTimeout that for a failing exporter.
	farewellTimeout = 2 * time.Second
	drainTimeout    = 10 * time.Second
)

// shutdown comes after the receivers have stopped, and before the exporters do.
func (s *liveShell) shutdown(ctx context.Context) error {
	s.sealAll()
	s.linger(ctx)
	s.stopRunning()
	s.running.Wait()

	s.mu.Lock()
	s.window.Drain(s.now())
	s.publish(true)
	s.mu.Unlock()
	s.release()

	farewell, cancel := context.WithTimeout(ctx, farewellTimeout)
	defer cancel()
	if s.log.Flush(farewell) != nil {
		s.logger.Warn("Could not say goodbye; peers will wait for this node until peer_timeout", zap.Error(s.log.Err()))
	}
	s.log.Close()

	drain, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	defer s.metrics()
	return s.exports.stop(drain)
}

// linger waits while a peer could still bring evidence on the spans held here.
func (s *liveShell) linger(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.config.DecisionWait+lingerGrace)
	defer cancel()
	ticker := time.NewTicker(liveTick)
	defer ticker.Stop()
	for said := false; ; said = true {
		s.mu.Lock()
		held, peers := s.window.Stats.Held, len(s.window.Peers())
		s.mu.Unlock()
		if held == 0 || peers == 0 {
			return
		}
		if !said {
			s.logger.Info("Waiting for peers' verdicts before stopping", zap.Int64("spans", held), zap.Duration("at_most", s.config.DecisionWait+lingerGrace))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}
