package engine

import (
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/peers"
	"github.com/tailbatch/tailbatch/internal/secret"
)

const (
	// outageAfter lets a connection, or a reconnection, pass without a word.
	outageAfter = 2 * time.Second
	// causeEvery bounds the warnings of one outage.
	causeEvery = 10 * time.Second
	// These let the other nodes start.
	shortAfter, aloneAfter = 5 * time.Second, 10 * time.Second
)

// condition is something that is worth a word once it has lasted.
type condition struct {
	after time.Duration
	// fine is when it last did not hold.
	fine time.Time
	on   bool
}

// changes reports whether on has.
func (c *condition) changes(holds bool, now time.Time) bool {
	if !holds {
		c.fine = now
	}
	was := c.on
	c.on = holds && now.Sub(c.fine) >= c.after
	return c.on != was
}

// health turns changes in the exchange into reports and log lines.
type health struct {
	config                                *Config
	out, short, alone, briefsLost, tooOld condition
	// cause is the last that an outage was warned of with, at warned.
	cause  string
	warned time.Time
	others []string
}

func newHealth(c *Config) *health {
	now := time.Now()
	return &health{config: c, out: condition{after: outageAfter, fine: now}, short: condition{after: shortAfter, fine: now}, alone: condition{after: aloneAfter, fine: now}, tooOld: condition{after: shortAfter, fine: now}}
}

func (h *health) check(s *core.Stats, now time.Time) {
	h.checkReach(s, now)
	h.checkPolicies(s)
	logger := h.config.Logger
	if h.alone.changes(s.Present == 0 && !h.out.on, now) && h.alone.on {
		logger.Warn("This node has a coordinator, but no peer. If there should be some, traces are split: compare their fleet, urls, processor id and dry_run")
	}
	if h.briefsLost.changes(s.BriefsLost, now) && s.BriefsLost {
		logger.Warn("Briefs do not reach their owners, so the fleet tells every node of every trace for ten minutes. Check that NATS passes the subjects under the fleet's, and max_memory_mib")
	}
	if old := slices.IndexFunc(s.Members, peers.Member.IsTooOld); h.tooOld.changes(old >= 0, now) && old >= 0 {
		logger.Warn("A peer runs the release b7185a9, which cannot read this node's messages, so traces are split. Upgrade it to 3ed6df7 first", zap.String("node", s.Members[old].Node))
	}
}

func (h *health) checkReach(s *core.Stats, now time.Time) {
	c, err := h.config, secret.Error(h.config.Log.Err())
	outChanged, shortChanged := h.out.changes(err != nil, now), h.short.changes(s.Present < c.MinPeers, now)
	// The first error may be only a timeout, and the next one its cause.
	if h.out.on && (outChanged || err.Error() != h.cause && now.Sub(h.warned) > causeEvery) {
		outChanged = true
		h.cause = err.Error()
		h.warned = now
		c.Logger.Warn("The coordinator is out of reach; the window holds on until peer_timeout", zap.Error(err))
	} else if outChanged {
		c.Logger.Info("The coordinator is back")
	}
	if shortChanged && h.short.on {
		c.Logger.Warn("This node has fewer peers than min_peers, so traces may be split", zap.Int("peers", s.Present), zap.Int("min_peers", c.MinPeers))
	} else if shortChanged {
		c.Logger.Info("This node has min_peers")
	}
	switch {
	case !outChanged && !shortChanged:
	case h.out.on:
		c.Report(fmt.Errorf("the coordinator is out of reach: %w", err))
	case h.short.on:
		c.Report(fmt.Errorf("this node has fewer peers than min_peers (%d)", c.MinPeers))
	default:
		c.Report(nil)
	}
}

func (h *health) checkPolicies(s *core.Stats) {
	var others []string
	for _, m := range s.Members {
		if m.IsPeer() && !m.SamePolicies {
			others = append(others, m.Node)
		}
	}
	slices.Sort(others)
	if slices.Equal(others, h.others) {
		return
	}
	h.others = others
	if len(others) > 0 {
		h.config.Logger.Warn("Peers have other policies or metadata_keys; a trace is kept if either set keeps it, and whole only under the same keys", zap.Strings("nodes", others))
	} else {
		h.config.Logger.Info("All peers have this node's policies again")
	}
}
