package otlpraw

import (
	"cmp"
	"errors"
	"net/http"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tailbatch/tailbatch/internal/live/engine"
	"github.com/tailbatch/tailbatch/internal/live/export"
	"github.com/tailbatch/tailbatch/internal/live/intake"
)

var errEncoding = &engine.RefusalError{Reason: engine.Unsupported, Cause: "the request's compression is not one that the receiver takes"}

func malformed(json bool, err error) error {
	cause := "the request is not valid OTLP protobuf"
	if json {
		cause = "the request is not valid OTLP JSON"
	}
	return &engine.RefusalError{Reason: engine.Malformed, Cause: cause, Answer: err.Error()}
}

func notUnpacked(answer string) error {
	return &engine.RefusalError{Reason: engine.Malformed, Cause: "the request is not compressed as its header says, or is damaged", Answer: answer}
}

func incomplete(err error) error {
	const cause = "the request broke off or timed out before its end"
	return &engine.RefusalError{Reason: engine.Incomplete, Cause: cause, Answer: cause + ": " + err.Error()}
}

func unauthenticated(answer string) error {
	return &engine.RefusalError{Reason: engine.Unauthenticated, Cause: "the request's credentials are missing or wrong", Answer: answer}
}

// answerTo returns what OTLP has a server say of an error. A pipeline's error gets the code that the otlp receiver would give it.
// Whatever may be retried has a hint of when. A request that is too large has none, since a hint makes RESOURCE_EXHAUSTED retryable.
func answerTo(err error) (httpCode int, s *status.Status) {
	if answer, ok := errors.AsType[backendAnswer](err); ok {
		return answer.httpCode, answer.status
	}
	switch engine.ReasonOf(err) {
	case engine.TooLarge:
		return http.StatusRequestEntityTooLarge, status.New(codes.ResourceExhausted, err.Error())
	case engine.Malformed:
		return http.StatusBadRequest, status.New(codes.InvalidArgument, err.Error())
	case engine.Unauthenticated:
		return http.StatusUnauthorized, status.New(codes.Unauthenticated, err.Error())
	case engine.Unsupported:
		return http.StatusUnsupportedMediaType, status.New(codes.Unimplemented, err.Error())
	default:
	}
	s, ok := status.FromError(err)
	if !ok && consumererror.IsPermanent(err) {
		s = status.New(codes.Internal, err.Error())
	} else if !ok {
		s = status.New(codes.Unavailable, err.Error())
	}
	httpCode = cmp.Or(httpCodes[s.Code()], http.StatusInternalServerError)
	if _, hinted := export.RetryDelay(s); httpCode == http.StatusServiceUnavailable && !hinted {
		s = intake.WithRetryHint(s)
	}
	return httpCode, s
}

// httpCodes follows the OTLP specification on which codes may be retried.
var httpCodes = map[codes.Code]int{
	codes.InvalidArgument:   http.StatusBadRequest,
	codes.Unauthenticated:   http.StatusUnauthorized,
	codes.PermissionDenied:  http.StatusForbidden,
	codes.Unimplemented:     http.StatusNotFound,
	codes.ResourceExhausted: http.StatusTooManyRequests,
	codes.Unavailable:       http.StatusServiceUnavailable,
	codes.Canceled:          http.StatusServiceUnavailable,
	codes.DeadlineExceeded:  http.StatusServiceUnavailable,
	codes.Aborted:           http.StatusServiceUnavailable,
	codes.OutOfRange:        http.StatusServiceUnavailable,
	codes.DataLoss:          http.StatusServiceUnavailable,
}
