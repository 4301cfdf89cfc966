package sim_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/otlp"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/policy/policytest"
)

// logFleet is nodes that sample logs, and a backend that counts each record by its tenant and body.
type logFleet struct {
	*sim.Fleet
	t         *testing.T
	configure func(*core.Config)
	arrived   map[string]int
	isDown    bool
}

func newLogFleet(t *testing.T, nodes int, change func(*core.Config), policies ...string) *logFleet {
	f := &logFleet{t: t, arrived: map[string]int{}, configure: func(c *core.Config) {
		c.TenantKeys, c.LogRules = []string{sim.TenantKey}, otlp.LogRules{SendFrom: plog.SeverityNumberWarn}
		c.HasLogs = true
		change(c)
		c.Policies = must(policy.Compile(must(policytest.Load(parse(policies...))), policy.Options{AllSummaries: c.AllSummaries, TenantKeys: c.TenantKeys}))
	}}
	f.Fleet = sim.New(nodes, f.configure)
	t.Cleanup(f.Close)
	f.LogBackend = func(tenant string, ld plog.Logs) error {
		if f.isDown {
			return errors.New("the backend of logs is down")
		}
		for record := range otlp.LogRecords(ld) {
			f.arrived[tenant+"/"+record.Body().Str()]++
		}
		return nil
	}
	return f
}

func addLog(ld plog.Logs, id pcommon.TraceID, severity plog.SeverityNumber, body string) plog.Logs {
	record := ld.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty()
	record.SetTraceID(id)
	record.SetSeverityNumber(severity)
	record.Body().SetStr(body)
	return ld
}

// run checks conservation and memory after each step.
func (f *logFleet) run(d time.Duration) {
	for end := f.Now + d; f.Now < end; {
		f.Run(sim.Tick)
		for _, n := range f.Nodes {
			if s := n.Stats().Logs; n.Up {
				require.Equal(f.t, s.Received+s.Recalled, s.Waiting()+s.Export.Exported+s.Dropped+s.Lost, "conservation on %s", n.Name)
				require.LessOrEqual(f.t, n.Logs.Account.Used(), n.Logs.Account.Limit())
			}
		}
	}
}

// keptTraces has each as its tenant and id.
func (f *logFleet) keptTraces() map[string]bool {
	kept := map[string]bool{}
	for _, e := range f.Exports {
		for span := range replay.Spans(e.Traces) {
			kept[e.Tenant+"/"+span.TraceID().String()] = true
		}
	}
	return kept
}

func (f *logFleet) requireEmpty() {
	for _, n := range f.Nodes {
		require.Zero(f.t, new(n.Stats().Logs).Waiting())
		require.Zero(f.t, n.Logs.Account.Used())
	}
}

const baselineOfHealthy = `{name: baseline, type: and, and: {and_sub_policy: [{type: probabilistic, probabilistic: {sampling_percentage: 40}},
	{type: not, not: {not_sub_policy: {type: string_attribute, string_attribute: {key: url.path, values: [/health]}}}}]}}`

type sentLog struct {
	trace        string
	isSentAnyway bool
}

// playLogs sends traces of two tenants, whose spans and logs come in any order, to any nodes. The seed decides all, so that leaving the logs out changes nothing else.
func playLogs(t *testing.T, seed uint64, withLogs bool) (f *logFleet, sent map[string]sentLog, crashed bool) {
	random, sent := rand.New(rand.NewPCG(seed, 27)), map[string]sentLog{}
	nodes, hasJournal, allSummaries, fault := 1+random.IntN(4), random.IntN(2) == 0, random.IntN(2) == 0, random.IntN(5)
	f = newLogFleet(t, nodes, func(c *core.Config) {
		c.AllSummaries, c.Member.Alone = allSummaries, nodes == 1
		if hasJournal {
			c.DiskBytes, c.KeepFor = 1<<30, time.Hour
		}
	}, [][]string{
		{keepErrors}, {keepErrors, keepShare(30)}, {keepErrors, baselineOfHealthy}, {keepErrors, keepShare(30), dropHealthPath}, {keepErrors, keepLarge(3)}, {keepRate(5)},
	}[random.IntN(6)]...)
	const steps, spread = 150, int(sim.Wait / sim.Tick / 2)
	due := map[int][]func(){}
	for i := range 80 {
		id, first := example.RandomID(random), random.IntN(steps-spread)
		at := func(do func(n *sim.Node) error) {
			step, node := first+random.IntN(spread), random.IntN(nodes)
			try := func() {
				if err := do(f.Nodes[node]); err != nil {
					require.ErrorIs(t, err, sim.ErrDown)
					require.NoError(t, do(f.Nodes[(node+1)%nodes]))
				}
			}
			due[step] = append(due[step], try)
		}
		for _, tenant := range []string{"red", "blue"}[:1+random.IntN(2)] {
			for range 1 + random.IntN(3) {
				td := named("a" + string("!h......"[random.IntN(8)]))
				for span := range replay.Spans(td) {
					span.SetTraceID(id)
					span.SetSpanID(pcommon.SpanID{byte(random.Uint32()), byte(random.Uint32()), 1})
				}
				at(func(n *sim.Node) error { return n.Give(tenant, td) })
			}
			for request := range 3 {
				ld := plog.NewLogs()
				for j := range 1 + random.IntN(3) {
					severity, own := []plog.SeverityNumber{9, 9, 9, 0, 13, 17}[random.IntN(6)], []pcommon.TraceID{id, {}}[random.IntN(10)/9]
					body := fmt.Sprint(i, " ", request, " ", j)
					addLog(ld, own, severity, body)
					sent[tenant+"/"+body] = sentLog{tenant + "/" + id.String(), severity >= 13 || own.IsEmpty()}
				}
				at(func(n *sim.Node) error {
					if withLogs {
						return n.GiveLogs(tenant, ld)
					}
					return nil
				})
			}
		}
	}
	faultAt := random.IntN(steps)
	for step := range steps {
		for _, do := range due[step] {
			do()
		}
		switch n := f.Nodes[0]; {
		case step != faultAt:
		case fault == 1:
			n.Reload(f.configure)
		case fault == 2 && hasJournal:
			n.Crash()
			n.Start()
			crashed = true
		case fault == 3:
			f.isDown = true
		}
		f.run(sim.Tick)
	}
	f.run(3 * sim.Wait)
	f.isDown = false
	f.run(3 * sim.Wait)
	return f, sent, crashed || fault == 1
}

func TestLogsFollowTheirTraces(t *testing.T) {
	t.Parallel()
	followed := 0
	for seed := range uint64(logSeeds) {
		f, sent, restarted := playLogs(t, seed, true)
		kept := f.keptTraces()
		for body, log := range sent {
			switch arrived := f.arrived[body]; {
			case log.isSentAnyway || kept[log.trace]:
				require.Positive(t, arrived, "seed %d: %s of %s is missing", seed, body, log.trace)
				require.True(t, arrived == 1 || restarted, "seed %d: %s came twice", seed, body)
				followed++
			default:
				require.Zero(t, arrived, "seed %d: %s is of %s, which was dropped", seed, body, log.trace)
			}
		}
		f.requireEmpty()
		if without, _, _ := playLogs(t, seed, false); !restarted {
			require.Equal(t, without.keptTraces(), kept, "seed %d", seed)
			require.Equal(t, []sim.Traffic{without.Published, without.Sent}, []sim.Traffic{f.Published, f.Sent}, "seed %d", seed)
		}
	}
	assert.Greater(t, followed, 100*logSeeds)
}

const logSeeds = 120

func withJournal(c *core.Config) { c.DiskBytes, c.KeepFor = 1<<30, time.Hour }

func TestDroppedLogsComeBackOnceWithTheirTrace(t *testing.T) {
	f := newLogFleet(t, 2, withJournal, keepErrors)
	for _, tenant := range []string{"red", "blue"} {
		ld := addLog(addLog(addLog(plog.NewLogs(), pcommon.TraceID{'a'}, 9, "asked"), pcommon.TraceID{'a'}, 13, "warning"), pcommon.TraceID{'b'}, 9, "late")
		require.NoError(t, f.Nodes[1].GiveLogs(tenant, ld))
	}
	require.NoError(t, f.Nodes[0].Give("red", named("a")))
	f.run(2 * sim.Wait)
	require.Equal(t, map[string]int{"red/warning": 1, "blue/warning": 1}, f.arrived)
	f.Nodes[1].Crash()
	f.Nodes[1].Start()
	f.run(sim.Wait)
	for _, spans := range []uint64{1, 0} {
		answers := f.Nodes[0].Ask(pcommon.TraceID{'a'})
		require.NoError(t, f.Nodes[0].Give("red", named("b!")))
		f.run(sim.Wait)
		require.Equal(t, map[string]int{"red/warning": 1, "blue/warning": 1, "red/asked": 1, "blue/asked": 1, "red/late": 1}, f.arrived)
		assert.Equal(t, spans, answers[f.Nodes[0].Fleet.ID].Spans[0]+answers[f.Nodes[1].Fleet.ID].Spans[0], "logs are not counted as spans")
	}
	f.requireEmpty()
}

func TestAnErrorLogKeepsItsTraceOnlyIfAsked(t *testing.T) {
	for _, keeps := range []bool{false, true} {
		f := newLogFleet(t, 3, func(c *core.Config) { c.LogRules.ErrorKeepsTrace = keeps }, keepErrors, dropHealthPath)
		require.NoError(t, f.Nodes[0].Give("red", named("a", "bh")))
		for _, id := range []pcommon.TraceID{{'a'}, {'b'}} {
			require.NoError(t, f.Nodes[1].GiveLogs("red", addLog(plog.NewLogs(), id, 9, "info "+string(id[:1]))))
			require.NoError(t, f.Nodes[2].GiveLogs("red", addLog(plog.NewLogs(), id, 17, "error "+string(id[:1]))))
		}
		f.run(3 * sim.Wait)
		logs, traces := map[string]int{"red/error a": 1, "red/error b": 1}, map[string]bool{}
		if keeps {
			logs["red/info a"], traces["red/"+pcommon.TraceID{'a'}.String()] = 1, true
		}
		assert.Equal(t, logs, f.arrived)
		assert.Equal(t, traces, f.keptTraces())
	}
}

// The logs are several times the memory and the disk, and their backend is down or they are all dropped.
func TestAFloodOfLogsCostsNoSpan(t *testing.T) {
	for name, c := range map[string]struct {
		diskBytes int64
		severity  plog.SeverityNumber
		refuses   bool
	}{"in memory": {0, 13, true}, "on disk": {16 << 20, 13, true}, "dropped": {16 << 20, 9, false}} {
		t.Run(name, func(t *testing.T) {
			f := newLogFleet(t, 1, func(config *core.Config) {
				config.MaxBytes, config.DiskBytes, config.KeepFor, config.Member.Alone = 8<<20, c.diskBytes, time.Hour, true
			}, keepErrors)
			n, random, taken, refused := f.Nodes[0], rand.New(rand.NewPCG(1, 1)), 0, 0
			f.isDown = true
			require.NoError(t, n.Give("red", named("old")))
			for range 1200 {
				var body strings.Builder
				for body.Len() < 40<<10 {
					fmt.Fprintf(&body, "%x", random.Uint64())
				}
				if n.GiveLogs("red", addLog(plog.NewLogs(), example.RandomID(random), c.severity, body.String())) == nil {
					taken++
				} else {
					refused++
				}
				require.NoError(t, n.Give("red", named("e!")))
				f.run(sim.Tick)
			}
			assert.Equal(t, c.refuses, refused > 600, refused)
			assert.EqualValues(t, 1200, n.Delivered)
			n.Ask(pcommon.TraceID{'o'})
			f.isDown = false
			f.run(6 * sim.Wait)
			assert.Equal(t, c.diskBytes > 0, n.Delivered == 1201, "the oldest dropped span is still there")
			assert.Equal(t, c.refuses, len(f.arrived) == taken)
			f.requireEmpty()
		})
	}
}

func TestAFloodOfErrorLogsThatKeepTracesCostsNoSpan(t *testing.T) {
	f := newLogFleet(t, 1, func(c *core.Config) { c.MaxBytes, c.Member.Alone, c.LogRules.ErrorKeepsTrace = 8<<20, true, true }, keepErrors)
	n, random, refused := f.Nodes[0], rand.New(rand.NewPCG(1, 1)), 0
	for range 200 {
		ld := plog.NewLogs()
		for range 1000 {
			addLog(ld, example.RandomID(random), plog.SeverityNumberError, "")
		}
		if n.GiveLogs("red", ld) != nil {
			refused++
		}
		require.NoError(t, n.Give("red", named("e!")))
		f.run(sim.Tick)
		require.Less(t, n.Account.Used(), n.Account.Limit()/3)
	}
	assert.Greater(t, refused, 100)
	f.run(8 * sim.Wait)
	f.requireEmpty()
}

func TestAStopDoesNotWaitForLogsThatHaveNoPipeline(t *testing.T) {
	f := newLogFleet(t, 1, withJournal, keepErrors)
	n := f.Nodes[0]
	f.isDown = true
	require.NoError(t, n.GiveLogs("red", addLog(plog.NewLogs(), pcommon.TraceID{}, 9, "left")))
	n.Reload(func(c *core.Config) {
		f.configure(c)
		c.HasLogs = false
	})
	f.run(sim.Wait)
	n.Stop()
	f.run(time.Second)
	require.False(t, n.Up)
	f.isDown = false
	n.Start()
	f.run(time.Second)
	assert.Equal(t, map[string]int{"red/left": 1}, f.arrived)
}
