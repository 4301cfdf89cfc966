package job

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/status/progress"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// Progress is counted by the components, and shown on the console.
type Progress struct {
	// Bytes and TotalBytes measure sources as stored. Unsized counts the
	// unfinished sources whose size is not in TotalBytes.
	Bytes, TotalBytes, Unsized atomic.Int64
	Spans, Skipped             atomic.Int64
	// Kept counts traces as a processor learns of them, and Hashed as the exporter finishes them.
	Kept, Hashed atomic.Int64
}

func (p *Progress) read() wire.Read {
	return wire.Read{Bytes: p.Bytes.Load(), Spans: p.Spans.Load(), Skipped: p.Skipped.Load()}
}

func (p *Progress) traces() int64 { return max(p.Kept.Load(), p.Hashed.Load()) }

// describe returns a progress line, or "" if nothing has happened.
func (p *Progress) describe(elapsed time.Duration) (fraction float64, text string) {
	done, total := p.Bytes.Load(), p.TotalBytes.Load()
	kept := humanize.Comma(p.traces()) + " traces kept"
	switch {
	case done == 0 && p.traces() == 0:
		return progress.Unknown, ""
	case done == 0:
		return progress.Unknown, kept
	case p.Unsized.Load() > 0 || total < done:
		return progress.Unknown, fmt.Sprintf("%s read, %s, %s", size(done), rate(done, elapsed), kept)
	}
	left := time.Duration(float64(elapsed) * float64(total-done) / float64(done))
	return float64(done) / float64(total), fmt.Sprintf("%s of %s read, %s, %v left, %s", size(done), size(total), rate(done, elapsed), left.Round(time.Second), kept)
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func rate(bytes int64, elapsed time.Duration) string {
	return size(int64(float64(bytes)/max(elapsed.Seconds(), 1e-3))) + "/s"
}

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
func (c console) showSummary(r *roster, elapsed time.Duration) {
	text := fmt.Sprintf("tailbatch: done in %v: %s read at %s, %s spans, %s malformed lines skipped",
		elapsed.Round(time.Millisecond), size(r.read.Bytes), rate(r.read.Bytes, elapsed), humanize.Comma(r.read.Spans), humanize.Comma(r.read.Skipped))
	if report := r.report; report != nil {
		text += fmt.Sprintf(", %s traces kept (%d with no root, %d with a missing parent, %d incomplete)",
			humanize.Comma(report.Traces), report.NoRoot, report.MissingParent, report.Incomplete)
		windowed := slices.ContainsFunc(r.plan.Channels, func(c wire.Channel) bool { return !c.Clock.Whole })
		if windowed && report.NoRoot+report.MissingParent+report.Incomplete > 0 {
			text += "\ntailbatch: lines of broken traces may lie beyond the window; to be sure, set window::whole, which reads twice and needs none"
		}
	}
	fmt.Fprintln(c.out, text)
}
