//go:build unix

package e2e

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func darkMode(ctx context.Context, target *chromedp.Target) (chromedp.Void, error) {
	_, err := cdp.Call(ctx, target, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}})
	return chromedp.Void{}, err
}

// holds reports the value of a JavaScript condition.
func (b *browser) holds(condition string) bool {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition))
	require.NoError(b.t, err)
	return value
}

func (b *browser) script(text string) { b.run(chromedp.Evaluate[chromedp.Void](text)) }

// awaitRefreshes returns once the page has been fetched so often that one refresh must be complete.
func (b *browser) awaitRefreshes() {
	requests := func() int {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.requested)
	}
	before := requests()
	eventually(b.t, func() bool { return requests() >= before+2 }, "the page to refresh itself")
}
