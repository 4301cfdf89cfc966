package job

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/status/progress"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// console shows the progress and the summary to whoever ran the job.
type console struct {
	out   io.Writer
	meter *progress.Meter
}

func newConsole(out io.Writer) console { return console{out, progress.New(out, "tailbatch", 0)} }

// showProgress returns when ctx ends.
func (c console) showProgress(ctx context.Context, interval time.Duration, p *Progress, elapsed func() time.Duration) {
	defer c.meter.EndBar()
	if c.meter.IsBar() {
		interval = progress.Redraw
	}
	every(ctx, interval, func() {
		if fraction, text := p.describe(elapsed()); text != "" {
			c.meter.Set(fraction, text)
		}
	})
}

// showSummary covers the whole job, whichever member prints it.
func (c console) showSummary(r *roster, elapsed time.Duration, wide int64) {
	text := fmt.Sprintf("tailbatch: done in %v: %s read at %s, %s spans, %s malformed lines skipped",
		elapsed.Round(time.Millisecond), size(r.read.Bytes), rate(r.read.Bytes, elapsed), humanize.Comma(r.read.Spans), humanize.Comma(r.read.Skipped))
	if report := r.report; report != nil {
		text += fmt.Sprintf(", %s traces kept (%d with no root, %d with a missing parent, %d incomplete)",
			humanize.Comma(report.Traces), report.NoRoot, report.MissingParent, report.Incomplete)
		trusted := slices.ContainsFunc(r.plan.Channels, func(c wire.Channel) bool { return c.Clock.Trust })
		if trusted && report.NoRoot+report.MissingParent+report.Incomplete > 0 {
			text += "\ntailbatch: lines of broken traces may lie beyond the window; to be sure, set window::trust to false"
		}
	}
	if wide > 0 {
		text += fmt.Sprintf("\ntailbatch: traces that did not fit the window, and were looked for again: %s; a wider one would save that", humanize.Comma(wide))
	}
	fmt.Fprintln(c.out, text)
}
