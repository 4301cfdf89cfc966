package sim_test

import (
	"math/rand/v2"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/live/sim"
)

const (
	acmeRule = `{"type": "string_attribute", "string_attribute": {"key": "customer", "values": ["acme"]}}`
	goldRule = `{"type": "boolean_attribute", "boolean_attribute": {"key": "gold", "value": true}}`
	bothRule = `{"type": "and", "and": {"and_sub_policy": [` + acmeRule + `, ` + goldRule + `]}}`
)

// changes is the part of a story that is about recall and rules, and its checks.
type changes struct {
	story  *story
	random *rand.Rand

	recalls bool
	// unreachable has the nodes that may have lost dropped spans for good.
	unreachable map[int]bool

	// legs are the attributes that the rule needs, if there is one. It is over by ruleEnds.
	legs     []string
	ruleEnds time.Duration
	// spreads is how soon a rule, or its end, must reach every node. At worst it waits to be repeated, which it is every third of verdict_ttl.
	spreads time.Duration
	// steady is since when each run has been connected, and differs since when such runs have differed on the rule.
	steady  map[*sim.Run]time.Duration
	differs time.Duration
}

func newChanges(s *story, seed uint64) *changes {
	c := &changes{story: s, spreads: s.ttl / 2, random: rand.New(rand.NewPCG(seed, 1)), unreachable: map[int]bool{}, steady: map[*sim.Run]time.Duration{}}
	c.recalls = c.random.IntN(3) == 0
	return c
}

func (c *changes) within(d time.Duration) time.Duration {
	return time.Duration(c.random.IntN(int(d/sim.Tick)+1)) * sim.Tick
}

// on does something, at some time, on a node that is up.
func (c *changes) on(by time.Duration, do func(i int, n *sim.Node)) {
	s := c.story
	s.at(s.Now+c.within(by)+sim.Tick, func() {
		if i := c.random.IntN(len(s.Nodes)); s.Nodes[i].Up && s.Nodes[i].Life.IsMember() {
			do(i, s.Nodes[i])
		}
	})
}

func (c *changes) draw() {
	s := c.story
	for i := 0; c.recalls && i < 3; i++ {
		c.on(s.traffic+2*s.wait, func(_ int, n *sim.Node) {
			t := pick(c.random, s.traces...)
			s.tell("%s is asked for %s", n.Name, t.id)
			for _, same := range s.traces {
				same.asked = same.asked || same.id == t.id
			}
			n.Ask(t.id)
		})
	}
	if c.random.IntN(4) == 0 {
		c.drawRule()
	}
}

func (c *changes) drawRule() {
	s, policy := c.story, acmeRule
	c.legs = []string{"customer"}
	if c.random.IntN(2) == 0 {
		c.legs, policy = append(c.legs, "gold"), bothRule
	}
	for _, t := range s.traces {
		if c.random.IntN(2) == 0 {
			pick(c.random, t.spans...).only().Attributes().PutStr("customer", "acme")
		}
		if c.random.IntN(2) == 0 {
			pick(c.random, t.spans...).only().Attributes().PutBool("gold", true)
		}
	}
	c.on(s.traffic/2, func(_ int, n *sim.Node) {
		length := c.within(2*s.traffic) + time.Second
		s.tell("%s is given a rule on %v, for %v", n.Name, c.legs, length)
		s.checks.require(n.AddRule("acme", length, policy) == nil, oracle, nil, "a rule was refused")
		c.ruleEnds = s.Now + length
		s.at(c.ruleEnds+c.spreads+sim.Tick, func() {})
		if c.random.IntN(3) == 0 {
			c.on(length, func(_ int, n *sim.Node) {
				s.tell("%s is told to end the rule, and has it: %t", n.Name, n.EndRule("acme"))
			})
		}
	})
}

// afterStep checks that a rule holds on every node or on none, and ends on time.
func (c *changes) afterStep() {
	s, with, without := c.story, 0, 0
	for i, n := range s.Nodes {
		if !n.Up && n.Left > 0 && n.Config.Journal == nil {
			c.unreachable[i] = true
		}
		if _, known := c.steady[n.Run]; !known || !n.Up || !n.Life.IsMember() || n.Cut {
			c.steady[n.Run] = s.Now
		}
		holds := n.Up && n.Life.IsMember() && len(n.Rules.List()) > 0
		s.checks.require(!holds || s.Now < c.ruleEnds+c.spreads || s.Now-c.steady[n.Run] < c.spreads, oracle, nil, "%s still has the rule", n.Name)
		switch {
		case s.Now-c.steady[n.Run] < c.spreads:
		case holds:
			with++
		default:
			without++
		}
	}
	if with == 0 || without == 0 {
		c.differs = s.Now
	}
	s.checks.require(s.Now-c.differs <= c.spreads, oracle, nil, "%d nodes have the rule, and %d do not", with, without)
}

// meets reports whether some of a trace's spans have every leg of the rule between them.
func (c *changes) meets(t *trace, counts func(*span) bool) bool {
	return c.ruleEnds > 0 && !slices.ContainsFunc(c.legs, func(leg string) bool {
		return !slices.ContainsFunc(t.acknowledged(), func(s *span) bool {
			_, has := s.only().Attributes().Get(leg)
			return has && counts(s)
		})
	})
}

// amend gives a rule its say in what one set of policies demands.
func (c *changes) amend(t *trace, n *naive, want demand, st *state) demand {
	if want == mustKeep || !c.meets(t, func(s *span) bool { return s.at < c.ruleEnds+c.spreads }) || n.verdict(t.id, n.whole(t), evidence.ConditionSet{}) == evidence.Veto {
		return want
	}
	// A crash can come before a match is stored.
	if n.limitedDrop || len(st.crashedOn) > 0 || !c.meets(t, func(s *span) bool { return s.underRule }) {
		return either
	}
	c.story.checks.judged["kept by a rule"]++
	return mustKeep
}

// isBack reports whether every span has come out that recall could bring back.
func (c *changes) isBack(t *trace) bool {
	return !slices.ContainsFunc(t.acknowledged(), func(s *span) bool { return s.isMissing() && !c.unreachable[s.node] })
}

// afterwards comes once every window is empty and every verdict forgotten. It sends late errors, and then asks for everything, twice.
func (c *changes) afterwards() {
	s := c.story
	if !c.recalls {
		return
	}
	if !s.checks.hasHadBothSets() {
		c.sendLateErrors()
	}
	var ids []pcommon.TraceID
	for _, t := range s.traces {
		ids = append(ids, t.id)
	}
	slices.SortFunc(ids, func(a, b pcommon.TraceID) int { return slices.Compare(a[:], b[:]) })
	for range 2 {
		s.tell("%s is asked for every trace", s.Nodes[0].Name)
		answers := s.Nodes[0].Ask(slices.Compact(slices.Clone(ids))...)
		s.runOut()
		for _, n := range s.Nodes {
			s.checks.require(answers[n.Fleet.ID] != nil, oracle, nil, "%s did not answer", n.Name)
		}
	}
	for _, t := range s.traces {
		s.checks.require(c.isBack(t), oracle, t, "a trace that was asked for is not whole")
		s.checks.judged["asked for"]++
	}
}

func (c *changes) sendLateErrors() {
	s, n, late := c.story, c.story.checks.naive[0], map[*trace]*span{}
	for _, t := range s.traces {
		if spans := t.acknowledged(); len(spans) > 0 && !t.asked && !slices.ContainsFunc(spans, func(s *span) bool { return s.exports > 0 || s.blamed || s.rejected }) {
			one := &span{td: named(".!"), trace: t, at: s.Now}
			one.only().SetTraceID(t.id)
			one.only().Status().SetCode(ptrace.StatusCodeError)
			s.checks.number(one)
			s.send(one)
			late[t] = one
		}
	}
	s.tell("%d dropped traces get a late error", len(late))
	s.runOut()
	for _, t := range s.traces {
		one := late[t]
		if one == nil || n.limitedDrop {
			continue
		}
		unharmed := s.checks.states[t].touchedBy == "" && !slices.ContainsFunc(t.acknowledged(), func(s *span) bool { return c.unreachable[s.node] })
		vetoes := func(s *span) bool { return n.set.Rules.DecideEarly(t.id, n.summarize(s.td)).Kind == evidence.Veto }
		switch {
		case unharmed && slices.ContainsFunc(t.acknowledged(), vetoes):
			s.checks.require(!t.cameOut(), oracle, t, "a late error brought back what a drop had vetoed")
			s.checks.judged["vetoed, with a late error"]++
		// With a fault, a drop may have matched the part of a trace that was known.
		case one.exports > 0 && !n.set.Rules.KeepsByID(t.id) && !n.set.Nominator.PresumesKeep(t.id) && (!n.set.Rules.HasDrop() || unharmed && n.verdict(t.id, n.whole(t), evidence.ConditionSet{}) != evidence.Veto):
			s.checks.require(c.isBack(t), oracle, t, "a trace that a late error keeps is not whole")
			s.checks.judged["kept by a late error"]++
		}
	}
}
