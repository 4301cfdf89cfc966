package job

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tailbatch/tailbatch/internal/status"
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
	// wide counts the traces for which there is a second reading, and counted has the channels that are in that count.
	wide    atomic.Int64
	counted sync.Map

	mu    sync.Mutex
	waits []*SourceWait
}

const (
	// stalledAfter is well before a source's timeouts fail the job.
	stalledAfter = 2 * time.Second
	mostStalled  = 10
)

// SourceWait times a source's reads. It is safe for concurrent use.
type SourceWait struct {
	name string
	// since is how long after created the read under way began, or 0.
	created time.Time
	since   atomic.Int64
}

// Watch adds a source.
func (p *Progress) Watch(name string) *SourceWait {
	w := &SourceWait{name: name, created: time.Now()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waits = append(p.waits, w)
	return w
}

// Begin is called before each wait for the source's bytes.
func (w *SourceWait) Begin() { w.since.Store(int64(time.Since(w.created)) + 1) }

// End is called after it.
func (w *SourceWait) End() { w.since.Store(0) }

// stalled lists the first sources that have given nothing for a while.
func (p *Progress) stalled() (sources []status.StalledSource) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.waits {
		since := time.Duration(w.since.Load())
		if waited := time.Since(w.created) - since; since != 0 && waited >= stalledAfter && len(sources) < mostStalled {
			sources = append(sources, status.StalledSource{Name: w.name, For: status.In(waited)})
		}
	}
	return sources
}

// remaining is how long the reading will take at its rate so far, or 0 if that is not known.
func (p *Progress) remaining(elapsed time.Duration) time.Duration {
	done, total := p.Bytes.Load(), p.TotalBytes.Load()
	if done == 0 || p.Unsized.Load() > 0 || total < done {
		return 0
	}
	return time.Duration(float64(elapsed) * float64(total-done) / float64(done))
}

func (p *Progress) read() wire.Read {
	return wire.Read{Bytes: p.Bytes.Load(), Spans: p.Spans.Load(), Skipped: p.Skipped.Load()}
}

func (p *Progress) traces() int64 { return max(p.Kept.Load(), p.Hashed.Load()) }

// describe returns a progress line, or "" if nothing has happened.
func (p *Progress) describe(elapsed time.Duration) (fraction float64, text string) {
	done, total := p.Bytes.Load(), p.TotalBytes.Load()
	kept := humanize.Comma(p.traces()) + " traces kept"
	stalled := p.stalled()
	if len(stalled) > 0 {
		kept += fmt.Sprintf("; %s has given nothing for %v", printable(stalled[0].Name), stalled[0].For.Duration().Round(time.Second))
	}
	switch {
	case done == 0 && p.traces() == 0 && len(stalled) == 0:
		return progress.Unknown, ""
	case done == 0:
		return progress.Unknown, kept
	case p.Unsized.Load() > 0 || total < done:
		return progress.Unknown, fmt.Sprintf("%s read, %s, %s", size(done), rate(done, elapsed), kept)
	}
	left := p.remaining(elapsed)
	return float64(done) / float64(total), fmt.Sprintf("%s of %s read, %s, %v left, %s", size(done), size(total), rate(done, elapsed), left.Round(time.Second), kept)
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func rate(bytes int64, elapsed time.Duration) string {
	return size(int64(float64(bytes)/max(elapsed.Seconds(), 1e-3))) + "/s"
}

// CountWide takes how many of a channel's traces are read again. Its processor and its reporter may both tell.
func (p *Progress) CountWide(channel string, traces int) {
	if _, isTold := p.counted.LoadOrStore(channel, true); !isTold {
		p.wide.Add(int64(traces))
	}
}
