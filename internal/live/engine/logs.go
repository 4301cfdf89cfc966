package engine

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
)

var errNoLogsPipeline = errors.New("an earlier config left kept log records, and this one has no logs pipeline with this processor")

// ConsumeLogs takes a decoded request. It is only for the Input of logs.
func (in *Input) ConsumeLogs(ctx context.Context, ld plog.Logs) error {
	if ld.LogRecordCount() == 0 {
		return nil
	}
	defer in.stages.Ingest.Since(time.Now())
	r, err := in.scanner.ScanLogs(ctx, ld)
	if err != nil {
		in.refusals.note(&RefusalError{Reason: Malformed, Cause: "a log record's values nest too deep"}, ld.LogRecordCount())
		return consumererror.NewPermanent(err)
	}
	reserved, _ := ctx.Value(reservedKey{in}).(int)
	return in.consume(r, reserved)
}

// makeRoomForLogs lets go of nothing, so that logs never hurry a span.
func (e *Engine) makeRoomForLogs(try func() error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.collect()
	e.core.Spool.LogOutbox.Pack(0)
	return try()
}

// forLogs puts a refusal for want of room in their terms.
func forLogs(err error) error {
	if errors.Is(err, intake.ErrFull) || errors.Is(err, intake.ErrClosed) {
		return intake.ErrLogsFull
	}
	return err
}

// SendLogsTo says where kept log records go. Until then, and after a call with nil, they wait.
func (e *Engine) SendLogsTo(next consumer.Logs) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.logSender.deliver = nil
	if next != nil {
		e.logSender.deliver = func(ctx context.Context, r *export.Request) error { return r.SendLogs(ctx, next, e.config.LogRoute) }
	}
}
