package engine

import (
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/members"
)

// outageAfter lets a connection, or a reconnection, pass without a word.
const outageAfter = 2 * time.Second

// health turns changes in the exchange into reports and log lines.
type health struct {
	config    *Config
	reachedAt time.Time
	out       bool
	others    []string
}

func (h *health) check(all []members.Member) {
	c := h.config
	switch err := c.Log.Err(); {
	case err == nil:
		if h.reachedAt = time.Now(); h.out {
			h.out = false
			c.Logger.Info("The coordinator is back")
			c.Report(nil)
		}
	case !h.out && time.Since(h.reachedAt) > outageAfter:
		h.out = true
		c.Logger.Warn("The coordinator is out of reach; the window holds on until peer_timeout", zap.Error(err))
		c.Report(fmt.Errorf("the coordinator is out of reach: %w", err))
	}

	var others []string
	for _, m := range all {
		if m.IsPeer() && !m.SamePolicies {
			others = append(others, m.Node)
		}
	}
	if slices.Sort(others); slices.Equal(others, h.others) {
		return
	}
	if h.others = others; len(others) > 0 {
		c.Logger.Warn("Peers have other policies or metadata_keys; a trace is kept if either set keeps it, and whole only under the same keys", zap.Strings("nodes", others))
	} else {
		c.Logger.Info("All peers have this node's policies again")
	}
}
