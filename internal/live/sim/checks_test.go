package sim_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/otlp"
)

// The invariants, as core.Core states them.
const (
	conservation = "conservation"
	oracle       = "the oracle"
	agreement    = "agreement"
	noForgetting = "no forgetting"
	memory       = "memory"
	blame        = "blame"
)

// checks holds a story to the invariants. It sees only what an operator could: requests, exports, counters and explanations.
type checks struct {
	*story
	naive [2]*naive
	// broken is the first invariant that failed, and how.
	broken error
	// judged counts the traces by what was demanded of them, and excused by the fault that touched them.
	judged, excused map[string]int

	numbered []*span
	exports  int
	watches  []*watch
	states   map[*trace]*state
	// underWay has the traces that have begun and are not yet settled, and coming those that have not begun, the first one first.
	underWay, coming []*trace
	// busy says that some node had something left to do after the last step.
	busy bool
	// damaged has the traces that came to the wrong end after a fault had touched them.
	damaged []*trace

	// vanishing has the members whose run ended without a goodbye, and vanished those of them that cannot come back.
	vanishing, vanished map[uint64]bool
	// doubtsUntil is the latest that spans can come, and yet be unconfirmed for an outage so far.
	doubtsUntil time.Duration
}

// watch is what was last seen of one node.
type watch struct {
	// run is nil once its end has been checked. inherits is how many spans it must read back, or -1.
	run      *sim.Run
	inherits int64
	// These are the run's, as of the last look.
	counts    status.Spans
	members   []member
	overflows int
	wasMember bool
	oldest    time.Duration
	// away is since when the node has been cut off or down, or 0, and lastAway when it last was.
	away, lastAway time.Duration
	// stopped is when the run was told to stop, and reloads says that it was told to reload.
	stopped time.Duration
	reloads bool
	// mayDoubt says that its last run ended soon after an outage.
	mayDoubt bool
	disk     diskHistory
	// wentOnUnread says that the run gave up waiting for the disk to give back its window.
	wentOnUnread bool
}

// state is what is known of one trace.
type state struct {
	key evidence.TraceKey
	// stays has one for each node.
	stays []*stay
	// touchedBy is the first fault that may have changed its verdict. lostEvidence says that a crash took some, which nothing can count.
	touchedBy    string
	lostEvidence bool
	// ignored has the pieces of evidence that found no room while it was under way, and wasIgnored says that it has claimed one.
	ignored    []*int
	wasIgnored bool
	// wasUnwanted: it had to be dropped, and came out.
	wasUnwanted bool
	// capped: a node has let it go for the fleet's cap.
	capped bool
	// crashedOn has the nodes that crashed with spans of it in their journal.
	crashedOn map[int]bool
	// damagedOn has the nodes on which a file was damaged after it had begun.
	damagedOn []int
	// mayLackLeaves: it is linked to, and a node that had spans of it has started afresh.
	mayLackLeaves bool
	// sets are those that some node ran while it was undecided.
	sets [2]bool
	// silent: some node has kept it as presumed, which a node that gets a later span works out again.
	silent, settled bool
}

func (st *state) on(node int) *stay {
	for len(st.stays) <= node {
		st.stays = append(st.stays, new(stay))
	}
	return st.stays[node]
}

func (st *state) touch(fault string) { st.touchedBy = cmp.Or(st.touchedBy, fault) }

func (st *state) isDecidedBeside(node int) bool {
	return slices.ContainsFunc(st.stays, func(s *stay) bool { return s != st.on(node) && s.verdict != evidence.Undecided })
}

func newChecks(s *story) *checks {
	return &checks{
		story: s, naive: [2]*naive{newNaive(s.configs[0], s.options, s.earlier != ""), newNaive(s.configs[1], s.options, s.earlier != "")},
		states: map[*trace]*state{}, judged: map[string]int{}, excused: map[string]int{}, vanishing: map[uint64]bool{}, vanished: map[uint64]bool{},
	}
}

// follow is given the story's traces, once they are all drawn.
func (c *checks) follow(traces []*trace) {
	c.coming = slices.SortedStableFunc(slices.Values(traces), func(a, b *trace) int { return cmp.Compare(a.spans[0].at, b.spans[0].at) })
}

// acknowledged is told of a span that a node has taken.
func (c *checks) acknowledged(s *span) {
	if st := c.states[s.trace]; !st.settled {
		st.on(s.node).held = append(st.on(s.node).held, c.Now)
	}
}

func (c *checks) number(s *span) {
	c.numbered = append(c.numbered, s)
	s.only().SetSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, uint64(len(c.numbered)))))
	if t := s.trace; c.states[t] == nil {
		who := otlp.Tenant{Metadata: map[string][]string{sim.TenantKey: {t.tenant}}}
		c.states[t] = &state{key: evidence.TraceKey{Tenant: otlp.TenantOf(who.Context(background), c.Nodes[0].Config.TenantKeys).ID, ID: t.id}, crashedOn: map[int]bool{}}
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

// require notes the first invariant that is broken, with the story so far. t may be nil.
func (c *checks) require(holds bool, invariant string, t *trace, format string, args ...any) {
	if holds || c.broken != nil {
		return
	}
	c.tell("BROKEN")
	told := c.told
	if t != nil {
		told = append(told, fmt.Sprintf("trace %s of tenant %q:", t.id, t.tenant))
		for _, s := range t.all() {
			if s.run != nil {
				told = append(told, fmt.Sprintf("  %5.1fs to n%d, with the leaves %b of set 0 and %b of set 1; exported %d times",
					s.at.Seconds(), s.node, c.naive[0].summarize(s.td).Conditions[0], c.naive[1].summarize(s.td).Conditions[0], s.exports))
			}
		}
		for i, here := range c.states[t].stays {
			for _, d := range here.departures {
				told = append(told, fmt.Sprintf("  %5.1fs %d left n%d; hurried_spans has %d of them, and %d to spare", d.at.Seconds(), d.spans, i, d.counted, *d.spare))
			}
		}
	}
	c.broken = fmt.Errorf("invariant %q is broken: %s\n%s", invariant, fmt.Sprintf(format, args...), strings.Join(told, "\n"))
}

func (c *checks) explain(i int, t *trace) decide.Explanation {
	e, _ := c.Nodes[i].Decider.Traces.Explain(c.states[t].key)
	return e
}

// live yields the traces that have begun, and are not yet settled.
func (c *checks) live(yield func(*trace, *state) bool) {
	for len(c.coming) > 0 && c.coming[0].spans[0].at <= c.Now {
		c.underWay, c.coming = append(c.underWay, c.coming[0]), c.coming[1:]
	}
	for _, t := range c.underWay {
		if !yield(t, c.states[t]) {
			return
		}
	}
}

// starting is told of a node that is about to begin a run, with one of the sets of policies.
func (c *checks) starting(i, which int) {
	n := c.Nodes[i]
	if n.Run == nil {
		c.watches = append(c.watches, new(watch))
	}
	w := c.watches[i]
	c.noteEnd(i)
	afresh := n.Run != nil && n.Config.Journal == nil && (!w.reloads || n.Life.State() != core.Ended)
	*w = watch{inherits: -1, mayDoubt: w.mayDoubt, away: w.away, lastAway: w.lastAway, wasMember: true, oldest: c.Now, disk: w.disk}
	if n.Run != nil && n.Life.State() == core.Ended && !afresh && !w.disk.isInexact && !n.Life.IsReading() {
		w.inherits = n.Left
	}
	// A node takes over the doubts of the run before it.
	if !afresh && w.mayDoubt {
		c.allowDoubts()
	}
	for t, st := range c.live {
		for _, s := range t.acknowledged() {
			s.askedBy[which] = s.askedBy[which] || s.node == i && !afresh
		}
		if afresh {
			// Its spans have had their window, and a link that comes later still cannot be told of their leaves.
			st.on(i).verdict, st.mayLackLeaves = evidence.Undecided, st.mayLackLeaves || t.linkedTo && t.isOn(i)
		}
	}
}

// noteEnd checks, once, how a node's run has ended.
func (c *checks) noteEnd(i int) {
	if w := c.watches[i]; w.run != nil && !w.run.Up {
		c.checkStop(i, w.run)
		w.run = nil
	}
}

func (c *checks) afterStep() {
	c.noteExports()
	c.noteAbsences()
	idle := true
	c.busy = false
	for i, n := range c.Nodes {
		if !n.Up {
			c.noteEnd(i)
			idle = idle && n.Config.Journal == nil
			continue
		}
		s := c.checkNode(i, n)
		c.look(i, n, s)
		idle = idle && !n.Life.IsReading() && !n.Recalling() && s.Export.Waiting == 0
		c.busy = c.busy || n.Account.Used() > 0 || s.Waiting() > 0 || n.Stopping
	}
	c.busy = c.busy || !idle
	for t, st := range c.live {
		for i := range c.Nodes {
			st.sets[c.runs[i]] = true
		}
		// A trace is settled once all its spans have come, and no node has any left.
		if idle && c.Now > t.end()+sim.Tick && !slices.ContainsFunc(st.stays, func(s *stay) bool { return len(s.held) > 0 || s.open }) {
			st.settled = true
			c.checkOutcome(t, st)
		}
	}
	c.underWay = slices.DeleteFunc(c.underWay, func(t *trace) bool { return c.states[t].settled })
}

func (c *checks) noteExports() {
	for _, e := range c.Exports[c.exports:] {
		for exported := range replay.Spans(e.Traces) {
			s := c.find(exported)
			if s == nil {
				continue
			}
			s.exports++
			s.answeredAt = c.Now
			c.require(s.run != nil && e.Tenant == s.trace.tenant, conservation, s.trace, "a span came out that was refused, or under the tenant %q", e.Tenant)
			c.require(s.exports == 1 || s.mayRepeat, oracle, s.trace, "a span came out twice")
		}
	}
	c.exports = len(c.Exports)
}

// checkNode checks the sums of a node's run, and returns its Stats.
func (c *checks) checkNode(i int, n *sim.Node) *core.Stats {
	w, s := c.watches[i], new(n.Stats())
	w.run = n.Run
	c.backend.checkBlame(n, s)
	w.disk.note(c.Now, n, s)
	held, lost, used := s.Waiting(), s.Lost, n.Account.Used()
	switch {
	case n.Acknowledged+s.Inherited+s.Journal.Recalled != held+n.Delivered+s.Dropped+lost || s.Export.Exported != n.Delivered:
		c.require(false, conservation, nil, "%s acknowledged %d spans and inherited %d, but holds %d, delivered %d, dropped %d and lost %d",
			n.Name, n.Acknowledged, s.Inherited, held, n.Delivered, s.Dropped, lost)
	case !n.Life.IsReading() && !n.Restoring && w.inherits >= 0 && w.inherits != s.Inherited && !w.disk.isDamaged:
		c.require(false, conservation, nil, "%s left %d spans, and read back %d", n.Name, w.inherits, s.Inherited)
	case s.Missed > 0, !w.disk.isDamaged && (s.Export.Damaged > 0 || s.DamagedRecords > w.disk.tornWrites):
		c.require(false, conservation, nil, "%s counts damage to its journal or the log, though there was none", n.Name)
	case used < 56*s.Traces || used > n.Account.Limit() && s.Inherited == 0:
		c.require(false, memory, nil, "%s has %d bytes of %d, for %d traces", n.Name, used, n.Account.Limit(), s.Traces)
	case s.Export.Waiting == 0 && s.Export.Weight != 0:
		c.require(false, memory, nil, "%s has no span to export, but requests that weigh %d", n.Name, s.Export.Weight)
	}
	return s
}

func (c *checks) hasHadBothSets() bool {
	for _, st := range c.states {
		if st.sets[1] {
			return true
		}
	}
	return slices.Contains(c.runs, 1)
}

// lastKnown is when a trace's last span came, of those that a node can know of. Nodes that have given up on each other know only their own.
func (c *checks) lastKnown(i int, t *trace) (at time.Duration) {
	// They count peer_timeout from the last watermarks, which are up to two heartbeats older than the outage.
	isGivenUp := func(w *watch) bool { return w.away != 0 && c.Now-w.away >= c.timeout-2*c.heartbeat }
	for _, s := range t.all() {
		if s.run != nil && (s.node == i || !isGivenUp(c.watches[i]) && !isGivenUp(c.watches[s.node])) {
			at = max(at, s.at)
		}
	}
	return at
}

// isRemembered reports whether every node knows of a keep that is not yet a verdict_ttl older than the trace's last span.
func (c *checks) isRemembered(t *trace) bool {
	st, spans := c.states[t], t.acknowledged()
	if st.settled || st.sets[1] || len(spans) == 0 || c.Now-spans[len(spans)-1].at >= c.ttl || c.Nodes[0].Config.Policies.Rules.KeepsByID(t.id) {
		return false
	}
	for i, n := range c.Nodes {
		if !n.Up || !st.silent && st.on(i).verdict == evidence.Undecided {
			return false
		}
	}
	return !slices.ContainsFunc(spans, func(s *span) bool { return s.exports == 0 })
}

// noteVerdict checks that a node has not forgotten, or changed, a final verdict.
func (c *checks) noteVerdict(i int, t *trace, st *state, e *decide.Explanation) {
	here := st.on(i)
	here.open, st.capped = e.Open && c.Nodes[i].Up, st.capped || e.Capped
	if e.Kind == evidence.Keep && here.keptAt == 0 {
		here.keptAt = c.Now
	}
	if was := here.verdict; was != evidence.Undecided && e.Kind != was && c.Now-c.lastKnown(i, t) < c.ttl {
		// Two sets that disagree can each act before they know of the other. The next run goes by the log.
		overruled := st.sets[0] && st.sets[1] && slices.ContainsFunc(st.stays, func(s *stay) bool { return s.verdict == e.Kind && isFinal(e) })
		c.require(overruled || t.asked, noForgetting, t, "%s had the verdict %d, and now has %d", c.Nodes[i].Name, was, e.Kind)
		return
	}
	st.silent = st.silent || e.Silent
	if !e.ByID && !e.Silent && (e.Kind == evidence.Keep || e.Kind == evidence.Veto && e.Dated) {
		here.verdict = e.Kind
	}
}

func (c *checks) checkOutcome(t *trace, st *state) {
	spans := t.acknowledged()
	if len(spans) == 0 || t.asked { // that must be whole once it has been asked for again, at the end
		return
	}
	set := 1
	if st.sets[0] {
		set = 0
	}
	invariant, want := agreement, agreed(c.naive, t)
	if !st.sets[0] || !st.sets[1] {
		invariant, want = oracle, c.changes.amend(t, c.naive[set], c.naive[set].demand(t, set), st)
	}
	if st.capped && want == mustKeep {
		want = either
	}
	some, whole := t.cameOut(), true
	for i := range c.Nodes {
		whole = whole && t.missingOn(i) <= st.on(i).stranded
	}
	// A link can come too late for some spans, and two sets can differ.
	mustBeWhole := want == mustKeep || some && !t.linkedTo && invariant == oracle
	var wrong string
	switch s := t.straggler; {
	case s != nil && s.isMissing() && !whole:
		invariant, wrong = noForgetting, "a late span did not follow its verdict"
	case want == mustKeep && !whole:
		wrong = "a trace that must be kept is not whole"
	case want == mustDrop && some && !st.mayLackLeaves:
		wrong = "a trace that must be dropped came out"
	case mustBeWhole && !whole:
		wrong = "a trace came out in part"
	}
	if wrong != "" && st.touchedBy == "" && st.claimIgnored() {
		st.touch("evidence that found no room")
	}
	if st.touchedBy == "" {
		c.judged[invariant+[]string{": whole or absent", ": keep", ": drop"}[want]]++
		c.require(wrong == "", invariant, t, "%s", wrong)
		return
	}
	c.excused[st.touchedBy]++
	if wrong != "" {
		c.damaged, st.wasUnwanted = append(c.damaged, t), want == mustDrop
	}
}

// afterFaults comes once every fault has healed, since a node may count a loss only when it hears of the keep.
func (c *checks) afterFaults() {
	for _, t := range c.damaged {
		c.checkLosses(t, c.states[t])
		c.judged["matched to a counter"]++
	}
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
