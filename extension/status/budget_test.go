package status

import (
	"encoding/json"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/tailbatch/tailbatch/internal/live/core"
	"github.com/tailbatch/tailbatch/internal/live/sim"
	"github.com/tailbatch/tailbatch/internal/policy/example"
	"github.com/tailbatch/tailbatch/internal/status"
)

// Each trace has a span on two nodes, of which only one can be an error. There are so many that most are never nominated.
func TestExplainNamesTheBudgetThatDroppedATrace(t *testing.T) {
	const composite = "name: budget, type: composite, composite: {max_total_spans_per_second: 4, composite_sub_policy: [{" + keepErrors + "}, {name: rest, type: always_sample}]}"
	for name, c := range map[string]struct {
		policy, share, headline string
		span                    example.SpanOption
	}{
		"a limiter":      {"name: budget, type: rate_limiting, rate_limiting: {spans_per_second: 4}", "", `Dropped: policy "budget" was over its budget`, failed},
		"adaptive":       {"name: budget, type: adaptive, adaptive: {keys: [path], spans_per_second: 4}", "", `Dropped: policy "budget" was over its budget`, failed},
		"a share":        {composite, "errors", `Dropped: share "errors" of policy "budget" was over its budget`, failed},
		"the last share": {composite, "rest", `Dropped: share "rest" of policy "budget" was over its budget`, fine},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			logged := map[pcommon.TraceID][]string{}
			f, random := newCores(t, func(c *core.Config) {
				c.Verdicts = func(id pcommon.TraceID, s status.Finding) {
					logged[id] = append(logged[id], s.Budget.Policy+"/"+s.Budget.Share)
				}
			}, c.policy), rand.New(rand.NewPCG(1, 1))
			var ids []pcommon.TraceID
			for i := range 3000 {
				ids = append(ids, example.RandomID(random))
				f.sendOf(0, ids[i], fine)
				f.sendOf(1, ids[i], []example.SpanOption{c.span, fine}[i%2])
				f.Run(time.Duration(i%50/49) * sim.Tick)
			}
			// The second time, only the history knows of them.
			for _, wait := range []time.Duration{2 * sim.Wait, 10 * sim.Wait} {
				f.Run(wait)
				states := map[status.TraceState]int{}
				for i := 0; i < len(ids); i += 100 {
					e := f.ask(ids[i])
					answer, err := json.Marshal(e)
					require.NoError(t, err)
					if e.Outcome == kept {
						assert.NotContains(t, string(answer), `"budget":`)
						continue
					}
					states[e.State]++
					require.Equal(t, c.headline, e.Headline)
					assert.Contains(t, string(answer), `"budget":{"policy":"budget"`)
					assert.Equal(t, c.share, e.Budget.Share)
					assert.Contains(t, logged[ids[i]], "budget/"+c.share)
				}
				assert.Positive(t, states[status.TraceDropped])
				assert.True(t, states[status.TracePassed] > 0 || name == "adaptive")
			}
		})
	}
}

func TestExplainBlamesNoBudgetThatDidNotMatch(t *testing.T) {
	f := newCores(t, nil, "name: some, "+example.And(example.IsError, example.TenPerSec))
	f.send(0, fine)
	f.Run(2 * sim.Wait)
	assert.Zero(t, f.sees(dropped, "no policy had kept it").Budget)
}
