package window

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/status"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// sender exports requests, one at a time and in order, on a goroutine of its own.
type sender struct {
	Output
	ctx     context.Context
	job     *job.Job
	channel uint64
	// One of these is set once bundles are to skip the pipeline: for this collector's checksum exporter, or for those of all members.
	toReporter, toLog atomic.Bool
	stopwatch         *status.Stopwatch

	requests chan request
	// buffers has those of bundles that have been exported.
	buffers chan []byte
	ballast ballast
	// counts has those of the exported lines that are yet to be published.
	counts map[uint64]wire.Released
}

// send waits while the exporter is behind, which in turn holds back the readers.
func (s *sender) send(r request) {
	select {
	case s.requests <- r:
	case <-s.ctx.Done():
	}
}

// spareBuffer may return nil.
func (s *sender) spareBuffer() []byte {
	select {
	case buffer := <-s.buffers:
		return buffer
	default:
		return nil
	}
}

// run leaves retries to the exporter, so whatever error comes back ends the job.
func (s *sender) run() {
	for ticks := time.Tick(logInterval); ; {
		select {
		case <-s.ctx.Done():
			return
		case <-ticks:
			s.publishCounts()
		case r := <-s.requests:
			if err := s.export(r); err != nil {
				s.job.Fail(fmt.Errorf("export kept spans: %w", err))
				return
			}
			s.announce(r)
		}
	}
}

func (s *sender) export(r request) error {
	defer s.stopwatch.Since(time.Now())
	if r.spans != nil {
		s.ballast.count(r.spans.Len(), s.job.Progress.Spans.Load())
		if err := s.Next.ConsumeTraces(s.ctx, r.spans.Traces()); err != nil {
			return err
		}
	}
	if r.bundles == nil {
		return nil
	}
	otlp := r.bundles.OTLP()
	if err := s.exportBundles(otlp, r.bundles.Len()); err != nil {
		return err
	}
	select {
	case s.buffers <- otlp:
	default:
	}
	return nil
}

func (s *sender) exportBundles(otlp []byte, lines int) error {
	bundles := line.ReadBundles(otlp)
	switch {
	case s.toReporter.Load():
		return s.job.Components.Reporter.ConsumeBundles(s.ctx, bundles, lines)
	case s.toLog.Load():
		s.job.Publish(wire.Message{Repeated: &wire.Repeated{Channel: s.channel, Bundles: otlp}})
		return s.job.Log.Flush(s.ctx)
	case s.Encoded != nil:
		return s.Encoded(s.ctx, otlp, len(bundles))
	}
	td, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(otlp)
	if err != nil {
		return err
	}
	return s.Next.ConsumeTraces(s.ctx, td)
}

// announce lets counts gather, since each is an entry of the log.
func (s *sender) announce(r request) {
	for stream, count := range r.counts {
		count.Channel = s.channel
		count.Kept += s.counts[stream].Kept
		s.counts[stream] = count
	}
	if r.then != nil && s.ctx.Err() == nil {
		s.publishCounts()
		r.then()
	}
}

func (s *sender) publishCounts() {
	for _, count := range s.counts {
		s.job.Publish(wire.Message{Released: &count})
	}
	clear(s.counts)
}
