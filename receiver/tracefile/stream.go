package tracefile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/zeebo/xxh3"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/job"
	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/source"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// goroutineBytes is a reader's stack, and what else it takes beside its blocks and its decompressors.
const goroutineBytes = 12 << 10

var errChanged = errors.New("it has changed since the first")

// pass says which reading of the sources is under way. Only window::whole makes two.
type pass int

const (
	onlyPass pass = iota
	firstPass
	secondPass
)

// stream reads one source to its end.
type stream struct {
	source   source.Source
	id       wire.Stream
	config   *Config
	output   *output
	stages   *stages
	progress *job.Progress
	logger   *zap.Logger

	spans      int64
	firstFault error
	// firstDigest is a hash of the first pass, for the second to match. A file's size and
	// time, or an ETag made of those, can stay the same when its bytes do not.
	firstDigest uint64
	// counted is how many bytes of this pass are in the job's progress. sized is set once the source's size is.
	counted int64
	sized   bool
}

func (s *stream) read(ctx context.Context, opener *source.Opener, pool *line.BlockPool, pass pass) error {
	data, err := opener.Open(ctx, s.source)
	if err != nil {
		return err
	}
	defer data.Close()
	s.counted = 0
	blocks := line.NewBlockReader(data, pool, s.config.ErrorRule, s.config.MaxLineBytes)
	var digest uint64
	for ctx.Err() == nil {
		began := time.Now()
		b, err := blocks.Next()
		s.stages.read.Add(time.Since(began) - blocks.Scanning)
		s.stages.scan.Add(blocks.Scanning)
		s.count(data, pass, errors.Is(err, io.EOF))
		if errors.Is(err, io.EOF) {
			return s.end(ctx, pass, digest)
		}
		if err != nil {
			return err
		}
		if pass != onlyPass {
			digest = xxh3.HashSeed(b.Bytes(), digest)
		}
		began = time.Now()
		err = s.handOn(ctx, line.Delivery{Stream: s.id, Block: b, SecondPass: pass == secondPass, ReaderBytes: goroutineBytes + data.Bytes()})
		s.stages.deliver.Since(began)
		b.Release()
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *stream) count(data *source.Reader, pass pass, ended bool) {
	read, total := data.Progress()
	s.progress.Bytes.Add(read - s.counted)
	s.counted = read
	if !s.sized && (total >= 0 || ended) {
		s.sized = true
		total = max(total, read)
		if pass == firstPass {
			total *= 2
		}
		s.progress.TotalBytes.Add(total)
		s.progress.Unsized.Add(-1)
	}
}

// handOn passes a block to the pipelines. On a second pass, its lines have been checked, counted and emitted already.
func (s *stream) handOn(ctx context.Context, d line.Delivery) error {
	b := d.Block
	if b.Malformed > 0 && !d.SecondPass {
		fault := &line.Error{Line: b.FirstLine + int64(b.Fault.Line), Err: b.Fault.Err}
		if s.config.OnError == onErrorFail {
			return fault
		}
		if s.firstFault == nil {
			s.firstFault = fault
			s.logger.Warn("Skipping malformed lines; this is the first", zap.Error(fault))
		}
		s.progress.Skipped.Add(int64(b.Malformed))
	}
	if len(b.IDs) == 0 {
		return nil
	}
	if d.SecondPass {
		s.output.deliver(ctx, d)
		return nil
	}
	s.spans += int64(len(b.IDs))
	s.progress.Spans.Add(int64(len(b.IDs)))
	s.output.deliver(ctx, d)
	return s.output.sendSpans(ctx, b, s.logger)
}

func (s *stream) end(ctx context.Context, pass pass, digest uint64) error {
	if pass == secondPass && digest != s.firstDigest {
		return errChanged
	}
	s.firstDigest = digest
	if s.spans == 0 && s.firstFault != nil {
		return fmt.Errorf("every line is malformed, from %w", s.firstFault)
	}
	s.output.deliver(ctx, line.Delivery{Stream: s.id, SecondPass: pass == secondPass})
	return ctx.Err()
}
