//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const (
	sdkPeriod  = 5 * time.Second
	sdkBatches = 6
)

// asAnSDK sends half a minute's batches. It returns the seconds that they stand for, which are more if the machine stalled.
func asAnSDK(send func(batch int)) float64 {
	began, ticker := time.Now(), time.NewTicker(sdkPeriod)
	defer ticker.Stop()
	for batch := range sdkBatches {
		if batch > 0 {
			<-ticker.C
		}
		send(batch)
	}
	return (time.Since(began) + sdkPeriod).Seconds()
}

func TestGatewaysCapHoldsAgainstAnSDKsBatches(t *testing.T) {
	t.Parallel()
	const limit, each = 20, 400
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			waits(t)
			r := newRig(t)
			if setting := fmt.Sprint("MAX_KEPT_SPANS_PER_SECOND=", limit); nodes == 1 {
				r.add(asGateway(r.spec, "", setting))
			} else {
				r.gateways(nodes, "", setting)
			}
			seconds := asAnSDK(func(batch int) { r.send(r.Nodes[batch%nodes], traces(batch*each, (batch+1)*each, "e!", 0)) })
			require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
			kept := r.counts()["e!"]
			t.Logf("%.1f spans a second", float64(kept)/seconds)
			assert.InEpsilon(t, limit*seconds, kept, 0.2)
			capped, err := testbed.SumMetric(patiently(t), r.Nodes, "capped_traces")
			require.NoError(t, err)
			assert.InDelta(t, sdkBatches*each-kept, capped, 0, "it let go of just what the backend lacks")
			r.awaitProblem(r.Nodes[0], "max_kept_spans_per_second let go of")
			r.awaitExplanation(r.Nodes[0], sdkBatches*each-1, `"outcome": ?"capped"`)
		})
	}
}

func TestCompositeKeepsEveryErrorOfAnSDKsBatches(t *testing.T) {
	waits(t)
	const total, errors, each = 20, 24, 400
	r := newRig(t)
	spec := r.broker(0, append([]string{"processors::tailbatch::decision_log::max_per_second: 1000", withPolicies(
		"{name: budget, type: composite, composite: {max_total_spans_per_second: 20, composite_sub_policy: [" + keepErrors +
			", {name: rest, type: always_sample}], rate_allocation: [{policy: errors, percent: 50}]}}")}, withPage...)...)
	a, b := r.add(spec), r.add(spec)
	r.meet()
	seconds := asAnSDK(func(batch int) {
		td := traces(batch*each+errors, (batch+1)*each, "fine", 0)
		traces(batch*each, batch*each+errors, "e!", 0).ResourceSpans().MoveAndAppendTo(td.ResourceSpans())
		r.send(a, td)
	})
	require.NoError(t, testbed.AwaitEmpty(patiently(t), r.Nodes))
	kept := r.counts()
	t.Logf("%.1f spans a second", float64(kept["e!"]+kept["fine"])/seconds)
	assert.Equal(t, sdkBatches*errors, kept["e!"])
	assert.InEpsilon(t, total*seconds, kept["e!"]+kept["fine"], 0.2)

	id := idsOf(sdkBatches*each-1, sdkBatches*each)[0].String()
	var answers []struct {
		Budget struct{ Policy, Share string }
	}
	require.NoError(t, json.Unmarshal([]byte(r.call(b, http.MethodGet, "/explain.json?trace="+id, "")), &answers))
	require.Len(t, answers, 1)
	assert.Equal(t, "budget/rest", answers[0].Budget.Policy+"/"+answers[0].Budget.Share)
	assert.Contains(t, r.call(b, http.MethodGet, "/?trace="+id, ""), "was over its budget")
	assert.Regexp(t, id+`.*"budget": "budget", "share": "rest"`, a.Stderr())
}
