//go:build unix

package e2e

import (
	"encoding/binary"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

func TestPageFindsADroppedTraceByItsCustomer(t *testing.T) {
	waits(t)
	b, traffic, f := newBrowser(t), newReplay(t), newFleet(t)
	require.NoError(t, f.Embedded(patiently(t), 3, liveSpec(t, traffic, changes("processors::tailbatch::decision_wait: 2s")...)))
	play(t, traffic, f.Nodes)
	require.NoError(t, f.Nodes[0].Until(patiently(t), "to drop spans", func() bool {
		var answer searchAnswer
		return getJSON(f.Nodes[0].StatusURL+"/search.json?attribute=customer=acme", &answer) && answer.More && answer.Nodes[0].Reach > 4
	}))
	b.run(chromedp.Navigate(f.Nodes[0].StatusURL), chromedp.SendKeys(chromedp.ID("trace"), "customer=acme\r"))
	b.sees("#found h2", "The newest 20 traces")
	b.run(chromedp.Navigate(f.Nodes[0].StatusURL + "/?attribute=customer=acme&name=GET+/checkout&limit=1000"))
	b.sees(".results", "dropped")
	b.shoot("search")
	b.script(`[...document.querySelectorAll(".results tr")].find(row => row.innerText.includes("dropped")).querySelector("a").click()`)
	b.sees(".explanation", "Dropped")
	b.sees("#found h2", "5 spans")
	b.script(`document.querySelector(".waterfall summary").click()`)
	b.sees(".waterfall dl", "acme")
	b.awaitRefreshes()
	b.sees(".waterfall dl", "acme")
	b.shoot("dropped")
}

func TestPageDrawsALargeTraceAsTextAndItsButtonsWork(t *testing.T) {
	waits(t)
	const markup = `<img src=x onerror="document.title='run'">`
	b, r := newBrowser(t), newRig(t)
	r.gateways(2, "")
	id, count := idsOf(1, 2)[0], uint64(0)
	r.send(r.Nodes[1], edited(traces(0, 5000, "step", 0), func(span ptrace.Span) {
		count++
		span.SetTraceID(id)
		span.SetSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, count)))
		span.SetParentSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, count/2)))
		span.Attributes().PutInt("order", 4711)
		span.Attributes().PutStr(markup, markup)
		span.Events().AppendEmpty().SetName(markup)
	}))
	r.awaitSum(r.Nodes[1], 5000, "recall_spans")
	b.run(chromedp.Navigate(r.Nodes[0].StatusURL + "/?trace=" + id.String()))
	b.sees("#found h2", "5,000 spans")
	b.script(`const last = document.querySelector(".waterfall details:last-child"); last.scrollIntoView(); last.open = true`)
	b.sees(".waterfall [open]", "Event "+markup)
	assert.True(t, b.holds(`document.querySelectorAll(".waterfall details").length === 5000 && !document.querySelector("main img")`))

	b.run(chromedp.Navigate(r.Nodes[0].StatusURL + "/?trace=order=4711"))
	b.script(`document.getElementById("recall-found").click()`)
	b.sees("#result", "on their way to the backend: 5000.")
	b.script(`for (const _ of [1, 2]) document.getElementById("keep-found").click()`)
	b.sees("#result.good", "holds for 1h")
	r.awaitSum(r.Nodes[1], 1, "rules")
	r.send(r.Nodes[1], edited(traces(2, 3, "same", 0), func(span ptrace.Span) { span.Attributes().PutInt("order", 4711) }))
	r.send(r.Nodes[1], edited(traces(3, 4, "other", 0), func(span ptrace.Span) { span.Attributes().PutInt("order", 47110) }))
	r.requireExported(map[string]int{"step": 5000, "same": 1})
}
