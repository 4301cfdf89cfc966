package otlpraw

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/exporter/exporterhelper"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"go.uber.org/zap"

	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/secret"
	"github.com/tailbatch/tailbatch/internal/status"
)

// longestWait is the most that a backend can ask for, as in the sampler.
const longestWait = time.Hour

// client speaks one protocol.
type client interface {
	start(context.Context, component.Host) error
	// export takes an encoded request, which has the same bytes as TracesData, MetricsData or LogsData. Every signal's response has the same fields.
	export(ctx context.Context, otlp []byte) (ptraceotlp.ExportResponse, *export.Refusal)
	shutdown(context.Context) error
}

// request is an xexporterhelper.Request.
type request struct {
	otlp  []byte
	spans int
	// throttled is the backend's last refusal if that said when to come back, which is at notBefore.
	throttled *export.Refusal
	notBefore time.Time
}

func (r *request) ItemsCount() int { return r.spans }

func (r *request) BytesSize() int { return len(r.otlp) }

// MergeSplit is only for a queue, which this exporter does not have.
func (*request) MergeSplit(context.Context, int, exporterhelper.RequestSizerType, xexporterhelper.Request) ([]xexporterhelper.Request, error) {
	return nil, errors.ErrUnsupported
}

// sender puts a client's answers in the Collector's terms.
type sender struct {
	client client
	signal signal
	logger *zap.Logger
}

func (s sender) send(ctx context.Context, attempt xexporterhelper.Request) error {
	r := attempt.(*request)
	// The helper that retries cuts a backend's wait to max_interval, so an attempt that comes too soon goes no further.
	if left := time.Until(r.notBefore); left > 0 {
		return exporterhelper.NewThrottleRetry(r.throttled, left)
	}
	response, refusal := s.client.export(ctx, r.otlp)
	switch {
	case refusal == nil:
		s.notePartial(ctx, response.PartialSuccess())
		return nil
	case !refusal.Retryable:
		return consumererror.NewPermanent(refusal)
	case refusal.RetryAfter > 0:
		r.throttled = refusal
		r.notBefore = time.Now().Add(min(refusal.RetryAfter, longestWait))
		return exporterhelper.NewThrottleRetry(refusal, refusal.RetryAfter)
	}
	return refusal
}

// notePartial returns no error, since that would have the spans that arrived sent again.
func (s sender) notePartial(ctx context.Context, partial ptraceotlp.ExportPartialSuccess) {
	rejected, message := partial.RejectedSpans(), shorten(partial.ErrorMessage())
	switch d := export.DeliveryOf(ctx); {
	case d != nil && !d.SentOnce && (rejected > 0 || message != "" && s.signal != traces):
		d.Partial = &export.PartialSuccess{Rejected: rejected, Message: message, Items: s.signal.items}
	case rejected > 0 || message != "":
		// In the stock exporters' words.
		s.logger.Warn("Partial success response", zap.String("message", message), zap.Int64("dropped_"+strings.ReplaceAll(s.signal.items, " ", "_"), rejected))
	}
}

// shorten makes a backend's words fit in a line. It takes secrets out first, since a part of one would not be recognised.
func shorten(text string) string {
	const longest = 300
	return status.Clip(strings.Join(strings.Fields(strings.ToValidUTF8(secret.Hide(text), "\ufffd")), " "), longest)
}
