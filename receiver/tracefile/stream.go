package tracefile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/job/line"
	"github.com/tailbatch/tailbatch/internal/job/source"
	"github.com/tailbatch/tailbatch/internal/wire"
)

// goroutineBytes is a reader's stack, and what else it takes beside its blocks and its decompressors.
const goroutineBytes = 12 << 10

var errChanged = errors.New("it has changed since the first")

// stream reads one source to its end.
type stream struct {
	*tracefile
	source source.Source
	id     wire.Stream
	// sampled is set if a tailbatch processor wants the blocks.
	sampled bool
	// twice is set if one of them has window::whole, and again during the second pass.
	twice, again bool

	spans      int64
	firstFault error
	// first is a digest of the first pass, for the second to match.
	first uint64
	// readerBytes is the memory that reading takes.
	readerBytes int
	// counted and sized are what this stream has added to the job's progress.
	counted int64
	sized   bool
}

func (s *stream) read(ctx context.Context) error {
	data, err := s.opener.Open(ctx, s.source)
	if err != nil {
		return err
	}
	defer data.Close()
	s.counted, s.readerBytes = 0, goroutineBytes+data.Bytes()
	blocks := line.NewBlockReader(data, s.pool, s.config.ErrorRule, s.config.MaxLineBytes)
	// A file's size and time, or an ETag made of those, can stay the same when its bytes do not.
	var digest uint64
	for ctx.Err() == nil {
		began := time.Now()
		b, err := blocks.Next()
		s.stages.read.Add(time.Since(began) - blocks.Scanning)
		s.stages.scan.Add(blocks.Scanning)
		s.count(data, errors.Is(err, io.EOF))
		if errors.Is(err, io.EOF) {
			return s.end(ctx, digest)
		}
		if err != nil {
			return err
		}
		if s.twice {
			digest = xxh3.HashSeed(b.Bytes(), digest)
		}
		began = time.Now()
		err = s.take(ctx, b)
		s.stages.deliver.Since(began)
		b.Release()
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *stream) count(data *source.Reader, ended bool) {
	read, total := data.Progress()
	s.progress.Bytes.Add(read - s.counted)
	s.counted = read
	if !s.sized && (total >= 0 || ended) {
		s.sized = true
		total = max(total, read)
		if s.twice {
			total *= 2
		}
		s.progress.TotalBytes.Add(total)
		s.progress.Unsized.Add(-1)
	}
}

func (s *stream) take(ctx context.Context, b *line.Block) error {
	if s.again {
		if len(b.IDs) > 0 {
			s.deliver(ctx, b)
		}
		return nil
	}
	if b.Malformed > 0 {
		fault := &line.Error{Line: b.FirstLine + int64(b.Fault.Line), Err: b.Fault.Err}
		if s.config.OnError == onErrorFail {
			return fault
		}
		if s.firstFault == nil {
			s.firstFault = fault
			s.telemetry.Logger.Warn("Skipping malformed lines; this is the first", zap.String("source", s.source.Name), zap.Error(fault))
		}
		s.progress.Skipped.Add(int64(b.Malformed))
	}
	if len(b.IDs) == 0 {
		return nil
	}
	s.spans += int64(len(b.IDs))
	s.progress.Spans.Add(int64(len(b.IDs)))
	s.deliver(ctx, b)
	if s.config.Emit == emitBlocks {
		s.obs.EndTracesOp(s.obs.StartTracesOp(ctx), emitBlocks, len(b.IDs), nil)
		return nil
	}
	for from := 0; from < len(b.IDs); {
		sent, err := s.emitWithRetry(ctx, b, from)
		if err != nil {
			return fmt.Errorf("the pipeline refused the spans from line %d on: %w", b.LineOf(from), err)
		}
		from += sent
	}
	return nil
}

func (s *stream) end(ctx context.Context, digest uint64) error {
	if s.again && digest != s.first {
		return errChanged
	}
	s.first, s.readerBytes = digest, 0
	if s.spans == 0 && s.firstFault != nil {
		return fmt.Errorf("every line is malformed, from %w", s.firstFault)
	}
	s.deliver(ctx, nil)
	return ctx.Err()
}

// deliver hands a block, or the stream's end, to tailbatch. That processor
// fails the job by itself; and whatever other pipelines say, they got no span.
func (s *stream) deliver(ctx context.Context, b *line.Block) {
	if s.sampled {
		d := line.Delivery{Stream: s.id, Block: b, Again: s.again, ReaderBytes: s.readerBytes, Spans: s.config.spanOptions()}
		_ = s.next.ConsumeTraces(line.ContextWithDelivery(ctx, d), ptrace.NewTraces())
	}
}

// emitWithRetry holds the stream back for as long as the pipeline's refusal is not permanent.
func (s *stream) emitWithRetry(ctx context.Context, b *line.Block, from int) (int, error) {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 10*time.Millisecond, time.Second
	warned := false
	return backoff.Retry(ctx, func() (int, error) {
		sent, err := s.emit(ctx, b, from)
		if consumererror.IsPermanent(err) {
			return 0, backoff.Permanent(err)
		}
		if err != nil && !warned && ctx.Err() == nil {
			warned = true
			s.telemetry.Logger.Warn("The pipeline refuses spans; waiting", zap.String("source", s.source.Name), zap.Error(err))
		}
		return sent, err
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(0))
}

// emit sends as many lines as fit in one request. Each attempt builds them
// anew, since the pipeline may have changed what it refused.
func (s *stream) emit(ctx context.Context, b *line.Block, from int) (int, error) {
	options := s.config.spanOptions()
	request := line.NewSpanBuilder(options)
	for i := from; i < len(b.IDs) && request.Fits(b.Line(i, options)); i++ {
		request.Add(b.Line(i, options), b.IsError(i))
	}
	ctx = s.obs.StartTracesOp(ctx)
	err := s.next.ConsumeTraces(ctx, request.Traces())
	s.obs.EndTracesOp(ctx, emitSpans, request.Len(), err)
	return request.Len(), err
}
