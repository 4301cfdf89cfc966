package sim_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/policy"
)

// For 20 s of a minute, every one of 1,000 traces a second is an error. Each has 6 spans over 3 nodes.
func TestCapThinsAnOutageToWholeTracesAndLifts(t *testing.T) {
	for name, policies := range map[string][]string{"keeps at once": {keepErrors}, "keeps wait for a drop": {keepErrors, dropHealthPath}} {
		t.Run(name, func(t *testing.T) {
			failed, kept, bytes := runOutage(t, policies)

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
			assert.InEpsilon(t, 600, perSecond(20, 30, keptSpans), 0.05, "once it has made up for the onset")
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
		"errors on every node":      {[]string{keepErrors}, false, func(int, int) bool { return true }, 10 * time.Second, limit},
		"before the first verdict":  {[]string{keepErrors, dropHealthPath}, false, func(_, place int) bool { return place == 0 }, 10 * time.Second, limit},
		"many candidates, few kept": {[]string{keepErrors}, true, func(trace, place int) bool { return trace%20 == 0 && place == 0 }, 0, 60},
		"candidates that look kept": {[]string{keepErrors, short}, true, func(trace, place int) bool { return trace%20 == 0 && place == 0 }, 0, 60},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOf(t, 6, func(config *core.Config) {
				config.Policies, config.Wait, config.MaxKeptRate, config.AllSummaries = compile(policy.Options{}, c.policies...), wait, limit, c.allSummaries
			})
			spans := 0
			f.traffic(wait, 20, spansPerTrace, rand.New(rand.NewPCG(1, 1)), func(span ptrace.Span, place int) {
				if c.failing(spans/spansPerTrace, place) {
					span.Status().SetCode(ptrace.StatusCodeError)
				}
				spans++
			})
			end := f.Now
			f.Run(wait)
			f.settle()
			f.requireWhole(spansPerTrace)
			assert.InEpsilon(t, c.want, f.keptRate(end, wait-c.from), 0.15)
		})
	}
}

func TestThinnedTracesClaimNoProbabilityEvenIfTheCapHasLifted(t *testing.T) {
	f := fleetOf(t, 3, func(c *core.Config) {
		c.Policies, c.MaxKeptRate, c.Wait = compile(policy.Options{Thresholds: true}, keepErrors, dropHealthPath), 300, 20*time.Second
	})
	random := rand.New(rand.NewPCG(1, 1))
	capped := f.Now + 4*time.Second
	f.traffic(8*time.Second, 20, 6, random, failOneIn(1, random))
	f.Run(policy.LongestPause + 2*time.Second)
	lifted := f.Now
	f.traffic(time.Second, 1, 6, random, failOneIn(1, random))
	f.Run(20 * time.Second)
	f.settle()
	thresholds := map[bool]map[string]bool{false: {}, true: {}}
	for _, span := range f.spans() {
		if at := sentAt(span); at >= capped {
			thresholds[at >= lifted][span.TraceState().AsRaw()] = true
		}
	}
	assert.Equal(t, map[bool]map[string]bool{false: {"": true}, true: {"ot=th:0": true}}, thresholds)
}

// runOutage returns the error traces of each second, the spans kept of each trace, and the bytes published in each second.
func runOutage(t *testing.T, policies []string) (failed [50][]pcommon.TraceID, kept map[pcommon.TraceID]int, bytes [50]int) {
	f := fleetOf(t, 3, func(c *core.Config) {
		c.Policies, c.Wait, c.Member.Heartbeat, c.MaxKeptRate = compile(policy.Options{}, policies...), 2*time.Second, 200*time.Millisecond, 600
	})
	random := rand.New(rand.NewPCG(1, 2))
	for second := range failed {
		traces, before := 0, f.Published.Bytes
		f.traffic(time.Second, 100, 6, random, func(span ptrace.Span, place int) {
			if place > 0 {
				return
			}
			if traces++; traces%100 == 0 || second >= 10 && second < 30 {
				span.Status().SetCode(ptrace.StatusCodeError)
				failed[second] = append(failed[second], span.TraceID())
			}
		})
		bytes[second] = f.Published.Bytes - before
	}
	f.settle()
	kept = map[pcommon.TraceID]int{}
	for _, span := range f.spans() {
		kept[span.TraceID()]++
	}
	return failed, kept, bytes
}
