package tailbatch

import (
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/collector/component/componentstatus"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/window"
)

// outageAfter lets a connection, or a reconnection, pass without a word.
const outageAfter = 2 * time.Second

// health turns changes in the exchange into the component's status and the log.
type health struct {
	shell     *liveShell
	reachedAt time.Duration
	out       bool
	others    []string
}

func (h *health) check(peers []window.Member) {
	s := h.shell
	switch err := s.log.Err(); {
	case err == nil:
		if h.reachedAt = s.now(); h.out {
			h.out = false
			s.logger.Info("The coordinator is back")
			componentstatus.ReportStatus(s.host, componentstatus.NewEvent(componentstatus.StatusOK))
		}
	case !h.out && s.now()-h.reachedAt > outageAfter:
		h.out = true
		s.logger.Warn("The coordinator is out of reach; the window holds on until peer_timeout", zap.Error(err))
		componentstatus.ReportStatus(s.host, componentstatus.NewRecoverableErrorEvent(fmt.Errorf("the coordinator is out of reach: %w", err)))
	}

	var others []string
	for _, peer := range peers {
		if !peer.SamePolicies {
			others = append(others, peer.Node)
		}
	}
	if slices.Sort(others); slices.Equal(others, h.others) {
		return
	}
	if h.others = others; len(others) > 0 {
		s.logger.Warn("Peers have other policies or metadata_keys; evidence is not shared with them, and verdicts only under the same keys", zap.Strings("nodes", others))
	} else {
		s.logger.Info("All peers have this node's policies again")
	}
}
