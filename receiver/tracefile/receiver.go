package tracefile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/source"
	"github.com/tailbatch/tailbatch/internal/wire"
	"github.com/tailbatch/tailbatch/receiver/tracefile/internal/metadata"
)

// warmBytes is about what a stream of the contest keeps in blocks.
const warmBytes = 20 << 20

type tracefile struct {
	id        component.ID
	config    *Config
	telemetry component.TelemetrySettings
	output    output

	// job is nil outside a job. processors describes its tailbatch processors in this collector.
	job        *job.Job
	processors []wire.Channel

	progress *job.Progress
	opener   *source.Opener
	pool     *line.BlockPool
	stages   stages
	metrics  *metadata.TelemetryBuilder
	stop     context.CancelFunc
	running  sync.WaitGroup
	// err is why reading failed, outside a job.
	err error
}

func (r *tracefile) Start(ctx context.Context, host component.Host) error {
	var err error
	if r.opener, err = source.NewOpener(ctx, r.config.Config, host, r.telemetry); err != nil {
		return err
	}
	if err := r.startMetrics(); err != nil {
		return err
	}
	r.job = job.Find(host)
	if r.job != nil {
		r.startInJob()
		return nil
	}
	return r.startAlone(host)
}

// startInJob leaves every error to the job, which tells the other members.
func (r *tracefile) startInJob() {
	var ctx context.Context
	ctx, r.stop = context.WithCancel(r.job.Context())
	r.progress = &r.job.Progress
	r.processors = r.job.Components.Processors
	r.output.sampled = len(r.processors) > 0
	r.job.Components.AddReceiver()
	if r.job.Port.Expected() {
		r.pool = r.newPool(len(r.config.Sources))
		r.pool.Warm(warmBytes)
	}
	r.running.Go(func() {
		sources, err := r.claim(ctx)
		if err == nil {
			err = r.readAll(ctx, sources)
		}
		if err != nil {
			r.job.Fail(err)
			return
		}
		r.job.Finish()
	})
}

func (r *tracefile) claim(ctx context.Context) ([]source.Source, error) {
	patterns := make([]string, len(r.config.Sources))
	for i, pattern := range r.config.Sources {
		var err error
		if patterns[i], err = r.job.Port.Fill(ctx, pattern); err != nil {
			return nil, err
		}
	}
	sources, err := source.Expand(patterns)
	if err != nil {
		return nil, err
	}
	streams := make([]wire.Stream, len(sources))
	for i, s := range sources {
		if s.Once && r.readsWhole() {
			return nil, fmt.Errorf("%s: window::whole reads each source twice, and a pipe can be read only once; save it to a file", s.Name)
		}
		streams[i] = streamOf(s)
	}
	return sources, r.job.Claim(ctx, streams)
}

func (r *tracefile) readsWhole() bool {
	return slices.ContainsFunc(r.processors, func(c wire.Channel) bool { return c.Clock.Whole })
}

// streamOf gives two members the same id exactly when they would read the same data.
func streamOf(s source.Source) wire.Stream {
	key := s.Key
	if s.Local {
		host, _ := os.Hostname() // without one, equal paths on two hosts are refused as one stream
		key = host + "\x00" + key
	}
	return wire.Stream{ID: wire.Hash(key) | 1, Name: s.Name} // the window reserves id 0
}

// startAlone reads once, and leaves the collector running, as other receivers do.
func (r *tracefile) startAlone(host component.Host) error {
	if r.config.Emit == emitBlocks {
		return fmt.Errorf("emit: blocks %w", job.ErrNoJob)
	}
	sources, err := source.Expand(r.config.Sources)
	if err != nil {
		return err
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	r.progress = new(job.Progress)
	r.running.Go(func() {
		switch err := r.readAll(ctx, sources); {
		case err == nil:
			r.telemetry.Logger.Info("Read every source", zap.Int64("spans", r.progress.Spans.Load()), zap.Int64("skipped", r.progress.Skipped.Load()))
		case ctx.Err() != nil:
			r.telemetry.Logger.Warn("Stopped before the end of the sources", zap.Int64("spans", r.progress.Spans.Load()))
		default:
			r.err = err
			r.telemetry.Logger.Error("Stopped reading", zap.Error(err))
			componentstatus.ReportStatus(host, componentstatus.NewPermanentErrorEvent(err))
		}
	})
	return nil
}

// newPool chooses the size of blocks. Each costs a system call, and from a socket an acknowledgement too, so large
// ones are quicker. But each stream holds a few, so they shrink with many streams, or with little memory.
func (r *tracefile) newPool(streams int) *line.BlockPool {
	const kib, allBlocks = 1 << 10, 2 << 20
	limit, maxLong := 512<<20, 0
	if len(r.processors) > 0 {
		limit = slices.MinFunc(r.processors, func(a, b wire.Channel) int { return cmp.Compare(a.MaxBytes, b.MaxBytes) }).MaxBytes
		maxLong = limit
	}
	least, most := min(max(limit/16/streams, 4*kib), 32*kib), min(max(limit/64, 512*kib), 1024*kib)
	pool := line.NewBlockPool(min(max(allBlocks/streams, least), most) &^ (kib - 1))
	pool.MaxLong = maxLong
	return pool
}

// readAll reads all sources at once, since a window waits for the slowest.
func (r *tracefile) readAll(ctx context.Context, sources []source.Source) error {
	if r.pool == nil {
		r.pool = r.newPool(len(sources))
	}
	r.progress.Unsized.Add(int64(len(sources)))
	streams := make([]*stream, len(sources))
	mayReread := slices.ContainsFunc(r.processors, func(c wire.Channel) bool { return !c.Clock.Trust })
	for i, from := range sources {
		streams[i] = &stream{
			source: from, id: streamOf(from), config: r.config, opener: r.opener, pool: r.pool, output: &r.output, stages: &r.stages,
			meter: meter{progress: r.progress, wait: r.progress.Watch(from.Name), twice: r.readsWhole()}, mayReread: mayReread && !from.Once,
			logger: r.telemetry.Logger.WithLazy(zap.String("source", from.Name)),
		}
	}
	if err := forEach(ctx, streams, "", (*stream).read); err != nil || r.job == nil {
		return err
	}
	wanted, err := r.job.Components.Rereading(ctx)
	if err != nil || !wanted.Needed {
		return err
	}
	r.pool.Trim() // the window is empty, and its memory goes to the checksum exporter
	return forEach(ctx, streams, "on the second reading: ", func(s *stream, ctx context.Context) error { return s.reread(ctx, wanted) })
}

// forEach reads the streams at once, and names the first that fails.
func forEach(ctx context.Context, streams []*stream, doing string, read func(*stream, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range streams {
		group.Go(func() error {
			err := read(s, ctx)
			if err == nil || errors.Is(err, context.Canceled) {
				return err
			}
			return fmt.Errorf("%s: %s%w", s.source.Name, doing, err)
		})
	}
	return group.Wait()
}

func (r *tracefile) Shutdown(context.Context) error {
	if r.stop != nil {
		r.stop()
	}
	r.running.Wait()
	if r.metrics != nil {
		r.metrics.Shutdown()
	}
	if r.opener != nil {
		r.opener.Close()
	}
	return r.err
}
