//go:build unix

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/testbed"
)

func sendSpan(t *testing.T, url string, id byte, name string, code ptrace.StatusCode) string {
	td := ptrace.NewTraces()
	rs := td.ResourceSpans().AppendEmpty()
	rs.Resource().Attributes().PutStr("service.name", name)
	span := rs.ScopeSpans().AppendEmpty().Spans().AppendEmpty()
	span.SetTraceID(pcommon.TraceID{8: id, 15: id})
	span.SetName(name)
	span.Status().SetCode(code)
	body, err := new(ptrace.ProtoMarshaler).MarshalTraces(td)
	require.NoError(t, err)
	response, err := http.Post(url+"/v1/traces", "application/x-protobuf", bytes.NewReader(body))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode)
	return span.TraceID().String()
}

func TestStatusPageExplainsATraceAndShowsANodeCutOff(t *testing.T) {
	waits(t)
	b, r, f, address := newBrowser(t), newReplay(t), newFleet(t), loopback(freePort(t))
	spec := liveSpec(t, r, `processors::tailbatch: {decision_wait: 5s, peer_timeout: 1h, policies: [
		{name: errors, type: status_code, status_code: {status_codes: [ERROR]}},
		{name: slow, type: latency, latency: {threshold_ms: 500}}]}`)
	require.NoError(t, f.Embedded(patiently(t), 3, spec))
	require.NoError(t, f.Nodes[0].Reload(patiently(t), fmt.Sprintf(
		"{extensions::tailbatch_status: {endpoint: %q, history: 30s}, service::extensions: [coordinator, tailbatch_status]}", address)))
	b.run(chromedp.Navigate("http://" + address))
	b.sees(".policies", "exact if one node's spans")

	const markup = `<img src=x onerror="document.title='run'">`
	kept := sendSpan(t, f.Nodes[0].URL, 1, markup, ptrace.StatusCodeUnset)
	sendSpan(t, f.Nodes[2].URL, 1, "pay", ptrace.StatusCodeError)
	b.sees(".recent", markup)
	b.explain(" "+strings.ToUpper(kept[16:]), `Kept by policy "errors"`)
	b.sees(".explanation", `The evidence came from node "c".`)
	b.sees(".explanation", "64-bit trace id")
	var explained []struct {
		State    string
		Evidence []string
	}
	require.True(t, getJSON("http://"+address+"/explain.json?trace=00-"+kept+"-0000000000000001-01", &explained))
	assert.Equal(t, "kept [c]", fmt.Sprint(explained[0].State, " ", explained[0].Evidence))
	b.explain("beef", "No span of this trace was received")
	b.explain(markup, "That is no trace id")

	// While a node is silent, nothing leaves the window.
	require.NoError(t, f.Nodes[1].Freeze())
	b.sees(".problem", `Node "b": cut off or down`)
	held := sendSpan(t, f.Nodes[0].URL, 2, "browse", ptrace.StatusCodeUnset)
	b.explain(held, "Still waiting")
	b.sees(".explanation", `No answer came from node "b"`)
	b.shoot("cut-off")
	require.NoError(t, f.Nodes[1].Thaw())
	b.sees(".explanation", "Dropped")
	b.sees("article", "All is well")

	play(t, r, f.Nodes)
	var reports []struct {
		History []struct {
			Received float64 `json:"received_per_second"`
		}
	}
	eventually(t, func() bool {
		return getJSON("http://"+address+"/status.json", &reports) && reports[0].History[len(reports[0].History)-1].Received > 0
	}, "the traffic to be in the history")
	b.sees(".recent", "GET /")
	title, err := chromedp.Run(b.ctx, chromedp.Title())
	require.NoError(t, err)
	assert.Equal(t, "Tailbatch: a", title)

	f.Nodes[0].Kill()
	b.sees("#stale", "does not answer")
	b.mu.Lock()
	defer b.mu.Unlock()
	require.NotEmpty(t, b.requested)
	for _, url := range b.requested {
		assert.True(t, strings.HasPrefix(url, "http://"+address+"/"), url)
	}
}

func TestStatusPageShowsAJobToItsEnd(t *testing.T) {
	waits(t)
	b := newBrowser(t)
	for last, want := range map[string]string{"": "The job is done", "no span\n": "The job failed"} {
		address := loopback(freePort(t))
		stdin, feed := pipe(t)
		process := start(t, testbed.ProcessSpec{Stdin: stdin, Env: []string{"TRACE_FILES=-"}, Args: append([]string{"--config", "preset:files"},
			config("extensions::tailbatch_status::endpoint: "+address, "service::extensions: [coordinator, tailbatch_status]")...)})
		_, err := feed.WriteString(strings.Repeat(root("a", 1, fine), 50_000))
		require.NoError(t, err)
		b.run(chromedp.Navigate("http://" + address))
		b.sees("h3", "running")
		b.sees("article", "MiB")
		b.sees(".members", "reading")
		b.awaitRefreshes()
		_, err = feed.WriteString(last)
		require.NoError(t, errors.Join(err, feed.Close()))
		assert.Equal(t, last == "", wait(t, process).Code == 0)
		b.sees(".health", want)
		assert.True(t, b.holds(`document.getElementById("stale").hidden && !/job job|\dMB|\d MB/i.test(document.body.innerText)`))
		b.shoot(strings.ReplaceAll(want[4:], " ", "-"))
	}
}

func TestStatusPageWorksByKeyboardOnAPhoneAndInTheDark(t *testing.T) {
	waits(t)
	b, traffic, f := newBrowser(t), newReplay(t), newFleet(t)
	require.NoError(t, f.Embedded(patiently(t), 3, liveSpec(t, traffic, changes(
		"processors::tailbatch: {decision_wait: 3s, policies: ["+dropHealth+", "+keepErrors+", {name: baseline, type: probabilistic, probabilistic: {sampling_percentage: 5}}]}",
		"extensions::tailbatch_status: {history: 30s, trace_url: 'https://jaeger.example/trace/{trace_id}'}")...)))
	b.run(chromedp.Navigate(f.Nodes[0].StatusURL))
	b.sees(".policies", "No rate yet")
	b.sees(".plots", "No rate yet")
	assert.False(t, b.holds(`document.querySelector("main").innerText.includes("%")`))
	play(t, traffic, f.Nodes)
	b.sees(".costs", "The keep rate is")
	b.sees(".services", "checkout")
	b.sees(".recent", "errors")

	for !b.holds(`document.activeElement.matches(".recent a")`) {
		b.run(chromedp.KeyEvent("\t"))
	}
	b.script(`window.was = {link: document.activeElement, href: document.activeElement.href, sum: document.querySelector(".sum").innerText}`)
	eventually(t, func() bool { return b.holds(`was.sum !== document.querySelector(".sum").innerText`) }, "new figures")
	assert.True(t, b.holds(`document.activeElement === was.link && was.link.href === was.href`))
	b.sees("h3", "holds still")
	b.run(chromedp.KeyEvent("\r"))
	b.sees(".explanation", "Kept by policy")
	assert.True(t, b.holds(`document.querySelector(".explanation .backend").href === "https://jaeger.example/trace/" + new URLSearchParams(location.search).get("trace")`))

	b.script(`getSelection().selectAllChildren(document.querySelector(".sum"))`)
	b.sees("#paused", "Paused while text is selected")
	b.script(`getSelection().removeAllRanges(); document.querySelector(".nodes a").focus(); window.was = document.activeElement`)
	b.awaitRefreshes()
	assert.True(t, b.holds(`document.activeElement === was && document.getElementById("paused").hidden`))
	b.script(`was.blur(); scrollTo(0, 0)`)
	b.shoot("fleet")

	b.run(chromedp.EmulateViewport(390, 844), darkMode)
	assert.True(t, b.holds(`matchMedia("(prefers-color-scheme: dark)").matches && document.documentElement.scrollWidth <= 390`))
	// A cell is unreadable once a word of it no longer fits on a line.
	assert.True(t, b.holds(`[...document.querySelectorAll("td, tbody th")].filter(c => c.innerText && c.checkVisibility()).every(c => c.offsetWidth >= 90 && c.scrollWidth <= c.clientWidth)`))
	b.shoot("phone")
	b.script(`document.querySelector(".nodes tr:last-child a").click()`)
	b.sees(".costs", "What node c keeps")
}
