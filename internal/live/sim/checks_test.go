package sim_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/members"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/live/tenant"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// The invariants, as core.Core states them.
const (
	conservation = "conservation"
	oracle       = "the oracle"
	agreement    = "agreement"
	noForgetting = "no forgetting"
	memory       = "memory"
)

// checks holds a story to the invariants. It sees only what an operator could: requests, exports, counters and explanations.
type checks struct {
	*story
	naive [2]*naive
	// broken is the first invariant that failed, and how.
	broken error
	// mayHurry is set once the story has something in it that may move a counter of harm.
	mayHurry bool
	// judged counts the traces by what was demanded of them.
	judged map[string]int

	numbered []*span
	exports  int
	watches  []*watch
	// harm has the last counts of each run that has ever been seen.
	harm   map[*sim.Run]int64
	states map[*trace]*state
}

// watch is what was last seen of one node.
type watch struct {
	run *sim.Run
	// away is since when it has been cut off or down, or 0. inherits is how many spans its run must read back, or -1.
	away     time.Duration
	inherits int64
}

// state is what is known of one trace.
type state struct {
	key wire.Key
	// excuse is the fault that touched it. uncounted says that it is of the one kind that cannot be counted: a crash.
	excuse    string
	uncounted bool
	mayRepeat bool
	// mayLackLeaves: it is linked to, and a node that had spans of it has started afresh.
	mayLackLeaves bool
	// sets are those that some node ran while it was undecided.
	sets [2]bool
	// verdicts has the final one that each node has shown.
	verdicts map[int]evidence.Kind
	// silent: some node has kept it as presumed, which a node that gets a later span works out again.
	silent, settled bool
}

func newChecks(s *story) *checks {
	return &checks{
		story: s, naive: [2]*naive{newNaive(s.configs[0], s.options), newNaive(s.configs[1], s.options)},
		harm: map[*sim.Run]int64{}, states: map[*trace]*state{}, judged: map[string]int{},
	}
}

func (c *checks) number(s *span) {
	c.numbered = append(c.numbered, s)
	s.only().SetSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, uint64(len(c.numbered)))))
	if t := s.trace; c.states[t] == nil {
		who := tenant.Tenant{Metadata: map[string][]string{sim.TenantKey: {t.tenant}}}
		c.states[t] = &state{key: wire.Key{Tenant: tenant.Of(who.Context(background), c.Nodes[0].Config.TenantKeys).ID, ID: t.id}, verdicts: map[int]evidence.Kind{}}
	}
}

// find returns nil for one of the crowd.
func (c *checks) find(s ptrace.Span) *span {
	id := s.SpanID()
	if id.IsEmpty() {
		return nil
	}
	return c.numbered[binary.BigEndian.Uint64(id[:])-1]
}

func (c *checks) require(holds bool, invariant string, t *trace, format string, args ...any) {
	if holds || c.broken != nil {
		return
	}
	c.tell("BROKEN")
	told := c.told
	if t != nil {
		told = append(told, fmt.Sprintf("trace %s of tenant %q:", t.id, t.tenant))
		for _, s := range append(slices.Clip(t.spans), t.straggler) {
			if s != nil && s.run != nil {
				told = append(told, fmt.Sprintf("  %5.1fs to n%d, with the leaves %b of set 0 and %b of set 1; exported %d times",
					s.at.Seconds(), s.node, c.naive[0].summarize(s.td).Leaves[0], c.naive[1].summarize(s.td).Leaves[0], s.exports))
			}
		}
	}
	c.broken = fmt.Errorf("invariant %q is broken: %s\n%s", invariant, fmt.Sprintf(format, args...), strings.Join(told, "\n"))
}

func (c *checks) explain(i int, t *trace) decide.Explanation {
	e, _ := c.Nodes[i].Decider.Explain(c.states[t].key)
	return e
}

// live yields the traces that have begun, and are not yet settled.
func (c *checks) live(yield func(*trace, *state) bool) {
	for _, t := range c.traces {
		if st := c.states[t]; !st.settled && t.spans[0].at <= c.Now && !yield(t, st) {
			return
		}
	}
}

func (t *trace) isOn(node int) bool {
	return slices.ContainsFunc(append(slices.Clip(t.spans), t.straggler), func(s *span) bool { return s != nil && s.run != nil && s.node == node })
}

func (c *checks) crashed(i int) {
	c.mayHurry = true
	c.changes.unreachable[i] = c.changes.unreachable[i] || c.Nodes[i].Config.Store == nil
	for t, st := range c.live {
		if delete(st.verdicts, i); t.isOn(i) && c.Nodes[i].Config.Store == nil {
			st.excuse, st.uncounted = "a crash", true
		}
	}
	for t, st := range c.states {
		st.mayRepeat = st.mayRepeat || t.isOn(i) && (c.Nodes[i].Config.Store != nil || t.asked || t.linkedTo && c.changes.recalls)
	}
}

func (c *checks) starting(i int) {
	// It waits for the peers that it stored, cannot read what they wrote meanwhile, and so takes them for silent.
	n := c.Nodes[i]
	if c.mayHurry = c.mayHurry || c.older[n.Name] && n.Config.Store != nil; n.Config.Store == nil {
		for t, st := range c.live {
			// Its spans have had their window, and a link that comes later still cannot be told of their leaves.
			if delete(st.verdicts, i); t.linkedTo && t.isOn(i) {
				st.mayLackLeaves = true
			}
		}
	}
}

func (c *checks) reloading(i, which int) {
	for t := range c.live {
		for _, s := range t.acknowledged() {
			s.askedBy[which] = s.askedBy[which] || s.node == i
		}
	}
}

func harmOf(s *core.Stats) int64 {
	return s.Unconfirmed + s.Early + s.Oversized + s.Ignored + s.Missed + s.Capped
}

func (c *checks) afterStep() {
	for _, e := range c.Exports[c.exports:] {
		for exported := range replay.Spans(e.Traces) {
			s := c.find(exported)
			if s == nil {
				continue
			}
			s.exports++
			c.require(s.run != nil && e.Tenant == s.trace.tenant, conservation, s.trace, "a span came out that was refused, or under the tenant %q", e.Tenant)
			c.require(s.exports == 1 || c.states[s.trace].mayRepeat || c.changes.mayRepeat[s.node], oracle, s.trace, "a span came out twice")
		}
	}
	c.exports = len(c.Exports)
	idle := true
	for i, n := range c.Nodes {
		if i == len(c.watches) {
			c.watches = append(c.watches, &watch{run: n.Run, inherits: -1})
		}
		c.noteAbsence(n, c.watches[i])
	}
	for i, n := range c.Nodes {
		c.checkNode(i, n, c.watches[i])
		idle = idle && (n.Up && !n.Handover.Restoring && !n.Recalling() && n.Stats().Export.Waiting == 0 || !n.Up && n.Config.Store == nil)
	}
	for t, st := range c.live {
		c.checkTrace(t, st, idle)
	}
}

// excuse excuses the traces that are under way, or with node not negative, those that have spans there.
func (c *checks) excuse(node int, why string) {
	for t, st := range c.live {
		if st.excuse == "" && (node < 0 || t.isOn(node)) {
			st.excuse = why
		}
	}
}

// isUnknown reports whether some peer cannot wait for a node: it has given up on it, or does not know of it, or has had its goodbye.
func (c *checks) isUnknown(n *sim.Node) bool {
	return slices.ContainsFunc(c.Nodes, func(peer *sim.Node) bool {
		return peer != n && peer.Up && !peer.Fleet.Alone && !slices.ContainsFunc(peer.Peers(), func(m member) bool { return m.ID == n.Fleet.ID })
	})
}

// noteAbsence comes before any node is checked, since it is the peers of an absent node that count harm.
// Two nodes that are away in turn, each for half the timeout, are out of touch for all of it.
func (c *checks) noteAbsence(n *sim.Node, w *watch) {
	switch {
	case n.Up && !n.Cut:
		w.away = 0
	case w.away == 0:
		w.away = c.Now
	}
	if w.away != 0 && (c.Now-w.away > timeout/2 || c.isUnknown(n)) && (n.Up || n.Left > 0) {
		c.mayHurry = true
	}
}

func (c *checks) checkNode(i int, n *sim.Node, w *watch) {
	for _, run := range []*sim.Run{w.run, n.Run} {
		s := run.Stats()
		if run.Up && harmOf(&s)+s.Partial > 0 && !c.mayHurry && !c.hasHadBothSets() && n.Config.MaxLinks == 0 {
			c.require(false, conservation, nil, "%s counts harm, though there was none: %+v", n.Name, s.Stats)
		}
		// A node that stops decides early, but having heard everything.
		if harm := harmOf(&s); harm > c.harm[run] && (run.Up || !s.HeardAll() || len(run.Peers()) == 0 || c.hasHadBothSets()) {
			c.excuse(-1, "a counted fault")
		}
		c.harm[run] = harmOf(&s)
	}
	if ended := w.run; ended != n.Run {
		w.run, w.inherits = n.Run, -1
		if ended.Fleet.ID == n.Fleet.ID && ended.Fleet.Counter+members.CountersPerRun == n.Fleet.Counter && !c.mayHurry {
			w.inherits = ended.Left
		}
	}
	unknown := c.isUnknown(n)
	switch {
	case n.Up && unknown && slices.ContainsFunc(c.Nodes, func(n *sim.Node) bool { return n.Cut }):
		c.mayHurry = true
		c.excuse(i, "an outage")
	case !n.Up && n.Left > 0 && n.Stopping:
		c.mayHurry = true
		for t, st := range c.live {
			if t.isOn(i) { // without storage, the node has said so as it exited
				st.excuse, st.uncounted = "a stop with spans left", true
			}
		}
	case !n.Up && n.Config.Store != nil && unknown && !n.Stopping:
		c.excuse(i, "an outage")
	}
	if !n.Up {
		return
	}

	s := n.Stats()
	lost := s.Export.Rejected + s.Export.Damaged
	c.require(n.Acknowledged+s.Inherited+s.Recall.Recalled == n.Held()+n.Delivered+s.Dropped+lost && s.Export.Exported == n.Delivered, conservation, nil,
		"%s acknowledged %d spans and inherited %d, but holds %d, delivered %d, dropped %d and lost %d", n.Name, n.Acknowledged, s.Inherited, n.Held(), n.Delivered, s.Dropped, lost)
	c.require(n.Handover.Restoring || w.inherits < 0 || w.inherits == s.Inherited, conservation, nil, "%s left %d spans, and read back %d", n.Name, w.inherits, s.Inherited)
	used := n.Account.Used()
	c.require(used >= 56*s.Traces && (used <= n.Account.Limit() || s.Inherited > 0), memory, nil, "%s has %d bytes of %d, for %d traces", n.Name, used, n.Account.Limit(), s.Traces)
	c.require(s.Export.Waiting > 0 || s.Export.Weight == 0, memory, nil, "%s has no span to export, but requests that weigh %d", n.Name, s.Export.Weight)
}

func (c *checks) hasHadBothSets() bool {
	for _, st := range c.states {
		if st.sets[1] {
			return true
		}
	}
	return slices.Contains(c.runs, 1)
}

func (t *trace) last() (at time.Duration) {
	for _, s := range append(t.acknowledged(), t.straggler) {
		if s != nil && s.run != nil {
			at = max(at, s.at)
		}
	}
	return at
}

// lastKnown is when a trace's last span came, of those that a node can know of. One that has given up on the log knows only its own.
func (c *checks) lastKnown(i int, t *trace) (at time.Duration) {
	if away := c.watches[i].away; away == 0 || c.Now-away < timeout {
		return t.last()
	}
	for _, s := range append(t.acknowledged(), t.straggler) {
		if s != nil && s.run != nil && s.node == i {
			at = max(at, s.at)
		}
	}
	return at
}

// isRemembered reports whether every node knows of a keep that is not yet a verdict_ttl older than the trace's last span.
func (c *checks) isRemembered(t *trace) bool {
	st := c.states[t]
	return !st.settled && c.Now-t.last() < ttl && !c.Nodes[0].Config.Policies.KeepsByID(t.id) && !st.sets[1] && (st.silent || len(st.verdicts) == len(c.Nodes)) &&
		!slices.ContainsFunc(c.Nodes, func(n *sim.Node) bool { return !n.Up }) && !slices.ContainsFunc(t.acknowledged(), func(s *span) bool { return s.exports == 0 })
}

// checkTrace settles a trace once all its spans have come, and no node has any left.
func (c *checks) checkTrace(t *trace, st *state, idle bool) {
	waits := false
	for i, n := range c.Nodes {
		if st.sets[c.runs[i]] = true; !n.Up || n.Handover.Restoring {
			continue
		}
		e := c.explain(i, t)
		waits = waits || e.Held > 0 || e.Open
		if was, had := st.verdicts[i]; had && c.Now-c.lastKnown(i, t) < ttl {
			// Two sets that disagree can each act before they know of the other. The next run goes by the log.
			overruled := st.sets[0] && st.sets[1] && slices.Contains(slices.Collect(maps.Values(st.verdicts)), e.Kind)
			c.require(e.Kind == was || overruled || t.asked, noForgetting, t, "%s had the verdict %d, and now has %d", n.Name, was, e.Kind)
		} else if st.silent = st.silent || e.Silent; !e.ByID && !e.Silent && (e.Kind == evidence.Keep || e.Kind == evidence.Veto && e.Dated) {
			st.verdicts[i] = e.Kind
		}
	}
	if end := t.spans[len(t.spans)-1].at; waits || !idle || c.Now <= end+sim.Tick || t.straggler != nil && c.Now <= t.straggler.at+sim.Tick {
		return
	}
	st.settled = true
	c.checkOutcome(t, st)
}

func (c *checks) checkOutcome(t *trace, st *state) {
	spans := t.acknowledged()
	if len(spans) == 0 {
		return
	}
	set := 1
	if st.sets[0] {
		set = 0
	}
	if t.asked { // it must be whole once it has been asked for again, at the end
		return
	}
	invariant, want := agreement, agreed(c.naive, t)
	if !st.sets[0] || !st.sets[1] {
		invariant, want = oracle, c.changes.amend(t, c.naive[set], c.naive[set].demand(t, set), st)
	}
	missing := func(s *span) bool { return s.exports == 0 && !s.odd && !s.rejected }
	some := slices.ContainsFunc(spans, func(s *span) bool { return s.exports > 0 })
	whole := !slices.ContainsFunc(spans, missing)
	if st.excuse != "" {
		c.judged["excused"]++
		if want == mustKeep && !whole && !st.uncounted {
			c.at(c.Now+2*timeout+sim.Tick, func() { c.requireCounted(t, st) })
		}
		return
	}
	c.judged[invariant+[]string{": whole or absent", ": keep", ": drop"}[want]]++
	c.require(want != mustKeep || whole, invariant, t, "a trace that must be kept is not whole")
	c.require(want != mustDrop || !some || st.mayLackLeaves, invariant, t, "a trace that must be dropped came out")
	// A link can come too late for some spans, and two sets can differ.
	c.require(whole || !some || t.linkedTo || invariant == agreement, invariant, t, "a trace came out in part")
	if s := t.straggler; s != nil && s.run != nil && some {
		c.require(!missing(s), noForgetting, t, "a late span did not follow its verdict")
	}
}

func (c *checks) requireCounted(t *trace, st *state) {
	var harm int64
	for run := range c.harm {
		s := run.Stats()
		harm += harmOf(&s) + s.Partial
	}
	c.require(harm > 0, conservation, t, "spans were lost to %s, and no counter says so", st.excuse)
}

func (c *checks) atEnd() {
	for t := range c.live {
		c.require(false, conservation, t, "a trace never left the window")
	}
	for _, n := range c.Nodes {
		c.require(n.Held() == 0, conservation, nil, "%s still holds %d spans", n.Name, n.Held())
		c.require(n.Account.Used() == 0 && n.Stats().Traces == 0, memory, nil, "%s still has %d bytes, and %d traces", n.Name, n.Account.Used(), n.Stats().Traces)
	}
}
