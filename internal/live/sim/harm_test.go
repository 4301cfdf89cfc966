package sim_test

import (
	"errors"
	"slices"
	"time"

	"github.com/tailbatch/tailbatch/internal/status"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/decide"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

// This file follows each trace's spans out of each window. That shows which fault touched which trace, and which counts are its own.

// stay is what one node has had of one trace.
type stay struct {
	// held has when each span in the window came, oldest first. The first doubted of them were there when the node gave up on a member.
	held       []time.Duration
	doubted    int
	departures []departure
	// open says that the node has a round open on the trace.
	open bool
	// kept counts the spans that left under a keep, and stranded those that a crash or a stop took along.
	kept, stranded int
	// verdict is the final one that the node has shown. keptAt is when it first showed a keep, or 0.
	verdict evidence.Kind
	keptAt  time.Duration
	// partial says that the node has counted the trace in partial_traces, and claimed that hurried_spans has been matched to its losses.
	partial, claimed bool
	// mayHaveLost says that a fault of the disk may keep the next run from reading all of them back.
	mayHaveLost bool
}

// departure is spans of one trace that left one window in one step.
type departure struct {
	at    time.Duration
	spans int
	// counted of them are known to be in hurried_spans. The others may claim from spare, which their step's departures share.
	counted int
	spare   *int
}

// change is what happened to a node in one step.
type change struct {
	status.Spans
	members []member
	// gaveUp says that it stopped waiting for a member that had not said goodbye.
	gaveUp bool
	// pressed says that it had to let spans go: a request found its window full, or it stopped.
	pressed bool
	// oldest is when the oldest spans came that the window had before.
	oldest time.Duration
	// spare is the rise of hurried_spans, less the spans that are known to be in it.
	spare int
}

// look follows the spans that have left a node's window since the last look, and holds its counters to them.
func (c *checks) look(i int, n *sim.Node, s *core.Stats) {
	if n.Restoring {
		return
	}
	if n.Life.IsReading() {
		c.noteUnread(i)
	}
	ch := c.watches[i].change(n, s)
	ch.oldest, c.watches[i].oldest = c.watches[i].oldest, c.Now-s.Length
	c.checkCauses(i, n, ch)
	moved := map[*trace]*departure{}
	for t, st := range c.live {
		e := c.explain(i, t)
		c.noteVerdict(i, t, st, &e)
		if here := st.on(i); here.mayHaveLost {
			here.held, here.mayHaveLost = here.held[max(len(here.held)-int(e.Held), 0):], false
		}
		if d := c.depart(n, t, st.on(i), &e, ch); d != nil {
			moved[t] = d
		}
	}
	for t, d := range moved {
		switch st := c.states[t]; {
		case c.isApart(i, t, ch):
			st.touch("an outage")
		case (ch.pressed || ch.Oversized > 0) && d.counted+ch.spare > 0:
			st.touch("a window that was full, or a stop")
		}
	}
	if ch.Ignored > 0 {
		c.noteIgnored(i, int(ch.Ignored))
	}
	if ch.Partial > 0 {
		c.notePartial(i, n, int(ch.Partial))
	}
}

// change returns what has happened since it was last called.
func (w *watch) change(n *sim.Node, s *core.Stats) *change {
	was := w.counts
	ch := &change{members: s.Members, pressed: n.Overflows > w.overflows || !n.Life.IsMember() && w.wasMember, Spans: status.Spans{
		Kept: s.Kept - was.Kept, Dropped: s.Dropped - was.Dropped, Partial: s.Partial - was.Partial, Capped: s.Capped - was.Capped, Ignored: s.Ignored - was.Ignored,
		Unconfirmed: s.Unconfirmed - was.Unconfirmed, Early: s.Early - was.Early, Oversized: s.Oversized - was.Oversized,
	}}
	ch.spare = int(ch.Unconfirmed + ch.Early + ch.Oversized)
	for _, m := range s.Members {
		if !m.Waited && !m.Left && slices.ContainsFunc(w.members, func(before member) bool { return before.ID == m.ID && before.Waited }) {
			ch.gaveUp = true
		}
	}
	w.counts, w.members, w.overflows, w.wasMember = s.Spans, s.Members, n.Overflows, n.Life.IsMember()
	return ch
}

// checkCauses lets a counter of harm move only while its cause is there.
func (c *checks) checkCauses(i int, n *sim.Node, ch *change) {
	check := func(rise int64, hasCause bool, counter string) {
		if rise > 0 && !hasCause {
			c.require(false, conservation, nil, "%s counts %d %s, with no cause", n.Name, rise, counter)
		}
	}
	small, stopped := n.Account.Limit() < ample, !n.Life.IsMember()
	check(int64(ch.spare), int64(ch.spare) <= ch.Kept+ch.Dropped, "hurried spans, which is more than left its window")
	check(ch.Unconfirmed, ch.oldest <= c.doubtsUntil || ch.pressed && slices.ContainsFunc(c.watches, c.wasJustAway), "unconfirmed spans")
	check(ch.Early, ch.pressed && (n.Config.ReleaseOldest && small || stopped && c.mayDrain(i)), "early spans")
	check(ch.Oversized, small, "oversized spans")
	check(ch.Ignored, small, "pieces of ignored evidence")
	check(ch.Capped, n.Config.MaxKeptRate > 0, "capped traces")
}

func (c *checks) wasJustAway(w *watch) bool { return w.lastAway > 0 && c.Now-w.lastAway <= c.wait }

// mayDrain reports whether a node that stops has lingered for as long as it must, or had nobody to linger for.
// A peer that has started in this very step is nobody yet, since nodes act before they read.
func (c *checks) mayDrain(i int) bool {
	if c.Now-c.watches[i].stopped >= c.Nodes[i].Config.Linger() || c.Now <= c.doubtsUntil {
		return true
	}
	return !slices.ContainsFunc(c.Nodes, func(peer *sim.Node) bool {
		return peer != c.Nodes[i] && peer.Up && peer.Life.IsMember() && peer.Fleet.Met() && c.Now-peer.Started > sim.Tick
	})
}

// depart returns nil unless spans of the trace have left. Those that left before their time, with no verdict, must be in hurried_spans.
func (c *checks) depart(n *sim.Node, t *trace, here *stay, e *decide.Explanation, ch *change) *departure {
	if ch.gaveUp {
		here.doubted = len(here.held)
	}
	spans := len(here.held) - int(e.Held)
	if spans <= 0 {
		// After a crash, the journal gives back the spans whose fate it had not been told.
		here.held = append(make([]time.Duration, -spans), here.held...)
		return nil
	}
	d := departure{at: c.Now, spans: spans, spare: &ch.spare}
	for j, came := range here.held[:spans] {
		if !isFinal(e) && !e.Silent && !e.ByID && (c.Now-came < c.wait || j < here.doubted) {
			d.counted++
		}
	}
	if e.Kind == evidence.Keep {
		here.kept += spans
	}
	ch.spare -= d.counted
	c.require(ch.spare >= 0, conservation, t, "%s dropped spans without the full wait, and hurried_spans lacks %d of them", n.Name, -ch.spare)
	if ch.Oversized > 0 { // it is the newest spans that such a trace loses
		here.held = here.held[:e.Held]
	} else {
		here.held = here.held[spans:]
	}
	here.doubted, here.departures = max(here.doubted-spans, 0), append(here.departures, d)
	return &d
}

func isFinal(e *decide.Explanation) bool {
	return e.Kind == evidence.Keep || e.Kind == evidence.Veto
}

// isApart reports whether a node has let a trace's spans go without the word of another that has some, from which an outage parted it.
func (c *checks) isApart(i int, t *trace, ch *change) bool {
	n, began := c.Nodes[i], t.spans[0].at
	return slices.ContainsFunc(t.all(), func(s *span) bool {
		if s.run == nil || s.run.Fleet.ID == n.Fleet.ID {
			return false
		}
		id := s.run.Fleet.ID
		wasAway := c.vanished[id] || max(c.watches[i].lastAway, c.watches[s.node].lastAway) >= began-c.heartbeat
		isHeard := slices.ContainsFunc(ch.members, func(m member) bool { return m.ID == id && (m.Waited || m.Left) })
		return wasAway && (!isHeard || ch.Unconfirmed > 0)
	})
}

// noteIgnored is for evidence that a node had no room for. It does not say whose that was, so each piece can excuse one trace of those under way.
func (c *checks) noteIgnored(i, pieces int) {
	for t, st := range c.live {
		if t.isOn(i) {
			st.ignored = append(st.ignored, &pieces)
		}
	}
}

// notePartial finds the traces that a node has just counted as partial. Recall may count one only after the verdict is forgotten.
func (c *checks) notePartial(i int, n *sim.Node, counted int) {
	var shown, recalled []*stay
	for _, t := range c.traces {
		switch here, e := c.states[t].on(i), c.explain(i, t); {
		case len(here.departures) == 0:
		case e.Kind == evidence.Keep && e.Lost:
			shown = append(shown, here)
		case n.Config.Recalls() && t.missingOn(i) > 0 && (e.Kind == evidence.Keep || t.cameOut()):
			recalled = append(recalled, here)
		}
	}
	c.require(counted <= len(shown)+len(recalled), conservation, nil, "%s counts more partial traces than it has dropped spans of", n.Name)
	for _, here := range slices.Concat(shown, recalled) {
		if !here.partial && counted > 0 {
			here.partial, counted = true, counted-1
		}
	}
}

// ending is shown a node whose run has ended. Without a journal or a successor, what it has is lost.
func (c *checks) ending(n *sim.Node) {
	i := slices.Index(c.Nodes, n)
	c.noteExports()
	c.look(i, n, c.checkNode(i, n))
	crashed := n.Life.State() != core.Drained
	c.watches[i].mayDoubt = c.watches[i].oldest <= c.doubtsUntil || crashed && slices.ContainsFunc(c.watches, func(w *watch) bool { return w.lastAway > 0 })
	if crashed || n.HasUnpublished() && !c.watches[i].reloads {
		c.noteSilence(n)
	}
	if n.Config.Journal != nil {
		c.endingOnDisk(i, crashed)
	}
	if crashed {
		c.crashed(i, n)
	} else if !c.watches[i].reloads {
		took, most := c.Now-c.watches[i].stopped, c.gracePeriod(n)
		c.require(took <= most, conservation, nil, "%s took %v to stop, and would be killed after %v", n.Name, took, most)
	}
	for _, st := range c.live {
		// Only a reload passes on what the cap has refused.
		if st.capped && len(st.on(i).held) > 0 && n.Config.Journal != nil && (crashed || !c.watches[i].reloads) {
			st.touch("a restart under the cap")
		}
	}
	if n.Config.Journal == nil && (crashed || !c.watches[i].reloads) {
		c.strand(i, n, crashed)
	}
}

// gracePeriod is the documented one, less what the simulator does not run: closing the ports, and exiting.
func (c *checks) gracePeriod(n *sim.Node) time.Duration {
	period := c.wait + 15*time.Second - 3*time.Second
	if n.Config.Policies.Nominator.NeedsBriefs() {
		period += 4 * time.Second
	}
	return period
}

func (c *checks) crashed(i int, n *sim.Node) {
	c.changes.unreachable[i] = c.changes.unreachable[i] || n.Config.Journal == nil
	for t, st := range c.states {
		st.on(i).verdict = evidence.Undecided
		if t.isOn(i) && n.Config.Journal != nil {
			st.crashedOn[i] = true
		}
	}
}

// strand shares the spans that a run had left among their traces.
func (c *checks) strand(i int, n *sim.Node, crashed bool) {
	kept := int(n.Left - n.Stats().Held)
	for t, st := range c.live {
		here := st.on(i)
		// The run alone knew of the trace's evidence, unless a verdict had come of it.
		if crashed && t.isOn(i) && (t.spans[len(t.spans)-1].at >= c.Now || len(here.held) > 0 && !st.isDecidedBeside(i)) {
			st.touch("a crash")
			st.lostEvidence = true
		}
		waiting := min(max(here.kept-t.doneOn(i)-here.stranded, 0), kept)
		here.stranded, kept = here.stranded+waiting, kept-waiting
		here.stranded, here.held, here.doubted = here.stranded+len(here.held), nil, 0
	}
}

// checkStop is for a run that has ended. A stop may lose spans only to its backend, and must say how many.
func (c *checks) checkStop(i int, run *sim.Run) {
	n := c.Nodes[i]
	var lost core.LostError
	c.require(run.Err == nil || errors.As(run.Err, &lost), conservation, nil, "%s could not end its run: %v", n.Name, run.Err)
	if run.Life.State() != core.Ended || c.watches[i].reloads || run.Config.Journal != nil {
		return
	}
	c.require(lost.Spans == run.Left, conservation, nil, "%s stopped with %d spans, and says that it lost %d", n.Name, run.Left, lost.Spans)
	c.require(lost.Spans == 0 || n.Latency > 0 || c.backend.lastTrouble() >= c.watches[i].stopped-longestPause, conservation, nil,
		"%s lost %d spans as it stopped, though its backend was well", n.Name, lost.Spans)
}

// checkLosses matches each span that a trace lacks to a count of that trace's own, and uses the count up.
func (c *checks) checkLosses(t *trace, st *state) {
	if slices.ContainsFunc(st.damagedOn, func(i int) bool { return c.watches[i].disk.hasCountedDamage }) {
		return // a record that cannot be read does not say whose spans it had
	}
	elsewhere := st.wasUnwanted
	for i, n := range c.Nodes {
		here := st.on(i)
		missing := t.missingOn(i) - here.stranded
		if missing <= 0 || here.partial || st.wasUnwanted {
			continue
		}
		missing -= here.claim(missing)
		if missing == 0 {
			continue
		}
		// A node can count only what it knows of. One that never heard of the keep has obeyed what another got wrong.
		knew := here.keptAt > 0 && len(here.departures) > 0 && here.keptAt-here.departures[0].at < c.ttl
		c.require(!knew || st.lostEvidence || st.crashedOn[i], conservation, t, "%s knows that the trace is kept, and counts none of the %d spans that it lost", n.Name, missing)
		elsewhere = true
	}
	c.require(!elsewhere || st.lostEvidence || st.claimAny(), conservation, t, "a trace was harmed by %s, and no node counted it", st.touchedBy)
}

// claim takes up to that many of the counts that are the stay's own.
func (s *stay) claim(spans int) (claimed int) {
	for _, d := range s.departures {
		own := min(d.counted, spans-claimed)
		shared := min(d.spans-d.counted, spans-claimed-own, *d.spare)
		*d.spare -= shared
		claimed += own + shared
	}
	s.claimed = s.claimed || claimed > 0
	return claimed
}

// claimAny reports whether some node has counted the trace.
func (st *state) claimAny() bool {
	for _, here := range st.stays {
		if here.claimed || here.partial || here.claim(1) > 0 {
			return true
		}
	}
	return st.claimIgnored()
}

func (st *state) claimIgnored() bool {
	i := slices.IndexFunc(st.ignored, func(pieces *int) bool { return *pieces > 0 })
	if i >= 0 && !st.wasIgnored {
		*st.ignored[i]--
		st.wasIgnored = true
	}
	return st.wasIgnored
}

// noteAbsences keeps the record of outages, which it takes from the story, and not from what the nodes believe.
func (c *checks) noteAbsences() {
	for i, n := range c.Nodes {
		w := c.watches[i]
		// A node has no watermark while it waits for its disk to give back its window.
		if n.Up && !n.Cut && n.Life.IsMember() && (!n.Restoring || !n.Disk.Hangs) {
			w.away = 0
			continue
		}
		if w.away == 0 {
			w.away = c.Now
		}
		w.lastAway = c.Now
		// Two nodes that are away in turn, each for half the timeout, are out of touch for all of it.
		if n.Up && c.Now-w.away > c.timeout/3 || !n.Up && c.vanishing[n.Fleet.ID] {
			c.allowDoubts()
		}
	}
}

// noteSilence is for a run that has ended without a goodbye.
func (c *checks) noteSilence(n *sim.Node) {
	c.vanishing[n.Fleet.ID], c.vanished[n.Fleet.ID] = true, n.Config.Journal == nil
	c.allowDoubts()
}

// allowDoubts says that nodes may give up on each other from now, and count spans as unconfirmed if they come by then or a window later.
func (c *checks) allowDoubts() { c.doubtsUntil = max(c.doubtsUntil, c.Now+c.timeout+2*c.wait) }
