package whatif

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/lab/recording"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/intake"
	"github.com/tailbatch/tailbatch/internal/live/journal"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/status"
)

// trial runs one config on a number of real cores, on the simulator's clock.
type trial struct {
	*sim.Fleet
	requests int
	// peak is the most memory that one node has used.
	peak int
	// wasFull says that a request had to wait for room. tooLarge counts the spans of the requests that could never fit.
	wasFull  bool
	tooLarge int64
}

// newTrial gives recall a folder in dir. verdicts may be nil.
func newTrial(s *Sampler, nodes int, dir string, verdicts func(pcommon.TraceID, status.Finding)) (*trial, error) {
	t := &trial{Fleet: sim.New(0, nil)}
	t.Decoded = true
	disks := map[string]journal.Disk{}
	t.Disks = func(n *sim.Node) journal.Disk { return disks[n.Name] }
	for i := range nodes {
		policies, err := s.settings.Compile()
		if err != nil {
			return nil, err
		}
		name := fmt.Sprint("n", i)
		if s.settings.Core(policies).KeepFor > 0 {
			if disks[name], err = journal.OpenDirectory(filepath.Join(dir, name)); err != nil {
				return nil, err
			}
		}
		t.Join(func(c *core.Config) { configure(c, s, policies, nodes == 1, verdicts) })
	}
	t.Run(time.Second) // The nodes find each other in this time.
	t.Published = sim.Traffic{}
	t.Sent = sim.Traffic{}
	return t, nil
}

// configure applies the user's settings to a node, and keeps the identity that the simulator gave it.
func configure(c *core.Config, s *Sampler, policies *policy.Set, alone bool, verdicts func(pcommon.TraceID, status.Finding)) {
	simulated := *c
	*c = s.settings.Core(policies)
	c.Name, c.Logger, c.Started = simulated.Name, simulated.Logger, simulated.Started
	c.Verdicts = verdicts
	c.DryRun = false
	if c.KeepFor == 0 { // only recall changes what is kept
		c.DiskBytes = 0
	}
	c.Member.Node, c.Member.Features = simulated.Member.Node, simulated.Member.Features
	c.Member.Alone = alone
	if !alone {
		c.AfterRoot = 0
	}
	if len(c.TenantKeys) > 0 {
		c.TenantKeys = []string{sim.TenantKey}
	}
}

// give deals requests out in turn, as a load balancer does. It reports false if the node has no room yet.
func (t *trial) give(r recording.Request) bool {
	err := t.Nodes[t.requests%len(t.Nodes)].Give(fmt.Sprint(r.Tenant), r.Traces)
	if errors.Is(err, intake.ErrTooLarge) {
		t.tooLarge += int64(r.SpanCount())
	} else if err != nil {
		t.wasFull = true
		return false
	}
	t.requests++
	return true
}

func (t *trial) step() {
	t.Run(sim.Tick)
	t.Forget()
	for _, n := range t.Nodes {
		t.peak = max(t.peak, n.Account.Used())
	}
}

// isIdle reports whether it holds no span, and has no evidence open.
func (t *trial) isIdle() bool {
	return !slices.ContainsFunc(t.Nodes, func(n *sim.Node) bool { return n.Held() > 0 || n.Decider.Traces.Count() > 0 || n.Recalling() })
}
