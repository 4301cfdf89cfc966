package sim_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
)

const (
	// ratePeriod is the half minute over which a rate must hold.
	ratePeriod = 30 * time.Second
	// sdkBatch is the most spans that an SDK puts in one request.
	sdkBatch = 512
)

// A batching is how some SDKs send to a fleet.
type batching struct {
	nodes int
	// Each SDK sends once in every period, at its phase.
	period time.Duration
	phases []time.Duration
	// inTurn gives each request to the next node. Otherwise an SDK keeps to one.
	inTurn bool
	// shared has each SDK send some of the spans of every trace, as services that call each other do.
	shared bool
	wait   time.Duration
}

var batchings = map[string]batching{
	"5s":                     {nodes: 1, period: 5 * time.Second, wait: ratePeriod},
	"5s, short wait":         {nodes: 1, period: 5 * time.Second, phases: []time.Duration{3700 * time.Millisecond}, wait: 2 * time.Second},
	"1s":                     {nodes: 1, period: time.Second},
	"3s":                     {nodes: 1, period: 3 * time.Second},
	"10s":                    {nodes: 1, period: 10 * time.Second},
	"5s to one of 3":         {nodes: 3, period: 5 * time.Second, wait: 2 * time.Second},
	"5s to 3 in turn":        {nodes: 3, period: 5 * time.Second, inTurn: true, wait: ratePeriod},
	"2s to 6 in turn":        {nodes: 6, period: 2 * time.Second, inTurn: true},
	"10s to 3 in turn":       {nodes: 3, period: 10 * time.Second, inTurn: true},
	"3 SDKs, each to a node": {nodes: 3, period: 5 * time.Second, phases: []time.Duration{0, 300 * time.Millisecond, 2 * time.Second}},
	"2 services":             {nodes: 1, period: 5 * time.Second, phases: []time.Duration{0, 2 * time.Second}, shared: true, wait: 10 * time.Second},
	"3 services on 3 nodes":  {nodes: 3, period: 5 * time.Second, phases: []time.Duration{0, time.Second, 3 * time.Second}, shared: true, wait: ratePeriod},
	"3 SDKs at one moment":   {nodes: 3, period: 5 * time.Second, phases: []time.Duration{0, 0, 0}},
}

// A flow is traces of one kind, which is also the name of their spans.
type flow struct {
	kind      string
	perSecond float64
}

// sdks sends a fleet traces of one size, in batches.
type sdks struct {
	fleet
	batching
	spansPerTrace int
	random        *rand.Rand
	requests      int
	// queued has each SDK's spans since it last sent.
	queued [][]queuedSpan
	// owed is the spans of each kind that are too few for a trace yet.
	owed map[string]float64
	// sent counts spans by kind.
	sent map[string]int
}

type queuedSpan struct {
	id    pcommon.TraceID
	kind  string
	place int
}

// newSDKs gives a trace 2 spans under a small rate, and 10 under a large one.
func newSDKs(t *testing.T, b batching, rate int, configure func(*core.Config)) *sdks {
	if b.phases == nil {
		b.phases = []time.Duration{0}
	}
	b.wait = cmp.Or(b.wait, sim.Wait)
	f := fleetOf(t, b.nodes, func(c *core.Config) {
		c.Wait, c.TTL, c.Member.Heartbeat = b.wait, 4*b.wait, min(b.wait/10, time.Second)
		configure(c)
	})
	return &sdks{
		fleet: f, batching: b, spansPerTrace: min(max(rate/10, 2), 10), random: rand.New(rand.NewPCG(1, 1)), owed: map[string]float64{}, sent: map[string]int{},
		queued: make([][]queuedSpan, len(b.phases)),
	}
}

// run sends for a while, and returns when it ended.
func (s *sdks) run(d time.Duration, flows ...flow) time.Duration {
	for at := time.Duration(0); at < d; at += sim.Tick {
		for sdk, phase := range s.phases {
			if at%s.period == phase {
				s.gather(sdk, flows)
				s.flush(sdk)
			}
		}
		s.Run(sim.Tick)
	}
	return s.Now
}

// gather makes the traces that begin at one SDK in a period.
func (s *sdks) gather(sdk int, flows []flow) {
	var kinds []string
	for _, f := range flows {
		s.owed[f.kind] += f.perSecond * s.period.Seconds() / float64(len(s.phases))
		for ; s.owed[f.kind] >= float64(s.spansPerTrace); s.owed[f.kind] -= float64(s.spansPerTrace) {
			kinds = append(kinds, f.kind)
		}
	}
	s.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	for _, kind := range kinds {
		id := example.RandomID(s.random)
		for place := range s.spansPerTrace {
			to := sdk
			if s.shared {
				to = (sdk + place) % len(s.phases)
			}
			s.queued[to] = append(s.queued[to], queuedSpan{id, kind, place})
		}
	}
}

// flush sends one SDK's spans. A trace may straddle two requests.
func (s *sdks) flush(sdk int) {
	for batch := range slices.Chunk(s.queued[sdk], sdkBatch) {
		td, spans := emptyRequest()
		for _, q := range batch {
			span := spans.AppendEmpty()
			span.SetTraceID(q.id)
			span.SetName(q.kind)
			span.Attributes().PutStr("kind", q.kind)
			span.SetStartTimestamp(pcommon.Timestamp(1_800_000_000*time.Second + s.Now))
			span.SetEndTimestamp(span.StartTimestamp() + pcommon.Timestamp(20*time.Millisecond))
			s.sent[q.kind]++
			if q.kind == "error" && q.place == 0 {
				span.Status().SetCode(ptrace.StatusCodeError)
			}
		}
		node := sdk
		if s.inTurn {
			node = s.requests
		}
		s.give(node%s.nodes, td)
		s.requests++
	}
	s.queued[sdk] = nil
}

// finish waits for every verdict, and checks that what was kept is whole.
func (s *sdks) finish() {
	s.run(s.period)
	s.Run(s.wait)
	s.settle()
	s.requireWhole(s.spansPerTrace)
}

func (s *sdks) kept(kind string) (spans int) {
	for _, e := range s.Exports {
		for span := range replay.Spans(e.Traces) {
			if span.Name() == kind {
				spans++
			}
		}
	}
	return spans
}

func isError(span ptrace.Span) bool { return span.Name() == "error" }

// eachBatching runs a test at a small rate. Where it matters that batches are cut into requests, it runs it at a large one too.
func eachBatching(t *testing.T, test func(t *testing.T, b batching, rate int)) {
	for name, b := range batchings {
		for _, rate := range []int{20, 300} {
			if rate > 20 && !b.inTurn && !b.shared {
				continue
			}
			t.Run(fmt.Sprint(name, "/", rate), func(t *testing.T) {
				t.Parallel()
				test(t, b, rate)
			})
		}
	}
}

func halfForErrors(rate int) string {
	return fmt.Sprintf("{name: budget, type: composite, composite: {max_total_spans_per_second: %d, composite_sub_policy: [%s, {name: rest, type: always_sample}], "+
		"rate_allocation: [{policy: errors, percent: 50}, {policy: rest, percent: 50}]}}", rate, keepErrors)
}

// rateHolders are all the ways to ask for so many spans a second.
var rateHolders = map[string]func(c *core.Config, rate int){
	"cap": func(c *core.Config, rate int) {
		c.Policies, c.MaxKeptRate = compile(policy.Options{}, keepErrors), float64(rate)
	},
	"cap beside a drop": func(c *core.Config, rate int) {
		c.Policies, c.MaxKeptRate = compile(policy.Options{}, keepErrors, dropHealthPath), float64(rate)
	},
	"cap below a limiter": func(c *core.Config, rate int) {
		c.Policies, c.MaxKeptRate = compile(policy.Options{}, keepRate(3*rate)), float64(rate)
	},
	"rate_limiting": func(c *core.Config, rate int) { with(keepRate(rate))(c) },
	"bytes_limiting": func(c *core.Config, rate int) {
		const bytesPerSpan = 69
		with(fmt.Sprintf("{name: bytes, type: bytes_limiting, bytes_limiting: {bytes_per_second: %d}}", rate*bytesPerSpan))(c)
	},
	"composite": func(c *core.Config, rate int) { with(halfForErrors(rate))(c) },
	"adaptive": func(c *core.Config, rate int) {
		with(fmt.Sprintf("{name: spread, type: adaptive, adaptive: {keys: [kind], spans_per_second: %d}}", rate))(c)
	},
}

// A storm meets a fleet that has just started. It is followed by calm, and by a larger one.
func TestBurstsAreHeldToTheRate(t *testing.T) {
	for name, configure := range rateHolders {
		t.Run(name, func(t *testing.T) {
			eachBatching(t, func(t *testing.T, b batching, rate int) {
				s, r := newSDKs(t, b, rate, func(c *core.Config) { configure(c, rate) }), float64(rate)
				first := s.run(ratePeriod, flow{"error", 4 * r})
				second := s.run(ratePeriod, flow{"error", 4 * r})
				s.run(ratePeriod, flow{"error", r / 10})
				again := s.run(ratePeriod, flow{"error", 10 * r})
				s.finish()
				t.Logf("of the rate: %.2f at first, then %.2f, and %.2f after calm", s.keptRate(first, ratePeriod)/r, s.keptRate(second, ratePeriod)/r, s.keptRate(again, ratePeriod)/r)
				assert.InEpsilon(t, r, s.keptRate(first, ratePeriod), 0.2, "the first half minute")
				assert.InEpsilon(t, r, s.keptRate(second, ratePeriod), 0.2, "the second")
				assert.InEpsilon(t, r, s.keptRate(again, ratePeriod), 0.2, "after calm")
			})
		})
	}
}

func TestBurstsUnderTheRateLoseNothing(t *testing.T) {
	for name, configure := range rateHolders {
		t.Run(name, func(t *testing.T) {
			eachBatching(t, func(t *testing.T, b batching, rate int) {
				s := newSDKs(t, b, rate, func(c *core.Config) { configure(c, rate) })
				s.run(ratePeriod, flow{"error", 0.9 * float64(rate)})
				atFirst := s.sent["error"]
				end := s.run(ratePeriod, flow{"error", 0.9 * float64(rate)})
				later, slack := float64(s.sent["error"]-atFirst), 0.5
				s.finish()
				if name == "adaptive" {
					slack = later / 100 // its chances rest on an estimate of the rate
				}
				assert.InDelta(t, later, s.keptRate(end, ratePeriod)*ratePeriod.Seconds(), slack)
				// These cannot wait for peers, or for the next batch, to show that a large first one is no storm.
				if name == "adaptive" || strings.HasPrefix(name, "cap") && b.nodes > 1 && b.period > 5*time.Second {
					assert.InEpsilon(t, s.sent["error"], s.kept("error"), 0.15)
				} else {
					assert.Equal(t, s.sent["error"], s.kept("error"))
				}
			})
		})
	}
}

// These are like the policies of preset:gateway. The baseline wants a fifth of the cap, and waits for its verdicts while errors do not.
func TestBurstsAreHeldToTheGatewaysCap(t *testing.T) {
	const notAProbe = "{type: not, not: {not_sub_policy: {type: health_check}}}"
	policies := []string{
		keepErrors, "{name: http-5xx, type: failure, failure: {marks: [http_status]}}",
		"{name: slow, type: and, and: {and_sub_policy: [" + keepSlow(10_000) + ", " + notAProbe + "]}}",
		"{name: baseline, type: and, and: {and_sub_policy: [{type: probabilistic, probabilistic: {sampling_percentage: 5, record_odds: true}}, " + notAProbe + "]}}",
	}
	eachBatching(t, func(t *testing.T, b batching, rate int) {
		r := float64(rate)
		s := newSDKs(t, b, rate, func(c *core.Config) {
			c.Policies, c.AllSummaries, c.MaxKeptRate = compile(policy.Options{AllSummaries: true}, policies...), true, r
		})
		calm := s.run(ratePeriod, flow{"fine", 4 * r}, flow{"error", r / 4})
		few := s.sent["error"]
		first, second := s.run(ratePeriod, flow{"fine", 4 * r}, flow{"error", 4 * r}), s.run(ratePeriod, flow{"fine", 4 * r}, flow{"error", 4 * r})
		s.finish()
		assert.InDelta(t, few, ratePeriod.Seconds()*s.keptRateOf(calm, ratePeriod, isError), 0.5, "under the cap")
		t.Logf("of the rate: %.2f after calm, then %.2f", s.keptRate(first, ratePeriod)/r, s.keptRate(second, ratePeriod)/r)
		assert.InEpsilon(t, r, s.keptRate(first, ratePeriod), 0.2, "after calm")
		assert.InEpsilon(t, r, s.keptRate(second, ratePeriod), 0.2, "the second half minute")
	})
}

func TestBurstsLeaveAShareItsAllowance(t *testing.T) {
	for name, errors := range map[string]float64{"few errors": 0.24, "nearly their share": 0.45, "an error storm": 2} {
		t.Run(name, func(t *testing.T) {
			eachBatching(t, func(t *testing.T, b batching, rate int) {
				s, r := newSDKs(t, b, rate, with(halfForErrors(rate))), float64(rate)
				flows := []flow{{"error", errors * r}, {"fine", 8 * r}}
				first, second := s.run(ratePeriod, flows...), s.run(ratePeriod, flows...)
				s.finish()
				t.Logf("of the rate: %.2f at first, then %.2f", s.keptRate(first, ratePeriod)/r, s.keptRate(second, ratePeriod)/r)
				assert.InEpsilon(t, r, s.keptRate(first, ratePeriod), 0.2, "the first half minute")
				assert.InEpsilon(t, r, s.keptRate(second, ratePeriod), 0.2, "the second")
				if errors < 0.5 {
					assert.Equal(t, s.sent["error"], s.kept("error"))
				} else {
					assert.InEpsilon(t, r/2, s.keptRateOf(second, ratePeriod, isError), 0.2, "errors")
				}
			})
		})
	}
}

// Each trace is a limiter's candidate before its error comes.
func TestCapHoldsErrorsThatALimiterHasNominated(t *testing.T) {
	f, random := fleetOf(t, 1, func(c *core.Config) {
		c.Policies, c.MaxKeptRate = compile(policy.Options{}, keepErrors, keepRate(10)), 20
	}), rand.New(rand.NewPCG(1, 1))
	for range 60 {
		td, spans := emptyRequest()
		for range 40 {
			spans.AppendEmpty().SetTraceID(example.RandomID(random))
		}
		f.give(0, td)
		f.Run(time.Second)
		for _, span := range spans.All() {
			span.Status().SetCode(ptrace.StatusCodeError)
		}
		f.give(0, td)
	}
	f.settle()
	f.requireWhole(2)
	assert.InEpsilon(t, 60*20, len(f.spans()), 0.2)
}

// With a drop, a window's worth of admitted traces waits, and a reload brings them all back at once.
func TestCapGoesOnAfterAReload(t *testing.T) {
	for name, c := range map[string]struct{ offered, want float64 }{"under it": {16, 16}, "over it": {200, 20}} {
		t.Run(name, func(t *testing.T) {
			configure := func(c *core.Config) {
				c.Wait, c.TTL = ratePeriod, 4*ratePeriod
				rateHolders["cap beside a drop"](c, 20)
			}
			s := newSDKs(t, batchings["5s"], 20, configure)
			s.run(ratePeriod, flow{"error", c.offered})
			before := s.run(ratePeriod, flow{"error", c.offered})
			s.Nodes[0].Reload(configure)
			after := s.run(ratePeriod, flow{"error", c.offered})
			s.finish()
			assert.InEpsilon(t, c.want, s.keptRate(before, ratePeriod), 0.05)
			assert.InEpsilon(t, c.want, s.keptRate(after, ratePeriod), 0.2)
		})
	}
}

func TestBurstsAreCutToAnExplicitBurstCapacity(t *testing.T) {
	for _, name := range []string{"5s", "3 SDKs at one moment"} {
		for capacity, want := range map[int]int{40: 6 * 40, 400: 400 + 25*20} {
			s := newSDKs(t, batchings[name], 20, with(fmt.Sprintf("{name: rate, type: rate_limiting, rate_limiting: {spans_per_second: 20, burst_capacity: %d}}", capacity)))
			s.run(ratePeriod, flow{"fine", 200})
			s.finish()
			assert.InEpsilon(t, want, s.kept("fine"), 0.05, "%s, %d", name, capacity)
		}
	}
}

// Each trace fails on two nodes, 4 s apart. The second may have room for one that the first had none for.
func TestCapCountsOnlyTracesThatItLetGo(t *testing.T) {
	f := fleetOf(t, 2, func(c *core.Config) { rateHolders["cap"](c, 20) })
	random := rand.New(rand.NewPCG(1, 1))
	const rounds, traces = 6, 400
	for range rounds {
		td, spans := emptyRequest()
		for range traces {
			span := spans.AppendEmpty()
			span.SetTraceID(example.RandomID(random))
			span.Status().SetCode(ptrace.StatusCodeError)
		}
		f.give(0, td)
		f.Run(4 * time.Second)
		f.give(1, td)
		f.Run(time.Second)
	}
	f.settle()
	f.requireWhole(2)
	require.NotEmpty(t, f.spans())
	for i := range f.Nodes {
		assert.EqualValues(t, rounds*traces-len(f.spans())/2, f.stats(i).Capped)
	}
}
