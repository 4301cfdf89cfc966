package tailbatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

const (
	// lingerGrace is for the last watermarks and verdicts to arrive.
	lingerGrace = 3 * time.Second
	// farewellTimeout bounds the wait for the log, and drainTimeout that for a failing exporter.
	farewellTimeout = 2 * time.Second
	drainTimeout    = 10 * time.Second
	// reloadTimeout stands for both in a reload, which has the receivers' ports closed.
	reloadTimeout = 500 * time.Millisecond
	// attemptTimeout is for the request under way at a reload. Cut short, it may arrive and still be sent again.
	attemptTimeout = 5 * time.Second
)

// shutdown comes after the receivers have stopped, and before the exporters do.
//
// A reload passes the window on at once. A stop lingers for the peers, and then
// decides what is left, unless storage can keep that for a run that may hear more.
func (s *liveShell) shutdown(ctx context.Context) error {
	defer s.unwatch()
	<-s.restored
	s.sealAll()
	reloading := s.reload.stop()
	waitedOut := !reloading && s.linger(ctx)
	s.stopRunning()
	s.running.Wait()
	s.mu.Lock()
	heardAll := waitedOut && !s.window.Behind(lingerGrace)
	s.mu.Unlock()
	s.leave(ctx, reloading, !reloading && (s.disk == nil || heardAll))
	s.release()

	tryFor, abortAfter := drainTimeout, drainTimeout
	if reloading {
		tryFor, abortAfter = reloadTimeout, attemptTimeout
	}
	drain, cancel := context.WithTimeout(ctx, abortAfter)
	defer cancel()
	unsent := s.exports.stop(drain, tryFor)
	ctx = context.WithoutCancel(ctx)
	switch {
	case s.disk != nil:
		if spans := s.read().Held + spansOf(unsent); spans > 0 {
			s.logger.Info("Leaving spans in storage, for the next run with this storage and processor id", zap.Int64("spans", spans))
		}
		return errors.Join(s.stash(ctx, s.disk.store, unsent), s.disk.close(ctx))
	case reloading:
		return s.park(ctx, unsent)
	}
	return s.lose(unsent, errors.New("the pipeline did not take them before shutdown"))
}

// leave publishes the last evidence. After a reload the same member carries on, so it says no goodbye.
func (s *liveShell) leave(ctx context.Context, reloading, drain bool) {
	s.mu.Lock()
	if drain {
		s.window.Drain(s.now())
	}
	s.publish(!reloading)
	s.mu.Unlock()
	patience := farewellTimeout
	if reloading {
		patience = reloadTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if s.log.Flush(ctx) != nil && !reloading {
		s.logger.Warn("Could not say goodbye; peers will wait for this node until peer_timeout", zap.Error(s.log.Err()))
	}
	s.log.Close()
}

func (s *liveShell) lose(unsent []*request, cause error) error {
	lost := spansOf(unsent)
	if lost == 0 {
		return nil
	}
	s.counts.lost.Add(lost)
	return fmt.Errorf("%d kept spans are lost: %w", lost, cause)
}

// linger waits while a peer could still bring evidence on the spans held here.
// It reports whether it waited the whole time.
func (s *liveShell) linger(ctx context.Context) bool {
	enough := time.After(s.config.DecisionWait + lingerGrace)
	ticker := time.NewTicker(liveTick)
	defer ticker.Stop()
	for said := false; ; said = true {
		s.mu.Lock()
		held, peers := s.window.Stats.Held, len(s.window.Peers())
		s.mu.Unlock()
		if held == 0 || peers == 0 {
			return false
		}
		if !said {
			s.logger.Info("Waiting for peers' verdicts before stopping", zap.Int64("spans", held), zap.Duration("at_most", s.config.DecisionWait+lingerGrace))
		}
		select {
		case <-ctx.Done():
			return false
		case <-enough:
			return true
		case <-ticker.C:
		}
	}
}
