//go:build unix

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/replay"
	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

const acmeRule = `{"name": "acme", "for": "1h", "policy": {"type": "string_attribute", "string_attribute": {"key": "customer", "values": ["acme"]}}}`

func changes(config ...string) []string { return slices.Concat(testbed.RecallConfig, config) }

func idsOf(from, to int) (ids []pcommon.TraceID) {
	for span := range replay.Spans(traces(from, to, "x", 0)) {
		ids = append(ids, span.TraceID())
	}
	return ids
}

func ofAcme(td ptrace.Traces) ptrace.Traces {
	td.ResourceSpans().At(0).Resource().Attributes().PutStr("customer", "acme")
	return td
}

func (r *rig) recall(n *testbed.Node, from, to int) *testbed.RecallAnswer {
	answer, err := n.Recall(patiently(r.t), idsOf(from, to)...)
	require.NoError(r.t, err)
	return answer
}

func (r *rig) call(n *testbed.Node, method, path, body string) string {
	answer, err := n.Call(patiently(r.t), method, path, body)
	require.NoError(r.t, err)
	return string(answer)
}

func TestRecallBehindOTLPRaw(t *testing.T) {
	waits(t)
	r := newRig(t)
	r.answer = func(_ *http.Request, td ptrace.Traces) int {
		for span := range replay.Spans(td) {
			_, marked := span.Attributes().Get("tailbatch.recalled")
			assert.Equal(t, span.Name() != "late!", marked, span.Name())
		}
		return http.StatusOK
	}
	spec := r.broker(0, changes(withDrop)...)
	a, b, c := r.add(spec), r.add(spec), r.add(spec)
	r.meet()
	r.send(a, traces(0, 100, "root", 0))
	r.send(b, traces(0, 100, "child", 0))
	r.awaitSum(a, 100, "recall_spans")
	r.awaitSum(b, 100, "recall_spans")

	r.send(c, traces(0, 10, "late!", 0))
	r.requireExported(map[string]int{"root": 10, "child": 10, "late!": 10})
	id := idsOf(10, 11)[0].String()
	assert.JSONEq(t, `{"traces": [{"trace_id": "`+id+`", "spans": 2, "already_recalled": 0}], "answered": ["a", "b", "c"],
		"no_answer": [], "without_recall": [], "cannot_take_part": []}`, r.call(c, http.MethodPost, "/recall", `{"trace_ids": ["`+strings.ToUpper(id)+`"]}`))
	r.requireExported(map[string]int{"root": 11, "child": 11, "late!": 10})

	// Neither a reload nor a restart forgets what is there, or what has been sent.
	require.NoError(t, a.Reload(patiently(t), "{}"))
	require.NoError(t, b.Stop(patiently(t)))
	require.NoError(t, b.Start(patiently(t)))
	r.meet()
	assert.Equal(t, 2*9, r.recall(b, 0, 20).Spans())
	r.requireExported(map[string]int{"root": 20, "child": 20, "late!": 10})

	require.NoError(t, b.Freeze())
	answer := r.recall(c, 20, 30)
	assert.Equal(t, []string{"b"}, answer.NoAnswer)
	assert.Equal(t, 10, answer.Spans())
	require.NoError(t, b.Thaw())
	r.requireExported(map[string]int{"root": 30, "child": 30, "late!": 10})
	assert.Zero(t, r.sum(a, "recall_faults")+r.sum(a, "partial_traces"))
	assert.Equal(t, r.sum(a, "spans", "outcome=recalled"), r.sum(a, "spans", "outcome=exported"))
}

// With batch in the pipeline, and the backend down across a reload.
func TestRecallOutlastsAnOutage(t *testing.T) {
	waits(t)
	r := newRig(t)
	a := r.alone(changes("service::extensions: [tailbatch_status]")...)
	r.send(a, traces(0, 1000, "root", 1000))
	r.awaitSum(a, 1000, "recall_spans")
	r.down.Store(true)
	require.Equal(t, 1000, r.recall(a, 0, 1000).Spans())
	eventually(t, func() bool { return r.refused.Load() > 0 }, "an attempt")
	require.NoError(t, a.Reload(patiently(t), "{processors::batch: {}, service::pipelines::traces::processors: [tailbatch, batch]}"))
	r.recall(a, 0, 1000)
	r.down.Store(false)
	r.requireExported(map[string]int{"root": 1000})
	assert.Zero(t, r.recall(a, 0, 1000).Spans())
}

func TestRulesAndRecallBesideTheLastRelease(t *testing.T) {
	waits(t)
	_, program := released(t)
	r := newRig(t)
	spec := r.broker(0, changes(withDrop)...)
	old := spec
	old.Command = []string{program}
	a, b := r.add(spec), r.add(old)
	r.meet()
	for i, n := range r.Nodes {
		other := r.Nodes[1-i]
		r.send(other, traces(10*i, 10*i+10, "dropped", 0))
		r.awaitSum(other, 10, "recall_spans")
		assert.Equal(t, 10, r.recall(n, 10*i, 10*i+10).Spans())
	}

	r.call(a, http.MethodPost, "/rules", acmeRule)
	r.awaitSum(b, 1, "rules")
	r.send(a, traces(20, 40, "root", 0))
	r.send(b, ofAcme(traces(20, 30, "acme", 0)))
	r.requireExported(map[string]int{"dropped": 20, "root": 10, "acme": 10})
	assert.Zero(t, r.sum(a, "exchange_faults")+r.sum(b, "exchange_faults"))
}

func TestPageRecallsATraceAndAddsAndEndsARule(t *testing.T) {
	waits(t)
	b, r := newBrowser(t), newRig(t)
	r.embedded(2, testbed.RecallConfig...)
	first, second := r.Nodes[0], r.Nodes[1]
	r.send(second, traces(0, 3, "root", 0))
	r.awaitSum(second, 3, "recall_spans")
	// The page draws itself anew now and then, so a click goes to whichever button is there.
	click := func(selector string) {
		b.run(chromedp.Evaluate[chromedp.Void](`document.querySelector("` + selector + `").click()`))
	}
	b.run(chromedp.Navigate(first.StatusURL + "/?trace=" + idsOf(0, 1)[0].String()))
	b.sees(".recall", "keep_for is 15.0 minutes")
	click("[data-recall]")
	b.sees("#result", "Spans on their way to the backend: 1.")
	r.requireExported(map[string]int{"root": 1})

	click("#keep summary")
	b.run(chromedp.SendKeys(chromedp.CSS("#keep [name=name]"), "no good\r"))
	b.sees("#result", "Give an attribute and its value")
	b.run(chromedp.SendKeys(chromedp.CSS("#keep [name=key]"), "customer"), chromedp.SendKeys(chromedp.CSS("#keep [name=value]"), "acme\r"))
	b.sees("#result", "name: must be")
	b.run(chromedp.Evaluate[chromedp.Void](`document.querySelector("#keep [name=name]").value = ""`), chromedp.SendKeys(chromedp.CSS("#keep [name=name]"), "acme\r"))
	b.sees("#result", "whose customer is acme")
	b.sees(".rules", `"attribute":["customer=acme"]`)
	r.awaitSum(second, 1, "rules")
	r.send(second, ofAcme(traces(1, 2, "acme", 0)))
	r.requireExported(map[string]int{"root": 2, "acme": 1})
	b.explain(idsOf(1, 2)[0].String(), "Kept by rule acme")
	b.sees(".rules", "\t1\t0\t")
	b.shoot("rules")
	click("[data-end]")
	r.awaitSum(second, 0, "rules")
	b.sees(".rules", "None.")
	awaitStderr(t, first.Process, "Ended a rule")

	// Another site's page cannot, even with a request that needs no preflight.
	other := serve(t, 0, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`<!doctype html><script>fetch("` + first.StatusURL + `/rules", {method: "POST", mode: "no-cors", body: '` + acmeRule +
			`'}).then(() => document.body.innerText = "answered")</script><body>`))
	}))
	b.run(chromedp.Navigate("http://" + loopback(other.Port)))
	b.sees("body", "answered")
	assert.NotContains(t, r.call(first, http.MethodGet, "/rules", ""), "acme")
}
