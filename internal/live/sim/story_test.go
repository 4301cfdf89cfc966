package sim_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
	"github.com/tailbatch/tailbatch/internal/wire"
)

const (
	slowReplay = 500 * time.Millisecond
	// ample is a window that never fills.
	ample = 1 << 30
	// batchEvery is how often an SDK sends, by default.
	batchEvery = 5 * time.Second
)

// times are a story's decision_wait, heartbeat, peer_timeout and verdict_ttl, and how long its traffic lasts.
type times struct{ wait, heartbeat, timeout, ttl, traffic time.Duration }

func (s *story) drawTimes(wait, traffic time.Duration) {
	s.times = times{wait: wait, heartbeat: wait / 10, timeout: pick(s.random, 2*wait, 4*wait), ttl: 2 * wait, traffic: traffic}
	s.tell("decision_wait %v; peer_timeout %v; verdict_ttl %v", s.wait, s.timeout, s.ttl)
}

// story is what one seed draws: a fleet, its traffic and its faults.
type story struct {
	*sim.Fleet
	times
	random *rand.Rand
	// told is the story so far, in words.
	told []string

	configs [2][]policy.Config
	options policy.Options
	sets    [2]*policy.Set
	// runs has which set each node runs.
	runs   []int
	adjust func(*core.Config)
	// limited says that a budget has a crowd to thin out.
	limited bool
	// earlier names the node, if there is one, that has only the features of 3ed6df7.
	earlier string
	// isGateway says that the first set is that of preset:gateway.
	isGateway bool

	traces  []*trace
	events  map[time.Duration][]func()
	checks  *checks
	changes *changes
	backend *storyBackend
	// senders is nil unless spans come in batches.
	senders []*sender
}

type trace struct {
	id     pcommon.TraceID
	tenant string
	spans  []*span
	// straggler, if there is one, comes over a window after the others, but while their verdict is remembered.
	straggler       *span
	linkedTo, asked bool
}

type span struct {
	td    ptrace.Traces
	trace *trace
	at    time.Duration
	node  int
	// sender is nil if it comes by itself.
	sender *sender
	// run is nil unless the span was acknowledged. askedBy has the sets of policies that have judged it.
	run     *sim.Run
	askedBy [2]bool
	// The backend refuses any request with a bad one. blamed says that a node may have given it up for that, and rejected that a partial success has left it out.
	bad, blamed, rejected bool
	exports               int
	// answeredAt is when the backend last took or rejected it. mayRepeat says that its node may since have lost its note of that.
	answeredAt time.Duration
	mayRepeat  bool
	// isUnwritten says that its node took it while the disk failed.
	isUnwritten bool
	// underRule says that its node had a rule when it came.
	underRule bool
}

func (t *trace) acknowledged() []*span {
	return slices.DeleteFunc(slices.Clone(t.spans), func(s *span) bool { return s.run == nil })
}

// all has the straggler too.
func (t *trace) all() []*span {
	if t.straggler == nil {
		return t.spans
	}
	return append(slices.Clip(t.spans), t.straggler)
}

// end is when its last span is due.
func (t *trace) end() time.Duration {
	if t.straggler != nil {
		return t.straggler.at
	}
	return t.spans[len(t.spans)-1].at
}

func (t *trace) isOn(node int) bool {
	return slices.ContainsFunc(t.all(), func(s *span) bool { return s.run != nil && s.node == node })
}

func (t *trace) missingOn(node int) (spans int) {
	for _, s := range t.all() {
		if s.node == node && s.isMissing() {
			spans++
		}
	}
	return spans
}

func (t *trace) cameOut() bool {
	return slices.ContainsFunc(t.spans, func(s *span) bool { return s.exports > 0 })
}

// doneOn counts the spans on a node that the backend has taken or rejected.
func (t *trace) doneOn(node int) (spans int) {
	for _, s := range t.all() {
		if s.run != nil && s.node == node && !s.isMissing() {
			spans++
		}
	}
	return spans
}

// isMissing reports whether it was acknowledged, and the backend has neither taken nor rejected it.
func (s *span) isMissing() bool { return s.run != nil && s.exports == 0 && !s.blamed && !s.rejected }

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func (s *story) oneIn(n int) bool { return s.random.IntN(n) == 0 }

// within draws a whole number of ticks, up to d.
func (s *story) within(d time.Duration) time.Duration {
	return time.Duration(s.random.IntN(int(d/sim.Tick)+1)) * sim.Tick
}

func (s *story) tell(format string, args ...any) {
	s.told = append(s.told, fmt.Sprintf("%5.1fs ", s.Now.Seconds())+fmt.Sprintf(format, args...))
}

func (s *story) at(when time.Duration, event func()) { s.events[when] = append(s.events[when], event) }

// newStory takes the policies of preset:gateway, which some stories run.
func newStory(seed uint64, gateway []map[string]any) *story {
	s := &story{random: rand.New(rand.NewPCG(seed, 0)), Fleet: new(sim.Fleet), events: map[time.Duration][]func(){}}
	s.drawSenders()
	s.changes = newChanges(s, seed)
	s.drawPolicies(gateway)
	nodes, stored, tenants := pick(s.random, 1, 2, 2, 3, 3, 4, 5, 8, 12), s.oneIn(3), s.oneIn(3)
	limit, early := pick(s.random, ample, ample, ample, 96<<10, 160<<10), s.oneIn(4)
	links, limitRate, alone := pick(s.random, 0, 0, 0, 2), pick(s.random, 0, 0, 0, 0, 0, 0, 0, 10.0), nodes == 1 && s.oneIn(2)
	s.tell("%d nodes; journal %t; tenants %t; %d KiB, release_oldest %t; links %d; cap %v; alone %t; recall %t", nodes, stored || s.changes.recalls, tenants, limit>>10, early, links, limitRate, alone, s.changes.recalls)
	s.earlier = pick(s.random, "", "", "", "", "n0", "n1")
	if s.earlier != "" {
		s.tell("%s has only the features of 3ed6df7", s.earlier)
	}
	s.adjust = func(c *core.Config) {
		if c.Member.Node == s.earlier {
			c.Member.Features &^= wire.MixesBriefs
		}
		c.Started = c.Started.Add(time.Duration(c.Member.Node[1]%5) * 7 * time.Hour) // no two clocks need agree
		if s.changes.recalls {
			c.KeepFor, c.DiskBytes = 24*time.Hour, 1<<30
		}
		c.Wait, c.TTL, c.Member.Heartbeat, c.Member.Timeout, c.Member.Alone = s.wait, s.ttl, s.heartbeat, s.timeout, alone
		c.MaxBytes, c.ReleaseOldest, c.MaxLinks, c.MaxKeptRate, c.AllSummaries = limit, early, links, limitRate, s.options.AllSummaries
		if stored {
			c.DiskBytes = 1 << 30
		}
		if tenants {
			c.TenantKeys = []string{sim.TenantKey}
		}
	}
	s.Fleet, s.checks = sim.New(0, nil), newChecks(s)
	s.Now, s.backend = 0, newBackend(s)
	s.Backend, s.Ending = s.backend.answer, s.checks.ending
	for range nodes {
		s.addNode(0)
	}
	s.Run(time.Second)
	s.drawTraffic(tenants, links > 0, limit < ample)
	s.MaxMessage = pick(s.random, 0, 0, 0, 512)
	if s.limited && limit == ample {
		s.drawCrowd()
	}
	for range pick(s.random, 0, 1, 2, 3, 4, 6) {
		s.at(s.Now+s.within(s.traffic), pick(s.random, s.faults(alone)...))
	}
	for range pick(s.random, 0, 0, 1, 2) {
		s.at(s.Now+s.within(s.traffic), pick(s.random, s.backend.possibleFaults()...))
	}
	s.changes.draw()
	if stored || s.changes.recalls {
		s.drawDiskFaults()
	}
	return s
}

// drawPolicies draws a set, and another to roll out, which is mostly an edit of the first.
func (s *story) drawPolicies(gateway []map[string]any) {
	draw := func() []map[string]any {
		return policytest.AnyPolicies(policytest.Small()).Example(int(s.random.Int32()))
	}
	first := draw()
	// The policies that people have, by themselves too: a drawn one mostly leaves the exchange nothing to save.
	if s.oneIn(3) {
		first = parse(pick(s.random, keepShare(50), keepSlow(100), keepLarge(3)))
	}
	for _, common := range []string{keepErrors, dropHealthPath} {
		if s.oneIn(2) {
			first = append(first, parse(common)...)
		}
	}
	s.limited = s.oneIn(10)
	if s.limited {
		first = append(first, parse(keepRate(30))...)
	}
	if s.oneIn(12) {
		first = append(first, parse("{name: spread, type: adaptive, adaptive: {keys: [url.path], spans_per_second: 10}}")...)
	}
	s.isGateway = s.oneIn(4)
	if s.isGateway {
		first, s.limited = gateway, false
	}
	second := slices.Clone(first)
	s.random.Shuffle(len(second), func(i, j int) { second[i], second[j] = second[j], second[i] })
	second = second[:pick(s.random, len(second), len(second), len(second)-1, 0)]
	for _, added := range draw()[:1] {
		added["name"] = "added"
		second = append(second, added)
	}
	s.options = policy.Options{AllSummaries: s.oneIn(3), RecordPolicies: s.oneIn(6), Thresholds: s.oneIn(6)}
	if s.isGateway {
		s.options = policy.Options{AllSummaries: true}
	}
	s.tell("summaries all %t; record_policies %t; record_threshold %t", s.options.AllSummaries, s.options.RecordPolicies, s.options.Thresholds)
	for i, raw := range [][]map[string]any{first, second} {
		s.configs[i] = must(policytest.Load(raw))
		s.tell("set %d: %s", i, strings.ReplaceAll(string(must(json.Marshal(raw))), `"`, ""))
	}
}

func (s *story) addNode(which int) *sim.Node {
	s.runs = append(s.runs, which)
	return s.Join(s.configure(len(s.Nodes), which))
}

// configure's result is called as each run of the node begins.
func (s *story) configure(i, which int) func(*core.Config) {
	return func(c *core.Config) {
		s.runs[i] = which
		s.checks.starting(i, which)
		s.replaySlowly(s.Nodes[i])
		// Only an adaptive policy has state, so the others can be shared.
		if s.sets[which] == nil || s.sets[which].NewAdaptiveRates(0) != nil {
			s.sets[which] = must(policy.Compile(s.configs[which], s.options))
		}
		c.Policies = s.sets[which]
		s.adjust(c)
	}
}

func (s *story) drawTraffic(tenants, links, heavy bool) {
	errorsOneIn := pick(s.random, 100, 10, 3, 1)
	for range 3 {
		byID := map[pcommon.TraceID]*trace{}
		whole := policytest.Traces(policytest.Small()).Example(int(s.random.Int32()))
		for _, td := range policytest.Apart(whole) {
			one := td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0)
			t := byID[one.TraceID()]
			if t == nil {
				t = &trace{}
				byID[one.TraceID()], s.traces = t, append(s.traces, t)
				s.drawID(t, tenants)
			}
			one.SetTraceID(t.id)
			if one.Status().Code() == ptrace.StatusCodeError {
				one.Status().SetCode(ptrace.StatusCodeUnset)
			}
			if heavy {
				noise := make([]byte, s.random.IntN(4000))
				_, _ = rand.NewChaCha8([32]byte{byte(s.random.Uint32()), 1: byte(len(s.traces))}).Read(noise)
				one.Attributes().PutEmptyBytes("noise").FromRaw(noise)
			}
			t.spans = append(t.spans, &span{td: td, trace: t, bad: s.backend.badUntil > 0 && s.oneIn(40)})
		}
	}
	for i, t := range s.traces {
		if s.oneIn(errorsOneIn) {
			pick(s.random, t.spans...).only().Status().SetCode(ptrace.StatusCodeError)
		}
		if s.isGateway {
			s.markAsSendersDo(t)
		}
		s.drawArrivals(t)
		start := t.spans[0].at
		// A keep by link that is over a window older than a trace would come before any veto.
		if target := s.traces[s.random.IntN(i+1)]; links && target.tenant == t.tenant && target.spans[0].at < start+s.wait/2 {
			pick(s.random, t.spans...).only().Links().AppendEmpty().SetTraceID(target.id)
			target.linkedTo = true
		}
		if s.oneIn(5) {
			t.straggler = &span{td: named("."), trace: t, at: start + 2*s.wait + s.within(s.ttl-s.wait)}
			t.straggler.only().SetTraceID(t.id)
		}
		for _, one := range t.all() {
			s.checks.number(one)
			s.schedule(one)
		}
	}
	s.checks.follow(s.traces)
}

// markAsSendersDo gives a trace some of what the gateway's policies look for, and of what only resembles that. Its root is still its first span.
func (s *story) markAsSendersDo(t *trace) {
	if s.oneIn(3) {
		pick(s.random, pick(s.random, example.Probes, example.NearProbes)...)(t.spans[0].only())
	}
	if s.oneIn(3) {
		mark := pick(s.random, slices.Sorted(maps.Keys(example.Failures))...)
		pick(s.random, pick(s.random, example.Failures[mark], example.NearFailures)...)(pick(s.random, t.spans...).only())
	}
	if s.oneIn(3) {
		// The trace is slow, although none of its spans is.
		late := pick(s.random, t.spans...).only()
		late.SetStartTimestamp(late.StartTimestamp() + pcommon.Timestamp(time.Second))
		late.SetEndTimestamp(late.EndTimestamp() + pcommon.Timestamp(time.Second))
	}
}

// drawCrowd adds traces of one span, which only use up budgets. They have no number, and no check follows them.
func (s *story) drawCrowd() {
	s.tell("a crowd comes too")
	for at := s.Now; at < s.Now+s.traffic; at += sim.Tick {
		s.at(at, func() {
			td, spans := emptyRequest()
			for range 40 {
				spans.AppendEmpty().SetTraceID(example.RandomID(s.random))
			}
			_ = pick(s.random, s.Nodes...).Give("", td) // it may be down
		})
	}
}

// drawID now and then gives a trace the id of another tenant's.
func (s *story) drawID(t *trace, tenants bool) {
	inBaseline := s.isGateway && s.oneIn(4)
	for drawn := false; !drawn || inBaseline && !s.checks.naive[0].set.Nominator.PresumesKeep(t.id); drawn = true {
		t.id = example.RandomID(s.random)
		t.id[0] = byte(len(s.traces))
	}
	if tenants {
		t.tenant = pick(s.random, "x", "y")
	}
	if before := s.traces[max(len(s.traces)-2, 0)]; tenants && before != t && s.oneIn(4) {
		t.id, t.tenant = before.id, before.tenant+"'"
	}
}

func (s *span) only() ptrace.Span {
	return s.td.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0)
}

// faults lists what can happen. Each draws its own node and length, and heals.
func (s *story) faults(alone bool) []func() {
	on := func(harm func(i int, n *sim.Node)) func() {
		return func() {
			if i := s.random.IntN(len(s.Nodes)); s.Nodes[i].Up && !s.Nodes[i].Stopping {
				harm(i, s.Nodes[i])
			}
		}
	}
	faults := []func(){
		on(s.crash), on(s.stop), on(s.reload), on(s.reload), s.rollOut,
		on(func(_ int, n *sim.Node) {
			longer := s.within(2 * time.Second)
			n.Latency += longer
			s.tell("%s's backend takes %v longer", n.Name, longer)
		}),
	}
	if alone {
		return faults
	}
	return append(faults, on(s.cut), on(s.cut), s.join, s.loseLog, s.loseMail, func() {
		s.tell("the log repeats messages")
		s.Repeats = func() bool { return s.oneIn(4) }
	}, on(func(_ int, n *sim.Node) {
		n.Lag = s.within(3 * sim.Tick)
		s.tell("%s reads %v late", n.Name, n.Lag)
	}))
}

// restart starts a node again some time after it has gone down.
func (s *story) restart(i int, n *sim.Node, after time.Duration) {
	run := n.Run
	s.at(s.Now+after+sim.Tick, func() {
		if n.Run != run { // it crashed as it stopped, and has been started for that
			return
		}
		if n.Up {
			s.restart(i, n, 0)
			return
		}
		s.tell("%s starts", n.Name)
		n.Start()
	})
}

func (s *story) crash(i int, n *sim.Node) {
	s.tell("%s crashes", n.Name)
	n.Crash()
	s.restart(i, n, s.within(pick(s.random, s.wait, s.wait, 2*s.timeout)))
}

func (s *story) stop(i int, n *sim.Node) {
	s.tell("%s is told to stop", n.Name)
	s.checks.watches[i].stopped = s.Now
	n.Stop()
	s.restart(i, n, s.within(3*s.wait))
}

func (s *story) reload(i int, n *sim.Node) { s.reloadTo(i, n, pick(s.random, 1, 1, 0)) }

func (s *story) reloadTo(i int, n *sim.Node, which int) {
	s.tell("%s reloads, with set %d", n.Name, which)
	s.checks.watches[i].reloads = true
	n.Reload(s.configure(i, which))
}

// replaySlowly now and then makes a node that has just started take a while to read the log as far as its own first message.
func (s *story) replaySlowly(n *sim.Node) {
	if usual := n.Lag; s.Now > 0 && s.Now/sim.Tick%4 == 0 && usual < slowReplay {
		s.tell("%s takes %v to replay the log", n.Name, slowReplay)
		n.Lag = slowReplay
		s.at(s.Now+slowReplay, func() { n.Lag = usual })
	}
}

func (s *story) rollOut() {
	pause := s.within(s.wait)
	for i, n := range s.Nodes {
		s.at(s.Now+sim.Tick+time.Duration(i)*pause, func() {
			if n.Up && !n.Stopping {
				s.reloadTo(i, n, 1)
			}
		})
	}
}

func (s *story) join() {
	which := pick(s.random, 0, 0, 1)
	n := s.addNode(which)
	s.tell("%s joins, with set %d", n.Name, which)
}

func (s *story) cut(_ int, n *sim.Node) {
	if length := s.within(pick(s.random, s.wait, 2*s.wait, 2*s.timeout, 3*s.timeout)) + sim.Tick; !n.Cut {
		s.tell("%s is cut off for %v", n.Name, length)
		n.Cut = true
		s.at(s.Now+length, func() { n.Cut = false })
	}
}

func (s *story) loseMail() {
	oneIn, length := pick(s.random, 1, 3, 20), s.within(3*s.timeout)+sim.Tick
	s.tell("one in %d messages outside the log is lost, for %v", oneIn, length)
	s.Loses = func() bool { return s.oneIn(oneIn) }
	s.at(s.Now+length, func() { s.Loses = nil })
}

func (s *story) loseLog() {
	s.tell("the log is lost")
	s.LoseLog()
}

// play stops at the first broken invariant.
func (s *story) play() {
	defer s.Close()
	defer func() { s.Ending = nil }()
	s.runOut()
	s.checks.afterFaults()
	s.changes.afterwards()
	s.checks.atEnd()
}

// runOut runs until every fault has healed and every table must be empty.
func (s *story) runOut() {
	for quiet := time.Duration(0); len(s.events) > 0 || quiet < s.wait || s.checks.busy; quiet += sim.Tick {
		if s.checks.broken != nil || len(s.events) == 0 && quiet > 10*time.Minute {
			break
		}
		for i := 0; i < len(s.events[s.Now]); i++ {
			s.events[s.Now][i]()
			quiet = 0
		}
		delete(s.events, s.Now)
		s.Run(sim.Tick)
		s.checks.afterStep()
		s.changes.afterStep()
	}
}
