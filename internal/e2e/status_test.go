//go:build unix

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/lab/proc"
)

// browser is headless Chromium, and the URLs that its pages asked for.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu        sync.Mutex
	requested []string
}

func newBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program(t, "chromium")), chromedp.WindowSize(1200, 900),
		chromedp.WSURLReadTimeout(patience), chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	ctx, stop := chromedp.NewExecAllocator(patiently(t), options...)
	t.Cleanup(stop)
	b := &browser{t: t}
	b.ctx, stop = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		if sent, ok := event.(*network.EventRequestWillBeSent); ok {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.requested = append(b.requested, sent.Request.URL)
		}
	}))
	t.Cleanup(stop)
	return b
}

func (b *browser) run(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

// sees waits, while the page refreshes itself, for an element to show a text.
func (b *browser) sees(selector, text string) {
	b.t.Helper()
	script := fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join('\\n')", selector)
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		shown, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](script))
		require.NoError(t, err)
		assert.Contains(t, shown, text)
	}, patience, patience/2000)
}

func (b *browser) explain(id, want string) {
	b.t.Helper()
	b.run(chromedp.WaitReady(chromedp.ID("trace")), chromedp.Evaluate[chromedp.Void](`document.getElementById("trace").value = ""`), chromedp.SendKeys(chromedp.ID("trace"), id+"\r"))
	b.sees(".explanation", want)
}

// shoot writes a screenshot into the folder that TAILBATCH_SCREENSHOTS names, if any.
func (b *browser) shoot(name string) {
	if dir := os.Getenv("TAILBATCH_SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		writeFile(b.t, dir, name+".png", string(png))
	}
}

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
	t.Parallel()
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
	var explained []struct {
		State    string
		Evidence []string
	}
	require.True(t, getJSON("http://"+address+"/explain.json?trace=00-"+kept+"-0000000000000001-01", &explained))
	assert.Equal(t, "kept [c]", fmt.Sprint(explained[0].State, " ", explained[0].Evidence))
	b.explain("beef", "No evidence was seen")
	b.explain(markup, "That is no trace id")

	// While a node is silent, nothing leaves the window.
	require.NoError(t, f.Nodes[1].Signal(syscall.SIGSTOP))
	b.sees(".problem", "Node b: cut off or down")
	held := sendSpan(t, f.Nodes[0].URL, 2, "browse", ptrace.StatusCodeUnset)
	b.explain(held, "Still waiting")
	b.shoot("cut-off")
	require.NoError(t, f.Nodes[1].Signal(syscall.SIGCONT))
	b.sees(".explanation", "Not kept")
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

func TestStatusPageShowsAJob(t *testing.T) {
	t.Parallel()
	b, address := newBrowser(t), loopback(freePort(t))
	stdin, feed := pipe(t)
	process := start(t, proc.Spec{Stdin: stdin, Env: []string{"TRACE_FILES=-"}, Args: append([]string{"--config", "preset:files"},
		config("extensions::tailbatch_status::endpoint: "+address, "service::extensions: [coordinator, tailbatch_status]")...)})
	_, err := feed.WriteString(strings.Repeat(root("a", 1, fine), 50_000))
	require.NoError(t, err)
	b.run(chromedp.Navigate("http://" + address))
	b.sees("h3", "running")
	b.sees("article", "MiB")
	b.sees(".members", "reading")
	b.shoot("job")
	require.NoError(t, feed.Close())
	require.NoError(t, wait(t, process).Failure())
}
