package tracefile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/zeebo/xxh3"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/source"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// goroutineBytes is a reader's stack, and what else it takes beside its blocks, its decompressors and its list of runs.
const goroutineBytes = 12 << 10

var errChanged = errors.New("it has changed since the first")

// stream reads one source to its end, and then any parts of it that a job needs again.
type stream struct {
	source source.Source
	id     wire.Stream
	config *Config
	opener *source.Opener
	pool   *line.BlockPool
	output *output
	stages *stages
	meter  meter
	logger *zap.Logger

	// mayReread is set if the source can be read again, and a processor may ask for that.
	mayReread bool
	runs      runList
	// file describes the source as it was first read, if it is a regular file.
	file       fs.FileInfo
	spans      int64
	firstFault error
}

func (s *stream) read(ctx context.Context) error {
	if err := s.meter.open(ctx, s.opener, s.source); err != nil {
		return err
	}
	defer s.meter.data.Close()
	// To hash a file would cost an ordinary job a tenth of its time, so that goes by its size and its time.
	s.file = s.meter.data.File()
	if s.mayReread && (s.file == nil || s.meter.twice) {
		s.runs.hasher = xxh3.New()
	}
	if err := s.eachBlock(ctx, s.newBlockReader(), s.handOn); err != nil {
		return err
	}
	if s.spans == 0 && s.firstFault != nil {
		return fmt.Errorf("every line is malformed, from %w", s.firstFault)
	}
	s.output.deliver(ctx, line.Delivery{Stream: s.id, Once: s.source.Once, ReaderBytes: s.runs.bytes()})
	return ctx.Err()
}

func (s *stream) newBlockReader() *line.BlockReader {
	blocks := line.NewBlockReader(&s.meter, s.pool, s.config.ErrorRule, s.config.MaxLineBytes)
	blocks.FromSocket = s.file == nil
	return blocks
}

func (s *stream) eachBlock(ctx context.Context, blocks *line.BlockReader, use func(context.Context, *line.Block) error) error {
	for ctx.Err() == nil {
		began := time.Now()
		b, err := blocks.Next()
		s.stages.read.Add(time.Since(began) - blocks.Scanning)
		s.stages.scan.Add(blocks.Scanning)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		began = time.Now()
		err = use(ctx, b)
		s.stages.deliver.Since(began)
		b.Release()
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// handOn checks and counts a block of the first reading, and passes it to the pipelines.
func (s *stream) handOn(ctx context.Context, b *line.Block) error {
	if b.Malformed > 0 {
		fault := &line.Error{Line: b.FirstLine + int64(b.Fault.Line), Err: b.Fault.Err}
		if s.config.OnError == onErrorFail {
			return fault
		}
		if s.firstFault == nil {
			s.firstFault = fault
			s.logger.Warn("Skipping malformed lines; this is the first", zap.Error(fault))
		}
		s.meter.progress.Skipped.Add(int64(b.Malformed))
	}
	d := line.Delivery{Stream: s.id, Block: b, Once: s.source.Once}
	if s.mayReread {
		d.Run = s.runs.add(b)
	}
	if len(b.IDs) == 0 {
		return nil
	}
	s.spans += int64(len(b.IDs))
	s.meter.progress.Spans.Add(int64(len(b.IDs)))
	d.ReaderBytes = goroutineBytes + s.meter.data.Bytes() + s.runs.bytes()
	s.output.deliver(ctx, d)
	return s.output.sendSpans(ctx, b, s.logger)
}

// reread delivers the runs that are wanted, and the stream's end. Their lines have been checked, counted and emitted already.
func (s *stream) reread(ctx context.Context, wanted job.Rereading) error {
	runs := s.runs.runs
	if !wanted.All {
		runs = nil
		for _, i := range wanted.Runs[s.id.ID] {
			runs = append(runs, s.runs.runs[i])
		}
	}
	if wanted.All || len(runs) > 0 {
		if err := s.readRuns(ctx, runs, wanted.All); err != nil {
			return err
		}
	}
	s.output.deliver(ctx, line.Delivery{Stream: s.id, Reread: true})
	return ctx.Err()
}

// readRuns fails unless the runs are as they were. If they are all, it also fails if more follows them.
func (s *stream) readRuns(ctx context.Context, runs []blockRun, areAll bool) error {
	if err := s.meter.open(ctx, s.opener, s.source); err != nil {
		return err
	}
	defer s.meter.data.Close()
	blocks, offset := s.newBlockReader(), int64(0)
	for _, r := range runs {
		if err := s.meter.skip(r.offset - offset); errors.Is(err, io.EOF) {
			return errChanged
		} else if err != nil {
			return err
		}
		offset = r.offset + r.length
		blocks.Resume(io.LimitReader(&s.meter, r.length), r.lines, r.spans)
		s.runs.resetDigest()
		again := blockRun{offset: r.offset, lines: r.lines, spans: r.spans}
		err := s.eachBlock(ctx, blocks, func(ctx context.Context, b *line.Block) error {
			again.length += int64(len(b.Bytes()))
			again.digest = s.runs.digest(b)
			if len(b.IDs) > 0 {
				s.output.deliver(ctx, line.Delivery{Stream: s.id, Block: b, Reread: true, ReaderBytes: goroutineBytes + s.meter.data.Bytes() + s.runs.bytes()})
			}
			return nil
		})
		if err != nil || again != r {
			return cmp.Or(err, errChanged)
		}
	}
	if areAll {
		if n, err := io.CopyN(io.Discard, &s.meter, 1); n > 0 || !errors.Is(err, io.EOF) {
			return cmp.Or(err, errChanged)
		}
	}
	if s.file != nil && !s.meter.data.IsStill(s.file) {
		return errChanged
	}
	return nil
}
