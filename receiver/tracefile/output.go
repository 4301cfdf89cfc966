package tracefile

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/receiverhelper"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/job/line"
)

// output hands blocks, and their spans, to the receiver's pipelines.
type output struct {
	next    consumer.Traces
	obs     *receiverhelper.ObsReport
	emit    string
	options line.SpanOptions
	// sampled is set if a tailbatch processor wants the blocks.
	sampled bool
}

// deliver hands a block, or a stream's end, to the tailbatch processors. It ignores errors, since
// those processors fail the job by themselves, and any other pipeline gets no span from this call.
func (o *output) deliver(ctx context.Context, d line.Delivery) {
	if o.sampled {
		d.Spans = o.options
		_ = o.next.ConsumeTraces(line.ContextWithDelivery(ctx, d), ptrace.NewTraces())
	}
}

// sendSpans sends a block's lines as spans. With emit: blocks, it only counts them.
func (o *output) sendSpans(ctx context.Context, b *line.Block, logger *zap.Logger) error {
	if o.emit == emitBlocks {
		o.obs.EndTracesOp(o.obs.StartTracesOp(ctx), emitBlocks, len(b.IDs), nil)
		return nil
	}
	for from := 0; from < len(b.IDs); {
		sent, err := o.sendWithRetry(ctx, b, from, logger)
		if err != nil {
			return fmt.Errorf("the pipeline refused the spans from line %d on: %w", b.LineOf(from), err)
		}
		from += sent
	}
	return nil
}

// sendWithRetry sends as many lines as fit in one request, and holds the stream back for as long as the pipeline's
// refusal is not permanent. Each attempt builds the spans anew, since the pipeline may have changed what it refused.
func (o *output) sendWithRetry(ctx context.Context, b *line.Block, from int, logger *zap.Logger) (int, error) {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 10*time.Millisecond, time.Second
	warned := false
	return backoff.Retry(ctx, func() (int, error) {
		request := line.NewSpanBuilder(o.options)
		for i := from; i < len(b.IDs) && request.Fits(b.Line(i, o.options)); i++ {
			request.Add(b.Line(i, o.options), b.IsError(i))
		}
		ctx := o.obs.StartTracesOp(ctx)
		err := o.next.ConsumeTraces(ctx, request.Traces())
		o.obs.EndTracesOp(ctx, emitSpans, request.Len(), err)
		if consumererror.IsPermanent(err) {
			return 0, backoff.Permanent(err)
		}
		if err != nil && !warned && ctx.Err() == nil {
			warned = true
			logger.Warn("The pipeline refuses spans; waiting", zap.Error(err))
		}
		return request.Len(), err
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(0))
}
