package status

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/status"
)

const (
	keepErrors = "name: errors, type: status_code, status_code: {status_codes: [ERROR]}"
	keepAll    = "name: share, type: probabilistic, probabilistic: {sampling_percentage: 100}"
	keepTenth  = "name: share, type: probabilistic, probabilistic: {sampling_percentage: 10}"
	dropHealth = "name: health, type: drop, drop: {drop_sub_policy: [{type: string_attribute, string_attribute: {key: path, values: [/health]}}]}"
)

var (
	theID               = pcommon.TraceID{1}
	fine, failed, check = example.Plain, example.Failed, example.Attr("path", "/health")
)

// cores are three real ones, on the simulator's clock.
type cores struct {
	*sim.Fleet
	t         *testing.T
	configure func(*core.Config)
}

func newCores(t *testing.T, change func(*core.Config), policies ...string) cores {
	f := cores{t: t, configure: func(c *core.Config) {
		c.Policies = example.Compile(t, policy.Options{}, policies...)
		if change != nil {
			change(c)
		}
	}}
	f.Fleet = sim.New(3, f.configure)
	t.Cleanup(f.Close)
	return f
}

func withRecall(c *core.Config) {
	c.KeepFor, c.DiskBytes = 10*time.Minute, 1<<30
}

func (f cores) sendOf(node int, id pcommon.TraceID, spans ...example.SpanOption) {
	td := ptrace.NewTraces()
	example.AppendTrace(td, id, spans...)
	require.NoError(f.t, f.Nodes[node].Give("", td))
}

func (f cores) send(node int, spans ...example.SpanOption) { f.sendOf(node, theID, spans...) }

// ask requires every node that can hear the others to give the same answer.
func (f cores) ask(id pcommon.TraceID) (e explanation) {
	f.t.Helper()
	var pending []func() status.FleetAnswers[status.TraceFindings]
	for _, n := range f.Nodes {
		if n.Up && !n.Cut && n.Config.Member.Features != 0 {
			pending = append(pending, n.Explain(id))
		}
	}
	f.Run(4 * sim.Tick)
	for i, answers := range pending {
		all := explain(answers())
		require.Len(f.t, all, 1)
		explanationWriter{&all[0], status.Snapshot{Coordinator: &status.Coordinator{Reachable: true}, Live: new(status.Live)}}.write()
		if gist := func(e explanation) string { return fmt.Sprint(e.Outcome, e.State, e.Policies, e.Nodes, e.NoAnswer) }; i > 0 {
			require.Equal(f.t, gist(e), gist(all[0]))
		}
		e = all[0]
	}
	return e
}

func (f cores) sees(want outcome, texts ...string) explanation {
	f.t.Helper()
	e := f.ask(theID)
	told := e.Headline + "\n" + strings.Join(e.Details, "\n")
	assert.Equal(f.t, want, e.Outcome, told)
	for _, text := range texts {
		assert.Contains(f.t, told, text)
	}
	return e
}

func TestAnIDThatWasNeverSentIsNotKept(t *testing.T) {
	f := newCores(t, nil, keepAll)
	assert.Equal(t, traceUnknown, f.sees(neverReceived, "No span of this trace was received.", `policy "share" keeps this id`).State)
	f.send(1, fine)
	f.Run(time.Second)
	assert.Equal(t, status.TraceKeptByID, f.sees(kept, `Kept by policy "share"`, "taken 1 span").State)
}

func TestADroppedTraceIsDroppedOnEveryNode(t *testing.T) {
	f := newCores(t, nil, keepErrors)
	f.send(0, fine, fine)
	f.send(1, fine)
	f.sees(waiting, "Still waiting")
	f.Run(10 * time.Minute)
	e := f.sees(dropped, `Recall is off on nodes "n0" and "n1"`)
	assert.Equal(t, status.TraceDropped, e.State)
	assert.Equal(t, []nodeCounts{{"n0", status.Counts{Received: 2, Dropped: 2}}, {"n1", status.Counts{Received: 1, Dropped: 1}}}, e.Nodes)
}

func TestRecallHasADroppedTraceUntilItIsAskedForOrOld(t *testing.T) {
	f, other := newCores(t, withRecall, keepErrors), pcommon.TraceID{2}
	f.send(0, fine, fine)
	f.sendOf(0, other, fine)
	f.Run(2 * sim.Wait)
	f.sees(dropped, "Recall still has 2 spans")
	f.Nodes[0].Crash()
	f.Nodes[0].Start()
	f.Run(time.Second)
	f.sees(dropped, "Recall still has 2 spans")
	f.Nodes[2].Ask(theID)
	f.Run(time.Second)
	assert.False(t, f.sees(kept, "Kept by recall", "taken 2 spans").Partial)

	f.sendOf(1, other, fine)
	f.Run(12 * time.Minute)
	assert.Contains(t, f.ask(other).Details, "Recall no longer has what was dropped.")
}

func TestAKeptTraceIsExplainedFromTheJournalAfterARestart(t *testing.T) {
	f := newCores(t, withRecall, keepErrors)
	f.send(0, failed, fine)
	f.Run(5 * time.Minute)
	f.LoseLog()
	for _, n := range f.Nodes {
		n.Crash()
		n.Start()
	}
	f.Run(2 * time.Second)
	assert.Equal(t, status.Counts{Received: 2}, f.sees(kept, `Kept by policy "errors"`, "taken 2 spans").Fleet)
}

func TestVerdictsAreExplainedLongAfterTheirTTLAndAReload(t *testing.T) {
	f, other := newCores(t, nil, dropHealth, keepErrors), pcommon.TraceID{2}
	f.send(0, failed)
	f.send(1, fine)
	f.sendOf(0, other, failed)
	f.sendOf(1, other, check)
	f.Run(time.Second)
	f.sees(waiting, "it is a candidate")
	for range 3 {
		f.Run(3 * sim.Wait)
		assert.Equal(t, status.Counts{Received: 2}, f.sees(kept, `Kept by policy "errors"`, "taken 2 spans").Fleet)
		e := f.ask(other)
		assert.Equal(t, `vetoed Vetoed by policy "health" 2`, fmt.Sprint(e.Outcome, " ", e.Headline, " ", e.Fleet.Dropped))
		for _, n := range f.Nodes {
			n.Reload(f.configure)
		}
		f.Run(time.Minute)
	}
}

func TestAKeptTraceThatDoesNotArriveSaysWhy(t *testing.T) {
	f, answer := newCores(t, nil, keepErrors), errors.New("503 Service Unavailable")
	f.Backend = func(n *sim.Node, _ sim.Export) error { return map[string]error{"n1": answer}[n.Name] }
	f.send(0, failed)
	f.send(1, fine, fine)
	f.Run(time.Second)
	f.sees(notDelivered, "but not delivered yet", "503", "taken 1 span")
	answer = consumererror.NewPermanent(errors.New("400 Bad Request"))
	f.Run(time.Minute)
	f.sees(notDelivered, "but not delivered yet", "400 Bad Request")
	other := pcommon.TraceID{2}
	f.Backend = func(_ *sim.Node, e sim.Export) error {
		return map[bool]error{true: answer}[e.ResourceSpans().At(0).ScopeSpans().At(0).Spans().At(0).TraceID() != other]
	}
	for range 30 {
		f.sendOf(1, other, failed)
		f.Run(time.Second)
	}
	assert.Equal(t, status.TraceKept, f.sees(notDelivered, "2 spans of it will never arrive", "400 Bad Request").State)
}

func TestALateErrorKeepsAPart(t *testing.T) {
	f := newCores(t, nil, keepErrors)
	f.send(0, fine)
	f.Run(10 * time.Minute)
	f.send(1, failed)
	f.Run(time.Second)
	assert.True(t, f.sees(kept, "but only in part").Partial)
}

func TestNothingIsClaimedForANodeThatDoesNotAnswer(t *testing.T) {
	f := newCores(t, nil, keepErrors)
	f.send(2, fine)
	f.Nodes[2].Cut = true
	assert.Equal(t, []string{"n2"}, f.sees(unknown, `No answer came from node "n2"`).NoAnswer)
	f.Run(5 * time.Minute)
	f.sees(unknown, `No answer came from node "n2"`)
	f.LoseLog()
	f.Nodes[0].Crash()
	f.Nodes[0].Start()
	f.Run(2 * time.Second)
	f.sees(unknown, `No answer came from node "n2"`)
	f.Nodes[2].Crash()
	f.Nodes[2].Cut = false
	f.Nodes[2].Start()
	f.Run(2 * time.Second)
	assert.Less(t, f.sees(tooOld, "too old to know").Remembers, status.Seconds(3))

	old := f.Join(func(c *core.Config) { f.configure(c); c.Member.Features = 0 })
	old.Lag = time.Hour // it can read nothing that the others write
	f.Run(time.Second)
	assert.Equal(t, []string{"n3"}, f.sees(unknown, `No answer came from node "n3"`).NoAnswer)
}

func TestATraceBeyondTheHistoryIsTooOld(t *testing.T) {
	f, random := newCores(t, func(c *core.Config) { c.MaxBytes = 1 << 20 }, keepErrors), rand.New(rand.NewPCG(1, 1))
	f.send(0, fine)
	for range 600 {
		for range 10 {
			f.sendOf(0, example.RandomID(random), fine)
		}
		f.Run(sim.Tick)
	}
	assert.Greater(t, f.sees(tooOld, "No span of this trace was received in the last").Remembers, status.Seconds(10))
}

// What is explained is set beside what the backend has, in a storm of errors under a cap.
func TestEveryExplanationAgreesWithTheBackend(t *testing.T) {
	for name, policies := range map[string][]string{"at once": {keepErrors, keepTenth}, "with a drop": {dropHealth, keepErrors, keepTenth}} {
		t.Run(name, func(t *testing.T) {
			f, random := newCores(t, func(c *core.Config) { c.MaxKeptRate = 20 }, policies...), rand.New(rand.NewPCG(2, 2))
			var ids []pcommon.TraceID
			for range 400 {
				ids = append(ids, example.RandomID(random))
				for range 3 {
					f.sendOf(random.IntN(3), ids[len(ids)-1], []example.SpanOption{fine, fine, fine, fine, failed, failed, failed, check}[random.IntN(8)])
				}
				f.Run(time.Duration(len(ids)%4/3) * sim.Tick)
			}
			f.Run(3 * sim.Wait)
			arrived, seen := map[pcommon.TraceID]int64{}, map[outcome]int{}
			for _, e := range f.Exports {
				for span := range replay.Spans(e.Traces) {
					arrived[span.TraceID()]++
				}
			}
			for _, id := range ids {
				e := f.ask(id)
				seen[e.Outcome]++
				require.EqualValues(t, 3, e.Fleet.Received, e.Headline)
				require.Equal(t, arrived[id] > 0, e.Outcome == kept, e.Headline)
				require.Equal(t, arrived[id], e.Fleet.Received-e.Fleet.Dropped, e.Headline)
			}
			for _, o := range []outcome{kept, dropped, capped} {
				assert.Positive(t, seen[o], o)
			}
		})
	}
}
