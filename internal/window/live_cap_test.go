package window_test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/evidence"
	"github.com/tailbatch/tailbatch/internal/policy"
	"github.com/tailbatch/tailbatch/internal/window"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// For 20 s of a minute, every one of 1,000 traces a second is an error. Each has 6 spans over 3 nodes.
func TestCapThinsAnOutageToWholeTracesAndLifts(t *testing.T) {
	errors := policy.Config{Name: "errors", Type: "status_code", StatusCode: policy.StatusCodeConfig{StatusCodes: []string{"ERROR"}}}
	veto := policy.Config{Name: "veto", Type: "drop", Drop: &policy.DropConfig{SubPolicies: []policy.Config{
		{Name: "ok", Type: "status_code", StatusCode: policy.StatusCodeConfig{StatusCodes: []string{"OK"}}},
	}}}
	for name, configs := range map[string][]policy.Config{"keeps at once": {errors}, "keeps wait for a drop": {errors, veto}} {
		t.Run(name, func(t *testing.T) {
			set, err := policy.Compile(configs, policy.Options{Telemetry: componenttest.NewNopTelemetrySettings()})
			require.NoError(t, err)
			failed, kept, bytes := runOutage(set)

			perSecond := func(from, to int, count func(second int) int) (mean float64) {
				for second := from; second < to; second++ {
					mean += float64(count(second)) / float64(to-from)
				}
				return mean
			}
			keptSpans := func(second int) (spans int) {
				for _, id := range failed[second] {
					require.Contains(t, []int{0, 6}, kept[id], "a trace is whole or absent")
					spans += kept[id]
				}
				return spans
			}
			assert.InDelta(t, 60, perSecond(0, 10, keptSpans), 1e-6, "nothing is capped before")
			assert.InEpsilon(t, 600, perSecond(15, 30, keptSpans), 0.15)
			assert.Less(t, perSecond(10, 15, keptSpans), 2400.0, "the onset passes less than half of the demand")
			assert.InDelta(t, 60, perSecond(33, 50, keptSpans), 1e-6, "nor after")
			assert.Less(t, perSecond(17, 30, func(second int) int { return bytes[second] }), 25_000.0, "less than a bare verdict per failed trace")
		})
	}
}

// In each case 200 traces of 6 spans come every second, scattered over 6 nodes with a long window, under a cap of 300.
func TestCapFollowsWhatIsReallyKept(t *testing.T) {
	const wait, limit, spansPerTrace = 20 * time.Second, 300, 6
	const short = "{name: short, type: span_count, span_count: {min_spans: 1, max_spans: 2}}"
	for name, c := range map[string]struct {
		policies     []string
		allSummaries bool
		failing      func(trace, place int) bool
		from         time.Duration
		want         float64
	}{
		"errors on every node":      {[]string{keepErrors}, false, func(int, int) bool { return true }, 3 * time.Second, limit},
		"before the first verdict":  {[]string{keepErrors, dropHealth}, false, func(_, place int) bool { return place == 0 }, 3 * time.Second, limit},
		"many candidates, few kept": {[]string{keepErrors}, true, func(trace, place int) bool { return trace%20 == 0 && place == 0 }, 0, 60},
		"candidates that look kept": {[]string{keepErrors, short}, true, func(trace, place int) bool { return trace%20 == 0 && place == 0 }, 0, 60},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 6, func(config *window.LiveConfig) {
				config.Policies, config.Wait, config.MaxKeptRate, config.AllSummaries = compile(t, c.policies...), wait, limit, c.allSummaries
			})
			spans := 0
			f.traffic(wait, 20, spansPerTrace, rand.New(rand.NewPCG(1, 1)), func(span ptrace.Span, place int) {
				if c.failing(spans/spansPerTrace, place) {
					span.Status().SetCode(ptrace.StatusCodeError)
				}
				spans++
			})
			end := f.now
			f.run(wait)
			f.settle()
			f.requireWhole(spansPerTrace)
			assert.InEpsilon(t, c.want, f.keptRate(end, wait-c.from), 0.15)
		})
	}
}

func TestThinnedTracesClaimNoProbabilityEvenIfTheCapHasLifted(t *testing.T) {
	f := fleetOf(t, 3, func(c *window.LiveConfig) {
		c.Policies, c.MaxKeptRate = compileWith(t, policy.Options{Thresholds: true}, keepErrors, dropHealth), 300
	})
	random := rand.New(rand.NewPCG(1, 1))
	capped := f.now + 2*time.Second
	f.traffic(8*time.Second, 20, 6, random, failOneIn(1, random))
	lifted := f.now + 4*time.Second
	f.run(4 * time.Second)
	f.traffic(time.Second, 1, 6, random, failOneIn(1, random))
	f.settle()
	thresholds := map[bool]map[uint64]bool{false: {}, true: {}}
	for _, span := range f.kept {
		if at := sentAt(span.Span); at >= capped {
			thresholds[at >= lifted][span.verdict.Threshold] = true
		}
	}
	assert.Equal(t, map[bool]map[uint64]bool{false: {evidence.UnknownThreshold: true}, true: {0: true}}, thresholds)
}

// runOutage returns the error traces of each second, the spans kept of each trace, and the bytes published in each second.
func runOutage(set *policy.Set) (failed [60][]pcommon.TraceID, kept map[pcommon.TraceID]int, bytes [60]int) {
	ifError, _, _ := set.StatusLeaves()
	var nodes []*window.Live[struct{}]
	for member := range uint64(3) {
		nodes = append(nodes, window.NewLive[struct{}](window.LiveConfig{
			Member: member + 1, Policies: set, Wait: 2 * time.Second, Heartbeat: 200 * time.Millisecond,
			PeerTimeout: time.Minute, Remember: 8 * time.Second, MaxBytes: 1 << 30, MaxKeptRate: 600,
		}, 0))
	}
	kept = map[pcommon.TraceID]int{}
	random := rand.New(rand.NewPCG(1, 2))
	place := wire.Place{Epoch: 1}
	for now := time.Duration(0); now < time.Minute; now += 100 * time.Millisecond {
		second := int(now.Seconds())
		var batches [3]window.Batch[struct{}]
		for i := 0; i < 100 && second < 50; i++ {
			var id pcommon.TraceID
			binary.BigEndian.PutUint64(id[8:], random.Uint64())
			for n := range batches {
				summary := evidence.Summary{Spans: 2}
				if n == i%3 && (i == 0 || second >= 10 && second < 30) {
					summary.Leaves, failed[second] = ifError, append(failed[second], id)
				}
				batches[n].Traces = append(batches[n].Traces, window.TraceSpans{ID: id, Summary: summary})
			}
		}
		for n, node := range nodes {
			node.Add(now, batches[n])
			node.Tick(now)
			for _, m := range node.Messages(now, false) {
				place.Sequence++
				bytes[second] += len(wire.Encode(m))
				for _, reader := range nodes {
					reader.Hear(now, place, 0, &m)
				}
			}
			for _, r := range node.Release() {
				for _, outcome := range r.Traces {
					kept[outcome.ID] += int(outcome.Spans)
				}
			}
		}
	}
	return failed, kept, bytes
}
